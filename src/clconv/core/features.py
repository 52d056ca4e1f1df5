"""The names of the optional things that a device can do."""

#: The matrix units for 16-bit floats that share one main loop (`ops/common/matrix/main_loop.cl`).
UNIT_FEATURES = {
    "wmma_gfx11": "WMMA on AMD's RDNA 3",
    "wmma_gfx12": "WMMA on AMD's RDNA 4",
    "mfma": "MFMA on AMD's CDNA",
    "dot2": "AMD's dot product of two float16 pairs",
    "xmx8": "Intel's XMX in sub-groups of 8",
    "xmx16": "Intel's XMX in sub-groups of 16",
    "mma_k8": "mma.sync.m16n8k8 and ldmatrix, as on NVIDIA's Turing",
}

#: Every optional capability, with what it allows. `CLCONV_DISABLE` takes these names.
FEATURES = {
    "float64": "double precision",
    "half": "half arithmetic; half storage needs no feature",
    "images": "image2d_t",
    "avx512": "vectors of 16 floats on a CPU",
    "subgroups": "sub-group identifiers, broadcasts and reductions",
    "subgroup_shuffle": "sub_group_shuffle",
    "subgroup_shuffle_relative": "sub_group_shuffle_up and sub_group_shuffle_down",
    "intel_subgroups": "Intel's shuffles and block reads",
    "required_subgroup_size": "the intel_reqd_sub_group_size attribute",
    "ptx": "inline PTX, with warps of 32",
    "mma": "mma.sync, ldmatrix and cp.async",
    "wgmma": "wgmma, mbarrier and bulk copies",
    "large_local": "static local arrays beyond the reported limit",
    **UNIT_FEATURES,
}

#: Hiding a feature hides those that build on it.
_DEPENDENTS = {
    "subgroups": (
        "subgroup_shuffle",
        "subgroup_shuffle_relative",
        "intel_subgroups",
        "required_subgroup_size",
        "xmx8",
        "xmx16",
    ),
    "ptx": ("mma", "wgmma", "large_local", "mma_k8"),
    "mma": ("wgmma",),
    "large_local": ("wgmma",),
}


def with_dependents(names: set[str]) -> set[str]:
    return names.union(*(_DEPENDENTS.get(name, ()) for name in names))
