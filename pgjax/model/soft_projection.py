"""The projection onto the simplex with an entropy bonus.

It maximises weight H(p) - |p - point|^2 / 2. So p + weight log p = point - level, with the level
at which p sums to 1. That sum is convex and decreasing in the level, so from any level below the
root Newton's steps rise to it.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pgjax.model.arrays import epsilon
from pgjax.model.control import Control
from pgjax.model.policy import Policy
from pgjax.model.special import log_omega

_USUAL_ITERATIONS, _MOST_ITERATIONS = 6, 100


class _Newton(NamedTuple):
    log: Array
    level: Array  # the next one to try
    excess: Array  # of the sum over 1
    iterations: Array


def project_softly(
    point: Array, weight: Array, guess: Policy, available: Array, control: Control
) -> Array:
    """Return log p. The nearer `guess` is to it, the sooner it is found."""
    top = jnp.where(available, lax.stop_gradient(point), -jnp.inf).max(-1, keepdims=True)
    point = jnp.where(available, point - top, 0)
    log = _search(*lax.stop_gradient((point, weight, guess)), available, control)
    return _with_derivative(log, point, weight, available)


def _search(
    point: Array, weight: Array, guess: Policy, available: Array, control: Control
) -> Array:
    def iterate(last: _Newton) -> _Newton:
        log = log_omega((point - last.level) / weight - jnp.log(weight)) + jnp.log(weight)
        p = jnp.where(available, jnp.exp(log), 0)
        excess = p.sum(-1, keepdims=True) - 1
        level = last.level + excess / (p / (p + weight)).sum(-1, keepdims=True)
        return _Newton(log, level, excess, last.iterations + 1)

    def going(last: _Newton) -> Array:
        # What is rounded is log(p / weight).
        rounding = 4 * epsilon() * (2 + math.log(point.shape[-1]) + abs(jnp.log(weight)))
        return (abs(last.excess) > rounding).any() & (last.iterations < _MOST_ITERATIONS)

    # Tangents at the guess lie below each p, so the level at which they sum to 1 is too low.
    # So is -1, at which the best action alone has probability 1.
    missing = point - guess.probabilities - weight * guess.finite_log
    level = jnp.fmax(_mean_by_slope(missing, guess.probabilities, weight), -1)
    first = _Newton(point, level, jnp.full_like(level, jnp.inf), jnp.int32(0))
    return control.repeat(going, iterate, first, _USUAL_ITERATIONS).log


def _mean_by_slope(x: Array, p: Array, weight: Array) -> Array:
    """Average over actions, each by how fast its probability falls as the level rises."""
    slope = p * ((1 + weight) / (p + weight))
    return (slope * x).sum(-1, keepdims=True) / slope.sum(-1, keepdims=True)


@jax.custom_jvp
def _with_derivative(log: Array, point: Array, weight: Array, available: Array) -> Array:
    """Return the solution, with the derivative that its equation implies."""
    return log


@_with_derivative.defjvp
def _log_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    log, (_, _, weight, available) = _with_derivative(*primals), primals
    p, push = jnp.where(available, jnp.exp(log), 0), tangents[1] - tangents[2] * log
    return log, (push - _mean_by_slope(push, p, weight)) / (p + weight)
