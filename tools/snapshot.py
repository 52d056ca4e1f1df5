"""Records what clconv would run on simulated devices, so that a restructuring can show that it changed nothing.

    python tools/snapshot.py record FOLDER
    python tools/snapshot.py compare BEFORE AFTER

For each case it keeps the ranking, and for each algorithm's best candidate the launches and the preprocessed source,
with comments dropped and names numbered. It needs `cpp`.
"""

import hashlib
import json
import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))

import clconv
import filter_sweep
import training_layers
from clconv.cli.layers import read_layers
from clconv.core import capabilities, source
from clconv.core.capabilities import FEATURES, Capabilities
from clconv.core.recipe import Packed, Scratch, Table
from clconv.graph import lowering, program_cache
from clconv.planning.choice import choices
from clconv.runtime.device import restricted
from modes import MODES, conv_problem

HOPPER = Capabilities(
    "gpu", 132, 1.98e9, 1, 16, 224 * 1024, 1024, 2**34, (32768, 32768),
    frozenset({"float64", "images", "ptx", "mma", "wgmma", "large_local"}),
)  # fmt: skip
NVIDIA = {"architecture": capabilities.NVIDIA}
AVX2 = Capabilities("cpu", 2, 2.5e9, 8, 16, 2**18, 8192, 2**33, (0, 0), frozenset({"float64"}))
OTHER = frozenset(FEATURES) - {"ptx", "mma", "wgmma", "large_local", "avx512"}
DEVICES = {
    "hopper": replace(HOPPER, **NVIDIA),
    "ampere": replace(
        HOPPER, features=HOPPER.features - {"wgmma", "large_local"}, local_bytes=49152, **NVIDIA
    ),
    "other": replace(HOPPER, features=OTHER, local_bytes=65536, max_group=256, compute_units=40),
    "avx2": AVX2,
    "avx512": replace(AVX2, vector_width=16, vector_registers=32, compute_units=16),
}
BLURS = [
    f"4320x7680{channels}:{dtype}:{kind}:{radius}"
    for channels, dtype in (("x4", "uint8"), ("x3", "uint16"), ("", "float32"), ("", "float16"))
    for kind in ("gaussian", "box")
    for radius in (2, 8, 32)
]


def digest(text):
    return hashlib.sha256(text if isinstance(text, bytes) else text.encode()).hexdigest()[:12]


@cache
def kept(folder, text):
    """Stores a source, and returns its file's name with the digest of its tokens."""
    text = getattr(source, "expanded", str)(text)
    (folder / f"{digest(text)}.cl").write_text(text)
    plain = subprocess.run(["cpp", "-P", "-w"], input=text, capture_output=True, text=True, check=True).stdout
    numbers = {}
    tokens = re.findall(r'"(?:[^"\\]|\\.)*"|\d[\w.]*|\w+|\S', plain)
    tokens = [str(numbers.setdefault(t, len(numbers))) + "'" if t.isidentifier() else t for t in tokens]
    return digest(text), digest(" ".join(tokens))


def launches_of(recipe):
    return [*recipe.launches, *(packed.launch for packed in recipe.packed)]


def described(folder, recipe):
    def argument(a):
        if isinstance(a, Table | np.generic):
            return digest(a.data if isinstance(a, Table) else a.tobytes())
        return str(tuple(np.ravel(a.storage).tolist())) if isinstance(a, Scratch | Packed) else a.shift

    return [
        {
            "launch": str((*map(int, (*x.groups, *x.group_size)), *map(argument, x.arguments))),
            "source": kept(folder, x.source),
        }
        for x in launches_of(recipe)
    ]


def problems(name, device):
    layers = [layer.on(device.kind) for layer in read_layers(None)]
    modes = (
        ("float16", "tf32", "float32")
        if name == "hopper"
        else ("float16",)
        if name == "ampere"
        else ("float32",)
    )
    for number, layer in enumerate(layers):
        for mode in modes:
            yield f"{layer} {mode}", conv_problem(layer, MODES[mode]), number % 5 == 0
        for of in "input", "weight":
            yield (
                f"{layer} {of}",
                training_layers.problem_for(of, layer, modes[0]),
                of == "weight" and number % 5 == 0,
            )
    for blur in BLURS:
        yield blur, filter_sweep.problem_of(blur), True


class LoweredError(Exception):
    pass


def networks(limits):
    """The steps of real models, which hold the pointwise, pooling and indexing kernels."""
    device = restricted(clconv.device("cpu"))
    device._backend.capabilities = limits

    def stop(graph, memory, context):
        raise LoweredError(lowering.lower(graph, context)[0])

    for name in "ch_PP-OCRv4_rec_infer", "ch_PP-OCRv4_det_infer", "ultraface_RFB-320":
        path = Path(__file__).parents[2] / "shared" / "data" / "onnx" / f"{name}.onnx"
        for dtype in "float32", "float16":
            session = clconv.onnx.InferenceSession(path, device=device, dtype=dtype)
            shape = {"rec": (1, 3, 48, 320), "det": (1, 3, 320, 320)}.get(name[12:15], (1, 3, 240, 320))
            try:
                with mock.patch.object(program_cache, "Program", stop):
                    session.run(None, {session.get_inputs()[0].name: np.zeros(shape, np.float32)})
            except LoweredError as error:
                yield f"{name} {dtype}", error.args[0]


def record(folder):
    folder.mkdir(exist_ok=True)
    rows = {}
    for name, device in DEVICES.items():
        for label, problem, is_sampled in problems(name, device):
            ranked = choices(problem, device)
            ranking = [(c.algorithm.name, *map(str, c.parameters), f"{c.seconds:.6e}") for c in ranked]
            firsts = {c.algorithm.name: c for c in reversed(ranked if is_sampled else ranked[:1])}
            for algorithm, choice in firsts.items():
                rows[f"{name} | {label} | {algorithm}"] = {
                    "key": problem.tuning_key(), "choice": " ".join(ranking[0][:-1]), "ranking": digest(str(ranking)),
                    "launches": described(folder, choice.recipe(problem, device)),
                }  # fmt: skip
        for label, steps in networks(device) if name in ("hopper", "avx2") else ():
            for number, step in enumerate(steps):
                rows[f"{name} | {label} {number} | step"] = {"launches": described(folder, step.recipe)}
    (folder / "index.json").write_text(json.dumps(rows, indent=1))
    print(f"{len(rows)} cases, {kept.cache_info().currsize} sources")


def compare(*folders):
    before, after = (json.loads((folder / "index.json").read_text()) for folder in folders)
    counts, examples = Counter(), {}
    for case in before | after:
        old, new, (device, _, algorithm) = before.get(case), after.get(case), case.split(" | ")
        if old is None or new is None or len(old["launches"]) != len(new["launches"]):
            changes = {"presence": ""}
        else:
            changes = {
                k: f"{old[k]} > {new[k]}" for k in ("key", "choice", "ranking") if old.get(k) != new.get(k)
            }
            for a, b in zip(old["launches"], new["launches"], strict=True):
                changes |= {"launch": f"{a['launch']} > {b['launch']}"} if a["launch"] != b["launch"] else {}
                changes |= (
                    {"source": f"{a['source'][0]} {b['source'][0]}"}
                    if a["source"][1] != b["source"][1]
                    else {}
                )
        for change, detail in changes.items():
            counts[change, device, algorithm] += 1
            examples.setdefault((change, device, algorithm), f"{case}: {detail[:200]}")
    for kind, count in sorted(counts.items()):
        print(*kind, f"×{count}, such as", examples[kind])
    print(f"{counts.total()} differences in {len(before)} cases")
    return bool(counts)


if __name__ == "__main__":
    sys.exit({"record": record, "compare": compare}[sys.argv[1]](*map(Path, sys.argv[2:])))
