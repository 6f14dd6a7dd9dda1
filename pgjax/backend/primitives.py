"""Two operations that JAX lacks."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def anywhere(condition: Any) -> Array:
    """Tell whether any entry of the condition holds, in any run of the enclosing `vmap`s.

    The answer is not batched, so a `cond` on it runs one branch and not both.
    """
    return anywhere_p.bind(jnp.any(condition))


def report(x: Array, code: Array) -> Array:
    """Return x, and hand a scalar code to the enclosing `reports.collect`, if there is one."""
    return report_p.bind(x, code)


def _identity(name: str) -> Primitive:
    """Return a primitive that gives back its first operand."""
    primitive = Primitive(name)
    primitive.def_impl(lambda x, *_: x)
    primitive.def_abstract_eval(lambda x, *_: x)
    mlir.register_lowering(primitive, lambda _context, x, *_: [x])
    return primitive


def _report_batched(operands: Any, axes: Any) -> tuple[Array, int | None]:
    x, code = operands
    return report(x, jnp.max(code)), axes[0]


anywhere_p, report_p = _identity("anywhere"), _identity("report")
batching.primitive_batchers[anywhere_p] = lambda operands, _: (anywhere(*operands), None)
batching.primitive_batchers[report_p] = _report_batched
ad.primitive_jvps[report_p] = lambda primals, tangents: (report(*primals), tangents[0])
