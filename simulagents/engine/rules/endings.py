"""Rules on whether the model's text is sound, and whether it has really ended."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from simulagents.audio import SAMPLE_RATE, SAMPLES_PER_MS
from simulagents.engine.contrast import stays_in_source
from simulagents.engine.decision import Decision
from simulagents.engine.loops import words_before_rereading
from simulagents.engine.rules.timing import Changes
from simulagents.engine.search import Hypothesis
from simulagents.text.words import ends_sentence, ends_with_number

PAUSE = 2 * SAMPLE_RATE  # after this much silence the utterance is over
_SHORTEST_PAUSE = 150 * SAMPLES_PER_MS
_STALL = 3 * SAMPLE_RATE  # a model that ends its text with this much speech left has stopped listening
LAST_WORD = 1200 * SAMPLES_PER_MS  # speech after the last peak that may still belong to the last word
_SKIPPED_AFTER_LOOP = SAMPLE_RATE
_TOKENS_OF_A_WORD = 4


def notice_crowding(step: Decision) -> Changes:
    """Audio is about to leave the window before its words are written."""
    history = step.history
    return {"crowded": not step.flush and history.end - max(history.peaks, default=history.start) > step.max_kept}


def leave_the_spoken_language(step: Decision) -> Changes:
    """A translation that stays in the spoken language is searched again, steered away from the transcript."""
    options, text = step.options, step.vocabulary.text
    source, target = str(options.source_lang), str(options.target_lang)
    if not (step.contrasted and options.language_contrast and source != target):
        return None
    stays = stays_in_source(text(step.history.tokens), text(step.hypothesis.tokens), source, target)
    return {"hypothesis": step.contrasted()} if stays else None


def drop_phantom(step: Decision) -> Changes:
    """The voice detector can take a chord or a cough for a word, and the model then writes its text for silence."""
    is_all_it_hears = step.options.skip_silence and not step.known and step.hypothesis.ending == "end"
    if is_all_it_hears and step.vocabulary.text(step.hypothesis.tokens) == step.vocabulary.phantom:
        return {"hypothesis": Hypothesis([], [], "end")}
    return None


def end_before_rereading(step: Decision) -> Changes:
    """A model that says the same again for the same speech has no more to say."""
    tokens = step.tokens[: step.known + step.count]
    borders = step.vocabulary.borders(tokens, ended=True)
    words = [step.vocabulary.text(tokens[start:end]) for start, end in pairwise(borders)]
    written = sum(border < step.known for border in borders[:-1])
    # Once the speaker has said them again, the written words may attend to either place.
    peaks = [*step.history.peaks, *step.peaks[step.known :]]
    fresh = words_before_rereading(words, [peaks[start] for start in borders[:-1]], written)
    if fresh == len(words) or (count := borders[fresh] - step.known) >= step.count:
        return None
    hypothesis = replace(step.hypothesis, tokens=step.hypothesis.tokens[:count], ending="end")
    return {"hypothesis": hypothesis, "count": count, "peaks": step.peaks[: step.known + count]}


def close_loop(step: Decision) -> Changes:
    """The search has cut a loop back to the rounds that were spoken. They are written, and the text starts afresh."""
    return {"closed": True, "afresh": True} if step.ending == "loop" else None


def skip_past_loop(step: Decision) -> Changes:
    """The same audio and context would give the same loop."""
    if step.ending != "loop":
        return None
    until = min(step.until + _SKIPPED_AFTER_LOOP, step.history.end)
    return {"until": until, "forgets": True, "again": step.flush and step.history.speech_after(until) > _STALL}


def are_stuck(peaks: Sequence[int]) -> bool:
    """Whether most are at one place, and more than the pieces of one word would be."""
    return max(Counter(peaks).values(), default=0) > max(len(peaks) // 2, _TOKENS_OF_A_WORD)


def _afresh(step: Decision) -> dict[str, Any]:
    """The written words may by now attend to later speech, as when it repeats them. That is still to be written."""
    peaks = [*map(min, step.history.peaks, step.peaks, strict=False), *step.peaks[step.known :]]
    return {"closed": True, "afresh": True, "again": True, "peaks": peaks}


def restart_after_stall(step: Decision) -> Changes:
    """A model that ends its text with much speech left starts afresh on that speech."""
    # Stuck peaks don't tell how far the text has got, and starting afresh would repeat it.
    if step.ending != "end" or not step.peaks or are_stuck(step.peaks):
        return None
    # One token of digits can stand for seconds of speech.
    is_strict = step.flush and not ends_with_number(step.vocabulary.text(step.tokens))
    return _afresh(step) if step.history.speech_after(step.reached) > (LAST_WORD if is_strict else _STALL) else None


def restart_when_lost(step: Decision) -> Changes:
    """A model that has lost its place attends to the newest audio at each step, so its next word is never due."""
    history, horizon, withheld = step.history, step.horizon, step.due[step.count : len(step.hypothesis.tokens)]
    if not (withheld and step.known) or withheld[0] < horizon or are_stuck(history.peaks):
        return None
    reached = max(history.peaks)
    unwritten = history.speech_after(reached) - history.speech_after(max(horizon, reached))
    if unwritten <= _STALL or any(border <= step.count for border in step.borders()):
        return None
    nothing = replace(step.hypothesis, tokens=[], ending="end")
    return _afresh(replace(step, peaks=step.peaks[: step.known])) | {"hypothesis": nothing, "count": 0}


def close_at_a_pause(step: Decision) -> Changes:
    """Models end their text wherever the audio is cut off, even within a word. A pause makes the end believable."""
    if step.ending != "end" or step.flush:
        return None
    history, text = step.history, step.vocabulary.text(step.tokens)
    silence = history.end - step.reached - history.speech_after(step.reached)
    needed = _SHORTEST_PAUSE if ends_sentence(text) and not ends_with_number(text) else PAUSE
    return {"closed": True} if silence >= needed else None
