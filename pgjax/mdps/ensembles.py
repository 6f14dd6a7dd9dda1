"""Ensembles: numbered random MDPs that are drawn only when they are needed."""

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pgjax.backend import programs
from pgjax.model import checks
from pgjax.model.mdp import MDP, check_mdp, discount_fields, is_undiscounted
from pgjax.model.node import Node, static
from pgjax.model.signatures import keywords, signature, takes_any_keyword

# Keeps an ensemble's keys apart from those of a run with the same seed.
_STREAM = 0x6D6470


class Ensemble(Node):
    """A sequence of random MDPs; `ensemble[i]` rebuilds one. Made by `ensemble`."""

    seed: Array
    discount: dict[str, Array] | None
    arrays: dict[str, Any]
    generator: Callable[..., MDP] = static()
    options: tuple[tuple[str, Any], ...] = static()
    count: Any = None
    changes: tuple[Callable[[MDP], MDP], ...] = static(default=())

    def draw(self, index: Array) -> MDP:
        """Draw MDP number `index`. This can be traced."""
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(self.seed), _STREAM), index)
        options = dict(self.options) | self.arrays
        if missing := self._missing:
            raise ValueError(
                f"the ensemble lacks {', '.join(missing)}; give that here or in the grid"
            )
        if self.discount is None:
            mdp = check_mdp(self.generator(key, **options))
        else:
            discount, rounding = self.discount["discount"], self.discount["discount_rounding"]
            if self._takes("discount"):
                mdp = check_mdp(self.generator(key, discount=discount, **options))
            else:
                mdp = check_mdp(self.generator(key, **options)).with_discount(discount)
            mdp = mdp.replace(discount_rounding=jnp.where(mdp.discount == discount, rounding, 0))
        for change in self.changes:
            mdp = check_mdp(change(mdp))
        return mdp

    def map(self, change: Callable[[MDP], MDP]) -> Ensemble:
        """Return the ensemble of `change(mdp)`, for a function that JAX can trace.

        Examples:
            >>> many = pg.mdps.ensemble(pg.mdps.uniform, 100, states=5, actions=3, discount=0.9)
            >>> many.map(lambda mdp: mdp.with_horizon(10, discount=1))[7]
            MDP(states=50, actions=3, discount=1, horizon=10)
        """
        return self.replace(changes=(*self.changes, change))._traced()

    @property
    def parameters(self) -> list[str]:
        """The names that `with_options` takes."""
        given = *dict(self.options), *self.arrays
        return list(dict.fromkeys([*keywords(self.generator)[1:], *given, "discount"]))

    def with_options(self, **options: Any) -> Ensemble:
        """Return the ensemble with other options, whose floats are traced if they can be."""
        made = self._with(options)
        if floats := {n: x for n, x in made.options if n in options and isinstance(x, float)}:
            # A generator may use a float to choose a shape or a branch.
            with suppress(ValueError, TypeError):
                return made._with({name: np.asarray(x) for name, x in floats.items()})
        return made

    def _with(self, changes: dict[str, Any]) -> Ensemble:
        options, discount = dict(self.options) | self.arrays | changes, self.discount
        if "discount" in changes:
            # A discount of 1 chooses another criterion, so the generator must see it as it is.
            seen = is_undiscounted(options["discount"]) and self._takes("discount")
            discount = None if seen else discount_fields(options.pop("discount"))
        if unknown := [name for name in options if not self._takes(name)]:
            raise ValueError(
                f"the generator takes no {unknown[0]}; choose from {', '.join(self.parameters)}"
            )
        arrays = {
            name: jnp.asarray(options.pop(name))
            for name, value in list(options.items())
            if isinstance(value, list | np.ndarray | Array)
        }
        fixed = tuple(sorted(options.items()))
        return self.replace(discount=discount, arrays=arrays, options=fixed)._traced()

    def _takes(self, name: str) -> bool:
        return name in keywords(self.generator) or takes_any_keyword(self.generator)

    @property
    def _missing(self) -> list[str]:
        given = {*dict(self.options), *self.arrays, *(self.discount or ())}
        _, *parameters = signature(self.generator).parameters.values()
        needed = (p for p in parameters if p.default is p.empty and p.name not in given)
        return [p.name for p in needed if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]

    def _traced(self) -> Ensemble:
        try:
            if not self._missing:
                self.shapes()
        except jax.errors.JAXTypeError as error:
            raise ValueError(
                "generator cannot be traced: write it with jax.numpy, or pass a list of MDPs to "
                "sweep"
            ) from error
        return self

    def shapes(self) -> MDP:
        """Return an MDP whose arrays are only shapes and types, without drawing one."""
        return programs.shapes(Ensemble.draw, self, np.uint32(0))

    def __len__(self) -> int:
        return int(self.count)

    def __getitem__(self, index: int) -> MDP:
        return _draw(self, np.uint32(range(len(self))[operator.index(index)]))

    def __iter__(self) -> Iterator[MDP]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options)
        if self.discount is not None:
            options += f", discount={self.discount['discount']:.7g}"
        name = getattr(self.generator, "__name__", "generator")
        return f"ensemble({name}, {self.count}, seed={self.seed}{options})" + "".join(
            f".map({getattr(change, '__name__', change)})" for change in self.changes
        )


_draw = programs.generator(Ensemble.draw)


def ensemble(generator: Callable[..., MDP], count: int, seed: int = 0, **options: Any) -> Ensemble:
    """Describe `count` random MDPs without drawing them. `sweep` draws them chunk by chunk.

    MDP number i depends only on the seed and on i, so a longer ensemble extends a shorter one.

    Args:
        generator: A function `(key, **options) -> MDP` that JAX can trace.
        count: The number of MDPs.
        seed: Which ensemble to draw.
        **options: Passed to the generator. A sweep's grid may change them, or complete them.

    Examples:
        >>> many = pg.mdps.ensemble(pg.mdps.uniform, 10**6, states=5, actions=3, discount=0.9)
        >>> many[123456]
        MDP(states=5, actions=3, discount=0.9)
    """
    if not callable(generator):
        raise ValueError(f"generator must be a function such as mdps.uniform, got {generator!r}")
    seed_bits: Any = np.uint32(checks.seed("seed", seed))
    count = checks.seed("count", checks.count("count", count))
    return Ensemble(seed_bits, None, {}, generator, (), count)._with(options)
