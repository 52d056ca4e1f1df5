"""GPUs with matrix units, played by a CPU's driver on which the units are emulated."""

from dataclasses import replace

from clconv.runtime.device import capabilities_of, restricted


def with_unit(cpu, *features, **limits):
    variant = restricted(cpu, **{"kind": "gpu", "compute_units": 4, "local_bytes": 64 * 1024} | limits)
    plain = capabilities_of(variant)
    variant._backend.capabilities = replace(plain, features=plain.features | set(features))
    return variant
