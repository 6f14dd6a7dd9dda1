"""Maximises a separable concave function over each state's simplex.

At the maximum, slope(log p_a) = score_a - level for each action that is taken, with the level at
which the probabilities sum to 1. So two searches for the root of a monotone function are nested.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pgjax.model.arrays import epsilon, ratio
from pgjax.model.control import Control

# Logarithms below this count as `-inf`.
_LOWEST = -1e12
_MOST_ITERATIONS, _USUAL_ITERATIONS = 300, 16


def balance(slope: jax.tree_util.Partial, scores: Array, guess: Array, control: Control) -> Array:
    """Return log p. Scores are `-inf` at unavailable actions, and `guess` is near the result."""
    fixed, held, guess = lax.stop_gradient((slope, scores, guess))
    offered, zero = held > -jnp.inf, jnp.zeros_like(held)
    guess = jnp.clip(guess, _LOWEST / 2, 0)

    def logs(level: Array) -> Array:
        target = jnp.where(offered, held, 0) - level
        taken = offered & (target > fixed(zero + _LOWEST))

        def excess(log: Array) -> tuple[Array, Array]:
            value, rate = _with_rate(fixed, log)
            return jnp.where(
                abs(value - target) <= epsilon() * abs(target), 0, value - target
            ), rate

        low = jnp.where(taken & (target < fixed(zero)), _LOWEST, zero)
        log = _root(excess, low, zero, jnp.maximum(guess, low), 1.0, _geometric_middle, control)
        return jnp.where(taken, log, -jnp.inf)

    def deficit(level: Array) -> tuple[Array, Array]:
        total, weights = jnp.exp(log := logs(level)).sum(-1, keepdims=True), _weights(fixed, log)
        shortfall = jnp.where(abs(total - 1) <= 2 * epsilon(), 0, -jnp.log(total))
        return shortfall, weights.sum(-1, keepdims=True) / total

    # At the first level one action has probability 1; at the second none has more than 1 / A.
    low, high = (
        (held - fixed(zero + x)).max(-1, keepdims=True) for x in (0, -math.log(len(held[0])))
    )
    likeliest = jnp.where(offered, guess, -jnp.inf).argmax(-1, keepdims=True)
    start = jnp.clip(jnp.take_along_axis(held - fixed(guess), likeliest, -1), low, high)
    level = _root(deficit, low, high, start, high - low, lambda a, b: (a + b) / 2, control)
    log = logs(level)
    taken, weights = log > -jnp.inf, _weights(fixed, log)
    shares, finite = ratio(weights, weights.sum(-1, keepdims=True)), jnp.where(taken, log, 0)
    # What rounding leaves of the sum goes to the actions that are most sensitive to the level.
    missing = shares * (1 - jnp.exp(log).sum(-1, keepdims=True))
    log += jnp.log1p(jnp.maximum(ratio(missing, jnp.exp(log)), -1))
    # The derivative is that of one step of Newton's method.
    off = jnp.where(taken, scores, 0) - slope(finite)
    off -= lax.stop_gradient(off)
    off -= (shares * off).sum(-1, keepdims=True)
    return log + jnp.where(taken, ratio(off, _with_rate(fixed, finite)[1]), 0)


def _with_rate(function: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
    return jax.jvp(function, (x,), (jnp.ones_like(x),))


def _weights(slope: Callable[[Array], Array], log: Array) -> Array:
    """Return how fast each probability grows with its score."""
    return ratio(jnp.exp(log), _with_rate(slope, jnp.where(log > -jnp.inf, log, 0))[1])


def _geometric_middle(low: Array, high: Array) -> Array:
    """Return 1 - sqrt((1 - low) (1 - high)) for negative numbers, in which nothing cancels."""
    return (low + high - low * high) / (1 + jnp.sqrt((1 - low) * (1 - high)))


class _Bracket(NamedTuple):
    low: Array
    high: Array
    x: Array
    step: Array
    iterations: Array


def _root(
    function: Callable[[Array], tuple[Array, Array]],
    low: Array,
    high: Array,
    start: Array,
    unit: Array | float,
    middle: Callable[[Array, Array], Array],
    control: Control,
) -> Array:
    """Find where increasing functions are 0, by Newton's method, or bisection if that is slow."""

    def unsettled(last: _Bracket) -> Array:
        return last.step > 2 * epsilon() * (unit + abs(last.x))

    def iterate(last: _Bracket) -> _Bracket:
        value, rate = function(last.x)
        low, high = jnp.where(value < 0, last.x, last.low), jnp.where(value > 0, last.x, last.high)
        newton = jnp.where(value == 0, last.x, last.x - value / rate)
        brisk = (newton >= low) & (newton <= high) & (abs(newton - last.x) <= 0.75 * last.step)
        x = jnp.where(brisk & (rate < jnp.inf), newton, middle(low, high))
        x = jnp.where(unsettled(last) & (value != 0), x, last.x)
        return _Bracket(low, high, x, abs(x - last.x), last.iterations + 1)

    def going(last: _Bracket) -> Array:
        return unsettled(last).any() & (last.iterations < _MOST_ITERATIONS)

    first = _Bracket(low, high, start, 2 * (high - low), jnp.int32(0))
    end = control.repeat(going, iterate, first, _USUAL_ITERATIONS)
    return jnp.where(unsettled(end), jnp.nan, end.x)
