"""Prints words as they are committed: as text, as JSON Lines or as subtitles."""

import html
import json
import shutil
import sys
import unicodedata
from collections.abc import Sequence

import regex

from simulagents.text.words import UNSPACED_SCRIPT, Word, ends_sentence, running_text

_LINE = 42  # columns; a wide character takes two
_CLOSING = r"[\p{Pe}\p{Pf}.,!?;:%…‥。，、．！？；：％・ー々ゝゞヽヾ〜ぁぃぅぇぉっゃゅょゎァィゥェォッャュョヮヵヶ]"
_OPENING = r"[\p{Ps}\p{Pi}]"
# What no line break may fall within: a word or a character, with the marks that open before it and close after it.
_UNBROKEN = regex.compile(
    rf"\s*{_OPENING}*(?:(?={UNSPACED_SCRIPT})\X|(?:(?!{UNSPACED_SCRIPT}|「|『|（)\S)+|\S){_CLOSING}*(?:\s[?!:;»%]+(?!\S))*"
)
_HANGING = regex.compile(r"[。，、．！？；：」』）]+$")  # may stand past the end of a line
_LONGEST_CUE_MS = 7000
_PAUSE_MS = 1500
_LINGER_MS = 500  # after a cue's last word begins


class TextWriter:
    """Each recording is one line."""

    def __init__(self, source: str) -> None:
        self._source, self._started = source, False
        self._columns, self._preview = 0, ""

    def write(self, words: Sequence[Word], now_ms: float) -> None:
        if words:
            self.preview("")
            print(text := running_text(words) if self._started else running_text(words).lstrip(), end="", flush=True)
            self._started = True
            width = shutil.get_terminal_size().columns
            for size in map(_width, text):  # a character that does not fit starts the next row
                self._columns = size if self._columns + size > width else self._columns + size

    def preview(self, withheld: str) -> None:
        """On a terminal: shows text that may still change, dimmed, after the cursor and as far as the row has room."""
        if not sys.stdout.isatty():
            return
        room, shown = shutil.get_terminal_size().columns - self._columns - 1, "".join(filter(str.isprintable, withheld))
        while shown and _width(shown) > room:
            shown = shown[:-1]
        if shown != self._preview:
            dimmed = f"\x1b[2m{shown}\x1b[22m\x1b[{_width(shown)}D" if _width(shown) else ""
            print("\x1b[K" + dimmed, end="", flush=True)
            self._preview = shown

    def close(self) -> None:
        print(flush=True)


class _FileFormat(TextWriter):
    def preview(self, withheld: str) -> None:
        pass


class JsonLinesWriter(_FileFormat):
    def write(self, words: Sequence[Word], now_ms: float) -> None:
        for word in words:
            line = {"source": self._source, "word": word, "spaced": word.spaced}
            print(json.dumps(line | {"spoken_ms": word.spoken_ms, "delay_ms": word.delay_ms}), flush=True)

    def close(self) -> None:
        pass


class SrtWriter(_FileFormat):
    """Cues are timed by when their words were spoken, and printed once the next word or a pause shows them complete."""

    def __init__(self, source: str) -> None:
        self._words: list[Word] = []
        self._cues, self._end_ms = 0, 0.0

    def write(self, words: Sequence[Word], now_ms: float) -> None:
        for word in words:
            last = _UNBROKEN.findall(running_text([*self._words, word]))[-1].strip()
            if self._words and last == word and ends_sentence(running_text(self._words)):
                self.close()
            elif self._words and not self._has_room_for(word):
                self._close_before(last, word)
            self._words.append(word)
        if self._words and now_ms - self._words[-1].delay_ms > 2 * _PAUSE_MS:
            self.close()

    def _has_room_for(self, word: Word) -> bool:
        times = [earlier.spoken_ms for earlier in self._words]
        soon = word.spoken_ms - max(times) < _PAUSE_MS and word.spoken_ms - min(times) < _LONGEST_CUE_MS
        return soon and len(_lines([*self._words, word])) <= 2

    def _close_before(self, unbroken: str, word: Word) -> None:
        """`unbroken` ends with `word`. What is in the cue of it moves on to the next."""
        kept, missing = len(self._words), len("".join(unbroken.split())) - len(word)
        while missing > 0:
            missing -= len(self._words[kept := kept - 1])
        self._words, moved = self._words[:kept], self._words[kept:]
        self.close(before_ms=[*moved, word][0].spoken_ms)
        self._words = moved

    def close(self, before_ms: float = float("inf")) -> None:
        if self._words:
            times = [word.spoken_ms for word in self._words]
            start = max(min(times), self._end_ms)
            self._end_ms = max(min(max(times) + _LINGER_MS, before_ms), start + _LINGER_MS)
            self._cues += 1
            text = self._escaped("\n".join(_lines(self._words)))
            print(f"{self._cues}\n{self._time(start)} --> {self._time(self._end_ms)}\n{text}\n", flush=True)
            self._words = []

    def _time(self, ms: float) -> str:
        seconds, rest = divmod(round(ms), 1000)
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02},{rest:03}"

    def _escaped(self, text: str) -> str:
        """SRT has no escapes. An invisible word joiner keeps players from seeing a tag or a time."""
        return text.replace("<", "<\u2060").replace("{", "{\u2060").replace("-->", "--\u2060>")


class VttWriter(SrtWriter):
    def __init__(self, source: str) -> None:
        super().__init__(source)
        print("WEBVTT\n", flush=True)

    def _time(self, ms: float) -> str:
        return super()._time(ms).replace(",", ".")

    def _escaped(self, text: str) -> str:
        return html.escape(text, quote=False)


def _lines(words: Sequence[Word]) -> list[str]:
    lines = [""]
    for piece in _UNBROKEN.findall(running_text(words)):
        if lines[-1] and _width(_HANGING.sub("", lines[-1] + piece)) > _LINE:
            lines.append("")
        lines[-1] = (lines[-1] + piece).lstrip()
    return lines


def _width(text: str) -> int:
    visible = regex.sub(r"\p{Mn}", "", text)
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in visible)


WRITERS = {"text": TextWriter, "jsonl": JsonLinesWriter, "srt": SrtWriter, "vtt": VttWriter}
