"""Threefry-2x32 as straight-line arithmetic (Salmon et al., "Parallel Random Numbers").

It is the generator behind JAX's keys. On a CPU those run it as a loop of sixty small kernels for
each draw, which is most of the time in a step on a small model.
"""

import math
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from pgjax.backend.switch import FastPath, enabled

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)


def threefry(key: tuple[Any, Any], counter: tuple[Any, Any]) -> tuple[Array, Array]:
    """Return the two random words that a key gives a counter. All are arrays of uint32."""
    words = *key, key[0] ^ key[1] ^ _PARITY
    a, b = counter[0] + words[0], counter[1] + words[1]
    for group in range(1, 6):
        for bits in _ROTATIONS[1 - group % 2]:
            a += b
            b = a ^ (b << bits | b >> 32 - bits)
        a, b = a + words[group % 3], b + words[(group + 1) % 3] + group
    return a, b


def random_bits(key: Array, shape: tuple[int, ...]) -> Array:
    """Return the 32-bit words that `jax.random.bits` does."""
    usual = jax.random.key_impl(key) == "threefry2x32" and jax.threefry_partitionable.value
    if not (usual and enabled(FastPath.FUSION_HINTS) and math.prod(shape) < 2**32):
        return jax.random.bits(key, shape, np.uint32)
    data, places = jax.random.key_data(key), lax.iota(np.uint32, math.prod(shape)).reshape(shape)
    return lax.bitwise_xor(*threefry((data[0], data[1]), (np.uint32(0), places)))


def random_words(key: tuple[Any, Any], counter: tuple[Any, Any]) -> tuple[Array, Array]:
    """Return `threefry`, computed once: XLA would repeat it in each operation that reads a word."""
    a, b = threefry(key, counter)
    if not (enabled(FastPath.LATE_BARRIERS) and jax.enable_x64.value):
        return a, b
    both = lax.optimization_barrier(a.astype(np.uint64) << 32 | b.astype(np.uint64))
    return (both >> 32).astype(np.uint32), both.astype(np.uint32)
