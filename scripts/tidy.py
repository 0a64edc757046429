"""Runs clang-tidy on C++ files, several at a time in one translation unit.

Most of its time goes to the standard headers, so this is several times as fast as a run for each file. A file
whose private names clash with another's is left for a later batch.

    python3 scripts/tidy.py BUILD_FOLDER FILE...
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Flags = tuple[str, ...]
BATCH_SIZE = 24


def flags_by_file(build: Path) -> dict[Path, Flags]:
    found: dict[Path, Flags] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        command = re.sub(r" -Winvalid-pch| -include \S+cmake_pch\S+", "", entry["command"])
        words = shlex.split(command)
        flags = tuple(word for word in words[1 : words.index("-o")] if not word.startswith(("-O", "-mstringop")))
        file = Path(entry["file"])
        # A unity file stands for the sources that it includes.
        sources = re.findall(r'#include "(.+)"', file.read_text()) if file.parent.name == "unity" else [file]
        found |= {Path(source).resolve(): flags for source in sources}
    return found


def tidy(build: Path, files: list[Path], flags: Flags, checks: str) -> subprocess.CompletedProcess[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".cpp", dir=build) as batch:
        batch.write("".join(f'#include "{file}"\n' for file in files))
        batch.flush()
        command = ["clang-tidy-19", "--quiet", "--config-file=.clang-tidy", f"--checks={checks}", batch.name, "--"]
        command += [*flags, "-Wno-unknown-warning-option", "-ferror-limit=0"]
        return subprocess.run(command, capture_output=True, text=True)


def compatible(build: Path, files: list[Path], flags: Flags) -> list[Path]:
    """Those of `files` that compile together, which include the first."""
    while len(files) > 1:
        result = tidy(build, files, flags, "-*,misc-misplaced-const")
        if result.returncode == 0:
            break
        blamed = set(re.findall(r"^(.+?):\d+:\d+: error", result.stdout, re.MULTILINE))
        others = [file for file in files[1:] if str(file) not in blamed]
        files = files[:1] + others if len(others) < len(files) - 1 else files[: len(files) // 2]
    return files


def is_clean(build: Path, files: list[Path], flags: Flags) -> bool:
    clean = True
    while files:
        batch = compatible(build, files, flags)
        result = tidy(build, batch, flags, "-bugprone-suspicious-include")
        if result.returncode != 0:
            print(result.stdout + result.stderr, flush=True)
            clean = False
        files = [file for file in files if file not in batch]
    return clean


def main(build: Path, files: list[Path]) -> bool:
    known = flags_by_file(build)
    groups: dict[Flags, list[Path]] = defaultdict(list)
    # A file that this build leaves out is read with the flags of the libraries.
    others = known[Path("src/core/call.cpp").resolve()] + known[Path("src/distributed/group.cpp").resolve()]
    for file in files:
        groups[known.get(file, others)].append(file)
    jobs = [(own[i : i + BATCH_SIZE], flags) for flags, own in groups.items() for i in range(0, len(own), BATCH_SIZE)]
    jobs.sort(key=lambda job: -len(job[0]))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(lambda job: is_clean(build, *job), jobs)))


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1]).resolve(), [Path(name).resolve() for name in sys.argv[2:]]) else 1)
