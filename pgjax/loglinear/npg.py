"""Natural policy gradient on log-linear policies, pi proportional to exp(theta . phi)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from pgjax.critics import Critic, Exact
from pgjax.evaluation.iterate import Iterate
from pgjax.features import Features, check_features, realise
from pgjax.loglinear.regression import Regression, Span, centre, gram, span_of
from pgjax.methods.base import Method
from pgjax.model import checks
from pgjax.model.arrays import Scalar, einsum, epsilon
from pgjax.model.mdp import MDP
from pgjax.model.policy import Policy, uniform_policy
from pgjax.step_sizes import StepSize


class LogLinearState(NamedTuple):
    """The state of a log-linear method. A resumed run keeps its features.

    Attributes:
        theta: The parameters, shaped (d,).
        features: phi, shaped (S, A, d).
        span: The directions that the method's regression can see.
    """

    theta: Array
    features: Array
    span: Span


class LogLinear(Method):
    """What the log-linear methods share: each step solves a regression weighted by d_mu x pi.

    The uniform start is theta = 0. Any other is replaced by the least-squares fit to its logits.
    """

    features: Array | Features

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(features=check_features(self.features))

    def design(self, features: Array, policy: Array) -> Array:
        """Return the regressors, shaped (S, A, d)."""
        raise NotImplementedError

    def target(self, at: Iterate, critic: Critic) -> Array:
        """Return what the regression predicts, shaped (S, A)."""
        raise NotImplementedError

    def direction(self, state: LogLinearState, at: Iterate) -> Array:
        """Return w_t, the solution of the regression."""
        raise NotImplementedError

    def regression(self, state: LogLinearState, at: Iterate, critic: Critic) -> Regression:
        """Return the regression at the current policy, with a critic's values as its target."""
        weights = at.visitation[:, None] * at.policy
        return Regression(self.design(state.features, at.policy), weights, self.target(at, critic))

    def init(self, mdp: MDP, start: Policy, key: Array) -> LogLinearState:
        features, even = realise(self.features, key, mdp), uniform_policy(mdp)
        logits = jnp.where(start.log == -jnp.inf, jnp.log(epsilon()), start.log)
        fit = Regression(centre(features, even), even, logits - start.log.max(-1, keepdims=True))
        seen = gram(self.design(features, even), jnp.where(_reachable(mdp)[:, None], even, 0))
        return LogLinearState(fit.solve(span_of(fit.gram)), features, span_of(seen))

    def policy(self, state: LogLinearState, mdp: MDP) -> Policy:
        return Policy.softmax(einsum("sad,d->sa", state.features, state.theta), mdp.available)


class LogLinearNPG(LogLinear):
    """Natural gradient ascent by compatible function approximation.

    theta' = theta + eta w, where w is the least-norm minimiser of E[(w . grad log pi - A)^2].
    That is w = (1 - gamma) G^+ grad V(mu), for the Fisher matrix G.

    Args:
        features: An (S, A, d) array, or a recipe from `features` to draw for each seed.
        step_size: A number, an optax schedule or a rule. With one-hot features, eta / (1 + eta tau)
            here is eta in `NaturalPG`; keep step_size * temperature at most 1.
        temperature: The weight tau of the entropy bonus.
        critic: Where the advantage comes from.

    Examples:
        >>> method = pg.LogLinearNPG([[[1.0], [-1.0]]], step_size=1.0, temperature=1.0)
        >>> pg.run(pg.mdps.bandit([1, 0], 0.5), method, steps=1).state.theta.round(12).tolist()
        [0.5]

    References:
        Cayci, He and Srikant, Algorithm 1.
    """

    step_size: StepSize
    temperature: Scalar = 0.0
    critic: Critic = Exact()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.step_size):
            self._set(step_size=checks.non_negative("step_size", self.step_size))

    def design(self, features: Array, policy: Array) -> Array:
        return centre(features, policy)

    def target(self, at: Iterate, critic: Critic) -> Array:
        return critic.advantage(at)

    def direction(self, state: LogLinearState, at: Iterate) -> Array:
        return self.regression(state, at, self.critic).solve(state.span)

    def step(self, state: LogLinearState, at: Iterate) -> LogLinearState:
        return state._replace(theta=state.theta + self.eta(at) * self.direction(state, at))


def _reachable(mdp: MDP) -> Array:
    """Tell which states a policy of full support visits, however rarely."""
    mdp = lax.stop_gradient(mdp)
    chain = mdp.dynamics.under(uniform_policy(mdp))

    def spread(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        known, _ = carry
        found = known | (mdp.discount * chain.push(known.astype(mdp.rewards.dtype)) > 0)
        return found, (found != known).any()

    return lax.while_loop(lambda carry: carry[1], spread, (mdp.initial > 0, jnp.array(True)))[0]
