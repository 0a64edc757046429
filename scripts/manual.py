"""Keeps the manual true. docs/contributing.md says what each kind of code block must do.

scripts/manual.py check [PAGE...]     checks links, and builds and runs the code blocks
scripts/manual.py apply PAGE          makes the edits that a page shows, in this checkout
"""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "build/manual"
PEER = Path(os.environ.get("PEER_PYTHON", ROOT / ".peer/bin/python"))
BLOCK = re.compile(r"^((?:<!--(?:(?!-->).)*-->\n)*)```(\w*)\n(.*?)^```$", re.M | re.S)
NOTES = {"given", "then", "from", "edit", "output", "exits", "not run"}
PRELUDE = "#include <fstream>\n#include <spool/spool.hpp>\nusing namespace spool;\n"
PROJECT = "cmake_minimum_required(VERSION 3.25)\nproject(manual CXX)\n"
WARNINGS = "add_compile_options(-Wall -Wextra -Werror -Wno-unused-variable -Wno-unused-but-set-variable)\n"


class Untrue(Exception):
    pass


@dataclass
class Block:
    page: Path
    line: int
    language: str
    text: str
    notes: dict[str, str]

    @property
    def name(self) -> str:
        return re.sub(r"\W", "_", f"{self.page.relative_to(ROOT)}_{self.line}")


def pages_of(tree: Path) -> list[Path]:
    return [tree / "README.md", *sorted((tree / "docs").rglob("*.md"))]


def blocks_of(page: Path) -> list[Block]:
    text = page.read_text()
    blocks = []
    for match in BLOCK.finditer(text):
        pairs = [note.partition(":") for note in re.findall(r"<!--(.*?)-->", match[1], re.S)]
        notes = {name.strip(): value.strip() for name, _, value in pairs}
        blocks.append(Block(page, text.count("\n", 0, match.start(3)) + 1, match[2], match[3], notes))
    return blocks


def anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page: Path) -> list[tuple[Path, str]]:
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text()))
    links = [link.partition("#") for link in re.findall(r"\]\(([^)]*)\)", prose) if "://" not in link]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in links]


def broken_links(page: Path) -> list[str]:
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    named = r"(?<![\w/.<-])((?:include|src|apps|tests|examples|benchmarks|scripts|docs|build/bin)/[\w/.-]*\w)"
    return broken + [path for path in re.findall(named, page.read_text()) if not (ROOT / path).exists()]


def edited(block: Block, text: str) -> str:
    lines = [line or " " for line in block.text.splitlines()]
    old, new = ("".join(line[1:] + "\n" for line in lines if line[0] in kept) for kept in (" -", " +"))
    if text.count(old) != 1:
        raise Untrue(f"its old lines are not in {block.notes['edit']} exactly once")
    return text.replace(old, new)


def require_within(shown: str, whole: str) -> None:
    """A line of three dots stands for any text, and spacing does not count."""
    rest = " " + " ".join(whole.split()) + " "
    for part in filter(str.strip, re.split(r"^\s*\.\.\.$", shown, flags=re.M)):
        _, found, after = rest.partition(" " + " ".join(part.split()) + " ")
        if not found:
            raise Untrue(f"this was not found:\n{part}\nin:\n{whole[:3000]}")
        rest = " " + after


def program_of(block: Block, tree: Path = ROOT) -> str | None:
    if block.notes.get("edit", "").startswith("examples/course/"):
        return edited(block, (tree / block.notes["edit"]).read_text())
    if block.language != "cpp" or "from" in block.notes:
        return None
    includes = re.compile(r"^#include.*\n", re.M)
    here = f'#line {block.line} "{block.page}"\n'
    if "int main(" in block.text:
        return here + block.text
    top = "".join(includes.findall(block.text)) + PRELUDE
    given, body = block.notes.get("given", ""), here + includes.sub("\n", block.text)
    if "then" in block.notes:
        return f"{top}{given}\n{body}int main() {{\n{block.notes['then']}\n}}\n"
    return f"{top}int main() {{\n{given}\n{body}}}\n"


def run(command: list[str], folder: Path, status: int = 0) -> str:
    # Lets Open MPI run in a container, on any number of cores.
    mpi = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1", "OMPI_MCA_pml": "ob1"}
    mpi |= {"OMPI_MCA_rmaps_base_oversubscribe": "1", "OMPI_MCA_btl": "^tcp,openib,ofi,uct"}
    done = subprocess.run(
        command, cwd=folder, env=os.environ | mpi, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode != status:
        raise Untrue(f"{command[0]} ended with {done.returncode}, not {status}:\n{done.stdout[-6000:]}")
    return done.stdout


def configure(folder: Path, lists: str) -> None:
    (folder / "CMakeLists.txt").write_text(PROJECT + lists)
    run(["cmake", "-S.", "-Bout", "-GNinja", f"-DCMAKE_PREFIX_PATH={WORK}/installed"], folder)


def build(folder: Path, lists: str) -> None:
    configure(folder, lists)
    run(["cmake", "--build", "out", "--parallel", str(os.cpu_count())], folder)


def install() -> None:
    run(["cmake", "--install", "build", "--prefix", f"{WORK}/installed"], ROOT)


def write_programs(blocks: list[Block], tree: Path, folder: Path, components: str) -> str:
    """Writes the programs of the manual in `tree` into `folder`, and returns the CMake that builds them."""
    lists = f"""find_package(spool REQUIRED COMPONENTS {components})
        find_package(Eigen3 REQUIRED NO_MODULE)
        link_libraries({" ".join("spool::" + name for name in components.split())} Eigen3::Eigen)
        include_directories({tree}/examples/course)
        """
    for block in blocks:
        if program := program_of(block, tree):
            source = folder / f"{block.name}.cpp"
            if not source.exists() or source.read_text() != program:
                source.write_text(program)
            lists += f"add_executable({block.name} {source.name})\n"
    return lists


def check_block(block: Block, folder: Path, last_output: str) -> str:
    """Returns what the block printed, or else `last_output`."""
    if unknown := set(block.notes) - NOTES:
        raise Untrue(f"there is no note named {unknown}")
    if program_of(block):
        return run([f"{WORK}/out/{block.name}"], folder)
    if "from" in block.notes:
        require_within(block.text, (ROOT / block.notes["from"]).read_text())
    elif "edit" in block.notes:
        edited(block, (ROOT / block.notes["edit"]).read_text())
    elif "output" in block.notes:
        require_within(block.text, last_output)
    elif block.language == "sh":
        flags = "-nc" if "not run" in block.notes else "-ec"
        return run(["bash", "-o", "pipefail", flags, block.text], folder, int(block.notes.get("exits", "0")))
    elif block.language == "cmake":
        build(folder, f"add_executable(app {ROOT}/examples/first_program.cpp)\n{block.text}")
        return run(["out/app"], folder)
    elif block.language == "python":
        script = block.notes.get("given", "") + "\n" + block.text
        compile(script, block.name, "exec")
        if PEER.exists():
            return run([str(PEER), "-c", script], folder)
    elif block.language:
        raise Untrue(f"nothing checks a block of {block.language}")
    return last_output


def check_page(page: Path) -> list[str]:
    problems = [f"{page}: {link} does not exist" for link in broken_links(page)]
    folder = WORK / "run" / page.relative_to(ROOT)
    folder.mkdir(parents=True)
    for name in ("build", "examples", "scripts"):
        (folder / name).symlink_to(ROOT / name)
    output = ""
    for block in blocks_of(page):
        try:
            output = check_block(block, folder, output)
        except Untrue as problem:
            problems.append(f"{page}:{block.line}: {problem}")
    return problems


def check(names: list[str]) -> None:
    manual = pages_of(ROOT)
    pages = [Path(name).resolve() for name in names] or manual
    linked = {path for page in manual for path, _ in links_of(page) if path != page}
    problems = [f"{page}: no page links to it" for page in manual[1:] if page not in linked]
    shutil.rmtree(WORK / "run", ignore_errors=True)
    WORK.mkdir(parents=True, exist_ok=True)
    blocks = [block for page in pages for block in blocks_of(page)]
    install()
    build(WORK, WARNINGS + write_programs(blocks, ROOT, WORK, "segment onnx distributed"))
    problems += [problem for page in pages for problem in check_page(page)]
    if problems:
        raise Untrue("\n".join(problems))
    unrun = sum("not run" in b.notes or (b.language == "python" and not PEER.exists()) for b in blocks)
    checked = sum(bool(block.language or block.notes) for block in blocks)
    print(f"{len(pages)} pages: the links hold, and so do {checked} blocks, {unrun} of them only parsed.")


def apply(page: Path) -> None:
    for block in blocks_of(page):
        if "edit" in block.notes:
            path = ROOT / block.notes["edit"]
            path.write_text(edited(block, path.read_text()))


def main() -> None:
    try:
        match sys.argv[1:]:
            case ["check", *names]:
                check(names)
            case ["apply", name]:
                apply(Path(name))
            case _:
                sys.exit(__doc__)
    except Untrue as problem:
        sys.exit(str(problem))


if __name__ == "__main__":
    main()
