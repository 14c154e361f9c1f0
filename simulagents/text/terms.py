"""The names and terms of a talk, from a glossary, a text or a paper."""

import io
import logging
from collections import Counter
from pathlib import Path
from statistics import median

import regex

from simulagents.errors import InputError, one_line
from simulagents.files import read_bytes, read_text

logger = logging.getLogger(__name__)

MOST_MEGABYTES = 100
MOST_PAGES = 60  # that are read: terms that matter come early
MOST_CHARACTERS = 500_000  # likewise
MOST_TERMS = 500
_LONGEST_TERM = 100  # characters
_MOST_WORDS = 7  # in a glossary's median entry
_BULLET = regex.compile(r"^\s*(?:\d{1,3}[.)]|[-*•–])\s+", regex.MULTILINE)
# Not after a short word with a capital, such as Corp. or the S of U.S.
_SENTENCE_END = regex.compile(r"(?<!\b\p{Lu}\p{Ll}{0,3})[.!?](?=$| \p{Lu})")
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}\p{N}]*(?:[-'’][\p{L}\p{N}]+)*|[^\s\p{L}]")
_REMARK = regex.compile(r"^(?:# |```|sep=).*", regex.MULTILINE)  # a comment, a fence, a spreadsheet's hint
_BIBLIOGRAPHY = regex.compile(r"\n\s*(?:References|Bibliography)\s*\n")
_CITATION = regex.compile(r"\p{Lu}[\p{L}-]{1,40}(?: and \p{Lu}[\p{L}-]{1,40}| et al\.)?,? \(?(?:19|20)\d\d[a-z]?")
_NOT_TERMS = {"I", "Figure", "Table", "Section", "Appendix", "Equation", "Abstract", "Fig", "Mr", "Mrs", "Dr"}


def read_terms(path: str | Path) -> str:
    """A value for the option `terms`, with the most important first."""
    path = Path(path)
    is_pdf = path.suffix.lower() == ".pdf"
    text = (_pdf_text(path) if is_pdf else read_text(path, MOST_MEGABYTES))[:MOST_CHARACTERS]
    if not (text := _REMARK.sub("", text)).strip():
        logger.warning("%s holds no terms", path)
    entries = [" ".join(entry.split()).strip('"') for entry in regex.split(r"[\n,;\t，、；]", _BULLET.sub("", text))]
    entries = [entry for entry in entries if entry]
    terms = entries if not is_pdf and _is_list(entries) else _terms_of_prose(text)
    return ", ".join([term for term in dict.fromkeys(terms) if len(term) <= _LONGEST_TERM][:MOST_TERMS])


def _is_list(entries: list[str]) -> bool:
    """Prose has sentences, or runs on for longer than terms do. Short entries are a list in any case."""
    lengths = [len(entry.split()) for entry in entries]
    sentences = sum(len(_SENTENCE_END.findall(entry)) for entry in entries)
    return sum(lengths) <= 3 * len(entries) or (10 * sentences <= len(entries) and median(lengths) <= _MOST_WORDS)


def _pdf_text(path: Path) -> str:
    from pypdf import PdfReader
    from pypdf.errors import PyPdfError

    logging.getLogger("pypdf").setLevel(logging.ERROR)
    try:
        text = ""
        for page in PdfReader(io.BytesIO(read_bytes(path, MOST_MEGABYTES))).pages[:MOST_PAGES]:
            if len(text := f"{text}\n{page.extract_text()}") > MOST_CHARACTERS:
                break
    except PyPdfError as error:
        raise InputError(f"can't read {path} as a PDF: {one_line(error)}") from None
    if not text.strip():
        raise InputError(f"{path} holds no text; a scan needs OCR first")
    return regex.sub(r"(?<=\p{Ll})-\n(?=\p{Ll})", "", _BIBLIOGRAPHY.split(text)[0])


def _terms_of_prose(text: str) -> list[str]:
    """Words with capitals that no sentence start explains, the most frequent first."""
    words = [regex.sub(r"['’]s$", "", word) for word in _WORD.findall(_CITATION.sub("", text))]
    plain = {word for word in words if word.islower()}
    counts: Counter[str] = Counter()
    for before, word in zip([".", *words], words, strict=False):
        explained = before in '.!?:"“' and word[1:].islower()
        if word != word.lower() and len(word) > 1 and not (explained or word.lower() in plain or word in _NOT_TERMS):
            counts[word] += 1
    return [word for word, _ in counts.most_common()]
