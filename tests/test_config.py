"""Reading a comparison's YAML."""

import os
import re
import subprocess
import sys

import pytest
from test_doa import MODEL, ROOT
from test_mishaps import ALIASES

from simulagents import InputError
from simulagents.experiments.config import read_config
from simulagents.models import read_model
from simulagents.stages import resolve_stages


def test_yaml_is_read_as_people_mean_it(tmp_path):
    text = "test_sets:\n  a: {path: x, source_lang: no}\nsystems:\n"
    text += "  A: &a {tta: em-tok, tta_lr: 1e-3}\n  2024: {<<: *a, beams: 2}\n"
    (path := tmp_path / "config.yaml").write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")
    _, run = read_config(path).runs
    assert (run.system, run.options.source_lang, run.options.tta_lr, run.options.beams) == ("2024", "no", 0.001, 2)
    for bad, message in [
        (text + "  A: {}\n", "A is given twice"),
        ("!!python/name:os.system", "not valid"),
        ("#" * 2**21, "larger"),
    ]:
        path.write_text(bad)
        with pytest.raises(InputError, match=message):
            read_config(path)


@pytest.mark.parametrize(
    "setting",
    [
        "systems: {A: {beams: [%s]}}",
        "systems: {A: {model: [%s]}}",
        "systems: {A: {test_sets: [%s]}}",
        "systems: {A: {latency_target_ms: [%s]}}",
        "systems: {A: {logs: {a: [%s]}}}",
        "systems: {A: {}}\nbaseline: [%s]",
        "systems: [%s]",
    ],
)
def test_a_list_that_aliases_make_huge_is_refused_unread(tmp_path, setting):
    (path := tmp_path / "config.yaml").write_text("test_sets: {a: {path: x, source_lang: en}}\n" + setting % ALIASES)
    with pytest.raises(InputError, match=r"must be .* not a list$"):
        read_config(path)


def test_labels_of_an_agents_runs_hide_the_users_folders(tmp_path):
    text = "test_sets: {a: {path: x, source_lang: en}}\nsystems:\n"
    text += "  A: {agent: a.B, flags: {weights: [[/home/me/a.pt, /home/me/b.pt], /home/me/c.pt, key=/home/me/d.pt]}}"
    (path := tmp_path / "config.yaml").write_text(text)
    runs = read_config(path).to_run
    assert [run.label for run in runs] == ["weights=['a.pt', 'b.pt']", "weights=c.pt", "weights=key=d.pt"]
    assert runs[0].agent.arguments == ["--weights", "/home/me/a.pt", "/home/me/b.pt"]


def test_a_missing_config_is_called_that(tmp_path):
    with pytest.raises(InputError, match=r"^no such file"):
        read_config(tmp_path / "absent.yaml")


def test_a_config_error_comes_without_torch(tmp_path):
    (tmp_path / "config.yaml").write_text("sistems: {}")
    program = "import sys; sys.modules['torch'] = None; from simulagents.cli import main; main()"
    command = [sys.executable, "-c", program, "compare", "config.yaml", "--output", "out"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.stderr == "simulagents: error: config.yaml: unknown key sistems; the nearest is systems\n"


@pytest.mark.parametrize("path", sorted((ROOT / "eval_configs").iterdir()), ids=lambda path: path.name)
def test_every_bundled_config_resolves(path, stand_ins, monkeypatch):
    monkeypatch.setattr("simulagents.stages.read_model", stand_ins)
    for name in re.findall(r"\$\{(\w+)\}", path.read_text(encoding="utf-8")):
        monkeypatch.setenv(name, os.devnull)
    runs = read_config(path).runs
    assert len(runs) >= 6
    for run in runs:
        resolve_stages(stand_ins(run.options.model), run.options)


def test_shared_options_of_a_translator_pass_over_a_system_that_has_none(tmp_path):
    (tmp_path / "config.yaml").write_text(
        "test_sets: {set: {path: x, source_lang: en, target_lang: de}}\n"
        "options: {translator_cutoff_words: [2, 4], show_tail: false}\n"
        "systems: {Direct: {}, Cascade: {translator: some/name}}\n"
    )
    runs = read_config(tmp_path / "config.yaml").runs
    assert [(run.options.values.get("translator_cutoff_words"), run.options.show_tail) for run in runs] == [
        (None, None),
        (2, False),
        (4, False),
    ]


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """For each published name, a small checkpoint of its family."""
    from tiny_checkpoints import save_checkpoint
    from tiny_translators import save_translator

    families = {"Phi-4": "phi4", "Qwen3-Omni": "qwen3_omni", "seamless": "seamless", "canary": "canary"}
    models = {
        key: read_model(str(save_checkpoint(name, tmp_path_factory.mktemp(name)))) for key, name in families.items()
    }
    models |= {"whisper": read_model("openai/whisper-tiny"), "tiny-speech-llm": read_model(str(MODEL))}
    models["Qwen3-4B"] = read_model(str(save_translator("qwen3", tmp_path_factory.mktemp("qwen3"))))
    models["Phi-4"].config.update({"num_hidden_layers": 32, "num_attention_heads": 24})
    return lambda name: next(model for key, model in models.items() if key in name)
