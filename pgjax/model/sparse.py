"""Transitions held as lists of successors.

Every row keeps its first few successors in a table of fixed width, which a product reads with
one gather per column. Longer rows spill the rest into a coordinate list, so time and memory
follow the number of transitions however uneven the rows are.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pgjax.model.arrays import namespace, on_device
from pgjax.model.dense import Dense, picker
from pgjax.model.node import Node
from pgjax.model.transitions import Sampler

# An entry of the table costs about as much as this many entries of a dense array.
GATHER_COST = 8
# A spilled entry costs about as much as this many entries of the table.
_SPILL_COST = 4
# Tables up to this width are read by straight-line code.
_UNROLLED = 16


def _gather(values: Array, indices: Array) -> Array:
    return values.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _fenced(x: Array) -> Array:
    """Return x, by a rounding that changes nothing but keeps the gathers before it in one loop.

    Without it, XLA on CPU hands the arithmetic before a reduction to a library, and writes each
    gathered column to memory first, which is ten times slower.
    """
    kind = jnp.finfo(x.dtype)
    return lax.reduce_precision(x, kind.nexp, kind.nmant)


class Sparse(Node):
    """`Transitions` as a table and a spill list.

    Attributes:
        successors: The table of next states, shaped (width, S, A).
        probabilities: Their probabilities; 0 pads a short row.
        spill_rows: The row s * A + a of each spilled entry, in ascending order.
        spill_successors: The next state of each spilled entry.
        spill_probabilities: The probability of each spilled entry.
    """

    successors: Array
    probabilities: Array
    spill_rows: Array
    spill_successors: Array
    spill_probabilities: Array

    @property
    def size(self) -> int:
        return self.probabilities.size + self.spill_probabilities.size

    def expect(self, v: Array) -> Array:
        return _fenced(self.average(v, relative=False))

    def drift(self, v: Array) -> Array:
        return _fenced(self.average(v, relative=True))

    def under(self, policy: Array) -> "SparseChain":
        return SparseChain(self, policy)

    def taking(self, actions: Array) -> "SparseChain":
        states, width = len(actions), self.successors.shape[-1]
        chosen = jnp.arange(states, dtype=jnp.int32) * width + actions

        def select(table: Array) -> Array:
            columns = table.reshape(len(table), -1)
            if len(table) > _UNROLLED:
                return columns[:, chosen, None]
            return jnp.stack([_gather(column, chosen) for column in columns])[..., None]

        origins = self.spill_rows // width
        taken = jnp.where(chosen[origins] == self.spill_rows, self.spill_probabilities, 0)
        rows = Sparse(
            select(self.successors), select(self.probabilities),
            origins, self.spill_successors, taken,
        )  # fmt: skip
        return SparseChain(rows, None)

    def sampler(self) -> Sampler:
        pick = picker(jnp.moveaxis(self.probabilities, 0, -1))
        masses = self.probabilities.sum(0)
        before = jnp.cumsum(self.spill_probabilities) - self.spill_probabilities

        def sample(states: Array, actions: Array, chance: Array) -> Array:
            if not self.spill_rows.size:
                return self.successors[pick(states, actions, chance), states, actions]
            mass = masses[states, actions]
            column = pick(states, actions, jnp.minimum(chance / mass, 1))
            listed = self.successors[column, states, actions]
            row = jnp.int32(states) * self.successors.shape[-1] + jnp.int32(actions)
            first = jnp.searchsorted(self.spill_rows, row, side="left")
            end = jnp.searchsorted(self.spill_rows, row, side="right")
            entry = jnp.searchsorted(before, before[first] + chance - mass) - 1
            spilled = self.spill_successors[jnp.clip(entry, first, end - 1)]
            return jnp.where((chance > mass) & (end > first), spilled, listed)

        return sample

    def dense(self) -> Array:
        states, actions = self.successors.shape[1:]
        return _summed(*self.entries(), states * actions, states).reshape(states, actions, states)

    def entries(self) -> tuple[Array, Array, Array]:
        """Return the row s * A + a, the successor and the probability of every stored entry."""
        width, states, actions = self.successors.shape
        rows = jnp.tile(jnp.arange(states * actions, dtype=jnp.int32), width)
        return (
            jnp.concatenate([rows, self.spill_rows]),
            jnp.concatenate([self.successors.ravel(), self.spill_successors]),
            jnp.concatenate([self.probabilities.ravel(), self.spill_probabilities]),
        )

    def average(self, v: Array, relative: bool) -> Array:
        """Average v(successor), or if `relative` v(successor) - v(state), over each row."""
        width, _, actions = self.successors.shape

        def column(j: Any) -> Array:
            there = _gather(v, self.successors[j])
            return self.probabilities[j] * (there - v[:, None] if relative else there)

        if width <= _UNROLLED:
            total = sum(map(column, range(1, width)), column(0))
        else:
            total = lax.fori_loop(1, width, lambda j, total: total + column(j), column(0))
        if not self.spill_rows.size:
            return total
        here = _gather(v, self.spill_rows // actions) if relative else 0
        rest = self.spill_probabilities * (_gather(v, self.spill_successors) - here)
        flat = total.ravel().at[self.spill_rows].add(rest, mode="promise_in_bounds")
        return flat.reshape(total.shape)


class SparseChain(Node):
    """A `Chain` that mixes sparse rows on the fly. Without a policy, each state has one row."""

    rows: Sparse
    policy: Array | None

    @property
    def size(self) -> int:
        return self.rows.size

    def expect(self, v: Array) -> Array:
        return self._mix(v, relative=False)

    def drift(self, v: Array) -> Array:
        return self._mix(v, relative=True)

    def push(self, d: Array) -> Array:
        rows, mass = self.rows, self._weights() * d[:, None]
        spilled = rows.spill_probabilities * mass.ravel()[rows.spill_rows]
        arrivals = jnp.zeros_like(d).at[rows.spill_successors].add(spilled)
        return arrivals.at[rows.successors].add(
            rows.probabilities * mass[None], mode="promise_in_bounds", wrap_negative_indices=False
        )

    def matrix(self) -> Array:
        weights = self._weights()
        states, actions = weights.shape
        rows, successors, probabilities = self.rows.entries()
        mixed = probabilities * weights.ravel()[rows]
        return _summed(rows // actions, successors, mixed, states, states)

    def _weights(self) -> Array:
        return jnp.ones(self.rows.successors.shape[1:]) if self.policy is None else self.policy

    def _mix(self, v: Array, relative: bool) -> Array:
        policy = self.policy
        if policy is None:
            return _fenced(self.rows.average(v, relative)[:, 0])

        def mixed(v: Array) -> Array:
            weighted = policy * self.rows.average(v, relative)
            if weighted.shape[1] > _UNROLLED:
                return _fenced(weighted).sum(-1)
            return sum((weighted[:, a] for a in range(1, weighted.shape[1])), weighted[:, 0])

        # A branch that is always taken keeps XLA from nesting one product's gathers in the next.
        return lax.cond(lax.optimization_barrier(np.True_), mixed, jnp.negative, v)


def _summed(rows: Any, columns: Any, values: Any, height: int, width: int) -> Any:
    """Return the matrix in which entries at the same place add up."""
    if namespace(rows, columns, values) is jnp:
        return jnp.zeros((height, width), values.dtype).at[rows, columns].add(values)
    places = np.asarray(rows, np.int64) * width + np.asarray(columns)
    return on_device(np.bincount(places, values, height * width).reshape(height, width))


def _dense_is_faster(states: int, entries_per_row: float) -> bool:
    return states <= 96 or GATHER_COST * entries_per_row >= states


def from_table(successors: Any, probabilities: Any) -> Dense | Sparse:
    """Store valid (S, A, B) successor lists in the form that is fastest for them."""
    states, actions, width = successors.shape
    xp = namespace(successors, probabilities)
    if xp is np and not probabilities.all():
        listed = np.flatnonzero(probabilities)
        entries = listed // width, successors.ravel()[listed], probabilities.ravel()[listed]
        return from_entries(*entries, states, actions)
    none = np.zeros(0)
    table = _on_device(
        xp.moveaxis(successors, -1, 0), xp.moveaxis(probabilities, -1, 0), none, none, none
    )
    return Dense(table.dense()) if _dense_is_faster(states, width) else table


def from_entries(
    rows: np.ndarray, successors: np.ndarray, probabilities: np.ndarray, states: int, actions: int
) -> Dense | Sparse:
    """Store valid concrete entries, given with their row s * A + a, in the fastest form."""
    height = states * actions
    if _dense_is_faster(states, len(rows) / height):
        matrix = _summed(rows, successors, probabilities, height, states)
        return Dense(on_device(np.asarray(matrix).reshape(states, actions, states)))
    if (rows[1:] < rows[:-1]).any():
        order = np.argsort(rows, kind="stable")
        rows, successors, probabilities = rows[order], successors[order], probabilities[order]
    lengths = np.bincount(rows, minlength=height)
    # A column pays for itself while enough rows reach it.
    reaching = height - np.cumsum(np.bincount(lengths))
    width = max(1, int((_SPILL_COST * reaching >= height).sum()))
    starts, long = np.cumsum(lengths) - lengths, np.flatnonzero(lengths > width)
    excess = lengths[long] - width
    spilled = np.repeat(starts[long] + lengths[long] - np.cumsum(excess), excess)
    spilled += np.arange(len(spilled))

    def table(values: np.ndarray) -> np.ndarray:
        columns = np.empty((width, height), values.dtype)
        for j, column in enumerate(columns):
            values[j:].take(starts, mode="clip", out=column)
            column[lengths <= j] = 0
        return columns.reshape(width, states, actions)

    return _on_device(
        table(successors.astype(np.int32)), table(probabilities),
        rows[spilled], successors[spilled], probabilities[spilled],
    )  # fmt: skip


def _on_device(successors: Any, probabilities: Any, rows: Any, to: Any, spilled: Any) -> Sparse:
    return Sparse(
        on_device(successors, np.int32), on_device(probabilities),
        on_device(rows, np.int32), on_device(to, np.int32), on_device(spilled),
    )  # fmt: skip
