"""Runs that end when a condition holds."""

import jax
import numpy as np
import pytest
import reference
import xarray
from numpy.testing import assert_allclose, assert_array_equal

import pgjax as pg
from pgjax.backend.hardware import Hardware


def close(at):
    return pg.metrics.gap(at) < 1e-6


def test_a_run_stops_at_the_hitting_time_and_can_go_on():
    mdp, method = reference.random_mdp(), pg.NaturalPG(3.0)
    whole = pg.run(mdp, method, 200, record=("gap", "policy")).history
    k = int(np.argmax(whole["gap"] < 1e-6))
    result = pg.run(mdp, method, 200, until=close, record={"gap": "gap", "k": lambda at: at.k})
    assert (result.k, result.stopped, result.status) == (k, True, pg.Status.OK)
    assert_allclose(result.policy, whole["policy"][k], rtol=1e-12)
    assert_allclose(result.history["gap"], np.where(np.arange(201) <= k, whole["gap"], np.nan))
    assert_array_equal(result.history["k"][k : k + 2], [k, np.nan])
    more = pg.run(mdp, method, 2, init=result)
    assert not more.stopped
    assert_allclose(more.history["gap"], whole["gap"][k : k + 3], rtol=1e-11)


@pytest.mark.parametrize("double", [True, False])
def test_a_budget_may_exceed_32_bits(double):
    """On this bandit, the gap after k steps is 1 / (1 + e^k)."""
    with jax.enable_x64(double):
        mdp = pg.mdps.bandit([1, 0])
        result = pg.run(mdp, pg.NaturalPG(1.0), 10**10, until=close, save_at=[0, 14, 15])
    assert (result.k, result.stopped, result.status) == (14, True, pg.Status.OK)
    assert_allclose(result.history["gap"], [0.5, 1 / (1 + np.exp(14)), np.nan], rtol=1e-5)


@pytest.mark.parametrize("double", [True, False])
def test_the_count_passes_32_bits_or_says_that_it_cannot(double):
    with jax.enable_x64(double):
        mdp, method = pg.mdps.bandit([1, 0]), pg.NaturalPG(0.0)
        late = pg.run(mdp, method, 0).replace(k=np.int32(2**31 - 9))
        record = {"draw": lambda at: jax.random.uniform(at.key)}
        result = pg.run(mdp, method, 20, init=late, until=close, record=record)
    assert not result.stopped
    assert int(result.k) == (2**31 + 11 if double else 2**31 - 2)
    assert result.status == (pg.Status.OK if double else pg.Status.IMPRECISE)
    assert len(set(result.history["draw"].tolist())) == len(result.steps)


def test_a_run_that_diverges_ends():
    method = pg.NaturalPG(lambda k: 0.1 - 0.03 * k.astype(float))
    result = pg.run(pg.mdps.bandit([1, 0]), method, 10**10, until=close, save_at=[0])
    assert (result.status, result.stopped) == (pg.Status.DIVERGED, False)
    assert result.k < 9


@pytest.mark.parametrize(("states", "width"), [(5, 64), (5, 1), (31, 4)])
@pytest.mark.slow
def test_hitting_times_do_not_depend_on_the_tiles(states, width, monkeypatch, tmp_path):
    monkeypatch.setattr(Hardware, "width", lambda *_: width)
    mdps = pg.mdps.ensemble(pg.mdps.uniform, 3, states=states, actions=2, discount=0.9)
    grid = {"step_size": [0.01, 30.0, 100.0, 1000.0]}
    whole = pg.sweep(mdps, pg.NaturalPG, 90, grid=grid)["gap"]
    options = {"grid": grid, "until": close, "save_at": [0, 5, 90], "store": tmp_path}
    data = pg.sweep(mdps, pg.NaturalPG, 90, **options)
    hit = (whole < 1e-6).any("step")
    assert 0 < hit.sum() < hit.size
    assert_array_equal(data["stopped"], hit)
    assert_array_equal(data["k"], (whole < 1e-6).argmax("step").where(hit, 90))
    expected = whole.where(whole["step"] <= data["k"]).sel(step=[0, 5, 90])
    assert_allclose(data["gap"], expected, rtol=1e-9)
    xarray.testing.assert_identical(pg.sweep(mdps, pg.NaturalPG, 90, **options), data)
    with pytest.raises(ValueError, match="different sweep"):
        pg.sweep(mdps, pg.NaturalPG, 90, **options | {"until": lambda at: at.k > 3})


def test_only_until_opens_the_loop():
    def loops(**options):
        traced = jax.make_jaxpr(lambda x: pg.run(mdp, pg.NaturalPG(x), 77, record=(), **options))
        return "length=78" in str(traced(1.0))

    mdp = pg.mdps.bandit([1, 0])
    assert loops() and not loops(until=lambda at: at.k > 3)


@pytest.mark.parametrize("until", [1e-6, pg.metrics.gap, lambda at: at.v > 0])
def test_bad_conditions(until):
    with pytest.raises(ValueError, match="until must"):
        pg.run(reference.random_mdp(), pg.NaturalPG(1.0), 3, until=until)
