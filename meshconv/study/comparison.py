"""Runs the trials of a comparison, keeps each as it ends, and writes the results."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from meshconv import __version__
from meshconv.io.atomic import replacing
from meshconv.io.models import read_tensors, write_tensors
from meshconv.study.approach import Approach
from meshconv.study.bench import Bench
from meshconv.study.network import NETWORKS, prior_steps
from meshconv.study.no_data import NoData
from meshconv.study.results import Results, summarise
from meshconv.study.settings import PRESETS, Settings
from meshconv.study.task import Task
from meshconv.study.training import default_device
from meshconv.study.trial import Trial, evaluate, test_cases
from meshconv.study.workers import Tell, run_all

Progress = Callable[[str, float], None]
"""Is told what is going on, and the fraction of the work that is done."""
# Scoring the cases of one shape takes about as long as this many steps of training.
_STEPS_PER_SHAPE = 4
_NO_DATA = NoData()


def compare(
    task: Task,
    approaches: Sequence[str | Approach] | None = None,
    *,
    settings: str | Settings = "quick",
    seeds: int | None = None,
    out: str | os.PathLike[str] | None = None,
    device: torch.device | str | None = None,
    workers: int = 1,
    progress: Progress | None = None,
) -> Results:
    """Train and score approaches on a task, with the same cases, optimiser, steps and seeds.

    `approaches` are names or objects; by default those of the preset, and always `no-data`. With
    `out`, the report and all behind it are written there, and finished trials are not run again.
    On Linux, `workers` trials run at once, each on one core.
    """
    if isinstance(settings, str):
        if settings not in PRESETS:
            raise ValueError(f"There is no preset {settings!r}; choose {', '.join(PRESETS)}.")
        settings = PRESETS[settings]
    settings = settings if seeds is None else replace(settings, seeds=seeds)
    chosen = resolve(approaches or [*task.baselines, *settings.networks], task.baselines)
    bench = Bench(task, settings, torch.device(device or default_device()))
    for approach in chosen:  # A shape that an approach cannot take is found before any training.
        for cases in task.all_cases:
            bench.domain(cases, approach.kind)

    plan = [(a, seed) for a in chosen for seed in range(settings.seeds if a.learns else 1)]
    total, done = sum(_effort(bench, approach) for approach, _ in plan), 0

    def tell(text: str, work: int) -> None:
        nonlocal done
        done += work
        if progress is not None:
            progress(text, min(1, done / total))

    common = repr([__version__, task.digest(), replace(settings, seeds=1, networks=())])
    jobs = [partial(_trial, bench, approach, seed, common, out) for approach, seed in plan]
    trials = run_all(jobs, workers if bench.device.type == "cpu" else 1, tell)

    results = summarise(bench, trials)
    if out is not None:
        from meshconv.study.report import write_report

        tell("Writing the report", 0)
        write_report(Path(out), results, bench, chosen, trials)
    return results


def resolve(approaches: Sequence[str | Approach], baselines: Any) -> list[Approach]:
    """The approaches, with `no-data` first and each name once."""
    known = {"no-data": _NO_DATA, **baselines, **NETWORKS}
    chosen: dict[str, Approach] = {}
    for entry in ("no-data", *approaches):
        if isinstance(entry, str) and entry not in known:
            raise ValueError(f"There is no approach {entry!r}; choose from {', '.join(known)}.")
        approach = known[entry] if isinstance(entry, str) else entry
        if chosen.setdefault(approach.name, approach) is not approach:
            raise ValueError(f"Two approaches are named {approach.name!r}. Rename one.")
        if not re.fullmatch(r"\w[\w .-]*", approach.name):
            raise ValueError(f"Name the approach {approach.name!r} in letters, digits and hyphens.")
    return list(chosen.values())


def _effort(bench: Bench, approach: Approach) -> int:
    steps = bench.settings.steps + prior_steps(bench) if approach.learns else 0
    return steps + _STEPS_PER_SHAPE * len(list(test_cases(bench, approach)))


def _trial(
    bench: Bench,
    approach: Approach,
    seed: int,
    common: str,
    out: str | os.PathLike[str] | None,
    tell: Tell,
) -> Trial:
    key = hashlib.sha256((common + approach.describe(bench)).encode()).hexdigest()
    folder = None if out is None else Path(out, "trials", f"{approach.name}-{seed}")
    if (trial := _stored(folder, key)) is not None:
        tell(f"Reading {approach.name}", _effort(bench, approach))
        return trial
    fitted = approach.fit(bench, seed, partial(tell, f"Training {approach.name}", 1))
    advance = partial(tell, f"Scoring {approach.name}", _STEPS_PER_SHAPE)
    trial = evaluate(bench, approach, fitted, seed, advance)
    if folder is not None:
        _store(folder, key, trial, fitted.models)
    return trial


def _store(folder: Path, key: str, trial: Trial, models: dict[str, torch.nn.Module]) -> None:
    # The scores go first and come back last, so that they never stand beside other weights.
    (folder / "scores.json").unlink(missing_ok=True)
    for name, model in models.items():
        header = {"approach": trial.approach, "seed": trial.seed, "layers": repr(model)}
        write_tensors(folder / f"{name}.safetensors", "set of weights", model.state_dict(), header)
    pictures = {name: torch.from_numpy(array) for name, array in trial.pictures.items()}
    write_tensors(folder / "pictures.safetensors", "set of pictures", pictures, {})
    kept = {name: value for name, value in vars(trial).items() if name != "pictures"}
    with replacing(folder / "scores.json") as draft:
        draft.write_text(json.dumps({"version": 1, "key": key, "trial": kept}), "utf-8")


def _stored(folder: Path | None, key: str) -> Trial | None:
    if folder is None or not (folder / "scores.json").is_file():
        return None
    stored = json.loads((folder / "scores.json").read_text("utf-8"))
    if stored["key"] != key:
        return None
    pictures, _ = read_tensors(folder / "pictures.safetensors", "set of pictures")
    return Trial(**stored["trial"], pictures={k: v.numpy() for k, v in pictures.items()})
