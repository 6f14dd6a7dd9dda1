"""How a CSV file numbers or names states and actions."""

import re
import unicodedata
from collections.abc import Iterator

import numpy as np
import pandas as pd

from pgjax.io.sheet import Sheet
from pgjax.model.names import Labels

# A cell that starts with this is text, as in a spreadsheet, and the mark is not part of it.
TEXT_MARK = "'"
IF_MEANT = f"correct it, or write it with a leading {TEXT_MARK} if it is meant"
# 7, also as 7.0 from a column of floats, and R's 1e+05. A leading zero makes a name.
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:[.,]0+)?|([1-9])[eE]\+([0-9]{2})")


def read(sheet: Sheet, *names: str) -> tuple[list[np.ndarray], int, Labels]:
    """Number the labels that some columns share: numbers by size, and names as they appear.

    Returns:
        The columns as indices, the number of labels, and the labels unless they are the indices.
    """
    columns = [sheet.filled(name).to_numpy() for name in names]
    if all(c.dtype.kind == "i" and c.min() >= 0 and c.max() < 4 * len(c) for c in columns):
        used = np.zeros(max(column.max() for column in columns) + 1, bool)
        for column in columns:
            used[column] = True
        if used.all():
            return columns, len(used), None
        index, numbers = np.cumsum(used) - 1, tuple(np.flatnonzero(used).tolist())
        return [index[column] for column in columns], len(numbers), numbers
    codes, distinct = pd.factorize(np.concatenate(columns))
    texts = [str(text) for text in distinct.tolist()]
    wholes = [_whole(text) for text in texts]
    if named := None in wholes:
        _refuse_typos(sheet, dict(zip(names, np.split(codes, len(names)), strict=True)), texts)
    meant = [text.removeprefix(TEXT_MARK) for text in texts] if named else wholes
    merged, distinct = pd.factorize(np.array(meant, object), sort=not named)
    labels = tuple(distinct.tolist())
    plain = labels == tuple(range(len(labels)))
    return np.split(merged[codes], len(names)), len(labels), None if plain else labels


def _whole(text: str) -> int | None:
    if not (match := _WHOLE.fullmatch(text)):
        return None
    return int(match[1]) if match[1] else int(match[2]) * 10 ** int(match[3])


def _twins(texts: list[str]) -> np.ndarray:
    """Tell which texts equal another but for letter case or Unicode form."""
    return pd.Index([unicodedata.normalize("NFKC", t).casefold() for t in texts]).duplicated(False)


def _refuse_typos(sheet: Sheet, codes: dict[str, np.ndarray], texts: list[str]) -> None:
    """Refuse one name among numbers, and a name that repeats another in other letter case."""
    uses = np.stack([np.bincount(column, minlength=len(texts)) for column in codes.values()])
    named = np.array([_whole(text) is None for text in texts])
    lone = named & (uses[:, named].sum() == 1) & (uses.sum() > 2)
    # Two states may differ only in case, if both are entered and left.
    twin = _twins(texts) & ((uses == 0).any(0) | (len(codes) == 1))
    unmarked = np.array([not text.startswith(TEXT_MARK) for text in texts])
    for typo, cause in (
        (lone, "is not a whole number, as all others are"),
        (twin, "differs from another name only in letter case or Unicode form"),
    ):
        for name, column in codes.items():
            sheet.refuse(name, (typo & unmarked)[column], f"{cause}; {IF_MEANT}")


def lookalikes(texts: np.ndarray, suspects: np.ndarray) -> Iterator[tuple[int, int]]:
    """Pair suspects with other texts one typo away. Texts that differ only in numbers are not."""

    def keys(shape: str) -> set[str]:
        """Texts one edit apart agree once a letter is deleted from one or both."""
        word = re.sub(r"[\W_]", "", shape).casefold()
        return {k for i in range(len(word) + 1) if len(k := word[:i] + word[i + 1 :]) > 1}

    shapes = np.array([re.sub(r"\d+", "0", text) for text in texts], object)
    others = {shapes[i]: i for i in np.flatnonzero(~suspects).tolist()}
    odd = (i for i in np.flatnonzero(suspects).tolist() if shapes[i] not in others)
    if index := {key: i for i in odd for key in keys(shapes[i])}:
        yield from ((index[k], i) for shape, i in others.items() for k in keys(shape) if k in index)


def written(kind: str, labels: Labels, count: int) -> np.ndarray:
    """Return the cells from which `read` recovers the labels, and no spreadsheet makes a number."""
    if labels is None:
        return np.arange(count)
    if not isinstance(labels[0], str):
        if list(labels) != sorted(labels):
            raise ValueError(f"CSV would lose the order of the {kind} numbers; save as .npz")
        return np.array(labels, object)
    texts = [str(label) for label in labels]
    if any(text != text.rstrip() or "\0" in text for text in texts):
        raise ValueError(f"CSV would lose the end of a {kind} name; strip it, or save as .npz")
    plain = ~_twins([*texts, "true", "false"])[:-2] & [text[:1].isalpha() for text in texts]
    return np.array([t if p else TEXT_MARK + t for t, p in zip(texts, plain, strict=True)], object)
