"""Set-ups as TOML files."""

from meshconv.eit.setup import Setup
from meshconv.eit.tanks import TANKS


def read_setup(source: str) -> Setup:
    """The built-in "ktc2023" or "kit4"."""
    return TANKS[source.lower()]()
