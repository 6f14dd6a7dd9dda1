"""Evaluation of a given policy."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.evaluation.iterate import Iterate
from pgjax.evaluation.optimum import optimum_of
from pgjax.model import checks
from pgjax.model.arrays import Scalar, einsum, on_device
from pgjax.model.mdp import MDP, check_mdp
from pgjax.model.node import Node
from pgjax.model.policy import Policy, check_policy
from pgjax.model.status import Status


class Evaluation(Node):
    """The values of a policy. With a temperature, they are the regularised ones.

    Attributes:
        v: V^pi, shaped (S,).
        q: Q^pi = r + gamma P V^pi, shaped (S, A); `-inf` at unavailable actions.
        advantage: Q^pi - tau log pi - V^pi; `-inf` at unavailable actions.
        visitation: d_mu^pi = (1 - gamma) mu (I - gamma P_pi)^-1.
        status: A `Status` code.
    """

    v: Array
    q: Array
    advantage: Array
    visitation: Array
    status: Array


def evaluate(mdp: MDP, policy: Any, temperature: Scalar = 0.0) -> Evaluation:
    """Evaluate a policy exactly.

    V^pi = (I - gamma P_pi)^-1 sum_a pi (r - tau log pi).

    Args:
        mdp: The MDP.
        policy: Probabilities shaped (S, A), or a `Policy`.
        temperature: The weight tau of the entropy bonus.

    Examples:
        >>> mdp = pg.MDP([[[0.5, 0.5]], [[0.5, 0.5]]], [[0], [1]], 0.9)
        >>> pg.evaluate(mdp, [[1], [1]]).v.round(12).tolist()
        [4.5, 5.5]
    """
    return _evaluate(*checked(mdp, policy, temperature))


def objective(mdp: MDP, policy: Any, temperature: Scalar = 0.0) -> Array:
    """Return V^pi(mu), differentiable in every argument; NaN if the solve does not converge.

    Examples:
        >>> mdp = pg.mdps.bandit([1, 0], 0.5)
        >>> value = lambda logits: pg.objective(mdp, jax.nn.softmax(logits))
        >>> jax.grad(value)(jnp.zeros((1, 2))).tolist()
        [[0.5, -0.5]]
    """
    return _objective(*checked(mdp, policy, temperature))


def gap(mdp: MDP, policy: Any, temperature: Scalar = 0.0, *, rho: Any = None) -> Array:
    """Return V*(rho) - V^pi(rho), free of cancellation; NaN if a solve does not converge.

    V* - V^pi = (I - gamma P_pi)^-1 c, with c = sum_a pi |A*|, or tau KL(pi || pi*) with entropy.

    Args:
        mdp: The MDP.
        policy: Probabilities shaped (S, A), or a `Policy`.
        temperature: The weight tau of the entropy bonus.
        rho: The distribution of states under which to measure; mu by default.

    Examples:
        >>> float(pg.gap(pg.mdps.bandit([1, 0], 0.5), [[1, 1e-200]]))
        2e-200

    References:
        Liu, Li and Wei, Lemmas 2.1 and 6.3.
    """
    return _gap(*checked(mdp, policy, temperature), check_rho(mdp, rho))


def checked(mdp: MDP, policy: Any, temperature: Scalar) -> tuple[MDP, Policy, Scalar]:
    """Validate the arguments that the functions of a policy share."""
    temperature = checks.non_negative("temperature", temperature)
    return check_mdp(mdp), check_policy(mdp, policy), temperature


def check_rho(mdp: MDP, rho: Any) -> Array | None:
    """Validate the distribution under which errors are measured; None stands for mu."""
    return None if rho is None else on_device(checks.state_distribution("rho", rho, mdp.states))


@jax.jit
def _evaluate(mdp: MDP, policy: Policy, temperature: Scalar) -> Evaluation:
    at = Iterate(mdp, policy, temperature)
    advantage = jnp.where((temperature > 0) & (policy.log == -jnp.inf), jnp.inf, at.advantage)
    missed = jnp.where(jnp.isnan(at.visitation).any(), jnp.int8(Status.NOT_CONVERGED), 0)
    return Evaluation(
        v=at.v,
        q=mdp.rewards + mdp.discount * mdp.dynamics.expect(at.v),
        advantage=jnp.where(mdp.available, advantage, -jnp.inf),
        visitation=at.visitation,
        status=jnp.maximum(at.status, missed),
    )


@jax.jit
def _objective(mdp: MDP, policy: Policy, temperature: Scalar) -> Array:
    at = Iterate(mdp, policy, temperature)
    return _if_sound(at, at.value)


@jax.jit
def _gap(mdp: MDP, policy: Policy, temperature: Scalar, rho: Array | None) -> Array:
    at = Iterate(mdp, policy, temperature, optimum_of(mdp, temperature), rho=rho)
    return _if_sound(at, einsum("s,s", at.rho, at.error))


def _if_sound(at: Iterate, number: Array) -> Array:
    return number * jnp.where(at.status == int(Status.OK), 1, jnp.nan)
