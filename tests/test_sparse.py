"""Sparse transitions: against their dense form, and against SciPy's direct solver at size."""

import jax
import numpy as np
import optax
import pytest
import scipy.sparse
import scipy.sparse.linalg

import pgjax as pg
from pgjax.io.entries import Entries
from pgjax.model.dense import Dense
from pgjax.model.sparse import Sparse


def uneven(states, discount=0.95):
    """Rows of two successors, but for one that leads everywhere; some actions are unavailable."""
    random, everywhere = np.random.default_rng(0), np.arange(states)
    rows = np.r_[np.zeros(states, int), np.repeat(np.arange(1, 2 * states), 2)]
    successors = np.r_[everywhere, random.integers(states, size=len(rows) - states)]
    weights, rewards = random.random(len(rows)), random.random((states, 2))
    rewards[3::7, 1] = -np.inf
    probabilities = weights / np.bincount(rows, weights)[rows]
    return pg.MDP.from_entries(rows // 2, rows % 2, successors, probabilities, rewards, discount)


def line(states, discount, wraps):
    """Steps left and right, with one reward."""
    aimed = np.arange(states)[:, None, None] + np.array([[[-1], [1]]])
    rewards = np.zeros((states, 2))
    rewards[-1] = 1
    successors = aimed % states if wraps else np.clip(aimed, 0, states - 1)
    return pg.MDP.from_successors(successors, np.ones(aimed.shape), rewards, discount)


def direct(mdp, policy, discount):
    """Return V, Q and the visitation by sparse elimination."""
    states, actions, successors, probabilities = Entries.of(mdp)
    policy, rewards = np.asarray(policy, float), np.asarray(mdp.rewards, float)
    shape = rewards.size, mdp.states
    P = scipy.sparse.csr_array((probabilities, (states * mdp.actions + actions, successors)), shape)
    chain = scipy.sparse.csc_array(
        (probabilities * policy[states, actions], (states, successors)), (mdp.states,) * 2
    )
    lu = scipy.sparse.linalg.splu(scipy.sparse.eye_array(mdp.states).tocsc() - discount * chain)
    v = lu.solve((policy * np.where(policy > 0, rewards, 0)).sum(-1))
    visitation = lu.solve((1 - discount) * np.asarray(mdp.initial, float), "T")
    return v, rewards + discount * (P @ v).reshape(rewards.shape), visitation


def both_forms(states):
    mdp = uneven(states)
    assert isinstance(mdp.dynamics, Sparse) and mdp.dynamics.coo_rows.size
    return mdp, mdp.replace(dynamics=Dense(mdp.transitions))


FEATURES = np.random.default_rng(0).normal(size=(100, 2, 3))
METHODS = [
    pg.ProjectedPG(1.0),
    pg.SoftmaxPG(10.0, 0.1),
    pg.NaturalPG(1.0, 0.1),
    pg.PolicyIteration(),
    pg.MirrorDescent(1.0, 0.1, pg.Euclidean()),
    pg.GradientAscent(optax.adam(0.1)),
    pg.LogLinearNPG(FEATURES, 0.1, 0.1),
    pg.QNPG(FEATURES, 10.0, 0.1),
]


@pytest.mark.parametrize("method", METHODS, ids=lambda method: type(method).__name__)
@pytest.mark.slow
def test_both_forms_give_the_same_run(method):
    sparse, dense = (pg.run(mdp, method, 5, record="value") for mdp in both_forms(100))
    assert sparse.status == dense.status == pg.Status.OK
    np.testing.assert_allclose(sparse.history["value"], dense.history["value"], rtol=1e-11)
    np.testing.assert_allclose(sparse.policy, dense.policy, atol=1e-9)


def test_matrix_free_gradients():
    mdp, discount = uneven(1100), 0.95
    policy = np.asarray(pg.uniform_policy(mdp))
    v, q, visitation = direct(mdp, policy, discount)
    by_model, by_policy = jax.grad(pg.objective, (0, 1), allow_int=True)(mdp, policy)
    weight = visitation[:, None] / (1 - discount)
    np.testing.assert_allclose(by_policy, weight * np.where(policy > 0, q, 0), atol=1e-12)
    np.testing.assert_allclose(by_model.rewards, weight * policy, atol=1e-13)
    np.testing.assert_allclose(by_model.initial, v, rtol=1e-12)


SLOW = {
    "corridor": lambda: line(3000, 0.999, wraps=False),
    "cycle": lambda: line(3000, 0.999, wraps=True),
    "grid": lambda: pg.mdps.grid(["." * 40] * 39 + ["." * 39 + "G"], 0.999, step_reward=-0.01),
    "uneven": lambda: uneven(1100, 0.999),
}


@pytest.mark.parametrize("name", SLOW)
@pytest.mark.slow
def test_large_models_near_discount_one(name):
    mdp = SLOW[name]()
    solution = pg.solve(mdp)
    assert solution.status == pg.Status.OK
    v, q, _ = direct(mdp, solution.policy, 0.999)
    scale = abs(v).max()
    np.testing.assert_allclose(solution.v, v, rtol=0, atol=1e-12 * scale)
    np.testing.assert_allclose(q.max(-1), v, rtol=0, atol=1e-13 * scale)
    for tolerance in 1e-2, 1e-6:
        np.testing.assert_allclose(pg.solve(mdp, tolerance=tolerance).v, v, rtol=0, atol=tolerance)
    onwards = np.eye(mdp.actions)[np.zeros(mdp.states, int)]
    for policy in pg.uniform_policy(mdp), solution.policy, onwards:
        found, (v, _, visitation) = pg.evaluate(mdp, policy), direct(mdp, policy, 0.999)
        assert found.status == pg.Status.OK
        np.testing.assert_allclose(found.v, v, rtol=0, atol=1e-11 * scale)
        np.testing.assert_allclose(found.visitation, visitation, rtol=0, atol=1e-12)


def test_large_soft_optimum():
    mdp = uneven(1100)
    solution = pg.solve(mdp, 0.1)
    assert solution.status == pg.Status.OK
    backup = 0.1 * np.logaddexp.reduce(np.asarray(pg.bellman.backup(mdp, solution.v)) / 0.1, axis=1)
    np.testing.assert_allclose(solution.v, backup, rtol=1e-14)


@pytest.mark.parametrize("double", [True, False], ids=["float64", "float32"])
def test_ring_of_100000_states(double):
    here = np.arange(100_000)
    table = ((here + 1) % len(here))[:, None, None], np.ones((len(here), 1, 1))
    with jax.enable_x64(double):
        solution = pg.solve(pg.MDP.from_successors(*table, here[:, None] == 0, 0.99))
        assert solution.status == pg.Status.OK
    expected = 0.99 ** (-here % len(here))
    np.testing.assert_allclose(solution.v, expected, rtol=0, atol=1e-14 if double else 1e-5)


def test_storage_follows_the_transitions():
    assert uneven(50_000).dynamics.size <= 5 * 50_000
    assert isinstance(uneven(96).dynamics, Dense)


@pytest.mark.parametrize("states", [20, 64, 90, 100])
def test_sampling_follows_the_probabilities(states):
    mdp, chance = uneven(states), (np.arange(10_000) + 0.5) / 10_000
    for state in 0, 5:
        drawn = mdp.dynamics.sampler()(np.full(10_000, state), np.zeros(10_000, int), chance)
        shares = np.bincount(drawn, minlength=states) / 10_000
        np.testing.assert_allclose(shares, mdp.transitions[state, 0], atol=2e-4)


@pytest.mark.parametrize("successor", [-1, 2, 0.5])
def test_a_successor_must_be_a_state(successor):
    with pytest.raises(ValueError, match="state 1, action 0"):
        pg.MDP.from_successors([[[0]], [[successor]]], np.ones((2, 1, 1)), np.ones((2, 1)), 0.9)
