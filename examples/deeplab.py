"""The STD priors on DeepLabV3+ from segmentation-models-pytorch.

    pip install "meshconv[deeplab]"
    python examples/deeplab.py                  # generated noisy shapes
    python examples/deeplab.py --data FOLDER    # FOLDER/images/NAME.* and FOLDER/masks/NAME.*

It trains one network with a softmax and one through STD, prints the IoU of each prior, and draws
them side by side. The line that differs is marked in `train`.
"""

import argparse
from pathlib import Path

import numpy as np
import segmentation_models_pytorch as smp
import torch
from matplotlib.figure import Figure
from PIL import Image
from torch.nn import functional

import meshconv as mc


def generated(count, size, seed):
    """A bright and a dark blob, in heavy noise, partly hidden and among decoys."""
    generator = np.random.default_rng(seed)
    y, x = np.mgrid[:size, :size] / size

    def blob(low, high):
        a, b = generator.uniform(0.2, 0.8, 2)
        angle, phases = np.arctan2(y - b, x - a), generator.uniform(0, 2 * np.pi, 3)
        wobble = sum(0.12 * np.cos((k + 2) * angle + phase) for k, phase in enumerate(phases))
        return np.hypot(x - a, y - b) < generator.uniform(low, high) * (1 + wobble)

    images, masks = np.zeros((2, count, size, size))
    for image, mask in zip(images, masks, strict=True):
        for _ in range(3):
            image[blob(0.04, 0.09)] = generator.choice([-1, 1])
        for label, shade in ((1, 1), (2, -1)):
            region = blob(0.12, 0.22)
            image[region], mask[region] = shade, label
        for _ in range(2):
            image[blob(0.04, 0.08)] = 0
        image += generator.normal(0, 1.2, image.shape)
    return torch.tensor(images[:, None]).float(), torch.tensor(masks).long()


def read_folder(folder, size):
    """Images and their masks. The masks' distinct colours, darkest first, are the classes."""
    images, masks = (
        {path.stem: path for path in sorted((folder / name).glob("[!.]*"))}
        for name in ("images", "masks")
    )
    if len(images) < 10 or images.keys() != masks.keys():
        raise SystemExit(
            f"{folder} needs at least 10 files in images/ and the same names in masks/, but has "
            f"{len(images)} and {len(masks)}. Alone: {sorted(images.keys() ^ masks.keys())[:5]}."
        )

    def read(path, resampling):
        with Image.open(path) as image:
            # Converting to RGB would clip 16-bit and floating-point images.
            plain = image.convert("F" if image.mode[0] in "IF" else "RGB")
            pixels = np.atleast_3d(plain.resize((size, size), resampling))
        return np.broadcast_to(pixels, (size, size, 3)).astype(np.float32)

    pixels = np.stack([read(images[name], Image.Resampling.BILINEAR) for name in images])
    colours = np.stack([read(masks[name], Image.Resampling.NEAREST) for name in images])
    classes, labels = np.unique(colours.reshape(-1, 3), axis=0, return_inverse=True)
    if not 2 <= len(classes) <= 32:
        raise SystemExit(f"The masks hold {len(classes)} colours. Save 2 to 32 classes as PNG.")
    order = np.random.default_rng(0).permutation(len(pixels))
    x = torch.tensor((pixels - pixels.mean()) / pixels.std()).movedim(-1, 1)
    return x[order], torch.tensor(labels).view(-1, size, size)[order]


def train(images, masks, classes, steps, seed, prior=None):
    torch.manual_seed(seed)
    net = smp.DeepLabV3Plus(
        "resnet18",
        encoder_weights=None,
        decoder_channels=64,
        in_channels=images.shape[1],
        classes=classes,
    )
    optimiser = torch.optim.AdamW([*net.parameters(), *(prior.parameters() if prior else ())])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
    for batch in torch.randint(len(images), (steps, 8)):
        logits = net(images[batch])
        logs = prior.log_probabilities(logits) if prior else logits.log_softmax(1)  # the one line
        optimiser.zero_grad()
        functional.nll_loss(logs, masks[batch]).backward()
        optimiser.step()
        schedule.step()
    return net.eval()


def centres_of(logits):
    centres = mc.estimate_centers(logits)
    centres[:, 0] = torch.nan  # the background is no star
    return centres


def with_each_prior(logits, images, masks):
    prior, softmax = mc.STD(), logits.softmax(1)
    truth = functional.one_hot(masks, logits.shape[1]).movedim(-1, 1).float()
    volumes, centres = truth.mean((2, 3)), centres_of(truth)
    return {
        "softmax": softmax,
        "smoothness": prior(logits),
        "edges": prior(logits, edges=mc.edge_weights(images)),
        "estimated volumes": prior(logits, volumes=softmax.mean((2, 3))),
        "estimated centres": prior(logits, centers=centres_of(logits)),
        "oracle volumes": prior(logits, volumes=volumes),
        "oracle centres": prior(logits, centers=centres),
        "oracle both": prior(logits, volumes=volumes, centers=centres),
    }


def draw(images, masks, results, path):
    columns = {"truth": masks} | {name: u.argmax(1) for name, u in results.items()}
    figure = Figure(figsize=(1.5 * (len(columns) + 1), 1.55 * len(images)), layout="constrained")
    axes = figure.subplots(len(images), len(columns) + 1, squeeze=False)
    for sample, row in enumerate(axes):
        row[0].imshow(images[sample].mean(0), cmap="gray")
        for ax, labels in zip(row[1:], columns.values(), strict=True):
            ax.imshow(labels[sample], vmin=0, vmax=results["softmax"].shape[1] - 1)
        for ax, name in zip(row, ["image", *columns], strict=True):
            ax.set_title("" if sample else name, fontsize=9)
            ax.set_axis_off()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="a folder with images/ and masks/")
    parser.add_argument("--size", type=int, default=64, help="side in pixels, a multiple of 16")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("out/deeplab.png"))
    options = parser.parse_args()

    size = options.size
    images, masks = read_folder(options.data, size) if options.data else generated(2000, size, 0)
    held, classes = min(200, len(images) // 5), int(masks.max()) + 1
    training = (images[held:], masks[held:], classes, options.steps)
    images, masks, grid, scores = images[:held], masks[:held], mc.Grid(np.ones((size, size))), {}
    for seed in range(options.seeds):
        prior = mc.STD(learnable=True)
        plain, through = train(*training, seed), train(*training, seed, prior)
        with torch.no_grad():
            logits, own = (torch.cat([net(x) for x in images.split(8)]) for net in (plain, through))
            results = with_each_prior(logits, images, masks) | {"trained through STD": prior(own)}
        for name, u in results.items():
            scores.setdefault(name, []).append(
                mc.iou(u, masks, grid, classes=range(1, classes)).item()
            )
        if seed == 0:
            draw(images[:6], masks, results, options.out)

    print(f"IoU without the background, on {held} held-out images. Picture: {options.out}\n")
    print("| Output | Mean | By seed |\n|---|---|---|")
    for name, found in scores.items():
        print(f"| {name} | {np.mean(found):.3f} | {', '.join(f'{x:.3f}' for x in found)} |")


if __name__ == "__main__":
    main()
