"""The method protocol, and the two general methods that are built on it."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import pgjax as pg
from pgjax.backend.hardware import Hardware
from pgjax.model.sparse import Sparse
from pgjax.sweeps.grid import Grid

S, A, STEPS = 4, 3, 12
RNG = np.random.default_rng(0)
REWARDS = RNG.uniform(size=(S, A))
REWARDS[1, 0] = -np.inf
DENSE = pg.MDP.from_successors(
    RNG.integers(S, size=(S, A, 2)), RNG.dirichlet([1, 1], (S, A)), REWARDS, 0.8
)
AVAILABLE, FEATURES = np.isfinite(REWARDS), RNG.normal(size=(S, A, 5))
SPARSE = pg.MDP.from_successors(
    RNG.integers(101, size=(101, A, 2)),
    RNG.dirichlet([1, 1], (101, A)),
    np.r_[REWARDS, RNG.uniform(size=(101 - S, A))],
    0.8,
)
SPARSE_FEATURES = RNG.normal(size=(101, A, 5))


def history(method, mdp=DENSE, **options):
    result = pg.run(mdp, method, STEPS, record=("gap", "value", "policy"), **options)
    assert result.status == pg.Status.OK
    return jax.tree.map(np.asarray, result.history)


def value(logits, tau=0.0):
    """V(mu), by a solver that is not pgjax's."""
    log = jax.nn.log_softmax(jnp.where(AVAILABLE, logits, -1e30))
    policy = jnp.exp(log)
    income = (policy * jnp.where(AVAILABLE, np.nan_to_num(REWARDS, neginf=0) - tau * log, 0)).sum(1)
    chain = jnp.einsum("sa,sat->st", policy, DENSE.transitions)
    return jnp.linalg.solve(jnp.eye(S) - 0.8 * chain, income).mean()


def network(weights, features=FEATURES):
    return jnp.tanh(features @ weights["hidden"]) @ weights["output"]


def network_weights(key):
    first, second = jax.random.split(key)
    return {"hidden": jax.random.normal(first, (5, 4)), "output": jax.random.normal(second, (4,))}


def barrier(parameters, policy):
    return -0.05 * policy.finite_log.mean()


class RandomSearch(pg.Method):
    """It keeps its own state, draws numbers, and evaluates a second policy in each step."""

    step_size: float

    def init(self, mdp, start, key):
        return {"logits": jnp.zeros_like(mdp.rewards), "accepted": jnp.zeros(())}

    def policy(self, state, mdp):
        return pg.Policy.softmax(state["logits"], mdp.available)

    def step(self, state, at):
        logits = state["logits"] + self.eta(at) * jax.random.normal(at.key, at.policy.shape)
        trial = {"logits": logits, "accepted": state["accepted"] + 1}
        better = at.evaluate(self.policy(trial, at.mdp)).value > at.value
        return jax.tree.map(partial(jnp.where, better), trial, state)


def test_a_users_npg_is_the_built_in_one():
    class Mine(pg.Method):
        step_size: float
        temperature: float

        def step(self, logits, at):
            return logits + self.eta(at) / (1 + self.eta(at) * self.temperature) * at.advantage

    expected = history(pg.NaturalPG(2.0, 0.1))["policy"]
    assert_allclose(history(Mine(2.0, 0.1))["policy"], expected, rtol=1e-12)


def test_state_key_and_other_evaluations():
    result = pg.run(DENSE, RandomSearch(1.0), STEPS, record=("gap", "value", "policy"))
    gains = np.diff(result.history["value"])
    assert gains.min() == 0
    assert float(result.state["accepted"]) == (gains > 0).sum() > 1
    assert_allclose(result.history["value"][-1], value(result.state["logits"]), rtol=1e-13)


@pytest.mark.parametrize("tau", [0.0, 0.2])
def test_sgd_on_a_table_is_softmax_pg(tau):
    ours = history(pg.GradientAscent(SGD, temperature=tau), init="random")
    expected = history(pg.SoftmaxPG(3.0, tau), init="random")
    assert_allclose(ours["policy"], expected["policy"], rtol=1e-12)


SGD = optax.sgd(3.0)


def test_adam_on_a_network_with_a_penalty():
    optimiser, weights = optax.adamw(0.05), network_weights(jax.random.key(0))
    found = history(pg.GradientAscent(optimiser, network, weights, 0.1, barrier))["value"]

    def loss(weights):
        log = jax.nn.log_softmax(jnp.where(AVAILABLE, network(weights), -1e30))
        return -0.05 * jnp.where(AVAILABLE, log, 0).mean() - value(network(weights), 0.1)

    @jax.jit
    @jax.numpy_dtype_promotion("standard")
    def step(weights, state):
        updates, state = optimiser.update(jax.grad(loss)(weights), state, weights)
        return value(network(weights), 0.1), optax.apply_updates(weights, updates), state

    state = optimiser.init(weights)
    for recorded in found:
        expected, weights, state = step(weights, state)
        assert_allclose(recorded, expected, rtol=1e-11)


def test_an_optimiser_with_a_line_search():
    result = pg.run(DENSE, pg.GradientAscent(optax.lbfgs(), temperature=0.5), 60)
    assert np.diff(result.history["gap"]).max() < 1e-13
    assert result.history["gap"][-1] < 1e-12


def test_polyaks_step_measures_the_loss_from_a_bound_on_the_values():
    optimiser = optax.chain(optax.scale_by_polyak(max_learning_rate=1e9), optax.sgd(0.01))
    found = history(pg.GradientAscent(optimiser, temperature=0.1))["value"]
    logits, bound = np.zeros((S, A)), (REWARDS.max() + 0.1 * np.log(A)) / 0.2
    evaluate = jax.jit(jax.value_and_grad(value))
    for recorded in found:
        expected, slope = map(np.asarray, evaluate(logits, 0.1))
        assert_allclose(recorded, expected, rtol=1e-10)
        logits = logits + 0.01 * (bound - expected) / (slope**2).sum() * slope
    assert (np.diff(found) > 0).all()


@pytest.mark.parametrize("optimiser", [optax.polyak_sgd, optax.contrib.momo])
def test_optimisers_that_need_a_positive_loss_ascend(optimiser):
    gaps = history(pg.GradientAscent(optimiser()))["gap"]
    assert (np.diff(gaps) < 0).all()


def test_multi_steps_takes_every_other_step():
    optimiser = optax.MultiSteps(SGD, 2, accumulator_dtype=float)
    found, expected = history(pg.GradientAscent(optimiser)), history(pg.SoftmaxPG(3.0, 0.0))
    assert_allclose(found["policy"][::2], expected["policy"][: STEPS // 2 + 1], rtol=1e-12)


def test_both_modes_of_sam_agree():
    sam = partial(optax.contrib.sam, SGD, optax.sgd(0.5))
    opaque = history(pg.GradientAscent(optax.chain(sam(opaque_mode=True))))["value"]
    found = history(pg.GradientAscent(sam()))["value"]
    assert_allclose(found[::2], opaque[: STEPS // 2 + 1], rtol=1e-12)
    assert (np.diff(opaque) > 0).all()


def test_sophia_gets_the_objective_for_its_hessian():
    gaps = history(pg.GradientAscent(optax.contrib.sophia(0.1), temperature=0.5))["gap"]
    assert gaps[-1] < gaps[0]


@pytest.mark.parametrize(("eta", "tau"), [(2.0, 0.0), (2.0, 0.1), (np.inf, 0.1)])
def test_kl_mirror_descent_is_npg(eta, tau):
    ours, expected = (history(method(eta, tau)) for method in (pg.MirrorDescent, pg.NaturalPG))
    assert np.array_equal(ours["policy"], expected["policy"])


def test_a_temperature_schedule():
    found = history(pg.MirrorDescent(2.0, lambda k: 1 / (jnp.asarray(k, float) + 1)))
    policy = np.asarray(pg.uniform_policy(DENSE))
    for k in range(STEPS):
        assert_allclose(found["policy"][k], policy, rtol=1e-11)
        assert_allclose(found["gap"][k], pg.gap(DENSE, policy), rtol=1e-11)
        q = np.asarray(pg.evaluate(DENSE, policy, tau := 1 / (k + 1)).q)
        policy = (policy * np.exp(2 * q)) ** (1 / (1 + 2 * tau))
        policy /= policy.sum(1, keepdims=True)


def log_policy(at):
    return at.log_policy


@pytest.mark.parametrize("tau", [0.0, 1e-4, 0.05, 3.0])
@pytest.mark.parametrize("eta", [1e-3, 0.7, 1e4])
def test_euclidean_steps_meet_the_optimality_conditions(eta, tau):
    """Q - tau log p - (p - pi) / eta is level where p > 0, and no higher elsewhere."""
    method = pg.MirrorDescent(eta, tau, pg.Euclidean())
    logs = np.asarray(pg.run(DENSE, method, 5, record=log_policy).history["log_policy"])
    for before, log in zip(np.exp(logs[:-1]), logs[1:], strict=True):
        taken = log > -np.inf
        assert tau == 0 or np.array_equal(taken, AVAILABLE)
        q = np.asarray(pg.evaluate(DENSE, before, tau).q)
        slope = q - tau * np.where(taken, log, 0) - (np.exp(log) - before) / eta
        assert_allclose((slope - slope.max(1, keepdims=True))[taken], 0, atol=1e-11)


@pytest.mark.parametrize("tau", [0.0, 0.1])
def test_an_infinite_euclidean_step_is_policy_iteration(tau):
    ours = history(pg.MirrorDescent(np.inf, tau, pg.Euclidean()))
    assert_allclose(ours["policy"], history(pg.PolicyIteration(tau))["policy"], atol=1e-12)


def test_float32(float32):
    mdp = pg.mdps.uniform(0, S, A, 0.8)
    for method in (
        pg.MirrorDescent(1.0, 0.2, pg.Euclidean()),
        pg.GradientAscent(SGD, None, None, 1),
    ):
        gaps = pg.run(mdp, method, 100).history["gap"]
        assert gaps.dtype == np.float32
        assert 0 <= gaps[-1] < 1e-9


def adam(x):
    return pg.GradientAscent(optax.adam(x), network, network_weights, penalty=barrier)


def sparse_adam(x):
    return pg.GradientAscent(optax.adam(x), SPARSE_NETWORK, network_weights, penalty=barrier)


def euclidean(x):
    return pg.MirrorDescent(0.5, x - 0.1, pg.Euclidean())


def annealed(x):
    return pg.MirrorDescent(x, COOLING)


def search(x):
    return RandomSearch(x)


SPARSE_NETWORK = partial(network, features=SPARSE_FEATURES)
COOLING = optax.exponential_decay(1.0, 1, 0.5)


@pytest.mark.parametrize(
    ("factory", "mdp"),
    [
        (adam, DENSE),
        (sparse_adam, SPARSE),
        (euclidean, SPARSE),
        (annealed, DENSE),
        (search, SPARSE),
    ],
)
@pytest.mark.slow
def test_sweep_equals_run_whatever_the_chunking(factory, mdp, monkeypatch):
    assert isinstance(mdp.dynamics, Sparse) == (mdp is SPARSE)
    methods = [factory(x) for x in (0.1, 0.3)]
    expected = [[history(m, mdp, key=seed)["gap"] for seed in range(8)] for m in methods]
    for width in (3, 64) if factory is search else (64,):
        monkeypatch.setattr(Hardware, "width", lambda *_, width=width: width)
        data = pg.sweep(mdp, factory, STEPS, grid={"x": [0.1, 0.3]}, seeds=8)
        assert_allclose(data["gap"][0], expected, rtol=1e-8)


def test_a_grid_of_learning_rates_is_one_batch():
    assert Grid(adam, {"x": [0.1, 0.2, 0.3]}).separate == (False,)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda: pg.GradientAscent(0.1), "optimiser"),
        (lambda: pg.GradientAscent(optax.sgd), "optimiser"),
        (lambda: pg.GradientAscent(optax.lookahead(SGD, 2, 0.5)), "optax.lookahead"),
        (lambda: pg.GradientAscent(optax.contrib.dpsgd(1.0, 1.0, 1.0, 0)), "dpsgd"),
        (lambda: pg.GradientAscent(SGD, network), "needs parameters"),
        (lambda: pg.GradientAscent(SGD, penalty=0.1), "penalty must be a function"),
        (lambda: pg.GradientAscent(SGD, penalty=lambda x, _: x), "one number"),
        (lambda: pg.GradientAscent(SGD, parameters=np.zeros(3)), r"shape \(S, A\)"),
        (lambda: pg.MirrorDescent(1.0, geometry="kl"), "geometry"),
        (lambda: pg.MirrorDescent(1.0, -1.0), "temperature"),
        (lambda: pg.MirrorDescent(1.0, pg.step_sizes.Geometric), "temperature"),
        (lambda: RandomSearch(-1.0), "step_size"),
    ],
)
def test_bad_input(method, message):
    with pytest.raises(ValueError, match=message):
        pg.run(DENSE, method(), 1)
