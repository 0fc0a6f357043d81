"""The `netrecover` command. Each subcommand parses, calls the library and prints."""

from __future__ import annotations

import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import Annotated

from cyclopts import App, Parameter

from netrecover import __version__
from netrecover.cli.common import reading_inputs, say_how_read
from netrecover.cli.terminal import progress_bar
from netrecover.errors import NetrecoverError

COMMANDS = {
    "od": "Estimate origin-destination flows from counts, at one time or many.",
    "route": "Route a network: shortest, logit or congested equilibrium.",
    "snap": "Put counts that are given by coordinates on the links of a network.",
    "recover": "Recover unknowns x from linear measurements y = A x.",
    "mpd": "Estimate a model with instruments by minimum power divergence.",
    "update": "Update beliefs on data and moments together.",
    "ensemble": "Fit a maximum-entropy ensemble to a network's degrees or strengths.",
    "balance": "Fit a table to its row and column totals.",
    "compare": "Solve another command's problem across gamma, and say which is best.",
    "examples": "Copy the example data and the tutorials into a folder.",
}
_COLUMN_HELP = (
    "ROLE=HEADING: the column of an input that serves for a role, as in count=Vol, or that is "
    "left out, as in ignore=Notes. FILE:ROLE=HEADING is for one file alone. Repeat it for several."
)


def build_app() -> App:
    """The parser. A command's module loads only when it is needed."""
    app = App(
        name="netrecover",
        help="Recover what a network hides from the little that is measured on it.",
        version=__version__,
        result_action="return_value",
    )
    for place, (name, purpose) in enumerate(COMMANDS.items()):
        app.command(f"netrecover.cli.{name}:{name}", name=name, help=purpose, sort_key=place)

    @app.meta.default
    def run(
        *tokens: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
        column: Annotated[list[str] | None, Parameter(negative="", help=_COLUMN_HELP)] = None,
    ) -> None:
        with reading_inputs(column or []), progress_bar(say_how_read):
            app(tokens)

    return app.meta


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if arguments is None:
        # Redirected on Windows, they would take a code page that lacks most scripts.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(
                    encoding=None if stream.isatty() else "utf-8", errors="backslashreplace"
                )
        # Unwind on a kill as on Ctrl-C, so that staged outputs are removed.
        for kill in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
            if signal.getsignal(kill) is signal.SIG_DFL:  # and not ignored, as under nohup
                signal.signal(kill, signal.default_int_handler)
    try:
        build_app()(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (NetrecoverError, OSError, MemoryError) as error:
        print(f"netrecover: {str(error) or 'There is not enough memory.'}", file=sys.stderr)
        return 1
    return 0
