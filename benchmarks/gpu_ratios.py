"""Times each workload on a GPU in each precision, beside every mode of PyTorch, and prints the ratios.

A ratio is PyTorch's time over Spool's, at equal precision. The goal is 2 against eager mode on the small
workloads, and 1 against CUDA graphs on all. Each row is printed as soon as it is known.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
SMALL = ["unet", "cnn", "lstm", "mlp", "gpt", "pinn"]
LARGE = ["unet64", "unet3d", "resnet18_train", "unet256", "gpt384"]


def reports(command: list[str]) -> list[dict[str, Any]]:
    return [json.loads(line) for line in subprocess.check_output(command, text=True).splitlines()]


def row(name: str, precision: str, ms: float, peer: dict[str, dict[str, Any]]) -> str:
    ratios = {mode: run["ms"] / ms for mode, run in peer.items() if "ms" in run}
    cells = [f"{run['ms']:.4g} ({ratios[mode]:.2f})" if mode in ratios else run["error"] for mode, run in peer.items()]
    goals = {"graph": 1} | ({"eager": 2} if name in SMALL else {})
    verdict = "met" if goals.keys() <= ratios.keys() else "not measured"
    if any(ratios.get(mode, goal) < goal for mode, goal in goals.items()):
        verdict = "missed"
    best = f"{min(ratios.values()):.2f}" if ratios else ""
    return f"| `{name}` | {precision} | {ms:.4g} | {' | '.join(cells)} | {best} | {verdict} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=SMALL + LARGE)
    parser.add_argument("--modes", nargs="+", default=["eager", "graph"], choices=["eager", "graph", "compile"])
    parser.add_argument("--precisions", nargs="+", default=["float32", "tf32", "bfloat16"])
    parser.add_argument("--device", default="cuda", help="cpu tries this script out, in eager mode")
    parser.add_argument("--seconds", default="0.5")
    parser.add_argument("--bench", default=str(HERE.parent / "build" / "bin" / "bench"))
    options = parser.parse_args()

    print(
        f"| Workload | Precision | Spool, ms | {' | '.join(f'{m}, ms (ratio)' for m in options.modes)} | Best | Goal |"
    )
    print("|---" * (len(options.modes) + 5) + "|", flush=True)
    for name in options.names:
        common = [name, "--device", options.device, "--seconds", options.seconds]
        choices = ["--modes", *options.modes, "--precisions", *options.precisions]
        theirs = reports([sys.executable, str(HERE / "peer" / "gpu.py"), *common, *choices])
        for precision in options.precisions:
            (ours,) = reports([options.bench, *common, "--precision", precision])
            peer = {run["mode"]: run for run in theirs if run["precision"] == precision}
            if any(run.get("parameters", ours["parameters"]) != ours["parameters"] for run in peer.values()):
                sys.exit(f"gpu_ratios: the two {name} models have different numbers of parameters")
            print(row(name, precision, ours["ms"], peer), flush=True)
    print(f"\nSpool on {ours['processor']}, beside torch {theirs[0]['torch']}.")


if __name__ == "__main__":
    main()
