"""The runs on which every statement is audited. The tests check a seeded part of them."""

import itertools

import jax
import jax.numpy as jnp

import pgjax as pg
from pgjax import step_sizes
from pgjax.theory import samples

STEPS = 40
SIZES = [1e-4, 1e-2, 0.1, 0.5, 1.0, 10.0, 100.0, 1e4]
TEMPERATURES = [1e-2, 0.1, 1.0]
OPTIONS = {"init": samples.skewed_policy, "rho": samples.skewed_rho}


class Menu(step_sizes.Normalised):
    """One of the steps that statements prescribe. The choice is a leaf, so all compile once."""

    choice: int = 0
    family: str = "constant"

    def __call__(self, at):
        mdp, h, tau = at.mdp, at.mdp.complement, at.temperature
        options = [self.c]
        if self.family == "projected":
            options += [step_sizes.ProjectedLinear(self.c)(at)]
            options += [step_sizes.ProjectedGammaRate(self.c)(at)]
        if self.family == "natural":
            options += [step_sizes.NaturalGammaRate()(at)]
        if self.family == "softmax":
            n = mdp.available.sum(-1).max().astype(h.dtype)
            options += [h**3 / 8, step_sizes.Adaptive(self.c)(at)]
            options += [step_sizes.Normalised(step_sizes.normalised_length(mdp))(at)]
            options += [h**3 / (8 + tau * (4 + 8 * jnp.log(n)))]
            options += [self.c * step_sizes.beta(mdp, jnp.where(tau > 0, tau, 1))]
        return jnp.stack([jnp.asarray(x, h.dtype) for x in options])[self.choice]


def ragged(key, states, actions):
    """An awkward MDP in which only the first two or more actions are available."""
    mdp = samples.awkward(key, states, actions)
    offered = jax.random.randint(jax.random.fold_in(key, 1), (), 2, actions + 1, jnp.int32)
    available = jnp.arange(actions, dtype=jnp.int32)[None] < offered
    return mdp.replace(rewards=jnp.where(available, mdp.rewards, -jnp.inf))


def methods(family):
    """Return the settings at which one family of methods is audited."""
    constant = [Menu(size, 0, family) for size in SIZES]
    soft = list(itertools.product(constant, TEMPERATURES))
    features = pg.features.Gaussian(3)
    if family == "projected":
        rules = [Menu(c, choice, family) for c in (0.1, 1.0) for choice in (1, 2)]
        return [pg.ProjectedPG(step) for step in constant + rules]
    if family == "natural":
        plain = [(step, 0.0) for step in (*constant, Menu(1.0, 1, family))]
        return [pg.NaturalPG(*x) for x in plain + soft]
    if family == "softmax":
        rules = [Menu(c, i, family) for c, i in ((1, 1), (0.1, 2), (1, 2), (10, 2), (1, 3))]
        safe = [Menu(c, i, family) for c, i in ((1, 4), (0.01, 5), (0.5, 5), (0.99, 5))]
        plain = [(step, 0.0) for step in constant + rules]
        return [pg.SoftmaxPG(*x) for x in plain + soft + [*itertools.product(safe, TEMPERATURES)]]
    if family == "iteration":
        return [pg.PolicyIteration(tau) for tau in (0.0, *TEMPERATURES, 10.0)]
    if family == "log-linear":
        sizes = [1e-7, *SIZES[:6]]
        return [pg.LogLinearNPG(features, *x) for x in itertools.product(sizes, TEMPERATURES)]
    return [pg.QNPG(features, *x) for x in itertools.product((0.01, 1.0, 100.0), TEMPERATURES)]


def options(family):
    """Return the start and rho. The log-linear theorems start from theta = 0."""
    return OPTIONS | ({"init": "uniform"} if family in ("log-linear", "q-npg") else {})


FAMILIES = ("projected", "natural", "softmax", "iteration", "log-linear", "q-npg")


def far_sighted(key, states, actions):
    """A ragged MDP, of which one in three has a discount of 0.999 or 0.9999."""
    mdp = ragged(key, states, actions)
    discounts = jnp.array([0.999, 0.9999, *[mdp.discount] * 4])
    return mdp.with_discount(jax.random.choice(jax.random.fold_in(key, 2), discounts))


def survey(family, states, actions, count):
    """Audit one family on `count` MDPs of one shape."""
    mdps = pg.mdps.ensemble(far_sighted, count, states=states, actions=actions)
    grid = {"setting": dict(enumerate(methods(family)))}
    return pg.theory.survey(mdps, lambda setting: setting, STEPS, grid=grid, **options(family))
