"""The compiled function that computes one tile of runs."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pgjax.backend import xla
from pgjax.backend.batching import LANE_STATES
from pgjax.backend.lanes import across_lanes
from pgjax.model.mdp import MDP
from pgjax.model.node import Node
from pgjax.sweeps.grid import Methods
from pgjax.sweeps.models import Models

# A pytree that maps an MDP, a method and a seed to named arrays.
Job = Callable[..., dict[str, Array]]

# The doubles in a vector register.
REGISTER = 8
# Transitions up to this size may be copied into every lane.
COPIED_ENTRIES = 2**16


class Tile(Node):
    """Some MDPs, and the method and seed of each run to make on every one of them."""

    job: Job
    models: Models
    methods: Methods
    seeds: Any

    @property
    def settings(self) -> tuple[dict[int, Array], Array]:
        """What differs between the runs on one MDP."""
        return self.methods.varying, self.seeds

    def run(self, mdp: MDP, setting: tuple[dict[int, Array], Array]) -> dict[str, Array]:
        """Make one run."""
        return self.job(mdp, self.methods.build(setting[0]), setting[1])


def compute(tile: Tile) -> dict[str, Array]:
    """Return the job's results, shaped (MDPs, runs, ...).

    Runs are the inner batch, so that they share their MDP's transitions. Small models go across
    lanes: their runs, or if those are too few, every pair of an MDP and a run.
    """
    models, settings = tile.models, tile.settings
    mdps = jax.vmap(models.build)(models.items) if models.stacked else models.build(models.items)
    count, runs = len(mdps.rewards) if models.stacked else 1, len(tile.seeds)
    small = mdps.states <= LANE_STATES

    def on_mdp(mdp: MDP) -> dict[str, Array]:
        if small and runs > 2:
            return _padded_lanes(partial(tile.run, mdp), runs, settings)
        if runs > 1:
            return jax.vmap(partial(tile.run, mdp))(settings)
        return _with_axis(tile.run(mdp, jax.tree.map(lambda x: x[0], settings)))

    copyable = small and count > 1 and mdps.dynamics.size <= count * COPIED_ENTRIES
    if copyable and runs < REGISTER < 2 * count * runs:
        which, setting = np.divmod(np.arange(count * runs), runs)
        pairs = _take(mdps, which), _take(settings, setting)
        results = _padded_lanes(tile.run, count * runs, *pairs)
        return {name: x.reshape(count, runs, *x.shape[1:]) for name, x in results.items()}
    return jax.vmap(on_mdp)(mdps) if models.stacked else _with_axis(on_mdp(mdps))


def compute_in_turn(tile: Tile) -> dict[str, Array]:
    """Return what `compute` does, making one run after another."""
    models = tile.models

    def on_item(item: Any) -> dict[str, Array]:
        return lax.map(partial(tile.run, models.build(item)), tile.settings)

    return lax.map(on_item, models.items) if models.stacked else _with_axis(on_item(models.items))


def _gains_from_a_batch(tile: Tile) -> bool:
    """Tell whether runs are too short to fill registers alone, or have much to share."""
    models, runs = tile.models, len(tile.seeds)
    mdp = models.items if models.ensemble is None else models.ensemble.shapes()
    states, actions = mdp.rewards.shape[-2:]
    if states <= 32:
        return models.stacked or runs > 2
    return runs > REGISTER or (runs > 1 and runs * actions > 64)


def _padded_lanes(function: Callable[..., Any], count: int, *batch: Any) -> dict[str, Array]:
    """Map across lanes, repeating the last entry until whole registers are filled."""
    lanes = np.minimum(np.arange(count + -count % REGISTER), count - 1)
    results = across_lanes(function, *_take(batch, lanes))
    return {name: x[:count] for name, x in results.items()}


def _take(tree: Any, indices: np.ndarray) -> Any:
    return jax.tree.map(lambda x: x[indices], tree)


def _with_axis(results: dict[str, Array]) -> dict[str, Array]:
    return {name: jnp.expand_dims(x, 0) for name, x in results.items()}


def compiled(tile: Tile) -> jax.stages.Compiled:
    """Return `compute`, compiled once for tiles of this structure on this tile's device."""
    leaves, structure = jax.tree.flatten(tile)
    [device] = tile.seeds.devices()
    return _compiled(
        structure, tuple((x.shape, x.dtype) for x in leaves), device, jax.enable_x64.value
    )


# Each program holds up to a thousand memory mappings, and Linux allows a process 65,530.
@lru_cache(maxsize=40)
def _compiled(structure: Any, types: Any, device: Any, _double: bool) -> jax.stages.Compiled:
    placed = jax.sharding.make_single_device_sharding(device)
    tile = structure.unflatten(jax.ShapeDtypeStruct(*kind, sharding=placed) for kind in types)
    alone = None if _gains_from_a_batch(tile) else xla.compile_kernel(compute_in_turn, tile, device)
    return alone or xla.compile_tile(compute, tile, device)
