"""A real Ctrl-C, in the middle of each long command."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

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
