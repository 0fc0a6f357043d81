"""The `netrecover` command. Each subcommand parses, calls the library and prints."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence

from cyclopts import App

from netrecover import __version__
from netrecover.errors import NetrecoverError

COMMANDS = ("od", "route", "recover", "mpd", "update", "ensemble", "balance", "compare")


def build_app() -> App:
    """The parser. A command's module loads only when it is needed."""
    app = App(
        name="netrecover",
        help="Recover what a network hides from the little that is measured on it.",
        version=__version__,
        result_action="return_value",
    )
    for name in COMMANDS:
        app.command(f"netrecover.cli.{name}:{name}", name=name)
    return app


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if arguments is None:
        # Unwind on a kill as on Ctrl-C, so that staged outputs are removed.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        build_app()(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (NetrecoverError, OSError, MemoryError) as error:
        print(f"netrecover: {str(error) or 'There is not enough memory.'}", file=sys.stderr)
        return 1
    return 0
