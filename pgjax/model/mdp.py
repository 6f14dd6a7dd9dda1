"""The finite discounted MDP."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pgjax.model import checks, sparse
from pgjax.model.arrays import float_type, is_traced, namespace, on_device
from pgjax.model.dense import Dense
from pgjax.model.node import Node, static
from pgjax.model.transitions import Transitions


class Names(NamedTuple):
    """What states and actions are called; None stands for 0, 1, 2 and so on."""

    states: tuple[str | int, ...] | None = None
    actions: tuple[str | int, ...] | None = None

    def describe(self, state: int, action: int | None = None) -> str:
        """Name a state, or a state and an action, in a message."""
        text = f"state {self.states[state]!r}" if self.states else f"state {state}"
        if action is None:
            return text
        return f"{text}, action {repr(self.actions[action]) if self.actions else action}"


class MDP(Node):
    """A finite discounted Markov decision process whose rewards are maximised.

    Args:
        transitions: P(t | s, a), shaped (S, A, S). Rows within 1e-4 of summing to 1 are
            renormalised.
        rewards: Shaped (S, A), or (S, A, S) for a reward on each transition. A reward of `-inf`
            marks an action as unavailable in that state; its transition row is ignored.
        discount: In [0, 1).
        initial: The start distribution mu; uniform by default.

    Examples:
        >>> pg.MDP([[[0.5, 0.5]], [[0.5, 0.5]]], [[0], [1]], 0.9)
        MDP(states=2, actions=1, discount=0.9)
    """

    dynamics: Transitions
    rewards: Array
    discount: Array
    initial: Array
    discount_rounding: Array
    terminal_marks: Array | None  # None if no state is terminal, so that nothing is masked
    names: Names = static()

    def __init__(self, transitions: Any, rewards: Any, discount: Any, initial: Any = None) -> None:
        shape: tuple[int, ...] = getattr(transitions, "shape", ())
        if len(shape) == 3:
            checks.dense_fits(shape[2], shape[0] * shape[1] // max(shape[2], 1))
        transitions = checks.numbers("transitions", transitions)
        shape = transitions.shape
        if len(shape) != 3 or shape[0] != shape[2] or 0 in shape:
            swapped = len(shape) == 3 and shape[1] == shape[2]
            hint = "; this looks like (A, S, S), which from_toolbox takes" if swapped else ""
            raise ValueError(f"transitions must have shape (S, A, S), got {shape}{hint}")
        transitions, rewards = _valid_rows("transitions", transitions, rewards)
        self._assemble(Dense(on_device(transitions)), rewards, discount, initial, Names())

    @classmethod
    def from_successors(
        cls, successors: Any, probabilities: Any, rewards: Any, discount: Any, initial: Any = None
    ) -> Self:
        """Build a sparse MDP from a list of B successors for each state and action.

        Args:
            successors: Next states, shaped (S, A, B). A state may be listed twice.
            probabilities: Their probabilities, shaped (S, A, B). Pad short lists with 0.
            rewards: Shaped (S, A), or (S, A, B) for a reward on each transition.
            discount: In [0, 1).
            initial: The start distribution mu; uniform by default.

        Examples:
            >>> ring = (np.arange(1000).reshape(1000, 1, 1) + 1) % 1000
            >>> pg.MDP.from_successors(ring, np.ones((1000, 1, 1)), np.ones((1000, 1)), 0.9)
            MDP(states=1000, actions=1, discount=0.9)
        """
        if not (is_traced(successors) or getattr(successors, "dtype", None) in ("i4", "i8")):
            successors = checks.numbers("successors", successors)
        successors = namespace(successors).asarray(successors)
        if successors.ndim != 3 or 0 in successors.shape:
            raise ValueError(f"successors must have shape (S, A, B), got {successors.shape}")
        probabilities = checks.shaped("probabilities", probabilities, successors.shape, "(S, A, B)")
        probabilities, rewards = _valid_rows("probabilities", probabilities, rewards)
        xp, states = namespace(successors, rewards), len(successors)
        successors = xp.where(xp.isneginf(rewards)[..., None], 0, successors)
        valid = _is_index(successors, states)
        probabilities = checks.require(
            probabilities,
            valid,
            lambda s, a, b: (
                f"successors at state {s}, action {a}: {successors[s, a, b]} is not a state "
                f"from 0 to {states - 1}"
            ),
        )
        dynamics = sparse.from_table(xp.where(valid, successors, 0).astype("i4"), probabilities)
        return cls._of({})._assemble(dynamics, rewards, discount, initial, Names())

    @classmethod
    def from_entries(
        cls,
        states: Any,
        actions: Any,
        successors: Any,
        probabilities: Any,
        rewards: Any,
        discount: Any,
        initial: Any = None,
        names: Names = Names(),  # noqa: B008
    ) -> Self:
        """Build a sparse MDP from a concrete list of transitions, whose rows may be very uneven.

        Args:
            states: The state that each transition leaves.
            actions: The action of each transition.
            successors: The state that each transition enters. Repeated entries add up.
            probabilities: The probability of each transition.
            rewards: Expected rewards, shaped (S, A).
            discount: In [0, 1).
            initial: The start distribution mu; uniform by default.
            names: What results and messages call the states and actions.
        """
        rewards = checks.numbers("rewards", rewards)
        if rewards.ndim != 2 or 0 in rewards.shape:
            raise ValueError(f"rewards must have shape (S, A), got {rewards.shape}")
        (count, width), length = rewards.shape, (np.size(states),)
        probabilities = checks.shaped("probabilities", probabilities, length, "(entries,)")
        rows = _indices("states", states, length, count) * width
        rows += _indices("actions", actions, length, width)
        successors = _indices("successors", successors, length, count)
        unavailable = np.isneginf(rewards).ravel()
        if not (used := (probabilities != 0) & ~unavailable[rows]).all():
            rows, successors, probabilities = rows[used], successors[used], probabilities[used]
        least, bad = np.zeros(rewards.size), ~(probabilities >= 0)
        least[rows[bad]] = probabilities[bad]
        totals = checks.row_sums(
            np.bincount(rows, probabilities, rewards.size) + unavailable,
            least,
            lambda row: f"transitions at {names.describe(*divmod(row, width))}",
        )
        rewards = _valid_rewards(rewards, names)
        shares = totals[rows]
        np.divide(probabilities, shares, out=shares)
        dynamics = sparse.from_entries(rows, successors, shares, count, width)
        return cls._of({})._assemble(dynamics, rewards, discount, initial, names)

    @classmethod
    def unchecked(cls, dynamics: Transitions, rewards: Array) -> Self:
        """Wrap transitions and rewards that are valid by construction, at discount 0."""
        return cls._of({})._assemble(dynamics, rewards, 0.0, None, Names())

    def _assemble(
        self, dynamics: Transitions, rewards: Any, discount: Any, initial: Any, names: Names
    ) -> Self:
        initial = checks.state_distribution("initial", initial, len(rewards))
        self._set(dynamics=dynamics, rewards=on_device(rewards), initial=on_device(initial))
        self._set(terminal_marks=None, names=names, **discount_fields(discount))
        return self

    @property
    def states(self) -> int:
        """The number of states."""
        return self.rewards.shape[-2]

    @property
    def actions(self) -> int:
        """The number of actions."""
        return self.rewards.shape[-1]

    @property
    def available(self) -> Array:
        """Which actions may be taken, shaped (S, A). A terminal state has only the first."""
        offered = self.rewards != -jnp.inf
        if self.terminal_marks is None:
            return offered
        first = jnp.broadcast_to(jnp.arange(self.actions) == 0, offered.shape)
        return jnp.where(self.terminal_marks[..., None], first, offered)

    @property
    def terminal(self) -> Array:
        """Which states end the episode, shaped (S,)."""
        marks = self.terminal_marks
        return jnp.zeros(self.rewards.shape[:-1], bool) if marks is None else marks

    @property
    def complement(self) -> Array:
        """1 - discount, which keeps the digits of the caller's double even in float32."""
        return (1 - self.discount) - lax.stop_gradient(self.discount_rounding)

    @property
    def transitions(self) -> Array:
        """P(t | s, a) as a dense (S, A, S) array."""
        checks.dense_fits(self.states, self.actions)
        return self.dynamics.dense()

    def with_discount(self, discount: Any) -> Self:
        """Return the same MDP with another discount."""
        return self.replace(**discount_fields(discount))

    def with_initial(self, initial: Any) -> Self:
        """Return the same MDP with another start distribution; None means uniform."""
        initial = checks.state_distribution("initial", initial, self.states)
        return self.replace(initial=on_device(initial))

    def with_names(
        self, states: Sequence[Any] | None = None, actions: Sequence[Any] | None = None
    ) -> Self:
        """Return the same MDP with names, which results and saved files then show."""
        return self.replace(
            names=Names(
                _names("state", states, self.states), _names("action", actions, self.actions)
            )
        )

    def __repr__(self) -> str:
        if is_traced(self.discount) or np.shape(self.discount) != ():
            return f"MDP(rewards={self.rewards!r}, discount={self.discount!r})"
        return f"MDP(states={self.states}, actions={self.actions}, discount={self.discount:.7g})"


def discount_fields(discount: Any) -> dict[str, Array]:
    """Split a discount into its value in the working type, and what that rounding lost."""
    discount = checks.scalar("discount", discount, lambda x: (x >= 0) & (x < 1), "in [0, 1)")
    lost = 0.0 if is_traced(discount) else discount - float(float_type().type(discount))
    return {"discount": on_device(discount), "discount_rounding": on_device(lost)}


def check_mdp(mdp: Any) -> MDP:
    """Refuse anything but one MDP in the working precision."""
    if not isinstance(mdp, MDP):
        raise ValueError(f"mdp must be a pgjax.MDP, got {type(mdp).__name__}")
    if mdp.rewards.ndim != 2:
        raise ValueError("mdp is a batch of MDPs; map over it with jax.vmap")
    if mdp.rewards.dtype != float_type():
        raise ValueError(
            f"mdp holds {mdp.rewards.dtype} but JAX now computes in {float_type()}; "
            "set jax_enable_x64 before building the MDP"
        )
    return mdp


def _valid_rows(name: str, probabilities: Any, rewards: Any) -> tuple[Any, Any]:
    """Check and normalise (S, A, B) probabilities; return them with expected rewards."""
    rewards, shape = checks.numbers("rewards", rewards), probabilities.shape
    if rewards.shape not in (shape[:2], shape):
        raise ValueError(f"rewards must have shape {shape[:2]} or {shape}, got {rewards.shape}")
    xp = namespace(probabilities, rewards)
    unavailable = xp.isneginf(rewards.reshape(*shape[:2], -1)).all(-1, keepdims=True)
    if is_traced(unavailable) or unavailable.any():
        probabilities = namespace(probabilities, unavailable).where(
            unavailable, (np.arange(shape[2]) == 0)[None, None].astype(float_type()), probabilities
        )
    probabilities = checks.distributions(
        probabilities, lambda s, a: f"{name} at state {s}, action {a}"
    )
    if rewards.ndim == 3:
        impossible = (probabilities == 0) & xp.isinf(rewards)
        rewards = (probabilities * xp.where(impossible, 0, rewards)).sum(-1)
    return probabilities, _valid_rewards(rewards, Names())


def _valid_rewards(rewards: Any, names: Names) -> Any:
    largest = np.finfo(float_type()).max
    checked = checks.require(
        rewards,
        (abs(rewards) <= largest) | (rewards == -np.inf),
        lambda s, a: (
            f"rewards at {names.describe(s, a)}: {rewards[s, a]:g} is neither a finite "
            f"{float_type()} nor -inf"
        ),
    )
    return checks.require(
        checked,
        (rewards != -np.inf).any(-1, keepdims=True),
        lambda s, _: f"rewards at {names.describe(s)}: no action is available, as all are -inf",
    )


def _is_index(values: Any, bound: int) -> Any:
    valid = (values >= 0) & (values < bound)
    return valid & (values % 1 == 0) if values.dtype.kind == "f" else valid


def _indices(name: str, values: Any, length: tuple[int], bound: int) -> np.ndarray:
    values = np.asarray(values)
    if values.dtype.kind not in "iu" or values.shape != length:
        values = checks.shaped(name, values, length, "(entries,)")
    checks.require(
        values,
        _is_index(values, bound),
        lambda i: f"{name} at entry {i}: {values[i]} is not an index from 0 to {bound - 1}",
    )
    return values.astype(np.int64, copy=False)


def _names(kind: str, names: Sequence[Any] | None, count: int) -> tuple[str | int, ...] | None:
    if names is None:
        return None
    whole = all(isinstance(name, int | np.integer) for name in names)
    labels = tuple(map(int, names)) if whole else tuple(map(str, names))
    if len(labels) != count or len(set(labels)) != count:
        raise ValueError(f"expected {count} distinct {kind} names, got {len(set(labels))}")
    return labels
