"""Odd sizes and other interfaces, beside the plain JAX baseline; the target is 1x everywhere.

python benchmarks/width.py [sweeps | axes | interfaces | handovers | methods | functions | files]

The baseline's batched LAPACK calls can hang, so run this under `timeout`.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
import quantecon
from baselines import plain_jax
from common import race

import pgjax as pg

jax.config.update("jax_enable_x64", True)
LABELS = {pg.NaturalPG: "npg", pg.SoftmaxPG: "pg"}


def uniform(count, states, actions):
    return [pg.mdps.uniform(seed, states, actions, 0.99) for seed in range(count)]


def grid(side):
    return [pg.mdps.grid(["." * side] * (side - 1) + ["." * (side - 1) + "G"], 0.99)]


def compare(title, ours, theirs):
    figures, found, expected = race(ours, {"plain": theirs}, 3)
    tolerance = 1e-8 if jax.enable_x64.value else 1e-3
    np.testing.assert_allclose(np.squeeze(found), np.squeeze(expected["plain"]), rtol=tolerance)
    report(title, figures)


def report(title, figures):
    print(f"{title:48} {1e3 * figures['seconds']:8.2f} ms {figures['speed-up']:6.2f}x", flush=True)


def against_plain(title, call, mdps, method, sizes, steps):
    step_sizes = np.geomspace(0.1, 10, sizes)
    arrays = jnp.stack([m.transitions for m in mdps]), jnp.stack([m.rewards for m in mdps])
    compare(
        f"{title}, {len(mdps)} of {mdps[0].states} x {mdps[0].actions}, {sizes} {LABELS[method]}",
        partial(call, mdps, method, step_sizes, steps),
        partial(plain_jax, *arrays, 0.99, step_sizes, steps, LABELS[method]),
    )


def by_sweep(mdps, method, step_sizes, steps):
    return pg.sweep(mdps, method, steps, grid={"step_size": step_sizes}, record="value")[
        "value"
    ].data


def by_run(mdps, method, step_sizes, steps):
    return pg.run(mdps[0], method(step_sizes[0]), steps, record="value").history["value"]


@partial(jax.jit, static_argnums=(1, 3))
def by_vmap(mdps, method, step_sizes, steps):
    return jax.vmap(lambda size: by_run(mdps, method, [size], steps))(step_sizes)


def sweeps():
    against_plain("sweep", by_sweep, uniform(50, 7, 2), pg.NaturalPG, 3, 500)
    against_plain("sweep", by_sweep, uniform(6, 33, 5), pg.SoftmaxPG, 11, 200)
    against_plain("sweep", by_sweep, uniform(4, 120, 3), pg.NaturalPG, 3, 100)
    against_plain("sweep", by_sweep, uniform(1, 400, 16), pg.SoftmaxPG, 3, 20)
    against_plain("sweep, grid", by_sweep, grid(10), pg.NaturalPG, 6, 100)
    against_plain("sweep, grid", by_sweep, grid(20), pg.SoftmaxPG, 4, 20)
    with jax.enable_x64(False):
        against_plain("sweep, float32", by_sweep, uniform(6, 33, 5), pg.NaturalPG, 11, 200)


def axes():
    """Time 24 runs along each kind of axis, beside 24 step sizes on one MDP."""
    for states, actions, steps in (7, 2, 2000), (33, 5, 300), (150, 6, 30):
        mdps, numbers = uniform(24, states, actions), np.linspace(0.5, 0.99, 24)
        sweep = partial(pg.sweep, method=pg.NaturalPG(1.0), steps=steps)
        along = {
            "discount": partial(sweep, mdps[0], grid={"discount": numbers}),
            "temperature": partial(sweep, mdps[0], grid={"temperature": numbers}),
            "seed": partial(sweep, mdps[0], seeds=24, init="random"),
            "mdp": partial(sweep, mdps),
        }
        usual = {"step size": partial(sweep, mdps[0], grid={"step_size": numbers})}
        for name, call in along.items():
            report(f"along {name}, {states} x {actions}", race(call, usual, 3)[0])


def interfaces():
    against_plain("run", by_run, uniform(1, 7, 2), pg.NaturalPG, 1, 2000)
    against_plain("run", by_run, uniform(1, 20, 4), pg.SoftmaxPG, 1, 1000)
    against_plain("run", by_run, uniform(1, 50, 20), pg.NaturalPG, 1, 500)
    against_plain("run, corridor", by_run, [pg.mdps.river_swim(60, 0.99)], pg.NaturalPG, 1, 500)
    against_plain("run, grid", by_run, grid(15), pg.NaturalPG, 1, 50)
    against_plain("vmap of run", by_vmap, uniform(1, 7, 2), pg.NaturalPG, 40, 500)
    against_plain("vmap of run", by_vmap, uniform(1, 33, 5), pg.SoftmaxPG, 20, 200)


def handovers():
    """Time both sides of each size at which one solver or layout hands over to another."""
    for states in (24, 25, 32, 33, 64, 65, 96, 97):
        slow = [pg.mdps.garnet(seed, states, 4, 2, 0.99) for seed in range(4)]
        against_plain("run, Garnet", by_run, slow[:1], pg.NaturalPG, 1, 300)
        against_plain("sweep, Garnet", by_sweep, slow, pg.NaturalPG, 8, 300)
        against_plain("sweep", by_sweep, uniform(4, states, 4), pg.NaturalPG, 16, 300)


def methods():
    """Time a step of every tabular method beside a step of the baseline's NPG."""
    critics = pg.critics.Noisy(0.1), pg.critics.Lookahead(3), pg.critics.MonteCarlo(4, 10)
    critics += (pg.critics.TD(0.1, 50),)
    contenders = {
        "ProjectedPG": pg.ProjectedPG(1.0),
        "NaturalPG with entropy": pg.NaturalPG(1.0, 0.1),
        "PolicyIteration": pg.PolicyIteration(),
        "MirrorDescent": pg.MirrorDescent(1.0, 0.1),
        "MirrorDescent, Euclidean with entropy": pg.MirrorDescent(1.0, 0.1, pg.Euclidean()),
        "GradientAscent, Adam": pg.GradientAscent(optax.adam(0.1)),
        "NaturalPG, Tsallis": pg.NaturalPG(1.0, 0.1, regulariser=pg.regularisers.Tsallis(2.0)),
        "SoftmaxPG, Armijo": pg.SoftmaxPG(pg.step_sizes.Armijo()),
        "AcceleratedPG": pg.AcceleratedPG(1.0),
        "ValueIteration": pg.ValueIteration(),
        "Reinforce": pg.Reinforce(0.01),
        **{type(critic).__name__: pg.NaturalPG(1.0, critic=critic) for critic in critics},
    }
    for states, actions, steps in (7, 2, 2000), (33, 5, 500), (400, 16, 20):
        [mdp] = uniform(1, states, actions)
        plain = partial(
            plain_jax, mdp.transitions[None], mdp.rewards[None], 0.99, np.ones(1), steps, "npg"
        )
        for name, method in contenders.items():
            ours = partial(pg.run, mdp, method, steps, record="value")
            report(f"{name}, {states} x {actions}", race(ours, {"plain": plain}, 3)[0])


@jax.jit
def plain_values(transitions, rewards, policy):
    system = jnp.eye(len(rewards)) - 0.99 * jnp.einsum("sa,sat->st", policy, transitions)
    return jnp.linalg.solve(system, (policy * rewards).sum(1))


def functions():
    """Time one call of each beside one plain solve, which does a part of their work."""
    for mdp in (*uniform(1, 7, 2), *uniform(1, 120, 3), *uniform(1, 400, 16)):
        policy = pg.uniform_policy(mdp)
        plain = partial(plain_values, mdp.transitions, mdp.rewards, policy)
        calls = {f.__name__: partial(f, mdp, policy) for f in (pg.evaluate, pg.gap)}
        for name, call in (calls | {"solve": partial(pg.solve, mdp)}).items():
            report(f"{name}, {mdp.states} x {mdp.actions}", race(call, {"plain": plain}, 15)[0])


def files():
    """Time the loaders and importers, which validate, beside reading or copying the arrays."""

    def timing(title, ours, theirs):
        report(title, race(lambda: ours().rewards, {"plain": theirs}, 5)[0])

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.npz")
        for mdp in (*uniform(1, 7, 2), *uniform(1, 1000, 10), pg.mdps.garnet(0, 10**5, 8, 5, 0.99)):
            pg.save(mdp, path)
            title = f"load .npz, {mdp.states} x {mdp.actions}"
            timing(title, partial(pg.load, path), lambda: jax.device_put(dict_of(path)))
    for mdp in (*uniform(1, 7, 2), *uniform(1, 1000, 10)):
        p, r, size = np.array(mdp.transitions), np.array(mdp.rewards), f"{mdp.states} states"
        toolbox, copy = p.swapaxes(0, 1).copy(), partial(jnp.array, p)
        timing(f"from_toolbox, {size}", partial(pg.from_toolbox, toolbox, r, 0.99), copy)
        ddp = quantecon.markov.DiscreteDP(r, p, 0.99)
        timing(f"from_quantecon, {size}", partial(pg.from_quantecon, ddp), copy)
    for side in 4, 100:
        make = partial(gymnasium.make, "FrozenLake-v1", desc=["S" + "F" * (side - 2) + "G"] * side)
        timing(f"from_gymnasium, {side**2} states", partial(pg.from_gymnasium, make(), 0.99), make)


def dict_of(path):
    with np.load(path) as arrays:
        return {name: arrays[name] for name in arrays if name != "names"}


if __name__ == "__main__":
    parts = {
        f.__name__: f for f in (sweeps, axes, interfaces, handovers, methods, functions, files)
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
