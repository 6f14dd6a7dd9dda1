"""What each fast path gains: `python benchmarks/paths.py [PATH ...]`.

A path stays only if turning it off costs 1.25x on some workload, to compile or to run.
"""

import sys
from functools import partial

import jax
import numpy as np
from common import machine, race, timed
from sparse import slippery_grid

import pgjax as pg
from pgjax.backend import FastPath, programs
from pgjax.tables import table


def sweep(count, states, actions, sizes, steps, method=pg.NaturalPG, branching=None):
    shape = states, actions, branching or states, 0.99
    mdps = [pg.mdps.garnet(seed, *shape) for seed in range(count)]
    grid = {"step_size": np.geomspace(0.01, 10, sizes)}
    return lambda: pg.sweep(mdps, method, steps, grid=grid, record="value")["value"].data


def run(mdp, steps, metric, method=pg.NaturalPG):
    return lambda: pg.run(mdp, method(0.1), steps, record=metric).history[metric]


def solve(mdp):
    return lambda: pg.solve(mdp, tolerance=1e-8).v


def check(mdp):
    claims = ["eq-5.3", "lemma-5.2"]
    return lambda: pg.check(mdp, pg.NaturalPG(1.0), 1000, claims=claims)["eq-5.3"].lhs


# How to build each workload, and the paths that it takes.
WORKLOADS = {
    "sweep, 32 of 5 x 3, 64 step sizes": (
        partial(sweep, 32, 5, 3, 64, 1000),
        "LANES LATE_BARRIERS PROVISIONAL",
    ),
    "sweep, 8 of 50 x 20, 32 step sizes": (
        partial(sweep, 8, 50, 20, 32, 200, pg.SoftmaxPG),
        "WIDE_VECTORS PROVISIONAL",
    ),
    "sweep, 500 of 7 x 2, one step size": (partial(sweep, 500, 7, 2, 1, 1000), "PAIRED_LANES"),
    "sweep, 2 Garnets of 200 x 4, 8 step sizes": (
        partial(sweep, 2, 200, 4, 8, 50, pg.SoftmaxPG, 3),
        "SEQUENTIAL_RUNS",
    ),
    "sweep, 2 of 400 x 8, 16 step sizes": (
        partial(sweep, 2, 400, 8, 16, 20),
        "SEQUENTIAL_SERIES",
    ),
    "run, 50 x 20": (lambda: run(pg.mdps.uniform(0, 50, 20, 0.99), 200, "gap"), "LIGHT_OPTIMISER"),
    "long run, 35 x 4": (
        lambda: run(pg.mdps.uniform(0, 35, 4, 0.99), 10_000, "value", pg.SoftmaxPG),
        "WHOLE_SUMS",
    ),
    "run, 20 x 4": (lambda: run(pg.mdps.uniform(0, 20, 4, 0.99), 20_000, "value"), "FUSION_HINTS"),
    "run, 41 x 27": (lambda: run(pg.mdps.uniform(0, 41, 27, 0.99), 4000, "value"), "FUSION_HINTS"),
    "solve, grid of 300 x 300": (
        lambda: solve(slippery_grid(300)),
        "FUSION_HINTS",
    ),
    "run, corridor of 33": (
        lambda: run(pg.mdps.river_swim(33, 0.99), 2000, "value"),
        "PROVISIONAL",
    ),
    "check, 50 x 20": (lambda: check(pg.mdps.uniform(0, 50, 20, 0.99)), "PRODUCTS_ONLY"),
}


def without(path, call):
    with pg.backend.disabled(path):
        return call()


def first_call(call):
    programs.clear()
    jax.clear_caches()
    return timed(call)[0]


def measure(name, wanted):
    build, paths = WORKLOADS[name]
    if not (paths := [FastPath[path] for path in paths.split() if path in wanted]):
        return
    call = build()
    for path in paths:
        off = partial(without, path, call)
        first = first_call(off) / first_call(call)
        figures, ours, theirs = race(call, {"off": off}, 7)
        np.testing.assert_allclose(ours, theirs["off"], rtol=1e-9, atol=1e-8)
        times = {"on, s": figures["seconds"], "off, s": figures["off"]}
        yield {"path": path.name, **times, "gain": figures["speed-up"], "first call": first}


if __name__ == "__main__":
    print(machine())
    for name in WORKLOADS:
        if rows := list(measure(name, sys.argv[1:] or FastPath.__members__)):
            print(f"\n{name}\n{table(rows)}", flush=True)
