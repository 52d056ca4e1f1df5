"""A GPU's transfers: staging, pinned results, and filters in strips. On a CPU's driver they take the same path."""

import gc
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from scipy import ndimage

import clconv
from clconv.filtering import strips
from clconv.runtime import pinned as pinned_memory
from clconv.runtime import pinned_transfer
from clconv.runtime.device import pinned_transfers
from clconv.runtime.drivers import cl
from clconv.runtime.tensor import download, upload_filled
from tensors import with_own_memory

BYTE = np.dtype(np.uint8)
CHUNK = 4096


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(pinned_transfer, "_CHUNK_BYTES", CHUNK)
    monkeypatch.setattr(pinned_transfer, "usable_cores", lambda: 4)
    monkeypatch.setattr(pinned_memory, "_LEAST_RESULT_BYTES", CHUNK)
    monkeypatch.setattr(strips, "_STRIP_BYTES", CHUNK)


@pytest.fixture
def pinned(device, small_chunks):
    """A GPU's way of moving data, in small chunks."""
    return with_own_memory(device)


@pytest.fixture
def pinned_gpu(gpu, small_chunks):
    """The same with a GPU's kernels."""
    return with_own_memory(gpu)


@pytest.fixture
def pipelined(monkeypatch):
    """The number of strips in each pipelined call."""
    counts, pipeline = [], pinned_transfer.PinnedTransfers.pipeline

    def counted(self, parts):
        counts.append(len(parts))
        pipeline(self, parts)

    monkeypatch.setattr(pinned_transfer.PinnedTransfers, "pipeline", counted)
    return counts


def is_pinned(array, device):
    return pinned_transfers(device).results.holds(array)


def pinned_copy(values, device):
    tensor = clconv.asarray(values, device=device)
    tensor.numpy()
    result = tensor.numpy()
    assert is_pinned(result, device)
    return result


def test_pinned_transfers_of_any_size(pinned):
    rng = np.random.default_rng(0)
    sizes = [max(chunks * CHUNK + odd, 0) for chunks in (0, 1, 2, 4, 5, 8, 9, 37) for odd in (-1, 0, 1)]
    originals, tensors = [rng.integers(0, 256, size, BYTE) for size in sizes], []
    for original in originals:
        given = original.copy()
        tensors.append(clconv.asarray(given, device=pinned))
        given[:] = 0  # the caller may do this at once
    for original, tensor in zip(originals, tensors, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), original)
        np.testing.assert_array_equal(tensor[5:].numpy(), original[5:])


def test_batches_that_are_uploaded_ahead_never_overwrite_each_other(pinned, monkeypatch):
    monkeypatch.setattr(pinned_transfer, "_LEAST_PREFETCHED_BYTES", CHUNK)
    rng = np.random.default_rng(0)
    batches = [rng.integers(0, 256, size, BYTE) for size in rng.integers(1, 9 * CHUNK, 24)]
    # Each upload's own buffer goes back to the pool at once, while its copy may still be queued.
    copies = [upload_filled(x.size, partial(np.copyto, src=x), pinned).copy() for x in batches]
    for batch, found in zip(batches, copies, strict=True):
        np.testing.assert_array_equal(found.numpy(), batch)


def test_pinned_transfers_from_several_threads(pinned):
    def round_trip(seed):
        values = np.random.default_rng(seed).integers(0, 256, seed * 997 + 1, BYTE)
        return np.array_equal(clconv.asarray(values, device=pinned).numpy(), values)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(round_trip, range(60)))


def test_host_arrays_through_pinned_transfers(pinned):
    x = np.random.default_rng(0).standard_normal((1, 2, 50, 60), np.float32)
    whole = np.zeros((1, 1, 52, 62), np.float32)
    clconv.conv2d(x, np.ones((1, 2, 1, 1)), out=whole[..., 1:-1, 1:-1], device=pinned)
    np.testing.assert_allclose(whole[0, 0], np.pad(x[0].sum(0), 1), atol=1e-5)


VIEWS = {
    "every other": np.s_[::2, ::2],
    "reversed": np.s_[::-1, :, ::-1],
    "cropped": np.s_[1:-2, 3:-4],
    "three channels": np.s_[..., :3],
    "one line": np.s_[4:5],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("shape", [(90, 31, 4), (7, 900, 4)], ids=["short lines", "lines beyond a chunk"])
def test_any_strides_and_byte_order_are_staged_both_ways(pinned, shape, view):
    whole = np.random.default_rng(0).standard_normal(shape).astype(">f4")
    for given in whole[view], whole[view].T, np.broadcast_to(whole[view], (2, *whole[view].shape)):
        np.testing.assert_array_equal(clconv.asarray(given, np.int16, device=pinned), given.astype(np.int16))
    found, wanted = np.zeros_like(whole), np.zeros_like(whole)
    wanted[view] = whole[view]
    download(found[view], clconv.asarray(whole[view], device=pinned))
    np.testing.assert_array_equal(found, wanted)


def test_a_copying_thread_has_the_callers_error_state(pinned):
    values = np.r_[np.zeros(9 * CHUNK), 1e30, np.zeros(CHUNK)]
    for _ in range(5):
        with np.errstate(over="raise"), pytest.raises(FloatingPointError):
            clconv.asarray(values, np.float16, device=pinned)
    np.testing.assert_array_equal(clconv.asarray(values, device=pinned), values)


def test_threads_are_kept_between_calls_and_are_not_needed(device, small_chunks, monkeypatch):
    values, starts, start = np.arange(20 * CHUNK), [], threading.Thread.start
    kept, alone = with_own_memory(device), with_own_memory(device)
    monkeypatch.setattr(threading.Thread, "start", lambda thread: starts.append(start(thread)))
    for _ in range(3):
        np.testing.assert_array_equal(clconv.asarray(values, device=kept), values)
    assert len(starts) == 3

    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    np.testing.assert_array_equal(clconv.asarray(values, device=alone), values)


def test_a_loop_reuses_two_blocks_and_a_single_call_pins_none(pinned):
    tensor, pool = clconv.asarray(np.arange(CHUNK), device=pinned), pinned_transfers(pinned).results
    result = tensor.numpy()
    assert pool.held_bytes == 0
    addresses = set()
    for _ in range(9):
        result = tensor.numpy()
        assert is_pinned(result, pinned)
        addresses.add(result.ctypes.data)
    assert len(addresses) == 2


def test_a_result_that_is_kept_in_any_form_is_never_overwritten(pinned):
    forms = [np.asarray, lambda x: x[5:][::2], memoryview, lambda x: np.frombuffer(x, x.dtype), np.ma.array]
    size = CHUNK
    for form in forms:
        size *= 2  # a new size starts with no block
        values = np.arange(size, dtype=np.int32)
        kept = form(pinned_copy(values, pinned))
        gc.collect(0)
        for _ in range(4):
            assert not clconv.asarray(0 * values, device=pinned).numpy().any()
        np.testing.assert_array_equal(kept, form(values))


def test_a_pinned_result_is_an_ordinary_array(pinned):
    result = pinned_copy(values := np.arange(CHUNK), pinned)
    assert type(result) is np.ndarray
    result.flags.writeable = False
    result.flags.writeable = True
    result += 1
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)), values + 1)


def test_results_past_the_bound_come_in_ordinary_memory(pinned):
    pool, rng = pinned_transfers(pinned).results, np.random.default_rng(0)
    pool.bound, kept, kinds = 40 * CHUNK, {}, set()
    for _ in range(300):
        values = rng.integers(0, 256, rng.choice([2, 3, 7, 15, 41]) * CHUNK, BYTE)
        result = clconv.asarray(values, device=pinned).numpy()
        kept[rng.integers(6)] = values, result
        kinds.add((values.size // CHUNK, is_pinned(result, pinned)))
        assert pool.held_bytes <= pool.bound
        assert all(np.array_equal(*pair) for pair in kept.values())
    assert kinds >= {(2, True), (15, True), (15, False), (41, False)}
    assert (41, True) not in kinds


def test_results_that_are_all_kept_stop_being_pinned_until_some_are_dropped(pinned):
    tensor = clconv.asarray(np.arange(CHUNK), device=pinned)

    def pinned_in_a_batch():
        return sum(is_pinned(result, pinned) for result in [tensor.numpy() for _ in range(8)])

    counts = [pinned_in_a_batch() for _ in range(12)]
    assert counts[0] == 2
    assert counts[-1] >= 7


def test_a_result_comes_in_ordinary_memory_if_the_system_will_pin_no_more(pinned, monkeypatch):
    def refuse(*_):
        raise cl.MemoryError("no more")

    tensor = clconv.asarray(values := np.arange(CHUNK), device=pinned)
    monkeypatch.setattr(pinned_memory, "_ResultBlock", refuse)
    for _ in range(3):
        np.testing.assert_array_equal(tensor.numpy(), values)


def test_a_pinned_result_goes_back_without_staging(pinned, monkeypatch):
    result = pinned_copy(values := np.arange(4 * CHUNK).reshape(64, -1), pinned)
    with monkeypatch.context() as patch:
        patch.setattr(pinned_memory.StagingRing, "take", None)
        whole, part = (clconv.asarray(x, device=pinned) for x in (result, result[9:50].T))
        result[:] = 0  # the caller may do this at once
        download(result, whole)
    np.testing.assert_array_equal(result, values)
    np.testing.assert_array_equal(part, values[9:50].T)


@pytest.mark.thorough
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("moves_pages", [True, False])
def test_a_pinned_result_outlives_its_device_a_fork_and_the_main_script(python, moves_pages):
    code = f"""
        import atexit, gc, mmap, os, warnings
        import numpy as np
        atexit.register(lambda: print(np.array_equal(last, values + 1)))
        import clconv
        from clconv.runtime import pinned
        from clconv.runtime.device import pinned_transfers, restricted

        if clconv.device().kind == "cpu":  # a GPU's driver shares its mappings with a forked child
            def shared(queue, buffer, flags, offset, shape, dtype):
                return np.frombuffer(mmap.mmap(-1, shape[0]), dtype), None
            pinned.cl.enqueue_map_buffer = shared
        device, values = restricted(clconv.device()), np.arange(2**18)
        device._backend.shares_host_memory = False
        tensor, zeros = (clconv.asarray(x, device=device) for x in (values, 0 * values))
        _, reused, last = [tensor.numpy() for _ in range(3)]
        assert all(map(pinned_transfers(device).results.holds, (reused, last)))
        address, (reader, writer) = reused.ctypes.data, os.pipe()
        warnings.simplefilter("ignore", DeprecationWarning)
        if not {moves_pages}:
            pinned._move_over = lambda *_: False
        snapshots = []
        for change in 0, 0, 5, -5:
            reused += change
            total = reused.sum()
            if not (child := os.fork()):
                os._exit(0 if reused.sum() == total else 1)
            assert os.waitpid(child, 0)[1] == 0
            snapshots.append(reused.base.base.snapshot)
        assert snapshots[0] is snapshots[1] is not snapshots[2]
        if not (child := os.fork()):
            os.read(reader, 1)
            last[:] = 7
            is_right = np.array_equal(reused, values)
            del reused, last, tensor, zeros, device
            os._exit(0 if is_right else 1)
        del reused
        assert zeros.numpy().ctypes.data == address
        os.write(writer, b"x")
        print(os.waitpid(child, 0)[1])
        del tensor, zeros, device
        gc.collect()
        last += 1
    """
    assert python(code).split() == ["0", "True"]


def image_of(shape, dtype):
    values = np.random.default_rng(0).random(shape) * 255
    values[shape[0] // 2 :: 7] = 0
    return values.astype(dtype)


def assert_same_bits(found, wanted):
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    assert found.tobytes() == wanted.tobytes()


@pytest.mark.kernels
def test_strips_of_any_array_into_any_out(pinned_gpu, pipelined):
    image = image_of((301, 40, 4), np.float32)
    blur = partial(clconv.gaussian_blur, sigma=1, mode="reflect", algorithm="two_pass", device=pinned_gpu)
    wanted = blur(image)
    assert not pipelined
    np.testing.assert_allclose(wanted, ndimage.gaussian_filter(image, (1, 1, 0), truncate=3), 1e-5, 1e-4)
    frame = np.zeros((303, 44, 4), np.float32)
    for given in image, image.astype(">f4"), np.repeat(image, 2, 1)[:, ::2], pinned_copy(image, pinned_gpu):
        assert_same_bits(blur(given), wanted)
        for out in np.zeros_like(image), np.zeros_like(image, order="F"), frame[1:-1, 2:-2][::-1]:
            assert blur(given, out=out) is out
            assert_same_bits(out, wanted)
    assert len(pipelined) == 16
    assert min(pipelined) > 4
    assert not frame[[0, -1]].any()
    assert not frame[:, [0, 1, -2, -1]].any()
    with pytest.raises(ValueError, match="out has shape"):
        blur(image, out=frame)
    assert_same_bits(blur(image, out=image), wanted)


@pytest.mark.kernels
def test_strips_from_several_threads_and_after_an_interruption(pinned_gpu, pipelined, monkeypatch):
    images = [image_of((301, 40, 4), np.float32) + number for number in range(12)]
    blur = partial(clconv.gaussian_blur, sigma=1, mode="reflect", algorithm="two_pass", device=pinned_gpu)
    wanted = [blur(clconv.asarray(image, device=pinned_gpu)).numpy() for image in images]
    order, calls = pinned_transfer.PinnedTransfers._order, iter(range(99))

    def interrupted(*arguments):
        if next(calls) == 6:
            raise KeyboardInterrupt
        order(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(pinned_transfer.PinnedTransfers, "_order", interrupted)
        with pytest.raises(KeyboardInterrupt):
            blur(images[0])
    with ThreadPoolExecutor(4) as pool:
        for pair in zip(pool.map(blur, images), wanted, strict=True):
            assert_same_bits(*pair)
    assert len(pipelined) == 13


def case(name, call, shape, dtype, *, is_split=True, mark=pytest.mark.slow, **options):
    return pytest.param(partial(call, **options), shape, dtype, is_split, id=name, marks=mark)


THOROUGH, GAUSSIAN, BOX = pytest.mark.thorough, clconv.gaussian_blur, clconv.box_blur
WEIGHTS = np.random.default_rng(0).standard_normal((6, 3))
FILTERS = [
    case("fused", GAUSSIAN, (333, 90), "f4", sigma=1, algorithm="fused", mark=THOROUGH),
    case("fused box", BOX, (533, 90), "f4", radius=5, algorithm="fused"),
    case("shuffle", GAUSSIAN, (333, 900), "f4", sigma=0.6, algorithm="shuffle"),
    case("RGB", GAUSSIAN, (1000, 333, 3), "u1", sigma=3),
    case("constant", GAUSSIAN, (333, 90, 2), "f2", sigma=1, mode="constant", cval=3),
    case("exact box", BOX, (999, 90), "u2", radius=21, algorithm="box"),
    case("float box", BOX, (999, 90), "f4", radius=21, algorithm="box", is_split=False),
    case(
        "wrap",
        GAUSSIAN,
        (301, 40, 4),
        "f4",
        sigma=1,
        mode="wrap",
        algorithm="two_pass",
        is_split=False,
        mark=THOROUGH,
    ),
    case("float64", GAUSSIAN, (333, 90), "f8", sigma=1, mode="mirror"),
    case("alpha", GAUSSIAN, (533, 90, 4), "u1", sigma=1, premultiply=True),
    case("nodata", GAUSSIAN, (533, 90), "f4", sigma=1, nodata=0),
    case("dense", clconv.ndimage.correlate, (333, 90), "f4", weights=WEIGHTS, origin=(2, 0), mark=THOROUGH),
    case("median", clconv.ndimage.median_filter, (333, 90), "u1", size=3, mark=THOROUGH),
    case("wide median", clconv.ndimage.median_filter, (633, 70), "u2", size=(12, 9), origin=(2, 0)),
    case("top hat", clconv.ndimage.white_tophat, (633, 90), "f4", size=6),
    case("erosion", clconv.ndimage.binary_erosion, (633, 90), "u1", iterations=2),
    case(
        "FFT",
        clconv.ndimage.correlate,
        (999, 90),
        "f4",
        weights=np.tile(WEIGHTS, (2, 3)) ** 3 + np.eye(12, 9),
        algorithm="fft",
        is_split=False,
    ),
    case("stack", clconv.ndimage.gaussian_filter, (9, 70, 90), "f4", sigma=(0, 1, 1)),
    case("volume", clconv.ndimage.gaussian_gradient_magnitude, (400, 20, 30), "i2", sigma=1, output="f4"),
]


@pytest.mark.kernels
@pytest.mark.parametrize(("call", "shape", "dtype", "is_split"), FILTERS)
def test_strips_give_the_bits_of_the_unsplit_call(pinned_gpu, pipelined, call, shape, dtype, is_split):
    image = image_of(shape, dtype)
    wanted = call(clconv.asarray(image, device=pinned_gpu)).numpy()
    assert_same_bits(call(image, device=pinned_gpu), wanted)
    assert bool(pipelined) == is_split


@pytest.mark.parametrize("period", [1, 5, 16])
@pytest.mark.parametrize("halo", [0, 1, 7])
def test_cuts_cover_the_axis_with_whole_halos(halo, period):
    for length in range(48 + 24 * halo, 700):
        cuts = strips._cuts(length, halo, period, 2**40)
        assert [row for cut in cuts for row in range(length)[cut.writes]] == list(range(length))
        for reads, writes in cuts:
            assert reads == slice(max(writes.start - halo, 0), min(writes.stop + halo, length))
            assert reads.start % period == 0
