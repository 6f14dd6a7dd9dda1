"""The choice among the solvers."""

from collections.abc import Callable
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
from pgjax.model.transitions import Transitions

T = TypeVar("T", bound=Any)


class _Factors(NamedTuple):
    factors: Factors
    valid: Array


class Automatic(Solver[_Factors | None]):
    """The default. Small chains are always factorised, and large sparse ones never.

    In between, the series is tried first, and dropped as soon as its rate shows that elimination
    is cheaper. The factors then serve all later solves.
    """

    def choice(self, system: System) -> Solver[Any]:
        if system.states <= tuning.DIRECT_STATES:
            return Elimination()
        return Refinement() if tuning.is_matrix_free(system.states, system.chain.size) else self

    def init(self, system: System) -> None:
        return None

    def compute(self, system: System, state: _Factors | None, b: Array) -> tuple[Root, _Factors]:
        def eliminate(factors: Factors) -> tuple[Root, Factors]:
            return Elimination().compute(system, factors, b)

        # If the series has sufficed once, it seldom fails later.
        series, valid = (Series(3), state.valid) if state else (Series(1), jnp.array(False))
        root = series.attempt(system, b, ~valid)
        root, needed = root._replace(base=jnp.full_like(b, root.base)), anywhere(~root.converged)
        if state is None:
            root, factors = lax.cond(
                needed,
                lambda: eliminate(Elimination().init(system)),
                lambda: (root, elimination.blank(len(b))),
            )
            return root, _Factors(factors, needed)
        ways = (
            lambda: root,
            # One block takes three times the arithmetic, but compiles quickly.
            lambda: eliminate(elimination.factorise(system, len(b)))[0],
            lambda: eliminate(state.factors)[0],
        )
        return lax.switch(jnp.where(valid, 2, needed.astype(jnp.int32)), ways), state


def check_solver(solver: Any) -> Solver[Any]:
    """Refuse anything but a solver; None stands for the default."""
    if not isinstance(solver, Solver | None):
        raise ValueError(f"solver must be like pgjax.linear.Elimination(), got {solver!r}")
    return Automatic() if solver is None else solver


def attempts(solver: Solver[Any], mdp: MDP, sample: Callable[[], Transitions]) -> list[Solver[Any]]:
    """Return the solvers to try in turn on a whole computation, until its status is OK.

    A program without elimination compiles much sooner. So the default is preceded by the series
    alone if the rows of a `sample` of the transitions overlap, as then chains tend to mix fast.
    """
    chooses = isinstance(solver, Automatic) and mdp.states > tuning.DIRECT_STATES
    chooses &= isinstance(mdp.dynamics, Dense)
    if chooses and may_repeat_work():
        rows = np.asarray(sample().dense()).reshape(-1, mdp.states)
        rows = rows[np.linspace(0, len(rows) - 1, 64, dtype=int)]
        if np.minimum(rows, rows.mean(0)).sum(1).min() > 0.5:
            return [Series(3), solver]
    return [solver]


def first_sound(compute: Callable[[Solver[Any]], T], mdp: MDP, solver: Any) -> T:
    """Compute something with a `status`, by the first of the `attempts` that succeeds."""
    *quick, last = attempts(check_solver(solver), mdp, lambda: mdp.dynamics)
    return next((result for result in map(compute, quick) if not result.status), None) or compute(
        last
    )
