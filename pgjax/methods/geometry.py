"""Proximal steps on the simplex, safe for step sizes up to infinity.

Each maximises <Q, p> + tau bonus(p) - D(p, pi) / eta over p, in every state. With entropy, the
first two terms are <A, p> - tau KL(p || pi), up to a constant.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from pgjax.evaluation.iterate import Iterate
from pgjax.model.arrays import epsilon, float_type
from pgjax.model.node import Node
from pgjax.model.policy import Policy, project
from pgjax.model.soft_projection import project_softly
from pgjax.regularisers.convex import ConvexBonus


class Geometry(Node, ABC):
    """A divergence D between policies. Subclasses define `logits`."""

    @abstractmethod
    def logits(self, at: Iterate, advantage: Array, eta: Array) -> Array:
        """Return the logits of the policy after a step of size `eta`."""


class KL(Geometry):
    """D is the KL divergence: log pi' = log pi + eta A / (1 + eta tau), up to a constant."""

    def logits(self, at: Iterate, advantage: Array, eta: Array) -> Array:
        infinite, eta = eta >= infinite_step(), jnp.minimum(eta, infinite_step())
        rate = eta / (1 + eta * at.temperature)

        def leap(at: Iterate) -> Array:
            # An infinite step must be able to revive an action, however unlikely it has become.
            floored = jnp.maximum(at.log_policy, -1e4)
            lift = jnp.where(infinite, at.temperature * (at.distribution.finite_log - floored), 0)
            move = _from_the_best(at, advantage + lift, rate)
            return jnp.where(infinite, floored, at.log_policy) + move

        plain = at.rarely(_is_huge(eta), leap, lambda: at.log_policy + rate * advantage)
        log = jnp.where(infinite, jnp.maximum(at.log_policy, -1e4), at.log_policy)
        return _unless_convex(at, advantage, eta, jnp.positive, log, plain)


class Euclidean(Geometry):
    """D is half the squared distance. Without entropy, pi' is the projection of pi + eta A."""

    def logits(self, at: Iterate, advantage: Array, eta: Array) -> Array:
        eta = jnp.minimum(eta, infinite_step())
        centred_q = advantage + at.temperature * at.distribution.finite_log
        point, weight = at.policy + scaled(at, centred_q, eta), eta * at.temperature
        sharp = Policy.of(project(point, at.available)).log

        if isinstance(at.bonus, ConvexBonus):
            return _unless_convex(at, advantage, eta, jnp.exp, at.log_policy, sharp)

        def smooth(at: Iterate) -> Array:
            given = point, jnp.where(weight > 0, weight, 1), at.distribution
            return jnp.where(weight > 0, project_softly(*given, at.available, at.control), sharp)

        return at.rarely(weight > 0, smooth, lambda: sharp)


def _unless_convex(
    at: Iterate,
    advantage: Array,
    eta: Array,
    mirror: Callable[[Array], Array],
    log: Array,
    plain: Array,
) -> Array:
    """Return `plain`, or solve for the step if the regulariser gives it no closed form."""
    if not isinstance(bonus := at.bonus, ConvexBonus):
        return plain
    q = jnp.where(at.available, at.centred_q + (advantage - at.advantage), -jnp.inf)
    return jnp.where(bonus.active, bonus.proximal(q, eta, mirror, log), plain)


def scaled(at: Iterate, direction: Array, eta: Array) -> Array:
    """Return eta * direction, up to a constant in each state; `eta` may be one for each state."""
    return at.rarely(
        _is_huge(eta).any(), lambda at: _from_the_best(at, direction, eta), lambda: eta * direction
    )


def _is_huge(eta: Array) -> Array:
    return eta >= epsilon() ** -0.5


def _from_the_best(at: Iterate, direction: Array, eta: Array) -> Array:
    """Take a huge step from the row maximum, so that it magnifies no rounding into a preference."""
    below = jnp.where(at.available, at.shortfall(direction), 0)
    return jnp.where(_is_huge(eta), -jnp.minimum(eta, infinite_step()) * below, eta * direction)


def infinite_step() -> float:
    """Return the step size from which on a step is policy iteration, yet cannot overflow."""
    return float(jnp.finfo(float_type()).max) ** 0.5
