"""Features phi(s, a) for log-linear policies: arrays shaped (S, A, d), of norm at most 1.

A function returns an array. A class says how to draw one: a method that is given an instance draws
from its run's key, so each seed of a sweep has its own features.
"""

from abc import ABC, abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pgjax.model import checks
from pgjax.model.arrays import as_key, draw_normal, einsum, float_type, namespace, on_device
from pgjax.model.mdp import MDP, check_mdp
from pgjax.model.node import Node, static


class Features(Node, ABC):
    """A recipe for features. Subclasses define `draw`."""

    @abstractmethod
    def draw(self, key: Array, mdp: MDP) -> Array:
        """Return features shaped (S, A, d)."""


def check_features(features: Any, name: str = "features") -> Array | Features:
    """Validate a recipe, or a finite array with three axes."""
    if isinstance(features, Features):
        return features
    if callable(features):
        raise ValueError(f"{name} must be an array or an instance such as Gaussian(8): {features}")
    values = checks.numbers(name, features)
    if values.ndim != 3 or 0 in values.shape:
        raise ValueError(f"{name} must have shape (S, A, d), got {values.shape}")
    values = checks.require(
        values,
        namespace(values).isfinite(values),
        lambda s, a, i: f"{name} at state {s}, action {a}: {values[s, a, i]:g} is not finite",
    )
    return on_device(values)


def realise(features: Array | Features, key: Any, mdp: MDP, name: str = "features") -> Array:
    """Return the array that validated features stand for on an MDP."""
    array = features.draw(key, mdp) if isinstance(features, Features) else features
    if jnp.ndim(array) != 3 or array.shape[:2] != mdp.rewards.shape:
        raise ValueError(
            f"{name} must have shape (S, A, d) = ({mdp.states}, {mdp.actions}, d), "
            f"got {jnp.shape(array)}"
        )
    return on_device(array)


class OneHot(Features):
    """The features of `one_hot`, for whichever MDP is run."""

    def draw(self, key: Any, mdp: MDP) -> Array:
        pairs = mdp.rewards.size
        _fits(mdp, pairs)
        return jnp.eye(pairs).reshape(mdp.states, mdp.actions, pairs)


class Gaussian(Features):
    """The features of `gaussian`, drawn afresh for each seed."""

    dimension: int = static()

    def __post_init__(self) -> None:
        self._set(dimension=checks.count("dimension", self.dimension))

    def draw(self, key: Array, mdp: MDP) -> Array:
        _fits(mdp, self.dimension)
        features = draw_normal(key, (*mdp.rewards.shape, self.dimension))
        return features / _longest(features)


class NeuralTangent(Features):
    """The features of `neural_tangent`, drawn afresh for each seed."""

    width: int = static()
    inputs: Array | Features = Gaussian(4)

    def __post_init__(self) -> None:
        self._set(width=checks.count("width", self.width))
        self._set(inputs=check_features(self.inputs, "inputs"))

    def draw(self, key: Array, mdp: MDP) -> Array:
        input_key, weight_key = jax.random.split(as_key(key))
        inputs = realise(self.inputs, input_key, mdp, "inputs")
        inputs /= jnp.maximum(_longest(inputs), 1)
        _fits(mdp, self.width * inputs.shape[-1])
        normals = draw_normal(weight_key, (self.width, 1 + inputs.shape[-1]))
        signs, weights = jnp.where(normals[:, 0] < 0, -1.0, 1.0), normals[:, 1:]
        gates = jnp.where(einsum("ik,sak->sai", weights, inputs) >= 0, signs[None, None], 0)
        blocks = gates[..., None] * inputs[:, :, None] / self.width**0.5
        return blocks.reshape(mdp.states, mdp.actions, -1)


def one_hot(mdp: MDP) -> Array:
    """Return one feature for each state and action, which makes log-linear policies tabular.

    Examples:
        >>> pg.features.one_hot(pg.mdps.bandit([1, 0])).tolist()
        [[[1.0, 0.0], [0.0, 1.0]]]
    """
    return OneHot().draw(None, check_mdp(mdp))


def gaussian(key: Any, mdp: MDP, dimension: int) -> Array:
    """Draw independent standard normal features, and scale all so that the longest has norm 1.

    Examples:
        >>> pg.features.gaussian(jax.random.key(0), pg.mdps.forest(), 4).shape
        (3, 2, 4)
    """
    return Gaussian(dimension).draw(checks.key(key), check_mdp(mdp))


def neural_tangent(key: Any, mdp: MDP, width: int, inputs: Any = NeuralTangent.inputs) -> Array:
    """Draw the gradient of a random two-layer ReLU network in its first layer.

    Block i of phi is c_i x 1{W_i . x >= 0} / sqrt(width), with c_i = +-1 and W_i standard normal.
    Units that never fire, or that fire alike, make these features redundant.

    Args:
        key: A JAX key or an integer seed.
        mdp: The MDP.
        width: The number of hidden units.
        inputs: The network's input x(s, a): an (S, A, k) array, or a recipe for one. If the
            longest has a norm above 1, all are divided by that norm.

    Examples:
        >>> pg.features.neural_tangent(0, pg.mdps.forest(), 5, pg.features.Gaussian(2)).shape
        (3, 2, 10)

    References:
        Cayci, He and Srikant.
    """
    return NeuralTangent(width, inputs).draw(checks.key(key), check_mdp(mdp))


def _longest(features: Array) -> Array:
    return jnp.sqrt((features**2).sum(-1).max())


def _fits(mdp: MDP, dimension: int) -> None:
    checks.fits_in_memory(
        f"{dimension:,} features for {mdp.states:,} states and {mdp.actions:,} actions",
        mdp.rewards.size * dimension * float_type().itemsize,
        "use fewer features, or a tabular method",
    )
