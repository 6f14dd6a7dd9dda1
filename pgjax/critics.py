"""Critics: what a method uses in place of the exact advantage. Recorded metrics stay exact."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pgjax.criteria import equations_of
from pgjax.evaluation.iterate import Iterate
from pgjax.evaluation.memory import Stateful
from pgjax.model import checks
from pgjax.model.arrays import Scalar, draw_chances
from pgjax.model.dense import picker
from pgjax.model.mdp import MDP
from pgjax.model.node import Node, static


class _WithCriticKey:
    """An `Iterate` whose `key` is the critic's."""

    def __init__(self, at: Iterate) -> None:
        self._at = at

    def __getattr__(self, name: str) -> Any:
        return getattr(self._at, "critic_key" if name == "key" else name)


class Critic(Node, ABC):
    """An estimate of Q. Subclasses define `error`."""

    def view(self, at: Iterate) -> Any:
        """Return the iterate to pass to `error`: its key is apart from the method's."""
        return _WithCriticKey(at)

    @abstractmethod
    def error(self, at: Iterate) -> Array:
        """Return the estimate minus the true Q^pi, shaped (S, A)."""

    def q(self, at: Iterate) -> Array:
        """Return the estimate of Q^pi."""
        return at.q + self.error(self.view(at))

    def advantage(self, at: Iterate) -> Array:
        """Return the estimate of A^pi, which has mean 0 under the policy."""
        return jnp.where(at.available, at.advantage + _centred(self.error(self.view(at)), at), 0)

    def gradient(self, at: Iterate) -> Array:
        """Return the gradient in the logits, with this advantage and the exact visitation."""
        return at.visitation[:, None] / at.mdp.complement * at.policy * self.advantage(at)


def _centred(table: Array, at: Iterate) -> Array:
    table = jnp.where(at.available, table, 0)
    return table - (at.policy * table).sum(-1, keepdims=True)


class Exact(Critic):
    """The true values; every method's default."""

    def error(self, at: Iterate) -> Array:
        return jnp.zeros_like(at.policy)

    def advantage(self, at: Iterate) -> Array:
        return at.advantage

    def gradient(self, at: Iterate) -> Array:
        return at.gradient


class Learned(Critic, Stateful):
    """A critic that keeps a state between steps. Subclasses define `init`, `update` and `table`."""

    @abstractmethod
    def table(self, state: Any, at: Iterate) -> Array:
        """Return the estimate of Q that a state stands for, shaped (S, A)."""

    def q(self, at: Iterate) -> Array:
        return self.table(at.recall(self), self.view(at))

    def error(self, at: Iterate) -> Array:
        return self.q(at) - at.q

    def advantage(self, at: Iterate) -> Array:
        return jnp.where(
            at.available, _centred(self.q(at) - at.bonus.charge(at.distribution), at), 0
        )


class TDState(NamedTuple):
    """The estimate of Q, and the state that the trajectory has reached, or -1."""

    q: Array
    position: Array


class TD(Learned):
    """Tabular TD(0) on Q, along one trajectory that goes on from step to step.

    Q(s, a) += rate (r + gamma V(s') - Q(s, a)), with V = sum_a pi Q plus the bonus. The trajectory
    starts anew from mu when it ends, and with chance 1 - gamma after each move. Under the average
    reward, V at state 0 stands for the gain.

    Args:
        rate: In (0, 1].
        transitions: How many to learn from before each step of the method.

    Examples:
        >>> method = pg.NaturalPG(0.1, critic=pg.critics.TD(0.1, transitions=50))
        >>> bool(pg.run(pg.mdps.forest(), method, 100).history["gap"][-1] < 10)
        True
    """

    rate: Scalar
    transitions: int = static()

    def __post_init__(self) -> None:
        self._set(rate=checks.scalar("rate", self.rate, lambda x: (x > 0) & (x <= 1), "in (0, 1]"))
        self._set(transitions=checks.count("transitions", self.transitions))

    def init(self, mdp: MDP, key: Array) -> TDState:
        return TDState(jnp.zeros(mdp.rewards.shape), jnp.int32(-1))

    def table(self, state: TDState, at: Iterate) -> Array:
        return state.q

    def update(self, state: TDState, at: Iterate) -> TDState:
        mdp, world, policy = at.mdp, at.simulator, at.policy
        act, charge = picker(policy), at.bonus.charge(at.distribution)

        def learn(last: TDState, chance: Array) -> tuple[TDState, None]:
            def value(s: Any) -> Array:
                return (policy[s] * (last.q[s] - charge[s])).sum()

            here = jnp.where(last.position < 0, world.start(chance[0]), last.position)
            action = act(here, chance[1])
            there, reward, ended = world.move(here, action, chance[2])
            target = reward + jnp.where(ended, 0, mdp.discount * value(there))
            target -= equations_of(mdp).gain(value(0)[None])
            q = last.q.at[here, action].add(self.rate * (target - last.q[here, action]))
            return TDState(q, jnp.where(ended | (chance[3] > mdp.discount), -1, there)), None

        return lax.scan(learn, state, draw_chances(at.key, (self.transitions, 4)))[0]


class Noisy(Critic):
    """Q^pi plus independent uniform noise in [-bound, bound]."""

    bound: Scalar

    def __post_init__(self) -> None:
        self._set(bound=checks.non_negative("bound", self.bound))

    def error(self, at: Iterate) -> Array:
        return self.bound * (2 * draw_chances(at.key, at.policy.shape) - 1)


class MonteCarlo(Critic):
    """The mean return of `rollouts` trajectories of `horizon` steps from every state and action.

    Each step pays its expected reward. Stopping at the horizon biases Q by gamma^horizon V.
    """

    rollouts: int = static()
    horizon: int = static()

    def __post_init__(self) -> None:
        self._set(rollouts=checks.count("rollouts", self.rollouts))
        self._set(horizon=checks.count("horizon", self.horizon))

    def error(self, at: Iterate) -> Array:
        mdp, shape = at.mdp, (*at.policy.shape, self.rollouts)
        checks.fits_in_memory(
            f"{self.rollouts:,} rollouts from every state and action",
            math.prod(shape) * mdp.actions * mdp.rewards.itemsize,
            "ask for fewer rollouts",
        )
        rewards = jnp.where(at.available, mdp.rewards, 0) - at.gain
        paid = rewards - at.bonus.charge(at.distribution)
        world, next_action = at.simulator, picker(at.policy)

        def move(carry: Any, key: Array) -> tuple[Any, None]:
            states, actions, weight, returns = carry
            chance = draw_chances(key, (2, *shape))
            states, _, ended = world.move(states, actions, chance[0])
            actions, weight = next_action(states, chance[1]), weight * mdp.discount
            returns += weight * jnp.where(ended, -at.gain, paid[states, actions]).mean(-1)
            return (states, actions, weight, returns), None

        states, actions, _ = jnp.indices(shape, jnp.int32)
        keys = jax.random.split(at.key, self.horizon - 1)
        (*_, returns), _ = lax.scan(move, (states, actions, jnp.ones(()), rewards), keys)
        return returns - at.q


class Lookahead(Critic):
    """Q = r + gamma P T^(steps - 1) V^pi, where T is the optimality operator.

    One step gives Q^pi itself; more give the lookahead of multi-step policy iteration.
    """

    steps: int = static()

    def __post_init__(self) -> None:
        self._set(steps=checks.count("steps", self.steps))

    def error(self, at: Iterate) -> Array:
        centred_q = jnp.where(at.available, at.centred_q, -jnp.inf)

        def deepen(_: Array, error: Array) -> Array:
            gain = at.bonus.maximum(centred_q + error)
            return equations_of(at.mdp).ahead(gain)

        return lax.fori_loop(1, self.steps, deepen, jnp.zeros_like(centred_q))
