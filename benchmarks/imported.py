"""Times imported ONNX models beside ONNX Runtime, at batch 1, on one thread and on two.

The files are those of tests/onnx/models.py. Each round starts one fresh process on each side, and the side
that goes first alternates. Times are medians over the rounds, and the range is that of the rounds' own ratios.
"""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
MODELS = HERE.parent / "build" / "onnx" / "models"
SIDES = [[str(HERE.parent / "build" / "bin" / "imported")], [sys.executable, str(HERE / "peer" / "runtime.py")]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    usual = ["resnet18", "resnet50", "mobilenetv2_100", "mobilenetv3_large_100", "vit_tiny_patch16_224", "minilm"]
    parser.add_argument("names", nargs="*", default=usual)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    print("| Model | Threads | Spool, ms | ONNX Runtime, ms | Ratio | Range |\n|---|---|---|---|---|---|", flush=True)
    for name in options.names:
        files = [str(MODELS / f"{name}.onnx"), str(MODELS / f"{name}.1.safetensors")]
        for threads in ["1", "2"]:
            ours: list[float] = []
            theirs: list[float] = []
            sides = list(zip((ours, theirs), SIDES, strict=True))
            for _ in range(options.rounds):
                for times, command in sides:
                    times.append(float(subprocess.check_output([*command, *files, threads, str(options.seconds)])))
                sides.reverse()
            a, b = statistics.median(ours), statistics.median(theirs)
            ratios = [peer / own for own, peer in zip(ours, theirs, strict=True)]
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            print(f"| `{name}` | {threads} | {a:.3g} | {b:.3g} | {b / a:.2f} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
