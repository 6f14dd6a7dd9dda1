"""What large sweeps and long runs cost: peak memory, the store, and growth with the work."""

import resource
import subprocess
import sys
import tempfile
from functools import partial

import jax
import numpy as np
from common import race

import pgjax as pg

jax.config.update("jax_enable_x64", True)


def sweep(count, states, actions, sizes, steps, stored=False):
    mdps = pg.mdps.ensemble(pg.mdps.uniform, count, states=states, actions=actions, discount=0.99)
    grid = {"step_size": np.geomspace(0.01, 10, sizes)}
    # The system's temporary folder may be in memory, where syncing is free.
    with tempfile.TemporaryDirectory(dir=".") as folder:
        data = pg.sweep(mdps, pg.NaturalPG, steps, grid=grid, store=folder if stored else None)
        assert not data["status"].any()


def long_run(steps):
    mdp = pg.mdps.uniform(0, 5, 3, 0.99)
    result = pg.run(mdp, pg.SoftmaxPG(0.01), steps, save_at=pg.log_spaced(steps, 100))
    assert result.status == pg.Status.OK


def peak_memory(kind, size):
    """Return the megabytes that a fresh process needs."""
    return float(subprocess.check_output([sys.executable, __file__, kind, str(size)]))


def cost_ratio(more, less):
    return 1 / race(more, {"less": less}, 15)[0]["speed-up"]


def main():
    for kind, sizes in (("runs", (10**5, 10**6)), ("steps", (10**4, 10**7))):
        low, high = (peak_memory(kind, size) for size in sizes)
        print(f"peak memory, {sizes[0]:,} and {sizes[1]:,} {kind}: {low:.0f} and {high:.0f} MB,")
        print(f"  {high / low:.2f}x (target 1.2x)")
    paper = partial(sweep, 16, 50, 20, 32, 200)
    print(f"with a store: {cost_ratio(partial(paper, stored=True), paper):.2f}x (target 1.1x)")
    for what, more in {
        "runs": (80, 20, 4, 32, 200),
        "steps": (8, 20, 4, 32, 2000),
        "transitions": (8, 20, 40, 32, 200),
    }.items():
        cost = cost_ratio(partial(sweep, *more), partial(sweep, 8, 20, 4, 32, 200))
        print(f"ten times the {what}: {cost:.1f}x (target 12x)")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        size = int(sys.argv[2])
        long_run(size) if sys.argv[1] == "steps" else sweep(size // 50, 5, 3, 50, 100, stored=True)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
