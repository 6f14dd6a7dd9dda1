"""Models from QuantEcon and pymdptoolbox, neither of which is imported."""

from typing import Any

import numpy as np

from pgjax.io.entries import Entries, unavailable
from pgjax.model import checks
from pgjax.model.arrays import Scalar
from pgjax.model.mdp import MDP


def from_quantecon(ddp: Any) -> MDP:
    """Read a `quantecon.markov.DiscreteDP`, in product or state-action-pair form.

    Pairs that are not listed, or whose reward is `-inf`, are unavailable.

    Examples:
        >>> from quantecon.markov import DiscreteDP
        >>> q = [[0.5, 0.5], [0, 1], [0, 1]]
        >>> ddp = DiscreteDP([5, 10, -1], q, 0.95, [0, 0, 1], [0, 1, 0])
        >>> pg.solve(pg.from_quantecon(ddp)).v.round(6).tolist()
        [-8.571429, -20.0]
    """
    if not all(hasattr(ddp, name) for name in ("R", "Q", "beta")):
        raise ValueError(f"ddp must be a quantecon DiscreteDP, got {type(ddp).__name__}")
    if getattr(ddp, "s_indices", None) is None:
        return MDP(ddp.Q, ddp.R, ddp.beta)
    states, actions = np.asarray(ddp.s_indices), np.asarray(ddp.a_indices)
    rewards = unavailable((ddp.Q.shape[1], int(actions.max()) + 1))
    rewards[states, actions] = ddp.R
    pairs, successors, probabilities = _nonzero(_matrix("ddp.Q", ddp.Q))
    entries = states[pairs], actions[pairs], successors, probabilities
    return MDP.from_entries(*entries, rewards, ddp.beta)


def from_toolbox(P: Any, R: Any, discount: Scalar, *, terminal: Any = None) -> MDP:
    """Read arrays in the layout of pymdptoolbox and the MATLAB and R toolboxes.

    Args:
        P: Transitions shaped (A, S, S), or a list of A matrices, dense or SciPy sparse.
        R: Rewards shaped (S,) or (S, A), or laid out like `P` for a reward on each transition.
        discount: In [0, 1].
        terminal: The states that end the episode, as in `MDP`.

    Examples:
        >>> pg.from_toolbox([np.eye(3), np.eye(3)[::-1]], [0, 0, 1], 0.9)
        MDP(states=3, actions=2, discount=0.9)
    """
    matrices = _per_action("P", P)
    states, actions = shape = matrices[0].shape[0], len(matrices)
    if _holds_matrices(R):
        paid = _per_action("R", R)
        given: tuple[int, ...] = (len(paid), *paid[0].shape)
    else:
        rewards = checks.numbers("R", R.toarray() if _is_sparse(R) else R)
        given = rewards.shape
    if given not in ((states,), shape, (actions, states, states)):
        raise ValueError(
            f"R must have shape (S,) = {(states,)}, (S, A) = {shape} or "
            f"(A, S, S) = {(actions, states, states)}, got {given}"
        )
    if len(given) < 3:
        rewards = np.broadcast_to(rewards.reshape(states, -1), shape)
        if _is_full(matrices):
            return MDP(np.stack(matrices, 1), rewards, discount, terminal=terminal)
    parts = [_nonzero(matrix) for matrix in matrices]
    origins, successors, probabilities = map(np.concatenate, zip(*parts, strict=True))
    taken = np.repeat(np.arange(actions), [len(part[0]) for part in parts])
    entries = Entries(origins, taken, successors, probabilities)
    if len(given) == 3:
        each = [np.asarray(r[s, t]).ravel() for r, (s, t, _) in zip(paid, parts, strict=True)]
        rewards, totals = entries.expected(np.concatenate(each).astype(float), shape)
        # An empty row of P is a mistake here, unless R holds -inf.
        rewards[(totals == 0) & np.stack([r.diagonal() != -np.inf for r in paid], 1)] = 0
    return MDP.from_entries(*entries, rewards, discount, terminal=terminal)


def _is_full(matrices: list[Any]) -> bool:
    """Tell whether arrays have so many entries that listing those would be a detour."""
    return all(not _is_sparse(x) and 2 * np.count_nonzero(x) > x.size for x in matrices)


def _is_sparse(matrix: Any) -> bool:
    return hasattr(matrix, "tocsr")


def _holds_matrices(values: Any) -> bool:
    listed = isinstance(values, list | tuple) or getattr(values, "ndim", 0) in (1, 3)
    return listed and len(values) > 0 and np.ndim(values[0]) == 2


def _matrix(name: str, values: Any) -> Any:
    return values.tocsr() if _is_sparse(values) else checks.numbers(name, values)


def _per_action(name: str, values: Any) -> list[Any]:
    """Return one square matrix for each action."""
    wanted = f"{name} must have shape (A, S, S), or be a list of A square matrices"
    if not _holds_matrices(values):
        raise ValueError(wanted)
    matrices = [_matrix(name, matrix) for matrix in values]
    square = (max(matrices[0].shape[0], 1),) * 2
    for action, matrix in enumerate(matrices):
        if matrix.shape != square:
            hint = "; this looks like (S, A, S), which MDP takes"
            raise ValueError(
                f"{wanted}, but {name}[{action}] has shape {matrix.shape}"
                + (hint if matrix.shape[1:] == (len(matrices),) else "")
            )
    return matrices


def _nonzero(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row, the column and the value of each entry that is not 0."""
    if _is_sparse(matrix):
        listed = matrix.tocoo()
        return listed.row.astype(np.int64), listed.col, checks.numbers("transitions", listed.data)
    rows, columns = np.nonzero(matrix)
    return rows, columns, matrix[rows, columns]
