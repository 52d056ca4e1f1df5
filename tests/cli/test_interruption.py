"""A real Ctrl-C in the middle of each long command, and SIGTERM or SIGHUP while a file is being written."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest

from go_networks import as_text, random_lines
from onnx_models import parse, serialized

pytestmark = [pytest.mark.thorough, pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")]


def interrupt(arguments, folder, is_under_way):
    """Returns what the command said. The wait for its end is only a guard against a hang."""
    process = subprocess.Popen(
        [sys.executable, "-m", "clconv", *arguments], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE,
        text=True, env=os.environ | {"CLCONV_CACHE_DIR": str(folder / "cache")},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )  # fmt: skip
    try:
        while not is_under_way():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=30)[1]
    finally:
        process.kill()
    assert process.returncode == 130
    assert "Traceback" not in said
    assert not list(folder.rglob("*.partial"))
    return said


@pytest.mark.parametrize("command", ["tune", "bench"])
def test_while_kernels_compile(tmp_path, command):
    said = interrupt(
        [command, "--set", "all"], tmp_path, lambda: len(list(tmp_path.glob("cache/kernels/*.bin"))) > 6
    )
    assert "interrupted" in said


def test_a_batch_of_blurs_leaves_only_whole_files(tmp_path):
    np.save(tmp_path / "0.npy", np.ones((1500, 1500), np.float32))
    names = [f"{n}.npy" for n in range(200)]
    for name in names[1:]:
        (tmp_path / name).hardlink_to(tmp_path / names[0])
    interrupt(
        ["blur", *names, "-o", "out", "--sigma", "9"], tmp_path, lambda: any(tmp_path.glob("out/[0-9]*.npy"))
    )
    written = list((tmp_path / "out").iterdir())
    assert 0 < len(written) < len(names)
    for path in written:
        assert path.name in names
        np.testing.assert_allclose(np.load(path), 1, atol=1e-5)


#: Starts the command line as `python -m clconv` does. As soon as a file whose name ends in the first argument is
#: written and waits to be renamed, its writer says so and stands still.
STALLING = """
import pathlib, runpy, sys
suffix, rename = sys.argv.pop(1), pathlib.Path.replace
def stall(partial, final):
    if partial.name.endswith(suffix):
        print("stalled", file=sys.stderr, flush=True)
        sys.stdin.read()
    return rename(partial, final)
pathlib.Path.replace = stall
runpy.run_module("clconv", run_name="__main__")
"""


@contextmanager
def stalled(suffix, command, folder, **variables):
    for name, array in {"x.npy": np.ones((5, 6), np.float32), "old.npy": np.arange(3)}.items():
        np.save(folder / name, array)
    (folder / "model.onnx").write_bytes(serialized(parse("(float[5, 6] x) => (y) { y = Neg(x) }")))
    (folder / "weights.txt").write_text(as_text(random_lines(blocks=1, channels=6, size=5)))
    with subprocess.Popen(
        [sys.executable, "-c", STALLING, suffix, *command.split()], cwd=folder, stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=os.environ | variables,
    ) as process:  # fmt: skip
        try:
            assert "stalled\n" in process.stderr
            assert list(folder.rglob(f".*{suffix}"))
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("name", "suffix", "command"),
    [
        ("SIGTERM", ".part", "blur x.npy -o old.npy --sigma 1"),
        ("SIGHUP", ".part", "blur x.npy -o old.npy --sigma 1"),
        ("SIGTERM", ".part", "run model.onnx x.npy -o old.npy"),
        ("SIGTERM", ".part", "leela weights.txt --plot board.png"),
        ("SIGTERM", ".partial", "devices"),
    ],
)
def test_termination_leaves_no_partial_file(tmp_path, request, name, suffix, command):
    before = signal.signal(
        signal.SIGHUP, signal.SIG_DFL
    )  # under nohup the command would inherit it as ignored
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, before))
    variables = {"CLCONV_CACHE_DIR": str(tmp_path / "cache")} if suffix == ".partial" else {}
    with stalled(suffix, command, tmp_path, **variables) as process:
        process.send_signal(getattr(signal, name))
        assert process.wait(30) == -getattr(signal, name)
    assert not list(tmp_path.rglob(f".*{suffix}"))
    assert np.load(tmp_path / "old.npy").tolist() == [0, 1, 2]


def test_sighup_stays_ignored_under_nohup(tmp_path):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with stalled(".part", "blur x.npy -o old.npy --sigma 1", tmp_path) as process:
            process.send_signal(signal.SIGHUP)
            process.stdin.close()
            assert process.wait(30) == 0
    finally:
        signal.signal(signal.SIGHUP, before)
    np.testing.assert_allclose(np.load(tmp_path / "old.npy"), np.ones((5, 6)), atol=1e-6)
