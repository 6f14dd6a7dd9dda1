"""Block elimination for (I - gamma P) x = b, without pivoting and without subtraction.

A system is given by its `flows` gamma P and its `slack`, the row sums 1 - gamma of I - gamma P.
As in Grassmann, Taksar and Heyman's algorithm, each pivot is the slack plus the flow that leaves
the state, so the diagonal of P is never read and every operation adds non-negative numbers.
Every entry of x therefore keeps its relative accuracy, however near 1 the discount is.

LAPACK is not used: it subtracts, and jax 0.10 can deadlock on a batch of its calls.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from pgjax.backend.batching import LANE_STATES, lanewise
from pgjax.model.arrays import Scalar, einsum, matvec


class Block(NamedTuple):
    """One block of pivots of the factorisation."""

    inverse: Array  # of the pivot block
    exits: Array  # the inverse times the flows from the block to later states
    entries: Array  # the flows from later states into the block


Factors = list[Block]


def factorise(chain: Array, discount: Array, slack: Array, whole: bool = False) -> Factors:
    """Factorise the system whose flows are `discount * chain`.

    With `whole` there is one block, which takes three times the arithmetic but compiles quickly.
    """
    function = partial(_factorise, size=len(chain) if whole else _block_size(len(chain)))
    return (lanewise(function) if len(chain) <= LANE_STATES else function)(chain, discount, slack)


def blank(states: int) -> Factors:
    """Return zeros in the shape of the factors."""
    size = _block_size(states)
    sides = ((min(size, left), max(left - size, 0)) for left in range(states, 0, -size))
    return [Block(jnp.zeros((k, k)), jnp.zeros((k, n)), jnp.zeros((n, k))) for k, n in sides]


def substitute(factors: Factors, b: Array, transposed: bool) -> Array:
    """Solve the factorised system, or its transpose."""
    solve = _backward if transposed else _forward
    return (lanewise(solve) if len(b) <= LANE_STATES else solve)(factors, b)


def _product(a: Array, b: Array) -> Array:
    return matvec("ik,k->i", a, b) if b.ndim == 1 else einsum("ik,kj->ij", a, b)


def _block_size(states: int) -> int:
    if states <= 6:
        return 1
    if states <= LANE_STATES:
        blocks = -(-states // (4 if states <= 24 else 13))
        return -(-states // blocks)
    if states <= 96:
        return 16
    # Each block is compiled separately, so a few large ones serve best.
    blocks, multiple = (3, 8) if states <= 256 else (5, 16)
    return multiple * -(-states // (blocks * multiple))


def _factorise(rest: Array, scale: Scalar, slack: Array, size: int) -> Factors:
    factors = []
    while len(rest):
        k = min(size, len(rest))
        leaving, entries = scale * rest[:k, k:], scale * rest[k:, :k]
        inverse = _invert(scale * rest[:k, :k], slack[:k] + leaving.sum(1))
        exits = _product(inverse, leaving)
        factors.append(Block(inverse, exits, entries))
        slack = slack[k:] + _product(entries, _product(inverse, slack[:k]))
        rest, scale = scale * rest[k:, k:] + _product(entries, exits), 1.0
    return factors


def _forward(factors: Factors, b: Array) -> Array:
    (inverse, exits, entries), later = factors[0], factors[1:]
    head = _product(inverse, b[: len(inverse)])
    if not later:
        return head
    tail = _forward(later, b[len(inverse) :] + _product(entries, head))
    return jnp.concatenate([head + _product(exits, tail), tail])


def _backward(factors: Factors, b: Array) -> Array:
    (inverse, exits, entries), later = factors[0], factors[1:]
    head = b[: len(inverse)]
    if not later:
        return _product(inverse.T, head)
    tail = _backward(later, b[len(inverse) :] + _product(exits.T, head))
    head = head + _product(entries.T, tail)
    return jnp.concatenate([_product(inverse.T, head), tail])


def _invert(flows: Array, slack: Array) -> Array:
    if len(flows) == 1:
        return 1 / slack[None]
    if len(flows) <= 16:
        return lanewise(_gauss_jordan)(flows, slack)
    size = 8 if len(flows) <= 64 else 16 if len(flows) <= 256 else 64
    return _block_gauss_jordan(flows, slack, size)


def _gauss_jordan(flows: Array, slack: Array) -> Array:
    """Invert a small matrix. Column j turns into a column of the inverse at pivot j."""
    n = len(flows)
    index = jnp.arange(n + 1)

    def pivot(j: Array, work: Array) -> Array:
        row = lax.dynamic_index_in_dim(work, j, 0, allow_negative_indices=False)
        column = lax.dynamic_index_in_dim(work, j, 1, allow_negative_indices=False)
        here = (index == j)[None]
        row = jnp.where(here, 1, row) / jnp.where(index > j, row[0], 0).sum()
        return jnp.where(here.T[:n], row, jnp.where(here, 0, work) + column * row)

    return lax.fori_loop(0, n, pivot, jnp.concatenate([flows, slack[:, None]], axis=1))[:, :n]


def _block_gauss_jordan(flows: Array, slack: Array, size: int) -> Array:
    """Invert one matrix as `_gauss_jordan` does, but `size` pivots at a time."""
    n, padding = len(flows), -len(flows) % size
    slack = jnp.pad(slack, (0, padding), constant_values=1)
    block_of = jnp.arange(n + padding + 1)[None] // size

    def pivot(j: Array, work: Array) -> Array:
        rows = lax.dynamic_slice_in_dim(work, j * size, size, axis=0)
        columns = lax.dynamic_slice_in_dim(work, j * size, size, axis=1)
        inverse = _invert(
            lax.dynamic_slice_in_dim(rows, j * size, size, axis=1),
            jnp.where(block_of > j, rows, 0).sum(1),
        )
        identity = jnp.tile(jnp.eye(size), (1, len(work) // size + 1))[:, : len(work) + 1]
        rows = _product(inverse, jnp.where(block_of == j, identity, rows))
        others = jnp.where(block_of == j, 0, work) + _product(columns, rows)
        return jnp.where(block_of.T[:-1] == j, jnp.tile(rows, (len(work) // size, 1)), others)

    work = jnp.concatenate([jnp.pad(flows, (0, padding)), slack[:, None]], axis=1)
    return lax.fori_loop(0, len(work) // size, pivot, work)[:n, :n]
