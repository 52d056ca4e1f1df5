"""The process that uses the driver. It reads one request in JSON from each line of stdin, and answers on stdout."""

import dataclasses
import json
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...core.errors import ArgumentError, Error
from ...runtime.device import Device, capabilities_of, device, devices
from ...runtime.drivers import cl
from ...runtime.trust import needs_checks
from . import cases
from .records import Case

#: What a report holds of all that a driver says of a device. It has no serial number, UUID or bus address.
_REPORTED = (
    "vendor", "version", "opencl_c_version", "max_clock_frequency", "local_mem_size", "max_work_group_size",
    "max_work_item_sizes", "max_parameter_size", "address_bits",
)  # fmt: skip


def _listing() -> list[dict[str, Any]]:
    return [{"name": d.name, "kind": d.kind, "driver": d.driver, "memory": d.memory} for d in devices()]


def _opened(spec: str | int | None) -> dict[str, Any]:
    chosen = device(spec)
    index, limits = devices().index(chosen), capabilities_of(chosen)
    described = {field.name: getattr(limits, field.name) for field in dataclasses.fields(limits)}
    del described["features"]
    return {
        "index": index,
        **_listing()[index],
        "opencl": _reported(chosen),
        "limits": described | {"architecture": limits.architecture.name},
        "features": sorted(limits.features),
        "checks_new_kernels": needs_checks(chosen._handle),
    }


def _reported(chosen: Device) -> dict[str, Any]:
    handle = chosen._handle
    facts = {"platform_version": handle.platform.version, "extensions": sorted(handle.extensions.split())}
    for name in _REPORTED:
        with suppress(cl.Error):
            facts[name] = getattr(handle, name)
    return facts


_ACTIONS: dict[str, Callable[..., object]] = {
    "list": _listing,
    "open": _opened,
    "cases": lambda index, may_run_kernels: cases.listed(devices()[index], may_run_kernels),
    "start": lambda index: devices()[index].synchronize(),
    "check": lambda index, case: cases.check(Case(*case), devices()[index]),
    "time": lambda index, case: cases.speed(Case(*case), devices()[index]),
}


def _answer(action: str, *arguments: object) -> dict[str, Any]:
    answer: dict[str, Any]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            answer = {"value": _ACTIONS[action](*arguments)}
        except Exception as error:
            cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            answer = {"error": cause, "is_misuse": isinstance(error, ArgumentError)}
    return answer | {"warnings": list(dict.fromkeys(str(warning.message) for warning in caught))}


def _serve() -> None:
    with suppress(ImportError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash is foreseen, and should leave no core dump
    # Drivers print to stdout too, so the answers get a descriptor of their own.
    with os.fdopen(os.dup(1), "w", encoding="ascii") as answers:
        os.dup2(2, 1)
        for line in sys.stdin:
            answer = json.dumps(_answer(*json.loads(line)), default=lambda number: number.item())
            print("\n" + answer, file=answers, flush=True)


if __name__ == "__main__":
    _serve()
