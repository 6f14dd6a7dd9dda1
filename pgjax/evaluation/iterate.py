"""Everything that is known about one policy, computed when it is first asked for."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from pgjax.backend.batching import anywhere
from pgjax.evaluation.bellman import average
from pgjax.evaluation.optimum import Solution
from pgjax.linear.automatic import Solver
from pgjax.linear.implicit import implicit
from pgjax.model.arrays import Scalar, einsum, epsilon, ratio
from pgjax.model.mdp import MDP
from pgjax.model.policy import Policy, kl
from pgjax.model.status import status_of

T = TypeVar("T")


class OptimumNeeded(Exception):
    """Raised while tracing, to tell the driver that it has to solve the MDP first."""


class _Problem(NamedTuple):
    """The Bellman equation of a policy, with finite rewards."""

    mdp: MDP
    rewards: Array
    policy: Policy
    temperature: Scalar

    def future(self, x: Array) -> Array:
        return self.mdp.discount * self.mdp.dynamics.expect(x)

    def residual(self, x: Array) -> Array:
        return average(self.rewards + self.future(x), self.policy, self.temperature) - x


class Iterate:
    """A policy and its exact evaluation: what methods, step rules and metrics get to see.

    Quantities are computed on first use, and only those used are compiled. Unavailable actions
    have advantage and gradient 0, so that arithmetic on them stays finite.

    When the optimum is known, the rewards are replaced by Q* - V*. That shaping changes no
    advantage and turns the values into V - V*, so one solve serves both the update and the gap,
    and nothing cancels.

    Attributes:
        mdp: The MDP.
        policy: pi(a | s), shaped (S, A).
        distribution: The same policy as a `Policy`.
        temperature: The weight tau of the entropy bonus in every quantity here.
        rho: The distribution under which errors are measured.
        k: The number of steps taken.
        method: The method that is running, if any.
        state: Its state.
    """

    def __init__(
        self,
        mdp: MDP,
        policy: Policy,
        temperature: Scalar = 0.0,
        optimum: Solution | None = None,
        *,
        rho: Array | None = None,
        k: Any = 0,
        key: Any = None,
        method: Any = None,
        state: Any = None,
        _room: Any = None,
    ) -> None:
        self.mdp, self.rho = mdp, mdp.initial if rho is None else rho
        self.k, self.method, self.state = k, method, state
        self._run_key, self._optimum, self._own_temperature = key, optimum, True
        self._evaluate(policy, temperature, _room)

    def _evaluate(self, policy: Policy, temperature: Scalar, room: Any = None) -> None:
        mdp, optimum = self.mdp, self._optimum
        self.distribution, self.policy, self.temperature = policy, policy.probabilities, temperature
        rewards = jnp.where(mdp.available, mdp.rewards if optimum is None else optimum.centred_q, 0)
        self._problem = _Problem(mdp, rewards, policy, temperature)
        if optimum is not None and self._own_temperature:
            income = -_regret(policy, rewards, optimum, temperature)
        else:
            income = average(rewards, policy, temperature)
        solver = Solver.of(mdp, mdp.dynamics.under(self.policy), room)
        self._root, self._converged, self._solver = solver.solve(income)
        self._x = implicit(_Problem.residual, self._problem, self._root, self._solver)

    def evaluate(
        self, policy: Policy | None = None, temperature: Scalar | None = None
    ) -> "Iterate":
        """Evaluate another policy, or this one at another temperature, within the same step."""
        other = copy.copy(self)
        for name in list(vars(other)):
            if isinstance(getattr(Iterate, name, None), cached_property):
                delattr(other, name)
        other._own_temperature &= temperature is None
        policy = self.distribution if policy is None else policy
        policy = policy if isinstance(policy, Policy) else Policy.of(policy)
        other._evaluate(policy, self.temperature if temperature is None else temperature)
        return other

    def when(self, condition: Any, then: Callable[["Iterate"], T], otherwise: Callable[[], T]) -> T:
        """Compute `then(self)` only if the condition holds in some run of the batch."""
        # The copy keeps what the branch computes from outliving it.
        return lax.cond(anywhere(jnp.asarray(condition)), lambda: then(copy.copy(self)), otherwise)

    @property
    def log_policy(self) -> Array:
        """log pi(a | s); `-inf` where an action is never taken."""
        return self.distribution.log

    @property
    def available(self) -> Array:
        """Which actions may be taken, shaped (S, A)."""
        return self.mdp.available

    @property
    def key(self) -> Array:
        """A random key that belongs to this run and this step."""
        return jax.random.fold_in(self._run_key, self.k)

    @property
    def optimum(self) -> Solution:
        """The optimum. A run computes it once, and only if something asks for it."""
        if self._optimum is None:
            raise OptimumNeeded
        return self._optimum

    @cached_property
    def v(self) -> Array:
        """V^pi, shaped (S,)."""
        return self._x if self._optimum is None else self._optimum.v + self._x

    @property
    def value(self) -> Array:
        """V^pi(mu)."""
        return einsum("s,s", self.mdp.initial, self.v)

    @property
    def error(self) -> Array:
        """V* - V^pi, shaped (S,), free of cancellation."""
        if self._optimum is None:
            raise OptimumNeeded
        return 0 - self._x

    @cached_property
    def _future(self) -> Array:
        return self._problem.future(self._x)

    @cached_property
    def centred_q(self) -> Array:
        """Q^pi - V^pi: the advantage without its entropy term."""
        return jnp.where(self.available, self._problem.rewards + self._future - self._x[:, None], 0)

    @property
    def q(self) -> Array:
        """Q^pi = r + gamma P V^pi, with no entropy term. It is V^pi at unavailable actions."""
        return self.v[:, None] + self.centred_q

    @cached_property
    def advantage(self) -> Array:
        """A^pi = Q^pi - tau log pi - V^pi, shaped (S, A)."""
        plain = self.centred_q - self.temperature * self.distribution.finite_log
        return self._balanced(plain, self.policy)

    @property
    def resolution(self) -> Array:
        """The rounding error to expect in each advantage. Smaller differences are ties."""
        size = abs(self._problem.rewards) + abs(self._future) + abs(self._x)[:, None]
        return lax.stop_gradient(4 * epsilon() * size)

    def shortfall(self, scores: Array) -> Array:
        """Return how far each score lies below its state's best, with ties exactly 0."""
        scores = jnp.where(self.available, scores, -jnp.inf)
        below = scores.max(-1, keepdims=True) - scores
        return jnp.where(below <= self.resolution, 0, below)

    def best(self, scores: Array) -> Array:
        """Tell which available actions have the best score, up to rounding."""
        return self.shortfall(scores) == 0

    @property
    def unsettled(self) -> Array:
        """Tell which states have an advantage above rounding, among the actions they take."""
        return ((abs(self.advantage) > self.resolution) & (self.policy > 0)).any(-1)

    @cached_property
    def visitation(self) -> Array:
        """d_mu^pi, the discounted distribution of states."""
        return self.visitation_from(self.mdp.initial)

    def visitation_from(self, start: Array) -> Array:
        """Return (1 - gamma) start (I - gamma P_pi)^-1, or NaN if that solve does not converge."""
        source = self.mdp.complement * start
        root, converged, solver = self._solver.solve(source, transposed=True)
        root = jnp.where(converged, jnp.maximum(root, 0), jnp.nan)
        return implicit(_flow_error, (self.mdp, self.policy, source), root, solver.transpose())

    @cached_property
    def gradient(self) -> Array:
        """The gradient of V(mu) in the policy's logits, by automatic differentiation."""

        def objective(logits: Array) -> Array:
            problem = self._problem._replace(policy=Policy.softmax(logits))
            values = implicit(_Problem.residual, problem, self._root, self._solver)
            return einsum("s,s", self.mdp.initial, values)

        return self._balanced(jax.grad(objective)(self.distribution.logits), 1.0)

    @property
    def gradient_norm(self) -> Array:
        """The Euclidean norm of `gradient`, safe from underflow."""
        largest = lax.stop_gradient(abs(self.gradient).max())
        squares = (ratio(self.gradient, largest) ** 2).sum()
        return largest * jnp.sqrt(jnp.where(largest == 0, 1, squares))

    @property
    def status(self) -> Array:
        """A `Status` code for this evaluation."""
        status = status_of(self.value, self._converged)
        return status if self._optimum is None else jnp.maximum(status, self._optimum.status)

    def _room_left(self, room: Any) -> Any:
        """Return the room for the next step's factors. Unless they serve twice, XLA drops it."""
        reused = room is not None and vars(self).keys() & {"gradient", "visitation"}
        return self._solver.factors if reused else room

    def _balanced(self, x: Array, weights: Any) -> Array:
        """Recover a dominant action's entry, which cancels, from sum_a weights x = 0."""
        dominant = self.policy > 0.75
        others = jnp.where(dominant, 0, weights * x).sum(-1, keepdims=True)
        return jnp.where(dominant, -others / jnp.where(dominant, weights, 1), x)


def _regret(policy: Policy, centred_q: Array, optimum: Solution, temperature: Scalar) -> Array:
    """Return sum_a pi |A*|, or tau KL(pi || pi*): the rewards whose value is the gap."""
    policy, centred_q, optimum, tau = lax.stop_gradient((policy, centred_q, optimum, temperature))
    hard = -(policy.probabilities * centred_q).sum(-1)
    return lax.cond(
        anywhere(jnp.asarray(tau > 0)),
        lambda: jnp.where(tau > 0, tau * kl(policy, optimum.distribution), hard),
        lambda: hard,
    )


def _flow_error(parameters: tuple[MDP, Array, Array], d: Array) -> Array:
    mdp, policy, source = parameters
    return source + mdp.discount * mdp.dynamics.under(policy).push(d) - d
