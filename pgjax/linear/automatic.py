"""The choice between iteration and elimination."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array, lax

from pgjax.backend.batching import LANE_STATES, anywhere, batch_first, in_turn
from pgjax.linear import elimination, series
from pgjax.linear.series import System
from pgjax.model.dense import DenseChain
from pgjax.model.mdp import MDP
from pgjax.model.node import Node
from pgjax.model.sparse import GATHER_COST
from pgjax.model.transitions import Chain

# Chains with at most this many states are always factorised.
DIRECT_STATES = 24
# Sparse chains with more states than this are never made dense.
DENSE_STATES = 1024


def is_matrix_free(states: int, entries: int) -> bool:
    """Tell whether a model is too large and too sparse for elimination."""
    return states > DENSE_STATES and entries < states**2 // 2


def room_for_factors(mdp: MDP) -> elimination.Factors | None:
    """Return blank factors, if the MDP's solvers factorise only when they must."""
    states = mdp.states
    if states <= DIRECT_STATES or is_matrix_free(states, mdp.dynamics.size):
        return None
    return elimination.blank(states)


class Solver(Node):
    """Solves (I - gamma P_pi) x = b and its transpose, keeping the factors of its first solve.

    Small chains are always factorised, and large sparse ones never. In between, the series is
    tried first, and dropped as soon as its rate shows that elimination is cheaper.

    Attributes:
        system: The operator.
        factors: Its factors where `factorised` holds, and otherwise only room for them.
        factorised: Whether the first solve factorised; None before it.
    """

    system: System
    factors: elimination.Factors | None
    factorised: Array | None

    @classmethod
    def of(cls, mdp: MDP, chain: Chain, room: elimination.Factors | None = None) -> Self:
        """Prepare to solve with a chain of the MDP. Derivatives pass by `implicit` alone.

        A loop that hands each solver the last one's factors as `room` need not clear any.
        """
        system = lax.stop_gradient(System(chain, mdp.discount, mdp.complement))
        return cls(system, room, None)

    def solve(self, b: Array, transposed: bool = False) -> tuple[Array, Array, Self]:
        """Return the solution, whether it converged, and the solver to use for the next one."""
        b, states = lax.stop_gradient(b), len(b)
        transposed ^= self.system.transposed
        system, converged = self.system.replace(transposed=transposed), jnp.array(True)

        def eliminate(factors: Any = None, whole: bool = False) -> tuple[Array, Any]:
            if factors is None:
                slack = jnp.full(states, system.complement)
                factors = elimination.factorise(
                    system.chain.matrix(), system.discount, slack, whole
                )
            return elimination.substitute(factors, b, transposed), factors

        if states <= DIRECT_STATES:
            x, factors = eliminate(self.factors)
            return x, converged, self.replace(factors=factors)
        if is_matrix_free(states, system.chain.size):
            return *series.refine(system, b), self
        budget = jnp.int32(_products_per_factorisation(system.chain, states))
        if self.factorised is None:
            x, enough = _try_series(system, b, budget)
            needed, room = anywhere(~enough), self.factors or elimination.blank(states)
            x, factors = lax.cond(needed, eliminate, lambda: (x, room))
            return x, converged, self.replace(factors=factors, factorised=needed)

        # If the series has sufficed once, it seldom fails now.
        x, enough = _try_series(system, b, jnp.where(self.factorised, 0, 3 * budget))
        ways = lambda: x, lambda: eliminate(whole=True)[0], lambda: eliminate(self.factors)[0]
        x = lax.switch(jnp.where(self.factorised, 2, anywhere(~enough).astype(jnp.int32)), ways)
        return x, converged, self

    def transpose(self) -> Self:
        """Return the solver of the transposed system, which shares the factors."""
        return self.replace(system=self.system.replace(transposed=not self.system.transposed))


def _products_per_factorisation(chain: Chain, states: int) -> float:
    reading = chain.size * (1 if isinstance(chain, DenseChain) else GATHER_COST)
    return (states + 200) * states**2 / (8 * reading + 8 * states)


def _try_series(system: System, b: Array, budget: Array) -> tuple[Array, Array]:
    """Sum the series, and tell whether that is as good as elimination."""
    chain = system.chain
    if isinstance(chain, DenseChain) and len(b) > LANE_STATES:
        x, met = in_turn(_sum_series, chain.probabilities, system.replace(chain=None), b, budget)
    elif isinstance(chain, DenseChain):
        x, met = _sum_series(batch_first(chain.probabilities), system, b, budget)
    else:
        x, met = _sum_series(None, system, b, budget)
    if system.transposed:
        return x, met
    # The series is accurate relative to the largest entry. If b has one sign, as for a gap, far
    # smaller entries have digits too, which only elimination finds.
    size = jnp.maximum(abs(x).max(), abs(b).mean() / system.complement)
    uneven = (256 * abs(x).min() < size) & ((b.min() >= 0) | (b.max() <= 0))
    return x, met & ~uneven


def _sum_series(
    matrix: Array | None, system: System, b: Array, budget: Array
) -> tuple[Array, Array]:
    system = system if matrix is None else system.replace(chain=DenseChain(matrix))
    return series.sum_series(system, b, series.allowance(system, b), budget, give_up=True)
