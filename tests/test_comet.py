"""Real unbabel-comet in its own environment, on a small checkpoint. `make test-comet` installs and runs it."""

import json
import pickle
import shutil
import subprocess
from pathlib import Path

import pytest
import submitit
from comparisons import results, write_config
from test_doa import FLAGS, make_talks
from test_front_ends import simuleval, simuleval_scores

from simulagents.cli import main
from simulagents.cli.demo import SAMPLE
from simulagents.environments import COMET
from simulagents.evaluation import comet

# A random estimator on a small pretrained encoder, laid out as the published checkpoints are.
BUILD = """
import sys, pathlib, torch, yaml, pytorch_lightning as pl
from comet.models import RegressionMetric
folder = pathlib.Path(sys.argv[1])
torch.manual_seed(0)
settings = dict(encoder_model="BERT", pretrained_model="sentence-transformers/all-MiniLM-L6-v2", hidden_sizes=[8])
model = RegressionMetric(**settings)
trainer = pl.Trainer(logger=False, accelerator="cpu")
trainer.strategy.connect(model)
trainer.save_checkpoint(folder / "checkpoints" / "model.ckpt")
(folder / "hparams.yaml").write_text(yaml.safe_dump({**settings, "class_identifier": "regression_metric"}))
"""
DIRECTLY = """
import sys, json, comet
model = comet.load_from_checkpoint(sys.argv[1] + "/checkpoints/model.ckpt")
print(model.predict(json.load(sys.stdin), gpus=0, progress_bar=False, num_workers=0).system_score)
"""


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    COMET.require()
    folder = tmp_path_factory.mktemp("comet")
    subprocess.run([COMET.python, "-c", BUILD, folder], check=True)
    return folder


def sample_log(folder):
    words = (SAMPLE / "references.txt").read_text(encoding="utf-8").replace("the", "a").split()
    line = {"source": ["sample.ogg"], "prediction": " ".join(words), "delays": [9000] * len(words)}
    (folder / "instances.log").write_text(json.dumps(line))
    files = {"--segments": "segments.yaml", "--references": "references.txt", "--transcripts": "transcripts.txt"}
    return [
        "score",
        str(folder),
        "--json",
        *(str(part) for flag, name in files.items() for part in (flag, SAMPLE / name)),
    ]


@pytest.mark.comet
def test_score_equals_comet_called_directly(checkpoint, tmp_path, capsys):
    main([*sample_log(tmp_path), "--comet", str(checkpoint)])
    sources, references = (
        (SAMPLE / name).read_text(encoding="utf-8").splitlines() for name in ("transcripts.txt", "references.txt")
    )
    triples = [
        {"src": src, "mt": ref.replace("the", "a"), "ref": ref} for src, ref in zip(sources, references, strict=True)
    ]
    expected = subprocess.check_output([COMET.python, "-c", DIRECTLY, checkpoint], input=json.dumps(triples), text=True)
    assert json.loads(capsys.readouterr().out)["comet"] == pytest.approx(float(expected.split()[-1]), abs=1e-6)


@pytest.mark.comet
def test_compare_and_simuleval_agree_and_compare_scores_a_segment_once(checkpoint, tmp_path, monkeypatch):
    talks = make_talks(tmp_path / "talks", seed=3, talks=1, sentences=4)
    main(command := write_config(tmp_path, talks, {"DOA": {}}, comet=str(checkpoint)))
    monkeypatch.setattr(comet, "_predict", None)
    main(command)
    files = [part for name in ("source", "references", "transcripts") for part in (f"--{name}", talks / f"{name}.txt")]
    flags = [*FLAGS, *files, "--segments", talks / "segments.yaml", "--comet", checkpoint, "--output", "."]
    result = simuleval("--agent-class", "simulagents.agents.DOAAgent", *flags, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert simuleval_scores(tmp_path)["COMET"] == pytest.approx(float(results(tmp_path)[0]["comet"]), abs=6e-4)


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.comet
def test_code_in_a_checkpoint_is_not_run(checkpoint, tmp_path):
    copy = shutil.copytree(checkpoint, tmp_path / "copy")
    (copy / "checkpoints" / "model.ckpt").write_bytes(pickle.dumps(Toucher(tmp_path / "ran"), protocol=2))
    with pytest.raises(SystemExit, match="COMET could not score"):
        main([*sample_log(tmp_path), "--comet", str(copy)])
    assert not (tmp_path / "ran").exists()


def test_without_its_environment_the_message_names_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMULAGENTS_COMET", str(tmp_path))
    with pytest.raises(SystemExit, match="simulagents install-comet"):
        main([*sample_log(tmp_path), "--comet", comet.DEFAULT_MODEL])


def test_a_checkpoint_that_cannot_be_had_stops_a_comparison_before_it_starts(tmp_path, monkeypatch):
    def gated(*_):
        raise OSError("403 Forbidden")

    monkeypatch.setattr(type(COMET), "is_installed", True)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", gated)
    with pytest.raises(SystemExit, match=r"can't get COMET's model Unbabel/XCOMET-XL.*gated"):
        main(write_config(tmp_path, tmp_path, {"DOA": {}}, comet="Unbabel/XCOMET-XL"))
    assert not (tmp_path / "out").exists()


@pytest.mark.comet
def test_with_slurm_a_job_scores_and_says_on_what(checkpoint, tmp_path, monkeypatch):
    class Cluster(submitit.LocalExecutor):
        def update_parameters(self, **parameters):
            super().update_parameters(timeout_min=10)

    monkeypatch.setattr(submitit, "SlurmExecutor", Cluster)
    monkeypatch.setattr(comet, "_predict", None)  # in this process
    talks = make_talks(tmp_path / "talks", seed=3, talks=1, sentences=4)
    main([*write_config(tmp_path, talks, {"DOA": {}}, comet=str(checkpoint)), "--slurm", "1"])
    assert (
        results(tmp_path)[0]["comet"] and str(checkpoint.parent) not in (tmp_path / "out" / "results.tsv").read_text()
    )
    assert any("COMET scores 4 segments on the" in log.read_text() for log in tmp_path.glob("out/workers/*.err"))
