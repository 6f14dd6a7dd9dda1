"""Matrix-free solves of (I - gamma P) x = b that stop on a certified error."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import bicgstab

from pgjax.backend.batching import anywhere
from pgjax.model.arrays import epsilon, ratio
from pgjax.model.node import Node
from pgjax.model.transitions import Chain

# The certified error, in units of rounding. The true error is smaller by about 1 - gamma.
TOLERANCE = 32
# `refine` doubles its budget of products in each round, from the first figure to the second.
FIRST_BUDGET, LAST_BUDGET = 128, 2**20
# `approach` checks its progress after this many products.
_STRIDE = 8


class System(Node):
    """The operator I - gamma P, or its transpose."""

    chain: Chain
    discount: Array
    complement: Array
    transposed: bool = False

    def flow(self, x: Array) -> Array:
        """Return gamma P x."""
        return self.discount * (self.chain.push(x) if self.transposed else self.chain.expect(x))

    def apply(self, x: Array) -> Array:
        """Return (I - gamma P) x, with the rows of P taken to sum to exactly 1."""
        if not self.transposed:
            return self.complement * x - self.discount * self.chain.drift(x)
        return self.complement * x - self.discount * _zero_sum(self.chain.push(x) - x)

    def norm(self, x: Array) -> Array:
        """Return the norm in which P does not expand: error <= norm(residual) / (1 - gamma)."""
        return abs(x).sum() if self.transposed else abs(x).max()


def _zero_sum(x: Array) -> Array:
    """Remove the rounding from a vector that should sum to 0, leaving zeros as they are."""
    return x - abs(x) * ratio(x.sum(), abs(x).sum())


class _Series(NamedTuple):
    total: Array
    term: Array
    level: Array  # the sum of the constants taken out of the terms
    error: Array
    products: Array
    going: Array
    hopeless: Array


def sum_series(
    system: System, b: Array, allowed: Any, budget: Any, give_up: bool = False
) -> tuple[Array, Array]:
    """Sum the series of (gamma P)^k b, with its slowest mode summed in closed form.

    That mode, with eigenvalue gamma, is the constant vector, or for the transpose the total
    mass. What remains shrinks as fast as the chain mixes.

    Args:
        system: The operator.
        b: The right-hand side.
        allowed: The error at which to stop, in the system's norm.
        budget: The largest number of products with P.
        give_up: Stop the whole batch once any run's rate shows that the budget will not suffice.

    Returns:
        The solution, and whether its error is certainly within `allowed`.
    """
    h = system.complement

    def deflate(term: Array) -> tuple[Array, Array]:
        if system.transposed:
            return _zero_sum(term), jnp.zeros_like(h)
        return term - term.mean(), term.mean()

    def two_more(series: _Series) -> _Series:
        first = system.flow(series.term)
        second, level = deflate(system.flow(first))
        error, products = system.norm(second) / h, series.products + 2
        going = (error > allowed) & (products < budget)
        hopeless = series.hopeless
        if give_up:
            rounds_left = (budget - products).astype(h.dtype) / 2
            hopeless = going & (error * (error / series.error) ** rounds_left > allowed)
        total = series.total + (series.term + first)
        return _Series(total, second, series.level + level, error, products, going, hopeless)

    if system.transposed:
        total, (term, level) = b / h, deflate((system.flow(b) - system.discount * b) / h)
    else:
        total, (term, level) = jnp.zeros_like(b), deflate(b)
    error = system.norm(term) / h
    going = (error > allowed) & (budget > 0)
    start = _Series(total, term, level, error, jnp.int32(0), going, jnp.array(False))
    end = lax.while_loop(lambda s: anywhere(s.going) & ~anywhere(s.hopeless), two_more, start)
    return end.total + end.term + end.level / h, ~(end.error > allowed)


def approach(system: System, b: Array, wanted: Array, budget: int) -> Array:
    """Return a rough solution, from sweeps x <- b + gamma P x whose progress is seldom checked."""

    def some_more(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, _, products = carry
        for _ in range(_STRIDE):
            # A branch that is always taken keeps XLA from nesting one sweep's gathers in the next.
            last, x = x, lax.cond(products < budget, lambda x: b + system.flow(x), jnp.negative, x)
        return x, x - last, products + _STRIDE

    def going(carry: tuple[Array, Array, Array]) -> Array:
        _, change, products = carry
        far = jnp.ptp(change) > 2 * wanted * system.complement
        return anywhere(far) & (products < budget)

    x, change, _ = lax.while_loop(going, some_more, (b, b, jnp.int32(0)))
    return x + system.discount * change.mean() / system.complement


def allowance(system: System, b: Array) -> Array:
    """Return the error that counts as rounding: a few units of the solution's typical size."""
    size = abs(b).sum() if system.transposed else abs(b).mean()
    return TOLERANCE * epsilon() * size / system.complement


def refine(system: System, b: Array) -> tuple[Array, Array]:
    """Solve a system of any size by iterative refinement; also tell whether it converged.

    Each round corrects the solution from its true residual, by BiCGSTAB where that helps (as on
    grids), and then by the series, which converges on every chain (as on cycles). The last round
    must meet the tolerance with a correction so small that its own rounding does not matter.
    """

    def linear(x: Array) -> Array:
        # The transposed `apply` removes rounding in a way that is not linear.
        return x - system.flow(x) if system.transposed else system.apply(x)

    def krylov(residual: Array, allowed: Array, budget: Array) -> tuple[Array, Array]:
        scale = jnp.maximum(system.norm(residual), jnp.finfo(b.dtype).tiny)
        wanted = jnp.maximum(allowed * system.complement / scale, epsilon() / system.complement)
        step, _ = bicgstab(linear, residual / scale, tol=wanted / 8, maxiter=budget // 4)  # type: ignore[arg-type]
        left = residual - system.apply(step * scale)
        helped = system.norm(left) < scale
        return jnp.where(helped, step * scale, 0), jnp.where(helped, left, residual)

    def one_round(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, done, budget = carry
        first = budget == FIRST_BUDGET
        allowed = jnp.where(first, allowance(system, b), TOLERANCE * epsilon() * system.norm(x))
        step, residual = lax.cond(
            first,
            lambda: (jnp.zeros_like(b), b),
            lambda: krylov(jnp.where(done, 0, b - system.apply(x)), allowed, budget),
        )
        rest, met = sum_series(system, residual, allowed, budget)
        step += rest
        x = jnp.where(done, x, x + step)
        size = system.norm(x)
        # A first round that suffices is short, so it has gathered little rounding.
        sound = jnp.where(
            first,
            ~(allowed > 8 * TOLERANCE * epsilon() * size),
            ~(system.norm(step) > size * epsilon() ** 0.25),
        )
        return x, done | (met & sound), 2 * budget

    start = jnp.zeros_like(b), jnp.array(False), jnp.int32(FIRST_BUDGET)
    x, done, _ = lax.while_loop(
        lambda carry: anywhere(~carry[1]) & (carry[2] <= LAST_BUDGET), one_round, start
    )
    return x, done
