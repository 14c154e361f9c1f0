"""Scores a model on speech with references. That finds what agreeing with transformers can't, such as a bad prompt."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import simulagents
from simulagents.audio.decoding import read_audio
from simulagents.errors import InputError
from simulagents.files import SAMPLE, read_text
from simulagents.options import Options
from simulagents.text.words import running_text

if TYPE_CHECKING:
    from simulagents.models.family import Family

_SPEECH = {"es": "sample.ogg", "en": "english.ogg"}
_TEXT = {"es": "transcripts.txt", "en": "references.txt", "de": "german.txt"}
_TRANSLATIONS = [("es", "en"), ("en", "de"), ("en", "es")]
_TRANSCRIPTIONS = [("es", "es"), ("en", "en")]
# On the bundled speech whisper-tiny, the weakest real model, clears both; text in the wrong language has under 30.
_LEAST_CHRF = {"translation": 50, "transcript": 75}


class Finding(NamedTuple):
    passed: bool
    text: str


def scored(model: Family, audio: Path, reference: str, options: Options) -> Finding:
    """Offline, and without the recovery that would hide a model's slip into the spoken language."""
    from sacrebleu.metrics import CHRF

    stream = simulagents.Stream(
        model,
        options.replace(**dict.fromkeys(options.model_extra or {}), policy="offline").with_defaults(
            language_contrast=0
        ),
    )
    text = running_text([word for block in read_audio(audio) for word in stream.push(block)] + stream.finish()).strip()
    source, target = stream.options.source_lang, stream.options.target_lang
    least = _LEAST_CHRF[kind := "transcript" if source == target else "translation"]
    chrf = CHRF(lowercase=True).sentence_score(text, [reference]).score
    return Finding(chrf >= least, f"the {source}-{target} {kind} has chrF {chrf:.0f}, and needs {least}: {text[:300]}")


def scored_on_bundled_speech(model: Family, options: Options) -> list[Finding]:
    """One translation and one transcript, as far as the model does them. The pair in `options` goes first."""

    def possible(pairs: list[tuple[str, str]]) -> Iterator[Options]:
        for source, target in sorted(pairs, key=lambda pair: pair != (options.source_lang, options.target_lang)):
            try:
                # A user's prompt is for the user's task.
                model.resolve(task := options.replace(source_lang=source, target_lang=target, prompt=None))
            except InputError:
                continue
            yield task

    tasks = [task for pairs in (_TRANSLATIONS, _TRANSCRIPTIONS) if (task := next(possible(pairs), None))]
    return [
        scored(model, SAMPLE / _SPEECH[str(task.source_lang)], read_text(SAMPLE / _TEXT[str(task.target_lang)]), task)
        for task in tasks
    ] or [Finding(False, "it does no task of the bundled speech; give --audio with --reference")]
