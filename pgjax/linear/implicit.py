"""Derivatives of a solution, by the implicit function theorem and never through iterations."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from pgjax.linear.system import Inverse

Residual = Callable[[Any, Array], Array]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def implicit(residual: Residual, parameters: Any, root: Array, inverse: Inverse) -> Array:
    """Return `root`, differentiable to any order as the zero of `residual(parameters, x)`.

    The Jacobian in x must be minus the system of `inverse`. A derivative cannot carry a status, so
    it is NaN if its solve does not converge.
    """
    return root


@partial(implicit.defjvp, symbolic_zeros=True)
def _implicit_jvp(residual: Residual, primals: Any, tangents: Any) -> tuple[Array, Array]:
    parameters, _, inverse = primals
    root = implicit(residual, *primals)
    leaves, structure = jax.tree.flatten(parameters)
    moving = {
        i: tangent
        for i, tangent in enumerate(jax.tree.leaves(tangents[0]))
        if not isinstance(tangent, SymbolicZero)
    }

    def at_root(moved: dict[int, Array]) -> Array:
        merged = [moved.get(i, x) for i, x in enumerate(leaves)]
        return residual(jax.tree.unflatten(structure, merged), root)

    def solve(inverse: Inverse, _: object, b: Array) -> Array:
        found, _ = inverse.solve(b)
        return jnp.where(found.converged, found.x, jnp.nan)

    _, change = jax.jvp(at_root, ({i: leaves[i] for i in moving},), (moving,))
    _, system = jax.linearize(lambda x: -residual(parameters, x), root)
    solves = partial(solve, inverse), partial(solve, inverse.transpose())
    return root, lax.custom_linear_solve(system, change, *solves)
