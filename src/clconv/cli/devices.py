"""`clconv devices`: what OpenCL offers here."""

from typing import TYPE_CHECKING, Any

import clconv

from . import terminal

if TYPE_CHECKING:
    from ..runtime.device import Device


def devices(json: terminal.JsonFlag = False) -> None:
    """List the devices, strongest first, with what each can do."""
    from ..core.errors import DeviceError
    from ..runtime.device import way_to_a_device
    from ..runtime.memory import readable_size

    listed = clconv.devices()
    if not listed:
        raise DeviceError(f"no OpenCL device was found: {way_to_a_device()}")
    rows = [_describe(index, device) for index, device in enumerate(listed)]
    try:
        rows[listed.index(clconv.device())]["default"] = True
    finally:  # the list is most needed when there is no default, or CLCONV_DEVICE is wrong
        if json:
            terminal.print_json(rows)
        else:
            for row in rows:
                lines = [
                    f"{row['index']}: {row['name']}{' (default)' * row['default']}",
                    f"   {row['kind']}, {row['compute_units']} compute units, {readable_size(row['memory'])}",
                    f"   driver: {row['driver']}",
                    f"   unusable: {row['unusable']}"
                    if row["unusable"]
                    else f"   features: {' '.join(row['features']) or 'none'}",
                ]
                print(*map(terminal.printable, lines), sep="\n")


def _describe(index: int, device: "Device") -> dict[str, Any]:
    from ..core.errors import DeviceError
    from ..runtime.device import capabilities_of, check_driver

    try:
        check_driver(device)
        features, fault = sorted(capabilities_of(device).features), None
    except DeviceError as error:
        features, fault = [], str(error)
    return {
        "index": index, "name": device.name, "kind": device.kind, "driver": device.driver,
        "memory": device.memory, "compute_units": device._handle.max_compute_units, "features": features,
        "default": False, "unusable": fault,
    }  # fmt: skip
