"""Random MDPs. A key names the same MDP in float32 and float64."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from pgjax.backend import programs
from pgjax.model import checks
from pgjax.model.arrays import Scalar, as_key, draw_uniform
from pgjax.model.dense import Dense
from pgjax.model.mdp import MDP
from pgjax.model.sparse import from_table


def uniform(key: Array, states: int, actions: int, discount: Scalar) -> MDP:
    """Draw rewards and transition weights uniformly from (0, 1), as Liu, Li and Wei do.

    Examples:
        >>> pg.mdps.uniform(jax.random.key(0), states=50, actions=20, discount=0.99)
        MDP(states=50, actions=20, discount=0.99)
    """
    states, actions = checks.count("states", states), checks.count("actions", actions)
    checks.dense_fits(states, actions)
    return _uniform(checks.key(key), states=states, actions=actions).with_discount(discount)


def garnet(key: Array, states: int, actions: int, branching: int, discount: Scalar) -> MDP:
    """Draw a Garnet MDP, whose every action leads to `branching` distinct random states.

    Their probabilities are uniform on the simplex, and rewards are uniform in (0, 1).

    Examples:
        >>> pg.mdps.garnet(jax.random.key(0), states=50, actions=20, branching=3, discount=0.99)
        MDP(states=50, actions=20, discount=0.99)
    """
    states, actions = checks.count("states", states), checks.count("actions", actions)
    if (branching := checks.count("branching", branching)) > states:
        raise ValueError(f"branching must be at most states = {states}, got {branching}")
    checks.fits_in_memory(
        "this Garnet MDP", 12 * states * actions * branching, "ask for fewer transitions"
    )
    return _garnet(
        checks.key(key), states=states, actions=actions, branching=branching
    ).with_discount(discount)


@programs.generator
def _uniform(key: Array, states: int, actions: int) -> MDP:
    numbers = draw_uniform(key, (states, actions, states + 1))
    weights = numbers[..., 1:]
    return MDP.unchecked(Dense(weights / weights.sum(-1, keepdims=True)), numbers[..., 0])


@programs.generator
def _garnet(key: Array, states: int, actions: int, branching: int) -> MDP:
    successor_key, key = jax.random.split(as_key(key))

    def choose(j: Array, chosen: Array) -> Array:
        """Floyd's way to sample without replacement."""
        last, own_key = states - branching + j, jax.random.fold_in(successor_key, j)
        candidate = jax.random.randint(own_key, (states, actions), 0, last + 1, jnp.int32)
        return chosen.at[j].set(jnp.where((chosen == candidate[None]).any(0), last, candidate))

    nobody = jnp.full((branching, states, actions), -1, jnp.int32)
    successors = jnp.moveaxis(
        lax.fori_loop(jnp.int32(0), jnp.int32(branching), choose, nobody), 0, -1
    )
    numbers = draw_uniform(key, (states, actions, branching + 1))
    weights = -jnp.log(numbers[..., 1:])
    dynamics = from_table(successors, weights / weights.sum(-1, keepdims=True))
    return MDP.unchecked(dynamics, numbers[..., 0])
