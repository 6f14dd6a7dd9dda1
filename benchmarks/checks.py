"""The cost of a check. With --falsify, the time of a search; with --audit, the full audit."""

import argparse
import sys
from collections import Counter, defaultdict

import audit
import jax
import numpy as np
from common import machine, race, timed

import pgjax as pg
from pgjax.tables import table

# The number of runs of each family on each shape.
RUNS = 2000


def cost():
    mdp, steps = pg.mdps.uniform(0, states=50, actions=20, discount=0.99), 1000
    for method in (pg.NaturalPG(1.0), pg.NaturalPG(1.0, 0.05), pg.SoftmaxPG(1.0)):
        figures, report, plain = race(
            lambda method=method: pg.check(mdp, method, steps),
            {"run": lambda method=method: pg.run(mdp, method, steps)},
            repeats=9,
        )
        assert not report.violations
        bound = report["lemma-6.3" if method.tau else "lemma-2.7"]
        gap = np.asarray(plain["run"].history["gap"])[bound.steps]
        np.testing.assert_allclose(bound.rhs if method.tau else bound.lhs, gap, rtol=1e-6)
        print(
            f"{method}: {steps} steps on 50 x 20, check {figures['seconds']:.3f} s, run "
            f"{figures['run']:.3f} s, ratio {1 / figures['speed-up']:.1f} (target: at most 5); "
            f"compiling {figures['compile']:.1f} s"
        )


def searches():
    for id, method in (
        ("remark-2.2", pg.NaturalPG(1.0)),
        ("lemma-6.3", pg.NaturalPG(1.0, 1.0)),
        ("lemma-6.7", pg.SoftmaxPG(20.0, 1.0)),
    ):
        for form, claim in (("printed", pg.theory.PRINTED[id]), ("corrected", id)):
            seconds, search = timed(lambda claim=claim, method=method: pg.falsify(claim, method))
            assert search.found == (form == "printed")
            print(f"{id}, {form}: {seconds:.0f} s (target: at most 60); {search}", flush=True)


def full_audit(families):
    counts, tightness, runs = defaultdict(Counter), defaultdict(lambda: np.nan), 0
    for family in families:
        # Example 5.1 is about one state, and only there does Theorem 4.6's time come.
        for shape in [(4, 4), (1, 2)] if family in ("natural", "softmax") else [(4, 4)]:
            survey = audit.survey(family, *shape, -(-RUNS // len(audit.methods(family))))
            runs += survey.runs
            for id, tally in survey.items():
                counts[id].update(tally.counts)
                tightness[id] = np.fmax(tightness[id], tally.tightness)
            for id in survey.violations:
                print(id, "is violated by", survey.tightest(id), file=sys.stderr)
    verdicts = pg.theory.VERDICTS
    rows = [
        {"claim": id, **{x: count[x] for x in verdicts}, "tightness": float(tightness[id])}
        for id, count in counts.items()
        if count["not applicable"] < count.total() or len(families) == len(audit.FAMILIES)
    ]
    print(table(rows))
    violations = sum(count["violated"] for count in counts.values())
    print(f"{runs:,} runs (target: at least 10,000), {violations} violations (target: 0)")
    assert not violations


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--falsify", action="store_true")
    parser.add_argument("--audit", nargs="*", choices=audit.FAMILIES, help="all by default")
    parser.add_argument("--float32", action="store_true")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", not arguments.float32)
    print(machine())
    if arguments.audit is not None:
        full_audit(arguments.audit or audit.FAMILIES)
    elif arguments.falsify:
        searches()
    else:
        cost()
