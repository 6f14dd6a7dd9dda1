"""Array helpers that every layer shares."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pgjax.backend.fusion import einsum as einsum
from pgjax.backend.threefry import random_bits, random_words

Scalar = float | Array


def float_type() -> np.dtype:
    """Return float64 in JAX's 64-bit mode, else float32."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def epsilon() -> float:
    """Return the spacing of floats at 1."""
    return float(np.finfo(float_type()).eps)


def is_traced(*values: Any) -> bool:
    """Tell whether any leaf is a tracer, whose entries cannot be inspected."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def namespace(*values: Any) -> Any:
    """Return NumPy for concrete values, which needs no compiling, and jax.numpy for traced ones."""
    return jnp if is_traced(*values) else np


def on_device(values: Any, dtype: Any = None) -> Array:
    """Return a JAX array of the given type, by default the working float type."""
    values = namespace(values).asarray(values, dtype or float_type())
    if is_traced(values):
        return values
    with jax.ensure_compile_time_eval():
        return jax.device_put(values)


def as_array(leaf: Any) -> Any:
    """Return a leaf as an array whose type does not depend on how the number was written."""
    return leaf if isinstance(leaf, Array) and not leaf.weak_type else np.asarray(leaf)


def ratio(numerator: Any, denominator: Any, otherwise: Any = 0.0) -> Array:
    """Divide where the denominator is not 0, with no NaN in the value or its derivative."""
    defined = denominator != 0
    return jnp.where(defined, numerator / jnp.where(defined, denominator, 1), otherwise)


def nearest_zero(low: Array, high: Array) -> Array:
    """Return the point of [low, high] that is nearest to 0.

    As the offset of numbers in that range, it takes out what they share and makes none larger.
    """
    return jnp.minimum(jnp.maximum(low, 0), high)


def as_key(key: Array) -> Array:
    """Return a typed key, given one, the data of one, or an integer seed."""
    if not jnp.issubdtype(key.dtype, jnp.integer):
        return key
    return jax.random.wrap_key_data(key) if key.ndim else jax.random.key(key)


def step_key(key: Array, k: Any, stream: int) -> Array:
    """Return the key of step k, in one of a run's independent streams."""
    key = jax.random.fold_in(key, 2**32 - stream) if stream else key
    if getattr(k, "dtype", None) != np.int64:
        return jax.random.fold_in(key, k)
    high = (k >> 32).astype(jnp.uint32)
    key = jnp.where(high == 0, key, jax.random.fold_in(jax.random.fold_in(key, 2**32 - 2), high))
    return jax.random.fold_in(key, k.astype(jnp.uint32))


def draw_uniform(key: Array, shape: tuple[int, ...]) -> Array:
    """Draw from (0, 1). A key names the same numbers in float32 and float64."""
    return _uniform(jax.random.bits(as_key(key), shape, jnp.uint32))


def draw_chances(key: Array, shape: tuple[int, ...]) -> Array:
    """Return what `draw_uniform` does, in the form that is fastest within a step.

    Models do not use it: XLA would then add their weights in another order, and a key would name
    a model that differs in its last bits.
    """
    return _uniform(random_bits(as_key(key), shape))


def draw_pair(key: Array, k: Array, number: Array, count: int) -> tuple[Array, Array]:
    """Return pair `number` of step k, in each of `count` streams: numbers from (0, 1).

    The key is a run's own, and no other key is derived from it, which saves most of the time.
    """
    data, k = jax.random.key_data(key), jnp.asarray(k)
    high = (k >> 32).astype(jnp.uint32) if k.dtype == np.int64 else 0
    words = data[0] ^ high, data[-1] + jnp.arange(1, count + 1, dtype=jnp.uint32)
    a, b = random_words(words, (k.astype(jnp.uint32), number.astype(jnp.uint32)))
    return _uniform(a), _uniform(b)


def _uniform(bits: Array) -> Array:
    return (bits >> 8 | 1).astype(jnp.int32).astype(float_type()) * 2.0**-24


def draw_normal(key: Array, shape: tuple[int, ...]) -> Array:
    """Draw standard normals. A key names the same numbers in float32 and float64."""
    return 2**0.5 * lax.erf_inv(2 * draw_uniform(key, shape) - 1)
