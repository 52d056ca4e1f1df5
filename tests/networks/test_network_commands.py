"""`clconv run` and `clconv leela`."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from clconv.cli import main
from clconv.leela import planes
from clconv.planning import store
from go_networks import as_text, random_lines, torch_network
from onnx_models import normal, parse, serialized

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
LINES = random_lines(blocks=1, channels=6, size=5)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command line in a folder with a few files, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", normal(2, 5))
    Image.fromarray(PIXELS).save("picture.png")
    Path("weights.txt").write_text(as_text(LINES))
    Path("game.sgf").write_text("(;SZ[5];B[cc];W[];B[bd])")

    def command(line, graph="(float[n, 5] x) => (float[n, 5] y) { y = Neg(x) }", status=0, **weights):
        Path("model.onnx").write_bytes(serialized(parse(graph, **weights)))
        assert main(line.split()) == status
        out, errors = capsys.readouterr()
        assert errors.count("\n") == bool(status)
        return errors if status else json.loads(out) if "--json" in line else out

    return command


def passing(shape, kind="float"):
    return f"({kind}[{shape}] x) => ({kind}[{shape}] y) {{ y = Identity(x) }}"


def test_lists_a_model_and_writes_its_outputs(run):
    assert run("run model.onnx").split() == [
        "input",
        "x",
        "tensor(float)",
        "(n,",
        "5)",
        "output",
        "y",
        "tensor(float)",
        "(n,",
        "5)",
    ]
    assert str(Path("model-outputs", "y.npy")) in run("run model.onnx x.npy")
    run("run model.onnx x.npy -o y.npy")
    for file in ("model-outputs/y.npy", "y.npy"):
        np.testing.assert_array_equal(np.load(file), -normal(2, 5))


def test_several_inputs_outputs_and_runs(run):
    np.save("ones.npy", np.ones(5))  # float64, and without the batch
    graph = """(float[n, 5] a, float[1, 5] b) => (float[n, 5] "../y", float[n, 5] "..:Y") {
        "../y" = Sub(a, b)
        "..:Y" = Neg(a)
    }"""
    run("run model.onnx b=ones.npy x.npy -o both.npz", graph)
    assert {name: array[0, 0] for name, array in np.load("both.npz").items()} == {
        "_y": normal(2, 5)[0, 0] - 1,
        "_Y-2": -normal(2, 5)[0, 0],
    }
    run("run model.onnx x.npy ones.npy -o one", graph)
    assert sorted(path.name for path in Path("one").iterdir()) == ["_Y-2.npy", "_y.npy"]
    run("run model.onnx x.npy ones.npy -o each")
    assert np.load("each/ones/y.npy").tolist() == [[-1] * 5]


MIXED = """(float[n, 5] x, int64 rate, float[1, k] "a/b", bool[2] on)
=> (float[n, 5] y, int64 r, float[1, k] s, bool[2] o) {
    y = Neg(x) r = Identity(rate) s = Identity("a/b") o = Identity(on)
}"""


def test_numbers_and_archives_as_inputs(run):
    np.savez("all.npz", x=normal(2, 5), rate=8, a_b=[0.5, -1, 2e3], on=[True, True], unused=[1])
    for line in "x.npy a/b=0.5,-1,2e3 on=true", "all.npz", "x=all.npz a/b=all.npz on=1":
        run(f"run model.onnx {line} rate={2**62 + 1} -o out.npz", MIXED)
        found = np.load("out.npz")
        np.testing.assert_array_equal(found["y"], -normal(2, 5))
        assert [found[name].tolist() for name in "rso"] == [2**62 + 1, [[0.5, -1, 2000]], [True, True]]
    np.savez("lone.npz", normal(2, 5))
    report = run("run model.onnx lone.npz all.npz -o out --json")
    assert [Path(x["outputs"][0]["file"]).parent.name for x in report["runs"]] == ["lone", "all"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("all.npz rate=1.5", "rate=1.5: its values do not fit the int64"),
        (f"all.npz rate={2**63}", "do not fit the int64"),
        ("all.npz rate=nan", "do not fit the int64"),
        ("all.npz on=2", "do not fit the bool"),
        ("all.npz on=1,0,1", "3 numbers do not fill the input 'on'"),
        ("all.npz rate=", "needs a file or a number"),
        ("all.npz rate=fast", "fast: cannot read it"),
        ("all.npz -o all.npz", "would be overwritten"),
        ("rate=1", "give ['x', 'a/b', 'on'] too"),
        ("some.npz", "lacks the inputs ['rate', 'a/b', 'on']"),
        ("game.npz", "cannot read this .npz file"),
        ("all.npz x=objects.npz", "cannot read its array 'x'"),
    ],
)
def test_bad_numbers_and_archives(run, line, message):
    np.savez("all.npz", x=normal(2, 5), rate=8, a_b=[0.5], on=[True, True])
    np.savez("some.npz", x=normal(2, 5))
    np.savez("objects.npz", x=np.array([None]))
    Path("game.npz").write_text("(;)")
    assert message in run(f"run model.onnx {line}", MIXED, status=1)


def test_folders_of_pictures(run):
    for folder, names in ("left", "ba"), ("right", "cd"), ("three", "efg"), ("one", "h"):
        Path(folder).mkdir()
        for name in names:
            Image.fromarray(np.full_like(PIXELS, ord(name))).save(f"{folder}/{name}.png")
    graph = "(uint8[1, h, w, 3] x, uint8[1, h, w, 3] z) => (uint8[1, h, w, 3] y) { y = Sub(z, x) }"
    run("run model.onnx left z=200 -o with_number", graph)
    run("run model.onnx left right -o paired", graph)
    run("run model.onnx x=one z=200 -o single", graph)
    found = {path.parent.as_posix(): set(np.load(path).flat) for path in Path().glob("*/*/y.npy")}
    assert found == {
        "with_number/a": {103},
        "with_number/b": {102},
        "paired/a": {2},
        "paired/b": {2},
        "single/h": {96},
    }
    assert "have 2 and 3 files" in run("run model.onnx left three", graph, status=1)


def test_a_refused_model_is_still_listed(capsys, tmp_path):
    graph = "(float[n, 2, 2] x, seq(string[1]) words) => (float[n] y) { y = Det(x) }"
    (tmp_path / "model.onnx").write_bytes(serialized(parse(graph)))
    assert main(["run", str(tmp_path / "model.onnx"), "--json"]) == 1
    out, errors = capsys.readouterr()
    assert [(x["name"], x["type"]) for x in json.loads(out)["inputs"]] == [
        ("x", "tensor(float)"),
        ("words", "seq(tensor(string))"),
    ]
    assert "Det" in errors


def test_a_profile_needs_no_files_for_fixed_shapes(run):
    negated = "(float[{0}] x) => (float[{0}] y) {{ y = Neg(x) }}".format
    for shape, flags, expected in ("2, 5", "", [2, 5]), ("n, 3, h, w", "--size 4x6", [1, 3, 4, 6]):
        (report,) = run(f"run model.onnx --profile {flags} --json", negated(shape))["runs"]
        assert [(layer["operator"], layer["shape"]) for layer in report["profile"]] == [("neg", expected)]
    assert not Path("model-outputs").exists()
    assert "or --size HxW" in run("run model.onnx --profile", negated("n, 3, h, w"), status=1)
    assert "has free lengths; give a file for it" in run("run model.onnx --profile", status=1)


def test_a_picture_that_does_not_fit_points_to_size(run):
    graph = "(float[1, 3, h, w] x) => (float[1, c, p, q] y) { y = SpaceToDepth<blocksize = 4>(x) }"
    assert "picture.png at 4x6: resize it with --size HxW, such as 32x32" in run(
        "run model.onnx picture.png", graph, status=1
    )
    np.save("planes.npy", normal(1, 3, 4, 6))
    assert "--size" not in run("run model.onnx planes.npy", graph, status=1)


@pytest.mark.parametrize(
    ("graph", "flags", "expected"),
    [
        (passing("n, 3, h, w"), "", PIXELS.transpose(2, 0, 1)[None] / 255),
        (passing("1, 4, 6, 3", "uint8"), "--bgr", PIXELS[None, :, :, ::-1]),
        (
            passing("1, h, w, 3"),
            "--white 255 --mean 1,2,3 --std 2 --bgr",
            ((PIXELS - [1, 2, 3]) / 2)[None, :, :, ::-1],
        ),
        (passing("1, 1, 4, 6"), "", np.asarray(Image.fromarray(PIXELS).convert("F"))[None, None] / 255),
    ],
)
def test_pictures_are_prepared_for_the_model(run, graph, flags, expected):
    run(f"run model.onnx picture.png -o y.npy {flags}", graph)
    np.testing.assert_allclose(np.load("y.npy"), expected, atol=1e-4)


def test_pictures_are_resized_and_written(run):
    run("run model.onnx picture.png -o same.png", passing("n, 3, h, w"))
    np.testing.assert_array_equal(Image.open("same.png"), PIXELS)
    larger = Image.fromarray(PIXELS).resize((12, 8), Image.Resampling.BILINEAR)
    for shape, flags in (("1, 3, 8, 12", ""), ("1, 3, h, w", "--size 8x12")):
        run(f"run model.onnx picture.png -o larger.png {flags}", passing(shape))
        np.testing.assert_allclose(np.asarray(Image.open("larger.png"), float), larger, atol=1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_labels_may_end_in_blank_lines(run, encoding):
    Path("labels.txt").write_bytes("café\r\n\r\nsea lion \r\n犬\r\ne\r\n\r\n \t\r\n".encode(encoding))
    (report,) = run("run model.onnx x.npy --top 5 --labels labels.txt --json")["runs"]
    assert {x["class"]: x["label"] for x in report["top"][0]} == dict(
        enumerate(["café", "", "sea lion", "犬", "e"])
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("café".encode("cp1252"), "save it as UTF-8"),
        ("café".encode("utf-16"), "save it as UTF-8"),
        ("dog".encode("utf-16-le"), "save it as UTF-8"),
        (b" \n", "holds no labels"),
    ],
)
def test_other_labels_are_refused(run, content, message):
    Path("labels.txt").write_bytes(content)
    assert message in run("run model.onnx x.npy --top 1 --labels labels.txt", status=1)


def test_top_and_profile_write_no_files(run):
    Path("labels.txt").write_text("a\r\nb\r\nc\r\nd\r\ne\x1b[2J\r\n")
    (report,) = run("run model.onnx x.npy --top 2 --labels labels.txt --profile --json")["runs"]
    for best, scores in zip(report["top"], torch.tensor(-normal(2, 5)), strict=True):
        shares, classes = scores.softmax(0).topk(2)
        assert [(x["class"], x["label"][0]) for x in best] == [(i, "abcde"[i]) for i in classes.tolist()]
        assert [x["probability"] for x in best] == pytest.approx(shares.tolist())
    assert [(layer["label"], layer["seconds"] > 0) for layer in report["profile"]] == [("y", True)]
    text = run("run model.onnx x.npy --top 9 --labels labels.txt --profile")
    assert "\x1b" not in text
    assert text.splitlines()[-1].split()[::2] == ["total", "100.0%"]
    assert not Path("model-outputs").exists()


@pytest.mark.thorough
def test_tune_remembers_a_choice(run, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "results_folder", lambda: tmp_path / "tuning")
    graph = "(float[1, 3, 4, 6] x) => (float[1, 2, 4, 6] y) { y = Conv(x, w) }"
    run("run model.onnx picture.png --tune --budget 0.2 -o y.npy", graph, w=np.ones((2, 3, 1, 1), np.float32))
    assert list((tmp_path / "tuning").rglob("*.json"))
    np.testing.assert_allclose(np.load("y.npy")[0, 1], PIXELS.sum(2) / 255, rtol=1e-5)


@pytest.mark.thorough
def test_a_real_model_on_a_real_picture(run, real_data):
    import real_models

    Image.fromarray((real_models.digit()[0, 0] * 255).astype(np.uint8)).resize((90, 90)).save("seven.jpg")
    Path("mnist.onnx").write_bytes((real_data / "onnx" / "mnist.onnx").read_bytes())
    assert run("run mnist.onnx seven.jpg --top 1 --json")["runs"][0]["top"][0][0]["class"] == 7


def test_leela_shows_the_board_and_the_best_moves(run):
    policy, win_rate = torch_network(LINES, torch.float32)(torch.tensor(planes("game.sgf", 1))[None])
    policy[0, 12] = 0
    report = run("leela weights.txt game.sgf --move 1 --top 3 --json")
    assert (report["move"], report["to_move"]) == (1, "White")
    assert report["policy"] == pytest.approx(policy[0].tolist(), abs=1e-5)
    names = [f"{column}{row}" for row in range(1, 6) for column in "ABCDE"] + ["pass"]
    assert [x["point"] for x in report["best"]] == [names[i] for i in policy[0].topk(3).indices]
    lines = run("leela weights.txt game.sgf --move 1").splitlines()
    assert lines[3].index("(X)") + 1 == lines[0].index("C")
    assert f"White to play. Win rate {win_rate.item():.1%}" in lines[8]
    assert "After 0 moves, Black to play" in run("leela weights.txt")


def test_leela_takes_a_precision(run):
    exact, default = (
        run(f"leela weights.txt game.sgf --json --precision {name}") for name in ("exact", "highest")
    )
    assert exact["policy"] == pytest.approx(default["policy"], abs=1e-5)
    assert "precision must be" in run("leela weights.txt --precision low", status=1)


def test_leela_reviews_and_plots(run):
    rates = [
        run(f"leela weights.txt game.sgf --move {n} --symmetry average --json")["win_rate"] for n in range(4)
    ]
    review = run("leela weights.txt game.sgf --review --plot heat.png --json")["review"]
    assert [(x["side"], x["point"]) for x in review] == [("Black", "C3"), ("White", "pass"), ("Black", "B2")]
    assert [x["win_rate"] for x in review] == pytest.approx([1 - rate for rate in rates[1:]], abs=1e-5)
    assert [x["change"] for x in review] == pytest.approx(
        [1 - rates[n + 1] - rates[n] for n in range(3)], abs=1e-5
    )
    assert "Largest losses" in run("leela weights.txt game.sgf --review")
    with Image.open("heat.png") as picture:
        red, green, _, _ = np.moveaxis(np.asarray(picture), -1, 0)
    assert ((red > 200) & (green < 90)).sum() > 1000


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.onnx x.npy", "cannot read absent.onnx"),
        ("run picture.png x.npy", "not an ONNX model"),
        ("run model.onnx absent.npy", "absent.npy: cannot read it"),
        ("run model.onnx z=x.npy", "names none of the model's inputs ['x']"),
        ("run model.onnx picture.png", "is no grey or RGB picture"),
        ("run model.onnx x.npy -o x.npy", "would be overwritten"),
        ("run model.onnx x.npy x.npy -o y.npy", "give a folder"),
        ("run model.onnx x.npy --top 1 --labels game.sgf", "5 classes, but --labels has 1 lines"),
        ("run model.onnx x.npy --mean red", "--mean is 'red'"),
        ("run model.onnx --top 1", "give a file for each"),
        ("leela game.sgf", "must be the version"),
        ("leela weights.txt weights.txt", "cannot read a game"),
        ("leela weights.txt game.sgf --move 4", "has 3 moves"),
        ("leela weights.txt --review", "needs a game"),
        ("leela weights.txt --plot heat.doc", "must end in .png"),
    ],
)
def test_a_mistake_gets_one_line(run, line, message):
    assert message in run(line, status=1)
