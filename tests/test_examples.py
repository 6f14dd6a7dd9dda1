"""The standard examples, against published answers and closed forms."""

import gymnasium
import jax
import mdptoolbox.example
import numpy as np
import pytest

import pgjax as pg


def test_forest():
    solution = pg.solve(pg.mdps.forest())
    np.testing.assert_allclose(solution.v, [26.244, 29.484, 33.484], rtol=1e-13)
    assert solution.policy.argmax(-1).tolist() == [0, 0, 0]
    P, R = mdptoolbox.example.forest(S=90, r1=7, r2=3, p=0.2)
    mdp = pg.mdps.forest(90, fire=0.2, wait_reward=7, cut_reward=3)
    np.testing.assert_allclose(mdp.transitions, P.swapaxes(0, 1))
    np.testing.assert_array_equal(mdp.rewards, R)


def test_river_swim():
    v = np.asarray(pg.solve(pg.mdps.river_swim()).v)
    np.testing.assert_allclose(v[[0, 5]], [1530.96399823, 9875.27547003], rtol=0, atol=1e-8)


def test_sutton_and_barto_grid():
    cells = np.stack(np.divmod(np.arange(25), 5), -1)[:, None]
    aimed = cells + np.array([[[-1, 0], [1, 0], [0, -1], [0, 1]]])
    successors = np.clip(aimed, 0, 4) @ [5, 1]
    rewards = -1.0 * (successors == np.arange(25)[:, None])
    successors[1], rewards[1], successors[3], rewards[3] = 21, 10, 13, 5
    mdp = pg.MDP.from_successors(successors[..., None], np.ones((25, 4, 1)), rewards, 0.9)
    np.testing.assert_allclose(pg.solve(mdp).v[:5], [22.0, 24.4, 22.0, 19.4, 17.5], atol=0.05)


@pytest.mark.slow
def test_the_chain_has_a_vanishing_gradient_far_from_the_optimum():
    sizes = []
    for length in 10, 20:
        mdp = pg.mdps.chain(length)
        gradient = jax.grad(pg.objective, 1)(mdp, pg.uniform_policy(mdp))
        sizes.append(float(abs(gradient).max()))
        best = (length / (length + 1)) ** (length + 1) * (length + 1)
        assert pg.solve(mdp).v[0] == pytest.approx(best, rel=1e-13)
    assert 0 < sizes[1] < sizes[0] / 2**10 < 1e-6


def test_grid_is_frozen_lake():
    lake = pg.from_gymnasium(gymnasium.make("FrozenLake-v1"), 0.99)
    mdp = pg.mdps.grid("S F F F\nfhfh\n\n...H\r\nHFFG\n", 0.99, slip=2 / 3)
    np.testing.assert_allclose(pg.solve(mdp).q, pg.solve(lake).q[:16], atol=1e-13)
    np.testing.assert_array_equal(mdp.initial, lake.initial[:16])
    np.testing.assert_array_equal(mdp.terminal, lake.terminal[:16])


def test_grid_walls_and_rewards():
    mdp = pg.mdps.grid(["S#G", "..."], 0.5, slip=0, goal_reward=16, step_reward=-1)
    table = pg.solve(mdp).table()
    np.testing.assert_allclose(table["value"], [0.125, 0, 2.25, 6.5, 15], atol=1e-14)
    assert table["action"].tolist() == ["down", "left", "right", "right", "up"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pg.mdps.bandit([[1, 0]]), "shape"),
        (lambda: pg.mdps.bandit([]), "shape"),
        (lambda: pg.mdps.chain(0), "length"),
        (lambda: pg.mdps.river_swim(1), "states"),
        (lambda: pg.mdps.forest(fire=2), "fire"),
        (lambda: pg.mdps.forest(10**12), "4,000,000,000,000 transitions .* GB"),
        (lambda: pg.mdps.river_swim(10**12), "GB"),
        (lambda: pg.mdps.chain(10**12), "GB"),
        (lambda: pg.mdps.garnet(0, 10**12, 2, 2, 0.9), "GB"),
        (lambda: pg.mdps.grid("", 0.9), "empty"),
        (lambda: pg.mdps.grid("##", 0.9), "only walls"),
        (lambda: pg.mdps.grid("S.\nG", 0.9), "row 2 has 1 cells"),
        (lambda: pg.mdps.grid("SxG", 0.9), "'X' is none of"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()
