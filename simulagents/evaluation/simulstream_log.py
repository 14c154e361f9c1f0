"""simulstream's log, which has a line for each chunk, as SimulEval's, which has one for each recording."""

from collections.abc import Callable, Iterable
from typing import Any

from simulagents.text.vocabulary import byte_level_bytes
from simulagents.text.words import is_mostly_unspaced, spaced_units


def is_simulstream_line(line: Any) -> bool:
    return isinstance(line, dict) and not line.keys().isdisjoint({"model_loading_time", "metadata", "generated_tokens"})


def recordings_of(lines: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    talks: list[tuple[str, list[dict[str, Any]]]] = []
    by_client = {}  # a server uses an id again once its client has left
    for line in lines:
        if "metadata" in line:
            talks.append((line["metadata"]["wav_name"], []))
            by_client[line["id"]] = talks[-1][1]
        elif "id" in line:
            by_client[line["id"]].append(line)
    return [_recording(name, chunks) for name, chunks in talks]


def _recording(name: str, chunks: list[dict[str, Any]]) -> dict[str, Any]:
    times = [(round(1000 * chunk["total_audio_processed"], 4), 1000 * chunk["computation_time"]) for chunk in chunks]
    spelt, by_character = _spelling("".join(token for chunk in chunks for token in chunk["generated_tokens"]))
    tokens: list[bytes] = []
    changed: list[float] = []  # when each token came, or the rest of its word was last taken back
    for chunk, (now, _) in zip(chunks, times, strict=True):
        if deleted := len(chunk["deleted_tokens"]):
            within_word = not (by_character or tokens[-deleted].startswith(b" "))
            del tokens[-deleted:], changed[-deleted:]
            if within_word and changed:
                changed[-1] = now
        tokens += map(spelt, chunk["generated_tokens"])
        changed += [now] * len(chunk["generated_tokens"])
    units, delays = _timed_units(tokens, changed, by_character)
    return {
        "source": name,
        "prediction": ("" if by_character else " ").join(units),
        "delays": delays,
        "source_length": times[-1][0] if times else 0,
        "chunk_times": times if any(compute for _, compute in times) else None,
        "compute_ms": sum(compute for _, compute in times),
    }


def _spelling(all_tokens: str) -> tuple[Callable[[str], bytes], bool]:
    """The log does not name its tokenizer. Returns what a token stands for, and whether the text is unspaced."""
    as_bytes = byte_level_bytes(all_tokens)
    # Ġ is a space in byte-level tokens, but a letter in Maltese, whose bytes would not be UTF-8.
    if all_tokens.count("Ġ") > as_bytes.decode(errors="replace").count("\ufffd"):
        return byte_level_bytes, is_mostly_unspaced(as_bytes.decode(errors="ignore"))
    by_character = is_mostly_unspaced(all_tokens)
    space = "" if by_character or "▁" in all_tokens else " "  # without word marks, each token is a word
    return lambda token: (space + token.replace("▁", " ")).encode(), by_character


def _timed_units(tokens: list[bytes], times: list[float], by_character: bool) -> tuple[list[str], list[float]]:
    """Each comes with its last byte."""
    at_byte = [time for token, time in zip(tokens, times, strict=True) for _ in token]
    units, delays, position = [], [], 0
    for unit in spaced_units(b"".join(tokens).decode(errors="surrogateescape"), by_character):
        position += len(unit[0].encode(errors="surrogateescape"))
        units.append(unit[2].encode(errors="replace").decode())
        delays.append(at_byte[position - 1])
    return units, delays
