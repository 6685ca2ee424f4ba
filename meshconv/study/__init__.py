"""Tasks, training, metrics and the report."""

from meshconv.study.comparison import compare
from meshconv.study.network import Network
from meshconv.study.settings import Settings
from meshconv.study.task import Cases, Task

__all__ = ["Cases", "Network", "Settings", "Task", "compare"]
