"""How many of a CPU's cores are used: the affinity mask, the CPU quota, a user's own count, and small layers."""

import math
import os
from types import SimpleNamespace

import numpy as np
import pytest

import clconv
from clconv.planning import planner
from clconv.runtime import quirks, threads
from clconv.runtime.cgroups import cpu_quota
from clconv.runtime.device import capabilities_of, restricted
from clconv.runtime.drivers import cl

V2 = "30 24 0:26 {root} {folder}/unified rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "39 36 0:35 {root} {folder}/cpuset rw - cgroup cgroup rw,cpuset\n"
    "37 36 0:33 {root} {folder}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
)


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


#: The file `cgroup`, the mounts, the group at their root, the groups' files, and the quota.
QUOTAS = {
    "in a container": ("0::/", V2, "/", {"unified/cpu.max": "250000 100000\n"}, 2.5),
    "no limit": ("0::/a", V2, "/", {"unified/a/cpu.max": "max 100000\n"}, math.inf),
    "a stricter ancestor": (
        "0::/a/b:c", V2, "/", {"unified/a/cpu.max": "100000 50000", "unified/a/b:c/cpu.max": "400000 100000"}, 2,
    ),
    "another group's": ("0::/a", V2, "/", {"unified/b/cpu.max": "100000 100000"}, math.inf),
    "version 1 in a container": (
        "3:cpuset:/\n2:cpu,cpuacct:/docker/1", V1, "/docker/1", version_1("cpu", 50000), 0.5,
    ),
    "both versions": (
        "2:cpu,cpuacct:/a\n0::/", V1 + V2, "/", version_1("cpu", -1) | version_1("cpu/a", 300000), 3,
    ),
    "a mount of another part": ("0::/a", V2, "/b", {"unified/cpu.max": "100000 100000"}, math.inf),
    "damaged": ("0::/", V2, "/", {"unified/cpu.max": "100000 0"}, math.inf),
    "unreadable": ("nonsense", V2, "/", {}, math.inf),
}  # fmt: skip


@pytest.mark.parametrize("case", QUOTAS)
def test_the_cpu_quota(tmp_path, case):
    groups, mounts, root, files, expected = QUOTAS[case]
    files = files | {"cgroup": groups, "mountinfo": mounts.format(root=root, folder=tmp_path)}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path) == expected
    assert cpu_quota(tmp_path / "absent") == math.inf


POCL = "Portable Computing Language", "OpenCL 3.0 PoCL 5.0", cl.device_type.CPU
INTEL = "Intel(R) OpenCL", "OpenCL 3.0 LINUX", cl.device_type.CPU
NVIDIA = "NVIDIA CUDA", "OpenCL 3.0 CUDA", cl.device_type.GPU


@pytest.mark.parametrize(
    ("driver", "allowed", "quota", "variable", "expected"),
    [
        (POCL, 16, math.inf, None, 16),
        (POCL, 6, math.inf, None, 6),
        (POCL, 6, 2.5, None, 3),
        (POCL, 6, 0.1, None, 1),
        (POCL, 64, 32, None, 16),
        (POCL, 6, 2.5, "POCL_CPU_MAX_CU_COUNT", 16),
        (POCL, 6, 2.5, "SYCL_CPU_NUM_CUS", 3),
        (INTEL, 6, 4, None, 4),
        (INTEL, 6, 4, "SYCL_CPU_NUM_CUS", 16),
        (NVIDIA, 6, 4, None, 16),
    ],
)
def test_the_cores_that_are_used_of_sixteen(monkeypatch, driver, allowed, quota, variable, expected):
    name, version, kind = driver
    handle = SimpleNamespace(
        platform=SimpleNamespace(name=name, version=version), type=kind, max_compute_units=16
    )
    monkeypatch.setattr(os, "sched_getaffinity", lambda thread: range(allowed), raising=False)
    monkeypatch.setattr(threads, "_quota", lambda: quota)
    monkeypatch.setattr(quirks, "os", SimpleNamespace(environ={variable: "16"}))
    assert quirks._usable_units(handle) == expected


@pytest.mark.parametrize(("size", "least", "most"), [(8, 1, 1), (32, 2, 15), (256, 16, 16)])
def test_a_layer_gets_the_workers_that_it_can_keep_busy(cpu, size, least, most):
    device = restricted(cpu, compute_units=16, vector_width=8, vector_registers=16)
    layer = clconv.Conv2d(np.ones((16, 16, 1, 1), np.float32), device=device)
    problem, *_ = layer._problem(clconv.asarray(np.ones((1, 16, size, size), np.float32), device=device))
    [launch] = planner.choose(problem, device)[0].recipe(problem, capabilities_of(device)).launches
    assert least <= launch.groups[0] <= most
