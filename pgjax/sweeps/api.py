"""`sweep`: one method on many MDPs, settings and seeds."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Mapping
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array

from pgjax import __version__, metrics
from pgjax.backend.switch import on_accelerator
from pgjax.driver import execute
from pgjax.linear.attempts import attempts
from pgjax.methods.base import Method
from pgjax.model.arrays import float_type
from pgjax.model.labelled import dataset
from pgjax.model.mdp import MDP
from pgjax.model.status import StatusWarning, describe
from pgjax.runs.plan import Plan
from pgjax.sweeps.batch import Job
from pgjax.sweeps.engine import Arrays, Engine
from pgjax.sweeps.grid import MethodSource
from pgjax.sweeps.models import Collection, MDPSource
from pgjax.sweeps.progress import progress_bar
from pgjax.sweeps.space import Space, plan_for

if TYPE_CHECKING:
    import xarray


class Record(Job):
    """The job of a sweep: run, and keep the history and the status."""

    plan: Plan

    def __call__(self, mdp: MDP, method: Method, seed: Array) -> dict[str, Array]:
        result = execute(mdp, method, self.plan, seed)
        for name, column in result.history.items():
            if not isinstance(column, Array):
                raise ValueError(f"record: in a sweep, {name!r} must return one array")
        return result.history | {
            name: getattr(result, name) for name in ("status", *_stopping(self.plan))
        }

    def shortcuts(self, mdps: Collection) -> list[Job]:
        if len({type(mdp.dynamics) for mdp in mdps.samples}) > 1 and on_accelerator():
            return []  # What suits a dense model might factorise a huge sparse one.
        solvers = attempts(own := self.plan.solver, lambda: mdps.source[0])
        return [Record(self.plan.replace(solver=solver)) for solver in solvers if solver is not own]


def sweep(
    mdps: MDPSource,
    method: MethodSource,
    steps: int,
    *,
    grid: Mapping[str, Any] | None = None,
    seeds: int | Iterable[int] = 1,
    record: metrics.Record = ("gap",),
    save_at: Any = None,
    until: metrics.Metric | None = None,
    init: Any = "uniform",
    rho: Any = None,
    solver: Any = None,
    store: str | Path | None = None,
    progress: bool | None = None,
) -> xarray.Dataset:
    """Run a method on every MDP, grid point and seed, on all cores or accelerators.

    Each entry equals `run(mdps[i], method(**point), steps, key=seed, ...)`, up to rounding.

    Args:
        mdps: One MDP, a list of them, a dictionary from labels to them, or an ensemble.
        method: A method, or any function from the grid's names to one.
        steps: The number of updates.
        grid: The values of each setting: a list, or a dictionary from labels to values. A
            name may also be `discount`, or any argument of an ensemble's generator.
        seeds: How many seeds, or which.
        record: As in `run`. A metric that shares its name with an axis gets the suffix `_history`.
        save_at: As in `run`.
        until: As in `run`. The result then has `stopped` and `k`.
        init: "uniform", "random" or a policy; or a dictionary of them, which makes the axis `init`.
        rho: As in `run`.
        solver: As in `run`.
        store: A Zarr folder that receives results as they finish. The same call resumes it.
        progress: Whether to show a progress bar; by default, only on a terminal.

    Returns:
        Each metric with dimensions (mdp, *grid, seed, step), and `status` without `step`.
        If any status is not OK, a `StatusWarning` counts them.

    Examples:
        >>> mdps = pg.mdps.ensemble(pg.mdps.uniform, 8, states=5, actions=3, discount=0.9)
        >>> data = pg.sweep(mdps, pg.NaturalPG, steps=50, grid={"step_size": [0.1, 1.0]})
        >>> dict(data["gap"].sizes)
        {'mdp': 8, 'step_size': 2, 'seed': 1, 'step': 51}
    """
    space = Space(mdps, method, grid, seeds, init)
    for mdp in space.source if isinstance(space.source, list) else ():
        space.grid.methods[0].weighed.check(mdp)
    plans = [
        plan_for(x.mdps, steps, x.init, rho, record, save_at, solver, until) for x in space.cases
    ]
    if clash := space.labels.keys() & {*_stopping(plan := plans[0])}:
        raise ValueError(
            f"grid: {min(clash)!r} names a part of the result; call the axis otherwise"
        )
    taken = {"step", "status", "state", "action", *space.labels, *_stopping(plan)}
    renamed = tuple((f"{name}_history" if name in taken else name, f) for name, f in plan.record)
    jobs, label = [Record(x.replace(record=renamed)) for x in plans], partial(_dataset, space, plan)
    if store is not None:
        from pgjax.sweeps.resume import stored_sweep  # Zarr is slow to import

        data = stored_sweep(store, jobs, space, label, progress)
    else:
        with progress_bar(math.prod(space.shape), progress) as advance:
            data = label(Engine(jobs, space).collect(advance))
    if (status := data["status"].values).any():
        counts = f"{np.count_nonzero(status):,} of {status.size:,} runs are not OK"
        warnings.warn(f"{counts}: {describe(status[status != 0])}", StatusWarning, stacklevel=2)
    return data


def _dataset(space: Space, plan: Plan, arrays: Arrays) -> xarray.Dataset:
    models, source = space.cases[0].mdps, space.source
    ending = {name: arrays.pop(name) for name in ("status", *_stopping(plan))}
    saved = np.arange(plan.saved) if plan.save_at is None else np.asarray(plan.save_at, int)
    mdp, axes = models.samples[0], {name: np.asarray(x) for name, x in space.labels.items()}
    data = dataset(ending, mdp.rewards.shape, models.names(), axes, arrays, saved)
    return data.assign_attrs(
        mdps=f"{len(source)} MDPs, such as {mdp}" if isinstance(source, list) else repr(source),
        method=f"{space.grid.methods[0]!r:.500}",
        steps=plan.steps,
        init=plan.init if isinstance(plan.init, str) else "given",
        precision=str(float_type()),
        versions=_versions(),
    )


def _stopping(plan: Plan) -> tuple[str, ...]:
    return ("stopped", "k") if plan.until else ()


@cache
def _versions() -> str:
    others = (f"{name} {version(name)}" for name in ("jax", "jaxlib", "optax"))
    return ", ".join([f"pgjax-mdp {__version__}", *others])
