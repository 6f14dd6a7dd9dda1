"""Gradient ascent with any parameterisation and any optax optimiser."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from pgjax.evaluation.iterate import Iterate
from pgjax.methods.base import Method
from pgjax.model.arrays import Scalar, on_device
from pgjax.model.mdp import MDP
from pgjax.model.policy import Policy


class AscentState(NamedTuple):
    """The parameters of the policy, and the optimiser's own state."""

    parameters: Any
    optimiser: optax.OptState


class GradientAscent(Method):
    """Maximise V(mu) - penalty, with the gradient by automatic differentiation.

    Args:
        optimiser: Any optax optimiser, those with a line search included.
        logits: A function from the parameters to (S, A) logits. By default they are the logits.
        parameters: Where to start, in place of the run's `init`: a pytree, or a function from a
            random key to one.
        temperature: The weight tau of the entropy bonus.
        penalty: A function from the parameters and the `Policy` to a number. Recorded values and
            gaps do not include it.

    Examples:
        >>> import optax
        >>> method = pg.GradientAscent(optax.sgd(1.0))
        >>> print(pg.run(pg.mdps.bandit([1, 0], 0.5), method, steps=1).policy.round(4))
        [[0.7311 0.2689]]
    """

    optimiser: optax.GradientTransformation
    logits: Callable[[Any], Array] | None = None
    parameters: Any = None
    temperature: Scalar = 0.0
    penalty: Callable[[Any, Policy], Scalar] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.optimiser, optax.GradientTransformation):
            raise ValueError(f"optimiser must be like optax.sgd(0.1), got {self.optimiser!r}")
        for name in ("logits", "penalty"):
            if not (vars(self)[name] is None or callable(vars(self)[name])):
                raise ValueError(f"{name} must be a function, got {vars(self)[name]!r}")
        if self.logits is not None and self.parameters is None:
            raise ValueError("logits needs parameters: a pytree, or a function from a key to one")

    def init(self, mdp: MDP, start: Policy, key: Array) -> AscentState:
        first = self.parameters(key) if callable(self.parameters) else self.parameters
        first = jax.tree.map(on_device, super().init(mdp, start, key) if first is None else first)
        return AscentState(first, self.optimiser.init(first))

    def policy(self, state: AscentState, mdp: MDP) -> Policy:
        return self._policy(state.parameters, mdp)

    def step(self, state: AscentState, at: Iterate) -> AscentState:
        def loss(parameters: Any) -> Array:
            policy = self._policy(parameters, at.mdp)
            return self._penalty(parameters, policy) - at.evaluate(policy).value

        def parts(parameters: Any) -> tuple[Array, Array]:
            policy = self._policy(parameters, at.mdp)
            return self._penalty(parameters, policy), policy.logits

        # The chain rule from `at.gradient` spares a second evaluation of this policy.
        (penalty, _), pull_back = jax.vjp(parts, state.parameters)
        [slope] = pull_back((jnp.ones_like(penalty), -at.gradient))
        update = optax.with_extra_args_support(self.optimiser).update
        extras = {"value": penalty - at.value, "grad": slope, "value_fn": loss}
        with jax.numpy_dtype_promotion("standard"):  # optax mixes integers with floats.
            updates, inner = update(slope, state.optimiser, state.parameters, **extras)
        return AscentState(optax.apply_updates(state.parameters, updates), inner)

    def _policy(self, parameters: Any, mdp: MDP) -> Policy:
        logits = parameters if self.logits is None else self.logits(parameters)
        if (shape := getattr(logits, "shape", None)) != mdp.rewards.shape:
            raise ValueError(f"logits must have shape (S, A) = {mdp.rewards.shape}, got {shape}")
        return Policy.softmax(on_device(logits), mdp.available)

    def _penalty(self, parameters: Any, policy: Policy) -> Array:
        penalty = on_device(0.0 if self.penalty is None else self.penalty(parameters, policy))
        if penalty.ndim:
            raise ValueError(f"penalty must return one number, got shape {penalty.shape}")
        return penalty
