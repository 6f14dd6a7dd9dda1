"""Every statement on a seeded part of the audit, and what a report says."""

import itertools
from collections import defaultdict
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pgjax as pg
from benchmarks import audit
from pgjax.backend import tuning
from pgjax.model.sparse import Sparse
from pgjax.sweeps.models import Collection
from pgjax.theory import STATEMENTS, Quantities, Term
from pgjax.theory.trial import Trial, report_on

STEPS, RUNS = audit.STEPS, 72
MDPS = pg.mdps.ensemble(audit.ragged, RUNS, states=4, actions=4)


def absorbing(rewards, discount=0.5, initial=None):
    """Four states that never leave, with these rewards; the other actions are unavailable."""
    padded = np.r_[rewards, [-np.inf] * (4 - len(rewards))]
    return pg.MDP(np.eye(4)[:, None].repeat(4, 1), np.tile(padded, (4, 1)), discount, initial)


def natural(step_size, temperature=0.0):
    return pg.NaturalPG(audit.Menu(step_size, 0, "natural"), temperature)


def softmax(step_size, temperature=0.0):
    return pg.SoftmaxPG(audit.Menu(step_size, 0, "softmax"), temperature)


def check(mdp, method, init=None, **options):
    """Check with the argument types of the audit, so that nothing compiles again."""
    init = pg.uniform_policy(mdp) if init is None else init
    return pg.check(mdp, method, STEPS, init=init, **{"rho": mdp.initial} | options)


def quantities(mdp, method, key, init, rho):
    trial = Trial.of(Collection(mdp), [method], STEPS, init, rho, None)
    return trial.quantities(mdp, method, np.uint32(key))


@cache
def audited(family):
    """Return the quantities and the report of each seeded run."""
    methods, options = audit.methods(family), audit.options(family)
    cases = [(MDPS[i], methods[i % len(methods)], i, *options.values()) for i in range(RUNS)]
    if family == "softmax":
        # The lower bounds start late, unless the problem is easy.
        cases += [(pg.mdps.bandit([1, 0]), pg.SoftmaxPG(0.5), 0, "uniform", None)]
    if family == "natural":
        cases += [(pg.mdps.bandit([1, 0]), pg.NaturalPG(1.0), 0, "uniform", None)]
    runs = [quantities(*case) for case in cases]
    return [(q, report_on(q, STATEMENTS.values())) for q in runs]


@pytest.mark.slow
@pytest.mark.parametrize("family", audit.FAMILIES)
def test_no_statement_is_violated(family):
    for i, (q, report) in enumerate(audited(family)):
        assert not report.violations, f"run {i} of {q.method}"


def holding():
    """Return the runs on which each part of each statement holds, the tightest first."""
    found = defaultdict(list)
    for family in audit.FAMILIES:
        for q, report in audited(family):
            for id, finding in report.items():
                found[id] += [(finding.tightness, q)] * (finding.verdict == "holds")
    return {id: [q for _, q in sorted(runs, key=lambda x: -x[0])] for id, runs in found.items()}


@pytest.mark.slow
def test_every_statement_is_decided():
    assert [id for id, runs in holding().items() if not runs] == []


def corruptions(q):
    """Yield the run with one recorded array scaled from step 1 on, or at the last step."""
    run = q.run
    for start, factor in itertools.product((1, -1), (1e3, 1e-3, -1e3, 1e9, 1e-9)):

        def scaled(x, start=start, factor=factor):
            value = np.array(x.value)
            value[min(len(value) - 1, start) :] *= factor
            return Term(value, x.error)

        for name in ("e", "A", "log_pi", "pi", "V_star", "A_star", "d_mu", "d_rho", "d_star"):
            yield Quantities(run.replace(**{name: scaled(getattr(run, name))}), q.method)
        for name in run.fit._fields if run.fit else ():
            fit = run.fit._replace(**{name: scaled(getattr(run.fit, name))})
            yield Quantities(run.replace(fit=fit), q.method)
        for name in ("h", "gamma", "tau", "eta", "k", "n", "L", "E", "ell"):
            wrong = Quantities(run, q.method)
            setattr(wrong, name, getattr(wrong, name) * factor)
            yield wrong


@pytest.mark.slow
def test_every_statement_can_fail():
    def fails(id, q):
        claims = [STATEMENTS[id if id in STATEMENTS else id.rpartition("/")[0]]]
        return any(id in report_on(wrong, claims).violations for wrong in corruptions(q))

    with np.errstate(all="ignore"):
        immune = [id for id, runs in holding().items() if not any(fails(id, q) for q in runs[:3])]
    assert not immune, " ".join(immune)


def test_a_wrong_update_is_caught():
    class Hesitant(pg.NaturalPG):
        def step(self, state, at):
            return at.log_policy + 0.999999 * self.eta(at) * at.advantage

    report = pg.check(pg.mdps.bandit([1, 0]), Hesitant(1.0), STEPS)
    assert {"eq-5.3", "eq-5.6", "example-5.1", "lemma-5.2"} <= set(report.violations)
    assert report["lemma-2.1"].verdict == "holds"


def test_both_sides_match_the_closed_form():
    finding = check(absorbing([1, 0]), natural(2.0))["theorem-5.1"]
    k = np.arange(1, STEPS + 1)
    np.testing.assert_array_equal(finding.steps, k)
    np.testing.assert_allclose(finding.lhs, 2 / (1 + np.exp(2.0 * k)), rtol=1e-12)
    np.testing.assert_allclose(finding.rhs, (4 + np.log(2)) / k, rtol=1e-12)
    assert finding.tightness == pytest.approx((finding.lhs / finding.rhs).max())


@pytest.mark.parametrize(("excess", "verdict"), [(0, "holds"), (1e-9, "violated")])
def test_a_violation_at_a_tiny_gap_is_seen(excess, verdict):
    @pg.theory.claim("late")
    def late(q):
        return (q.L.next <= (1 - excess) * (-q.eta).exp() * q.L).once(q.L < 1e-40, "a tiny gap")

    finding = check(absorbing([1, 0]), natural(4.0), claims=late)["late"]
    assert (finding.verdict, finding.lhs.max() < 1e-40) == (verdict, True)


def test_failed_hypotheses_are_named():
    bandit = absorbing([1, 0])
    cases = [
        (check(absorbing([2, 0]), natural(1.0)), "theorem-5.1", "rewards in [0, 1]"),
        (check(bandit, natural(1.0)), "theorem-3.3", "ProjectedPG"),
        (check(bandit, natural(1.0, 0.1)), "theorem-5.1", "temperature 0"),
        (check(bandit, natural(1.0), np.eye(4)[[1] * 4]), "theorem-5.1", "without zeros"),
        (check(bandit, natural(1.0), rho=[1, 0, 0, 0]), "theorem-5.6", "rho > 0"),
        (check(bandit, pg.NaturalPG(audit.Menu(1.0, 1, "natural"))), "theorem-5.1", "constant"),
        (check(bandit.with_initial([1, 0, 0, 0]), softmax(1.0)), "theorem-4.5", "mu > 0"),
        (check(bandit, softmax(10.0, 1.0)), "theorem-6.9", "beta"),
    ]
    for report, id, reason in cases:
        assert report[id].verdict == "not applicable"
        assert reason in report[id].reason
        assert not report.violations


def test_undecided_claims_do_not_hold():
    cases = [
        (check(absorbing([1, 0]), natural(1e-4))["theorem-5.5"], "no step has"),
        (check(absorbing([1, 0]), softmax(1e4))["lemma-4.3"], "infinite"),
        (check(absorbing([1, 1]), natural(1.0))["theorem-2.12"], "below rounding"),
    ]
    for finding, reason in cases:
        assert finding.verdict == "not reached"
        assert reason in finding.reason
        assert np.isnan(finding.tightness)


@pytest.mark.parametrize("family", audit.FAMILIES[:4])
def test_equal_rewards_violate_nothing(family):
    mdp = MDPS[0].replace(rewards=jnp.where(MDPS[0].available, 1.0, -jnp.inf))
    for method in audit.methods(family)[::3]:
        assert not check(mdp, method).violations


def test_a_comparator_replaces_the_optimum():
    mdp, method = absorbing([1, 0]), audit.methods("q-npg")[5]
    report = pg.check(mdp, method, STEPS, rho=mdp.initial, comparator=pg.uniform_policy(mdp))
    assert not report.violations
    assert report["slides-theorem-2"].lhs[0] == pytest.approx(0, abs=1e-12)


@pytest.mark.slow
def test_a_large_sparse_model_in_float32(float32):
    mdp = pg.mdps.garnet(0, states=103, actions=3, branching=2, discount=0.9)
    assert isinstance(mdp.dynamics, Sparse)
    report = pg.check(mdp, pg.NaturalPG(10.0), 100)
    assert not report.violations
    assert {report[id].verdict for id in ("eq-5.3", "theorem-5.1", "theorem-5.4")} == {"holds"}


def test_float32_near_discount_one_violates_nothing(float32):
    for seed, discount in itertools.product(range(10, 20), (0.999, 0.9999)):
        mdp = pg.mdps.garnet(seed, 5, 3, 2, discount)
        report = pg.check(mdp, pg.NaturalPG(0.1), 60)
        assert not report.violations, seed
        assert report["theorem-5.1"].verdict == "holds"


@pytest.mark.slow
def test_a_loss_within_rounding_does_not_violate_a_contraction(float32):
    mdps = pg.mdps.ensemble(audit.far_sighted, 40, states=1, actions=2)
    method, options = pg.SoftmaxPG(1e4, 0.1), audit.OPTIONS | {"claims": "lemma-6.4"}
    assert not any(pg.check(mdp, method, STEPS, **options).violations for mdp in mdps)


def test_a_large_gap_beside_larger_values_is_seen(float32):
    small = pg.theory.claim("small")(lambda q: (q.L <= 1e-3).once(q.k > 10, "k > 10"))
    report = pg.check(pg.mdps.bandit([1, 0.996], 0.9999), pg.NaturalPG(1.0), 60, claims=small)
    assert report["small"].verdict == "violated"


@pytest.mark.parametrize("temperature", [0.0, 0.1])
def test_the_statements_hold_with_terminal_states(temperature):
    report = check(MDPS[1].with_discount(0.9).with_terminal([3]), natural(1.0, temperature))
    assert not report.violations
    assert report["lemma-6.3" if temperature else "lemma-2.1"].verdict == "holds"


def test_the_report_prints_as_a_table():
    lines = str(check(absorbing([1, 0]), natural(1.0))).splitlines()
    assert lines[0].split() == ["claim", "verdict", "tightness", "note"]
    assert any(line.split()[:2] == ["theorem-5.4", "holds"] for line in lines)
    assert "violated: 0" in lines[-1]


@pytest.mark.slow
def test_a_survey_agrees_with_single_checks():
    @pg.theory.claim("halving")
    def halving(q):
        return {"": q.L.next <= q.L / 2, "rising": q.L.next <= q.L}

    claims, methods = [halving, "theorem-5.1", "lemma-6.3"], audit.methods("natural")[2:20:6]
    mdps, options = [MDPS[i] for i in range(4)], audit.options("natural") | {"claims": claims}
    found = pg.check(mdps, lambda x: methods[x], STEPS, grid={"x": range(3)}, seeds=2, **options)
    for i, x, seed in np.ndindex(4, 3, 2):
        for id, finding in pg.check(mdps[i], methods[x], STEPS, key=seed, **options).items():
            assert pg.theory.VERDICTS[found[id].codes[i, x, seed]] == finding.verdict
    assert list(found.violations) == ["halving"]
    assert sum(found["halving/rising"].counts.values()) == found.runs == 24
    again = found.tightest("theorem-5.1").check()["theorem-5.1"]
    assert again.tightness == pytest.approx(found["theorem-5.1"].tightness)
    assert "runs: 24" in str(found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"claims": "theorem-5.10"}, "nearest.*theorem-5.1"),
        ({"claims": []}, "at least one"),
        ({"claims": lambda q: q.L <= 1}, "theory.claim"),
        ({"claims": pg.theory.claim("strict")(lambda q: q.L < 1)}, "must return a relation"),
        ({"claims": pg.theory.claim("chain")(lambda q: 0 <= q.L <= 1)}, "two relations"),
        ({"rho": [1, 1, 0, 0]}, "rho"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        check(absorbing([1, 0]), natural(1.0), **options)


def test_a_check_refuses_to_be_traced():
    with pytest.raises(ValueError, match="under jit"):
        jax.jit(lambda eta: pg.check(pg.mdps.bandit([1, 0]), pg.NaturalPG(eta), 1))(1.0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", [pg.NaturalPG(1.0), pg.NaturalPG(1.0, 0.1), pg.SoftmaxPG(0.5)], ids=repr
)
def test_numpy_and_compiled_tables_give_the_same_report(method, monkeypatch):
    def report():
        q = quantities(MDPS[1], method, 0, "uniform", None)
        return type(q.run.pi.error), report_on(q, STATEMENTS.values())

    kind, small = report()
    assert kind is np.ndarray
    monkeypatch.setattr(tuning, "HOST_TABLE", 0)
    kind, large = report()
    assert issubclass(kind, jax.Array)
    assert sum(finding.verdict == "holds" for finding in small.values()) > 10
    for id, finding in small.items():
        assert finding.verdict == large[id].verdict, id
        np.testing.assert_allclose(finding.tightness, large[id].tightness, rtol=1e-6, err_msg=id)
