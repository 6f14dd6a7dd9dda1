"""`run`, and how a run is launched: as one program, or in stretches."""

import math
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from pgjax import metrics
from pgjax.backend import programs, tuning, xla
from pgjax.backend.batching import hastened
from pgjax.backend.jaxprs import is_transformed
from pgjax.linear import Solver
from pgjax.linear.attempts import attempts, first_sound, may_be_mended
from pgjax.methods.base import Method, check_method
from pgjax.model import checks
from pgjax.model.mdp import MDP, check_mdp
from pgjax.runs.loop import Loop, begin
from pgjax.runs.plan import Plan
from pgjax.runs.result import Result


def run(
    mdp: MDP,
    method: Method,
    steps: int,
    *,
    record: metrics.Record = ("gap", "value"),
    save_at: Any = None,
    until: metrics.Metric | None = None,
    init: Any = "uniform",
    rho: Any = None,
    key: Any = 0,
    solver: Any = None,
) -> Result:
    """Run a method on an MDP. It works under `jit`, `vmap` and `grad`.

    Args:
        mdp: The MDP.
        method: The method, such as `NaturalPG(1.0)`.
        steps: The number of updates; with `until`, the most to make.
        record: Names from `metrics`, functions of an `Iterate`, or a dictionary of either. The
            optimum is computed only if one of them, or the method, needs it.
        save_at: The increasing steps at which to record, counted from this call's start; see
            `log_spaced`. By default all of 0, ..., `steps`.
        until: A function of an `Iterate`. The run ends at the first step at which it is true, or
            when it is DIVERGED or UNDEFINED, and later points of the history are NaN.
        init: "uniform", "random", a policy, or the `Result` of a run to resume.
        rho: The distribution of states under which errors are measured; mu by default.
        key: A JAX key or an integer seed, for a random start and for methods that draw numbers.
            A resumed run keeps its own.
        solver: One of `linear`'s solvers, in place of the automatic choice.

    Examples:
        >>> mdp = pg.mdps.forest()
        >>> result = pg.run(mdp, pg.NaturalPG(1.0), steps=100, save_at=[0, 10, 100])
        >>> result.steps.tolist(), bool(result.status == pg.Status.OK)
        ([0, 10, 100], True)
    """
    plan = Plan.of(check_mdp(mdp), steps, init, rho, record, save_at, solver, until)
    method, key = check_method(method), checks.key(key)
    method.weighed.check(mdp)
    if is_transformed():
        *quick, _ = attempts(plan.solver, lambda: mdp)
        return programs.jit(execute)(mdp, method, plan, key, *quick[:1])
    return first_sound(lambda s: launch(mdp, method, plan.replace(solver=s), key), mdp, solver)


def execute(
    mdp: MDP, method: Method, plan: Plan, key: Array, quick: Solver[Any] | None = None
) -> Result:
    """Do the work of `run` on valid arguments, as one program, which may try a `quick` solver."""
    loop, carry = begin(mdp, method, plan, key)

    def finish(solver: Solver[Any]) -> Result:
        own = loop.replace(plan=plan.replace(solver=solver))
        return own.result(*own.advance(carry, steps=plan.steps + 1))

    if quick is None:
        return finish(plan.solver)
    both = partial(finish, quick), partial(finish, plan.solver)
    return hastened(*both, lambda result: may_be_mended(result.status), mdp.states)


def launch(mdp: MDP, method: Method, plan: Plan, key: Array) -> Result:
    """Compile and execute a run. A long one goes in stretches, between which Ctrl-C can end it."""
    work = (plan.steps + 1) * tuning.step_work(mdp.dynamics.size, mdp.rewards.size)
    if work < tuning.UNINTERRUPTED_WORK or is_transformed():
        tuner = xla.call_options if plan.steps < tuning.BRIEF_STEPS else xla.loop_options
        return programs.jit(execute, tuner)(mdp, method, plan, key)
    count = min(math.ceil(work / tuning.STRETCH_WORK), plan.steps + 1)
    length = math.ceil((plan.steps + 1) / count)
    (loop, carry), parts = programs.jit(begin)(mdp, method, plan, key), []
    advance = programs.prepare(Loop.advance, xla.table_options, loop, carry, steps=length)
    for _ in range(0, plan.steps + 1, length):
        carry, rows = jax.block_until_ready(advance(loop, carry))
        parts.append(rows)
        failed = may_be_mended(carry.status) and plan.solver.provisional
        if failed or not loop.live(jax.device_get(carry._replace(state=None, table=None))):
            break
    rows = jax.tree.map(lambda *x: np.concatenate(x)[: plan.steps + 1], *parts)
    return programs.jit(Loop.result)(loop, carry, rows)
