"""What the commands share: consoles, progress on stderr, and text that stays text."""

import json
from itertools import zip_longest
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
DeviceOption = Annotated[
    str | None, typer.Option("--device", help="gpu, cpu, an index, or part of a device's or driver's name.")
]


def console(*, stderr: bool = False) -> Console:
    """A console that reads no markup, since file and device names may hold brackets."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def printable(text: object) -> str:
    """Escapes control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def complain(message: object) -> None:
    """Prints one line on stderr."""
    console(stderr=True).print(f"clconv: {printable(message)}", soft_wrap=True)


def print_json(report: object) -> None:
    print(json.dumps(report, indent=2, default=lambda number: number.item()))  # NumPy's scalars


def print_table(rows: list[list[str]], words: int) -> None:
    """The first `words` columns go left and the others right. No terminal is too narrow: lines just wrap."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip_longest(*cells, fillvalue="")]
    for row in cells:
        print_row(row, widths, words)


def print_row(row: list[str], widths: list[int], words: int) -> None:
    """One line of a table, shown at once."""
    cells = (f"{printable(cell):{'<' if i < words else '>'}{widths[i]}}" for i, cell in enumerate(row))
    print("  ".join(cells).rstrip(), flush=True)


def progress(*, is_wanted: bool = True) -> Progress:
    """A bar on stderr that leaves nothing behind, and shows only on a terminal. It takes what is printed meanwhile."""
    stderr = console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    return Progress(
        *columns,
        TimeElapsedColumn(),
        console=stderr,
        transient=True,
        disable=not (is_wanted and stderr.is_terminal),
    )
