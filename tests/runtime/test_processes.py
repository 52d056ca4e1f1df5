"""clconv in a long-running service, beside other libraries, and in forked and spawned processes."""

import multiprocessing
import os
import sys
from importlib.util import find_spec

import numpy as np
import pytest

import clconv

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs POSIX")
CONVOLVE = "clconv.conv2d(np.ones((1, 2, 50, 60), np.float32), np.ones((1, 2, 1, 1))).mean()"


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_many_calls_and_changing_shapes_leave_memory_bounded(python):
    code = """
        import os, numpy as np, clconv
        def megabytes():
            resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            return np.array([resident, clconv.device()._backend.memory.held_bytes]) / 2**20
        def growth(call, count):
            for i in range(count + count // 4):
                before = megabytes() if i == count // 4 else before if i else None
                call()
            print(*megabytes() - before)
            clconv.device().synchronize()
        layer, rng = clconv.Conv2d(np.ones((32, 32, 1, 1), np.float32)), np.random.default_rng(0)
        x = np.ones((1, 32, 40, 40), np.float32)
        tensor = clconv.asarray(x)
        growth(lambda: layer(tensor), 20_000)
        growth(lambda: layer(x), 20_000)
        growth(lambda: layer(clconv.asarray(np.ones((1, 32, *rng.integers(50, 200, 2)), np.float32))).numpy(), 500)
    """
    unwaited, waited, changing = (np.array(line.split(), float) for line in python(code).splitlines())
    assert max(unwaited[0], waited[0]) < 8
    assert unwaited[1] == waited[1] == 0
    assert changing[0] < 200
    assert changing[1] < 80


@needs_fork
@pytest.mark.parametrize(
    ("before", "outcome"),
    [("clconv.Conv2d(np.ones((1, 2, 1, 1)))", "2.0"), ("clconv.devices()", "spawn")],
    ids=["before any use", "after listing the devices"],
)
def test_a_fork(python, before, outcome):
    code = f"""
        import os, signal, numpy as np, clconv
        {before}
        if not os.fork():
            signal.alarm(60)
            try:
                print({CONVOLVE}, flush=True)
            except clconv.Error as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    assert outcome in python(code)


@needs_fork
@pytest.mark.thorough
def test_a_data_loaders_forked_workers_are_unharmed(python):
    code = f"""
        import numpy as np, torch, clconv
        kept = clconv.asarray(np.ones(1000))
        {CONVOLVE}
        loader = torch.utils.data.DataLoader(range(8), 2, num_workers=2, multiprocessing_context="fork", timeout=60)
        print(sum(int(batch.sum()) * {CONVOLVE} for _ in range(2) for batch in loader))
    """
    assert python(code) == "112.0"


@pytest.mark.thorough
def test_a_used_layer_works_in_a_spawned_process():
    layer, x = clconv.Conv2d(np.ones((1, 2, 1, 1))), np.ones((1, 2, 50, 60), np.float32)
    expected = layer(x)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply(layer, (x,)), expected)


USES = {
    "clconv": f"import clconv; assert {CONVOLVE} == 2",
    "torch": "import torch; assert torch.conv2d(torch.ones(1, 2, 9, 9), torch.ones(1, 2, 1, 1)).mean() == 2",
    "onnxruntime": "import onnxruntime; assert onnxruntime.OrtValue.ortvalue_from_numpy(np.ones(3)).numpy().sum() == 3",
    "cv2": "import cv2; cv2.ocl.haveOpenCL(); assert cv2.blur(cv2.UMat(np.ones((9, 9))), (3, 3)).get().sum() > 80",
}


@pytest.mark.thorough
@pytest.mark.parametrize(
    "order", ["cv2 clconv torch onnxruntime", "clconv onnxruntime cv2 torch", "torch onnxruntime cv2 clconv"]
)
def test_other_libraries_in_any_order(python, order):
    if find_spec("cv2") is None:
        pytest.skip("OpenCV is not installed")
    code = "\n".join(
        ["import numpy as np", *2 * [USES[name] for name in order.split()], "print(clconv.device())"]
    )
    assert python(code) == repr(clconv.device())
