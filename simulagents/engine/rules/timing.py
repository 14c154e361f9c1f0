"""Rules on when a word is written."""

from typing import Any

from simulagents.audio import SAMPLES_PER_MS
from simulagents.engine.decision import Decision
from simulagents.text.words import ends_sentence, ends_with_number, is_punctuation

type Changes = dict[str, Any] | None

_MARK_AFTER_WORD = 200 * SAMPLES_PER_MS


def _is_mark(step: Decision, token: int) -> bool:
    return is_punctuation(step.vocabulary.pieces[token])


def time_marks_by_their_words(step: Decision) -> Changes:
    """Punctuation is not spoken, and attends to whatever comes next. That would hold its word through a pause."""
    peaks = list(step.peaks)
    for index, token in enumerate(step.tokens):
        if index and _is_mark(step, token):
            peaks[index] = min(peaks[index - 1] + _MARK_AFTER_WORD, step.history.end - 1)
    return {"peaks": peaks, "due": peaks[step.known :]}


def wait_out_silence(step: Decision) -> Changes:
    """A word that attends to a silence is a guess at the speech after it, and has to wait for that."""
    if step.flush:
        return None
    pairs = zip(step.hypothesis.tokens, step.due, strict=True)
    return {"due": [time if _is_mark(step, token) else step.history.next_speech(time) for token, time in pairs]}


def hold_first_words(step: Decision) -> Changes:
    """The first word fixes the structure of a translated sentence, so it waits longer, while speech goes on."""
    if step.flush or not (wait := (step.options.sentence_wait_ms or 0) * SAMPLES_PER_MS):
        return None
    due, tokens = list(step.due), step.tokens
    for new, index in enumerate(range(step.known, len(tokens))):
        is_first = index == 0 or ends_sentence(step.vocabulary.text(tokens[max(index - 3, 0) : index]))
        if is_first and not _is_mark(step, tokens[index]):
            due[new] = max(due[new], min(due[new] + wait, step.history.speech_end))
    return {"due": due}


def count_from_the_last_word(step: Decision) -> Changes:
    """Wait-k counts source words from the start of the recording, so over a long talk its lag drifts.

    Here they are counted from the latest peak of the written text, and silence within the speech does not count.
    """
    if step.flush or not step.options.word_ms:
        return None
    history = step.history
    anchor = max(step.peaks[: step.known], default=history.start)
    unwritten = history.speech_after(anchor) + history.end - max(history.speech_end, anchor)
    return {"unwritten_ms": unwritten / SAMPLES_PER_MS, "continues": bool(step.known)}


def write_the_older_half(step: Decision) -> Changes:
    """The words of a crowded window's older half are written against the policy, since their audio is leaving."""
    if not step.crowded:
        return None
    middle = step.history.end - step.max_kept // 2
    return {"count": max(step.count, sum(peak < middle for peak in step.peaks[step.known :]))}


def ignore_later_tokens(step: Decision) -> Changes:
    """Only the peaks up to the first withheld token may place the cut, since the search may not have got further."""
    return {"peaks": step.peaks[: step.known + step.count + 1]} if step.stops_early else None


def trust_the_next_token(step: Decision) -> Changes:
    """A word is complete if the next token starts another, even if that token is withheld."""
    return {"word_ends": [end for end in step.borders() if end <= step.count]}


def hold_number(step: Decision) -> Changes:
    """Models settle the digits of a number only when they have heard all of it, so it waits for the next word."""
    unconfirmed = step.word_ends and step.word_ends[-1] == step.count and not (step.closed or step.crowded)
    if unconfirmed and ends_with_number(step.vocabulary.text(step.tokens[: step.written])):
        return {"word_ends": step.word_ends[:-1]}
    return None
