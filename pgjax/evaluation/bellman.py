"""The Bellman operators, with and without entropy."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from pgjax.linear import System
from pgjax.model import checks
from pgjax.model.arrays import Scalar, epsilon, on_device
from pgjax.model.mdp import MDP, check_mdp
from pgjax.model.policy import Policy, check_policy
from pgjax.model.status import Status, checked, flagged
from pgjax.model.transitions import Chain


def backup(mdp: MDP, v: Any) -> Array:
    """Return Q = r + gamma P v, which is `-inf` at unavailable actions."""
    v = on_device(checks.shaped("v", v, (check_mdp(mdp).states,), "(S,)"))
    return mdp.rewards + mdp.discount * mdp.dynamics.expect(v)


def expectation(mdp: MDP, policy: Any, v: Any, temperature: Scalar = 0.0) -> Array:
    """Apply a policy's operator: sum_a pi(a | s) (Q(s, a) - tau log pi(a | s)).

    Examples:
        >>> pg.bellman.expectation(pg.mdps.bandit([1, 0], 0.5), [[0.5, 0.5]], [2.0]).tolist()
        [1.5]
    """
    q = jnp.where(mdp.available, backup(mdp, v), 0)
    return average(q, check_policy(mdp, policy), checks.non_negative("temperature", temperature))


def optimality(mdp: MDP, v: Any, temperature: Scalar = 0.0) -> Array:
    """Apply the optimality operator: max_a Q(s, a), or tau log sum_a exp(Q(s, a) / tau).

    Examples:
        >>> pg.bellman.optimality(pg.mdps.bandit([1, 0], 0.5), [2.0]).tolist()
        [2.0]
    """
    return soft_maximum(offered_q(mdp, v), checks.non_negative("temperature", temperature))


def greedy(mdp: MDP, v: Any, temperature: Scalar = 0.0) -> Array:
    """Return the policy that attains `optimality`: the first best action, or softmax(Q / tau)."""
    q = offered_q(mdp, v)
    temperature = checks.non_negative("temperature", temperature)
    return best_policy(q, temperature, q.argmax(-1)).probabilities


def offered_q(mdp: MDP, v: Any) -> Array:
    """Return `backup`, with only one action left in each terminal state."""
    q = backup(mdp, v)
    return q if mdp.terminal_marks is None else jnp.where(mdp.available, q, -jnp.inf)


def system_of(mdp: MDP, chain: Chain) -> System:
    """Return the operator I - gamma P_pi of a policy's Bellman equation."""
    return System(chain, mdp.discount, mdp.complement)


def checked_solve(mdp: MDP, x: Array, converged: Array) -> Array:
    """Return the result of a solve, and flag it if it failed or the discount is too near 1."""
    # Refinement gains eps / (1 - gamma) in a round. Its correction holds the rounding of x, which
    # is as large, and is rounded in its turn.
    slack, eps = mdp.complement, epsilon()
    undecided = slack < jnp.where(converged, eps**1.5, 64 * eps)
    return flagged(checked(x, converged | undecided), undecided, Status.IMPRECISE)


def average(q: Array, policy: Policy, temperature: Scalar) -> Array:
    """Return sum_a pi (q - tau log pi) for finite q."""
    return (policy.probabilities * (q - temperature * policy.finite_log)).sum(-1)


def soft_maximum(q: Array, temperature: Scalar, choice: Array | None = None) -> Array:
    """Return tau log sum_a exp(q / tau). At tau = 0 it is the entry `choice`, or the maximum."""
    top = q.max(-1) if choice is None else jnp.take_along_axis(q, choice[:, None], -1)[:, 0]
    shift = lax.stop_gradient(q.max(-1))
    total = jnp.exp(_over(q - shift[:, None], temperature)).sum(-1)
    return jnp.where(temperature > 0, shift + temperature * jnp.log(total), top)


def best_policy(q: Array, temperature: Scalar, choice: Array) -> Policy:
    """Return softmax(q / tau). At tau = 0 it is the policy that takes the actions `choice`."""
    soft = _over(q - lax.stop_gradient(q.max(-1, keepdims=True)), temperature)
    hard = jnp.where(jnp.arange(q.shape[-1])[None] == choice[:, None], 0, -jnp.inf)
    return Policy.softmax(jnp.where(temperature > 0, soft, hard))


def _over(q: Array, temperature: Scalar) -> Array:
    """Divide by the temperature, with no NaN in any derivative at q = -inf or tau = 0."""
    masked = q == -jnp.inf
    scaled = jnp.where(masked, 0, q) / jnp.where(temperature > 0, temperature, 1)
    return jnp.where(masked, -jnp.inf, scaled)
