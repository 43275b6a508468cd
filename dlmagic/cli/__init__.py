"""The `dlmagic` command. Each subcommand is imported on use, so that `dlmagic show` starts quickly."""

from __future__ import annotations

from collections.abc import Sequence

CLEAN, TROUBLE, WRONG_USAGE = 0, 1, 2


class UsageError(Exception):
    """Something wrong with what the command was given. It is shown as one line."""


def main(argv: Sequence[str] | None = None) -> int:
    from dlmagic.cli import arguments, output

    try:
        parsed = arguments.parse(argv)
        if parsed.command == "show":
            from dlmagic.cli.show import show

            return show(parsed)
        from dlmagic.cli.run import run

        return run(parsed)
    except UsageError as error:
        return output.refuse(error)
    except KeyboardInterrupt:
        return TROUBLE
