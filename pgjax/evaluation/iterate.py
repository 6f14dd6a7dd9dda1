"""Everything that is known about one policy, computed when it is first asked for."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pgjax.backend.jaxprs import this_scope
from pgjax.backend.primitives import anywhere
from pgjax.criteria import equations_of
from pgjax.criteria.shaping import Shaping, rebased
from pgjax.evaluation.memory import Memory, Stateful
from pgjax.evaluation.optimum import Solution
from pgjax.evaluation.problem import Problem, lazy
from pgjax.evaluation.randomness import Sampling
from pgjax.evaluation.visitation import visitation_of
from pgjax.linear import Automatic, Root
from pgjax.linear.implicit import implicit
from pgjax.linear.system import Inverse
from pgjax.model import checks
from pgjax.model.arrays import Scalar, epsilon, on_device, ratio
from pgjax.model.control import Control
from pgjax.model.mdp import MDP
from pgjax.model.node import Node
from pgjax.model.policy import Policy, with_terminal_rows
from pgjax.model.status import Status, carrying, flagged, monitored
from pgjax.regularisers import Regulariser
from pgjax.regularisers.bonus import Bonus


class _Bellman(NamedTuple):
    """The Bellman equation of a policy, with finite rewards."""

    mdp: MDP
    rewards: Array
    policy: Policy
    bonus: Bonus

    def residual(self, x: Array) -> Array:
        equations = equations_of(self.mdp)
        return (
            self.bonus.mean(self.rewards + equations.ahead(x), self.policy) - x - equations.gain(x)
        )


class _Values(NamedTuple):
    """The values of a policy, as those of some shaped rewards."""

    shaping: Shaping
    root: Root


class Iterate(Sampling):
    """A policy and its exact evaluation: what methods, step rules and metrics get to see.

    Each quantity is computed only if it is read, and may be read anywhere in a step, inside loops
    and branches too. Unavailable actions have advantage and gradient 0, so that arithmetic on them
    stays finite.

    Attributes:
        mdp: The MDP.
        temperature: The weight tau of the regulariser in every quantity here.
        regulariser: What it weighs.
        rho: The distribution under which errors are measured.
        k: The number of steps taken.
        method: The method that is running, if any.
        state: Its state.
    """

    def __init__(
        self,
        mdp: MDP,
        policy: Policy | Callable[[], Policy],
        temperature: Scalar = 0.0,
        optimum: Solution | None = None,
        *,
        rho: Array | None = None,
        k: Any = 0,
        key: Any = None,
        method: Any = None,
        state: Any = None,
        regulariser: Regulariser | None = None,
        problem: Problem | None = None,
        memory: Memory | None = None,
    ) -> None:
        self.mdp, self.rho = mdp, mdp.initial if rho is None else rho
        self.k, self.method, self.state, self.temperature = k, method, state, temperature
        self._problem = problem or Problem(
            mdp, temperature, Automatic(), optimum, bool(optimum), regulariser
        )
        self.regulariser = self._problem.regulariser
        self._given, self._run_key, self.scope = policy, key, this_scope()
        self.memory = memory
        self._same_chain: Iterate | None = None

    def evaluate(
        self, policy: Any = None, temperature: Scalar | None = None, *, rewards: Any = None
    ) -> Iterate:
        """Evaluate another policy, temperature or (S, A) table of rewards within the same step.

        With the same policy, the solve uses the factors that this step already has.
        """
        problem, mdp = self._problem, self.mdp
        if temperature is not None:
            problem = problem.at_temperature(temperature)
        if rewards is not None:
            rewards = on_device(checks.shaped("rewards", rewards, mdp.rewards.shape, "(S, A)"))
            counted = mdp.available & ~mdp.terminal[:, None]
            mdp = Node.replace(mdp, rewards=jnp.where(counted, rewards, mdp.rewards))
            problem = Problem(
                mdp, problem.temperature, problem.solver, None, False, self.regulariser
            )
        given = self.distribution if policy is None else policy
        other = Iterate(
            mdp, given if isinstance(given, Policy) else Policy.of(on_device(given)),
            problem.temperature, rho=self.rho, k=self.k, key=self._run_key, method=self.method,
            state=self.state, problem=problem, memory=self.memory,
        )  # fmt: skip
        # A step that only changes the temperature may never solve for its own values.
        other._same_chain = self if policy is None and rewards is not None else None
        return other

    def improvement(self, policy: Any) -> Array:
        """Return another policy's objective minus this one's, free of cancellation.

        It is that policy's objective for the rewards A^pi (Liu, Li and Wei, Lemma 2.1).
        """
        other, equations = self.evaluate(policy), self._problem.equations
        new, old, inverse = other.distribution, self.distribution, other._inverse()
        given: Any = self.bonus, new, old, self.centred_q, self.advantage, self._unknowns
        bonus, *tables, unknowns = lax.stop_gradient(given)
        root, inverse = inverse.solve(bonus.excess(*tables) - equations.forgone(unknowns))
        equation = _Bellman(self.mdp, self.centred_q, new, self.bonus)
        x = implicit(_Bellman.residual, equation, equations.checked(root), inverse)
        return equations.unless_endless(
            inverse, equations.objective(x), lambda: other.value - self.value
        )

    def when[T](
        self, condition: Any, then: Callable[[Iterate], T], otherwise: Callable[[], T]
    ) -> T:
        """Compute `then(self)` only if the condition holds in some run of the batch."""
        return Control.OPEN.when(condition, partial(self._branch, then), otherwise)

    def rarely[T](
        self, condition: Any, then: Callable[[Iterate], T], otherwise: Callable[[], T]
    ) -> T:
        """`when`, for a condition that most runs never meet. An accelerator first hopes so."""
        return self.control.rarely(condition, partial(self._branch, then), otherwise)

    def _branch[T](self, then: Callable[[Iterate], T]) -> T:
        # What the copy is first to read is computed within the branch.
        inner = copy.copy(self)
        inner.scope = this_scope()
        return then(inner)

    @property
    def bonus(self) -> Bonus:
        """The regulariser at this temperature, with its soft maximum and its best policy."""
        return self._problem.bonus

    @property
    def control(self) -> Control:
        """How this step should take its branches and loops."""
        return self._problem.solver.control

    def flagged(self, x: Array, condition: Any, status: Status) -> Array:
        """Return x, and give the run this status if the condition holds."""
        return flagged(x, condition, status)

    @lazy
    def distribution(self) -> Policy:
        """The policy, as a `Policy`."""
        given = self._given
        return with_terminal_rows(self.mdp, given if isinstance(given, Policy) else given())

    @property
    def policy(self) -> Array:
        """pi(a | s), shaped (S, A)."""
        return self.distribution.probabilities

    @property
    def log_policy(self) -> Array:
        """log pi(a | s); `-inf` where an action is never taken."""
        return self.distribution.log

    @property
    def available(self) -> Array:
        """Which actions may be taken, shaped (S, A)."""
        return self.mdp.available

    def recall(self, setting: Stateful) -> Any:
        """Return this step's state of the method's critic or step-size rule."""
        if self.memory is None:
            raise ValueError(f"{type(setting).__name__} keeps a state, so it needs a run")
        return self.memory.recall(setting, self)

    @lazy
    def optimum(self) -> Solution:
        """The optimum. A run computes it once, and only if something reads it."""
        best = self._problem.optimum
        return best.replace(v=carrying(best.v, best.status))

    @lazy
    def _first_solve(self) -> tuple[Root, Inverse]:
        problem, policy, bonus = self._problem, self.distribution, self.bonus
        equations, rewards = problem.equations, problem.plain.rewards
        if problem.from_optimum:
            given = bonus, policy, self.optimum.distribution, problem.optimal
            fixed, held, best, optimal = lax.stop_gradient(given)
            income = -fixed.regret(held, best, optimal.rewards) - equations.forgone(
                optimal.potential
            )
        else:
            income = bonus.mean(rewards, policy)

        def paid() -> Array:
            return (self.policy * abs(rewards)).sum(-1) + abs(bonus.mean(0 * rewards, policy))

        root, inverse = self._inverse().solve(income)
        return root._replace(x=equations.defined(equations.checked(root), inverse, paid)), inverse

    def _inverse(self) -> Inverse:
        if self._same_chain is not None:
            return self._same_chain._first_solve[1]
        problem = self._problem
        return problem.equations.inverse(self.mdp.dynamics.under(self.policy), problem.solver)

    @lazy
    def _values(self) -> _Values:
        problem, (root, inverse) = self._problem, self._first_solve
        plain = problem.plain
        if not problem.from_optimum:
            return _Values(plain, root)

        def direct() -> Root:
            own, _ = inverse.solve(self.bonus.mean(plain.rewards, self.distribution))
            own = own._replace(x=flagged(own.x, lost & ~own.converged, Status.NOT_CONVERGED))
            return jax.tree.map(lambda a, b: jnp.where(lost, a, b), own, root)

        # Where V is tiny beside V*, as far from a distant reward, V* - (V* - V) has no digits.
        v = lax.stop_gradient(problem.optimal.potential - plain.potential) + root.x
        worth = problem.equations.worth
        lost = (abs(worth(v)) < epsilon() ** 0.25 * abs(worth(root.x))).any()
        if problem.solver.provisional:
            x = flagged(root.x, lost, Status.NOT_CONVERGED)
            return _Values(problem.optimal, root._replace(x=x))
        shaping = jax.tree.map(lambda a, b: jnp.where(lost, a, b), plain, problem.optimal)
        return _Values(shaping, lax.cond(anywhere(lost), direct, lambda: root))

    def _value_of(self, rewards: Array, values: Array, policy: Policy | None = None) -> Array:
        """Return the values that were found for some rewards, with their derivatives."""
        equation = _Bellman(self.mdp, rewards, policy or self.distribution, self.bonus)
        return implicit(_Bellman.residual, equation, values, self._first_solve[1])

    @lazy
    def _unknowns(self) -> Array:
        shaping, root = self._values
        rewards = jnp.where(self.available, self.mdp.rewards, 0)
        return self._value_of(rewards, lax.stop_gradient(shaping.potential) + root.x)

    @lazy
    def v(self) -> Array:
        """V^pi, shaped (S,). Under the average reward it is the bias, with stationary mean 0."""
        return self._problem.equations.values(self._unknowns, lambda: self.visitation)

    @property
    def value(self) -> Array:
        """V^pi(mu), or the gain."""
        return self._problem.equations.objective(self._unknowns)

    @property
    def gain(self) -> Scalar:
        """What Q takes off every reward: the average reward under that criterion, and else 0."""
        return self._problem.equations.gain(self._unknowns)

    @lazy
    def error(self) -> Array:
        """V* - V^pi, shaped (S,), free of cancellation; or in every state, the gain's shortfall."""
        mdp, tau, problem = self.mdp, self.temperature, self._problem
        if problem.from_optimum:
            x = 0 - self._value_of(problem.optimal.rewards, self._first_solve[0].x)
            return problem.equations.shortfall(x, problem.optimal.potential)
        problem = Problem(mdp, tau, problem.solver, self.optimum, True, self.regulariser)
        return Iterate(mdp, self.distribution, tau, problem=problem).error

    @lazy
    def _rebased(self) -> Array:
        """The rewards whose values are the root's correction, which holds no offset."""
        shaping, root = self._values
        rewards = rebased(self.mdp, shaping.rewards, root.base, self.control)
        return jnp.where(self.available, rewards, 0)

    @lazy
    def _lookahead(self) -> tuple[Array, Array]:
        here = self._value_of(self._rebased, self._values.root.correction)
        equations = self._problem.equations
        # The gain has left these rewards, but its derivative has not.
        gain = equations.gain(here)
        return here[:, None] + (gain - lax.stop_gradient(gain)), equations.ahead(here)

    @property
    def centred_q(self) -> Array:
        """Q^pi - V^pi: the advantage without its entropy term."""
        here, ahead = self._lookahead
        return jnp.where(self.available, self._rebased + ahead - here, 0)

    @property
    def q(self) -> Array:
        """Q^pi = r + gamma P V^pi, with no entropy term. It is V^pi at unavailable actions."""
        return self.v[:, None] + self.centred_q

    @lazy
    def advantage(self) -> Array:
        """A^pi = Q^pi - tau log pi - V^pi, shaped (S, A), or its like for another regulariser."""
        plain = self.centred_q - self.bonus.charge(self.distribution)
        return self._balanced(plain, self.policy)

    @property
    def resolution(self) -> Array:
        """The rounding error to expect in each advantage. Smaller differences are ties."""
        (here, ahead), shaping = self._lookahead, self._values.shaping
        size = abs(shaping.rewards) + abs(self._rebased) + abs(ahead) + abs(here)
        # The advantages should average to 0, and do so as far as the solve has converged.
        residual = abs(self.bonus.mean(self.centred_q, self.distribution))[:, None]
        return lax.stop_gradient(4 * epsilon() * size + shaping.rounding + residual)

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

    @lazy
    def visitation(self) -> Array:
        """d_mu^pi: the discounted distribution of states, the visits, or the stationary one."""
        return self.visitation_from(self.mdp.initial)

    def visitation_from(self, start: Array) -> Array:
        """Return (1 - gamma) start (I - gamma P_pi)^-1, or its like under another criterion."""
        return visitation_of(self.mdp, self.policy, start, self._first_solve[1])

    @lazy
    def gradient(self) -> Array:
        """The gradient of V(mu) in the policy's logits, by automatic differentiation."""
        rewards, values = self._rebased, self._values.root.correction

        def objective(logits: Array) -> Array:
            """Return V(mu), less a potential that does not depend on the policy."""
            x = self._value_of(rewards, values, Policy.softmax(logits))
            return self._problem.equations.objective(x)

        gradient = self._balanced(jax.grad(objective)(self.distribution.logits), 1.0)
        return flagged(gradient, jnp.isnan(gradient[0]).any(), Status.NOT_CONVERGED)

    @property
    def gradient_norm(self) -> Array:
        """The Euclidean norm of `gradient`, safe from underflow."""
        largest = lax.stop_gradient(abs(self.gradient).max())
        squares = (ratio(self.gradient, largest) ** 2).sum()
        return largest * jnp.sqrt(jnp.where(largest == 0, 1, squares))

    @property
    def status(self) -> Array:
        """A `Status` code for this evaluation."""
        best = self._problem.optimum.status if self._problem.from_optimum else Status.OK
        given = self.mdp, self.distribution, self.temperature
        return monitored(lambda: Iterate(*given, problem=self._problem)._first_solve[0], best)[1]

    def _balanced(self, x: Array, weights: Any) -> Array:
        """Recover a dominant action's entry, which cancels, from sum_a weights x = 0."""
        dominant = self.policy > 0.75
        others = jnp.where(dominant, 0, weights * x).sum(-1, keepdims=True)
        return jnp.where(dominant, -others / jnp.where(dominant, weights, 1), x)
