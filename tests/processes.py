"""A new Python process, without the six seconds that it takes to import torch and transformers."""

import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path
from subprocess import CompletedProcess

# Neither our package nor SimulEval is among them, so each process imports and patches those as a user's would.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["torch", "transformers.modeling_utils", "transformers.processing_utils", "pandas"])


def python(*arguments, cwd=None):
    """As `subprocess.run([sys.executable, *arguments], capture_output=True, text=True)`, for -m or -c."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        process = _context.Process(target=_run, args=(list(map(str, arguments)), cwd or Path.cwd(), outputs))
        process.start()
        process.join()
        return CompletedProcess(arguments, process.exitcode, *(file.read_text("utf-8") for file in outputs))


def _run(arguments, cwd, outputs):
    os.chdir(cwd)
    for descriptor, file in enumerate(outputs, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), descriptor)
    kind, program, *rest = arguments
    sys.argv = [kind, *rest]
    if kind == "-m":
        runpy.run_module(program, run_name="__main__")
    else:
        exec(program, {"__name__": "__main__"})
