"""Which devices and drivers are trusted, so that their kernels run without a check against the reference."""

import platform
import re
from typing import Any

from .drivers import is_intel_cpu, is_pocl_cpu
from .switches import switch


def checks_are_forced() -> bool | None:
    """What `CLCONV_CHECK` asks for, if anything."""
    return switch("CLCONV_CHECK")


def needs_checks(handle: Any) -> bool:
    """Whether each new kernel is checked on a pyopencl device. Oclgrind is too slow for that."""
    forced = checks_are_forced()
    return not (is_tested(handle) or "Oclgrind" in handle.platform.name) if forced is None else forced


def is_tested(handle: Any) -> bool:
    """Whether clconv's own tests have run on this kind of device, with this release of its driver."""
    version = str(handle.driver_version).strip()
    if "NVIDIA" in handle.platform.name:
        return re.search(r"\bH[12]00\b", handle.name) is not None and version.startswith("580.")
    if platform.machine().lower() not in ("x86_64", "amd64") or platform.system() != "Linux":
        return False
    if is_intel_cpu(handle):
        return version.startswith("2026.")
    return is_pocl_cpu(handle, before=8) and not is_pocl_cpu(handle, before=5)
