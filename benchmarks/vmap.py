"""Times per-sample gradients and a Jacobian beside torch.func, on one thread.

Each round starts one fresh process on each side, and the side that goes first alternates. Times are
medians over the rounds, and the range is that of the rounds' own ratios.
"""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
OURS = [str(HERE.parent / "build" / "bin" / "transforms")]
PEER = [sys.executable, str(HERE / "peer" / "transforms.py")]
PAIRS = {
    "Per-sample gradients of `mlp`": ([*OURS, "mlp"], [*PEER, "mlp"]),
    "Per-sample gradients of `cnn`": ([*OURS, "cnn"], [*PEER, "cnn"]),
    "The Jacobian of a 64-to-64 net": ([*OURS, "jacobian"], [*PEER, "jacobian"]),
    "The same, beside a sweep for each row": ([*OURS, "jacobian"], [*OURS, "jacobian-loop"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    print("| Job | Spool, ms | Peer, ms | Ratio | Range |\n|---|---|---|---|---|", flush=True)
    for label, commands in PAIRS.items():
        ours: list[float] = []
        theirs: list[float] = []
        sides = list(zip((ours, theirs), commands, strict=True))
        for _ in range(options.rounds):
            for times, command in sides:
                times.append(float(subprocess.check_output([*command, str(options.seconds)])))
            sides.reverse()
        a, b = statistics.median(ours), statistics.median(theirs)
        ratios = [peer / own for own, peer in zip(ours, theirs, strict=True)]
        print(f"| {label} | {a:.3g} | {b:.3g} | {b / a:.2f} | {min(ratios):.2f} to {max(ratios):.2f} |", flush=True)


if __name__ == "__main__":
    main()
