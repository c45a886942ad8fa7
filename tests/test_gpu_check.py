"""The command that checks a GPU, and the kit that it runs from."""

import json
import re
import sys
import tarfile
import time

import pytest

from benchmarks.gpu import __main__ as check
from benchmarks.gpu import pack
from framework.core.errors import RunError, UserError
from tests.support import ROOT

KIT_BYTES = 28 * 2**20  # docs/scale.md has the measured size
# It notes its arguments, and does as the file named after the module says.
FAKE_PYTHON = """#!{python}
import json, os, pathlib, sys
name = sys.argv[3].rpartition(".")[2]
folder = pathlib.Path(__file__).parent
call = [name, sys.argv[4:], os.environ["XDG_CACHE_HOME"], os.environ["PYTHONPATH"]]
with open(folder / "calls", "a") as calls:
    print(json.dumps(call), file=calls)
sys.exit((folder / f"{{name}}-fails").exists())
"""


@pytest.fixture
def kit(tmp_path, monkeypatch):
    (tmp_path / "map").write_bytes(b"lanes")
    with tarfile.open(tmp_path / "kit.tar.xz", "w:xz") as archive:
        archive.add(tmp_path / "map", "cache/map")
    monkeypatch.setattr(check, "KIT", tmp_path / "kit.tar.xz")
    return check.KIT


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_the_checkout_leaves_room_for_the_kit():
    assert pack.checkout_bytes() > (ROOT / "docs/twin.gif").stat().st_size
    pack.check_size(pack.checkout_bytes(), KIT_BYTES)


def test_too_much_to_copy_is_refused():
    with pytest.raises(UserError, match=r"checkout has 35.0 MiB and the kit 25.0 MiB.*under 60 MiB"):
        pack.check_size(35 * 2**20, 25 * 2**20)


def test_it_runs_every_file_that_has_a_cuda_test():
    uses_cuda = re.compile(r"^def test\w+\(.*\baccelerator\b|cuda\.is_available\(\)", re.M)
    files = {path for path in ROOT.glob("tests/**/test_*.py") if uses_cuda.search(path.read_text())}
    assert files == {ROOT / name for name in check.TEST_FILES}


def test_it_trains_despite_a_failed_check_and_then_repeats_only_that(tmp_path, kit, monkeypatch):
    (python := tmp_path / "python").write_text(FAKE_PYTHON.format(python=sys.executable))
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setattr(sys, "argv", ["gpu", "--rehearse", f"--root_dir={tmp_path}", "--gin_param=A.b = 1"])
    (tmp_path / "pytest-fails").touch()
    with pytest.raises(RunError, match=r"^tests failed: see .*tests.log"):
        check.main()
    (tmp_path / "pytest-fails").unlink()
    check.main()
    monkeypatch.setattr(check, "describe_machine", lambda is_rehearsal: "another card")
    check.main()

    calls = [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]
    assert [name for name, *_ in calls] == [
        *(whole := ["pytest", "learner", "train"]),
        "pytest",
        "train",
        *whole,
    ]
    _, arguments, cache, python_path = calls[-1]
    assert arguments[1:] == [f"--root_dir={tmp_path}/rehearsal/ppg_metadrive_twin", "--gin_param=A.b = 1"]
    assert cache == f"{tmp_path}/rehearsal/kit/cache" and f"{tmp_path}/rehearsal/kit/packages" in python_path
    assert (tmp_path / "rehearsal/kit/cache/map").read_bytes() == b"lanes"


def test_at_the_time_limit_a_step_may_save_and_its_children_end(tmp_path):
    script = "import signal, sys, time; signal.signal(15, lambda *_: (print('saved'), sys.exit(143))); "
    script += "import os; os.fork(); time.sleep(120); print('the child lived on')"
    assert check.run_until(time.monotonic() + 3, ["-S", "-c", script], {}, tmp_path / "log") is None
    assert (tmp_path / "log").read_text() == "saved\n"


def test_a_kit_that_is_cut_short_or_missing_is_named(tmp_path, kit):
    kit.write_bytes(kit.read_bytes()[:100])
    with pytest.raises(UserError, match=r"kit.tar.xz is damaged.*Copy it again"):
        check.unpack_kit(tmp_path / "out")
    kit.unlink()
    with pytest.raises(UserError, match=r"is missing. Make it with python -m benchmarks.gpu.pack"):
        check.unpack_kit(tmp_path / "out")


def test_without_a_gpu_it_does_not_pass_for_one(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(UserError, match=r"torch sees no GPU.*--rehearse"):
        check.describe_machine(is_rehearsal=False)
