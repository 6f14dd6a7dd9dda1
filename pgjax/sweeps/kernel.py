"""The compiled function that computes one tile of runs."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pgjax.exact import xla
from pgjax.exact.batching import LANE_STATES
from pgjax.exact.lanes import across_lanes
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
# From this size on, a register's worth of MDPs overflows the cache, and lone runs take turns.
CACHED_ENTRIES = 2**14


class Tile(Node):
    """Some MDPs, and the method and seed of each run to make on every one of them.

    A `wide` tile is laid out for an accelerator.
    """

    job: Job
    models: Models
    methods: Methods
    seeds: Any
    wide: bool


def compute(tile: Tile) -> dict[str, Array]:
    """Return the job's results, shaped (MDPs, runs, ...).

    Runs are the inner batch, so that they share their MDP's transitions. Small models go across
    lanes: their runs, or if those are too few, every pair of an MDP and a run.
    """
    models, settings = tile.models, (tile.methods.varying, tile.seeds)
    mdps = jax.vmap(models.build)(models.items) if models.stacked else models.build(models.items)
    count, runs = len(mdps.rewards) if models.stacked else 1, len(tile.seeds)
    small = mdps.states <= LANE_STATES

    def one_run(mdp: MDP, setting: tuple[dict[int, Array], Array]) -> dict[str, Array]:
        return tile.job(mdp, tile.methods.build(setting[0]), setting[1])

    def on_mdp(mdp: MDP) -> dict[str, Array]:
        if small and runs > 2:
            return _padded_lanes(partial(one_run, mdp), runs, settings)
        if runs > 1:
            return jax.vmap(partial(one_run, mdp))(settings)
        return _with_axis(one_run(mdp, jax.tree.map(lambda x: x[0], settings)))

    if not models.stacked:
        return _with_axis(on_mdp(mdps))
    if runs == 1 and not tile.wide and mdps.dynamics.size > count * CACHED_ENTRIES:
        return lax.map(on_mdp, mdps)
    copyable = small and mdps.dynamics.size <= count * COPIED_ENTRIES
    if copyable and runs < REGISTER < 2 * count * runs:
        which, setting = np.divmod(np.arange(count * runs), runs)
        pairs = _take(mdps, which), _take(settings, setting)
        results = _padded_lanes(one_run, count * runs, *pairs)
        return {name: x.reshape(count, runs, *x.shape[1:]) for name, x in results.items()}
    return jax.vmap(on_mdp)(mdps)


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
    return xla.compile_tile(compute, tile, device)
