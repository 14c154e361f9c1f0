"""Rules on what leaves the window."""

from simulagents.audio import SAMPLE_RATE, SAMPLES_PER_MS
from simulagents.engine.decision import Decision
from simulagents.engine.history import quietest_point, words_to_last_end
from simulagents.engine.rules.timing import Changes
from simulagents.text.words import ends_clause, ends_sentence

_LONGEST_TAIL = SAMPLE_RATE


def cut_at_sentences(step: Decision) -> Changes:
    """Unlike the authors' history: not at "Dr.", a colon or a semicolon, and as soon as the sentence is written."""
    if step.options.text_history != "punctuation":
        return None
    return {"dropped_words": words_to_last_end(step.words, step.options.history_length or 0, ends_sentence)}


def cut_transcripts_at_clauses(step: Decision) -> Changes:
    """A transcript follows the order of the speech, so with some words kept it can also be cut at a comma."""
    options = step.options
    if (
        options.text_history != "punctuation"
        or options.source_lang != options.target_lang
        or not options.history_length
    ):
        return None
    return {"dropped_words": words_to_last_end(step.words, options.history_length, ends_clause)}


def keep_short_windows(step: Decision) -> Changes:
    """What has been computed for a window can be reused only while its start stays."""
    slack = min((step.options.history_slack_ms or 0) * SAMPLES_PER_MS, step.max_kept)
    is_short = len(step.history.audio) < slack and step.written <= step.options.max_history_tokens
    return {"dropped_words": 0} if is_short else None


def cut_where_it_is_quiet(step: Decision) -> Changes:
    """A peak lies inside its word, and the rest of a word that is left in the window makes a model invent text."""
    history, (earliest, latest) = step.history, step.gap
    if step.dropped_tokens == len(step.peaks):  # no text follows, so the cut goes where the last word ends
        tail = history.voiced[step.reached - history.start :][:_LONGEST_TAIL]
        if not tail.all():
            return {"until": step.reached + int(tail.argmin())}
    return {"until": earliest + quietest_point(history.audio[earliest - history.start : latest - history.start])}


def drop_leading_space(step: Decision) -> Changes:
    """A speech LLM never starts its text with a space, so the kept text should not."""
    kept = step.tokens[step.dropped_tokens :] if step.dropped_tokens and not step.forgets else []
    return {"opener": step.vocabulary.openers.get(kept[0])} if kept else None
