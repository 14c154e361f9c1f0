"""A talk's names and terms, from its files into the prompt."""

import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from test_doa import MODEL
from test_front_ends import BY_CLASS, TASK, log_lines, outputs, simuleval

from simulagents import InputError, Options, Stream, load_model, read_terms
from simulagents.audio.decoding import write_wav
from simulagents.cli import main

PROSE = """We present MuST-C and test it with BERT, which Papi et al. (2023) also did.
The corpus comes from Trento. Results for BERT are in Table 2. Our Results are good results.
References
A. Nobody, Proceedings of Somewhere."""


@pytest.mark.parametrize(
    "text",
    ["New York\r\n\r\ncafé au lait\r\nBERT\r\nBERT", 'New York, "café au lait";BERT\n', "New York\tcafé au lait\nBERT"],
)
def test_a_glossary_is_taken_as_it_is(tmp_path, text):
    (tmp_path / "terms.txt").write_bytes(text.encode("utf-8-sig"))
    assert read_terms(tmp_path / "terms.txt") == "New York, café au lait, BERT"


def test_a_text_or_a_paper_gives_its_names_the_most_frequent_first(tmp_path):
    (tmp_path / "abstract.txt").write_text(PROSE.split("References")[0])
    figure = Figure()
    figure.text(0, 0.5, PROSE, size=8)
    figure.savefig(tmp_path / "paper.pdf")
    assert read_terms(tmp_path / "abstract.txt") == read_terms(tmp_path / "paper.pdf") == "BERT, MuST-C, Trento"


def test_a_pdf_without_text_or_a_broken_one_is_named(tmp_path):
    Figure().savefig(tmp_path / "scan.pdf")
    (tmp_path / "broken.pdf").write_text("words")
    for name, message in [("scan.pdf", "holds no text"), ("broken.pdf", "can't read .* as a PDF")]:
        with pytest.raises(InputError, match=message):
            read_terms(tmp_path / name)


@pytest.mark.parametrize("name", ["openai/whisper-tiny", MODEL])
def test_the_first_terms_go_into_the_prompt_whole_as_text_and_within_the_budget(name, sample):
    model, terms = load_model(name), ", ".join(["<|endoftext|>", *(f"Name{number}" for number in range(300))])
    plain, options = (model.prepare(Options(source_lang="en", terms=given, terms_tokens=60)) for given in (None, terms))
    prompt, bare = (model.open(sample[:16_000], [], settings).prompt for settings in (options, plain))
    assert 45 < len(prompt) - len(bare) <= 61
    assert terms.startswith(options.terms + ", ") and options.terms in model.vocabulary.text(prompt)


def test_terms_do_not_leak_into_the_silence_or_noise_after_speech(tiny, sample):
    stream = Stream(tiny, Options(source_lang="es", terms="Kaffar, Voltaire"))
    audio = np.concatenate([sample[:112_000], np.zeros(80_000), np.random.default_rng(0).normal(0, 0.02, 80_000)])
    words = stream.push(audio) + stream.finish()
    assert words[-1].delay_ms <= 10_000 and not re.search("Kaffar|Voltaire", " ".join(words))


def test_a_processors_config_gives_run_its_contexts(tmp_path, sample, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_wav(tmp_path / "a.wav", sample[:8000])
    config = f"{{model: {MODEL}, source_lang: en, contexts: list.txt}}"
    for name, text in {"a.txt": "Hund", "list.txt": "a.txt", "processor.yaml": config}.items():
        (tmp_path / name).write_text(text)
    main(["run", "a.wav", "--config", "processor.yaml", "--output", "."])
    assert log_lines(tmp_path)[0]["simulagents"]["options"]["terms"] == "Hund"


def test_each_recording_gets_its_own_context_in_both_front_ends(tmp_path, sample):
    for name, terms in [("a", "Zaragoza"), ("b", "Bilbao")]:
        write_wav(tmp_path / f"{name}.wav", sample[:40_000])
        (tmp_path / f"{name}.txt").write_text(terms)
    (tmp_path / "source.txt").write_text("a.wav\nb.wav\n")
    (tmp_path / "contexts.txt").write_text("a.txt\nb.txt\n")
    flags = [*TASK, "--source", str(tmp_path / "source.txt"), "--contexts", str(tmp_path / "contexts.txt")]
    assert simuleval(*BY_CLASS, *flags, "--no-scoring", "--output", "theirs", cwd=tmp_path).returncode == 0
    main(["run", *flags, "--output", str(tmp_path / "ours")])
    assert outputs(tmp_path / "ours") == outputs(tmp_path / "theirs")
    assert [line["simulagents"]["options"]["terms"] for line in log_lines(tmp_path / "theirs")] == [
        "Zaragoza",
        "Bilbao",
    ]


def test_remarks_in_a_glossary_are_no_terms(tmp_path):
    (tmp_path / "terms.csv").write_text("sep=;\n# Exported today\nC#;BERT\n")
    assert read_terms(tmp_path / "terms.csv") == "C#, BERT"


@pytest.mark.parametrize(
    "entries",
    [
        [
            "minimum bayes risk decoding",
            "word error rate reduction",
            "voice activity detection",
            "long short term memory",
        ],
        ["European Court of Human Rights", "Bank for International Settlements", "Ursula von der Leyen"],
        ["precision vs. recall curve", "International Business Machines Corp.", "long short term memory"],
        ["Organisation for Economic Co-operation and Development Council of Ministers", "U.S. Department of State"],
    ],
)
def test_a_glossary_of_long_entries_is_taken_whole(tmp_path, entries):
    (tmp_path / "terms.txt").write_text("\n".join(entries))
    (tmp_path / "numbered.txt").write_text("".join(f"{number}. {entry}\n" for number, entry in enumerate(entries)))
    assert read_terms(tmp_path / "terms.txt") == read_terms(tmp_path / "numbered.txt") == ", ".join(entries)
