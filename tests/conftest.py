import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import simulagents
from simulagents.audio.decoding import read_whole
from simulagents.files import SAMPLE

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def blank_figures(monkeypatch):
    """Drawing is most of a small comparison's time. The tests of figures override this."""
    monkeypatch.setattr("simulagents.report.save_figure", lambda *arguments: arguments[-1].touch())


@pytest.fixture
def no_gradients():
    with torch.inference_mode():
        yield


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the recordings in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """A folder into which the package is built and installed."""
    source, site = (tmp_path_factory.mktemp("wheel") / name for name in ("source", "site"))
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "runs", "out")
    shutil.copytree(Path(__file__).parents[1], source, ignore=ignored)
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", "--no-deps", "--target", site, source], check=True)
    return site


@pytest.fixture(scope="session")
def tiny():
    return simulagents.load_model("openai/whisper-tiny")


@pytest.fixture(scope="session")
def sample():
    """The bundled 20 s of Spanish."""
    return read_whole(SAMPLE / "sample.ogg")
