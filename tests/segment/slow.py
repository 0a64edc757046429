"""Checks of segment that take minutes. `scripts/check-all segment` runs the first two kinds.

    python3 tests/segment/slow.py SEGMENT [learning | scale | real]... [--data DIR] [--encoder FILE]

learning: made-up sets that need the right plan. scale: memory, and the wait for data. real: the manual's figures,
from `nuclei`, `aerial` and `streets` in DIR. It needs NumPy and Pillow.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

rng = np.random.default_rng(0)


def photo(levels):
    return np.clip(levels + rng.normal(0, 12, levels.shape), 0, 255).astype(np.uint8)


def bars():
    """Two bars that look the same, anywhere: the left one is class 1."""
    mask = np.zeros((96, 128), np.uint8)
    left, top, gap = rng.integers(4, 70), rng.integers(4, 50), rng.integers(16, 44)
    mask[top : top + 40, left : left + 6], mask[top : top + 40, left + gap : left + gap + 6] = 1, 2
    return photo(60 + 120 * (mask > 0)), mask


def far_bars():
    """The same, with one in each half of an image that is wider than a patch."""
    mask = np.zeros((128, 384), np.uint8)
    for label, left in enumerate((rng.integers(10, 150), rng.integers(224, 364)), 1):
        mask[20:108, left : left + 10] = label
    return photo(60 + 120 * (mask > 0)), mask


def slants():
    """Strokes that lean to the left or to the right."""
    mask = Image.new("L", (128, 128))
    for label in (1, 2, 1, 2):
        x, y = rng.integers(16, 112, 2)
        lean = 12 if label == 1 else -12
        ImageDraw.Draw(mask).line([x - lean, y - 12, x + lean, y + 12], label, 5)
    mask = np.array(mask)
    return photo(60 + 120 * (mask > 0)), mask


def lines():
    """Lines of one pixel."""
    mask = Image.new("L", (256, 256))
    for _ in range(5):
        ImageDraw.Draw(mask).line(rng.integers(0, 256, 4).tolist(), 255)
    mask = np.array(mask)
    return photo(140 - 50 * (mask > 0)), mask


def rare():
    """Discs, and in some images a speck of another class, which has about 0.003% of the pixels."""
    mask = Image.new("L", (512, 512))
    for x, y in rng.integers(0, 470, (6, 2)):
        ImageDraw.Draw(mask).ellipse([x, y, x + 40, y + 40], 1)
    x, y = rng.integers(0, 500, 2)
    if rng.random() < 0.4:
        ImageDraw.Draw(mask).ellipse([x, y, x + 4, y + 4], 2)
    mask = np.array(mask)
    return photo(np.array([90, 140, 40])[mask]), mask


def levels():
    """Fields that only their absolute level tells apart, as in a thermal image."""
    label = rng.integers(0, 2)
    mask = np.full((64, 64), label, np.uint8)
    mask[:, rng.integers(8, 56) :][:: rng.choice([1, -1])] += 1
    mask = np.rot90(mask, rng.integers(4))
    return photo(70 + 50 * mask.astype(int)), mask


def small():
    mask = np.zeros((128, 128), np.uint8)
    y, x = rng.integers(0, 100, 2)
    mask[y : y + 28, x : x + 28] = 255
    return np.dstack([mask // 2 + 40 * c for c in range(3)]) + rng.integers(0, 32, (128, 128, 3), np.uint8), mask


def huge():
    mask = (rng.random((40, 40)) < 0.2).astype(np.uint8).repeat(200, 0).repeat(200, 1)
    return np.dstack([mask * 90 + 30 * c for c in range(3)]) + np.tile(
        rng.integers(0, 32, (50, 50, 3), np.uint8), (160, 160, 1)
    ), mask


def write_set(folder, make, count):
    for part in ("images", "masks"):
        (folder / part).mkdir()
    for i in range(count):
        for part, pixels in zip(("images", "masks"), make(), strict=True):
            Image.fromarray(pixels).save(folder / part / f"{i:05}.png", compress_level=1)


def train(segment, folder, *flags):
    """The metrics of a run on `folder`, with its seconds and its peak memory."""
    with tempfile.TemporaryDirectory() as out:
        start = time.monotonic()
        command = [segment, "train", "--images", folder / "images", "--masks", folder / "masks", "--out", out, *flags]
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        if status != 0:
            sys.exit(f"segment failed on {folder}")
        metrics = json.loads((Path(out) / "metrics.json").read_text())
        return metrics | {"seconds": time.monotonic() - start, "megabytes": usage.ru_maxrss / 1024}


def report(name, metrics, holds):
    waited = metrics["data_wait_seconds"] / metrics["train_seconds"]
    print(
        f"{'ok  ' if holds else 'FAIL'} {name}: mean IoU {metrics['mean_iou']:.3f}, lowest {min(metrics['iou']):.3f};"
        f" {metrics['steps']} steps, kept {metrics['kept_step']}; {metrics['seconds']:.0f} s;"
        f" {metrics['megabytes']:.0f} MB; {waited:.1%} waiting",
        flush=True,
    )
    return holds


def learning(options):
    for make in (bars, far_bars, slants, lines, rare, levels):
        with tempfile.TemporaryDirectory() as folder:
            write_set(Path(folder), make, 40)
            metrics = train(options.segment, Path(folder))
            yield report(make.__name__, metrics, min(metrics["iou"]) > 0.75)


def scale(options):
    for make, count in ((small, 12000), (huge, 100)):
        with tempfile.TemporaryDirectory() as folder:
            write_set(Path(folder), make, count)
            metrics = train(options.segment, Path(folder), "--steps", "300", "--folds", "5" if make is small else "50")
            is_fed = metrics["data_wait_seconds"] < metrics["train_seconds"] / 10
            yield report(make.__name__, metrics, is_fed and metrics["megabytes"] < 2000 and metrics["mean_iou"] > 0.9)


def real(options):
    val = options.data / "streets" / "val"
    streets = ["--val-images", val / "images", "--val-masks", val / "masks", "--ignore", "11"]
    for name, folder, flags, target in (
        ("nuclei", "nuclei", [], 0.87),
        ("aerial", "aerial", ["--ignore", "9B9B9B", "000000", "--split", "image"], 0.62),
        ("streets", "streets/train", streets, 0.52),
        ("streets, pretrained", "streets/train", [*streets, "--encoder", options.encoder, "--minutes", "10"], 0.70),
    ):
        if not (options.data / folder).exists() or None in flags:
            print(f"skip {name}: its data or its encoder is missing")
            continue
        metrics = train(options.segment, options.data / folder, *flags)
        yield report(name, metrics, metrics["mean_iou"] >= target and min(metrics["iou"]) > 0)


if __name__ == "__main__":
    kinds = {kind.__name__: kind for kind in (learning, scale, real)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("segment", type=Path)
    parser.add_argument("kinds", nargs="+", choices=kinds)
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--encoder", type=Path)
    options = parser.parse_args()
    results = [holds for kind in options.kinds for holds in kinds[kind](options)]
    sys.exit(not all(results))
