"""The reference recipe for the `segment` example, in PyTorch, for folders of grey-level masks.

Every fifth pair in name order (the 5th, 10th, ...) is held out. Classes are the sorted distinct mask
values. Each image is standardised by its own mean and deviation. A step takes 16 random 64x64 crops with
random flips and minimises cross-entropy plus soft Dice loss with Adam, the rate falling from 2e-3 to 0 on a
cosine. IoU is pooled over the held-out pixels.

    .peer/bin/python benchmarks/peer/segment.py IMAGES MASKS [--steps 600] [--seed 0] [--ignore VALUE]
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from workloads import UNet

CROP, BATCH, DEPTH = 64, 16, 4


def read_pairs(images: Path, masks: Path) -> Iterator[tuple[Tensor, Tensor]]:
    mask_of = {path.stem: path for path in masks.iterdir()}
    for path in sorted(images.iterdir()):
        image = torch.from_numpy(np.array(Image.open(path).convert("RGB"))).permute(2, 0, 1).float()
        yield image, torch.from_numpy(np.array(Image.open(mask_of[path.stem]))).long()


def random_crop(image: Tensor, mask: Tensor) -> list[Tensor]:
    grow = (0, max(0, CROP - mask.shape[1]), 0, max(0, CROP - mask.shape[0]))
    image, mask = F.pad(image, grow, mode="replicate"), F.pad(mask, grow, value=-1)
    top, left = (int(torch.randint(size - CROP + 1, ())) for size in mask.shape)
    flips = [dim for dim in (-1, -2) if torch.rand(()) < 0.5]
    return [t[..., top : top + CROP, left : left + CROP].flip(flips) for t in (image, mask)]


def soft_dice_loss(logits: Tensor, target: Tensor) -> Tensor:
    counted = (target >= 0).unsqueeze(1)
    truth = F.one_hot(target.clamp(min=0), logits.shape[1]).permute(0, 3, 1, 2) * counted
    guess = logits.softmax(1) * counted
    overlap, total = (guess * truth).sum((0, 2, 3)), (guess + truth).sum((0, 2, 3))
    return 1 - ((2 * overlap + 1) / (total + 1)).mean()


@torch.no_grad()
def iou_by_class(model: UNet, pairs: list[tuple[Tensor, Tensor]], classes: int) -> list[float]:
    model.eval()
    confusion = torch.zeros(classes, classes)
    for image, mask in pairs:
        height, width = mask.shape
        padded = F.pad(image[None], (0, -width % 2**DEPTH, 0, -height % 2**DEPTH), mode="replicate")
        guess = model(padded)[0, :, :height, :width].argmax(0)
        confusion += torch.bincount((mask * classes + guess)[mask >= 0], minlength=classes**2).view(classes, -1)
    return (confusion.diag() / (confusion.sum(0) + confusion.sum(1) - confusion.diag())).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("masks", type=Path)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ignore", type=int, default=-1, help="a mask value that means unlabelled")
    options = parser.parse_args()
    torch.manual_seed(options.seed)

    pairs = list(read_pairs(options.images, options.masks))
    values = torch.cat([mask.unique() for _, mask in pairs]).unique()
    values = values[values != options.ignore]
    is_held_out = [index % 5 == 4 for index in range(len(pairs))]
    pairs = [
        ((image - image.mean()) / (image.std() + 1e-6), torch.bucketize(mask, values).where(mask != options.ignore, -1))
        for image, mask in pairs
    ]
    train = [pair for pair, held in zip(pairs, is_held_out, strict=True) if not held]
    held_out = [pair for pair, held in zip(pairs, is_held_out, strict=True) if held]

    model = UNet(3, len(values), 16, DEPTH).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)
    start = time.perf_counter()
    for _ in range(options.steps):
        crops = [random_crop(*train[index]) for index in torch.randint(len(train), (BATCH,))]
        images, masks = (torch.stack(column) for column in zip(*crops, strict=True))
        logits = model(images.contiguous(memory_format=torch.channels_last))
        optimizer.zero_grad()
        (F.cross_entropy(logits, masks, ignore_index=-1) + soft_dice_loss(logits, masks)).backward()
        optimizer.step()
        schedule.step()
    seconds = time.perf_counter() - start
    iou = iou_by_class(model, held_out, len(values))
    print(json.dumps({"iou": iou, "mean_iou": sum(iou) / len(iou), "train_seconds": round(seconds, 1)}))


if __name__ == "__main__":
    main()
