"""The search for counterexamples. benchmarks/checks.py runs it at full length."""

import jax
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


@pytest.mark.slow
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


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"discounts": (0.5, 1)}, "discounts must lie"),
        ({"settings": {"eta": (1, 2)}}, "choose from step_size"),
        ({"settings": {"step_size": (-1, 2)}}, "step_size must be at least 0"),
        ({"settings": {"step_size": (2, 1)}}, "finite range"),
        ({"generator": 3}, "generator must"),
    ],
)
def test_bad_ranges(options, message):
    with pytest.raises(ValueError, match=message):
        pg.falsify("remark-2.2", pg.NaturalPG(1.0), **options)


@pytest.mark.slow
def test_discounts_and_settings_are_searched_and_shown():
    @claim("modest")
    def modest(q):
        return q.V_star.max() * q.eta <= 5000

    method, sizes = pg.NaturalPG(1.0), {"step_size": (0.1, 10)}
    search = pg.falsify(modest, method, 1, settings=sizes, ascents=0)
    assert search.instance.mdp.discount > 0.998 and 5 < search.instance.method.step_size <= 10
    assert "discount from 0 to 0.999, step_size from 0.1 to 10" in str(search)
    assert not pg.falsify(modest, method, 1, settings=sizes, discounts=(0, 0.99), ascents=0)


@pytest.mark.slow
def test_a_search_starts_from_a_generator_with_another_criterion():
    def bandit(key):
        return pg.mdps.bandit(jax.random.uniform(key, (4,), minval=10, maxval=20))

    @claim("small")
    def small(q):
        return q.L <= 1

    for criterion in pg.MDP.with_average_reward, lambda mdp: mdp.with_horizon(2, 1):
        search = pg.falsify(small, pg.NaturalPG(1.0), 2, generator=bandit, criterion=criterion)
        assert search and search.instance.mdp.rewards.min() >= 10
        assert search.instance.mdp.criterion != "discounted"
        assert "MDPs from bandit" in str(search)


def test_a_lyapunov_function_may_read_the_state_and_a_metric():
    """On this bandit NPG moves the logits apart by 1 in each step."""

    @claim("drift", record=("state", pg.metrics.min_probability))
    def drift(q):
        apart = q.history["state"].max().max() - q.history["state"].min().min()
        least = q.history["min_probability"]
        return {"state": apart.equals(q.k), "metric": least.next <= least / 3}

    report = pg.check(pg.mdps.bandit([1, 0]), pg.NaturalPG(1.0), 5, claims=drift)
    assert [x.verdict for x in report.values()] == ["holds", "violated"]
