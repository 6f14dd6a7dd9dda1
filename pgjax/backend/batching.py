"""Tools that keep code written for one run fast under `vmap`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from pgjax.backend.lanes import across_lanes

# Up to this many states, runs are batched across lanes; above it, matrix products are faster.
LANE_STATES = 64


@custom_vmap
def anywhere(condition: Array) -> Array:
    """Tell whether the condition holds in any run of the enclosing `vmap`s.

    The answer is not batched, so a `cond` on it runs one branch and not both.
    """
    return condition


@anywhere.def_vmap
def _anywhere_batched(size: int, batched: Any, condition: Array) -> tuple[Array, bool]:
    return anywhere(condition.any()), False


@custom_vmap
def batch_first(x: Array) -> Array:
    """Under `vmap`, move the batch to the front now, and not again in every turn of a loop."""
    return x


batch_first.def_vmap(lambda size, batched, x: (batch_first(x), True))


def lanewise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make `vmap` run a function across lanes. It must not be differentiated."""
    wrapped = custom_vmap(function)

    @wrapped.def_vmap
    def rule(size: int, batched: Any, *arguments: Any) -> Any:
        results = across_lanes(function, *arguments, batched=jax.tree.leaves(batched))
        return results, jax.tree.map(lambda _: True, results)

    return wrapped


def in_turn(function: Callable[..., Any], matrix: Array, *others: Any) -> Any:
    """Call a function, which `vmap` on a CPU gives one run at a time.

    That run's matrix then stays in the cache. The function must not be differentiated.
    """
    leaves, structure = jax.tree.flatten(others)

    def flat(matrix: Array, *leaves: Array) -> Any:
        return function(matrix, *jax.tree.unflatten(structure, leaves))

    wrapped = custom_vmap(flat)

    @wrapped.def_vmap
    def rule(size: int, batched: list[bool], matrix: Array, *leaves: Array) -> Any:
        def one(i: Array) -> Any:
            own = (x[i] if flag else x for x, flag in zip(leaves, batched[1:], strict=True))
            return flat(stacked[:, i] if batched[0] else matrix, *own)

        # A matrix product leaves the batch as the middle axis; this undoes vmap's transposition.
        stacked = jnp.moveaxis(matrix, 0, 1)
        results = lax.platform_dependent(
            cpu=lambda: lax.map(one, jnp.arange(size)),
            default=lambda: jax.vmap(flat, [0 if f else None for f in batched])(matrix, *leaves),
        )
        return results, jax.tree.map(lambda _: True, results)

    return wrapped(matrix, *leaves)
