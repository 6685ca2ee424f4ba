"""Reads a mesh of 100,000 nodes and one of a million, and samples each onto 1024² pixels.

Each is measured in a fresh process, from the file to the image. The target for the large one is
under 30 s and 4 GB, at about ten times the cost of the small one.

    python benchmarks/files.py [--format msh|vtu] [--nodes N ...]
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import shapely

import meshconv as mc

PIXELS = 1024


def write(path: Path, nodes: int) -> None:
    """A jittered mesh of the unit square, with nodes and cells in random order."""
    rng = np.random.default_rng(0)
    side = round(nodes**0.5)
    points = np.stack(np.meshgrid(*[np.linspace(0, 1, side)] * 2), axis=-1)
    points[1:-1, 1:-1] += rng.uniform(-0.2, 0.2, (side - 2, side - 2, 2)) / side
    corners = np.arange(side**2).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    cells = (corners + np.array([0, 1, side + 1, 0, side + 1, side])).reshape(-1, 3)
    order = rng.permutation(side**2)
    cells = np.argsort(order)[cells][rng.permutation(len(cells))]
    mesh = mc.Mesh(points.reshape(-1, 2)[order], cells)
    mc.write_mesh(path, mesh)


def measure(path: Path) -> tuple[float, float, float, float]:
    """Seconds to read, seconds to sample, peak gigabytes, and the error on a linear field."""
    grid = mc.Grid.from_outline(shapely.box(0, 0, 1, 1), 1 / PIXELS)
    start = time.perf_counter()
    mesh = mc.read_mesh(path, merge_nodes=True)  # all the checks that a foreign file gets
    read = time.perf_counter()
    image = mc.transfer(mesh.coordinates, mesh, grid)
    sampled = time.perf_counter()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = peak * (1 if sys.platform == "darwin" else 1024) / 1e9
    return read - start, sampled - read, gigabytes, (image - grid.coordinates).abs().max().item()


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--format", choices=["msh", "vtu"], default="msh")
    parser.add_argument("--nodes", type=int, nargs="+", default=[100_000, 1_000_000])
    options = parser.parse_args()
    print("| Nodes | File, MB | Read, s | Sample, s | Total, s | Peak, GB | Error |")
    print("|---|---|---|---|---|---|---|")
    for nodes in options.nodes:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"square.{options.format}"
            in_fresh_process(write, path, nodes)
            read, sample, peak, error = in_fresh_process(measure, path)
            print(
                f"| {nodes:,} | {path.stat().st_size / 1e6:.0f} | {read:.2f} | {sample:.2f} "
                f"| {read + sample:.2f} | {peak:.2f} | {error:.0e} |"
            )


if __name__ == "__main__":
    main()
