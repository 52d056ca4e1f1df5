"""The report of `clconv check`, as data that holds nothing personal."""

import os
import platform
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from typing import Any

import clconv

from ...runtime.verdicts import stored_failures
from .privacy import Redactor
from .records import Case, Outcome, Speed, Status
from .supervisor import Supervisor

_PACKAGES = "numpy", "pyopencl", "intel-opencl-rt"
#: Those that change which kernels run, or how, and hold no path.
_VARIABLES = (
    "CLCONV_DEVICE", "CLCONV_DISABLE", "CLCONV_CHECK", "RUSTICL_ENABLE", "RUSTICL_FEATURES", "RUSTICL_DEVICE_TYPE",
    "HSA_OVERRIDE_GFX_VERSION", "CL_CONFIG_CPU_TARGET_ARCH", "CL_CONFIG_CPU_TBB_NUM_WORKERS", "POCL_CPU_MAX_CU_COUNT",
    "CLCONV_TEAM",
)  # fmt: skip
_LONGEST_CAUSE = 2000


def assemble(
    supervisor: Supervisor,
    outcomes: Mapping[Case, Outcome],
    speeds: Mapping[Case, Speed],
    error: str | None,
    seconds: float,
) -> dict[str, Any]:
    """`error` says why no case could be checked."""
    redact, device = Redactor(), supervisor.device

    def cause(text: str | None) -> str | None:
        return text and str(redact(text))[:_LONGEST_CAUSE]

    checks = [
        case._asdict()
        | {"is_default": case.algorithm is None}
        | outcome._asdict()
        | {name: list(map(cause, getattr(outcome, name))) for name in ("passed_over", "warnings")}
        | {"cause": cause(outcome.cause)}
        | speeds.get(case, Speed())._asdict()
        for case, outcome in outcomes.items()
    ]
    owner = device.get("name"), device.get("driver")
    remembered = [
        found["failure"] for found in stored_failures() if (found["device"], found["driver"]) == owner
    ]
    return {
        "defaults_are_right": error is None
        and all(c["status"] == Status.right for c in checks if c["is_default"]),
        "error": cause(error),
        "seconds": round(seconds, 1),
        "versions": redact(_versions()),
        "environment": redact({name: os.environ[name] for name in _VARIABLES if name in os.environ}),
        "device": redact(device) or None,
        "devices": redact(supervisor.devices),
        "warnings": list(map(cause, supervisor.warnings)),
        "remembered_failures": list(map(cause, remembered)),
        "checks": checks,
    }


def _versions() -> dict[str, str]:
    versions = {
        "clconv": clconv.__version__,
        "python": f"{platform.python_implementation()} {platform.python_version()}",
        "system": f"{platform.system()} {platform.mac_ver()[0] or platform.release()} {platform.machine()}",
    }
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
