"""A `vmap` that keeps the batch as the last axis of every array.

Five states cannot fill a vector register, but five states in each of 64 runs can, if the run is
the fastest axis. `jax.vmap` moves the batch to the front whenever shapes differ, and XLA keeps
that layout on CPUs. So this module replays a function's jaxpr itself: a batched value is one
with an extra trailing axis of *lanes*, and short sums become straight-line code. Any operation
without a rule here goes through `jax.vmap`, so the rules only ever change speed.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate, chain
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal

from pgjax.backend import jaxprs
from pgjax.backend.mixing import as_product
from pgjax.backend.primitives import anywhere_p
from pgjax.backend.switch import FastPath, enabled, on_accelerator

# Longer products go through `jax.vmap`.
_LONGEST = 64

ELEMENTWISE = frozenset(
    """abs add add_any and clamp convert_element_type copy div eq exp expm1 floor ge gt integer_pow
    is_finite le log log1p logistic lt max min mul ne neg not or pow rem rsqrt select_n shift_left
    shift_right_arithmetic shift_right_logical sign sqrt square stop_gradient sub tanh
    xor""".split()  # noqa: SIM905
)
REDUCERS: dict[str, Callable[[Array, Array], Array]] = {
    "reduce_sum": lax.add,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_or": lax.bitwise_or,
    "reduce_and": lax.bitwise_and,
}


def across_lanes(
    function: Callable[..., Any], *arguments: Any, batched: Sequence[bool] = ()
) -> Any:
    """Map a function over the leading axis of all leaves, or of those that `batched` marks."""
    leaves, structure = jax.tree.flatten(arguments)
    flags = list(batched) or [True] * len(leaves)
    values = [jnp.moveaxis(x, 0, -1) if flag else x for x, flag in zip(leaves, flags, strict=True)]
    types = [
        jax.ShapeDtypeStruct(x.shape[flag:], x.dtype) for x, flag in zip(leaves, flags, strict=True)
    ]
    trace = jax.make_jaxpr(function, return_shape=True)
    jaxpr, shapes = trace(*jax.tree.unflatten(structure, types))
    replay = _Replay(values[flags.index(True)].shape[-1])
    results = replay.run(jaxpr, values, [True] * len(jaxpr.out_avals))
    return jax.tree.unflatten(jax.tree.structure(shapes), [jnp.moveaxis(x, -1, 0) for x in results])


def _body(eqn: JaxprEqn) -> tuple[Any, list[int]] | None:
    """If an equation only calls a jaxpr, return it and the positions of its operands."""
    positions = list(range(len(eqn.invars)))
    match eqn.primitive.name:
        case "jit":
            return eqn.params["jaxpr"], positions
        case "mix":
            return jax.make_jaxpr(as_product)(*(x.aval for x in eqn.invars)), positions
        case "custom_jvp_call":
            return eqn.params["call_jaxpr"], positions
        case "cond" if platforms := eqn.params.get("branches_platforms"):
            # Both branches of `fusion.matvec` are one product, which the rules here replace.
            branches = eqn.params["branches"]
            if all(_is_one_product(branch.jaxpr) for branch in branches):
                return branches[platforms.index(None)], positions[1:]
        case "custom_linear_solve":
            matvec, vecmat, solve, _ = lengths = eqn.params["const_lengths"]
            own = positions[matvec + vecmat :][:solve]
            return eqn.params["jaxprs"].solve, own + positions[sum(lengths) :]
    return None


def _is_one_product(jaxpr: Any) -> bool:
    return [eqn.primitive.name for eqn in jaxpr.eqns] == ["dot_general"]


def _spread(closed: Any, flags: Sequence[bool]) -> list[bool]:
    """Tell which results of a jaxpr are batched, given which of its arguments are."""
    batched = {var for var, flag in zip(closed.jaxpr.invars, flags, strict=True) if flag}

    def read(atoms: Any) -> list[bool]:
        return [not isinstance(atom, Literal) and atom in batched for atom in atoms]

    for eqn in closed.jaxpr.eqns:
        results = _results_batched(eqn, read(eqn.invars))
        batched.update(var for var, flag in zip(eqn.outvars, results, strict=True) if flag)
    return read(closed.jaxpr.outvars)


def _results_batched(eqn: JaxprEqn, flags: list[bool]) -> list[bool]:
    if not any(flags) or eqn.primitive is anywhere_p:
        return [False] * len(eqn.outvars)
    if called := _body(eqn):
        return _spread(called[0], [flags[i] for i in called[1]])
    if eqn.primitive.name == "cond" and not flags[0] and not eqn.params.get("branches_platforms"):
        branches = (_spread(branch, flags[1:]) for branch in eqn.params["branches"])
        return list(map(any, zip(*branches, strict=True)))
    if eqn.primitive.name in ("while", "scan"):
        body, taken, carried = jaxprs.loop_parts(eqn)
        inner = flags[taken]
        while True:
            results, before = _spread(body, inner), inner[carried]
            inner[carried] = map(max, before, results)
            if inner[carried] == before:
                break
        if eqn.primitive.name == "scan":
            return before + results[len(before) :]
        if not _spread(eqn.params["cond_jaxpr"], flags[: taken.start] + before)[0]:
            return before
    return [True] * len(eqn.outvars)


class _Replay:
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.costly: dict[int, Array] = {}

    def _mark(self, x: Any) -> Any:
        """Note an unrolled sum, which XLA would compute again in every operation that reads it."""
        if x is not None:
            self.costly[id(x)] = x
        return x

    def run(self, closed: Any, arguments: Sequence[Any], widen: Sequence[bool] = ()) -> list[Array]:
        """Evaluate a jaxpr, and give lanes to those results that `widen` marks."""
        jaxpr, known = closed.jaxpr, jaxprs.Values(closed, arguments)
        atoms = chain(jaxpr.outvars, *(eqn.invars for eqn in jaxpr.eqns))
        readers = Counter(atom for atom in atoms if not isinstance(atom, Literal))
        for eqn in jaxpr.eqns:
            fused = False
            for atom, x in zip(eqn.invars, known.read(eqn.invars), strict=True):
                if id(x) not in self.costly:
                    continue
                alike = (
                    eqn.primitive.name in ELEMENTWISE and x.shape[:-1] == eqn.outvars[0].aval.shape
                )
                if alike and readers[atom] == 1:
                    fused = True
                elif known[atom] is x and enabled(FastPath.LATE_BARRIERS):
                    known[atom] = lax.optimization_barrier(x)
            results = self._equation(eqn, known.read(eqn.invars))
            known.write(eqn.outvars, map(self._mark, results) if fused else results)
        return self._widen(known.read(jaxpr.outvars), jaxpr.outvars, widen)

    def _widen(self, values: Sequence[Any], atoms: Any, wanted: Sequence[bool]) -> list[Array]:
        results = list(values)
        for i, flag in enumerate(wanted):
            if flag and jnp.ndim(values[i]) == len(shape := atoms[i].aval.shape):
                results[i] = lax.broadcast_in_dim(
                    values[i], (*shape, self.lanes), range(len(shape))
                )
        return results

    def _equation(self, eqn: JaxprEqn, values: list[Any]) -> Sequence[Array]:
        name, parameters = eqn.primitive.name, eqn.params
        shapes = [atom.aval.shape for atom in eqn.invars]  # type: ignore[attr-defined]
        flags = [jnp.ndim(x) > len(shape) for x, shape in zip(values, shapes, strict=True)]
        bind = partial(jaxprs.bind, eqn)
        if not any(flags):
            return bind(*values)
        if eqn.primitive is anywhere_p:
            return bind(values[0].any())
        if called := _body(eqn):
            return self.run(called[0], [values[i] for i in called[1]])
        if name == "cond" and not flags[0] and not parameters.get("branches_platforms"):
            widen = _results_batched(eqn, flags)
            run = [partial(self.run, branch, widen=widen) for branch in parameters["branches"]]
            return lax.switch(values[0], run, values[1:])
        if name in ("while", "scan"):
            return self._loop(eqn, values, _results_batched(eqn, flags))
        if len(eqn.outvars) == 1 and (result := self._array(eqn, values, flags, bind)) is not None:
            return [result]
        return jax.vmap(bind, [-1 if flag else None for flag in flags], -1)(*values)

    def _array(
        self, eqn: JaxprEqn, values: list[Any], flags: list[bool], bind: Any
    ) -> Array | None:
        """Apply the rule for an operation with one result, if there is one."""
        name, parameters, x = eqn.primitive.name, eqn.params, values[0]
        shape = (*eqn.outvars[0].aval.shape, self.lanes)  # type: ignore[attr-defined]
        last = len(shape) - 1
        if name in ELEMENTWISE:
            axes = (
                [*range(jnp.ndim(v) - f), *[last] * f] for v, f in zip(values, flags, strict=True)
            )
            return bind(
                *(lax.broadcast_in_dim(v, shape, a) for v, a in zip(values, axes, strict=True))
            )[0]
        if name == "broadcast_in_dim":
            return lax.broadcast_in_dim(x, shape, (*parameters["broadcast_dimensions"], last))
        if name == "reshape" and parameters["dimensions"] is None:
            return x.reshape(shape)
        if name == "concatenate":
            parts = self._widen(values, eqn.invars, [True] * len(values))
            return lax.concatenate(parts, parameters["dimension"])
        if name in REDUCERS and len(parameters["axes"]) == 1:
            [axis] = parameters["axes"]
            if 0 < x.shape[axis] <= (_unrolled() if last else 32):
                terms = (lax.index_in_dim(x, i, axis, False) for i in range(x.shape[axis]))
                return self._mark(_combined(REDUCERS[name], list(terms)))
        if name == "cumsum" and not parameters["reverse"] and 0 < x.shape[parameters["axis"]] <= 16:
            slices = jnp.split(x, x.shape[axis := parameters["axis"]], axis)
            return lax.concatenate(list(accumulate(slices, lax.add)), axis)
        if name == "dot_general" and x.dtype == values[1].dtype == eqn.outvars[0].aval.dtype:  # type: ignore[attr-defined]
            return self._mark(_product(values, flags, parameters, shape))
        return None

    def _loop(self, eqn: JaxprEqn, values: list[Any], batched: list[bool]) -> Sequence[Array]:
        body, taken, carried = jaxprs.loop_parts(eqn)
        inner = values[taken]
        count = len(inner[carried])
        start = self._widen(inner[carried], eqn.outvars, batched[:count])

        def advance(carry: list[Array], sliced: Any = ()) -> tuple[list[Array], list[Array]]:
            results = self.run(body, [*inner[: carried.start], *carry, *sliced], batched)
            return results[:count], results[count:]

        if eqn.primitive.name == "scan":
            scan = jaxprs.hoisting_scan if on_accelerator() else lax.scan
            end, stacked = scan(advance, start, inner[carried.stop :], **jaxprs.scan_options(eqn))
            return end + stacked

        def going(carry: list[Array]) -> Array:
            return self.run(eqn.params["cond_jaxpr"], [*values[: taken.start], *carry])[0]

        def guarded(carry: list[Array]) -> list[Array]:
            after, on = advance(carry)[0], going(carry)
            if jnp.ndim(on) == 0:
                return after
            keep = (jnp.broadcast_to(on, x.shape) for x in after)
            return list(map(lax.select, keep, after, carry))

        return lax.while_loop(lambda carry: jnp.any(going(carry)), guarded, start)


def _product(
    operands: list[Array], flags: list[bool], parameters: dict[str, Any], shape: tuple[int, ...]
) -> Array | None:
    """Multiply by a matrix that the lanes share with one matrix product, else term by term."""
    contracted, paired = parameters["dimension_numbers"]
    if len(contracted[0]) != 1:
        return None
    length, lane = operands[0].shape[contracted[0][0]], len(shape) - 1
    # For each operand, the axis of the result that each of its axes becomes.
    places, following = [], len(paired[0])
    for x, flag, [summed], pairs in zip(operands, flags, contracted, paired, strict=True):
        free = [axis for axis in range(x.ndim - flag) if axis != summed and axis not in pairs]
        place = {axis: i for i, axis in enumerate(pairs)}
        place |= {axis: following + i for i, axis in enumerate(free)}
        places.append(place | ({x.ndim - 1: lane} if flag else {}))
        following += len(free)
    shared = not all(flags) and operands[flags.index(False)].size > length
    if shared and not paired[0] and length > 24:
        order = (0, 1) if flags[1] else (1, 0)
        numbers: Any = (tuple(contracted[i] for i in order), ((), ()))
        left, right = (operands[i] for i in order)
        result = lax.dot_general(left, right, numbers, precision=parameters["precision"])
        axes = [places[i][axis] for i in order for axis in sorted(places[i])]
        return jnp.moveaxis(result, range(len(axes)), axes)
    if not 0 < length <= _LONGEST:
        return None

    def factor(side: int, k: int) -> Array:
        place = places[side]
        axes = sorted(place, key=place.__getitem__)
        [summed] = contracted[side]
        x = lax.index_in_dim(operands[side], k, summed, False)
        x = lax.transpose(x, [axis - (axis > summed) for axis in axes])
        return lax.broadcast_in_dim(x, shape, sorted(place.values()))

    def spread(side: int) -> Array:
        place = {contracted[side][0]: 0} | {axis: i + 1 for axis, i in places[side].items()}
        x = lax.transpose(operands[side], sorted(place, key=place.__getitem__))
        return lax.broadcast_in_dim(x, (length, *shape), sorted(place.values()))

    if length > _unrolled():
        return lax.mul(spread(0), spread(1)).sum(0)
    return _combined(lax.add, [lax.mul(factor(0, k), factor(1, k)) for k in range(length)])


def _combined(combine: Callable[[Array, Array], Array], terms: list[Array]) -> Array:
    """Reduce in several chains, so that an operation need not wait for the one before."""
    chains = 1 if on_accelerator() else min(max(len(terms) // 4, 1), 4)
    return reduce(combine, (reduce(combine, terms[i::chains]) for i in range(chains)))


def _unrolled() -> int:
    """Return the length up to which a sum becomes straight-line code."""
    return 8 if on_accelerator() else _LONGEST
