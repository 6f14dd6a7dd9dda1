"""Inexact critics, against NumPy."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import pgjax as pg
from pgjax.critics import Lookahead, MonteCarlo, Noisy
from pgjax.model.sparse import Sparse

S, A, DISCOUNT = 4, 3, 0.7


def model(copies):
    """Return an MDP whose transitions go to the next of several copies of its states."""
    rng = np.random.default_rng(0)
    successors, chances = rng.integers(S, size=(S, A, 2)), rng.dirichlet([1, 1], (S, A))
    rewards = rng.uniform(size=(S, A))
    rewards[1, 0] = -np.inf
    successors = np.concatenate([successors + S * ((i + 1) % copies) for i in range(copies)])
    chances, rewards = np.concatenate([chances] * copies), np.concatenate([rewards] * copies)
    return pg.MDP.from_successors(successors, chances, rewards, DISCOUNT)


DENSE, SPARSE = model(1), model(25)
AVAILABLE = np.asarray(DENSE.available)
POLICY = np.asarray(pg.random_policy(jax.random.key(1), DENSE))
LOG = np.log(np.where(AVAILABLE, POLICY, 1))


def estimate(at):
    return {"q": at.method.critic.q(at)[-S:], "advantage": at.method.critic.advantage(at)[-S:]}


def estimates(mdp, critic, tau, count):
    """Return independent estimates at one policy, which a step size of 0 keeps."""
    policy = np.tile(POLICY, (mdp.states // S, 1))
    run = pg.run(mdp, pg.NaturalPG(0.0, tau, critic), count - 1, init=policy, record=estimate)
    return jax.tree.map(np.asarray, run.history["estimate"])


def backup(v):
    return np.where(AVAILABLE, DENSE.rewards, 0) + DISCOUNT * np.asarray(DENSE.transitions) @ v


def truncated_q(horizon, tau):
    q = backup(np.zeros(S))
    for _ in range(horizon - 1):
        q = backup((POLICY * (q - tau * LOG)).sum(1))
    return q


def test_only_the_large_model_is_stored_sparsely():
    assert isinstance(SPARSE.dynamics, Sparse)
    assert not isinstance(DENSE.dynamics, Sparse)


def test_noise_is_bounded_uniform_and_fresh_at_each_step():
    found = estimates(DENSE, Noisy(0.25), 0.2, 2000)
    noise = (found["q"] - truncated_q(120, 0.2))[:, AVAILABLE]
    assert 0.249 < abs(noise).max() <= 0.25
    assert_allclose(np.cov(noise.T), np.eye(S * A - 1) * 0.25**2 / 3, atol=2e-3)
    assert_allclose(noise.mean(0), 0, atol=0.015)
    soft_q = found["q"] - 0.2 * LOG
    expected = soft_q - (POLICY * soft_q).sum(-1, keepdims=True)
    assert_allclose(found["advantage"], np.where(AVAILABLE, expected, 0), atol=1e-14)


@pytest.mark.parametrize("mdp", [DENSE, SPARSE], ids=["dense", "sparse"])
@pytest.mark.parametrize("tau", [0.0, 0.5])
def test_rollouts_are_unbiased_for_the_truncated_return(mdp, tau):
    q = estimates(mdp, MonteCarlo(rollouts=10, horizon=4), tau, 1000)["q"][:, AVAILABLE]
    errors = (q.mean(0) - truncated_q(4, tau)[AVAILABLE]) / (q.std(0) / 1000**0.5)
    assert abs(errors).max() < 4
    assert q.std(0).max() < 0.3


def test_one_step_rollouts_give_the_reward():
    q = estimates(DENSE, MonteCarlo(1, 1), 0.5, 1)["q"][0]
    assert_allclose(q[AVAILABLE], DENSE.rewards[AVAILABLE], atol=1e-14)


@pytest.mark.parametrize("tau", [0.0, 0.5])
@pytest.mark.parametrize("steps", [1, 3])
def test_lookahead_applies_the_optimality_operator(steps, tau):
    q = truncated_q(120, tau)
    for _ in range(steps - 1):
        q = np.where(AVAILABLE, q, -np.inf)
        q = backup(tau * np.logaddexp.reduce(q / tau, axis=1) if tau else q.max(1))
    found = estimates(SPARSE, Lookahead(steps), tau, 1)["q"][0]
    assert_allclose(found[AVAILABLE], q[AVAILABLE], rtol=1e-13)


@pytest.mark.parametrize(
    "method",
    [
        partial(pg.NaturalPG, 1.0),
        partial(pg.MirrorDescent, 0.3, geometry=pg.Euclidean()),
        partial(pg.LogLinearNPG, pg.features.OneHot(), 1.0),
        partial(pg.QNPG, pg.features.OneHot(), 100.0),
    ],
    ids=lambda method: method.func.__name__,
)
def test_methods_follow_the_critic_while_gaps_stay_exact(method):
    def run(bound, key):
        return pg.run(DENSE, method(temperature=0.5, critic=Noisy(bound)), 60, key=key)

    quiet, first, second = run(0.0, 0), run(0.3, 0), run(0.3, 1)
    assert quiet.history["gap"][-1] < first.history["gap"][-1]
    assert abs(first.policy - quiet.policy).max() > 1e-3 < abs(first.policy - second.policy).max()
    assert_allclose(first.history["gap"][-1], pg.gap(DENSE, first.policy, 0.5), rtol=1e-9)


@pytest.mark.parametrize(
    ("critic", "mdp"),
    [
        (Noisy(0.2), DENSE),
        (MonteCarlo(3, 5), DENSE),
        (MonteCarlo(3, 5), SPARSE),
        (Lookahead(3), SPARSE),
    ],
)
@pytest.mark.slow
def test_sweep_equals_run(mdp, critic):
    method = partial(pg.NaturalPG, 1.0, critic=critic)
    data = pg.sweep(mdp, method, 8, grid={"temperature": [0.0, 0.2]}, seeds=8)
    for tau in (0.0, 0.2):
        expected = [pg.run(mdp, method(tau), 8, key=seed).history["gap"] for seed in range(8)]
        assert_allclose(data["gap"].sel(temperature=tau)[0], expected, rtol=1e-8)


def test_a_resumed_run_draws_the_same_noise():
    method = pg.NaturalPG(1.0, 0.0, Noisy(0.2))
    whole = pg.run(DENSE, method, 8, key=5)
    halves = pg.run(DENSE, method, 4, init=pg.run(DENSE, method, 4, key=5))
    assert_allclose(halves.history["gap"], whole.history["gap"][4:], rtol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Noisy(-1), "bound"),
        (lambda: MonteCarlo(0, 5), "rollouts"),
        (lambda: MonteCarlo(5, 2.5), "horizon"),
        (lambda: Lookahead(0), "steps"),
        (lambda: pg.NaturalPG(1.0, critic="noisy"), "critic"),
        (lambda: pg.run(DENSE, pg.NaturalPG(1.0, 0.0, MonteCarlo(10**12, 2)), 1), "fewer rollouts"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
