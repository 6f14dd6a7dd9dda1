"""Right, or it says so: offsets, ties and discounts near 1, in both precisions."""

import jax
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

import pgjax as pg
from pgjax.model.sparse import Sparse

OK = pg.Status.OK
each_precision = pytest.mark.parametrize("double", [False, True], ids=["float32", "float64"])


@pytest.mark.parametrize("record", ["gap", "value"])
def test_a_small_advantage_beside_large_values(record, float32):
    result = pg.run(pg.mdps.bandit([1, 0.996], 0.9999), pg.NaturalPG(1.0), 2000, record=record)
    assert result.status == OK
    assert_allclose(result.policy[0, 1], 1 / (1 + np.exp(8)), rtol=1e-3)


@pytest.mark.parametrize("states", [13, 37])
def test_the_gap_in_float32_is_that_of_the_returned_policy(states, float32):
    cases = [(0.99, 0), (0.99, 1000), (0.999, 100), (0.9999, 0), (0.9999, 1000)]
    for seed, (discount, offset) in enumerate(cases * 2):
        mdp = pg.mdps.garnet(seed, states, 5, 3 if seed % 2 else states, discount)
        mdp = mdp.replace(rewards=np.asarray(mdp.rewards) + offset)
        result = pg.run(mdp, pg.NaturalPG(10.0), 40)
        expected = reference.gap(mdp, result.policy, discount)
        assert result.status == OK
        assert_allclose(result.history["gap"][-1], expected, 0.02, 2e-7 / (1 - discount))


def test_a_gap_that_underflows_is_no_failure(float32):
    result = pg.run(pg.mdps.uniform(1, 7, 3, 0.999), pg.NaturalPG(10.0), 200)
    assert result.status == OK and result.history["gap"][-1] == 0


def test_an_offset_makes_no_ties(float32):
    mdp = pg.mdps.garnet(1, 113, 4, 3, 1 - 1e-6)
    best = pg.solve(mdp)
    assert best.status == OK and best.optimal_actions.sum() == mdp.states


@each_precision
def test_an_offset_costs_the_advantages_no_digits(double):
    discount, n = 1 - (1e-12 if double else 1e-5), 13
    with jax.enable_x64(double):
        for seed, branching in enumerate((n, 2, 2)):
            mdp = pg.mdps.garnet(seed, n, 3, branching, discount)
            found = pg.evaluate(mdp, pg.uniform_policy(mdp))
            assert found.status == OK
            expected = reference.precise_advantage(mdp, discount)
            assert_allclose(found.advantage, expected, atol=1e-13 if double else 3e-5, rtol=0)


def test_a_large_value_makes_no_tie_in_another_state(float32):
    rewards = np.tile([0.0, 1.0], (1025, 1))
    rewards[0] = -1e4
    loops = np.arange(1025)[:, None, None].repeat(2, 1)
    mdp = pg.MDP.from_successors(loops, np.ones(loops.shape), rewards, 0.99)
    assert isinstance(mdp.dynamics, Sparse)
    assert_allclose(pg.gap(mdp, pg.uniform_policy(mdp)), 50 * 1024 / 1025, rtol=1e-5)


def corridor(states, discount):
    """Stay or advance, with a reward at the end."""
    successors = np.minimum(np.arange(states)[:, None, None] + [[0], [1]], states - 1)
    rewards = np.zeros((states, 2))
    rewards[-1] = 1
    return pg.MDP.from_successors(successors, np.ones(successors.shape), rewards, discount)


def test_a_distant_reward_decides_every_action(float32):
    best = pg.solve(corridor(2000, 0.99))
    assert best.status == OK
    assert_array_equal(best.policy[:-1, 1], 1)


def test_what_is_recorded_does_not_change_a_run_with_tiny_values():
    mdp, method = pg.mdps.chain(23), pg.SoftmaxPG(pg.step_sizes.Normalised(1.0))
    plain, with_gap = (pg.run(mdp, method, 20, record=x) for x in ("values", ("values", "gap")))
    assert plain.history["values"][0].min() < 1e-10
    assert plain.status == with_gap.status == OK
    assert_allclose(with_gap.history["values"], plain.history["values"], rtol=1e-9)


def gambler(goal, heads, discount):
    transitions = np.zeros((goal + 1, goal // 2 + 1, goal + 1))
    rewards = np.full(transitions.shape[:2], -np.inf)
    for money in range(1, goal):
        for stake in range(min(money, goal - money) + 1):
            np.add.at(transitions[money, stake], [money + stake, money - stake], [heads, 1 - heads])
            rewards[money, stake] = heads * (money + stake == goal)
    return pg.MDP(transitions, rewards, discount, terminal=[0, goal])


@each_precision
def test_a_policy_attains_its_values_or_has_a_status(double):
    lake, statuses = ["SFFF", "FHFH", "FFFH", "HFFG"], set()
    with jax.enable_x64(double):
        for discount in 1 - np.array([1e-4, 1e-6, 1e-9, 1e-12, 1e-15]):
            frozen, game = pg.mdps.grid(lake, discount, slip=0), gambler(24, 0.4, discount)
            for mdp, start, expected in (frozen, 0, 1), (game, 12, 0.4):
                best = pg.solve(mdp)
                statuses.add(pg.Status(int(best.status)))
                if best.status == OK:
                    assert_allclose(best.v[start], expected, rtol=1e-3)
                    assert_allclose(reference.worth(mdp, best.policy, discount), best.v, atol=1e-5)
    assert statuses == {OK, pg.Status.IMPRECISE}


@each_precision
def test_the_ties_of_a_symmetric_grid(double):
    n = 9
    with jax.enable_x64(double):
        best = pg.solve(pg.mdps.grid(["." * n] * (n - 1) + ["." * (n - 1) + "G"], 0.99))
    diagonal = np.asarray(best.optimal_actions)[:: n + 1][:-1]
    assert_array_equal(diagonal, [[False, True, True, False]] * (n - 1))


def test_a_status_is_hard_to_miss(float32):
    mdp, method = pg.mdps.bandit([1, 0], 1 - 1e-13), pg.NaturalPG(1.0)
    assert "status=IMPRECISE" in repr(pg.solve(mdp))
    assert repr(pg.run(mdp, method, 100)).startswith("Result(status=IMPRECISE")
    assert len(repr(pg.run(mdp, method, 100))) < 300
    with pytest.warns(pg.StatusWarning, match="1 of 2 runs are not OK: 1 IMPRECISE"):
        pg.sweep([mdp.with_discount(0.5), mdp], method, 3)
    verdicts = {finding.verdict for finding in pg.check(mdp, method, 5).values()}
    assert verdicts == {"not applicable"}
