"""Log-linear methods against batched NumPy, and a user's NPG against the built-in one."""

from functools import partial

import jax
import numpy as np
from common import machine, race

import pgjax as pg

STATES, ACTIONS, DIMENSION, DISCOUNT, TEMPERATURE = 200, 10, 32, 0.9, 0.1
RUNS, STEPS, REPEATS = 16, 50, 3


def numpy_sweep(transitions, rewards, features, update):
    """Return V^k(mu) of all runs, with BLAS and LAPACK batched over the runs."""
    values, theta = np.empty((RUNS, STEPS + 1)), np.zeros((RUNS, DIMENSION))
    source = np.full((RUNS, STATES, 1), (1 - DISCOUNT) / STATES)
    for k in range(STEPS + 1):
        log = (theta @ features.reshape(-1, DIMENSION).T).reshape(RUNS, STATES, ACTIONS)
        log -= log.max(-1, keepdims=True)
        log -= np.log(np.exp(log).sum(-1, keepdims=True))
        policy = np.exp(log)
        chain = (policy.transpose(1, 0, 2) @ transitions).transpose(1, 0, 2)
        system = np.eye(STATES) - DISCOUNT * chain
        income = (policy * (rewards - TEMPERATURE * log)).sum(-1, keepdims=True)
        v = np.linalg.solve(system, income)[..., 0]
        values[:, k] = v.mean(-1)
        if k < STEPS:
            q = rewards + DISCOUNT * (v @ transitions.reshape(-1, STATES).T).reshape(log.shape)
            weights = np.linalg.solve(system.transpose(0, 2, 1), source) * policy
            theta = update(k, theta, features, policy, weights, q, q - TEMPERATURE * log)
    return values


def eigen_regression(design, weights, target):
    """Return the Gram matrices' eigenvalues and eigenvectors, and the moments in that basis."""
    design = design.reshape(-1, STATES * ACTIONS, DIMENSION)
    weighted = weights.reshape(RUNS, -1, 1) * design
    spectrum, vectors = np.linalg.eigh(weighted.transpose(0, 2, 1) @ design)
    moment = (target.reshape(RUNS, 1, -1) @ weighted @ vectors)[:, 0]
    return np.where(spectrum > 1e-13 * spectrum[:, -1:], spectrum, np.inf), vectors, moment


def npg_update(step_sizes, k, theta, features, policy, weights, q, soft_q):
    scores = features - policy[:, :, None] @ features
    spectrum, vectors, moment = eigen_regression(scores, weights, soft_q)
    return theta + step_sizes[:, None] * (vectors @ (moment / spectrum)[..., None])[..., 0]


def q_npg_update(radii, k, theta, features, policy, weights, q, soft_q):
    spectrum, vectors, moment = eigen_regression(features, weights, q)
    ridge = np.zeros((RUNS, 1))
    for _ in range(12):
        w = moment / (spectrum + ridge)
        squares, slope = (w**2).sum(-1), (w**2 / (spectrum + ridge)).sum(-1)
        ridge += (np.maximum(np.sqrt(squares) / radii - 1, 0) * squares / slope)[:, None]
    w = (vectors @ w[..., None])[..., 0]
    return theta + (w - TEMPERATURE * theta) / (TEMPERATURE * (k + 1))


class UserNPG(pg.Method):
    step_size: float

    def step(self, logits, at):
        return logits + self.step_size * at.advantage


def values_of(mdps, method, grid, steps=STEPS):
    data = pg.sweep(mdps, method, steps, grid=grid, record="value", progress=False)
    return data["value"].values.reshape(-1, steps + 1)


def log_linear_methods():
    mdp = pg.mdps.uniform(0, STATES, ACTIONS, DISCOUNT)
    features = pg.features.gaussian(1, mdp, DIMENSION)
    arrays = [np.asarray(x) for x in (mdp.transitions, mdp.rewards, features)]
    for method, axis, settings, update in (
        (pg.LogLinearNPG, "step_size", np.geomspace(0.1, 5, RUNS), npg_update),
        (pg.QNPG, "radius", np.geomspace(0.1, 30, RUNS), q_npg_update),
    ):
        factory = partial(method, features, temperature=TEMPERATURE)
        figures, ours, theirs = race(
            partial(values_of, mdp, factory, {axis: settings}),
            {"numpy": partial(numpy_sweep, *arrays, partial(update, settings))},
            REPEATS,
        )
        np.testing.assert_allclose(ours, theirs["numpy"], rtol=1e-9)
        print(
            f"{method.__name__}: {figures['seconds']:.3f} s (compile {figures['compile']:.1f} s), "
            f"NumPy {figures['numpy']:.3f} s: {figures['speed-up']:.2f}x as fast (target: 3x)"
        )


def user_method():
    mdps = pg.mdps.ensemble(pg.mdps.uniform, 16, states=50, actions=20, discount=0.99)
    grid = {"step_size": np.geomspace(0.1, 10, RUNS)}
    figures, ours, theirs = race(
        partial(values_of, mdps, UserNPG, grid, 200),
        {"built-in": partial(values_of, mdps, pg.NaturalPG, grid, 200)},
        REPEATS,
    )
    np.testing.assert_allclose(ours, theirs["built-in"], rtol=1e-9)
    print(
        f"A user's NPG: {figures['seconds']:.3f} s, built-in {figures['built-in']:.3f} s: "
        f"{1 / figures['speed-up']:.2f}x the time (target: at most 1.1x)"
    )


class ValueIteration(pg.Method):
    def init(self, mdp, start, key):
        return jax.numpy.zeros(mdp.states)

    def policy(self, v, mdp):
        return pg.Policy.of(pg.bellman.greedy(mdp, v))

    def step(self, v, at):
        return pg.bellman.optimality(at.mdp, v)


def value_iteration(steps=20_000):
    mdp = pg.mdps.grid(["." * 20] * 19 + ["." * 19 + "G"], 0.99)

    @jax.jit
    def backups(mdp):
        start = jax.numpy.zeros(mdp.states)
        return jax.lax.fori_loop(0, steps, lambda _, v: pg.bellman.optimality(mdp, v), start)

    figures, ours, theirs = race(
        lambda: pg.run(mdp, ValueIteration(), steps, save_at=[steps]).state,
        {"bare": partial(backups, mdp)},
        REPEATS,
    )
    np.testing.assert_allclose(ours, theirs["bare"], rtol=1e-9)
    print(
        f"A user's value iteration: {figures['seconds']:.3f} s, bare backups {figures['bare']:.3f}"
        f" s: {1 / figures['speed-up']:.2f}x the time (target: at most 5x)"
    )


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print(machine())
    print(f"{RUNS} runs of {STEPS} steps: {STATES} states, {ACTIONS} actions, {DIMENSION} features")
    log_linear_methods()
    user_method()
    value_iteration()
