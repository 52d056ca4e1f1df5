"""A home folder that cannot be written, or that does not exist, as in many containers."""

import os

import pytest

import clconv
from clconv.runtime.files import is_writable

pytestmark = pytest.mark.skipif(os.name != "posix", reason="HOME is POSIX's")

#: A convolution on the tests' device, the user's own pyopencl code, and the commands that use the cache.
WORK = """
    import contextlib, io, numpy as np, clconv, clconv.cli
    x = clconv.conv2d(clconv.asarray(np.ones((1, 2, 5, 6), "f4")), np.ones((1, 2, 1, 1), "f4"))
    print(x.to_pyopencl().get().max(), clconv.device(), len(clconv.devices()))
    with contextlib.redirect_stdout(io.StringIO()):
        assert [clconv.cli.main(line.split()) for line in ("devices", "cache", "cache --clear")] == [0] * 3
"""
UNSET = dict.fromkeys(["XDG_CACHE_HOME", "CLCONV_CACHE_DIR", "POCL_CACHE_DIR", "PYOPENCL_NO_CACHE"])


@pytest.fixture
def expected():
    return f"2.0 {clconv.device()} {len(clconv.devices())}"


@pytest.fixture
def unwritable(tmp_path):
    """A path through a file, which stops root too."""
    (tmp_path / "file").touch()
    return tmp_path / "file" / "home"


def test_is_writable_makes_nothing(tmp_path, unwritable):
    assert is_writable(tmp_path / "a" / "b")
    assert not is_writable(unwritable)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.thorough
@pytest.mark.kernels  # so that CI repeats it on PoCL, which has a cache of its own
@pytest.mark.parametrize("has_cache_folder", [True, False])
def test_a_home_that_cannot_be_written(python, tmp_path, unwritable, expected, has_cache_folder):
    (temporary := tmp_path / "temporary").mkdir()
    variables = UNSET | {"HOME": unwritable, "TMPDIR": temporary}
    if has_cache_folder:
        variables["CLCONV_CACHE_DIR"] = tmp_path / "cache"
    assert python(WORK, **variables) == expected
    assert not list(temporary.glob("clconv*"))


@pytest.mark.thorough
def test_a_user_without_a_home(python, tmp_path, expected):
    code = f"""
    import os, pwd
    pwd.getpwuid = {{}}.__getitem__
    os.chdir({str(tmp_path)!r})
    {WORK}"""
    assert python(code, **UNSET, HOME=None, TMPDIR=tmp_path) == expected
    assert not [path for path in tmp_path.iterdir() if path.name.startswith(("~", "clconv"))]


@pytest.mark.thorough
def test_the_users_own_pyopencl_keeps_its_cache_of_programs(python):
    code = "import clconv, pyopencl, os; clconv.devices(); print(pyopencl._PYOPENCL_NO_CACHE, *os.environ)"
    is_off, *variables = python(code, **UNSET).split()
    assert is_off == "False"
    assert not UNSET.keys() & set(variables)
