"""Transitions held as an (S, A, S) array."""

import jax.numpy as jnp
from jax import Array, lax

from pgjax.backend.fusion import einsum, lookup, matvec
from pgjax.backend.mixing import mix
from pgjax.backend.tuning import SCANNED_ROW
from pgjax.model.node import Node
from pgjax.model.transitions import Sampler


def picker(probabilities: Array) -> Sampler:
    """Return a function from rows and uniform numbers in (0, 1) to the entries that they select.

    It takes one array of indices for each axis but the last, and then the numbers.
    """
    cumulative, length = jnp.cumsum(probabilities, axis=-1), probabilities.shape[-1]

    def pick(*arguments: Array) -> Array:
        *row, chance = arguments
        if length == 1:
            return jnp.zeros(chance.shape, jnp.int32)
        level = chance * lookup(cumulative[..., -1], *row)
        if length <= SCANNED_ROW:
            rows = jnp.broadcast_to(lookup(cumulative, *row), (*level.shape, length))
            return (rows < level[..., None]).sum(-1, dtype=jnp.int32)

        def halve(i: Array, passed: Array) -> Array:
            further = jnp.minimum(passed + (longest >> i), length)
            return jnp.where(cumulative[*row, further - 1] < level, further, passed)

        longest, halvings = jnp.int32(1 << length.bit_length() - 1), jnp.int32(length.bit_length())
        return lax.fori_loop(jnp.int32(0), halvings, halve, jnp.zeros(level.shape, jnp.int32))

    return pick


class DenseChain(Node):
    """A `Chain` held as an (S, S) array."""

    probabilities: Array

    @property
    def size(self) -> int:
        return self.probabilities.size

    @property
    def states(self) -> int:
        return len(self.probabilities)

    def expect(self, v: Array) -> Array:
        return matvec("st,t->s", self.probabilities, v)

    def push(self, d: Array) -> Array:
        return matvec("s,st->t", d, self.probabilities)

    def drift(self, v: Array) -> Array:
        return (self.probabilities * (v[None, :] - v[:, None])).sum(-1)

    def matrix(self) -> Array:
        return self.probabilities


class Dense(Node):
    """`Transitions` held as an (S, A, S) array."""

    probabilities: Array

    @property
    def size(self) -> int:
        return self.probabilities.size

    def expect(self, v: Array) -> Array:
        return matvec("sat,t->sa", self.probabilities, v)

    def drift(self, v: Array) -> Array:
        return einsum("st,sat->sa", v[None, :] - v[:, None], self.probabilities)

    def variation(self, v: Array) -> Array:
        return einsum("st,sat->sa", abs(v[None, :] - v[:, None]), self.probabilities)

    @property
    def states(self) -> int:
        return self.probabilities.shape[-1]

    def arrivals(self, policy: Array, d: Array) -> Array:
        rows = self.probabilities.reshape(-1, len(d))
        return matvec("r,rt->t", (d[:, None] * policy).ravel(), rows)

    def under(self, policy: Array) -> DenseChain:
        return DenseChain(mix(policy, self.probabilities))

    def taking(self, actions: Array) -> DenseChain:
        return DenseChain(self.probabilities[jnp.arange(len(actions)), actions])

    def sampler(self) -> Sampler:
        return picker(self.probabilities)

    def dense(self) -> Array:
        return self.probabilities
