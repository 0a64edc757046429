"""Times single ops beside PyTorch, and prints how many times faster Spool is.

Each case is timed forward alone, and forward and backward, with a gradient for every input. The sides
take turns, and each keeps its best median. An op on images is timed row-major and channels-last, and
each side keeps its faster layout.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch
from drawn_cases import draw

sys.path.insert(0, str(Path(__file__).parent / "peer"))
from ops import time_case  # noqa: E402
from workloads import keep_freed_memory  # noqa: E402

HERE = Path(__file__).parent
ON_IMAGES = ("conv", "cross_entropy", "max_pool", "avg_pool", "bilinear", "batch_norm", "group_norm")


def compare(case: str, spool: subprocess.Popen[str], options: argparse.Namespace) -> list[tuple[float, float]]:
    """Spool's and PyTorch's milliseconds for each pass that the case has."""
    assert spool.stdin is not None and spool.stdout is not None
    layouts = [0, 1] if case.startswith(ON_IMAGES) and not options.row_major else [0]
    ours, theirs = [], []
    for layout in layouts * options.rounds:
        line = f"{case} channels_last={layout} threads={options.threads} ms={options.ms}"
        theirs.append(time_case(line))
        if options.threads > 1:
            time.sleep(0.25)  # PyTorch's idle threads spin for that long.
        print(line, file=spool.stdin, flush=True)
        ours.append(json.loads(spool.stdout.readline() or "null"))
        if ours[-1] is None or ours[-1][2] != theirs[-1][2]:
            raise SystemExit(f"sweep: the two sides do not agree on {case}")
    passes = [(min(run[i] for run in ours), min(run[i] for run in theirs)) for i in (0, 1)]
    return [times for times in passes if times[0] > 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("only", nargs="*", metavar="TEXT", help="take only the cases that hold one of these")
    parser.add_argument("--cases", type=Path, default=HERE / "sweep.txt")
    parser.add_argument("--draw", type=int, metavar="SEED", help="draw the cases at random instead")
    parser.add_argument("--count", type=int, default=200, help="how many to draw")
    parser.add_argument("--row-major", action="store_true", help="give both sides row-major inputs only")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    parser.add_argument("--ms", type=int, default=60, help="how long to time each pass")
    parser.add_argument("--sweep", default=str(HERE.parent / "build" / "bin" / "sweep"))
    options = parser.parse_args()
    lines = options.cases.read_text().splitlines() if options.draw is None else draw(options.draw, options.count)
    cases = [line for line in lines if line and not line.startswith("#")]
    cases = [case for case in cases if any(text in case for text in options.only or [""])]
    if not cases:
        parser.error("no case matches")
    keep_freed_memory()
    torch.set_num_threads(options.threads)
    torch.set_flush_denormal(True)

    print("| Case | Forward: Spool, ms | Ratio | With backward: Spool, ms | Ratio |\n|---|---|---|---|---|")
    ratios: tuple[list[float], list[float]] = ([], [])
    with subprocess.Popen([options.sweep], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as spool:
        for case in cases:
            passes = compare(case, spool, options)
            for found, (ours, theirs) in zip(ratios, passes, strict=False):
                found.append(theirs / ours)
            print(
                f"| {case} |" + "".join(f" {ours:.3f} | {theirs / ours:.2f} |" for ours, theirs in passes), flush=True
            )
    print()
    for name, found in zip(("Forward", "With backward"), ratios, strict=True):
        if found:
            mean, slow = statistics.geometric_mean(found), sum(ratio < 0.8 for ratio in found)
            print(f"{name}: geometric mean {mean:.2f}, least {min(found):.2f}, {slow} of {len(found)} under 0.8")


if __name__ == "__main__":
    main()
