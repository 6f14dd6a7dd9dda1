"""What we ask of XLA's CPU compiler. It changes speed only, and differs between versions."""

import math
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import get_opaque_trace_state, jaxprs_in_params

from pgjax.backend.lanes import ELEMENTWISE, REDUCERS

T = TypeVar("T")

_LIBRARY = "xla_cpu_experimental_ynn_fusion_type"
# The library that multiplies matrices would also take sums, and write their terms to memory.
_TABLES = {"xla_cpu_prefer_vector_width": 512, _LIBRARY: "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
# Higher levels take longer to compile. In a tile, they also vectorise the wrong axis.
_LOOPS = _TABLES | {"xla_backend_optimization_level": 1}
_OPTIONS: dict[str, dict[str, Any]] = {
    "tables": _TABLES,
    # Keep the barriers of `lanes` until after fusion, and each tile on its own core.
    "tile": _LOOPS | {"xla_disable_hlo_passes": "cse_barrier_expander,cpu-parallel-task-assigner"},
    # A kernel cannot call the library, so it is left with the convolutions, which never occur.
    "kernel": _LOOPS | {_LIBRARY: "LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"},
}

# The operations that XLA can write into one kernel; it cannot sort, scatter or call back there.
_SIMPLE = frozenset(
    """argmax argmin broadcast_in_dim concatenate cond cumsum custom_jvp_call custom_linear_solve
    custom_vmap_call dot_general dynamic_slice dynamic_update_slice empty2 erf_inv gather iota jit
    pad platform_index random_bits random_fold_in random_seed random_split random_wrap reshape rev
    scan shift_right_logical slice split squeeze stack tile transpose unstack while
    """.split()  # noqa: SIM905
).union(ELEMENTWISE, REDUCERS)
# Products with more terms than this are faster in the library.
_LARGEST_PRODUCT = 2**17
_KNOWN = WeakKeyDictionary[Any, bool]()


@cache
def options(device: Any, program: str) -> dict[str, Any] | None:
    """Return the options for a sweep's "tile", one "kernel", or passes over large "tables".

    A compiler that does not know one of them gets none.
    """
    if device.platform != "cpu":
        return None
    try:
        jax.jit(lambda x: x).lower(jax.device_put(np.True_, device)).compile(_OPTIONS[program])
    except jax.errors.JaxRuntimeError:
        return None
    return _OPTIONS[program]


def jit(function: Callable[..., T]) -> Callable[..., T]:
    """`jax.jit`, but a small program that is called on its own becomes a single kernel.

    Otherwise a CPU spends most of each step on starting its many operations. Inside a
    transformation, the program belongs to the caller and is left alone.
    """
    plain = jax.jit(function)
    kernel = cache(lambda: _kernel(plain, jax.local_devices()[0]))

    @wraps(function)
    def call(*arguments: Any) -> T:
        small = _is_alone() and _is_small(plain.trace(*arguments).jaxpr)
        return (kernel() if small else plain)(*arguments)

    return call


def compile_tile(function: Callable[[Any], Any], tile: Any, device: Any) -> jax.stages.Compiled:
    """Compile a tile of a sweep, given its shapes."""
    # JAX keeps a program for as long as its function lives, so each gets a function of its own.
    return jax.jit(partial(function)).lower(tile).compile(options(device, "tile"))


def compile_kernel(
    function: Callable[[Any], Any], tile: Any, device: Any
) -> jax.stages.Compiled | None:
    """Compile a tile as a single kernel, if it is small enough for that."""
    plain = jax.jit(partial(function))
    if device.platform != "cpu" or not _is_small(plain.trace(tile).jaxpr):
        return None
    return _kernel(plain, device).lower(tile).compile()


def _kernel(function: Callable[..., T], device: Any) -> Any:
    def reading_everything(*arguments: Any) -> tuple[T, Any]:
        # XLA aborts on a kernel that has no use for one of its arguments.
        return function(*arguments), sum(map(_first, jax.tree.leaves(arguments)), np.float32(0))

    def tagged(*arguments: Any) -> T:
        results = jax.jit(reading_everything)(*arguments)
        results = set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")
        return lax.optimization_barrier(results)[0]

    chosen = options(device, "kernel")
    # From jax 0.12 on, XLA merges small operations itself.
    merged = chosen is not None and jax.__version_info__ < (0, 12)
    return jax.jit(tagged if merged else function, compiler_options=chosen)


def _first(x: jax.Array) -> jax.Array:
    if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
        x = jax.random.key_data(x)
    return x.ravel()[0].real.astype(np.float32)


def _is_alone() -> bool:
    """Tell whether a call made now is compiled by itself, for one CPU device."""
    one_cpu = jax.default_backend() == "cpu" and jax.device_count() == 1
    if not one_cpu or jax.config.values["jax_disable_jit"]:
        return False
    here = get_opaque_trace_state()
    with jax.core.eval_context():
        return here == get_opaque_trace_state()


def _is_small(program: Any) -> bool:
    if program not in _KNOWN:
        sizes = (x.size for x in program.in_avals)
        _KNOWN[program] = all(sizes) and all(map(_fits, program.jaxpr.eqns))
    return _KNOWN[program]


def _fits(eqn: Any) -> bool:
    if eqn.primitive.name == "dot_general":
        left, right, result = (x.aval for x in (*eqn.invars, *eqn.outvars))
        length = math.prod(left.shape[axis] for axis in eqn.params["dimension_numbers"][0][0])
        usual = left.dtype == right.dtype == result.dtype and result.dtype.itemsize >= 4
        return usual and length * result.size <= _LARGEST_PRODUCT
    inner = (eqn for jaxpr in jaxprs_in_params(eqn.params) for eqn in jaxpr.eqns)
    return eqn.primitive.name in _SIMPLE and all(map(_fits, inner))
