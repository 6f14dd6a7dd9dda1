"""One long run of a small model, with 100 steps saved, beside the Numba baseline."""

from functools import partial

import jax
import numpy as np
from baselines import numba_threads
from common import race
from sweeps import METHODS

import pgjax as pg

STEPS = {(1, 3): 10**7, (5, 5): 2 * 10**6, (12, 4): 10**6, (22, 3): 500_000, (30, 5): 200_000}

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for (states, actions), steps in STEPS.items():
        mdp, saved = pg.mdps.uniform(0, states, actions, 0.99), pg.log_spaced(steps)
        arrays = np.array(mdp.transitions)[None], np.array(mdp.rewards)[None]
        for label, method in METHODS.items():
            ours = partial(pg.run, mdp, method(0.01), steps, record="value", save_at=saved)
            rival = partial(numba_threads, *arrays, 0.99, np.array([0.01]), steps, label)
            figures, result, results = race(ours, {"numba": rival}, 3)
            np.testing.assert_allclose(result.history["value"], results["numba"][0, 0, saved], 1e-9)
            print(
                f"{states} x {actions}, {label}: {figures['speed-up']:.2f} times Numba (target 1)"
            )
