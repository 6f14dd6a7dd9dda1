"""The choice among the solvers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pgjax.backend import tuning
from pgjax.backend.primitives import anywhere
from pgjax.backend.programs import may_repeat_work
from pgjax.linear import elimination
from pgjax.linear.elimination import Elimination, Factors
from pgjax.linear.refinement import Refinement
from pgjax.linear.series import Series
from pgjax.linear.system import Root, Solver, System
from pgjax.model.dense import Dense
from pgjax.model.mdp import MDP
from pgjax.model.status import Status

T = TypeVar("T", bound=Any)


class _Factors(NamedTuple):
    factors: Factors
    valid: Array


class Automatic(Solver[_Factors | None]):
    """The default. Small chains are always factorised, and large sparse ones never.

    In between, the series is tried first, and dropped as soon as its rate shows that elimination
    is cheaper. The factors then serve all later solves.
    """

    direct: Elimination = Elimination()

    def choice(self, system: System) -> Solver[Any]:
        if system.states <= tuning.DIRECT_STATES:
            return self.direct
        return Refinement() if tuning.is_matrix_free(system.states, system.chain.size) else self

    def init(self, system: System) -> None:
        return None

    def compute(self, system: System, state: _Factors | None, b: Array) -> tuple[Root, _Factors]:
        def eliminate(factors: Factors) -> tuple[Root, Factors]:
            return self.direct.compute(system, factors, b)

        # If the series has sufficed once, it seldom fails later.
        series, valid = (Series(3), state.valid) if state else (Series(1), jnp.array(False))
        root = series.attempt(system, b, ~valid)
        if self.direct.refine and not system.transposed:
            root = root._replace(base=jnp.full_like(b, root.base))
        needed = anywhere(~root.converged)
        if state is None:
            root, factors = lax.cond(
                needed,
                lambda: eliminate(self.direct.init(system)),
                lambda: (root, elimination.blank(len(b))),
            )
            return root, _Factors(factors, needed)
        found = partial(lax.cond, valid, lambda: state.factors, partial(self.direct.init, system))
        return lax.cond(valid | needed, lambda: eliminate(found())[0], lambda: root), state


class _SeriesAlone(Series):
    provisional = True


class _Unrefined(Automatic):
    provisional = True


def check_solver(solver: Any) -> Solver[Any]:
    """Refuse anything but a solver; None stands for the default."""
    if not isinstance(solver, Solver | None):
        raise ValueError(f"solver must be like pgjax.linear.Elimination(), got {solver!r}")
    return Automatic() if solver is None else solver


def attempts(solver: Solver[Any], sample: Callable[[], MDP]) -> list[Solver[Any]]:
    """Return the solvers to try in turn on a whole computation, for MDPs like a sample.

    What is rarely needed still takes long to compile, so the default is preceded by a provisional
    solver where that is likely to suffice.
    """
    if type(solver) is not Automatic or not may_repeat_work():
        return [solver]
    mdp = sample()
    if mdp.states > tuning.DIRECT_STATES and isinstance(mdp.dynamics, Dense):
        rows = np.asarray(mdp.dynamics.dense()).reshape(-1, mdp.states)
        rows = rows[np.linspace(0, len(rows) - 1, 64, dtype=int)]
        # Where the rows overlap, every chain mixes fast.
        if np.minimum(rows, rows.mean(0)).sum(1).min() > 0.5:
            return [_SeriesAlone(3), solver]
    # Where some states pay no more than the least reward, their values may be tiny.
    rewards = np.asarray(mdp.rewards)
    even = (rewards.max(1) != max(rewards[rewards > -np.inf].min(), 0)).all()
    if even and 1 - float(mdp.discount) >= elimination.SAFE_SLACK:
        return [_Unrefined(Elimination(refine=False)), solver]
    return [solver]


def may_be_mended(status: Any) -> bool:
    """Tell whether a provisional solver may have caused any of these statuses."""
    return bool(np.isin(status, (Status.NOT_CONVERGED, Status.DIVERGED)).any())


def first_sound(compute: Callable[[Solver[Any]], T], mdp: MDP, solver: Any) -> T:
    """Compute something with a `status`, by the first of the `attempts` that succeeds."""
    *provisional, last = attempts(check_solver(solver), lambda: mdp)
    for result in map(compute, provisional):
        if not may_be_mended(result.status):
            return result
    return compute(last)
