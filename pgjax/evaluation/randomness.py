"""The random numbers of a step, and the trajectories that it can draw."""

from abc import ABC, abstractmethod
from typing import Any

from jax import Array

from pgjax.evaluation.problem import Problem
from pgjax.model.arrays import draw_pair, step_key
from pgjax.sampling import Rollouts, Simulator


class Sampling(ABC):
    """The part of an `Iterate` that needs no solve: keys, and the simulator."""

    k: Any
    method: Any
    _run_key: Any
    _problem: Problem

    @property
    @abstractmethod
    def policy(self) -> Array:
        """pi(a | s), shaped (S, A)."""

    @property
    def key(self) -> Array:
        """A random key that belongs to this run and this step. A critic has another."""
        return step_key(self._run_key, self.k, getattr(self.method, "key_stream", 0))

    @property
    def critic_key(self) -> Array:
        """The key that a critic sees as `key`."""
        return step_key(self._run_key, self.k, 0)

    def draw_pair(self, number: Array, count: int) -> tuple[Array, Array]:
        """Return two arrays of uniform numbers that belong to this run, step and `number`."""
        return draw_pair(self._run_key, self.k, number, count)

    @property
    def simulator(self) -> Simulator:
        """What turns uniform numbers into starts and transitions."""
        return self._problem.simulator

    def rollouts(self, key: Array, count: int, length: int) -> Rollouts:
        """Draw trajectories of this policy, as `sampling.rollouts` does."""
        return self.simulator.rollouts(key, self.policy, count, length)
