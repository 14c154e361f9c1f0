"""simulstream's log, which has a line for each chunk, as SimulEval's, which has one for each recording."""

import re
from collections.abc import Iterable
from typing import Any

from simulagents.text import byte_level_bytes, is_mostly_unspaced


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
    everything = "".join(token for chunk in chunks for token in chunk["generated_tokens"])
    # Ġ is a space in byte-level tokens, but a letter in Maltese, whose bytes would not be UTF-8.
    byte_level = everything.count("Ġ") > byte_level_bytes(everything).decode(errors="replace").count("\ufffd")
    by_character = is_mostly_unspaced(
        byte_level_bytes(everything).decode(errors="ignore") if byte_level else everything
    )
    whole_words = not (by_character or "▁" in everything)

    def spelt(token: str) -> bytes:
        return byte_level_bytes(token) if byte_level else (" " * whole_words + token.replace("▁", " ")).encode()

    tokens: list[bytes] = []
    changed: list[float] = []  # when each token came, or the rest of its word was last taken back
    for chunk, (now, _) in zip(chunks, times, strict=True):
        if deleted := len(chunk["deleted_tokens"]):
            within_word = not (by_character or tokens[-deleted].startswith(b" "))
            del tokens[-deleted:], changed[-deleted:]
            changed[-1:] = [now] if within_word and changed else changed[-1:]
        tokens += map(spelt, chunk["generated_tokens"])
        changed += [now] * len(chunk["generated_tokens"])

    text = b"".join(tokens).decode(errors="surrogateescape")
    at_byte = [time for token, time in zip(tokens, changed, strict=True) for _ in token]
    units, delays, position = [], [], 0
    for space, unit in re.findall(r"(\s*)(\S)" if by_character else r"(\s*)(\S+)", text):
        position += len((space + unit).encode(errors="surrogateescape"))
        units.append(unit.encode(errors="replace").decode())
        delays.append(at_byte[position - 1])
    return {
        "source": name,
        "prediction": ("" if by_character else " ").join(units),
        "delays": delays,
        "source_length": times[-1][0] if times else 0,
        "chunk_times": times if any(compute for _, compute in times) else None,
        "compute_ms": sum(compute for _, compute in times),
    }
