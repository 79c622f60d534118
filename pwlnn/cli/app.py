"""The `pwlnn` command. Command modules import the library inside their functions, so `--help` is quick."""

import atexit
import gc
import os
import sys
import warnings
from typing import Annotated

import typer

import pwlnn
from pwlnn.cli import autotune, compare, design, device, linearize, logs, models, simulate, tune
from pwlnn.cli.output import print_json, say, warn
from pwlnn.errors import PwlnnError
from pwlnn.numerics.compiled import announcing_compilation

INTERRUPTED = 130
"""The status with which typer leaves after Ctrl-C."""

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for _module in (design, autotune, logs, models, linearize, tune, simulate, device, compare):
    app.add_typer(_module.commands)


def _print_version(asked: bool) -> None:
    if asked:
        print(pwlnn.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """From a logged experiment on a nonlinear plant to a tuned controller running on a device."""


def main(arguments: list[str] | None = None) -> None:
    """Run one command, and exit with its status."""
    whole_process = arguments is None
    if arguments is None:
        arguments = sys.argv[1:]
        # The libraries make millions of lasting objects as they load: looking through them costs 0.5 s.
        gc.set_threshold(100_000)
        os.environ.setdefault(
            "OPENBLAS_NUM_THREADS", "1"
        )  # Its idle threads spin, and our tasks fill the cores.
        atexit.register(gc.freeze)
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with warnings.catch_warnings(), announcing_compilation(say):
        warnings.showwarning = lambda message, *_, **__: warn([str(message)])
        try:
            app(arguments, prog_name="pwlnn", obj=whole_process)
        except (PwlnnError, OSError) as error:  # A full disk may stop any library.
            say(f"Error: {error}")
            if "--json" in arguments:
                print_json({"error": str(error)})
            sys.exit(2)
        except SystemExit as leaving:
            # Python would wait for each worker thread to end its epoch, which can take seconds on a long log.
            if whole_process and leaving.code == INTERRUPTED:
                sys.stdout.flush()
                os._exit(INTERRUPTED)
            raise
