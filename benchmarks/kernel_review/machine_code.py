"""Reads sm_90 machine code with the cuobjdump that Triton ships."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from triton import knobs

# Of one multiprocessor. A block's shared memory includes 1 KB that the system reserves.
_REGISTERS, _SHARED_BYTES, _RESERVED_BYTES, _BLOCKS, _WARPS = 65_536, 233_472, 1024, 32, 64
_INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\w+ )?([\w.]+)([^;]*);")
_ACCESS_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}


class Instruction(NamedTuple):
    address: int
    opcode: str
    operands: str


@dataclass(frozen=True)
class Function:
    symbol: str
    registers: int
    local_bytes: int  # spills, and arrays that did not fit in registers
    static_shared_bytes: int
    code: list[Instruction]

    def shared_bytes(self, dynamic: int) -> int:
        return max(self.static_shared_bytes, _RESERVED_BYTES) + dynamic

    def resident_warps(self, warps: int, dynamic_shared: int) -> int:
        """Each of the four schedulers has a quarter of the registers, given out 8 to a thread."""
        by_registers = 4 * (_REGISTERS // 4 // (32 * 8 * -(-self.registers // 8)))
        by_shared = _SHARED_BYTES // (128 * -(-self.shared_bytes(dynamic_shared) // 128))
        return warps * min(_BLOCKS, min(_WARPS, by_registers) // warps, by_shared)

    def widest_access(self, *kinds: str) -> int:
        """In bytes for one thread, among the instructions whose opcode starts with a kind."""
        suffixes = (x.opcode.split(".") for x in self.code if x.opcode.startswith(kinds))
        sizes = (next((_ACCESS_BYTES[s] for s in x if s in _ACCESS_BYTES), 4) for x in suffixes)
        return max(sizes, default=0)

    def inner_loops(self) -> list[list[Instruction]]:
        """The stretches that end in a branch to their start, and hold no other."""
        branches = (x for x in self.code if x.opcode.startswith("BRA"))
        jumps = ((int(re.findall(r"0x\w+", x.operands)[-1], 16), x.address) for x in branches)
        spans = [(start, end) for start, end in jumps if start < end]
        return [
            [x for x in self.code if start <= x.address <= end]
            for start, end in spans
            if not any(start <= other[0] and other[1] < end for other in spans)
        ]

    def instructions_per(self, opcode: str, beside: str = "") -> float:
        """For each `opcode`, in the leanest inner loop that has it and `beside`, or else in all."""

        def count(code: list[Instruction], start: str) -> int:
            return sum(x.opcode.startswith(start) for x in code)

        loops = [loop for loop in self.inner_loops() if count(loop, opcode) and count(loop, beside)]
        return min((len(x) - count(x, "NOP")) / count(x, opcode) for x in loops or [self.code])


def parse(listing: str, usage: str) -> list[Function]:
    """From what `cuobjdump --dump-sass` and `--dump-resource-usage` print."""
    resources = dict(re.findall(r"Function (\S+):\n(.*)", usage))
    functions = []
    for text in listing.split("Function : ")[1:]:
        symbol = text.split()[0]
        used = {name: int(size) for name, size in re.findall(r"(\w+):(\d+)", resources[symbol])}
        code = [Instruction(int(at, 16), *rest) for at, *rest in _INSTRUCTION.findall(text)]
        local = used["STACK"] + used["LOCAL"]
        functions.append(Function(symbol, used["REG"], local, used["SHARED"], code))
    return functions


def read(cubin: Path) -> list[Function]:
    def dump(option: str) -> str:
        command = [knobs.nvidia.cuobjdump.path, option, cubin]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    return parse(dump("--dump-sass"), dump("--dump-resource-usage"))
