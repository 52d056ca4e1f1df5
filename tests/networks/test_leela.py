"""Leela's weights, SGF records and networks."""

import gzip
import io
import pickle
import random
import re
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from sgfmill.boards import Board

import clconv
from clconv.leela import Network, encode, planes, weights
from go_networks import as_text, random_lines, torch_network

SIZE = 5
LINES = random_lines(blocks=1, channels=6, size=SIZE)


def positions(count, size=SIZE):
    rng = np.random.default_rng(count)
    return encode(rng.integers(-1, 2, (count, 8, size, size)), np.resize([1, -1], count))


def reference(x, lines=LINES):
    return [result.numpy() for result in torch_network(lines, torch.float64)(torch.tensor(x).double())]


def assert_close(found, expected, bound=1e-5):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, np.float32)
        np.testing.assert_allclose(ours, theirs, atol=bound)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    path = tmp_path_factory.mktemp("leela") / "weights.txt"
    path.write_text(as_text(LINES))
    return Network.load(path)


# Networks.


@pytest.mark.parametrize(("output", "moves"), [("empty.out", 0), ("alphago_leesedol_4_after77.out", 77)])
def test_leela_zeros_own_heat_maps(real_data, output, moves):
    folder = real_data / "leela"
    rows, passing, win_rate = re.search(
        r"((?:[ \d]+\n){19})pass: (\d+)\nwinrate: ([\d.]+)", (folder / output).read_text()
    ).groups()
    expected = np.append(np.array(rows.split(), int).reshape(19, 19)[::-1], int(passing))
    x = planes(folder / "alphago_leesedol_4.sgf", moves)
    policy, found = Network.load(folder / "lz_5x64_c83e1b6e.txt.gz").evaluate(x)
    heat = (1000 * policy[0]).astype(int) * np.append(x[0] + x[8] == 0, True)
    assert np.abs(heat - expected).max() <= 1
    assert found[0] == pytest.approx(float(win_rate), abs=1e-4)


@pytest.mark.thorough
def test_the_elu_network_matches_pytorch(real_data):
    path, functional = real_data / "leela" / "value_12x48_elu.npz", torch.nn.functional
    arrays = {name: torch.tensor(array).double() for name, array in np.load(path).items()}
    x = (np.random.default_rng(0).random((4, 32, 19, 19)) < 0.02).astype(np.float32)
    y = torch.tensor(x).double()
    for n in range(1, 13):
        y = functional.elu(
            functional.conv2d(y, arrays[f"val_conv{n}_w"], arrays[f"val_conv{n}_b"], padding="same")
        )
    y = functional.elu(functional.linear(y.flatten(1), arrays["val_ip13_w"], arrays["val_ip13_b"]))
    expected = (1 + functional.linear(y, arrays["val_ip14_w"], arrays["val_ip14_b"]).tanh()[:, 0].numpy()) / 2
    policy, win_rate = Network.load(path).evaluate(x)
    assert policy is None
    assert np.ptp(expected) > 0.01
    assert_close([win_rate], [expected])


def test_matches_pytorch(network):
    assert (network.blocks, network.channels, network.board_size, network.input_planes) == (1, 6, SIZE, 18)
    x = positions(4)
    assert_close(network.evaluate(x), reference(x))


@pytest.mark.thorough
@pytest.mark.parametrize(("blocks", "channels", "size", "dtype"), [(0, 3, 2, None), (3, 16, 9, "float16")])
def test_other_depths_widths_boards_and_types(saved, blocks, channels, size, dtype):
    lines, x = random_lines(blocks, channels, size), positions(3, size)
    found = Network.load(saved(as_text(lines)), dtype=dtype).evaluate(x.astype(bool))
    assert_close(found, reference(x, lines), 2e-3 if dtype else 1e-5)


@pytest.mark.parametrize("precision", ["highest", "exact"])
def test_batch_norm_is_folded_unless_precision_is_exact(saved, precision):
    network, x = Network.load(saved(as_text(LINES)), precision=precision), positions(4)
    assert_close(network.evaluate(x), reference(x))
    program = network._prepared(x, 0)[0]
    stem = next(
        layer.operator for layer in program.layers if layer.label == "input" and "conv" in layer.operator
    )
    assert stem == {"highest": "convolution+relu", "exact": "convolution+chain"}[precision]
    assert {problem.is_exact for problem in program.problems} == {precision == "exact"}


def test_version_2_gives_the_rate_of_the_side_to_move(saved):
    x = positions(4)
    policy, for_black = reference(x)
    expected = policy, np.where([True, False] * 2, for_black, 1 - for_black)
    assert_close(Network.load(saved(as_text(LINES, version=2))).evaluate(x), expected)


def test_symmetries_are_leela_zeros(network):
    x, views = positions(4), []
    for symmetry in range(8):
        mirrored = [axis for axis, bit in ((-2, 1), (-1, 2)) if symmetry & bit]
        turned = np.flip(x, mirrored)
        policy, win_rate = reference((turned.swapaxes(-1, -2) if symmetry & 4 else turned).copy())
        board = policy[:, :-1].reshape(-1, SIZE, SIZE)
        board = np.flip(board.swapaxes(-1, -2) if symmetry & 4 else board, mirrored)
        views.append((np.column_stack([board.reshape(4, -1), policy[:, -1]]), win_rate))
        assert_close(network.evaluate(x, symmetry), views[-1])
    assert_close(network.evaluate(x, "average"), [np.mean(parts, 0) for parts in zip(*views, strict=True)])


def test_tensors_threads_and_pickling(network):
    batches = [np.roll(positions(4), shift, 0) for shift in range(32)]
    with ThreadPoolExecutor(8) as pool:
        for x, found in zip(batches, pool.map(network.evaluate, batches), strict=True):
            assert_close(found, reference(x))
    policy, win_rate = pickle.loads(pickle.dumps(network)).evaluate(clconv.asarray(batches[0]))
    assert_close([policy.numpy(), win_rate.numpy()], reference(batches[0]))


def test_an_empty_batch(network):
    assert [result.shape for result in network.evaluate(positions(0), "average")] == [(0, SIZE**2 + 1), (0,)]


@pytest.mark.parametrize(
    ("x", "symmetry", "message"),
    [
        (np.zeros((1, 18, 19, 19)), 0, r"shape \(1, 18, 19, 19\), but this network takes \(N, 18, 5, 5\)"),
        (np.zeros((18, SIZE, SIZE)), 8, "symmetry must be 0 to 7"),
        (np.zeros((18, SIZE, SIZE)), "mean", "symmetry must be 0 to 7"),
        ("game.sgf", 0, "planes must be an array"),
    ],
)
def test_bad_arguments(network, x, symmetry, message):
    with pytest.raises(clconv.Error, match=message):
        network.evaluate(x, symmetry)


# Weight files.


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        as_text(LINES, ending="\r\n").encode(),
        gzip.compress(as_text(LINES, ending=" \r\n").encode()),
        as_text(LINES).rstrip().encode("utf-8-sig"),
        (as_text(LINES).replace(" ", "\t") + "\n\n").encode(),
        zipped({"weights.txt": as_text(LINES)}),
        zipped({"a/": "", "a/README": "1\nnet", "a/best": as_text(LINES), "__MACOSX/a/._best": b"\0\5\26\7"}),
        zipped({"weights.gz": gzip.compress(as_text(LINES).encode())}),
    ],
    ids=["crlf", "gzip", "bom", "tabs", "zip", "zipped folder", "zipped gzip"],
)
def test_however_it_was_saved(network, saved, content):
    assert pickle.dumps(weights.read_weights(saved(content))) == pickle.dumps(network._weights)


def changed(index, line):
    return as_text([*LINES[:index], line, *LINES[index + 1 :]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "must be the version"),
        (zipped({}), "no file in this zip archive"),
        (zipped({"a": as_text(LINES), "b": as_text(LINES)}), r"2 networks \(a, b\)"),
        (zipped({"a": as_text(LINES)})[:-30], "not a zip file"),
        (as_text(LINES, version=3), "1 or 2, but is '3'"),
        (as_text(LINES[:-1]), "25 lines of numbers.*cut short"),
        (gzip.compress(as_text(LINES).encode())[:-100], "ended before"),
        (as_text(LINES).replace(" ", ",", 1), "line 2 holds something other than numbers"),
        (changed(4, LINES[4][:5]), "line 6 has 270 numbers, but its layer needs 6 × 6 × 3 × 3"),
        (changed(3, -LINES[3]), "line 5 holds a negative variance"),
        (changed(1, LINES[1] * np.nan), "line 3 holds a NaN"),
        (changed(17, LINES[17][:-2]), "23 points, which make no square board"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_weights(saved, content, message):
    with pytest.raises(clconv.Error, match=message):
        Network.load(saved(content))


def test_limits_and_missing_files(saved, tmp_path, monkeypatch):
    with pytest.raises(OSError, match="No such file"):
        Network.load(tmp_path / "absent")
    monkeypatch.setattr(weights, "MAX_NUMBERS", 1000)
    with pytest.raises(clconv.Error, match="limit of 1,000 numbers"):
        Network.load(saved(as_text(LINES)))


def elu_archive(path, **changes):
    shapes = {"conv1": (4, 32, 5, 5), "conv2": (1, 4, 3, 3), "ip3": (8, 9), "ip4": (1, 8)}
    arrays = {f"val_{name}_w": np.ones(shape, np.float32) for name, shape in shapes.items()}
    arrays |= {f"val_{name}_b": np.ones(shape[0]) for name, shape in shapes.items()}
    np.savez(path, **{name: array for name, array in (arrays | changes).items() if array is not None})
    return path


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"val_ip4_b": None}, "no array named val_ip4_b"),
        ({"val_conv2_w": np.ones((1, 5, 3, 3))}, "val_conv2 has weights"),
        ({"val_conv1_b": np.array([print])}, "allow_pickle"),
    ],
)
def test_bad_archives(tmp_path, changes, message):
    with pytest.raises(clconv.Error, match=message):
        Network.load(elu_archive(tmp_path / "weights.npz", **changes))


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        place = rng.randrange(len(data))
        data[place : place + rng.choice([0, 1, 1, 1, 9, 500])] = rng.choice(
            [b"", rng.randbytes(1), b"\n", b" ", b"-", b"e99", b"9", b"[", b"]", b";B[]", b"(", b")"]
        )
    return bytes(data)


def test_fuzzed_files_give_a_result_or_an_error(saved, tmp_path):
    text = as_text([line.round(1) for line in random_lines(1, 2, 2)]).encode()
    record = b"(;GM[1]CA[UTF-8]SZ[9]HA[2]PL[W]AB[cc][gg];W[aa];B[ab](;W[];B[ba];AW[ee:ff])(;W[hh]))"
    originals = [
        text,
        gzip.compress(text),
        zipped({"a": text}),
        elu_archive(tmp_path / "elu.npz").read_bytes(),
        record,
    ]
    rng = random.Random(0)
    for original in originals:
        outcomes = set()
        for _ in range(150):
            try:
                (planes if original is record else Network.load)(saved(mutated(original, rng)))
                outcomes.add("read")
            except clconv.Error:
                outcomes.add("refused")
        assert "refused" in outcomes


# Games.


def points(plane):
    return {"ABCDEFGHJKLMNOPQRST"[column] + str(row + 1) for row, column in np.argwhere(plane)}


def test_captures_passes_and_variations(saved):
    path = saved("(;SZ[5];B[ad];W[ae](;B[be];W[];B[tt];W[ea])(;B[cc]))")
    captured = planes(path, 3)
    assert (points(captured[0]), points(captured[8])) == (set(), {"A2", "B1"})
    assert (points(captured[1]), points(captured[9])) == ({"A1"}, {"A2"})
    assert (captured[16].max(), captured[17].min(), captured[3:8].max()) == (0, 1, 0)
    end = planes(path)
    assert [points(plane) for plane in end[8:14]] == [{"E5"}, set(), set(), set(), {"A1"}, set()]
    assert (end.shape, end.dtype, end[16].min()) == ((18, 5, 5), np.float32, 1)


@pytest.mark.parametrize(
    "record",
    [
        b"(;HA[2]AB[dp][pd];W[cn])",
        b"(;HA[2];AB[dp][pd];W[cn])",
        b"(;HA[2];W[cn])",
        b"(;HA[2]AB[dp][pd])",
        b"(;SZ[19:19]AB[dp][pd]PL[W])",
        "(;HA[2]AB[dp][pd];W[cn])".encode("utf-16"),
        "(;CA[Shift_JIS]C[ゾ表]HA[2]AB[dp][pd];W[cn])".encode("shift_jis"),
        b"\xef\xbb\xbf(;CA[nonsense]C[\xff]HA[2]\r\nAB[dp][pd];W[cn])",
    ],
)
def test_handicap_stones_however_they_are_written(saved, record):
    x = planes(saved(record), 0)
    assert (points(x[8]), x[:8].max(), x[9:17].max(), x[17].min()) == ({"D4", "Q16"}, 0, 0, 1)


def test_a_real_game_reaches_the_board_that_leela_zero_shows(real_data):
    shown = (real_data / "leela" / "alphago_leesedol_4_after77.out").read_text()
    board = np.array([list(row[::2]) for row in re.findall(r"^[ \d]\d[ (]([.+XO].{36})", shown, re.M)])[::-1]
    x = planes(real_data / "leela" / "alphago_leesedol_4.sgf", 77)
    assert (points(x[0]), points(x[8])) == (points(board == "O"), points(board == "X"))
    assert points(planes(real_data / "leela" / "yasui_dosaku.sgf", 1)[0]) == {"D4", "Q16"}


@pytest.mark.parametrize(
    ("record", "moves", "message"),
    [
        ("(;B[aa];W[aa])", None, "move 2 is at A19, which is occupied"),
        ("(;SZ[9];B[pd])", None, "move 1 is not on the board"),
        ("(;B[aa]", None, "cannot read a game"),
        ("(;GM[3])", None, "other than Go"),
        ("(;B[aa])", 2, "positions 0 to 1"),
        ("(;B[aa])", -1, "positions 0 to 1"),
        ("(;B[aa])", 0.5, "must be an integer"),
    ],
)
def test_bad_games(saved, record, moves, message):
    with pytest.raises(clconv.Error, match=message):
        planes(saved(record), moves)


def test_encode_agrees_with_a_record(saved):
    board, history, record = Board(9), [Board(9)], "(;SZ[9]"
    for number in range(11):
        colour, row, column = "bw"[number % 2], number % 9, number // 2
        board.play(row, column, colour)
        history.append(board.copy())
        record += f";{colour.upper()}[{'abcdefghi'[column]}{'ihgfedcba'[row]}]"
    path = saved(record + ")")
    np.testing.assert_array_equal(encode(history, "white"), planes(path))
    np.testing.assert_array_equal(encode(history[:3], 1), planes(path, 2))
    batch = encode([history[:9], history[1:10]], ["b", -1])
    np.testing.assert_array_equal(batch, [planes(path, 8), planes(path, 9)])


@pytest.mark.parametrize(
    ("history", "to_move", "message"),
    [
        (np.full((1, 3, 3), 2), 1, "history holds 2"),
        (np.zeros((1, 3, 4)), 1, "must have shape"),
        ([np.zeros((3, 3)), np.zeros((4, 4))], 1, "one shape"),
        (np.zeros((1, 3, 3)), 0, "to_move must be"),
        (np.zeros((2, 1, 3, 3)), [1, 1, 1], "to_move has shape"),
    ],
)
def test_bad_histories(history, to_move, message):
    with pytest.raises(clconv.Error, match=message):
        encode(history, to_move)
