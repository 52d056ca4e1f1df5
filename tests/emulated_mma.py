"""Integer `mma.sync` from sub-group shuffles, so that the tensor-core blur can be tested without NVIDIA's GPUs."""

import re
from dataclasses import replace

from clconv.core import source

# As the PTX manual lays out m16n8k16: a lane holds four bytes of two rows, and four bytes of one column.
EMULATION = """
#undef kernel
#define kernel __kernel __attribute__((intel_reqd_sub_group_size(32)))
static __attribute__((noinline)) uint4 product(uint a0, uint a1, uint b0, int is_signed) {
    const uint lane = get_sub_group_local_id();
    uint sums[4] = {0};
    for (uint place = 0; place < 4; place++)
        for (uint i = 0; i < 4; i++) {
            const uint a = sub_group_shuffle(i < 2 ? a0 : a1, lane / 4 * 4 + place);
            const uint b = sub_group_shuffle(b0, (lane % 4 * 2 + i % 2) * 4 + place);
            for (uint shift = 0; shift < 32; shift += 8)
                sums[i] += (is_signed ? (char)(a >> shift) : (uchar)(a >> shift)) * (uchar)(b >> shift);
        }
    return vload4(0, sums);
}
inline void mma16(uint sums[4], uint a0, uint a1, uint b0, bool is_signed) {
    vstore4(vload4(0, sums) + product(a0, a1, b0, is_signed), 0, sums);
}
inline void mma32(uint sums[4], uint a0, uint a1, uint a2, uint a3, uint b0, uint b1, bool is_signed) {
    mma16(sums, a0, a1, b0, is_signed);
    mma16(sums, a2, a3, b1, is_signed);
}
inline uint from_next_lane(uint value) { return sub_group_shuffle(value, (get_sub_group_local_id() + 1) % 32); }
inline int anew(int value) { return value; }
"""


def emulating_tensor_cores(device, monkeypatch):
    read, limits = source.read, device._backend.capabilities

    def emulated(at, name):
        # PoCL lets a whole group follow its first work-item through a branch that ends this kernel's loop, and so
        # stores past the image's edge. A barrier behind the branch prevents that.
        fenced = re.sub(r"store_quad\(to .*;", r"\g<0> barrier(CLK_LOCAL_MEM_FENCE);", read(at, name))
        return EMULATION if name == "banded_mma.cl" else fenced

    monkeypatch.setattr(source, "read", emulated)
    monkeypatch.setattr(device._backend, "capabilities", replace(limits, features=limits.features | {"mma"}))
