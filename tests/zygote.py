"""Runs a command line in a fork of a process that has imported torch, which saves seconds on each.

Only libraries are imported beforehand. The command imports all of the product itself, as in a new process.
"""

import atexit
import functools
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path


def run_module(line, cwd):
    """Do as `subprocess.run(line, cwd=cwd, capture_output=True, text=True)` for a `python -m` line."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("out", "err")]
        order = line[2:], str(cwd), dict(os.environ), list(map(str, outputs))
        print(json.dumps(order), file=_server().stdin, flush=True)
        status = int(_server().stdout.readline())
        return subprocess.CompletedProcess(line, status, *(each.read_text() for each in outputs))


@functools.cache
def _server():
    server = subprocess.Popen(
        [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    atexit.register(server.communicate)  # it ends with its input
    return server


def _serve():
    """Return only in a child, with its order."""
    import gc, gymnasium, scipy.special, torch._dynamo, torch.utils.tensorboard  # noqa: E401, F401, I001

    gc.freeze()  # or each child would walk them all as it exits
    for order in sys.stdin:
        if not (child := os.fork()):
            return json.loads(order)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


if __name__ == "__main__":
    sys.argv, cwd, environ, outputs = _serve()
    signal.alarm(600)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environ)
    sys.path[:0] = [cwd, *filter(None, environ.get("PYTHONPATH", "").split(os.pathsep))]
    for descriptor, path in enumerate([os.devnull, *outputs]):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
    sys.modules["numpy"].random.seed()
    sys.modules["torch"].seed()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
