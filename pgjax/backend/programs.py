"""Compiled programs: never stale, bounded in number, and plain where tuning fails.

`jax.jit` knows a function by its identity, so it misses a change to a global that the function
reads. Here a call that involves users' code is traced anew, and known by what it computes.
"""

import dataclasses
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache, partial, wraps
from types import FunctionType
from typing import Any

import jax
from jax.extend.core import jaxpr_as_fun

from pgjax.backend import switch, xla
from pgjax.backend.digest import digest
from pgjax.backend.jaxprs import is_transformed

Tuner = Callable[[], xla.Options]

# Linux allows a process 65,530 memory mappings. A call's program holds a few hundred, and a
# tile's up to a thousand. Each cache hands out a list, which its first user fills.
_calls, _tiles = (lru_cache(size)(lambda *key: []) for size in (96, 32))

# The packages whose functions read nothing that changes, beyond what their closures hold.
_OURS, _UNCHANGING = ("pgjax.",), ("pgjax.", "optax.")


def clear() -> None:
    """Forget every compiled program."""
    _calls.cache_clear()
    _tiles.cache_clear()


def jit[T](function: Callable[..., T], tuner: Tuner = xla.call_options) -> Callable[..., T]:
    """`jax.jit` for positional pytrees, with static keywords. Only a call on its own is tuned."""

    @wraps(function)
    def call(*arguments: Any, **static: Hashable) -> T:
        return prepare(function, tuner, *arguments, **static)(*arguments)

    return call


def generator[T](function: Callable[..., T]) -> Callable[..., T]:
    """`jit` for what draws a model."""
    return jit(function, xla.model_options)


def prepare[T](
    function: Callable[..., T], tuner: Tuner, *arguments: Any, **static: Hashable
) -> Callable[..., T]:
    """Return the function, compiled for arguments like these."""
    if jax.config.values["jax_disable_jit"]:
        return partial(function, **static)
    leaves, structure = jax.tree.flatten(arguments)
    ours, alone = _is_from(structure, _OURS), not is_transformed()
    if ours and not alone:
        return _shared(function, **static)
    traced = trace(function, *arguments, **static)
    program, flat = traced.jaxpr, jaxpr_as_fun(traced.jaxpr)
    # A tracer that the code closes over becomes an extra argument or a constant.
    closed = len(program.in_avals) > len(leaves)
    if closed or any(isinstance(x, jax.core.Tracer) for x in program.consts):
        return jax.jit(partial(function, **static))
    kept = _calls(program if ours else digest(program), alone, switch.state())
    if not kept:
        tuner = xla.gpu_options if switch.on_accelerator() else tuner
        tuned = alone and jax.device_count() == 1
        kept.append((tuned and _tuned(flat, tuner(), *leaves)) or jax.jit(flat))
    [flat] = kept
    return lambda *arguments: jax.tree.unflatten(traced.out_tree, flat(*jax.tree.leaves(arguments)))


def trace(function: Callable[..., Any], *arguments: Any, **static: Hashable) -> jax.stages.Traced:
    """Trace a function as it is now. Without users' code in it, an earlier trace will do."""
    if _is_from(structure := jax.tree.structure(arguments), _OURS):
        return _shared(function, **static).trace(*arguments)
    if _is_from(structure, _UNCHANGING):
        return _recent(function, structure, **static).trace(*arguments)
    return jax.jit(partial(function, **static)).trace(*arguments)


def shapes(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return the shapes and types of a function's results."""
    return trace(function, *arguments).out_info


def identity(function: Callable[[Any], Any], argument: Any) -> Hashable:
    """Return something that changes whenever the traced function or its argument's shapes do."""
    leaves, structure = jax.tree.flatten(argument)
    settings = jax.enable_x64, jax.default_prng_impl, jax.threefry_partitionable
    types = *map(jax.typeof, leaves), *(setting.value for setting in settings)
    if _is_from(structure, _UNCHANGING):
        return structure, *types
    return structure, *types, digest(trace(function, argument).jaxpr)


def compile_tile(
    batched: Callable[[Any], Any],
    sequential: Callable[[Any], Any] | None,
    tile: Any,
    key: Hashable,
    device: Any,
) -> jax.stages.Compiled:
    """Compile a tile for a device, unless a program with the same key is at hand.

    Args:
        batched: Computes the tile.
        sequential: Does so one run at a time, if that is to be preferred on a CPU.
        tile: Their argument, on the device.
        key: What the program computes.
        device: Where it runs.
    """
    kept, program = _tiles(key, device, switch.state()), None
    if not kept and switch.on_accelerator():
        program = _tuned(batched, xla.gpu_options(), tile)
    elif not kept:
        options = xla.table_options() if sequential else xla.tile_options()
        program = _tuned(sequential or batched, options, tile)
        if program is None:
            with switch.disabled():
                program = jax.jit(partial(batched)).lower(tile).compile()
    if not kept:
        kept.append(program or jax.jit(partial(batched)).lower(tile).compile())
    return kept[0]


def _tuned(function: Callable[..., Any], options: xla.Options, *arguments: Any) -> Any:
    """Compile with options. Return None if there are none, or if that fails for any reason.

    An error that is the caller's own comes again on the plain path.
    """
    if not options:
        return None
    try:
        # JAX keeps a program for as long as its function lives, so each gets its own function.
        traced = jax.jit(partial(function)).trace(*arguments)
        lowered = traced.lower()
        return lowered.compile(xla.fitted(options, traced.jaxpr.jaxpr, lowered))
    except Exception:
        return None


@lru_cache(1024)
def _shared(function: Callable[..., Any], **static: Hashable) -> Any:
    return jax.jit(wraps(function)(partial(function, **static)))


@lru_cache(32)
def _recent(function: Callable[..., Any], structure: Any, **static: Hashable) -> Any:
    """`_shared` for one structure. A loop that makes new optimisers must not keep every trace."""
    return jax.jit(partial(function, **static))


@lru_cache(1024)
def _is_from(structure: Any, packages: tuple[str, ...]) -> bool:
    """Tell whether all classes and functions in a pytree's structure come from these packages."""
    kind, held = structure.node_data() or (None, None)
    waiting, seen = [kind, tuple(held or ()) if kind is dict else held], {}
    while waiting:
        value = waiting.pop()
        if not (_is_plain(value) or _module_of(value).startswith(packages)):
            return False
        if id(value) not in seen:
            seen[id(value)] = value
            waiting += _parts_of(value)
    return all(_is_from(child, packages) for child in structure.children())


def _is_plain(value: Any) -> bool:
    if isinstance(value, str | int | float | None | partial) or type(value) is tuple:
        return True
    return any(value is x for x in (tuple, list, dict, type(None)))


def _module_of(value: Any) -> str:
    if isinstance(value, FunctionType):
        return str(value.__globals__.get("__name__"))
    # An object that is neither a tuple nor a frozen record may change, whoever defined it.
    kind = value if isinstance(value, type) else type(value)
    frozen = isinstance(value, type | tuple) or kind.__module__.startswith(_OURS)
    return kind.__module__ if frozen else ""


def _parts_of(value: Any) -> list[Any]:
    if isinstance(value, partial):
        return [value.func, value.args, *value.keywords.values()]
    if isinstance(value, FunctionType):
        held = [value.__defaults__, *(value.__kwdefaults__ or {}).values()]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # The variable was never set.
                held.append(cell.cell_contents)
        return held
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return list(value) if isinstance(value, tuple) else []
