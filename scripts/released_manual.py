"""Builds and runs the code blocks of the last release's manual against today's library.

scripts/released_manual.py [PAGE...]     such as docs/training.md; by default, every page

Exactly the blocks in tests/released/breaks.txt may fail. It needs the build of scripts/test.
"""

import contextlib
import os
import shutil
import sys
from pathlib import Path

import manual
from manual import ROOT, Block, Untrue, run

RELEASE = "ff3eaee"
WORK = ROOT / "build/released"
TREE = WORK / "tree"
BREAKS = ROOT / "tests/released/breaks.txt"


def unpack_release() -> None:
    shutil.rmtree(TREE, ignore_errors=True)
    TREE.mkdir(parents=True)
    try:
        run(["git", "archive", f"--output={WORK}/tree.tar", RELEASE, "README.md", "docs", "examples"], ROOT)
    except Untrue as problem:
        raise Untrue(f"{problem}A shallow clone lacks {RELEASE}: run git fetch --unshallow.") from None
    run(["tar", "-xf", f"{WORK}/tree.tar"], TREE)


def place_of(block: Block) -> str:
    return f"{block.page.relative_to(TREE)}:{block.line}"


def allowed_breaks() -> dict[str, str]:
    """The changelog's row for each place that is listed."""
    rows = [line for line in (ROOT / "CHANGELOG.md").read_text().splitlines() if line.startswith("| ")]
    allowed = {}
    for line in map(str.strip, BREAKS.read_text().splitlines()):
        if not line or line.startswith("#"):
            continue
        place, _, words = line.partition(" ")
        found = [row for row in rows if words and words.strip() in row]
        if len(found) != 1:
            raise Untrue(f"{BREAKS.name}: {place} must quote one row of CHANGELOG.md, but quotes {len(found)}")
        allowed[place] = found[0]
    return allowed


def runnable_blocks(page: Path) -> list[Block]:
    """Leaves out what shows the release's own source, or what its examples printed."""
    blocks = []
    follows_program = False
    for block in manual.blocks_of(page):
        is_program = manual.program_of(block, TREE) is not None
        is_script = block.language in ("sh", "cmake", "python") and not {"from", "edit", "not run"} & set(block.notes)
        if is_program or is_script or ("output" in block.notes and follows_program):
            blocks.append(block)
        if is_program or is_script:
            follows_program = is_program
    return blocks


def failures_of(page: Path) -> dict[str, str]:
    folder = WORK / "run" / page.relative_to(TREE)
    folder.mkdir(parents=True)
    for target in (ROOT / "build", ROOT / "scripts", TREE / "examples"):
        (folder / target.name).symlink_to(target)
    failures = {}
    output: str | None = ""
    for block in runnable_blocks(page):
        # A program that has failed is one break, whatever it should have printed.
        if output is None and "output" in block.notes:
            continue
        try:
            if manual.program_of(block, TREE):
                run(["cmake", "--build", "out", "--target", block.name], WORK)
                output = run([f"{WORK}/out/{block.name}"], folder)
            else:
                output = manual.check_block(block, folder, output or "")
        except Untrue as problem:
            failures[place_of(block)] = str(problem)
            output = output if "output" in block.notes else None
    return failures


def check(names: list[str]) -> None:
    allowed = allowed_breaks()
    unpack_release()
    pages = [TREE / name for name in names] or manual.pages_of(TREE)
    if unknown := [name for name in names if not (TREE / name).is_file()]:
        raise Untrue(f"{RELEASE} has no page {unknown[0]}")
    blocks = [block for page in pages for block in runnable_blocks(page)]
    shutil.rmtree(WORK / "run", ignore_errors=True)
    manual.install()
    manual.configure(WORK, manual.write_programs(blocks, TREE, WORK, "vision distributed"))
    # All at once, for speed. `failures_of` finds out which did not build.
    with contextlib.suppress(Untrue):
        run(["cmake", "--build", "out", "--parallel", str(os.cpu_count()), "--", "-k0"], WORK)
    failures = {place: problem for page in pages for place, problem in failures_of(page).items()}

    unrun = {place_of(block) for block in blocks if block.language == "python" and not manual.PEER.exists()}
    problems = [f"{place}: {problem}" for place, problem in failures.items() if place not in allowed]
    for place, row in allowed.items():
        if place in failures:
            print(f"{place} breaks, as the changelog allows: {row}")
        elif place not in unrun and (not names or TREE / place.partition(":")[0] in pages):
            problems.append(f"{place} is in {BREAKS.name}, but is no block that fails")
    if problems:
        raise Untrue("\n".join(problems))
    working = len(blocks) - len(failures) - len(unrun)
    print(f"Of {len(blocks)} blocks of {RELEASE}, {working} work, {len(failures)} break and {len(unrun)} need PyTorch.")


if __name__ == "__main__":
    try:
        check(sys.argv[1:])
    except Untrue as problem:
        sys.exit(str(problem))
