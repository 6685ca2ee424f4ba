"""Electrical impedance tomography."""

from meshconv.eit.electrodes import Electrodes
from meshconv.eit.protocol import Protocol
from meshconv.eit.setup import Setup
from meshconv.eit.setup_file import read_setup

__all__ = ["Electrodes", "Protocol", "Setup", "read_setup"]
