"""Standard small examples."""

from typing import Any

import numpy as np

from pgjax.model import checks
from pgjax.model.arrays import Scalar
from pgjax.model.mdp import MDP


def bandit(rewards: Any, discount: Scalar = 0.0) -> MDP:
    """Return one state that loops to itself, with a reward for each action."""
    rewards = checks.numbers("rewards", rewards)
    if rewards.ndim != 1 or not rewards.size:
        raise ValueError(f"rewards must have shape (actions,), got {rewards.shape}")
    return MDP(np.ones((1, len(rewards), 1)), rewards[None], discount)


def chain(length: int, discount: Scalar | None = None) -> MDP:
    """Return a chain on which the uniform policy's gradient is exponentially small in `length`.

    There are `length + 2` states and four actions. Action 0 moves on and the others move back;
    every action leaves the first state, and only action 0 in the last state pays, 1, and stays.
    Runs start in the first state, and the discount is `length / (length + 1)` by default.

    It is modelled on the example in Agarwal, Kakade, Lee and Mahajan, "On the Theory of Policy
    Gradient Methods", and may differ from theirs in details.
    """
    checks.sparse_fits(4 * ((length := checks.count("length", length)) + 2))
    states = np.arange(length + 2)
    successors = np.stack([np.minimum(states + 1, length + 1), *[abs(states - 1)] * 3], axis=1)
    rewards = np.zeros(successors.shape)
    rewards[-1, 0] = 1
    discount = length / (length + 1) if discount is None else discount
    certain = np.ones((*successors.shape, 1))
    return MDP.from_successors(successors[..., None], certain, rewards, discount, states == 0)


def river_swim(states: int = 6, discount: Scalar = 0.9) -> MDP:
    """Return Strehl and Littman's RiverSwim.

    Action 0 drifts left, and pays 5 at the left bank. Action 1 swims right against the current,
    and pays 10,000 each time that it holds the right bank.

    Examples:
        >>> round(float(pg.solve(pg.mdps.river_swim()).v[0]), 6)
        1530.963998
    """
    checks.sparse_fits(6 * (states := checks.count("states", states, least=2)))
    here = np.arange(states)
    neighbours = np.clip(here[:, None, None] + np.array([[-1, 0, 1]] * 2), 0, states - 1)
    probabilities = np.tile([[1, 0, 0], [0.1, 0.6, 0.3]], (states, 1, 1))
    probabilities[-1, 1] = 0.7, 0, 0.3
    rewards = np.zeros(probabilities.shape)
    rewards[0, 0, 0], rewards[-1, 1, 2] = 5, 10_000
    return MDP.from_successors(neighbours, probabilities, rewards, discount)


def forest(
    states: int = 3,
    discount: Scalar = 0.9,
    *,
    fire: float = 0.1,
    wait_reward: float = 4.0,
    cut_reward: float = 2.0,
) -> MDP:
    """Return the forest management problem of the MDP toolboxes.

    The state is the forest's age. Action 0 waits, and a fire resets the age with probability
    `fire`; action 1 cuts, which pays 1 unless the age is 0. In the oldest state, waiting pays
    `wait_reward` and cutting pays `cut_reward`.
    """
    checks.sparse_fits(4 * (states := checks.count("states", states, least=2)))
    age = np.arange(states)
    fire = checks.probability("fire", fire)
    successors = np.zeros((states, 2, 2), int)
    successors[:, 0, 1] = np.minimum(age + 1, states - 1)
    probabilities = np.tile([[fire, 1 - fire], [1, 0]], (states, 1, 1))
    rewards = np.stack([np.zeros(states), age > 0], axis=1)
    rewards[-1] = wait_reward, cut_reward
    return MDP.from_successors(successors, probabilities, rewards, discount)
