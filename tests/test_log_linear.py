"""Log-linear methods, their features and their quantities, against NumPy and mpmath."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import pgjax as pg
from pgjax import loglinear
from pgjax.backend.hardware import Hardware
from pgjax.features import Gaussian, NeuralTangent, OneHot
from pgjax.loglinear.regression import Regression, gram, span_of
from pgjax.model.sparse import Sparse

S, A, D, TAU = 4, 3, 5, 0.3
AGAINST = (
    loglinear.potential,
    loglinear.concentrability,
    loglinear.state_concentrability,
    loglinear.comparator_gap,
)
OWN = (
    "policy",
    loglinear.theta,
    loglinear.direction,
    loglinear.fisher,
    loglinear.least_fisher_eigenvalue,
    loglinear.regularity,
    loglinear.approximation_error,
    loglinear.centred_approximation_error,
)


def problem(seed, kind="plain"):
    rng = np.random.default_rng(seed)
    transitions, rewards = rng.dirichlet(np.ones(S), (S, A)), rng.uniform(size=(S, A))
    features, initial = rng.normal(size=(S, A, D)) / 3, rng.dirichlet(np.ones(S))
    if kind == "redundant":
        features[..., 0], features[..., 1] = features[..., 2], 0
        features[..., 3] = 0.3 * features[..., 2] - 1.7 * features[..., 4]
    if kind == "faint":
        features[..., 0] *= 1e-17
        features[..., 1] *= 1e-155
        features[..., 2] = features[:, :1, 2]
    if kind == "masked":
        rewards[0, 1] = rewards[2, :2] = -np.inf
    if kind == "unreachable":
        transitions[0], initial = np.eye(S)[0], np.eye(S)[0]
    return pg.MDP(transitions, rewards, 0.8, initial), features


def evaluate(mdp, policy):
    """Return V, Q, Q - tau log pi, and d_mu."""
    p, r = np.asarray(mdp.transitions), np.where(mdp.available, mdp.rewards, 0)
    system = np.eye(S) - 0.8 * np.einsum("sa,sat->st", policy, p)
    bonus = -TAU * np.log(np.where(policy > 0, policy, 1))
    v = np.linalg.solve(system, (policy * (r + bonus)).sum(1))
    q = r + 0.8 * p @ v
    return v, q, q + bonus, 0.2 * np.linalg.solve(system.T, mdp.initial).clip(0)


def scores(features, policy):
    return features - np.einsum("sa,sad->sd", policy, features)[:, None]


def outer(design, weights):
    return np.einsum("sa,sad,sae->de", weights, design, design)


def least_positive(matrix, rank):
    return np.linalg.eigvalsh(matrix)[-rank]


def rows(mdp, method, steps, record):
    history = jax.tree.map(np.asarray, pg.run(mdp, method, steps, record=record).history)
    return [{name: x[k] for name, x in history.items()} for k in range(steps + 1)]


@jax.jit
def autodiff_gradient(mdp, features, theta):
    def value(theta):
        logits = jnp.where(mdp.available, features @ theta, -jnp.inf)
        return pg.objective(mdp, jax.nn.softmax(logits), TAU)

    return jax.grad(value)(theta)


KINDS = ["plain", "redundant", "faint", "masked", "unreachable"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_npg_direction_is_the_natural_gradient(seed, kind):
    mdp, features = problem(seed, kind)
    theta = np.zeros(D)
    for row in rows(mdp, pg.LogLinearNPG(features, 0.7, TAU), 4, OWN):
        policy, w = row["policy"], row["direction"]
        v, _, soft_q, visits = evaluate(mdp, policy)
        weights, psi = visits[:, None] * policy, scores(features, policy)
        fisher = outer(psi, weights)
        gradient = autodiff_gradient(mdp, features, theta)
        assert_allclose(row["theta"], theta, atol=1e-13)
        assert_allclose(row["fisher"], fisher, atol=1e-15)
        assert_allclose(w, 0.2 * np.linalg.pinv(fisher, 1e-12) @ gradient, atol=1e-9)
        assert_allclose(row["approximation_error"], (weights * (psi @ w - soft_q) ** 2).sum())
        centred = (weights * (psi @ w - soft_q + v[:, None]) ** 2).sum()
        assert_allclose(row["centred_approximation_error"], centred, atol=1e-20)
        even = np.asarray(pg.uniform_policy(mdp))
        rank = np.linalg.matrix_rank(outer(scores(features, even), even), 1e-12)
        spread = outer(scores(features, even), np.asarray(mdp.initial)[:, None] * even)
        assert_allclose(row["regularity"], least_positive(spread, rank), atol=1e-15)
        assert_allclose(row["least_fisher_eigenvalue"], least_positive(fisher, rank), atol=1e-15)
        theta = theta + 0.7 * w


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("radius", [1e-3, 2.0, 1e3])
def test_q_npg_direction_meets_the_optimality_conditions(radius, kind):
    mdp, features = problem(0, kind)
    past = []
    for row in rows(mdp, pg.QNPG(features, radius, TAU), 0 if radius > 9 else 4, OWN):
        policy, w = row["policy"], row["direction"]
        _, q, _, visits = evaluate(mdp, policy)
        weights = visits[:, None] * policy
        matrix, moment = outer(features, weights), np.einsum("sa,sad->d", weights * q, features)
        free = np.linalg.pinv(matrix, 1e-12) @ moment
        assert (np.linalg.norm(free) > radius) == (radius < 9)
        if radius < 9:
            descent = moment - matrix @ w
            assert_allclose(np.linalg.norm(w), radius, rtol=1e-13)
            assert_allclose(descent / np.linalg.norm(descent), w / radius, atol=1e-11)
        else:
            assert_allclose(w, free, atol=1e-10)
        assert_allclose(row["theta"], np.mean(past, 0) / TAU if past else 0, atol=1e-13)
        residual = features @ w - q
        assert_allclose(row["approximation_error"], (weights * residual**2).sum(), atol=1e-20)
        residual -= (policy * residual).sum(1, keepdims=True)
        centred = (weights * residual**2).sum()
        assert_allclose(row["centred_approximation_error"], centred, atol=1e-20)
        past.append(w)


@jax.jit
def within_ball(design, weights, target, radius):
    span = span_of(gram(design, jnp.ones_like(weights)))
    return Regression(design, weights, target).solve_within(span, radius).w


@pytest.mark.parametrize("seed", range(6))
def test_ball_with_weights_over_250_orders_of_magnitude(seed):
    rng = np.random.default_rng(seed)
    weights, target = 10 ** rng.uniform(-250, 0, S * A), rng.normal(size=S * A)
    radius = rng.uniform(0.1, 1) * np.linalg.norm(target)
    low, high = -300.0, 10.0
    for _ in range(100):
        middle = (low + high) / 2
        expected = target * weights / (weights + 10**middle)
        low, high = (middle, high) if np.linalg.norm(expected) > radius else (low, middle)
    design = np.eye(S * A).reshape(S, A, -1)
    w = within_ball(design, weights.reshape(S, A), target.reshape(S, A), radius)
    assert_allclose(w, expected, rtol=1e-9)


def test_ball_with_ill_conditioned_features_against_mpmath():
    design = np.vander(np.linspace(0, 1, S * A), 6)
    target = np.random.default_rng(0).normal(size=S * A)
    with mpmath.workdps(40):
        x = mpmath.matrix(design)
        exact = mpmath.lu_solve(x.T * x + mpmath.eye(6) / 10**5, x.T * mpmath.matrix(target))
    expected = np.array(exact.tolist(), float).ravel()
    arrays = design.reshape(S, A, 6), np.ones((S, A)), target.reshape(S, A)
    assert_allclose(within_ball(*arrays, np.linalg.norm(expected)), expected, rtol=1e-8)


@pytest.mark.parametrize("d", [9, 70])
def test_least_squares_with_few_and_many_features(d):
    random = np.random.default_rng(d)
    design, weights = random.normal(size=(40, 3, d)), random.random((40, 3))
    target, root = random.normal(size=(40, 3)), np.sqrt(weights).ravel()
    expected = np.linalg.lstsq(root[:, None] * design.reshape(-1, d), root * target.ravel())[0]
    fit = Regression(design, weights, target)
    np.testing.assert_allclose(fit.solve(span_of(fit.gram)).w, expected, atol=1e-12)


@pytest.mark.parametrize("kind", ["plain", "masked"])
@pytest.mark.parametrize(("eta", "tau"), [(1.0, 0.5), (30.0, 0.003), (5.0, 0.0)])
def test_one_hot_features_give_tabular_npg(eta, tau, kind):
    """At the two low temperatures, some probabilities fall below 1e-25."""
    mdp, _ = problem(0, kind)
    options = {"steps": 25, "record": ("gap", "policy"), "init": "random"}
    ours = pg.run(mdp, pg.LogLinearNPG(OneHot(), eta / (1 + eta * tau), tau), **options)
    tabular = pg.run(mdp, pg.NaturalPG(eta, tau), **options)
    assert ours.status == pg.Status.OK
    assert tau == 0.5 or tabular.policy[mdp.available].min() < 1e-25
    assert_allclose(ours.history["policy"], tabular.history["policy"], rtol=1e-9)
    assert_allclose(ours.history["gap"], tabular.history["gap"], rtol=1e-4, atol=1e-24)


@pytest.mark.parametrize("double", [True, False], ids=["float64", "float32"])
@pytest.mark.parametrize("method", [pg.LogLinearNPG, pg.QNPG])
@pytest.mark.slow
def test_duplicated_features_act_as_scaled_ones(method, double):
    with jax.enable_x64(double):
        mdp, features = problem(1)
        twice = np.concatenate([features, features], -1) / 2**0.5
        one, two = (pg.run(mdp, method(x, 2.0, TAU), 30) for x in (features, twice))
        blind = pg.run(mdp, method(0 * features, 2.0, TAU), 30)
        by_state = pg.run(mdp, method(features[:, [0] * A], 2.0, TAU), 30)
    tolerance = 1e-11 if double else 2e-4
    assert_allclose(two.history["gap"], one.history["gap"], rtol=tolerance)
    theta = np.tile(one.state.theta, 2) / 2**0.5
    assert_allclose(two.state.theta, theta, atol=tolerance * abs(theta).max())
    assert one.status == two.status == blind.status == by_state.status == pg.Status.OK
    assert np.asarray(by_state.state.theta).any() == (method is pg.QNPG)
    assert not np.asarray(blind.state.theta).any()


@pytest.mark.parametrize("double", [True, False], ids=["float64", "float32"])
def test_a_change_of_basis_changes_nothing_or_is_flagged(double):
    """The natural gradient depends only on the span of the features."""
    features, faint = problem(1)[1], 1e-9 if double else 1e-4
    scaled, collinear = features.copy(), features.copy()
    scaled[..., 0] *= faint
    collinear[..., 0] = features[..., 1] + faint * features[..., 0]
    mixed = features @ (np.eye(D) + np.tri(D))
    with jax.enable_x64(double):
        plain, mild, *lossy = (
            pg.run(problem(1)[0], pg.LogLinearNPG(x, 2.0, TAU), 30)
            for x in (features, mixed, scaled, collinear)
        )
    assert plain.status == mild.status == pg.Status.OK
    assert_allclose(mild.policy, plain.policy, atol=1e-11 if double else 1e-4)
    for result in lossy:
        assert np.abs(np.subtract(result.policy, plain.policy)).max() > 0.01
        assert result.status == pg.Status.IMPRECISE


def test_a_collapsed_q_npg_policy_is_flagged_where_float32_fails():
    features = np.random.default_rng(0).normal(size=(S, A, S * A)) / 5
    runs = {}
    for double in True, False:
        with jax.enable_x64(double):
            runs[double] = pg.run(problem(1)[0], pg.QNPG(features, 1000.0, 0.03), 30)
    assert np.abs(np.subtract(runs[True].policy, runs[False].policy)).max() > 0.01
    assert runs[False].status == pg.Status.IMPRECISE


def test_weights_that_underflow_are_flagged_only_once_they_decide_the_gap(float32):
    method = pg.LogLinearNPG(OneHot(), 4.0)
    runs = [pg.run(pg.mdps.bandit([1, second, 0]), method, 20) for second in (0.9, 0.0)]
    assert runs[0].status == pg.Status.OK
    assert_allclose(runs[0].history["gap"][-1], 0.1 / (1 + np.exp(8)), rtol=1e-4)
    assert runs[1].history["gap"][-1] > 4 * np.exp(-80)
    assert runs[1].status == pg.Status.IMPRECISE


@pytest.mark.parametrize("kind", ["redundant", "masked", "unreachable"])
@pytest.mark.parametrize("method", [pg.LogLinearNPG, pg.QNPG])
def test_what_the_regression_need_not_see_is_not_flagged(method, kind, float32):
    mdp, features = problem(0, kind)
    assert pg.run(mdp, method(features, 2.0, TAU), 30).status == pg.Status.OK


@pytest.mark.parametrize("kind", ["plain", "masked", "unreachable"])
def test_quantities_of_a_comparator(kind):
    mdp, features = problem(0, kind)
    record = {f.__name__: f for f in AGAINST} | GIVEN | {"policy": "policy"}
    history = rows(mdp, pg.LogLinearNPG(features, 0.7, TAU), 3, record)
    for suffix, other in (("", np.asarray(pg.solve(mdp, TAU).policy)), ("_given", LAST_ACTION)):
        other_v, *_, other_visits = evaluate(mdp, other)
        theirs, reached = other_visits[:, None] * other, other_visits > 1e-14
        used = theirs > 1e-14
        for row in history:
            v, *_, visits = evaluate(mdp, policy := row["policy"])
            expected = (
                theirs[used] @ np.log(other[used] / policy[used]),
                (theirs[used] ** 2 / (visits[:, None] * policy)[used]).sum(),
                (other_visits[reached] ** 2 / visits[reached]).sum(),
                np.asarray(mdp.initial) @ (other_v - v),
            )
            assert_allclose([row[f.__name__ + suffix] for f in AGAINST], expected, atol=1e-12)


LAST_ACTION = np.eye(A)[[-1] * S]
GIVEN = {f"{f.__name__}_given": partial(f, comparator=LAST_ACTION) for f in AGAINST}


def test_best_found_beats_a_grid_on_a_problem_with_two_peaks():
    rewards, features = np.array([0.7, 0.0, 0.2, 1.0]), np.array([1.0, 0.3, -0.5, -0.8])
    mdp = pg.mdps.bandit(rewards)
    log = np.linspace(-20, 10, 200_001)[:, None] * features
    log -= np.logaddexp.reduce(log, axis=1, keepdims=True)
    values = (np.exp(log) * (rewards - 0.2 * log)).sum(1)
    assert (np.diff(np.sign(np.diff(values[::1000]))) < 0).sum() == 2
    search = partial(loglinear.best_found, mdp, features[None, :, None], 0.2)
    assert_allclose(search().value, values.max(), rtol=1e-9)
    assert_allclose(
        search(starts=7, also_from=[[5.0]]).policy[0], np.exp(log[values.argmax()]), 1e-2
    )


def test_constant_step_size():
    mdp, features = problem(0)
    sigma, rewards = float(loglinear.regularity_of(mdp, features)), np.asarray(mdp.rewards)
    expected = 0.2**2 * sigma**2 * rewards.min() / (rewards.max() + TAU * np.log(A)) ** 2
    assert_allclose(loglinear.constant_step_size(mdp, features, TAU), expected)
    assert loglinear.regularity_of(mdp, problem(0, "redundant")[1], on_span=False) < 1e-15
    with pytest.raises(ValueError, match="smallest reward"):
        loglinear.constant_step_size(pg.mdps.bandit([1, 0]), [[[1], [0]]], TAU)


def test_features():
    mdp, inputs = problem(0)
    assert np.array_equal(pg.features.one_hot(mdp).reshape(S * A, -1), np.eye(S * A))
    drawn = np.asarray(pg.features.gaussian(jax.random.key(3), mdp, D))
    assert_allclose(np.linalg.norm(drawn, axis=-1).max(), 1)
    with jax.enable_x64(False):
        assert_allclose(pg.features.gaussian(3, problem(0)[0], D), drawn, rtol=1e-6)
    tangent = np.asarray(pg.features.neural_tangent(0, mdp, 20_000, 7 * inputs)).reshape(S * A, -1)
    x = inputs.reshape(S * A, D) / np.linalg.norm(inputs, axis=-1).max()
    lengths = np.linalg.norm(x, axis=1)
    angles = np.arccos((x @ x.T / np.outer(lengths, lengths)).clip(-1, 1))
    assert_allclose(tangent @ tangent.T, x @ x.T * (np.pi - angles) / (2 * np.pi), rtol=0.1)
    assert (np.linalg.norm(tangent, axis=1) <= lengths).all()


@pytest.mark.parametrize(
    ("method", "axis", "features", "states"),
    [
        (pg.LogLinearNPG, "step_size", Gaussian(D), S),
        (pg.LogLinearNPG, "step_size", np.random.default_rng(0).normal(size=(101, A, D)) / 3, 101),
        (pg.QNPG, "radius", NeuralTangent(2, Gaussian(2)), 101),
        (pg.QNPG, "radius", problem(0)[1], S),
    ],
    ids=["npg-drawn-dense", "npg-given-sparse", "q-drawn-sparse", "q-given-dense"],
)
@pytest.mark.slow
def test_sweep_equals_run_whatever_the_chunking(method, axis, features, states, monkeypatch):
    generator = pg.mdps.uniform if states == S else partial(pg.mdps.garnet, branching=2)
    mdps = [generator(key, states, A, discount=0.8) for key in range(2)]
    assert isinstance(mdps[0].dynamics, Sparse) == (states > S)
    grid, drawn = (
        {axis: [0.5, 2.0], "temperature": [TAU, 0.5]},
        not isinstance(features, np.ndarray),
    )
    expected = [
        pg.run(mdp, method(features, x, tau), 30, key=seed).history["gap"]
        for mdp in mdps
        for x in grid[axis]
        for tau in grid["temperature"]
        for seed in range(2)
    ]
    assert np.array_equal(expected[0], expected[1]) != drawn
    for width in (3, 64) if isinstance(features, Gaussian) else (64,):
        monkeypatch.setattr(Hardware, "width", lambda *_, width=width: width)
        data = pg.sweep(mdps, partial(method, features), 30, grid=grid, seeds=2)
        assert_allclose(data["gap"].values.reshape(-1, 31), expected, rtol=1e-9)


@pytest.mark.parametrize("method", [pg.LogLinearNPG, pg.QNPG])
@pytest.mark.slow
def test_runs_are_differentiable(method):
    mdp, features = problem(0)
    shift = problem(1)[1]

    def value(x):
        moved = mdp.replace(rewards=mdp.rewards * x[3])
        run = pg.run(moved, method(features + x[2] * shift, x[0], x[1]), 3, record="value")
        return run.history["value"][-1]

    value, gradient = jax.jit(value), jax.jit(jax.grad(value))
    for setting, tau in ((2.0, TAU), (1e3, 9.0) if method is pg.QNPG else (0.1, 1.0)):
        x = np.array([setting, tau, 0, 1])
        differences = [(value(x + h) - value(x - h)) / 2e-5 for h in 1e-5 * np.eye(4)]
        assert_allclose(gradient(x), differences, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(("method", "d"), [(pg.LogLinearNPG, 70), (pg.QNPG, D)])
def test_kernels_on_each_platform(method, d):
    mdp, _ = problem(0)

    def one(key, x):
        return pg.run(mdp, method(Gaussian(d), x, TAU), 3, key=key, record=OWN).history

    many = jax.jit(jax.vmap(jax.vmap(one, (0, None)), (None, 0)))
    traced = many.trace(np.arange(7), np.ones(2))
    calls = re.findall(r"@lapack_.*: \(tensor<([\dx]+)f64", traced.lower().as_text())
    assert set(calls) == {f"{d}x{d}x"}
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        dots = re.findall(r"stablehlo.dot_general.*", text)
        assert dots
        assert all("HIGHEST, HIGHEST" in dot for dot in dots)
        assert bool(re.search(rf"(cholesky|potrf).*14x{d}x{d}", text)) == (d > 64)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda mdp, x: pg.LogLinearNPG(x[0], 1.0, TAU), r"shape \(S, A, d\)"),
        (lambda mdp, x: pg.LogLinearNPG(x * np.nan, 1.0, TAU), "state 0, action 0"),
        (lambda mdp, x: pg.LogLinearNPG(Gaussian, 1.0, TAU), "instance"),
        (lambda mdp, x: pg.LogLinearNPG(x, np.inf, TAU), "step_size must be finite"),
        (lambda mdp, x: pg.QNPG(x, 0.0, TAU), "radius"),
        (lambda mdp, x: pg.QNPG(x, 1.0, 0.0), "temperature"),
        (lambda mdp, x: Gaussian(0), "dimension"),
        (lambda mdp, x: pg.features.gaussian(0, mdp, 10**12), "fewer features"),
        (lambda mdp, x: pg.run(mdp, pg.QNPG(x[1:], 1.0, TAU), 1), r"\(4, 3, d\)"),
        (lambda mdp, x: pg.run(mdp, pg.NaturalPG(1.0), 1, record=OWN), "not NaturalPG"),
        (lambda mdp, x: loglinear.best_found(mdp, Gaussian(2), TAU), "must be an array"),
        (lambda mdp, x: loglinear.best_found(mdp, x, TAU, also_from=x), "also_from"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(*problem(0))
