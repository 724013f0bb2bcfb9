"""The entry point of the `advbench` command. Its own imports are too short to interrupt."""

import sys

from advbench.launch.interrupts import defer_interrupts_during_imports


def main() -> None:
    try:
        with defer_interrupts_during_imports():
            from advbench.launch.command import run_command

            run_command()
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        raise SystemExit(130) from None
