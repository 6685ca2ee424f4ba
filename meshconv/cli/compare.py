"""meshconv compare"""

import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

Several = Annotated[list[str] | None, Parameter(consume_multiple=True, negative=())]


def compare(
    *,
    out: Path,
    shapes: Several = None,
    preset: Literal["smoke", "quick", "full"] = "quick",
    approaches: Several = None,
    seeds: int | None = None,
    measured: Path | None = None,
) -> None:
    """Simulate EIT, train each approach, and report how it does on seen and unseen shapes.

    Parameters
    ----------
    out
        The folder for report.html, results.json and all behind them. Run again to resume.
    shapes
        Families to train on (tank, thorax; by default both), and outline or mesh files to test on.
    preset
        smoke takes under a minute, quick ten minutes on two cores, and full a GPU or a night.
    approaches
        Any of linear, pixel, mask-channel, partial, conformal, graph, chebyshev, message, kernel.
    seeds
        How many times each network is trained. By default once, and three times for full.
    measured
        A folder with the KTC2023 training targets, to score on real measurements.
    """
    from dataclasses import replace

    import torch

    from meshconv.cli.terminal import print_table, progress_bar
    from meshconv.eit.task import BASELINES, imaging_task
    from meshconv.study import comparison, tables
    from meshconv.study.settings import PRESETS

    settings = PRESETS[preset] if seeds is None else replace(PRESETS[preset], seeds=seeds)
    names = [name for entry in approaches or () for name in entry.lower().split(",") if name]
    chosen = comparison.resolve(names or [*BASELINES, *settings.networks], BASELINES)
    cores = torch.get_num_threads()
    out.mkdir(parents=True, exist_ok=True)
    # About the share of the time that simulating takes.
    share = 1 / (1 + 1.1 * settings.seeds * sum(approach.learns for approach in chosen))
    with progress_bar() as show:
        task = imaging_task(
            shapes or (),
            preset,
            measured=measured,
            cache=out / "simulations",
            workers=1 if preset == "smoke" else cores,
            progress=lambda text, done: show(text, share * done),
            kinds={approach.kind for approach in chosen},
        )
        results = comparison.compare(
            task,
            chosen,
            settings=settings,
            out=out,
            # Each worker holds all the training cases, which for `full` are several GB.
            workers=cores if sys.platform == "linux" and preset != "full" else 1,
            progress=lambda text, done: show(text, share + (1 - share) * done),
        )
    for table in filter(None, [*tables.test_tables(results), tables.prior_table(results)]):
        print_table(table)
    print(results.finding, f"The report is {out / 'report.html'}", sep="\n")
