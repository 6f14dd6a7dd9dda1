"""Float32 gaps beside the float64 gap of the same policy on the same rounded model."""

import itertools

import numpy as np

import pgjax as pg
from pgjax.tables import table

SHAPES = (7, 3), (23, 5), (50, 20), (113, 4)
# The range that is promised, and some cases beyond it, which must be right or not OK.
PROMISED = list(itertools.product((0.9, 0.99, 0.999, 0.9999), (0, 100, 1000)))
BEYOND = [(1 - 1e-5, 0), (1 - 1e-6, 0), (1 - 1e-8, 0), (0.9999, 1e5), (1 - 1e-6, 1e4)]


def exact_gap(mdp, policy, discount):
    """Return the mean of V* - V in NumPy, by policy iteration on rewards without their offset."""
    moves, rewards = np.asarray(mdp.transitions, float), np.asarray(mdp.rewards, float)
    moves, rewards = moves / moves.sum(-1, keepdims=True), rewards - rewards.min()

    def values(policy, rewards):
        chain = np.einsum("sa,sat->st", policy, moves)
        return np.linalg.solve(np.eye(len(chain)) - discount * chain, (policy * rewards).sum(1))

    q = rewards
    for _ in range(20):
        v = values(np.eye(mdp.actions)[q.argmax(1)], rewards)
        q = rewards + discount * moves @ (v - v.mean())
    policy = np.asarray(policy, float)
    return values(policy / policy.sum(1, keepdims=True), q.max(1, keepdims=True) - q).mean()


def errors(discount, offset):
    """Yield each run's status, and its error over the allowed 2% + 2e-7 / (1 - discount)."""
    for (states, actions), seed in itertools.product(SHAPES, range(6)):
        uniform = pg.mdps.uniform(seed, states, actions, discount)
        for mdp in uniform, pg.mdps.garnet(seed, states, actions, 2 + seed % 3, discount):
            mdp = mdp.replace(rewards=np.asarray(mdp.rewards) + np.float32(offset))
            result = pg.run(mdp, pg.NaturalPG((0.1, 10.0)[seed % 2]), 200, record="gap")
            expected = exact_gap(mdp, result.policy, discount)
            error = abs(float(result.history["gap"][-1]) - expected)
            yield int(result.status), error / (0.02 * expected + 2e-7 / (1 - discount))


if __name__ == "__main__":
    rows = []
    for discount, offset in PROMISED + BEYOND:
        status, error = np.array(list(errors(discount, offset))).T
        ok = status == pg.Status.OK
        counts = {"runs": len(ok), "OK": int(ok.sum()), "error / allowed": error[ok].max(initial=0)}
        rows.append({"1 - discount": 1 - discount, "offset": offset, **counts})
    print(table(rows))
    assert all(row["error / allowed"] <= 1 for row in rows)
    assert all(row["OK"] == row["runs"] for row in rows[: len(PROMISED)])
