"""Compares Spool with libtorch from C++: the overhead of an op, and a first program's compile and start-up times."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
PEER = ROOT / "benchmarks" / "peer"
COMPILE = [os.environ.get("CXX", "g++"), "-std=c++20", "-O2"]
# A program is ready when its first op has been done. This stands in for the one that follows.
STOP = "return 0;\n  for (int step"


def seconds(command: list[str], folder: Path) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, cwd=folder)
    return time.perf_counter() - start


def overheads(programs: list[Path], rounds: int) -> None:
    times: dict[str, list[list[float]]] = {}
    for _ in range(rounds):
        for side, program in enumerate(programs):
            for line in subprocess.check_output([program], text=True).splitlines():
                name, microseconds = line.split()
                times.setdefault(name, [[], []])[side].append(float(microseconds))
    for name, sides in times.items():
        ours, theirs = map(statistics.median, sides)
        print(f"| One-element `{name}`, µs | {ours:.3f} | {theirs:.2f} | {theirs / ours:.1f} |", flush=True)


def first_program(sources: list[Path], flags: list[list[str]], rounds: int, folder: Path) -> None:
    builds, starts = [], []
    for source, own in zip(sources, flags, strict=True):
        builds.append(statistics.median(seconds([*COMPILE, str(source), *own], folder) for _ in range(rounds)))
        (folder / "start.cpp").write_text(source.read_text().replace("for (int step", STOP))
        seconds([*COMPILE, "start.cpp", *own], folder)
        starts.append(1000 * statistics.median(seconds(["./a.out"], folder) for _ in range(21)))
    for name, (ours, theirs) in {"Compile and link, s": builds, "Start, up to the first step, ms": starts}.items():
        print(f"| {name} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="a build with a static library")
    options = parser.parse_args()
    build = options.build.resolve()
    prefix = Path(sys.prefix)
    theirs = [f"-I{prefix}/include", f"-I{prefix}/include/torch/csrc/api/include", f"-L{prefix}/lib"]
    theirs += [f"-Wl,-rpath,{prefix}/lib", "-ltorch", "-ltorch_cpu", "-lc10", "-lstdc++"]
    ours = [f"-I{ROOT}/include", *(build / "benchmarks" / "link_flags.txt").read_text().split("\n")]

    print("| | Spool | libtorch | Ratio |\n|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        seconds([*COMPILE, str(PEER / "overhead.cpp"), *theirs], folder)
        overheads([build / "bin" / "overhead", folder / "a.out"], 2 * options.rounds - 1)
        sources = [ROOT / "examples" / "first_program.cpp", PEER / "first_program.cpp"]
        first_program(sources, [[flag for flag in ours if flag], theirs], options.rounds, folder)


if __name__ == "__main__":
    main()
