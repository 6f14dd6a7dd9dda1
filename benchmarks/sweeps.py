"""`pg.sweep` beside the three baselines, on a CPU, GPU or TPU.

    python benchmarks/sweeps.py [--json FILE] [--repeats N] [WORKLOAD ...]

On an accelerator the yardstick is the plain JAX baseline on the same device, and each workload
gets as many MDPs as that baseline can hold.
"""

import argparse
import json
from functools import partial
from pathlib import Path

import jax
import numpy as np
from baselines import BASELINES
from common import machine, race, timed

import pgjax as pg
from pgjax.backend import programs

# MDPs, states, actions, step sizes, steps, and the targets for NPG and PG on a CPU.
WORKLOADS = {
    "tiny": (64, 5, 3, 64, 1000, (3, 3)),
    "small": (64, 16, 4, 16, 500, (2, 2)),
    "paper": (16, 50, 20, 32, 200, (3, 2)),
    "one-step-size": (256, 50, 20, 1, 200, (2, 2)),
    "slow-mixing": (16, 50, 20, 32, 200, (2, 2)),
    "medium": (4, 200, 10, 8, 100, (4, 4)),
    "large": (2, 1000, 10, 8, 20, (8, 8)),
}
METHODS = {"npg": pg.NaturalPG, "pg": pg.SoftmaxPG}


def measure(name, repeats):
    count, states, actions, sizes, steps, targets = WORKLOADS[name]
    device, baselines = jax.devices()[0], BASELINES
    if device.platform != "cpu":
        per_mdp = 8 * (4 * states * actions * states + sizes * (8 * states**2 + 4 * steps))
        count = max(count, device.memory_stats()["bytes_limit"] // (8 * per_mdp))
        baselines, targets = {"plain jax": BASELINES["plain jax"]}, (5, 5)
    generator = partial(pg.mdps.garnet, branching=3) if name == "slow-mixing" else pg.mdps.uniform
    mdps = pg.mdps.ensemble(generator, count, states=states, actions=actions, discount=0.99)
    drawn = jax.jit(jax.vmap(mdps.draw))(np.arange(count, dtype=np.uint32))
    arrays = drawn.transitions, drawn.rewards
    # On a CPU all get their MDPs ready-made. Elsewhere pgjax draws its own inside the timed call.
    if device.platform == "cpu":
        mdps, arrays = list(mdps), jax.device_get(arrays)
    step_sizes = np.geomspace(0.01, 10, sizes)
    for (label, method), target in zip(METHODS.items(), targets, strict=True):
        sweep = partial(pg.sweep, mdps, method, steps, grid={"step_size": step_sizes})
        ours, with_gap = partial(sweep, record="value"), partial(sweep, record="gap")
        rivals = {
            k: partial(f, *arrays, 0.99, step_sizes, steps, label) for k, f in baselines.items()
        }
        programs.clear()  # two workloads share a shape
        figures, data, results = race(ours, rivals, repeats)
        for values in results.values():
            tolerance = 1e-9 if jax.enable_x64.value else 1e-3
            np.testing.assert_allclose(data["value"].squeeze("seed"), values, rtol=tolerance)
        first, _ = timed(with_gap)
        pairs = np.array([(timed(with_gap)[0], timed(ours)[0]) for _ in range(repeats)])
        figures["gap cost"] = float(np.median(pairs[:, 0] / pairs[:, 1]))
        figures["gap compile"] = float(first - np.median(pairs[:, 0]))
        yield {"workload": name, "method": label, "mdps": count, **figures, "target": target}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), metavar="WORKLOAD")
    parser.add_argument("--json", type=Path, default=Path("benchmark.json"))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workload {min(unknown)}; choose from {', '.join(WORKLOADS)}")
    jax.config.update("jax_enable_x64", jax.default_backend() != "tpu")
    report = {"format": 1, "machine": machine(), "rows": []}
    print(report["machine"])
    for name in options.workloads:
        for row in measure(name, options.repeats):
            shown = {k: f"{v:.3g}" if isinstance(v, float) else v for k, v in row.items()}
            print(", ".join(f"{k} {v}" for k, v in shown.items()), flush=True)
            report["rows"].append(row)
            options.json.write_text(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
