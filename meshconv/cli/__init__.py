"""The command line. Commands import torch when they run, so that --help answers at once."""

import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError

app = App(name="meshconv", help="Deep learning on domains that are not rectangles.")
for name in ("compare", "info", "mesh", "reconstruct", "simulate", "train"):
    app.command(f"meshconv.cli.{name}:{name}", name=name)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command; bad input ends in one line on standard error and a non-zero status."""
    try:
        app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
    except (CycloptsError, ValueError, OSError) as error:
        print("meshconv:", *str(error).split(), file=sys.stderr)
        sys.exit(1)
