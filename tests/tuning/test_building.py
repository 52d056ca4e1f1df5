"""Worker processes that compile, and the bar that a long start shows."""

import io
import subprocess
import sys
import threading
import time
import uuid

import numpy as np
import pytest

from clconv.planning import bar, building
from clconv.runtime.build_process import BuildProcess, can_have_workers
from clconv.runtime.compiler import Compiler
from clconv.runtime.device import compiler_of
from clconv.runtime.drivers import cl

#: A script without a `__main__` guard, which builds in a daemonic process.
UNGUARDED = """
import multiprocessing, sys
print("started", flush=True)
def build():
    import clconv
    from clconv.planning.building import Builds
    with Builds(clconv.device()) as builds:
        builds._takes_part = False
        builds.add(sys.argv[1:])
        print(*builds.finish(load=False).values(), len(builds._workers), flush=True)
child = multiprocessing.get_context("fork").Process(target=build, daemon=True)
child.start()
child.join()
"""


def new_sources(count):
    """Each writes its number, and no cache holds it."""
    return [f"kernel void k(global int *x) {{ *x = {n}; }} // {uuid.uuid4()}" for n in range(count)]


def written_by(source, device):
    queue, found = device._backend.queue, np.zeros(1, np.int32)
    kernel, buffer = compiler_of(device).program(source).kernel("k"), cl.Buffer(queue.context, 0, 4)
    kernel.set_arg(0, buffer)
    cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
    cl.enqueue_copy(queue, found, buffer)
    return found[0]


@pytest.fixture
def built_here(device, monkeypatch, tmp_path):
    """Allows one worker, and lists the sources that this process compiles itself."""
    if not can_have_workers(device._handle):
        pytest.skip("this driver's binaries cannot come from another process")
    monkeypatch.setenv("CLCONV_BUILD_WORKERS", "1")
    monkeypatch.setenv("CLCONV_CACHE_DIR", str(tmp_path / "cache"))
    sources, build = [], Compiler._build
    monkeypatch.setattr(
        Compiler, "_build", lambda self, text, *rest: sources.append(text) or build(self, text, *rest)
    )
    return sources


def left_to_workers(sources, device):
    with building.Builds(device) as builds:
        builds._takes_part = False
        builds.add(sources)
        return builds.finish()


def replace_worker(monkeypatch, script):
    """Returns a list of the processes that are started."""
    started, start = [], subprocess.Popen

    def popen(_, **options):
        started.append(start([sys.executable, "-S", "-c", script], **options))
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", popen)
    return started


def test_a_worker_compiles_and_this_process_reports_errors(device, built_here):
    good = new_sources(2)
    tried = left_to_workers(["no kernel", *good], device)
    assert [tried[text] for text in good] == [None, None]
    assert "cannot compile" in tried["no kernel"]
    assert [written_by(text, device) for text in good] == [0, 1]
    assert all(compiler_of(device).path_of(text).exists() for text in good)
    assert ["no kernel" in text for text in built_here] == [True]


def test_a_worker_needs_no_writable_cache(device, built_here, tmp_path):
    (tmp_path / "cache").write_text("a file, so no folder can be made in it")
    sources = new_sources(2)
    with pytest.warns(UserWarning, match="cannot keep compiled kernels"):
        left_to_workers(sources, device)
    assert [written_by(text, device) for text in sources] == [0, 1]
    assert not built_here


def test_the_program_of_a_worker_that_crashes_is_built_here(device, built_here, monkeypatch):
    crashing = (
        "import sys; from clconv.runtime.build_worker import *; "
        "send(sys.stdout.buffer, READY); receive(sys.stdin.buffer); sys.stdout.buffer.write(b'\\0\\0\\1\\0cut')"
    )
    replace_worker(monkeypatch, crashing)
    sources = new_sources(2)
    assert left_to_workers(sources, device) == dict.fromkeys(sources)
    assert len(built_here) == 2


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_nothing_waits_for_a_worker_that_is_late(device, built_here, monkeypatch, is_interrupted):
    def progress(done, total):
        if is_interrupted:
            raise KeyboardInterrupt

    started = replace_worker(monkeypatch, "import time; time.sleep(600)")
    monkeypatch.setattr(building, "is_pocl_cpu", lambda handle: False)
    monkeypatch.setitem(building._BUILDS_FOR_A_WORKER, device.kind, 2)
    try:
        building.build_all(new_sources(2), device, progress=progress)
    except KeyboardInterrupt:
        assert is_interrupted
    assert len(built_here) == 2 - is_interrupted
    for thread in threading.enumerate():
        if thread.name == "clconv-build":
            thread.join()
    assert started[0].returncode is not None


@pytest.mark.parametrize(
    ("name", "value"), [("frozen", True), ("executable", "/usr/bin/uwsgi"), ("executable", None)]
)
def test_an_application_is_never_started_as_a_worker(device, monkeypatch, name, value):
    monkeypatch.setattr(sys, name, value, raising=False)
    assert not can_have_workers(device._handle)


def test_cached_programs_start_no_worker(device, built_here, monkeypatch):
    monkeypatch.setattr(BuildProcess, "__init__", lambda *_: pytest.fail("a worker was started"))
    cached = [f"kernel void k() {{}} // {n}" for n in range(20)]
    monkeypatch.setattr(Compiler, "has_binary", lambda self, text: text in cached)
    assert building.build_all([*cached, *new_sources(1)], device, load=False).keys() > set(cached)


def test_a_bad_number_of_workers_is_named(device, built_here, monkeypatch):
    monkeypatch.setenv("CLCONV_BUILD_WORKERS", "many")
    with pytest.raises(ValueError, match="CLCONV_BUILD_WORKERS is 'many'"):
        building.build_all(new_sources(8), device)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_daemonic_process_of_an_unguarded_script_has_workers(built_here, tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED)
    printed = subprocess.run(
        [sys.executable, script, *new_sources(2)], capture_output=True, text=True, check=True
    )
    assert printed.stdout.splitlines() == ["started", "None None 1"]


class Screen(io.StringIO):
    is_terminal = True

    def isatty(self):
        return self.is_terminal


@pytest.mark.parametrize("case", ["long", "short", "no terminal", "switched off"])
def test_only_a_long_start_on_a_terminal_shows_a_bar(monkeypatch, case):
    monkeypatch.setattr(sys, "stderr", screen := Screen())
    screen.is_terminal = case != "no terminal"
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("CLCONV_PROGRESS", "0" if case == "switched off" else "")
    monkeypatch.setattr(bar, "_PATIENCE", 600 if case == "short" else 0)
    with bar.start_bar() as progress:
        progress(1, 2)
        end = time.monotonic() + (120 if case == "long" else 0.3)
        while "Compiling" not in screen.getvalue() and time.monotonic() < end:
            time.sleep(0.01)
    assert "Compiling kernels" in screen.getvalue() if case == "long" else not screen.getvalue()
    assert sys.stderr is screen
