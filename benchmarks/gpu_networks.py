"""The networks of `zoo.py` in float16 on an NVIDIA GPU, for `networks.py`: beside PyTorch, eager and compiled."""

import os
import time
from functools import partial

import numpy as np

import clconv
import clconv.onnx
from processes import measured_rows
from timing import device_seconds, wall_seconds

#: The networks of the reported mean.
NAMES = (
    "resnet50", "mobilenet_v3_large", "efficientnet_b0", "convnext_tiny", "resnext50_32x4d", "densenet121",
    "deeplabv3_resnet50", "unet2d", "unet3d", "r3d_18", "vit", "whisper_encoder",
)  # fmt: skip
_ROUNDS = 2


def rows(names, device, options):
    # Freezing lets Inductor fold batch norms into weights, as clconv does.
    os.environ |= {
        "TORCHINDUCTOR_FREEZING": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "OMP_NUM_THREADS": "2",
    }
    return measured_rows(_prepared, names, device, options)


def _prepared(name, device, options, autotuning):
    """Builds and checks all sides, and returns the function that times them."""
    import torch

    import zoo

    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    module, shape = zoo.network(name)
    x = torch.randn(shape, device="cuda")
    expected = zoo.calibrate(module.cuda(), x)(x).double().cpu().numpy()
    model = zoo.exported(module, x)

    def error_of(found):
        return float(np.linalg.norm(np.asarray(found, np.float64) - expected) / np.linalg.norm(expected))

    # Both sides get their input on the device, with the channels of images and volumes last.
    order = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.ndim, torch.contiguous_format)
    module, x = module.half(), x.half().contiguous(memory_format=order)
    axes = (0, *range(2, x.ndim), 1) if x.ndim > 3 else range(x.ndim)
    stored = clconv.asarray(x.permute(*axes).cpu().numpy(), device=device)
    feed = {"x": stored.transpose(*map(int, np.argsort(axes)))}

    start = time.perf_counter()
    session = clconv.onnx.InferenceSession(model, device=device, dtype="float16")
    error = error_of(session.run(None, feed)[0].numpy())
    load = time.perf_counter() - start

    torch.backends.cudnn.benchmark = True
    peers = {"eager": module.to(memory_format=order) if x.ndim > 3 else module}
    with autotuning:
        peer_error = error_of(peers["eager"](x).cpu())
    if not options.eager_only:
        peers["compiled"] = torch.compile(module)
        peer_error = max(peer_error, error_of(peers["compiled"](x).cpu()))
    # Some seeded networks magnify rounding errors, so the peer's error sets the bound, within limits.
    if not error < np.clip(2 * peer_error, 2e-3, 5e-2):
        raise ArithmeticError(f"clconv's error is {error:.2g}, and PyTorch's {peer_error:.2g}")

    def measure():
        if options.tune:
            session.tune(feed, limit=options.limit)
        timers = {"seconds": (partial(session.run, None, feed), device.synchronize)}
        for kind, peer in peers.items():
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                peer(x)
            timers[kind] = graph.replay, torch.cuda.synchronize
        rounds = [[wall_seconds(*timer, batches=3) for timer in timers.values()] for _ in range(_ROUNDS)]
        row = dict(zip(timers, np.min(rounds, 0).tolist(), strict=True))
        row |= {"peer": min(row[kind] for kind in peers), "input": shape, "load": load}
        row |= {"error": error, "peer_error": peer_error}
        row["peak_bytes"] = session._prepared(None, feed)[0].peak_bytes
        if options.profile:
            row["device_seconds"] = device_seconds(device, timers["seconds"][0], batches=3)
            row["layers"] = [layer._asdict() for layer in session.profile(feed)]
        return row

    return measure
