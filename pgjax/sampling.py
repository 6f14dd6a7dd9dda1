"""Random transitions and trajectories. Each step pays its expected reward."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pgjax.backend import programs
from pgjax.backend.fusion import lookup
from pgjax.model import checks, rows
from pgjax.model.arrays import as_key, draw_chances, namespace
from pgjax.model.dense import picker
from pgjax.model.mdp import MDP, check_mdp
from pgjax.model.node import Node
from pgjax.model.policy import check_policy
from pgjax.model.status import summary

__all__ = ["Rollouts", "Transitions", "rollouts", "transitions"]


class Transitions(NamedTuple):
    """Where some actions led, what they paid, and whether that ended the episode."""

    successors: Array
    rewards: Array
    ended: Array


class Rollouts(Node):
    """Trajectories, shaped (count, length). After its end, each is not `live` and pays 0."""

    states: Array
    actions: Array
    rewards: Array
    live: Array

    __repr__ = summary("states", "actions", "rewards")


class Simulator:
    """Turns uniform numbers into moves. The tables that it searches are made once."""

    def __init__(self, mdp: MDP) -> None:
        self.mdp, self.start = mdp, picker(mdp.initial)
        self._successor = mdp.dynamics.sampler()

    def move(self, states: Array, actions: Array, chance: Array) -> Transitions:
        """Take the actions. After the last stage of a horizon, a state stays as it is."""
        mdp, successors = self.mdp, self._successor(states, actions, chance)
        over = successors >= mdp.states
        successors = jnp.where(over, states, successors)
        ended = over if mdp.terminal_marks is None else over | lookup(mdp.terminal, successors)
        return Transitions(successors, lookup(mdp.rewards, states, actions), ended)

    def rollouts(self, key: Array, policy: Array, count: int, length: int) -> Rollouts:
        """Follow a policy from mu."""
        checks.fits_in_memory(
            f"{count:,} rollouts of {length:,} steps", 48 * count * length, "ask for fewer"
        )
        act, chances = picker(policy), draw_chances(key, (2 * length + 1, count))

        def step(carry: tuple[Array, Array], chance: Array) -> tuple[Any, Rollouts]:
            states, live = carry
            actions = act(states, chance[0])
            successors, rewards, ended = self.move(states, actions, chance[1])
            taken = Rollouts(states, actions, jnp.where(live, rewards, 0), live)
            return (successors, live & ~ended), taken

        first = self.start(chances[0])
        pairs = chances[1:].reshape(length, 2, count)
        _, taken = lax.scan(step, (first, ~self.mdp.terminal[first]), pairs)
        return jax.tree.map(jnp.transpose, taken)


def transitions(key: Any, mdp: MDP, states: Any, actions: Any) -> Transitions:
    """Draw one successor for each state and action; the two are broadcast together.

    Examples:
        >>> pg.sampling.transitions(0, pg.mdps.forest(), [0, 1, 2], 1).successors.tolist()
        [0, 0, 0]
    """
    xp = namespace(states, actions, check_mdp(mdp).rewards)
    pair = xp.broadcast_arrays(xp.asarray(states), xp.asarray(actions))
    if xp is np:
        for name, x, bound in zip(("states", "actions"), pair, mdp.rewards.shape, strict=True):
            rows.indices(name, x.ravel(), (x.size,), bound)
        pair = [x.astype(np.int32) for x in pair]
        if (barred := np.isneginf(np.asarray(mdp.rewards)[*pair])).any():
            where = mdp.names.describe(*(int(x[barred][0]) for x in pair))
            raise ValueError(f"actions: {where} is unavailable")
    return _transitions(checks.key(key), mdp, *pair)


def rollouts(key: Any, mdp: MDP, policy: Any, count: int, length: int) -> Rollouts:
    """Draw `count` trajectories of `length` steps from mu. The discount plays no part.

    Examples:
        >>> forest = pg.mdps.forest()
        >>> pg.sampling.rollouts(0, forest, pg.uniform_policy(forest), 100, 7).rewards.shape
        (100, 7)
    """
    policy = check_policy(check_mdp(mdp), policy).probabilities
    shape = checks.count("count", count), checks.count("length", length)
    return _rollouts(checks.key(key), mdp, policy, shape=shape)


@programs.jit
def _transitions(key: Array, mdp: MDP, states: Array, actions: Array) -> Transitions:
    pair = states.astype(jnp.int32), actions.astype(jnp.int32)
    return Simulator(mdp).move(*pair, draw_chances(key, states.shape))


@programs.jit
def _rollouts(key: Array, mdp: MDP, policy: Array, shape: tuple[int, int]) -> Rollouts:
    return Simulator(mdp).rollouts(as_key(key), policy, *shape)
