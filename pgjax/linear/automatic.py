"""The choice among the solvers."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from pgjax.backend import tuning
from pgjax.backend.primitives import anywhere
from pgjax.linear import elimination
from pgjax.linear.elimination import Elimination, Factors
from pgjax.linear.refinement import Refinement
from pgjax.linear.series import Series
from pgjax.linear.system import Root, Solver, System
from pgjax.model.node import static


class _Factors(NamedTuple):
    factors: Factors
    valid: Array


class Automatic(Solver[_Factors | None]):
    """The default. Small chains are always factorised, and large sparse ones never.

    In between, the series is tried first, and dropped as soon as its rate shows that elimination
    is cheaper. The factors then serve all later solves.

    Args:
        direct: How to factorise.
        direct_states: Up to this many states, the series is not tried.
    """

    direct: Elimination = Elimination()
    direct_states: int = static(default=tuning.DIRECT_STATES)

    def choice(self, system: System) -> Solver[Any]:
        if system.states <= self.direct_states:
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


def check_solver(solver: Any) -> Solver[Any]:
    """Refuse anything but a solver; None stands for the default."""
    if not isinstance(solver, Solver | None):
        raise ValueError(f"solver must be like pgjax.linear.Elimination(), got {solver!r}")
    return Automatic() if solver is None else solver
