"""Evaluation, the optimum, gaps and derivatives, against independent answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal

import pgjax as pg


@pytest.mark.parametrize("states", [1, 5, 17, 40, 130])
@pytest.mark.slow
def test_evaluation_and_optimum_on_fast_and_slow_chains(states):
    for seed, (concentration, discount, tau) in enumerate(
        [(1, 0.99, 0), (1, 0.0, 0.3), (0.002, 0.99, 0.1), (0.002, 0.5, 0)]
    ):
        transitions, rewards, policy = reference.random_arrays(seed, states, 3, concentration)
        rewards -= seed / 4
        mdp = pg.MDP(transitions, rewards, discount)
        v, d = reference.values(transitions, rewards, discount, policy, tau)
        q = rewards + discount * transitions @ v
        found = pg.evaluate(mdp, policy, tau)
        assert found.status == pg.Status.OK
        assert_allclose(found.v, v, atol=1e-11, rtol=0)
        assert_allclose(found.q, q, atol=1e-11, rtol=0)
        assert_allclose(found.advantage, q - tau * np.log(policy) - v[:, None], atol=1e-11)
        assert_allclose(found.visitation, d, rtol=1e-11)
        best = pg.solve(mdp, tau)
        q = rewards + discount * transitions @ np.asarray(best.v)
        backed = tau * np.logaddexp.reduce(q / tau, axis=1) if tau else q.max(1)
        assert_allclose(best.v, backed, atol=2e-13, rtol=0)
        own, _ = reference.values(transitions, rewards, discount, np.asarray(best.policy), tau)
        assert_allclose(best.v, own, atol=1e-11, rtol=0)


def hard_chains(n):
    ring, stay = np.roll(np.eye(n), 1, axis=1), np.eye(n)
    corridor = 0.75 * np.eye(n, k=1) + 0.25 * np.eye(n, k=-1)
    corridor += np.diag(1 - corridor.sum(1))
    classes = np.kron(np.eye(n // 4), np.full((4, 4), 0.25))
    leaky = (1 - 2.0**-30) * classes + 2.0**-30 * ring
    return ring, stay, corridor, classes, leaky


@pytest.mark.parametrize("states", [12, 40])
def test_hard_chains_are_right_to_rounding(states):
    rewards, start = np.random.default_rng(0).random(states), np.full(states, 1 / states)
    for chain in hard_chains(states):
        v = reference.precise_solve(chain, rewards, 0.9999)
        d = reference.precise_solve(chain.T, start, 0.9999) * (1 - 0.9999)
        for double, tolerance in ((True, 1e-14), (False, 3e-6)):
            with jax.enable_x64(double):
                mdp = pg.MDP(chain[:, None], rewards[:, None], 0.9999)
                found = pg.evaluate(mdp, np.ones((states, 1)))
            assert_allclose(found.v, v, rtol=tolerance)
            assert_allclose(found.visitation, d, rtol=tolerance)


def test_discount_near_one_in_float32(float32):
    assert_allclose(pg.solve(pg.mdps.bandit([1], 0.9999)).v, 10000, rtol=1e-6)


def test_tiny_values_far_from_the_reward_keep_their_digits_and_their_policy():
    n = 130
    moves = np.stack([np.eye(n)[np.clip(np.arange(n) + step, 0, n - 1)] for step in (-1, 0, 1)], 1)
    rewards = np.zeros((n, 3))
    rewards[-1, 2] = 1
    best = pg.solve(pg.MDP(moves, rewards, 0.5))
    assert_allclose(best.v, 2 * 0.5 ** np.arange(n)[::-1], rtol=1e-14)
    assert_array_equal(best.policy[:, 2], 1)


def test_putermans_two_states():
    mdp = pg.MDP([[[0.5, 0.5], [0, 1]], [[0, 1], [0, 1]]], [[5, 10], [-1, -np.inf]], 0.95)
    best = pg.solve(mdp)
    assert_allclose(best.v, [-60 / 7, -20], rtol=1e-14)
    assert_array_equal(best.policy, [[1, 0], [1, 0]])
    assert_allclose(best.action_gap, 9 - 60 / 7, rtol=1e-13)


@pytest.mark.parametrize("temperature", [0, 0.5])
def test_unavailable_action(temperature):
    best = pg.solve(pg.mdps.bandit([-1, -np.inf], 0.5), temperature)
    assert (best.v.tolist(), best.policy.tolist()) == ([-2], [[1, 0]])
    assert best.action_gap == np.inf


def test_ties_up_to_rounding():
    best = pg.solve(pg.mdps.bandit([0.3, 0.1 + 0.2], 0.9))
    assert_allclose(best.v, 3, rtol=1e-15)
    assert best.optimal_actions.all()
    assert_array_equal(best.centred_q, 0)


@pytest.mark.parametrize("scale", [1e9, 1e-9])
def test_scaled_rewards(scale):
    transitions, rewards, _ = reference.random_arrays(1, 5, 3)
    plain, scaled = (pg.solve(pg.MDP(transitions, c * rewards, 0.9)) for c in (1, scale))
    assert_array_equal(plain.optimal_actions, scaled.optimal_actions)
    assert_allclose(scaled.v, scale * plain.v, rtol=1e-14)


@pytest.mark.slow
def test_gap_of_a_class_that_is_far_ahead_of_another():
    n = 40
    transitions = np.repeat(np.kron(np.eye(2), np.full((20, 20), 1 / 20))[:, None], 3, axis=1)
    mdp = pg.MDP(transitions, np.tile([1, 0, 0], (n, 1)), 0.9)
    policy = np.where(np.arange(n)[:, None] < 20, [0.5, 0.5, 0], [1, 1e-200, 0])
    assert_allclose(pg.gap(mdp, policy, rho=np.eye(n)[-1]), 1e-199, rtol=1e-13)
    assert_allclose(pg.gap(mdp, policy), 2.5, rtol=1e-13)


@pytest.mark.parametrize("temperature", [0, 0.2])
def test_bellman_operators(temperature):
    mdp, policy = reference.random_mdp(), reference.random_arrays(0, 5, 3)[2]
    best, own = pg.solve(mdp, temperature), pg.evaluate(mdp, policy, temperature)
    assert_allclose(pg.bellman.optimality(mdp, best.v, temperature), best.v, rtol=1e-14)
    assert_allclose(pg.bellman.greedy(mdp, best.v, temperature), best.policy, atol=1e-13)
    shifted = pg.bellman.expectation(mdp, policy, own.v + 1, temperature)
    assert_allclose(shifted, own.v + 0.9, rtol=1e-14)
    assert_allclose(pg.gap(mdp, policy, temperature), (best.v - own.v).mean(), rtol=1e-13)


@pytest.mark.parametrize("states", [5, 26])
def test_autodiff_equals_the_closed_forms_on_a_batch(states):
    def distance(key, temperature):
        mdp = pg.mdps.uniform(key, states, 4, 0.99)
        return pg.gradients.cross_check(mdp, pg.random_policy(key, mdp), temperature)

    keys = jax.random.split(jax.random.key(0), 32)
    worst = np.array(jax.jit(jax.vmap(distance))(keys, jnp.tile(jnp.array([0, 0.1]), 16)))
    assert 0 < worst.max() < 1e-12


def test_closed_forms_match_finite_differences():
    transitions, rewards, policy = reference.random_arrays(2, 5, 3)
    mdp, change = pg.MDP(transitions, rewards, 0.9), np.random.default_rng(0).normal(size=(5, 3))

    def slope(path, tau):
        up, down = (
            reference.values(transitions, rewards, 0.9, path(t), tau)[0] for t in (1e-6, -1e-6)
        )
        return (up - down).mean() / 2e-6

    def tilted(t):
        weights = policy * np.exp(t * change)
        return weights / weights.sum(1, keepdims=True)

    for tau in (0, 0.3):
        closed = pg.gradients.softmax(mdp, policy, tau)
        assert_allclose((closed * change).sum(), slope(tilted, tau), rtol=1e-7)
    closed = pg.gradients.direct(mdp, policy)
    assert_allclose((closed * change).sum(), slope(lambda t: policy + t * change, 0), rtol=1e-7)


@pytest.mark.parametrize(
    "function",
    [
        lambda mdp, policy, tau: pg.objective(mdp, policy, tau),
        lambda mdp, policy, tau: pg.gap(mdp, policy, tau) + pg.gap(mdp, policy),
        lambda mdp, policy, tau: pg.evaluate(mdp, policy, tau).visitation[0],
        lambda mdp, policy, tau: pg.solve(mdp, tau).policy[0, 0] + pg.solve(mdp).q[1, 0],
    ],
    ids=["objective", "gap", "visitation", "solve"],
)
@pytest.mark.slow
def test_first_and_second_derivatives_in_every_argument(function):
    base = reference.random_arrays(3, 2, 3)
    directions = [np.random.default_rng(i).normal(size=x.shape) for i, x in enumerate(base)]
    mask = np.array([[0, 0, -np.inf], [0, 0, 0]])

    def along(t):
        transitions, rewards, logits = (x + t[i] * directions[i] for i, x in enumerate(base))
        start = jax.nn.softmax(jnp.array([0, t[3]]))
        mdp = pg.MDP(jax.nn.softmax(transitions), rewards + mask, 0.8 + t[4], start)
        return function(mdp, jax.nn.softmax(logits + mask), 0.5 + t[5])

    gradient, zero, steps = jax.jit(jax.value_and_grad(along)), np.zeros(6), 1e-6 * np.eye(6)
    up, down = (zip(*[gradient(sign * step) for step in steps], strict=True) for sign in (1, -1))
    first, second = ((np.array(a) - np.array(b)) / 2e-6 for a, b in zip(up, down, strict=True))
    assert_allclose(gradient(zero)[1], first, rtol=1e-6, atol=1e-8)
    assert_allclose(jax.jit(jax.hessian(along))(zero), second, rtol=1e-6, atol=1e-7)


def test_vanishing_probability_with_entropy():
    mdp, logits = pg.mdps.bandit([1, 0, 0.5], 0.5), jnp.array([[0.0, 0, -800]])

    def value(logits):
        return pg.objective(mdp, jax.nn.softmax(logits), 0.5)

    assert_allclose(value(logits), 1 + np.log(2))
    for derivative in (jax.grad, jax.jacfwd):
        assert_allclose(derivative(value)(logits), [[0.5, -0.5, 0]], atol=1e-15)


@pytest.mark.slow
def test_a_run_is_differentiable():
    transitions, rewards, _ = reference.random_arrays(4, 3, 2)

    @jax.jit
    def last_gap(step_size, rewards, logits):
        mdp = pg.MDP(jax.nn.softmax(logits), rewards, 0.8)
        return pg.run(mdp, pg.SoftmaxPG(step_size, 0.1), 5, save_at=[2, 5]).history["gap"][-1]

    check_grads(last_gap, (0.7, rewards, transitions), 1, eps=1e-5)
