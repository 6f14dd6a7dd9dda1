"""How wide a batch should be, and who computes it."""

import dataclasses
import os
from typing import Any

import jax
import psutil

from pgjax.backend.batching import LANE_STATES
from pgjax.linear.automatic import is_matrix_free
from pgjax.model.arrays import float_type
from pgjax.model.mdp import MDP
from pgjax.sweeps.kernel import COPIED_ENTRIES, REGISTER

# The working set of one CPU thread: about the size of a core's second-level cache.
_CACHE = 2**20


@dataclasses.dataclass(frozen=True)
class Hardware:
    """The workers of this process.

    Attributes:
        workers: The device of each thread that sends batches.
        memory: The bytes that one batch may use.
        wide: Whether to fill that memory, as accelerators want, or to stay in a CPU's cache.
    """

    workers: tuple[Any, ...]
    memory: int
    wide: bool

    @classmethod
    def detect(cls) -> "Hardware":
        """Use every local accelerator, or else every core that this process may run on."""
        devices = jax.local_devices()
        if devices[0].platform != "cpu":
            # Two batches are in flight on each device, and the caller keeps half of what is free.
            free = min(_free_memory(device) for device in devices)
            return cls(tuple(devices) * 2, free // 4, wide=True)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        threads = max(cores or 1, len(devices))
        workers = tuple(devices[i % len(devices)] for i in range(threads))
        return cls(workers, min(psutil.virtual_memory().total // (4 * threads), 2**31), wide=False)

    def width(self, mdp: MDP, runs_per_mdp: int) -> int:
        """Return how many runs to put in one batch."""
        item, states, entries = float_type().itemsize, mdp.states, mdp.dynamics.size
        chain = entries if is_matrix_free(states, entries) else states**2
        run = item * (chain + 6 * mdp.rewards.size)
        with_mdp = run + item * entries // runs_per_mdp
        if self.wide:
            return max(1, self.memory // (4 * with_mdp))
        if is_matrix_free(states, entries):
            return 1
        # Runs on one MDP share its transitions, which pays even when they overflow the cache.
        lanes = REGISTER if states <= LANE_STATES and entries <= COPIED_ENTRIES else 1
        return max(min(_CACHE // with_mdp, 256), min(runs_per_mdp, 32), lanes)


def _free_memory(device: Any) -> int:
    stats = device.memory_stats() or {}
    return stats.get("bytes_limit", 2**32) - stats.get("bytes_in_use", 0)
