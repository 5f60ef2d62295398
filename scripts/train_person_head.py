"""Train VGGSegmenter's person head on a folder of pictures and a folder of masks.

A picture's mask is the PNG with the same stem: 255 (or 1) marks people, 128 marks
pixels to ignore and 0 the background. VGG-16 stays frozen, so its features are
computed once for each view of a picture and kept in the work folder (2 MB a view).
"""

import argparse
import hashlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2 import functional as transforms
from tqdm import tqdm

from mne_hpc.models.person_head import PersonHead
from mne_hpc.models.vgg import VGGFeatures, resize_for_vgg
from mne_hpc.stimuli.pictures import read_picture
from mne_hpc.stimuli.weights import VGG16, find_backbone

IGNORE = 128
RESOLUTION = 320
BATCH_SIZE = 16
PRESENT = 0.005  # share of the pixels above which a picture counts as showing people

Views = dict[Path, tuple[int, ...]]  # file of features -> size of its maps


def read_pair(picture: Path, mask: Path) -> tuple[Tensor, Tensor]:
    """Read a picture, and its maps of people and of pixels that count."""
    pixels = resize_for_vgg(read_picture(picture), RESOLUTION)
    with Image.open(mask) as file:
        label = np.array(ImageOps.exif_transpose(file))
    if label.ndim != 2 or not np.isin(label, (0, 1, IGNORE, 255)).all():
        raise ValueError(f"{mask} must be one channel of 0, 1, {IGNORE} and 255.")
    maps = torch.tensor(np.stack([np.isin(label, (1, 255)), label != IGNORE]))
    return pixels, transforms.resize(maps.float(), list(pixels.shape[1:]))


def distort(pixels: Tensor, maps: Tensor, rng: np.random.Generator) -> list[Tensor]:
    """Zoom, tilt and relight a picture, as another camera might."""
    scale = np.exp(rng.uniform(np.log(0.65), np.log(1.6)))
    shift = abs(scale - 1) / 2 * rng.uniform(-1, 1, 2) * pixels.shape[:0:-1]
    pixels = transforms.adjust_saturation(pixels, rng.choice([0, 0.6, 1, 1, 1, 1.3]))
    pixels = transforms.adjust_brightness(pixels, rng.uniform(0.35, 1.25))
    moved = transforms.affine(
        torch.cat([pixels, maps]),
        angle=rng.uniform(-10, 10),
        translate=shift.tolist(),
        scale=scale,
        shear=[0.0],
        interpolation=transforms.InterpolationMode.BILINEAR,
        fill=[0, 0, 0, 0, 1],  # black bars hold no people
    )
    return moved.split([3, 2])


def extract(
    pairs: list[tuple[Path, Path]], n_views: int, backbone: Path, work: Path
) -> Views:
    """Store the features of each picture as it is, and of distorted views of it."""
    vgg, views = VGGFeatures(backbone), {}
    for picture, mask in tqdm(pairs, "Features", mininterval=10):
        digest = hashlib.sha256(picture.read_bytes() + mask.read_bytes()).hexdigest()
        for view in range(n_views):
            file = work / f"{digest[:16]}-{backbone.stem}-{view}.safetensors"
            if not file.exists():
                pixels, maps = read_pair(picture, mask)
                if view:
                    rng = np.random.default_rng([int(digest[:8], 16), view])
                    pixels, maps = distort(pixels, maps, rng)
                if view % 2:
                    pixels, maps = pixels.flip(-1), maps.flip(-1)
                fine, coarse = vgg(pixels[None])
                parts = {"fine": fine[0], "coarse": coarse[0]}
                parts["maps"] = F.avg_pool2d(maps, 4)
                stored = {
                    name: part.permute(1, 2, 0).half().contiguous()
                    for name, part in parts.items()
                }
                save_file(stored, file.with_suffix(".part"))
                file.with_suffix(".part").replace(file)
            views[file] = tuple(load_file(file)["maps"].shape)
    return views


def make_batches(views: Views, rng: np.random.Generator) -> list[list[Path]]:
    """Draw batches of views that have one size."""
    files, by_size = list(views), defaultdict(list)
    for index in rng.permutation(len(files)):
        by_size[views[files[index]]].append(files[index])
    batches = [
        group[start : start + BATCH_SIZE]
        for group in by_size.values()
        for start in range(0, len(group), BATCH_SIZE)
    ]
    return [batches[index] for index in rng.permutation(len(batches))]


def run(head: PersonHead, batches: list[list[Path]]) -> Iterator[tuple[Tensor, ...]]:
    """Yield the logits, the people and the pixels that count, batch by batch."""
    for batch in batches:
        stored = [load_file(file) for file in batch]
        fine, coarse, maps = (
            torch.stack([view[name] for view in stored]).permute(0, 3, 1, 2).float()
            for name in ("fine", "coarse", "maps")
        )
        logits = head(
            F.dropout2d(fine, 0.2, head.training, inplace=True),
            F.dropout2d(coarse, 0.3, head.training, inplace=True),
        )
        logits = F.interpolate(logits, maps.shape[2:], mode="bilinear")
        yield logits[:, 0], maps[:, 0], maps[:, 1]


def loss(logits: Tensor, people: Tensor, counts: Tensor) -> Tensor:
    """Add one minus the soft IoU of the batch to the cross-entropy."""
    found = logits.sigmoid() * counts
    overlap = (found * people).sum()
    iou = (overlap + 1) / (found.sum() + people.sum() - overlap + 1)
    return F.binary_cross_entropy_with_logits(logits, people, counts) + (1 - iou) / 2


@torch.no_grad()
def validate(head: PersonHead, batches: list[list[Path]]) -> str:
    """Measure the pooled IoU and how often the presence of people is right."""
    overlap, union, right = 0.0, 0.0, []
    for logits, people, counts in run(head.eval(), batches):
        found, truth = (logits > 0) & (counts > 0.5), people > 0.5
        overlap += float((found & truth).sum())
        union += float((found | truth).sum())
        shown = [mask.float().mean((1, 2)) > PRESENT for mask in (found, truth)]
        right += (shown[0] == shown[1]).tolist()
    return f"IoU {overlap / max(union, 1):.3f}, presence {np.mean(right):.3f}"


def train(views: Views, held_out: Views, n_epochs: int) -> PersonHead:
    """Fit a head, printing its validation scores after each epoch."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    head = PersonHead().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 4e-3, n_epochs * len(make_batches(views, rng)), pct_start=0.1
    )
    for epoch in range(n_epochs):
        for outputs in run(head.train(), make_batches(views, rng)):
            optimizer.zero_grad()
            loss(*outputs).backward()
            optimizer.step()
            schedule.step()
        scores = validate(head, make_batches(held_out, rng)) if held_out else "done"
        print(f"Epoch {epoch + 1}: {scores}", flush=True)
    return head


def main() -> None:
    """Train a head as the command line says."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("masks", type=Path)
    parser.add_argument("output", type=Path, help="the safetensors file to write")
    parser.add_argument("--work", type=Path, default=Path("output/features"))
    parser.add_argument(
        "--index", help="a CSV file; only each `file` whose `split` is train is used"
    )
    parser.add_argument("--weights", default=VGG16, help="hub name or local file")
    parser.add_argument("--views", type=int, default=3, help="views of each picture")
    parser.add_argument("--epochs", type=int, default=14)
    parser.add_argument("--validation", type=float, default=0.1, help="share held out")
    args = parser.parse_args()

    if args.index:
        names = pd.read_csv(args.index).query("split == 'train'")["file"]
        pictures = [args.pictures / name for name in sorted(names)]
    else:
        known = Image.registered_extensions()
        pictures = sorted(
            file for file in args.pictures.glob("[!.]*") if file.suffix.lower() in known
        )
    pairs = [(picture, args.masks / f"{picture.stem}.png") for picture in pictures]
    if not pairs:
        parser.error(f"no pictures in {args.pictures}")
    if missing := [file for pair in pairs for file in pair if not file.is_file()]:
        parser.error(f"{len(missing)} files are missing, such as {missing[0]}")
    pairs = [pairs[k] for k in np.random.default_rng(0).permutation(len(pairs))]
    n_held_out = int(args.validation * len(pairs))

    args.work.mkdir(parents=True, exist_ok=True)
    backbone = find_backbone(args.weights)
    held_out = extract(pairs[:n_held_out], 1, backbone, args.work)
    views = extract(pairs[n_held_out:], args.views, backbone, args.work)
    state = train(views, held_out, args.epochs).state_dict()
    save_file({name: value.contiguous() for name, value in state.items()}, args.output)


if __name__ == "__main__":
    main()
