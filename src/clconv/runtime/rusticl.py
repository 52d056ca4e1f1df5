"""Notices a GPU that Mesa's OpenCL driver, Rusticl, could run but does not list.

Rusticl lists only the GPUs that `RUSTICL_ENABLE` or its packager names. clconv leaves that choice to the user: Mesa
makes it opt-in because a fault in a young GPU driver can hang the whole system.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .drivers import cl, platforms

_DRM_FOLDER = Path("/sys/class/drm")
#: Mesa's name for the GPUs of each of Linux's kernel drivers.
_GALLIUM_DRIVERS = {
    "amdgpu": "radeonsi",
    "i915": "iris",
    "xe": "iris",
    "nouveau": "nouveau",
    "asahi": "asahi",
    "panfrost": "panfrost",
    "panthor": "panfrost",
    "msm": "freedreno",
    "msm_dpu": "freedreno",
}


def advice(listed: Sequence[Any]) -> str | None:
    """How to make Rusticl list this machine's GPUs, if it is installed and no driver lists a GPU."""
    if any(handle.type & cl.device_type.GPU for handle in listed):
        return None
    # A user who has set the variable, even to nothing, has made the choice.
    if "RUSTICL_ENABLE" in os.environ or not any(driver.name == "rusticl" for driver in platforms()):
        return None
    kernel_drivers = (link.resolve().name for link in _DRM_FOLDER.glob("renderD*/device/driver"))
    names = sorted({_GALLIUM_DRIVERS[name] for name in kernel_drivers if name in _GALLIUM_DRIVERS})
    if not names:
        return None
    return f"Mesa's OpenCL driver is installed, but lists this machine's GPU only with RUSTICL_ENABLE={','.join(names)}"
