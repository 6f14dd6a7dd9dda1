"""The search for counterexamples. benchmarks/checks.py runs it at full length."""

import numpy as np
import pytest

import pgjax as pg
from pgjax.theory import PRINTED, claim


@pytest.mark.parametrize(
    ("id", "method"),
    [("lemma-6.3", pg.NaturalPG(1.0, 1.0)), ("lemma-6.7", pg.SoftmaxPG(20.0, 1.0))],
)
@pytest.mark.slow
def test_sampling_breaks_a_printed_form(id, method):
    search = pg.falsify(PRINTED[id], method)
    assert search and search.tightness > 1
    at = search.instance
    options = {"init": at.init, "rho": at.rho}
    assert pg.check(at.mdp, method, at.steps, claims=PRINTED[id], **options).violations
    assert not pg.check(at.mdp, method, at.steps, claims=id, **options).violations


def test_a_true_statement_survives():
    search = pg.falsify("remark-2.2", pg.NaturalPG(1.0), ascents=0)
    assert not search
    assert 0.99 < search.tightness <= 1
    assert "no counterexample in 4,096 runs" in str(search)


@pytest.mark.slow
def test_ascent_finds_what_sampling_misses():
    @claim("needle")
    def needle(q):
        """False only where the first gap is near 0.3 and the discount, never sampled, near 0.7."""
        return (q.L.first - 0.3) ** 2 + (q.gamma - 0.7) ** 2 + 1 >= 1.0001

    assert not pg.falsify(needle, pg.NaturalPG(1.0), ascents=0)
    search = pg.falsify(needle, pg.NaturalPG(1.0))
    assert search.found
    at = search.instance
    gap = pg.gap(at.mdp, at.init, rho=at.rho)
    assert np.hypot(gap - 0.3, at.mdp.discount - 0.7) < 0.01


@pytest.mark.parametrize("options", [{"states": 0}, {"draws": 0}, {"ascents": -1}, {"steps": -1}])
def test_bad_input(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        pg.falsify("remark-2.2", pg.NaturalPG(1.0), **options)
