"""Special functions."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def log_sum_exp(x: Array) -> Array:
    """Return log sum exp over the last axis. A NumPy array is reduced by NumPy."""
    return np.logaddexp.reduce(x, -1) if isinstance(x, np.ndarray) else jax.nn.logsumexp(x, -1)


def log_omega(x: Array) -> Array:
    """Return the u with exp(u) + u = x, which is log W(exp(x)) for Lambert's function W."""
    u = jnp.where(x < -20, x, jnp.log(jax.nn.softplus(jnp.maximum(x, -20))))
    # The guess is within 0.33, and each of Halley's steps cubes that error.
    for _ in range(3):
        omega = jnp.exp(u)
        newton = (omega + u - x) / (omega + 1)
        u -= newton / (1 - newton * (omega / (omega + 1)) / 2)
    return u
