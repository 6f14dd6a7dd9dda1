"""Axes of a sweep that change the model or the start."""

import numpy as np
import pytest
import reference
import xarray
from numpy.testing import assert_allclose

import pgjax as pg
from pgjax.sweeps import batch


@pytest.fixture
def programs(monkeypatch):
    found, original = set(), batch.program_for
    monkeypatch.setattr(
        batch, "program_for", lambda *x: found.add(program := original(*x)) or program
    )
    return found


def test_labelled_mdps_discounts_and_starts(tmp_path):
    mdps = {"a": reference.random_mdp(0), "b": reference.random_mdp(1)}
    start = reference.random_arrays(2, 5, 3)[2]
    options = {"grid": {"discount": [0.5, 0.99], "step_size": [0.1, 2.0]}, "store": tmp_path}
    options |= {"init": {"even": "uniform", "given": start}, "record": "value"}
    data = pg.sweep(mdps, pg.NaturalPG, 4, **options)
    values = data["value"].squeeze("seed")
    assert values.dims == ("mdp", "discount", "step_size", "init", "step")
    for name, mdp in mdps.items():
        for discount in 0.5, 0.99:
            own = values.sel(mdp=name, discount=discount, step_size=2.0)
            expected = reference.natural_values(mdp.with_discount(discount), 2.0, 4)
            assert_allclose(own.sel(init="even"), expected, rtol=1e-12)
            first = reference.values(*reference.arrays(mdp, discount), start)[0].mean()
            assert_allclose(own.sel(init="given", step=0), first, rtol=1e-12)
    xarray.testing.assert_identical(pg.sweep(mdps, pg.NaturalPG, 4, **options), data)
    with pytest.raises(ValueError, match="other init"):
        pg.sweep(
            mdps, pg.NaturalPG, 4, **options | {"init": {"even": "uniform", "given": "random"}}
        )


def scaled(key, states, scale, discount=0.9):
    mdp = pg.mdps.uniform(key, states, 2, discount)
    return mdp.with_rewards(scale * mdp.rewards)


def test_a_generators_arguments_compile_once_for_each_shape(programs):
    grid = {"states": [3, 7], "discount": [0.5, 0.9], "scale": [1.0, 5.0]}
    data = pg.sweep(pg.mdps.ensemble(scaled, 4), pg.NaturalPG(1.0), 3, grid=grid, record="value")
    assert len(programs) == 2
    for point in (3, 0.9, 5.0), (7, 0.5, 1.0):
        mdp = pg.mdps.ensemble(scaled, 4, **(point := dict(zip(grid, point, strict=True))))[2]
        found = data["value"].sel(mdp=2, seed=0, **point)
        assert_allclose(found, reference.natural_values(mdp, 1.0, 3), rtol=1e-12)


@pytest.mark.slow
def test_check_takes_the_same_axes():
    @pg.theory.claim("near")
    def near(q):
        return q.gamma * q.pi.first.max().max() <= 0.6

    mdps = pg.mdps.ensemble(pg.theory.samples.awkward, 2, states=2, actions=2)
    starts = {"even": "uniform", "skewed": [[0.9, 0.1]] * 2}
    grid = {"discount": [0.5, 0.8]}
    survey = pg.check(mdps, pg.NaturalPG(1.0), 1, grid=grid, init=starts, claims=near)
    verdicts = np.array(pg.theory.VERDICTS)[survey["near"].codes[0, :, :, 0]]
    assert verdicts.tolist() == [["holds", "holds"], ["holds", "violated"]]
    worst = survey.tightest("near")
    assert_allclose([worst.mdp.discount, worst.init[0, 0]], [0.8, 0.9])


@pytest.mark.parametrize(
    ("method", "grid", "message"),
    [
        (pg.NaturalPG(1.0), {"scale": [1.0]}, "lacks states"),
        (pg.NaturalPG(1.0), {"size": [1]}, "choose from step_size.*states, scale, discount"),
        (pg.NaturalPG(1.0), {"states": [2], "scale": [1.0], "discount": [2]}, "discount must"),
        (lambda scale: pg.NaturalPG(scale), {"scale": [1.0]}, "the method's or the model's"),
    ],
)
def test_bad_axes(method, grid, message):
    with pytest.raises(ValueError, match=message):
        pg.sweep(pg.mdps.ensemble(scaled, 2), method, 1, grid=grid)
