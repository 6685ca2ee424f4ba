"""What users wait for around the layers: batches, new domains and starting up."""

import itertools
import math
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

import meshconv as mc
from benchmarks.layers import OVAL, training_step
from benchmarks.timing import side_by_side
from meshconv.eit import FAMILIES


def batch_rows() -> Iterator[dict]:
    rng, net = np.random.default_rng(0), mc.UNet(7, 3)
    outlines = [FAMILIES[name].outline(rng) for name in ("tank", "thorax") * 24]
    meshes = [net.prepare(mc.Mesh.from_outline(outline)) for outline in outlines]
    samples = [(m, torch.randn(7, *m.shape), torch.randint(3, m.shape)) for m in meshes]
    for size in (4, 16):
        loader = DataLoader(samples, size, shuffle=True, collate_fn=mc.collate)
        fresh = itertools.chain.from_iterable(itertools.repeat(loader))
        shared = meshes[0], *mc.collate([samples[0][1:]] * size)
        steps = (training_step(net, batch) for batch in (fresh.__next__, lambda data=shared: data))
        ours, peer = side_by_side(*steps, seconds=1)
        yield {
            "name": "Step on different meshes",
            "case": f"batch {size}",
            "ours": ours,
            "peer": peer,
            "peer_name": "one shared mesh",
        }


def waits() -> Iterator[dict]:
    """Times in seconds, with their limits."""
    net = mc.UNet(1, 1, width=1)
    for cell_size in (1, 0.3):  # Loads the compiled kernels.
        net.prepare(mc.Mesh.from_outline(OVAL, 0.1, 0.1 * cell_size))
    for nodes in (100_000, 1_000_000):
        source = mc.Mesh.from_outline(OVAL, math.sqrt(math.pi / nodes))
        for name, spacing in [("one cell", source.spacing), ("the default", None)]:
            start = time.perf_counter()
            net.prepare(mc.Mesh(source.points, source.cells, spacing))
            what = f"A new mesh of {nodes:,} nodes, ready for a U-Net; spacing {name}"
            yield {"name": what, "seconds": time.perf_counter() - start, "limit": 3e-5 * nodes}

    rng = np.random.default_rng(1)

    def three_domains() -> None:
        outline = FAMILIES["thorax"].outline(rng)
        for kind in (mc.Grid, mc.Mesh, mc.ConformalDisk):
            _ = kind.from_outline(outline).coordinates

    seconds = side_by_side(three_domains, seconds=1)[0]
    yield {"name": "A new thorax, as all three domains", "seconds": seconds, "limit": 0.3}

    def after_torch(code: str) -> float:
        script = (
            f"import time, torch; t = time.perf_counter(); {code}; print(time.perf_counter() - t)"
        )
        runs = (subprocess.check_output([sys.executable, "-c", script]) for _ in range(3))
        return float(np.median([float(output) for output in runs]))

    seconds = after_torch("from meshconv import STD, Grid, Mesh, UNet")
    yield {
        "name": "Importing STD, Grid, Mesh and UNet, after torch",
        "seconds": seconds,
        "limit": 0.3,
    }
    first_step = (
        "import meshconv as mc; m = mc.Mesh.from_outline([(0, 0), (1, 0), (0, 1)]);"
        "mc.STD()(mc.UNet(2, 3)(m.coordinates, m), m).square().sum().backward()"
    )
    yield {
        "name": "From there to a first gradient on a new mesh",
        "seconds": after_torch(first_step),
    }
    command = [Path(sys.executable).with_name("meshconv"), "--help"]
    seconds = side_by_side(lambda: subprocess.check_output(command))[0]
    yield {"name": "meshconv --help", "seconds": seconds, "limit": 0.5}
