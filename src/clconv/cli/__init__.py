"""Internal: the `clconv` command.

A command imports NumPy and the drivers only when it runs, so that `--help` is quick and needs no device.
"""

import io
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer

import clconv

from ..runtime.partial_files import removed_on_termination
from . import terminal
from .bench import bench
from .blur import blur
from .cache import cache
from .check import check
from .devices import devices
from .leela import leela
from .run import run
from .tune import tune

_FAILED, _MISUSED, _INTERRUPTED = 1, 2, 130
#: Click's class, which Typer does not export, and which newer versions hold a private copy of.
_UsageError: Any = typer.BadParameter.__base__

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (devices, check, bench, tune, cache, blur, run, leela):
    app.command()(_command)


@app.callback(invoke_without_command=True)
def _overview(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    """Fast convolution on any GPU or CPU, through OpenCL."""
    if version or context.invoked_subcommand is None:
        print(f"clconv {clconv.__version__}" if version else context.get_help())
        raise typer.Exit


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line and returns its exit status. A mistake gets one line on stderr."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be beyond the terminal's encoding
    try:
        with removed_on_termination(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = app(args=argv, prog_name="clconv", standalone_mode=False)
    except _UsageError as error:
        command = error.ctx.command_path if error.ctx else "clconv"
        return _fail(f"{error.format_message().rstrip('.')}; see {command} --help", _MISUSED)
    except (clconv.Error, OSError) as error:
        return _fail(error, _FAILED)
    except MemoryError as error:
        return _fail(f"out of memory: {error}".rstrip(": "), _FAILED)
    except (KeyboardInterrupt, typer.Abort):
        status = _INTERRUPTED
    if status == _INTERRUPTED:
        return _fail("interrupted", _INTERRUPTED)
    return status if isinstance(status, int) else 0


def _fail(message: object, status: int) -> int:
    sys.stdout.flush()
    terminal.complain(message)
    return status


def _show_warning(message: Warning | str, *where: object, **more: object) -> None:
    terminal.complain(f"warning: {message}")
