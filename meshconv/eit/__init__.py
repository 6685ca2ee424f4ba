"""Electrical impedance tomography."""

from meshconv.eit.calibration import Fit, fit_reference
from meshconv.eit.description import describe
from meshconv.eit.diagnosis import Diagnosis, check_data, check_reference, diagnose
from meshconv.eit.electrodes import Electrodes
from meshconv.eit.forward import Forward
from meshconv.eit.ktc import ktc_level, ktc_pixels, ktc_score, read_ktc_folder
from meshconv.eit.linearization import Linearization, linearize
from meshconv.eit.measurements import read_measurements, write_measurements
from meshconv.eit.model import Architecture, Model, load_model
from meshconv.eit.posterior import Posterior
from meshconv.eit.protocol import Protocol
from meshconv.eit.pyeit_models import from_pyeit, protocol_from_pyeit
from meshconv.eit.reconstruction import Reconstructor, reconstruct
from meshconv.eit.reordering import reorder
from meshconv.eit.result import Reconstruction
from meshconv.eit.setup import Setup
from meshconv.eit.setup_file import read_setup
from meshconv.eit.setup_writing import write_setup
from meshconv.eit.simulation import FAMILIES, Cases, Family, simulate
from meshconv.eit.textured import TEXTURED, load_prior
from meshconv.eit.training import Recipe, train

__all__ = [
    "FAMILIES",
    "TEXTURED",
    "Architecture",
    "Cases",
    "Diagnosis",
    "Electrodes",
    "Family",
    "Fit",
    "Forward",
    "Linearization",
    "Model",
    "Posterior",
    "Protocol",
    "Recipe",
    "Reconstruction",
    "Reconstructor",
    "Setup",
    "check_data",
    "check_reference",
    "describe",
    "diagnose",
    "fit_reference",
    "from_pyeit",
    "ktc_level",
    "ktc_pixels",
    "ktc_score",
    "linearize",
    "load_model",
    "load_prior",
    "protocol_from_pyeit",
    "read_ktc_folder",
    "read_measurements",
    "read_setup",
    "reconstruct",
    "reorder",
    "simulate",
    "train",
    "write_measurements",
    "write_setup",
]
