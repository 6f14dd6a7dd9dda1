"""The mean of each state's rows under a policy, in the form that suits how it is batched.

A batch of policies makes it a matrix product. For one policy with many actions, XLA's CPU compiler
takes three times as long over that product as over the same sum written out. Only when the
program is lowered is it known that no batch will come.
"""

from typing import Any

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from pgjax.backend.fusion import einsum
from pgjax.backend.switch import FastPath, enabled
from pgjax.backend.tuning import WRITTEN_ACTIONS


def mix(policy: Array, rows: Array) -> Array:
    """Return sum_a policy[s, a] rows[s, a, t]."""
    written = policy.shape[1] in WRITTEN_ACTIONS and policy.dtype == rows.dtype
    if written and enabled(FastPath.FUSION_HINTS):
        return mix_p.bind(policy, rows)
    return as_product(policy, rows)


def as_product(policy: Array, rows: Array) -> Array:
    """Return `mix` as one product."""
    return einsum("sa,sat->st", policy, rows)


def _written_out(policy: Array, rows: Array) -> Array:
    first, *others = (policy[:, a, None] * rows[:, a] for a in range(policy.shape[1]))
    return sum(others, first)


def _jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    tangents = tuple(map(ad.instantiate_zeros, tangents))
    return mix_p.bind(*primals), jax.jvp(as_product, tuple(primals), tangents)[1]


mix_p = Primitive("mix")
mix_p.def_impl(as_product)
mix_p.def_abstract_eval(lambda policy, rows: rows.update(shape=rows.shape[::2]))
mlir.register_lowering(mix_p, mlir.lower_fun(as_product, multiple_results=False))
mlir.register_lowering(mix_p, mlir.lower_fun(_written_out, multiple_results=False), "cpu")
batching.primitive_batchers[mix_p] = lambda xs, axes: (jax.vmap(as_product, tuple(axes))(*xs), 0)
ad.primitive_jvps[mix_p] = _jvp
