"""Reads the machine code of the CUDA kernels, and fails unless the dense ones can fill the memory bus.

    python3 scripts/kernel_code.py CUOBJDUMP OBJECT

A dense kernel is one whose access is `Typed` or `Mixed`. Each must have several 16-byte loads in flight,
keep nothing in local memory, and have no 64-bit division. scripts/check-all kernels runs this.
"""

import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass

# These move one pack for each window or tap that they find, so other threads' loads must fill the bus.
ONE_AT_A_TIME = {"fold", "unfold"}
# Adaptive pooling divides to find a window, once for all its taps.
MAY_DIVIDE = {"resample_lines"}
# The sine of a huge angle works in an array of CUDA's own, which is no spill.
TABLE_BYTES = 32
INSTRUCTION = re.compile(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\d\s+)?([A-Z][\w.]*)\s*([^;]*);")


@dataclass
class Kernel:
    in_flight: int
    registers: int
    local_bytes: int
    divides: bool


def most_in_flight(code: str) -> int:
    """How many 16-byte loads are started, in the order of the code, before one of them is read."""
    pending: list[set[int]] = []
    most = 0
    for operation, operands in INSTRUCTION.findall(code):
        registers = [int(number) for number in re.findall(r"\bR(\d+)", operands)]
        is_load = operation.startswith("LDG") and ".128" in operation
        read = registers if operation.startswith("ST") or "SETP" in operation else registers[1:]
        if any(loaded.intersection(read) for loaded in pending):
            pending = []
        if is_load:
            pending.append(set(range(registers[0], registers[0] + 4)))
            most = max(most, len(pending))
    return most


def sections(text: str, heading: str) -> dict[str, str]:
    parts = re.split(heading, text)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def read_kernels(tool: str, path: str) -> dict[str, Kernel]:
    def dump(option: str) -> str:
        return subprocess.check_output([tool, option, path], text=True)

    code = sections(dump("-sass"), r"Function : (\w+)")
    portable = sections(dump("-ptx"), r"\.entry (\w+)")
    usage = re.findall(r"Function (\w+):\s+REG:(\d+) STACK:(\d+)", dump("-res-usage"))
    return {
        name: Kernel(
            most_in_flight(code[name]),
            int(registers),
            int(stack) - (TABLE_BYTES if "__cudart_i2opi_f" in portable[name] else 0),
            bool(re.search(r"\b(div|rem)\.[su]64", portable[name])),
        )
        for name, registers, stack in usage
        if "Typed" in name or "Mixed" in name
    }


def main() -> None:
    kernels = read_kernels(*sys.argv[1:3])
    names = subprocess.check_output(["c++filt", *kernels], text=True).splitlines()
    families = defaultdict(list)
    for name, kernel in zip(names, kernels.values(), strict=True):
        families[re.findall(r"(\w+)<", name)[0]].append(kernel)
    failed = not families
    print("| Kernel | Forms | Loads in flight | Registers | Local bytes | 64-bit division |\n|---|---|---|---|---|---|")
    for family, forms in sorted(families.items()):
        loads = min(form.in_flight for form in forms)
        local = max(form.local_bytes for form in forms)
        divides = any(form.divides for form in forms)
        is_good = (
            loads >= (1 if family in ONE_AT_A_TIME else 2) and local == 0 and (not divides or family in MAY_DIVIDE)
        )
        failed |= not is_good
        registers = max(form.registers for form in forms)
        print(
            f"| {family} | {len(forms)} | {loads} | {registers} | {local} | {divides} |{'' if is_good else ' FAILED'}"
        )
    sys.exit(failed)


if __name__ == "__main__":
    main()
