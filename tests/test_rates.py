"""Rate fitting, on curves whose law is known and on real runs."""

import numpy as np
import pytest
import xarray

import pgjax as pg
from pgjax.theory import fit_rate

K = np.arange(200)


def fit_every_step(errors, **options):
    return fit_rate(errors, **{"steps": range(len(errors))} | options)


@pytest.mark.parametrize("seed", range(10))
def test_noisy_laws_are_told_apart(seed):
    rng = np.random.default_rng(seed)
    scale, factor, power = 10 ** rng.uniform(-9, 9), rng.uniform(0.3, 0.97), rng.uniform(0.5, 3)
    noise = np.exp(1e-4 * rng.normal(size=200))
    linear = fit_every_step(scale * factor**K * noise)
    assert (linear.kind, linear.value) == ("linear", pytest.approx(factor, rel=1e-4))
    sublinear = fit_every_step(scale / np.maximum(K, 1) ** power * noise)
    assert (sublinear.kind, sublinear.value) == ("sublinear", pytest.approx(power, rel=1e-3))
    np.testing.assert_allclose(sublinear.fitted, scale / sublinear.steps**power, rtol=1e-4)


@pytest.mark.parametrize(("order", "kind"), [(2, "quadratic"), (1.3, "superlinear")])
def test_orders_above_one(order, kind):
    fit = fit_every_step(7 * 0.9 ** (order ** np.arange(40.0)))
    assert (fit.kind, fit.value) == (kind, pytest.approx(order))


@pytest.mark.parametrize("end", [0.0, np.nan, np.inf, 1e-30])
def test_a_curve_ends_where_its_digits_do(end):
    fit = fit_every_step(np.r_[0.5 ** K[:100], np.full(500, end)])
    assert (fit.kind, fit.value) == ("linear", pytest.approx(0.5))
    assert fit.steps[-1] < 100


def test_a_floor_can_be_given():
    curve = 0.5**K + 1e-6
    assert fit_every_step(curve).kind == "stalled"
    assert fit_every_step(curve, floor=1e-3).value == pytest.approx(0.5, rel=1e-3)


@pytest.mark.parametrize("curve", [np.ones(200), 1.01**K, 2 + (-1.0) ** K])
def test_curves_that_do_not_fall_have_no_rate(curve):
    assert str(fit_every_step(curve)) == "stalled"


def test_steps_come_from_the_coordinate():
    steps = pg.log_spaced(1000, 30)
    assert fit_rate(xarray.DataArray(0.99**steps, {"step": steps})).value == pytest.approx(0.99)


def test_a_law_can_be_imposed():
    assert fit_every_step(0.5**K, kind="quadratic").value == pytest.approx(1)
    assert fit_every_step(0.5**K, kind="sublinear").residual > 1
    assert fit_every_step(1 / (K + 1), kind="linear").kind == "linear"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"errors": [1, 0.1, 0, 0]}, "2 positive points"),
        ({"errors": []}, "0 positive points"),
        ({"errors": np.ones((2, 5))}, "one curve"),
        ({"steps": [0, 1]}, "steps must have shape"),
        ({"steps": [0, 2, 1]}, "must increase"),
        ({"kind": "cubic"}, "kind must be"),
        ({"kind": "quadratic", "steps": [0, 2, 4]}, "consecutive"),
        ({"tail": 0}, "tail"),
    ],
)
def test_bad_input(arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        fit_every_step(**{"errors": [3, 2, 1]} | arguments)


def test_real_runs_show_their_proved_rates():
    mdp = pg.mdps.uniform(0, 4, 3, 0.9)

    def fit(method):
        return fit_rate(pg.run(mdp, method, 2000, record="gap"))

    npg, delta = fit(pg.NaturalPG(1.0)), float(pg.solve(mdp).action_gap)
    assert (npg.kind, npg.value) == ("linear", pytest.approx(np.exp(-delta), rel=1e-3))
    softmax = fit(pg.SoftmaxPG(10.0))
    assert (softmax.kind, softmax.value) == ("sublinear", pytest.approx(1, abs=0.05))
    assert fit(pg.NaturalPG(np.inf, 0.05)).kind == "quadratic"


def test_a_result_brings_its_own_steps():
    result = pg.run(pg.mdps.forest(), pg.SoftmaxPG(1.0), 20_000, save_at=pg.log_spaced(20_000))
    fit = fit_rate(result)
    assert (fit.kind, fit.value) == ("sublinear", pytest.approx(1, abs=0.05))
    assert fit.steps[-1] == 20_000
    assert fit_rate(result, metric="value").kind == "stalled"
    with pytest.raises(ValueError, match=r"metric must be one of \['gap', 'value'\]"):
        fit_rate(result, metric="kl")
    gaps = result.history["gap"]
    for bare in gaps, np.asarray(gaps), gaps.tolist(), xarray.DataArray(gaps, dims="step"):
        with pytest.raises(ValueError, match="pass the run's Result"):
            fit_rate(bare)
