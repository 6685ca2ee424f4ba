"""What a model finds in measurements that it never trained on, and in simulated CT chests.

python -m benchmarks.accuracy [--model general] [--data ../shared/data]
"""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage, signal

from benchmarks.chests import ventilation
from meshconv import eit

DATA = Path(__file__).parents[2] / "shared" / "data"
NEWBORN = Path(__file__).with_name("newborn.toml")
KINDS = {"resistive": 1, "conductive": 2}
KIT4_RADIUS = 0.14
COVERED = 0.3
"""The share of a photographed object's disk that must have its class. The disks are rough."""


def kit4_objects(data: Path, model: str) -> Iterator[dict]:
    """Per case: its objects, those found, and the regions that touch no object of their class."""
    folder = data / "kit4"
    objects = list(csv.DictReader((folder / "objects.csv").read_text().splitlines()))
    reconstructor = eit.Reconstructor("kit4", folder / "datamat_1_0.mat", model=model)
    for case in dict.fromkeys(row["case"] for row in objects):
        result = reconstructor(folder / f"datamat_{case}.mat")
        places, rows = result.pixels / KIT4_RADIUS, [r for r in objects if r["case"] == case]
        truth, found = np.zeros_like(result.labels), 0
        for row in rows:
            x, y, radius = (float(row[key]) for key in ("x", "y", "radius"))
            disk = np.linalg.norm(places - (x, y), axis=-1) < radius
            truth[disk] = label = KINDS[row["kind"]]
            shares = np.bincount(result.labels[disk], minlength=3) / disk.sum()
            found += bool(shares[label] > max(COVERED, shares[3 - label]))
        false = 0
        for label in KINDS.values():
            regions, count = ndimage.label(result.labels == label)
            false += count - np.count_nonzero(np.unique(regions[truth == label]))
        yield {"case": case, "objects": len(rows), "found": found, "false": false}


def noise_findings(data: Path, setup: str, model: str, count: int = 16) -> np.ndarray:
    """Per frame of the reference plus fresh noise, the share of the body that is labelled."""
    files = {"kit4": "kit4/datamat_1_0.mat", "ktc2023": "ktc2023/training/ref.mat"}
    reconstructor = eit.Reconstructor(setup, data / files[setup], model=model)
    linearization = reconstructor.linearization
    noise = linearization.noise.sample(count, np.random.default_rng(1))
    result = reconstructor(linearization.reference + noise)
    return (result.labels[:, result.inside] > 0).mean(1)


def breathing(data: Path, model: str) -> dict:
    """The image against the mean voltage, which rises as the lungs fill."""
    setup = eit.read_setup(NEWBORN)
    frames = eit.read_measurements(data / "breathing" / "P04P-1016.get", setup)
    result = eit.reconstruct(frames, "mean", setup, model=model, size=64)
    voltage, image = (frames / frames.mean(0)).mean(1), result.change[:, result.inside].mean(1)
    inspirations = _peaks(voltage)
    lefts = (result.pixels - setup.outline.centroid.coords[0]) @ setup.landmarks["left"] > 0
    sides = {"left": result.inside & lefts, "right": result.inside & ~lefts}
    change, labels = result.change[inspirations], result.labels[inspirations]
    return {
        "breaths": len(inspirations),
        "image_breaths": len(_peaks(-image)),
        "correlation": np.corrcoef(voltage, -image)[0, 1],
        "change": {side: change[:, mask].mean(1) for side, mask in sides.items()},
        "ventilated": {side: (labels[:, mask] == 1).mean() for side, mask in sides.items()},
    }


def _peaks(trace: np.ndarray) -> np.ndarray:
    """Of breaths: smoothing over a heartbeat, about six frames, removes those of the pulse."""
    smooth = ndimage.uniform_filter1d(trace, 6)
    return signal.find_peaks(smooth, prominence=smooth.std())[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="general")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--cases", type=int, default=48, help="per simulated chest")
    arguments = parser.parse_args()
    data, model = arguments.data, arguments.model

    cases = list(kit4_objects(data, model))
    found, objects, false = (sum(c[key] for c in cases) for key in ("found", "objects", "false"))
    print(f"KIT4: {found} of {objects} objects with the right class, and {false} false regions")
    print(" ", ", ".join("{case}: {found}/{objects}".format(**case) for case in cases))
    for setup in "kit4", "ktc2023":
        shares = noise_findings(data, setup, model)
        print(
            f"{setup} reference + noise: something in {np.count_nonzero(shares)} of {len(shares)} "
            f"frames, at most {shares.max():.2%} of the tank"
        )
    facts = breathing(data, model)
    print(
        f"Newborn: {facts['image_breaths']} breaths in the image and {facts['breaths']} in the "
        f"voltages, correlation {facts['correlation']:.3f}"
    )
    for side, change in facts["change"].items():
        print(
            f"  {side} at inspiration: mean change {change.mean():+.4f}, falling in "
            f"{(change < 0).sum()} breaths, {facts['ventilated'][side]:.0%} less conductive"
        )
    print(f"{'IoU of the ventilated region':<30}{'cases':>6}{'model':>8}{'no-data':>9}")
    for (shapes, health), ious in ventilation(data, model, arguments.cases).items():
        ours, blind = ious.mean(0)
        print(f"  {f'{shapes}, {health}':<28}{len(ious):>6}{ours:8.3f}{blind:9.3f}")


if __name__ == "__main__":
    main()
