"""The thread pool, and clconv in a thread that outlives the main script."""

import threading

import pytest

from clconv.runtime.threads import ThreadPool


def test_tasks_run_side_by_side_up_to_the_limit():
    meeting, threads = threading.Barrier(3, timeout=60), set()

    def square(n):
        threads.add(threading.current_thread())
        meeting.wait()
        return n * n

    with ThreadPool(3) as pool:
        assert list(pool.map(square, range(3))) == [0, 1, 4]
    release = threading.Event()
    threads.clear()
    with ThreadPool(2) as pool:
        futures = [
            pool.submit(lambda: (threads.add(threading.current_thread()), release.wait(60))) for _ in range(9)
        ]
        release.set()
    assert all(future.done() for future in futures)
    assert len(threads) <= 2


def test_a_failure_reaches_the_caller_and_the_pool_goes_on():
    with ThreadPool(1) as pool:
        with pytest.raises(ZeroDivisionError):
            pool.submit(divmod, 1, 0).result()
        assert pool.submit(divmod, 7, 2).result() == (3, 1)


def test_shutdown_cancels_waiting_tasks_but_not_running_ones():
    pool, started, release = ThreadPool(1), threading.Event(), threading.Event()
    running, waiting = pool.submit(lambda: started.set() or release.wait(60)), pool.submit(print)
    assert started.wait(60)
    waiting.add_done_callback(lambda _: release.set())
    pool.shutdown(cancel_futures=True)
    assert waiting.cancelled()
    assert running.result(timeout=0)


MODEL = """
    import numpy as np, onnx, clconv
    model = onnx.parser.parse_model('''<ir_version: 8, opset_import: ["": 17]> m (float[1, 1, 4, 4] x) => (y)
        <float[2, 1, 1, 1] w = {1, 1}> { c = Conv(x, w) y = Softmax<axis = 1>(c) }''')
    session, feed = clconv.onnx.InferenceSession(model.SerializeToString()), {"x": np.ones((1, 1, 4, 4), "f4")}
"""


@pytest.mark.thorough
def test_a_thread_that_outlives_the_main_script_can_do_everything(python, tmp_path):
    """It is the first to import clconv, too."""
    work = f"""{MODEL}
    print(session.run(None, feed)[0].max())
    print(clconv.conv2d(np.ones((1, 16, 32, 32), "f4"), np.ones((16, 16, 3, 3), "f4"), stride=2).max())

    from clconv.runtime.device import restricted
    small = restricted(clconv.device(), max_buffer=2**20)
    print(clconv.box_blur(np.full((1000, 1000), 7, "u1"), 2, device=small).min())

    from clconv.runtime.pinned_transfer import PinnedTransfers
    backend, sent = clconv.device()._backend, np.arange(3 * 2**20, dtype="i4").view("u1")
    pinned, buffer, received = PinnedTransfers(backend.queue), backend.memory.buffer(sent.size), np.empty_like(sent)
    pinned.upload(buffer, sent)
    pinned.download(received, buffer, 0)
    print(np.array_equal(received, sent))

    session.tune(feed, limit=1)
    """
    code = f"""
        import os, textwrap, threading
        threading.excepthook = lambda fault: (threading.__excepthook__(fault), os._exit(1))
        def serve():
            threading.main_thread().join()
            exec(textwrap.dedent({work!r}), {{}})
        threading.Thread(target=serve).start()
    """
    assert python(code, CLCONV_CACHE_DIR=tmp_path).split() == ["0.5", "144.0", "7", "True"]
    assert list(tmp_path.glob("tuning/*.json"))


@pytest.mark.thorough
def test_run_async_as_the_last_statement(python):
    code = MODEL + "    session.run_async(None, feed, lambda y, _, error: print(error or y[0].max()), None)"
    assert python(code) == "0.5"
