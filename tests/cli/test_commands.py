"""The command line, apart from `blur`."""

import json
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

import clconv
from clconv.cli import ceilings, main, workloads
from clconv.cli.layers import Layer, chosen_layers, in_sets, read_layers
from clconv.core.errors import DeviceError
from clconv.ops.conv.problem import ConvProblem
from clconv.planning import store, tuner
from clconv.runtime.device import Device, capabilities_of

HEADER = "in_channels,height,width,out_channels,kernel_h,kernel_w"
SMALL = f"set,batch,{HEADER}\nmine,5,8,9,7,16,1,1\n"


class Result(NamedTuple):
    status: int
    out: str
    errors: list[str]

    @property
    def json(self):
        assert (self.status, self.errors) == (0, [])
        return json.loads(self.out)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, device):
    """Runs in a folder that holds small.csv, with tuning results of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(store, "results_folder", lambda: tmp_path / "tuning")
    monkeypatch.setattr(ceilings, "_COPIED_BYTES", 2**20)
    monkeypatch.setattr(ceilings, "_ROUNDS", 64)
    (tmp_path / "small.csv").write_text(SMALL)

    def run(line):
        status = main(line.split(" "))
        printed = capsys.readouterr()
        return Result(status, printed.out, printed.err.splitlines())

    yield run
    device._backend.caches.plans.forget_all()


def test_help_needs_no_driver():
    command = [sys.executable, "-X", "importtime", "-m", "clconv", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(f"  {name} " in done.stdout for name in ("devices", "bench", "tune", "cache", "blur"))
    assert "pyopencl" not in done.stderr
    assert "numpy" not in done.stderr


def test_version(run):
    assert run("--version") == (0, f"clconv {clconv.__version__}\n", [])


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("dvices", 2, "No such command 'dvices'"),
        ("devices --jsn", 2, "see clconv devices --help"),
        ("tune --set go --budget soon", 2, "--budget"),
        ("tune --set go --limit 0", 2, "--limit"),
        ("tune small.csv --budget -1", 1, "budget must be a positive number"),
        ("tune", 1, "say what to tune"),
        ("tune --set go --image 9x9 --sigma 1", 1, "say what to tune"),
        ("tune --set go --sigma 1", 1, "--image goes with"),
        ("tune --image 9 --sigma 1", 1, "--image is '9'"),
        ("tune --image 9x0 --sigma 1", 1, "--image is '9x0'"),
        ("tune --image 9x9 --sigma -1", 1, "sigma"),
        ("tune --image 999999999x999999999 --sigma 1", 1, "largest buffer"),
        ("tune small.csv --algorithm stem --dtype float64", 1, "stem runs none"),
        ("bench --set vgg", 1, "'vgg' is unknown; use all or some of resnet50"),
        ("bench --dtype int8", 1, "--dtype is 'int8'"),
        ("bench --precision low", 1, "'low'"),
        ("bench --algorithm fft", 1, "'fft' is unknown"),
        ("bench --algorithm direct --all", 1, "not both"),
        ("bench --device abacus", 1, "'abacus' matches none"),
        ("bench absent\x1b[2J\n.csv", 1, r"cannot read absent\x1b[2J\n.csv"),
        ("bench --median 3", 1, "go with --image"),
        ("bench --image 9x9 --all", 1, "--image times filters"),
        ("bench --image 9x9 --kernel 0", 1, "--kernel must be from 1 to 1,001"),
        ("bench --image 9x9 --sigma 1e9", 1, "--sigma"),
        ("bench --image 9x9 --sigma 1 --algorithm magic", 1, "magic runs none of these filters"),
        ("bench .", 1, "cannot read ."),
        ("cache --only tuning", 1, "--only goes with --clear"),
    ],
)
def test_a_mistake_gets_one_line(run, line, status, message):
    result = run(line)
    [error] = result.errors
    assert result.status == status
    assert error.startswith("clconv: ")
    assert message in error


def test_ctrl_c_gets_one_line(run, monkeypatch):
    def interrupt(*arguments, **keywords):
        raise KeyboardInterrupt

    monkeypatch.setattr(tuner, "tune", interrupt)
    assert run("tune small.csv") == (130, "", ["clconv: interrupted"])


def test_devices(run, device):
    rows = run("devices --json").json
    assert [row["name"] for row in rows] == [other.name for other in clconv.devices()]
    [default] = [row for row in rows if row["default"]]
    assert (default["driver"], default["memory"], default["unusable"]) == (device.driver, device.memory, None)
    assert default["features"] == sorted(capabilities_of(device).features)
    assert f"{default['index']}: {device.name} (default)" in run("devices").out


def test_devices_says_why_one_is_unusable(run, device, monkeypatch):
    class Broken(Device):
        def _open(self):
            raise DeviceError("unknown target CPU")

    monkeypatch.setattr(clconv, "devices", lambda: [Broken(device._handle), device])
    assert [row["unusable"] for row in run("devices --json").json] == ["unknown target CPU", None]
    monkeypatch.setenv("CLCONV_DEVICE", "abacus")
    status, out, [error] = run("devices")
    assert (status, "unusable: unknown target CPU" in out, "abacus" in error) == (1, True, True)


def test_bench(run, device):
    report = run("bench small.csv --all --json").json
    [row], limits = report["layers"], report["ceilings"]
    assert (row["batch"], row["failure"], row["tuned"]) == (5, None, False)
    assert row["flops"] * row["seconds"] == pytest.approx(2 * 5 * 8 * 9 * 7 * 16)
    assert row["share_of_limit"] >= 0.999 * row["bytes_per_second"] / limits["copy_bytes_per_second"]
    assert report["sets"]["mine"]["flops"] == pytest.approx(row["flops"])
    assert (limits["tensor_core_flops"] is not None) == capabilities_of(device).has("mma")
    x = np.zeros((5, 9, 7, 8), np.float32).transpose(0, 3, 1, 2)
    names = clconv.Conv2d(np.ones((16, 8, 1, 1))).algorithms(x)
    assert [result["algorithm"] for result in row["algorithms"] if result["seconds"]] == names
    table = run("bench small.csv --all").out
    assert all(part in table for part in ("Measured limits", "5x8x9x7 > 16 k1x1", "geometric mean", *names))


def test_bench_gives_no_rate_for_a_wrong_result(run, monkeypatch):
    monkeypatch.setattr(ceilings, "measure", lambda *arguments: ceilings.Ceilings(1e9, 1e9, None))
    monkeypatch.setattr(ConvProblem, "reference", lambda self, operands, points: np.ones(len(points[0])))
    status, out, errors = run("bench small.csv")
    assert (status, errors) == (1, ["clconv: 1 of 1 runs failed"])
    assert "has an error of" in out
    assert "geometric mean" not in out


def test_bench_shows_each_row_before_it_times_the_next(run, monkeypatch, capsys, tmp_path):
    def noting(*arguments):
        shown.append(capsys.readouterr().out)
        return 1e-3

    shown = []
    (tmp_path / "two.csv").write_text(f"{SMALL}mine,6,8,9,7,16,1,1\n")
    monkeypatch.setattr(workloads, "checked_seconds", noting)
    monkeypatch.setattr(ceilings, "measure", lambda *arguments: ceilings.Ceilings(1e9, 1e9, None))
    rest = run("bench two.csv").out
    assert ("of limit" in shown[0], "5x8x9x7" in shown[1], "6x8x9x7" in rest) == (True, True, True)
    assert shown[0].splitlines()[-1].index("ms") + 2 == shown[1].index("1.000") + 5


@pytest.mark.thorough
def test_bench_times_filters(run):
    line = "bench --image 40x70 --dtype float32 --sigma 1 --box 2 --kernel 4 --median 3 --maximum 5"
    rows = run(f"{line} --json").json["filters"]
    assert [row["name"].split(",")[0] for row in rows] == [
        "gaussian_blur", "box_blur", "correlate", "median_filter", "maximum_filter",
    ]  # fmt: skip
    for row in rows:
        assert row["pixels_per_second"] * row["seconds"] == pytest.approx(40 * 70)
        assert row["numpy_seconds"] > 0
    table = run(line).out
    assert all(row["name"] in table for row in rows)


def test_bench_gives_no_time_for_a_wrong_filter(run, monkeypatch):
    monkeypatch.setattr(clconv, "gaussian_blur", lambda image, **options: image)
    status, out, errors = run("bench --image 40x70 --sigma 1")
    assert (status, errors) == (1, ["clconv: 1 of 1 runs failed"])
    assert "where the reference is" in out


def test_ceilings_of_a_gpu(run, gpu, monkeypatch):
    assert min(ceilings.measure(gpu, np.dtype(np.float32), "high")[:2]) > 0
    monkeypatch.setattr(ceilings, "_PRODUCT_CANDIDATES", 1)
    assert ceilings.product_rate(gpu, np.dtype(np.float32), "high", channels=16) > 0


def test_tune_serves_a_layer_and_shows_in_the_cache(run):
    [result] = run("tune small.csv --limit 2 --json").json["problems"]
    assert len(result["candidates"]) == 2
    assert result["winner"] in result["candidates"]
    assert "2 of 2 tried" in run("tune small.csv --limit 2").out
    x = np.zeros((5, 9, 7, 8), np.float32).transpose(0, 3, 1, 2)
    assert "why:       tuned" in clconv.Conv2d(np.ones((16, 8, 1, 1))).explain(x)
    [stored] = run("cache --json").json["tuning"]
    assert (stored["problem"], stored["seconds"]) == (result["problem"], result["winner"]["seconds"])
    assert result["problem"] in run("cache").out


def test_tune_serves_a_blur(run, device, monkeypatch):
    assert run("tune --image 40x33 --dtype int16 --sigma 1 --limit 1").status == 0
    device._backend.caches.plans.forget_all()
    monkeypatch.setenv("CLCONV_TUNE", "1")
    monkeypatch.setattr(tuner, "tune", None)  # it must find the stored result
    assert (clconv.gaussian_blur(np.full((40, 33), 7, np.int16), 1) == 7).all()


@pytest.mark.filterwarnings("default")
def test_cache_clears_only_its_own_files(run, tmp_path, monkeypatch):
    monkeypatch.setenv("CLCONV_CACHE_DIR", str(tmp_path))
    assert run("cache --json").json["kernels"] == {"count": 0, "bytes": 0}
    kernel, result = tmp_path / "kernels" / f"{'a' * 64}.bin", tmp_path / "tuning" / f"{'a' * 32}.json"
    mine = [kernel.with_name("mine.bin"), result.with_name("mine.json")]
    for path in kernel, result, *mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("12345")
    status, out, [warning] = run("cache")
    assert (status, "Compiled kernels: 1, 5 bytes" in out, "Set aside: " in out) == (0, True, True)
    assert warning.startswith("clconv: warning: ")
    assert run("cache --clear --only tuning --json").json["set_aside"] == []
    assert kernel.exists()
    assert run("cache --clear --json").json["deleted"] == 1
    assert not kernel.exists()
    assert all(path.exists() for path in mine)


def test_the_built_in_layers():
    layers = read_layers()
    assert len(layers) == 50
    stem = layers[0]
    assert (stem.output_shape, stem.flops) == ((64, 64, 112, 112), 64 * 236_027_904)
    assert (stem.on("cpu").batch, stem.on("gpu").batch) == (4, 64)
    assert {layer.set for layer in in_sets(layers, ["go, mobile", "classic"])} == {"go", "mobile", "classic"}
    assert in_sets(layers, []) == in_sets(layers, ["all"]) == layers


def test_the_built_in_volumes_and_signals_run_only_if_named():
    assert chosen_layers(None, [], "gpu") == chosen_layers(None, ["all"], "gpu") == read_layers()
    layers = chosen_layers(None, ["volume,video", "audio"], "gpu")
    assert [layer.rank for layer in layers] == [3] * 9 + [1] * 3
    assert (str(layers[6]), layers[6].output_shape) == (
        "8x3x16x112x112 > 64 k3x7x7 s1x2x2",
        (8, 64, 16, 56, 56),
    )
    assert (str(layers[10]), layers[10].flops) == ("1x128x19200 > 128 k11 d5", 2 * 128 * 128 * 11 * 19200)
    assert {layer.batch for layer in chosen_layers(None, ["video", "audio"], "cpu")} == {1}


def test_a_list_with_a_depth_has_layers_of_each_rank(tmp_path):
    rows = "4,1,9,8,1,3,1,1,2", "4,7,9,8,3,3,1,1,2", "4,7,9,8,3,3,5,2,2"
    (tmp_path / "net.csv").write_text("\n".join([f"{HEADER},depth,kernel_d,stride", *rows]))
    shapes = [layer.output_shape for layer in read_layers(tmp_path / "net.csv")]
    assert shapes == [(1, 8, 4), (1, 8, 3, 4), (1, 8, 4, 3, 4)]
    (tmp_path / "net.csv").write_text(f"{HEADER}\n4,1,9,8,1,3")
    assert read_layers(tmp_path / "net.csv")[0].output_shape == (1, 8, 1, 7)


@pytest.mark.parametrize(
    ("separator", "newline", "encoding"),
    [(",", "\n", "ascii"), (";", "\r\n", "utf-8-sig"), ("\t", "\r\n", "utf-16"), (" , ", "\r", "ascii")],
)
def test_a_list_is_read_however_it_was_saved(tmp_path, separator, newline, encoding):
    text = f"{HEADER.title()},stride\n\n3,20,30,8,3,5,2\n,,,,,,\n".replace(",", separator).replace(
        "\n", newline
    )
    (tmp_path / "net.csv").write_bytes(text.encode(encoding))
    assert read_layers(tmp_path / "net.csv") == [Layer("net", 1, 3, 20, 30, 8, 3, 5, 2, 0, 0, 1, 1)]


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER},stride\n3.0,20.0,30.00,8.,3,5,2.0\n",
        f"# {HEADER},stride\n3.000000e+00,2.0e+01,3e1,8,3,5,2\n",
        f",{HEADER},stride\n0,3,20,30,8,3,5,2\n",
        f"sep=|\n{HEADER},stride\n3,20,30,8,3,5,2\n".replace(",", "|"),
        f'"sep=;"\r\n{HEADER.replace(",", ";")};stride\r\n3,0;20,00;30;8;3;5;2\r\n',
        f"Layers; measured today\n\n{HEADER.replace('_', ' ')},stride\n3,20,30,8,3,5,2\n",
    ],
    ids=["pandas", "numpy", "index", "sep", "decimal commas", "title"],
)
def test_a_list_from_another_program(tmp_path, text):
    (tmp_path / "net.csv").write_bytes(text.encode())
    assert read_layers(tmp_path / "net.csv") == [Layer("net", 1, 3, 20, 30, 8, 3, 5, 2, 0, 0, 1, 1)]


def test_further_columns_are_ignored_aloud(tmp_path, capsys):
    text = f'name,{HEADER},remarks,out_h,batchnorm\nstem,3,20,30,8,3,5,"café, wide",18,yes\n'
    (tmp_path / "net.csv").write_bytes(text.encode("cp1252"))
    assert read_layers(tmp_path / "net.csv") == [Layer("net", 1, 3, 20, 30, 8, 3, 5, 1, 0, 0, 1, 1)]
    assert "ignored: name, remarks, out_h, batchnorm" in capsys.readouterr().err
    (tmp_path / "net.csv").write_bytes(f"set,{HEADER}\ncafé,3,20,30,8,3,5".encode("cp1252"))
    with pytest.raises(ValueError, match="line 2: the name of the set is not UTF-8"):
        read_layers(tmp_path / "net.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no layers"),
        (f"{HEADER},padding\n1,1,1,1,1,1,same", "unknown or repeated column 'padding'"),
        (f"{HEADER},num_groups\n1,1,1,1,1,1,1", "unknown or repeated column 'num_groups'"),
        (f"{HEADER},width\n1,1,1,1,1,1,1", "unknown or repeated column 'width'"),
        (f"sep=,\n{HEADER}\n4.5,1,1,1,1,1", "line 3: in_channels is '4.5', not a whole number"),
        (f"{HEADER}\n1.000,1,1,1,1,1", "'1.000', whose mark may part thousands or decimals"),
        (f"{HEADER}\n1e999,1,1,1,1,1", "in_channels is '1e999'"),
        (f"{HEADER},kernel_d\n1,1,1,1,1,1,1", "no column 'depth'"),
        (f"{HEADER},depth,kernel_d,pad_z\n1,1,1,1,1,1,1,1,1", "unknown or repeated column 'pad_z'"),
        (f"{HEADER},depth,kernel_d\n1,1,1,1,1,1,2,3", "larger than the padded input"),
        ("height,width\n1,1", "no column 'in_channels'"),
        (f"{HEADER},strides\n1,1,1,1,1,1,2", "unknown or repeated column 'strides'"),
        (f"{HEADER}\n1,1,1,1,1,1\n1,1,0,1,1,1", "line 3: width is '0'"),
        (f"{HEADER}\n1,1,1,1,1", "line 2: kernel_w is ''"),
        (f"{HEADER}\n1,1,1,1,1,1,1", "line 2 has 7 values"),
        (f"{HEADER}\n1,1,1,1,3,3", "larger than the padded input"),
        (f"{HEADER},groups\n4,1,1,3,1,1,2", "groups=2 must divide"),
        ("x" * 200_000, "line 1: field larger"),
        ("\n" * 2**21, "over 1 MiB"),
    ],
    ids=lambda value: value[-24:].strip(),
)
def test_a_bad_list_names_the_place(tmp_path, text, message):
    (tmp_path / "net.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_layers(tmp_path / "net.csv")
