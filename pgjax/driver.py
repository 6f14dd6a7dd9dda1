"""The one loop that runs every method."""

import math
from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pgjax import metrics
from pgjax.backend import xla
from pgjax.evaluation.api import check_rho
from pgjax.evaluation.iterate import Iterate, OptimumNeeded
from pgjax.evaluation.optimum import Solution, optimum_of
from pgjax.linear.automatic import room_for_factors
from pgjax.methods.base import Method
from pgjax.model import checks
from pgjax.model.arrays import as_key, is_traced
from pgjax.model.mdp import MDP, check_mdp
from pgjax.model.node import Node, static
from pgjax.model.policy import Policy, check_policy, random_policy, uniform_policy

MOST_STEPS = 2**31 - 2


class Result(Node):
    """The outcome of a run. Pass it as `init` to go on from where it stopped.

    Attributes:
        history: Each recorded metric, with one leading entry for each of `steps`.
        steps: The steps k at which the metrics were recorded.
        policy: The policy after the last step.
        status: The worst `Status` of any step.
        state: The method's state after the last step.
        k: The number of steps taken, those of earlier runs included.
        key: The run's random key.
    """

    history: dict[str, Any]
    steps: Array
    policy: Array
    status: Array
    state: Any
    k: Array
    key: Array
    method_name: str


class Plan(Node):
    """The validated options of a run: everything but the MDP, the method and the key."""

    init: str | Policy | Result
    rho: Array | None
    save_at: Array | None
    steps: int = static()
    record: tuple[tuple[str, metrics.Metric], ...] = static()

    @classmethod
    def of(
        cls, mdp: MDP, steps: int, init: Any, rho: Any, record: metrics.Record, save_at: Any
    ) -> "Plan":
        """Validate the options of `run`."""
        if (steps := checks.count("steps", steps, least=0)) > MOST_STEPS:
            raise ValueError(f"steps must be at most {MOST_STEPS:,}, got {steps:,}")
        if isinstance(init, str):
            if init not in ("uniform", "random"):
                raise ValueError(f"init must be 'uniform', 'random' or a policy, got {init!r}")
        elif isinstance(init, Result):
            checks.shaped("init.policy", init.policy, mdp.rewards.shape, "(S, A)")
            init = init.replace(history={}, steps=None)
        else:
            init = check_policy(mdp, init, "init")
        return cls(
            init, check_rho(mdp, rho), _check_save_at(save_at, steps), steps, metrics.named(record)
        )

    @property
    def saved(self) -> int:
        """The number of recorded steps."""
        return self.steps + 1 if self.save_at is None else len(self.save_at)


def run(
    mdp: MDP,
    method: Method,
    steps: int,
    *,
    record: metrics.Record = ("gap", "value"),
    save_at: Any = None,
    init: Any = "uniform",
    rho: Any = None,
    key: Any = 0,
) -> Result:
    """Run a method on an MDP. It works under `jit`, `vmap` and `grad`.

    Args:
        mdp: The MDP.
        method: The method, such as `NaturalPG(1.0)`.
        steps: The number of updates.
        record: Names from `metrics`, functions of an `Iterate`, or a dictionary of either. The
            optimum is computed only if one of them, or the method, needs it.
        save_at: The increasing steps at which to record, counted from this call's start; see
            `log_spaced`. By default all of 0, ..., `steps`.
        init: "uniform", "random", a policy, or the `Result` of a run to resume.
        rho: The distribution of states under which errors are measured; mu by default.
        key: A JAX key or an integer seed, for a random start and for methods that draw numbers.
            A resumed run keeps its own.

    Examples:
        >>> mdp = pg.mdps.forest()
        >>> result = pg.run(mdp, pg.NaturalPG(1.0), steps=100, save_at=[0, 10, 100])
        >>> result.steps.tolist(), bool(result.status == pg.Status.OK)
        ([0, 10, 100], True)
    """
    plan = Plan.of(check_mdp(mdp), steps, init, rho, record, save_at)
    return execute(mdp, check_method(method), plan, checks.key(key))


def log_spaced(steps: int, count: int = 100) -> np.ndarray:
    """Return `count` distinct steps from 0 to `steps`, spaced evenly in the logarithm.

    Examples:
        >>> pg.log_spaced(1000, 5).tolist()
        [0, 1, 10, 100, 1000]
    """
    steps = checks.count("steps", steps, least=0)
    count = min(checks.count("count", count, least=2), steps + 1)
    spaced = np.geomspace(max(steps, 1), 1, count - 1)[::-1].round().astype(int)
    return np.r_[0, np.maximum(spaced, np.arange(1, count))]


def check_method(method: Any) -> Method:
    """Refuse anything but an instance of `Method`."""
    if not isinstance(method, Method):
        raise ValueError(f"method must be a pgjax.Method, such as NaturalPG(1.0); got {method!r}")
    return method


@xla.jit
def execute(mdp: MDP, method: Method, plan: Plan, key: Array) -> Result:
    """Do the work of `run` on valid arguments."""
    start = _start(mdp, method, plan.init, key)
    try:
        return _loop(mdp, method, plan, start, None)
    except OptimumNeeded:
        pass
    return _loop(mdp, method, plan, start, optimum_of(mdp, method.tau))


def _start(mdp: MDP, method: Method, init: str | Policy | Result, key: Array) -> Result:
    name = type(method).__name__
    if isinstance(init, Result):
        if init.method_name != name:
            raise ValueError(
                f"init is a run of {init.method_name}, which {name} cannot resume; "
                "pass init=result.policy to start from its policy"
            )
        return init
    policy_key, method_key, key = jax.random.split(as_key(key), 3)
    if isinstance(init, str):
        init = Policy.of(
            uniform_policy(mdp) if init == "uniform" else random_policy(policy_key, mdp)
        )
    state, zero = method.init(mdp, init, method_key), jnp.int32(0)
    return Result({}, zero, init.probabilities, jnp.int8(0), state, zero, key, name)


def _loop(mdp: MDP, method: Method, plan: Plan, start: Result, optimum: Solution | None) -> Result:
    def visit(state: Any, k: Array, room: Any = None) -> Iterate:
        policy = method.policy(state, mdp)
        chex.assert_shape(policy.probabilities, mdp.rewards.shape)
        context = {"rho": plan.rho, "k": start.k + k, "key": start.key, "state": state}
        return Iterate(mdp, policy, method.tau, optimum, method=method, _room=room, **context)

    def observe(at: Iterate) -> dict[str, Any]:
        row = {name: jax.tree.map(jnp.asarray, metric(at)) for name, metric in plan.record}
        checks.fits_in_memory(
            f"a history of {plan.saved:,} steps",
            plan.saved * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(row)),
            "record fewer steps with save_at",
        )
        return row

    def advance(carry: tuple[Any, ...], _: None) -> tuple[tuple[Any, ...], Any]:
        state, k, status, slot, table, room = carry
        at = visit(state, k, room)
        # The last turn only records, so that the loop holds the evaluation once.
        step = partial(jax.tree.map, partial(jnp.where, k < plan.steps))
        if plan.save_at is None:
            row, state = observe(at), step(method.step(state, at), state)
        else:
            row, state = None, step(method.step(state, at), state)
            due = k == plan.save_at[jnp.minimum(slot, plan.saved - 1)]
            fresh = at.when(
                due, observe, lambda: jax.tree.map(lambda x: jnp.zeros_like(x[0]), table)
            )
            table = jax.tree.map(partial(_write_row, slot, due), table, fresh)
            slot += due.astype(jnp.int32)
        return (state, k + 1, jnp.maximum(status, at.status), slot, table, at._room_left(room)), row

    zero, table = jnp.int32(0), None
    if plan.save_at is not None:
        row = jax.eval_shape(lambda: observe(visit(start.state, zero)))
        table = jax.tree.map(lambda x: jnp.zeros((plan.saved, *x.shape), x.dtype), row)
    carry = start.state, zero, start.status, zero, table, room_for_factors(mdp)
    (state, _, status, _, table, _), rows = lax.scan(advance, carry, length=plan.steps + 1)
    saved = jnp.arange(plan.saved, dtype=jnp.int32) if plan.save_at is None else plan.save_at
    return start.replace(
        history=rows if plan.save_at is None else table,
        steps=start.k + saved,
        policy=method.policy(state, mdp).probabilities,
        status=status,
        state=state,
        k=start.k + plan.steps,
    )


def _write_row(slot: Array, due: Array, column: Array, row: Array) -> Array:
    kept = lax.dynamic_index_in_dim(column, slot, keepdims=False)
    return lax.dynamic_update_index_in_dim(column, jnp.where(due, row, kept), slot, 0)


def _check_save_at(save_at: Any, steps: int) -> Any:
    if save_at is None:
        return None
    if is_traced(save_at):
        raise ValueError("save_at must be concrete; build it with NumPy or pgjax.log_spaced")
    at = checks.numbers("save_at", save_at)
    if at.ndim != 1 or not at.size:
        raise ValueError(f"save_at must list steps, as log_spaced does; got {save_at!r}")
    checks.require(
        at,
        (at % 1 == 0) & (at >= 0) & (at <= steps) & (np.diff(at, prepend=-math.inf) > 0),
        lambda i: f"save_at must increase in whole steps from 0 to {steps}; entry {i} is {at[i]:g}",
    )
    return at.astype(np.int32)
