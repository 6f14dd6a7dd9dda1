"""Policies: the softmax, the simplex projection, divergences and validation."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pgjax.backend.switch import on_accelerator
from pgjax.model import checks
from pgjax.model.arrays import draw_uniform, float_type, namespace, on_device
from pgjax.model.mdp import MDP
from pgjax.model.rows import where_terminal
from pgjax.model.special import log_sum_exp


class Policy(NamedTuple):
    """A policy with its logarithm, which keeps its digits where a probability underflows.

    Attributes:
        probabilities: pi(a | s), shaped (S, A).
        log: log pi(a | s); `-inf` where an action is never taken.
        logits: The logits whose softmax it is.
    """

    probabilities: Array
    log: Array
    logits: Array

    @classmethod
    def softmax(cls, logits: Array, available: Array | None = None) -> Policy:
        """Return the softmax of the logits over the available actions."""
        if available is not None:
            logits = jnp.where(available, logits, -jnp.inf)
        return cls(*_softmax(logits), logits)

    @classmethod
    def of(cls, probabilities: Array) -> Policy:
        """Return the policy with these probabilities."""
        never = probabilities == 0
        log = jnp.where(never, -jnp.inf, jnp.log(jnp.where(never, 1, probabilities)))
        return cls(probabilities, log, log)

    @property
    def finite_log(self) -> Array:
        """The logarithm with 0 in place of `-inf`, so that 0 log 0 is 0 and has a derivative."""
        return self.log.__array_namespace__().where(self.log == -jnp.inf, 0, self.log)

    def minus(self, other: Policy) -> Array:
        """Return the difference of the probabilities, with its digits where they nearly agree."""
        u = self.finite_log - other.finite_log
        near = (abs(u) < 1) & (self.log > -jnp.inf) & (other.log > -jnp.inf)
        close = other.probabilities * jnp.expm1(jnp.where(near, u, 0))
        return jnp.where(near, close, self.probabilities - other.probabilities)

    def surprise(self, actions: Array) -> Array:
        """Return -log of the mass on a set of actions in each state, to full relative accuracy."""
        xp = self.log.__array_namespace__()
        outside = xp.where(actions, 0, self.probabilities).sum(-1)
        inside = log_sum_exp(xp.where(actions, self.log, -jnp.inf))
        return -xp.where(outside < 0.5, xp.log1p(-xp.minimum(outside, 0.5)), inside)


@jax.custom_jvp
def _softmax(logits: Array) -> tuple[Array, Array]:
    shifted = logits - logits.max(-1, keepdims=True)
    weights = jnp.exp(shifted)
    total = weights.sum(-1, keepdims=True)
    return weights * (1 / total), shifted - jnp.log(total)


@_softmax.defjvp
def _softmax_jvp(primals: Any, tangents: Any) -> Any:
    """Differentiating the steps above would take several divisions for each entry."""
    (probabilities, log), [moved] = _softmax(*primals), tangents
    centred = moved - (probabilities * moved).sum(-1, keepdims=True)
    return (probabilities, log), (probabilities * centred, centred)


def uniform_policy(mdp: MDP) -> Array:
    """Return the uniform policy over the available actions."""
    weights = mdp.available.astype(mdp.rewards.dtype)
    return weights / weights.sum(-1, keepdims=True)


def random_policy(key: Array, mdp: MDP) -> Array:
    """Draw a policy uniformly from the simplex over each state's available actions."""
    weights = jnp.where(mdp.available, -jnp.log(draw_uniform(key, mdp.rewards.shape)), 0)
    return weights / weights.sum(-1, keepdims=True)


def check_policy(mdp: MDP, policy: Any, name: str = "policy") -> Policy:
    """Validate an (S, A) array of probabilities, or a `Policy`, which keeps its digits.

    A row in a terminal state becomes (1, 0, ...), whatever it held.
    """
    if isinstance(policy, Policy):
        check_policy(mdp, policy.probabilities, name)
        return with_terminal_rows(mdp, policy)
    given = checks.shaped(name, policy, mdp.rewards.shape, "(S, A)")
    given = where_terminal(mdp.terminal_marks, np.arange(mdp.actions) == 0, given)
    xp = namespace(given)
    # Derivatives see the probabilities as free parameters, as in the direct parameterisation.
    fixed = lax.stop_gradient(given) if xp is jnp else given
    totals = checks.row_sums(
        fixed.sum(-1), fixed.min(-1), lambda s: f"{name} at {mdp.names.describe(s)}"
    )
    rewards = namespace(mdp.rewards).asarray(mdp.rewards)
    probabilities = checks.require(
        given / totals[:, None],
        (given == 0) | (rewards != -math.inf),
        lambda s, a: f"{name} at {mdp.names.describe(s, a)}: weight on an unavailable action",
    )
    if namespace(probabilities) is jnp:
        return Policy.of(probabilities)
    log = xp.log(probabilities, out=xp.full_like(probabilities, -math.inf), where=given > 0)
    return Policy(*(x.astype(float_type()) for x in (probabilities, log, log)))


def with_terminal_rows(mdp: MDP, policy: Policy) -> Policy:
    """Return the policy with (1, 0, ...) in every terminal state."""
    first = np.arange(mdp.actions) == 0
    log = np.where(first, 0, -math.inf)
    return Policy(*map(partial(where_terminal, mdp.terminal_marks), (first, log, log), policy))


def project(points: Any, available: Array | None = None) -> Array:
    """Project the last axis onto the simplex over the available entries.

    Examples:
        >>> pg.project([0.9, 0.6, -0.2]).round(12).tolist()
        [0.65, 0.35, 0.0]
    """
    points = on_device(points)
    if available is not None:
        points = jnp.where(available, points, -jnp.inf)
    # Entries more than 1 below the largest end at 0, wherever they are.
    points = jnp.maximum(points - points.max(-1, keepdims=True), -2)

    def level(support: Array) -> Array:
        excess = jnp.where(support, points, 0).sum(-1, keepdims=True) - 1
        return excess / support.sum(-1, keepdims=True, dtype=points.dtype)

    return jnp.maximum(points - level(_support(lax.stop_gradient(points))), 0)


def _support(points: Array) -> Array:
    """Find the entries that a projection leaves positive, by Michelot's shrinking of the set."""

    def shrink(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        level, _ = carry
        above = points > level
        size = above.sum(-1, keepdims=True, dtype=points.dtype)
        raised = (jnp.where(above, points, 0).sum(-1, keepdims=True) - 1) / size
        return jnp.maximum(raised, level), (raised > level).any()

    if on_accelerator():  # Where a loop would wait for the host, the best of all sizes is taken.
        sums = jnp.sort(points, descending=True).cumsum(-1)
        sizes = lax.broadcasted_iota(points.dtype, points.shape, points.ndim - 1) + 1
        return ~(points <= ((sums - 1) / sizes).max(-1, keepdims=True))
    start = jnp.full_like(points[..., :1], -1)
    level, _ = lax.while_loop(lambda carry: carry[1], shrink, (start, jnp.array(True)))
    return ~(points <= level)


def kl_terms(p: Policy, q: Policy) -> Array:
    """Return the non-negative terms p log(p / q) - p + q, whose sum is KL(p || q).

    With u = log(p / q) each is q (u e^u - e^u + 1). Its series keeps the digits of small u.
    """
    xp = (u := p.finite_log - q.finite_log).__array_namespace__()
    p_never, q_never = p.log == -jnp.inf, q.log == -jnp.inf
    near = (abs(u) < 0.125) & ~p_never & ~q_never
    small, series = xp.where(near, u, 0), xp.zeros_like(u)
    for n in range(11, 1, -1):
        series = series * small + (n - 1) / math.factorial(n)
    far = p.probabilities * (u - 1) + q.probabilities
    terms = xp.where(near, q.probabilities * small * small * series, far)
    return xp.where(q_never & ~p_never, jnp.inf, terms)


def kl(p: Policy, q: Policy) -> Array:
    """Return KL(p_s || q_s) for each state, to full relative accuracy."""
    return kl_terms(*jax.tree.map(jnp.asarray, (p, q))).sum(-1)
