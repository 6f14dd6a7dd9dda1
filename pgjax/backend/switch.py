"""The switch that turns the fast paths off. They change speed and rounding, and nothing else."""

import enum
import os
from contextlib import AbstractContextManager

import jax

_NEWEST_TESTED = (0, 12)


class FastPath(enum.Enum):
    """A special path; docs/architecture.md says what chooses each."""

    LANES = "the batch as the last axis"
    PAIRED_LANES = "runs on different MDPs side by side in the lanes"
    SEQUENTIAL_RUNS = "a tile's runs one after another"
    SEQUENTIAL_SERIES = "a batch's series one after another"
    PROVISIONAL = "a first attempt with a provisional solver"
    FUSION_HINTS = "hints that keep XLA's sparse and small products in one loop each"
    WIDE_VECTORS = "XLA's option for 512-bit vectors"
    PRODUCTS_ONLY = "XLA's option that keeps sums out of its matrix library"
    WHOLE_SUMS = "XLA's option that keeps it from splitting short sums"
    LIGHT_OPTIMISER = "XLA's option for a lower level of optimisation"
    LATE_BARRIERS = "optimisation barriers, and XLA's option that keeps them until after fusion"
    STRAIGHT_STEPS = "on an accelerator, steps without branches or open loops"
    NATIVE_KERNELS = "XLA's options that keep it from trying Triton on every GPU kernel"


_FOR_BOTH = frozenset({FastPath.LANES, FastPath.PAIRED_LANES})
_FOR_ACCELERATORS = frozenset({FastPath.STRAIGHT_STEPS, FastPath.NATIVE_KERNELS})
_FOR_CPUS = frozenset(FastPath) - _FOR_ACCELERATORS - _FOR_BOTH


_plain = os.environ.get("PGJAX_PLAIN") == "1" or jax.__version_info__[:2] > _NEWEST_TESTED
# JAX's caches of traced and compiled functions tell the values of this context apart.
_disabled = jax.make_user_context(frozenset(FastPath if _plain else ()))
_as_accelerator = jax.make_user_context(os.environ.get("PGJAX_AS_ACCELERATOR") == "1")


def disabled(*paths: FastPath) -> AbstractContextManager[None]:
    """Turn some fast paths off in a `with` block; by default, all of them.

    What remains is `jit` of `vmap`, with XLA's own options. That is also what the environment
    variable `PGJAX_PLAIN=1` gives, and what a newer JAX than pgjax was tested with gets.

    Examples:
        >>> with pg.backend.disabled():
        ...     print(pg.solve(pg.mdps.forest()).v.round(3))
        [26.244 29.484 33.484]
    """
    return _disabled(_disabled.value | frozenset(paths or FastPath))


def as_accelerator() -> AbstractContextManager[None]:
    """Take the paths of a GPU or TPU in a `with` block, whatever the device.

    The environment variable `PGJAX_AS_ACCELERATOR=1` does so for a whole process.

    Examples:
        >>> with pg.backend.as_accelerator():
        ...     print(pg.solve(pg.mdps.forest()).v.round(3))
        [26.244 29.484 33.484]
    """
    return _as_accelerator(True)


def on_accelerator() -> bool:
    """Tell whether to write programs for a GPU or TPU."""
    return _as_accelerator.value or jax.default_backend() != "cpu"


def enabled(path: FastPath) -> bool:
    """Tell whether a fast path may be taken."""
    foreign = _FOR_CPUS if on_accelerator() else _FOR_ACCELERATORS
    return path not in _disabled.value and path not in foreign


def state() -> tuple[frozenset[FastPath], bool]:
    """Return all that decides which paths are taken."""
    return _disabled.value, on_accelerator()
