"""Checks of segment on volumes that take minutes, or need other libraries. `scripts/check-all volumes` runs most.

    python3 tests/segment/slow_volumes.py SEGMENT [formats | learning | scale | real]... [--data DIR]

formats: nibabel, pynrrd and tifffile find each prediction on its image's grid. learning: made-up CT in several spacings
and orders of axes. scale: the memory of predicting a large volume. real: the manual's figure, from DIR/hippocampus.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import tifffile

rng = np.random.default_rng(0)
EXTENT = np.array([160.0, 160, 120])


def run(segment, *arguments):
    """The seconds and the peak memory of a command."""
    start = time.monotonic()
    child = subprocess.Popen([segment, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"segment failed with {arguments}")
    return time.monotonic() - start, usage.ru_maxrss * 1024 / 1e6


def train(segment, folder, out, *flags):
    seconds, _ = run(segment, "train", "--images", folder / "images", "--masks", folder / "masks", "--out", out, *flags)
    return json.loads((out / "metrics.json").read_text()) | {"seconds": seconds}


def report(name, holds, text=""):
    print(f"{'ok  ' if holds else 'FAIL'} {name}{text and ': '}{text}", flush=True)
    return holds


def phantom(spacing, extent=EXTENT):
    """Hounsfield units and labels, as [x, y, z]: a body in air, with two like organs. The left one is class 1."""
    places = np.ix_(*[(np.arange(n, dtype=np.float32) + 0.5) / n for n in np.round(extent / spacing).astype(int)])

    def within(centre, radii):
        return sum(((at - c) / r) ** 2 for at, c, r in zip(places, centre, radii, strict=True)) < 1

    body = within((0.5, 0.5, 0.5), (0.46, 0.4, 9))
    labels = np.zeros(body.shape, np.uint8)
    for label, x in ((1, 0.3), (2, 0.7)):
        labels[within(np.float32(rng.normal((x, 0.5, 0.5), 0.03)), np.float32(rng.uniform(0.1, 0.16, 3)))] = label
    units = np.where(body, np.int16(20), np.int16(-1000)) + (labels > 0) * np.int16(60)
    return units + rng.integers(-50, 50, body.shape, np.int16), labels


def save_nifti(path, voxels, spacing, axes="RAS"):
    image = nibabel.Nifti1Image(voxels, np.diag([*spacing, 1]))
    nibabel.save(image.as_reoriented(nibabel.orientations.ornt_transform([[0, 1], [1, 1], [2, 1]], codes(axes))), path)


def codes(axes):
    return nibabel.orientations.axcodes2ornt(axes)


def write_set(folder, count, spacing_of, axes=("RAS",)):
    for part in ("images", "masks"):
        (folder / part).mkdir()
    for i in range(count):
        spacing = spacing_of(i)
        for part, voxels in zip(("images", "masks"), phantom(spacing), strict=True):
            save_nifti(folder / part / f"{i}.nii.gz", voxels, spacing, axes[i % len(axes)])


def formats(options, folder):
    spacing = np.array([8.0, 8, 10])
    write_set(folder, 5, lambda _: spacing)
    train(options.segment, folder, folder / "run", "--steps", "150", "--patch", "16,16,8", "--all-values")
    voxels, new, out = phantom(spacing)[0], folder / "new", folder / "out"
    new.mkdir()
    turned = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.2, 0.1) * spacing, [5, 6, 7])
    nibabel.save(nibabel.Nifti1Image(voxels, turned), new / "one.nii.gz")
    nibabel.save(nibabel.Nifti2Image(voxels, turned, nibabel.Nifti2Header(endianness=">")), new / "two.nii")
    placed = {"space": "right-anterior-superior", "space directions": turned[:3, :3].T, "space origin": turned[:3, 3]}
    nrrd.write(str(new / "three.nrrd"), voxels, dict(placed))  # It adds to what it is given.
    facts = {"axes": "ZYX", "spacing": 10, "unit": "mm"}
    tifffile.imwrite(new / "four.tif", voxels.T.astype("f"), imagej=True, resolution=(0.125, 0.125), metadata=facts)
    sizes = {f"PhysicalSize{axis}": 1000 * side for axis, side in zip("XYZ", spacing, strict=True)}
    tifffile.imwrite(new / "five.ome.tif", voxels.T, metadata=sizes | {"axes": "ZYX"})
    run(options.segment, "predict", "--model", folder / "run", "--images", new, "--out", out, "--probabilities")

    mask = nibabel.load(out / "one.nii.gz").get_fdata()
    yield report("the mask has its classes", len(np.unique(mask)) == 3)
    for name, extension in (("one", ".nii.gz"), ("two", ".nii")):
        image, found = (nibabel.load(place / (name + extension)) for place in (new, out))
        shares = nibabel.load(out / f"{name}.probabilities{extension}").get_fdata()
        is_same = type(found) is type(image) and np.array_equal(found.affine, image.affine)
        yield report(
            name + extension, is_same and (found.get_fdata() == mask).all() and (shares.argmax(3) == mask).all()
        )
    found, header = nrrd.read(str(out / "three.nrrd"))
    is_same = all(np.array_equal(header[key], value) for key, value in placed.items())
    shares = nrrd.read(str(out / "three.probabilities.nrrd"))[0]
    yield report("three.nrrd", is_same and (found == mask).all() and (shares.argmax(3) == mask).all())
    for name, extension in (("four", ".tif"), ("five.ome", ".tif")):
        with tifffile.TiffFile(out / (name + extension)) as file:
            if file.is_ome:
                pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
                is_same = all(np.isclose(pixels[key], value) for key, value in sizes.items())
            else:
                is_same = file.imagej_metadata["spacing"] == 10 and file.pages[0].resolution == (0.125, 0.125)
            is_same = is_same and file.is_ome == name.endswith("ome") and file.series[0].axes == "ZYX"
        shares = tifffile.imread(out / f"{name}.probabilities.tif").argmax(1)
        yield report(
            name + extension,
            is_same and (mask == tifffile.imread(out / (name + extension)).T).all() and (mask == shares.T).all(),
        )


def learning(options, folder):
    write_set(folder, 20, lambda i: np.array([1, 1, 5]) * (1 + 0.2 * (i % 3)), ("RAS", "LPS", "PIL", "SRA"))
    metrics = train(options.segment, folder, folder / "run", "--minutes", "1")
    plan = json.loads((folder / "run" / "plan.json").read_text())["settings"]
    holds = min(metrics["dice"]) > 0.9 and plan["scaling"] == "ct" and "x" not in plan["flip"]
    yield report("mixed CT", holds, f"Dice {np.round(metrics['dice'], 3)} at a spacing of {plan['spacing']}")


def scale(options, folder):
    write_set(folder, 5, lambda _: np.full(3, 2.0))
    voxels = phantom(np.ones(3), np.array([512, 512, 600]))[0]
    train(options.segment, folder, folder / "run", "--steps", "50", "--spacing", "2", "--all-values")
    for name, side in (("at the model's spacing", 2), ("three times as fine", 0.7)):
        save_nifti(folder / "large.nii", voxels, [side] * 3, "LPS")
        seconds, megabytes = run(
            options.segment,
            "predict",
            "--model",
            folder / "run",
            "--images",
            folder / "large.nii",
            "--out",
            folder / name,
        )
        yield report(f"512x512x600 {name}", megabytes < 3000, f"{megabytes:.0f} MB, {seconds:.0f} s")


def real(options, folder):
    if not (options.data / "hippocampus").exists():
        print("skip hippocampus: its data is missing")
        return
    metrics = train(options.segment, options.data / "hippocampus", folder / "run", "--minutes", "4")
    text = f"Dice {np.round(metrics['dice'][1:], 4)}; {metrics['steps']} steps, kept {metrics['kept_step']}"
    yield report("hippocampus", np.mean(metrics["dice"][1:]) >= 0.885, f"{text}; {metrics['seconds']:.0f} s")


if __name__ == "__main__":
    kinds = {kind.__name__: kind for kind in (formats, learning, scale, real)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("segment", type=Path)
    parser.add_argument("kinds", nargs="+", choices=kinds)
    parser.add_argument("--data", type=Path, default=Path("data"))
    options = parser.parse_args()
    results = []
    for kind in options.kinds:
        with tempfile.TemporaryDirectory() as temporary:
            results += kinds[kind](options, Path(temporary))
    sys.exit(not all(results))
