"""Reading and replaying JAX's traced programs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import jax
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr


def this_scope() -> Callable[[], AbstractContextManager[Any]]:
    """Return a context manager that traces its block here, from whichever inner loop or branch.

    The block's results can then be kept, and used after that loop or branch has ended.
    """
    with core.take_current_trace() as trace:
        return partial(core.set_current_trace, trace)


def is_transformed() -> bool:
    """Tell whether the caller is inside `jit`, `vmap`, `grad` or their like."""
    here = core.get_opaque_trace_state()
    with jax.core.eval_context():
        return here != core.get_opaque_trace_state()


def depends_on(function: Callable[[Any], Any], argument: Any) -> tuple[bool, Any]:
    """Trace a function. Tell whether its result is computed from its argument, and its shapes."""
    program, shapes = jax.make_jaxpr(function, return_shape=True)(argument)
    _, used = dce_jaxpr(program.jaxpr, [True] * len(program.out_avals))
    return any(used[-len(jax.tree.leaves(argument)) :]), shapes


def equations(jaxpr: Any) -> Iterator[core.JaxprEqn]:
    """Yield every equation of a program, those of its loops, branches and calls included."""
    for eqn in jaxpr.eqns:
        yield eqn
        yield from inner_equations(eqn)


def inner_equations(eqn: core.JaxprEqn) -> Iterator[core.JaxprEqn]:
    """Yield the equations of the programs that an equation runs."""
    for jaxpr in core.jaxprs_in_params(eqn.params):
        yield from equations(jaxpr)


def bind(eqn: core.JaxprEqn, *operands: Any) -> Sequence[Any]:
    """Apply an equation to other operands."""
    with eqn.ctx.manager:
        result = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
    return result if eqn.primitive.multiple_results else [result]


class Values(dict[Any, Any]):
    """The value of each variable of a program that is being replayed."""

    def __init__(self, closed: Any, arguments: Sequence[Any]) -> None:
        self.write([*closed.jaxpr.constvars, *closed.jaxpr.invars], [*closed.consts, *arguments])

    def read(self, atoms: Any) -> list[Any]:
        """Return the values of some variables and literals."""
        return [atom.val if isinstance(atom, core.Literal) else self[atom] for atom in atoms]

    def write(self, variables: Any, values: Any) -> None:
        """Assign values to variables."""
        self.update(zip(variables, values, strict=True))


def loop_parts(eqn: core.JaxprEqn) -> tuple[Any, slice, slice]:
    """Return a loop's body, the operands that it takes, and which of those it carries."""
    if eqn.primitive.name == "while":
        taken = slice(eqn.params["cond_nconsts"], None)
        return eqn.params["body_jaxpr"], taken, slice(eqn.params["body_nconsts"], None)
    # A scan slices or stacks whatever has one more axis outside than inside.
    body = eqn.params["jaxpr"]
    whole = sum(x.aval.ndim == y.ndim for x, y in zip(eqn.invars, body.in_avals, strict=True))  # type: ignore[attr-defined]
    carried = sum(x.aval.ndim == y.ndim for x, y in zip(eqn.outvars, body.out_avals, strict=True))  # type: ignore[attr-defined]
    return body, slice(None), slice(whole - carried, whole)


def scan_options(eqn: core.JaxprEqn) -> dict[str, Any]:
    """Return the options with which `lax.scan` repeats a scan."""
    return {name: eqn.params[name] for name in ("length", "reverse", "unroll")}
