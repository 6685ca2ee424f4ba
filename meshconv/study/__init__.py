"""Tasks, training, metrics and the report."""

from meshconv.study.comparison import compare
from meshconv.study.folder import folder_task
from meshconv.study.network import Network
from meshconv.study.poisson import poisson_task
from meshconv.study.prior_file import read_prior, write_prior
from meshconv.study.score_matching import train_prior
from meshconv.study.settings import Settings
from meshconv.study.task import Cases, Task

__all__ = [
    "Cases",
    "Network",
    "Settings",
    "Task",
    "compare",
    "folder_task",
    "poisson_task",
    "read_prior",
    "train_prior",
    "write_prior",
]
