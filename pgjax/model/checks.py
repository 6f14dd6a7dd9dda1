"""Validation. Bad concrete input raises at once; bad traced input turns into NaN."""

import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from pgjax.model.arrays import float_type, is_traced, namespace

# Wide enough for probabilities typed with five or six decimals.
SUM_TOLERANCE = 1e-4


def numbers(name: str, values: Any) -> Any:
    """Convert to floats: a NumPy float64 array, or a JAX array if traced."""
    if is_traced(values):
        return jnp.asarray(values, float_type())
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"got {type(values).__name__} with entries of type {array.dtype}")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from None
    return array.astype(np.float64, copy=False)


def require(values: Any, valid: Any, complaint: Callable[..., str]) -> Any:
    """Return `values` if `valid` holds everywhere; `complaint` gets the first index that fails."""
    if is_traced(values, valid):
        return jnp.where(valid, values, jnp.nan)
    if not np.all(valid):
        raise ValueError(complaint(*np.unravel_index(np.argmin(valid), np.shape(valid))))
    return values


def scalar(name: str, value: Any, valid: Callable[[Any], Any], wanted: str) -> Any:
    """Check one number, and return it as a Python float unless it is traced."""
    if isinstance(value, str) or value is None or callable(value):
        raise ValueError(f"{name} must be a number, got {value!r}")
    value = numbers(name, value)
    if value.ndim:
        raise ValueError(
            f"{name} must be one number, got shape {value.shape}; use sweep or jax.vmap for many"
        )
    value = require(value, valid(value), lambda: f"{name} must be {wanted}, got {value}")
    return value if is_traced(value) else float(value)


def non_negative(name: str, value: Any) -> Any:
    """Check a finite number that may be 0."""
    return scalar(name, value, lambda x: (x >= 0) & (x < math.inf), "finite and at least 0")


def positive(name: str, value: Any) -> Any:
    """Check a finite number above 0."""
    return scalar(name, value, lambda x: (x > 0) & (x < math.inf), "finite and above 0")


def probability(name: str, value: Any) -> Any:
    """Check a number in [0, 1]."""
    return scalar(name, value, lambda x: (x >= 0) & (x <= 1), "in [0, 1]")


def count(name: str, value: Any, least: int = 1) -> int:
    """Check a whole number that fixes a shape."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        if operator.index(value) >= least:
            return operator.index(value)
    except TypeError:
        pass
    raise ValueError(f"{name} must be a whole number, at least {least}; got {value!r}")


def seed(name: str, value: Any) -> int:
    """Check a seed, which has 32 bits in both precisions."""
    if (value := count(name, value, least=0)) >= 2**32:
        raise ValueError(f"{name} must be below 2**32, got {value}")
    return value


def key(value: Any) -> Any:
    """Check a JAX key or an integer seed. `arrays.as_key` turns either into a key."""
    return (
        value if np.ndim(value) or isinstance(value, jax.Array) else np.uint32(seed("key", value))
    )


def shaped(name: str, values: Any, shape: tuple[int, ...], axes: str) -> Any:
    """Convert to floats, and check the shape."""
    values = numbers(name, values)
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {axes} = {shape}, got {values.shape}")
    return values


def row_sums(totals: Any, least: Any, where: Callable[..., str], if_empty: str = "") -> Any:
    """Check the sums and least entries of distributions; `if_empty` is the remedy for a 0 sum."""
    signed = require(
        totals, least >= 0, lambda *i: f"{where(*i)}: {least[i]:g} is not a probability"
    )
    return require(
        signed,
        abs(totals - 1) <= SUM_TOLERANCE,
        lambda *i: (
            f"{where(*i)}: probabilities sum to {totals[i]:.9g}, not 1"
            + ("" if totals[i] else if_empty)
        ),
    )


def distributions(values: Any, where: Callable[..., str], if_empty: str = "") -> Any:
    """Check that the last axis holds distributions, and renormalise them."""
    return values / row_sums(values.sum(-1), values.min(-1), where, if_empty)[..., None]


def state_distribution(name: str, values: Any, states: int) -> Any:
    """Check a distribution over states; None means uniform."""
    if values is None:
        return np.full(states, 1 / states)
    values = shaped(name, values, (states,), "(states,)")
    values = require(
        values,
        namespace(values).isfinite(values) & (values >= 0),
        lambda s: f"{name} at state {s}: {values[s]:g} is not a probability",
    )
    return distributions(values, lambda: name)


def fits_in_memory(what: str, size: float, way_out: str) -> None:
    """Refuse an allocation of `size` bytes that would take over half of the machine's memory."""
    if size > 2**26 and size > (total := psutil.virtual_memory().total) / 2:
        raise ValueError(
            f"{what} would take {size / 1e9:,.1f} GB, and this machine has "
            f"{total / 1e9:,.1f} GB; {way_out}"
        )


def sparse_fits(transitions: int) -> None:
    """Refuse to build more transitions than fit, with the copies that validating them makes."""
    fits_in_memory(f"{transitions:,} transitions", 64 * transitions, "ask for fewer states")


def dense_fits(states: int, actions: int) -> None:
    """Refuse dense transitions that are too large."""
    fits_in_memory(
        f"dense transitions for {states:,} states and {actions:,} actions",
        states * actions * states * float_type().itemsize,
        "use the sparse form (MDP.from_successors, or mdps.garnet)",
    )
