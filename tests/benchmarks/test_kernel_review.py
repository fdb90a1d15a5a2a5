"""The review counts what the machine code holds."""

import dataclasses

import pytest

from benchmarks.kernel_review.machine_code import parse

LISTING = """
        Function : kernel
        /*0000*/                   LDG.E.U16 R0, desc[UR4][R2.64] ;    /* 0x0000000402007981 */
        /*0010*/                   LDG.E.64.CONSTANT R4, desc[UR4][R2.64] ;
        /*0020*/                   FMUL R6, R4, R0 ;
        /*0030*/                   MUFU.EX2 R6, R6 ;
        /*0040*/                   MUFU.EX2 R7, R5 ;
        /*0050*/                   FFMA R8, R6, R7, R8 ;
        /*0060*/              @!P0 BRA 0x20 ;
        /*0070*/               @P1 BRA 0x10 ;
        /*0080*/                   STG.E desc[UR4][R2.64], R8 ;
        /*0090*/                   EXIT ;
        /*00a0*/                   NOP;
"""
USAGE = " Function kernel:\n  REG:125 STACK:8 SHARED:0 LOCAL:0 CONSTANT[0]:936"


def test_counts_the_inner_loop_and_the_widest_accesses():
    (kernel,) = parse(LISTING, USAGE)
    assert (kernel.registers, kernel.local_bytes) == (125, 8)
    assert kernel.instructions_per("MUFU.EX2") == 2.5
    assert kernel.instructions_per("STG") == 10
    assert (kernel.widest_access("LDG"), kernel.widest_access("STG")) == (8, 4)


@pytest.mark.parametrize(
    ("registers", "warps", "shared", "resident"),
    [(128, 8, 0, 16), (129, 8, 0, 8), (32, 4, 0, 64), (32, 1, 0, 32), (32, 4, 113 * 1024, 8)],
)
def test_occupancy_is_set_by_the_scarcest_resource(registers, warps, shared, resident):
    kernel = dataclasses.replace(parse(LISTING, USAGE)[0], registers=registers)
    assert kernel.resident_warps(warps, shared) == resident
