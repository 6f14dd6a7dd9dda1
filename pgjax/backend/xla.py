"""What we ask of XLA's compilers. It changes speed only, and differs between versions."""

import re
from typing import Any

import jax

from pgjax.backend.jaxprs import equations
from pgjax.backend.switch import FastPath, enabled

Options = dict[str, Any]

_LIBRARY, _WIDTH = "xla_cpu_experimental_ynn_fusion_type", "xla_cpu_prefer_vector_width"
_SKIPPED, _MERGING = "xla_disable_hlo_passes", "small-while-loop-hoisting"
_LEVEL = "xla_backend_optimization_level"
# A sum of up to this many terms may be added in any order, as those of a matrix product are.
_SHORT_SUM = 1024


def loop_options() -> Options:
    """Return the options for a run that takes about as long as compiling it."""
    return _products_only() | _if(FastPath.LIGHT_OPTIMISER, {_LEVEL: 2})


def call_options() -> Options:
    """Return the options for a call that takes far longer to compile than to run."""
    # A loop that is merged into one kernel runs faster, but is compiled on one core.
    return loop_options() | _if(FastPath.LIGHT_OPTIMISER, {_SKIPPED: _MERGING})


def model_options() -> Options:
    """Return the options for drawing a model. Its sums stay XLA's own, and so keep their order."""
    return _if(FastPath.LIGHT_OPTIMISER, {_LEVEL: 1})


def table_options() -> Options:
    """Return the options for passes over large tables, and for long loops."""
    return _products_only() | _if(FastPath.WIDE_VECTORS, {_WIDTH: 512})


def _products_only() -> Options:
    # The library that multiplies matrices would also take sums, and write their terms to memory.
    return _if(FastPath.PRODUCTS_ONLY, {_LIBRARY: "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"})


def tile_options() -> Options:
    """Return the options for a tile of a sweep."""
    # The barriers of `lanes` must outlive fusion. A later pass would then put small loops that
    # hold one into single kernels, whose emitter knows no barrier: both passes go.
    skipped = {_SKIPPED: f"cse_barrier_expander,{_MERGING}"}
    return table_options() | loop_options() | _if(FastPath.LATE_BARRIERS, skipped)


def fitted(options: Options, jaxpr: Any, lowered: jax.stages.Lowered) -> Options:
    """Add and drop the options that depend on the program."""
    options = dict(options)
    # LLVM can abort on a pair of narrow floats in a wide vector.
    if _WIDTH in options and set(re.findall(r"[<x]b?f(\d+)\w*>", lowered.as_text())) - {"64"}:
        del options[_WIDTH]
    # XLA makes a tree of each sum of over 32 terms: several kernels, with which nothing fuses.
    whole = enabled(FastPath.WHOLE_SUMS) and options != model_options()
    if whole and _longest_sum(jaxpr) <= _SHORT_SUM:
        options[_SKIPPED] = ",".join(
            [*options.get(_SKIPPED, "").split(), "tree_reduction_rewriter"]
        )
    return options


def _longest_sum(jaxpr: Any) -> int:
    sums = (eqn for eqn in equations(jaxpr) if eqn.primitive.name == "reduce_sum")
    sizes = ((eqn.invars[0].aval.size, eqn.outvars[0].aval.size) for eqn in sums)  # type: ignore[attr-defined]
    return max((terms // max(results, 1) for terms, results in sizes), default=0)


def gpu_options() -> Options:
    """Return the options for any program on a GPU."""
    options = {
        "xla_gpu_experimental_enable_fusion_autotuner": False,
        "xla_gpu_enable_triton_gemm": False,
        _SKIPPED: "triton-softmax-rewriter",
    }
    return _if(FastPath.NATIVE_KERNELS, options)


def _if(path: FastPath, options: Options) -> Options:
    return options if enabled(path) else {}
