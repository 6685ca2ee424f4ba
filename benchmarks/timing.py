"""Times functions against each other."""

import statistics
import time
from collections.abc import Callable


def side_by_side(*functions: Callable[[], object], seconds: float = 0.3) -> list[float]:
    """The median time of each function, warmed up and then run in turns for `seconds` each.

    A function that takes over a second runs just once after its warm-up.
    """
    times: list[list[float]] = [[] for _ in functions]
    for function in functions:
        function()
    for _ in range(3):
        for function, found in zip(functions, times, strict=True):
            stop = time.perf_counter() + seconds / 3
            while (start := time.perf_counter()) < stop and min(found, default=0) < 1:
                function()
                found.append(time.perf_counter() - start)
    return [statistics.median(found) for found in times]
