"""The `netrecover` command. Each subcommand parses, calls the library and prints."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from cyclopts import App

from netrecover.errors import NetrecoverError

COMMANDS = ("od", "route", "recover", "mpd", "update", "ensemble", "balance", "compare")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    app = App(
        name="netrecover",
        help="Recover what a network hides from the little that is measured on it.",
        result_action="return_value",
    )
    for name in COMMANDS:
        app.command(f"netrecover.cli.{name}:{name}", name=name)
    try:
        app(arguments)
    except (NetrecoverError, OSError) as error:
        print(f"netrecover: {error}", file=sys.stderr)
        return 1
    return 0
