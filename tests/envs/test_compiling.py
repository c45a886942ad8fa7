"""Whatever happens to the cache of compiled code costs only time."""

import runpy

import pytest

from envs import compiling

SOURCE = """from envs.compiling import cached_compiler

@cached_compiler()
def double(x):
    return 2 * x
"""


@pytest.fixture
def compile_anew(tmp_path, monkeypatch):
    """Return a function that compiles as a new process would, and returns whether the cache served."""
    (source := tmp_path / "source/kernels.py").parent.mkdir()
    source.write_text(SOURCE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def compile_anew():
        double = runpy.run_path(str(source), run_name="kernels")["double"]
        assert double(21) == 42
        return bool(double.stats.cache_hits)

    return compile_anew


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_file_is_rebuilt(tmp_path, compile_anew, pattern):
    assert not compile_anew()
    (file,) = tmp_path.rglob(pattern)
    content = file.read_bytes()
    file.write_bytes(content[:100] + bytes(len(content) - 110) + content[-10:])
    assert not compile_anew() and compile_anew()


def test_without_a_usable_folder_nothing_is_kept_beside_the_source(tmp_path, compile_anew):
    (tmp_path / "cache").write_text("a file")
    assert not compile_anew() and not list(tmp_path.rglob("*.nb?"))


def test_a_full_disk_is_passed_over(compile_anew, monkeypatch):
    def fail(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(compiling.caching.IndexDataCacheFile, "save", fail)
    assert not compile_anew() and not compile_anew()
