"""Rows of results as a table, as CSV or as JSON. Names stay plain text in all three."""

import csv
import io
import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pgjax.tables import Row, table

JSON_FORMAT = 1


def emit(form: str, name: str, rows: Sequence[Any], digits: int = 4, **header: Any) -> None:
    """Print rows as a "table", as "csv", or as "json" under `name` and after the header."""
    if form == "table":
        show(rows, digits)
    else:
        sys.stdout.write(as_csv(rows) if form == "csv" else as_json(name, rows, **header) + "\n")


def show(rows: Sequence[Row], digits: int = 4) -> None:
    """Print a table. Cells wrap on a terminal, and are never cut short."""
    print(table(rows, digits, None) if sys.stdout.isatty() else table(rows, digits))


def as_csv(rows: Iterable[Row]) -> str:
    """Return CSV with every digit. Text that a spreadsheet would run as a formula gets a `'`."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for number, row in enumerate(rows):
        if number == 0:
            writer.writerow(row)
        writer.writerow(map(_inert, row.values()))
    return text.getvalue()


def as_json(name: str, rows: Iterable[Row], **header: Any) -> str:
    """Return strict JSON, in which numbers that are not finite are null."""
    return json.dumps({"format": JSON_FORMAT, **header, name: list(_finite(rows))}, allow_nan=False)


def _finite(rows: Iterable[Row]) -> Iterator[Row]:
    for row in rows:
        yield {
            name: None if isinstance(value, float) and not math.isfinite(value) else value
            for name, value in row.items()
        }


def _inert(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
