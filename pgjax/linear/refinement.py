"""Iterative refinement, which needs only products with the chain."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import bicgstab

from pgjax.backend import tuning
from pgjax.backend.fusion import unfused
from pgjax.backend.primitives import anywhere
from pgjax.linear import series
from pgjax.linear.series import MOST_PRODUCTS, TOLERANCE, sum_series
from pgjax.linear.system import Root, Solver, System
from pgjax.model.arrays import epsilon, nearest_zero

# The budget of products doubles in each round, from this figure.
_FIRST_BUDGET = 128


class _Round(NamedTuple):
    base: Array
    correction: Array
    done: Array
    budget: Array


class Refinement(Solver[None]):
    """Correct the solution from its true residual, and never form a matrix.

    Each round uses BiCGSTAB where that helps (as on grids), and then the series, which converges
    on every chain (as on cycles). It suits large sparse models.
    """

    def init(self, system: System) -> None:
        return None

    def compute(self, system: System, state: None, b: Array) -> tuple[Root, None]:
        base, correction, done, _ = _refine(system, b)
        x = base + correction
        root = Root(x, base, correction, done)
        if system.transposed:
            return root, None
        # Every entry is now right to a few units of the largest one's rounding.
        uneven = abs(x).min() < epsilon() ** 0.5 * abs(x).max()
        wanted = anywhere(done & uneven & series.has_one_sign(system, b))
        return lax.cond(wanted, lambda: _small_entries(system, b, root), lambda: root), None

    def approach(self, system: System, b: Array, wanted: Array) -> Array:
        """Return a rough solution, from a few sweeps x <- b + F x that are seldom checked."""

        def some_more(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            x, _, products = carry
            for _ in range(tuning.STRIDE):
                last, x = x, unfused(lambda x: b + system.flow(x), x)
            return x, (x - last) * (system.discount / system.slack), products + tuning.STRIDE

        def going(carry: tuple[Array, Array, Array]) -> Array:
            _, missing, products = carry
            return anywhere(jnp.ptp(missing) > wanted) & (products < tuning.ROUGH_PRODUCTS)

        x, missing, _ = lax.while_loop(going, some_more, (b, b / system.slack, jnp.int32(0)))
        return x + nearest_zero(missing.min(), missing.max())


def _refine(system: System, b: Array) -> _Round:
    """Refine until a round meets the tolerance, by a step whose own rounding does not matter."""
    slack = system.slack.max()

    def linear(x: Array) -> Array:
        # The transposed `apply` removes rounding in a way that is not linear.
        return x - system.flow(x) if system.transposed else system.apply(x)

    def krylov(residual: Array, allowed: Array, budget: Array) -> tuple[Array, Array]:
        scale = jnp.maximum(system.norm(residual), jnp.finfo(b.dtype).tiny)
        wanted = jnp.maximum(allowed * slack / scale, epsilon() / slack)
        step, _ = bicgstab(linear, residual / scale, tol=wanted / 16, maxiter=budget // 4)  # type: ignore[arg-type]
        left = residual - system.apply(step * scale)
        helped = system.norm(left) < scale
        return jnp.where(helped, step * scale, 0), jnp.where(helped, left, residual)

    def one_round(last: _Round) -> _Round:
        x, first = last.base + last.correction, last.budget == _FIRST_BUDGET
        rounding = TOLERANCE * epsilon() * system.norm(x)
        allowed = jnp.where(first, series.typical_error(system, b), rounding)
        step, residual = lax.cond(
            first,
            lambda: (jnp.zeros_like(b), b),
            lambda: krylov(jnp.where(last.done, 0, b - system.apply(x)), allowed, last.budget),
        )
        rest = sum_series(system, residual, lambda *_: allowed, last.budget)
        base = jnp.where(last.done, last.base, jnp.where(first, rest.base, x))
        step = jnp.where(
            last.done, last.correction, jnp.where(first, rest.correction, step + rest.x)
        )
        size = system.norm(base + step)
        # A first round that suffices is short, so it has gathered little rounding.
        sound = jnp.where(
            first,
            ~(allowed > 8 * TOLERANCE * epsilon() * size),
            ~(system.norm(step) > size * epsilon() ** 0.25),
        )
        return _Round(base, step, last.done | (rest.converged & sound), 2 * last.budget)

    start = _Round(jnp.zeros_like(b), jnp.zeros_like(b), jnp.array(False), jnp.int32(_FIRST_BUDGET))
    return lax.while_loop(
        lambda last: anywhere(~last.done) & (last.budget <= MOST_PRODUCTS), one_round, start
    )


def _small_entries(system: System, b: Array, root: Root) -> Root:
    """Drop the entries that are mere noise, and let the series carry their true values there."""
    signed, typical = series.has_one_sign(system, b), TOLERANCE * epsilon() * abs(root.x).max()
    noise = signed & (abs(root.x) < 4 * typical)
    base, correction = jnp.where(noise, 0, root.base), jnp.where(noise, 0, root.correction)

    def allowed(level: Array, rest: Array) -> Array:
        entries = epsilon() ** 0.5 * abs(base + correction + level + rest)
        return jnp.where(signed, jnp.minimum(typical, entries), jnp.inf)

    residual = (b - system.apply(base)) - system.apply(correction)
    rest = sum_series(system, residual, allowed, MOST_PRODUCTS)
    correction += rest.x
    return Root(base + correction, base, correction, root.converged & rest.converged)
