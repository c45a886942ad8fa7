"""The package, installed away from the checkout. Its dependencies are those that the tests run with."""

import os
import re
import subprocess
import sys

import pytest

from tests.support import BRIEFLY, HAS_METADRIVE, ROOT, command, metrics

CONF = "ppg_metadrive" if HAS_METADRIVE else "ppg_cartpole"


def pip(action, *arguments):
    offline = "--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"
    subprocess.run([sys.executable, "-m", "pip", action, *offline, *arguments], check=True)


@pytest.fixture(params=["wheel", "git"])
def source(request, tmp_path):
    if request.param == "wheel":
        pip("wheel", "--wheel-dir", tmp_path, ROOT)
        return next(tmp_path.glob("phasedrive-*.whl"))
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    return f"git+{ROOT.as_uri()}"


def test_the_main_command_runs(source, tmp_path):
    pip("install", "--target", tmp_path / "site", source)
    # --target does not hide the checkout's own editable install, so make sure which one answers.
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    where = subprocess.check_output([sys.executable, "-c", "import framework; print(framework)"], **outside)
    assert str(tmp_path / "site") in where.decode()

    gin_params = *BRIEFLY, "create_environment.num_parallel_environments = 1"
    subprocess.run(
        command("train", "--conf", f"confs/{CONF}.gin", gin_params=gin_params), check=True, **outside
    )
    (root_dir,) = (tmp_path / "runs").iterdir()
    assert metrics(root_dir)[-1]["env_steps"] == 16


def test_each_lower_bound_is_a_version_that_is_tested():
    pins = dict(re.findall(r"(.+)==(.+)", (ROOT / "constraints.txt").read_text()))
    bounds = re.findall(r'"([\w-]+)(?:\[\w+\])?>=([\d.]+)"', (ROOT / "pyproject.toml").read_text())
    assert (
        len(bounds) > 20
        and [name for name, low in bounds if not f"{pins[name]}.".startswith(f"{low}.")] == []
    )
