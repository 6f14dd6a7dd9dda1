"""Rows as a table of plain text."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

Row = Mapping[str, Any]


def table(rows: Sequence[Row], digits: int = 4, width: int | None = 10_000) -> str:
    """Lay out rows under their keys. Cells wrap at `width`, or if it is None at the terminal's."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, value in rows[0].items() if rows else ():
        justify: Any = "left" if isinstance(value, str) else "right"
        grid.add_column(Text(name), justify=justify, overflow="fold")
    for row in rows:
        grid.add_row(*(Text(_cell(value, digits)) for value in row.values()))
    lines = Console(width=width).render_lines(grid, pad=False)
    return "\n".join("".join(piece.text for piece in line).rstrip() for line in lines)


def _cell(value: Any, digits: int) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.{digits}g}"
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))
