"""Runs a script in a new process with caches of its own, on this checkout of clconv or on another."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path


def add_options(parser):
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--detectors", type=Path, nargs="+", default=[], metavar="FILE")
    parser.add_argument("--device", default="cpu")


def checkouts_of(options):
    return [Path(__file__).parents[1], *filter(None, [options.against])]


def run_in(checkout, cache_folder, script, *arguments):
    """What the script prints, as JSON. The drivers' caches are in the folder too."""
    caches = {"CLCONV_CACHE_DIR": "", "POCL_CACHE_DIR": "pocl", "CUDA_CACHE_PATH": "cuda"}
    environment = _environment(checkout) | {name: str(cache_folder / part) for name, part in caches.items()}
    return json.loads(subprocess.check_output([sys.executable, "-c", script, *arguments], env=environment))


@cache
def _environment(checkout):
    """It first compiles the checkout's Python to bytecode, as pip would have."""
    subprocess.run([sys.executable, "-m", "compileall", "-q", checkout / "src"], check=True)
    return os.environ | {"PYTHONPATH": str(checkout / "src")}
