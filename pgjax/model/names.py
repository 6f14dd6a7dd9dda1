"""The names of states and actions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Labels = tuple[str | int, ...] | None


class Names(NamedTuple):
    """What states and actions are called; None stands for 0, 1, 2 and so on."""

    states: Labels = None
    actions: Labels = None

    def describe(self, state: int, action: int | None = None) -> str:
        """Name a state, or a state and an action, in a message."""
        text = f"state {self.states[state]!r}" if self.states else f"state {state}"
        if action is None:
            return text
        return f"{text}, action {repr(self.actions[action]) if self.actions else action}"


def check_labels(kind: str, names: Sequence[Any] | None, count: int) -> Labels:
    """Return `count` distinct names, as whole numbers if all are, and otherwise as text."""
    if names is None:
        return None
    whole = all(isinstance(name, int | np.integer) for name in names)
    labels = tuple(map(int, names)) if whole else tuple(map(str, names))
    if len(labels) != count or len(set(labels)) != count:
        raise ValueError(f"expected {count} distinct {kind} names, got {len(set(labels))}")
    return labels
