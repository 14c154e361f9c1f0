"""Tables that fit a two-column paper. What is too wide or too long for one float is split over several."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence

from simulagents.evaluation.columns import COLUMNS, UNAWARE, is_proportion, number
from simulagents.report.tables import SIGNIFICANT, Line, Table

# In points, for \small type in an 11 pt paper. The widths are ACL's, whose columns are narrower than IEEE's.
_COLUMN, _PAGE, _LEAST_FOR_NAMES = 219, 455, 90
_NOTE_LETTER, _GAP, _INDENT, _MARKS = 4.3, 8, 10, 8
_MOST_LINES = 44
_MOST_FLOATS = 15  # that LaTeX can keep waiting, with a few of the paper's own
_NAME_COLUMN = r">{\raggedright\arraybackslash\hangindent1em}X"
_BREAK = r"\allowbreak{}"
_FAULTS = {"stalls": ("S", "the output stalls"), "loops": ("L", "the output loops")}
_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "[": "{[}",
    "*": "{*}",
}


def latex(title: str, tables: Sequence[Table]) -> str:
    floats, labels = list[str](), set[str]()
    for table in tables:
        name = re.sub(r"[^A-Za-z0-9]+", "-", f"{title} {table.name}").strip("-").lower()
        for keys in _column_groups(table):
            width = _COLUMN if _room_for_names(table, keys, _COLUMN) >= _LEAST_FOR_NAMES else _PAGE
            for lines in _line_groups(table, keys, width):
                numbered = itertools.chain([name], (f"{name}-{count}" for count in itertools.count(2)))
                labels.add(label := next(one for one in numbered if one not in labels))
                floats.append(_float(table, keys, lines, width, label))
    batches = ("\n\n".join(batch) for batch in itertools.batched(floats, _MOST_FLOATS, strict=False))
    return "% Needs \\usepackage{booktabs,tabularx}.\n\n" + "\n\\clearpage\n\n".join(batches) + "\n"


def _width(text: str) -> float:
    """Rather more than it takes."""
    return sum(10.3 if one in "MWm%" else 7.8 if one.isupper() or one in "w=+<>#&_@" else 5.4 for one in text)


def _pieces(words: str, room: float) -> Iterator[tuple[str, str]]:
    """Each with the break that may follow it. A path or a setting has no spaces, and a word may be too long."""
    for word, space in re.findall(r"([^\s/=|,+@]*[/=|,+@]?)(\s*)", words):
        while _width(word) > room:
            fits = max(end for end in range(len(word)) if _width(word[:end]) <= room)
            yield word[:fits], _BREAK
            word = word[fits:]
        yield word, " " if space else _BREAK * word.endswith(tuple("/=|,+@"))


def _escaped(words: str, room: float = _LEAST_FOR_NAMES) -> str:
    text = "".join(piece.translate(str.maketrans(_ESCAPES)) + joint for piece, joint in _pieces(words, room))
    return re.sub("-(?=-)", "-{}", text if _width(words) > room else text.replace(_BREAK, ""))


def _lines_taken(words: str, room: float) -> int:
    lines, used = 1, 0.0
    for piece, joint in _pieces(words, room):
        if used and used + _width(piece) > room:
            lines, used = lines + 1, 0
        used += _width(piece + " " * (joint == " "))
    return lines


def _room_for_names(table: Table, keys: Sequence[str], width: int) -> float:
    def column(key: str) -> float:
        cells = (1.1 * _width(number(line.value(key), key) + " " * line.differs(key)) for line in table.lines)
        return max(*cells, *map(_width, COLUMNS[key].split(", "))) + _GAP

    return width - sum(map(column, keys))


def _column_groups(table: Table) -> Iterator[list[str]]:
    keys: list[str] = []
    for key in table.keys:
        if _room_for_names(table, [*keys, key], _PAGE) < _LEAST_FOR_NAMES:
            yield keys
            keys = []
        keys.append(key)
    yield keys


def _line_groups(table: Table, keys: Sequence[str], width: int) -> Iterator[list[Line]]:
    room = _room_for_names(table, keys, width)

    def height(lines: Sequence[Line]) -> float:
        notes = sum(math.ceil(_NOTE_LETTER * 1.2 * len(method) / width) for method in _methods(lines))
        names = sum(_lines_taken(f"{line.name} S,L", room - _INDENT - _MARKS) for line in lines)
        return names + 0.5 * len({line.system for line in lines}) + 0.8 * notes

    lines: list[Line] = []
    for line in table.lines:
        if lines and height([*lines, line]) > _MOST_LINES:
            yield lines
            lines = []
        lines.append(line)
    yield lines


def _methods(lines: Sequence[Line]) -> list[str]:
    return list(dict.fromkeys(method for line in lines for method in line.methods))


def _letter(count: int) -> str:
    """A number after a setting's value would read as an exponent."""
    return chr(ord("a") + count % 26) * (count // 26 + 1)


def _row(table: Table, keys: Sequence[str], line: Line, methods: list[str], room: float) -> str:
    marks = [_letter(methods.index(method)) for method in line.methods]
    marks += [mark for kind, (mark, _) in _FAULTS.items() if kind in line.faults]
    cells = [_escaped(line.name, room) + (rf"\textsuperscript{{{r',\allowbreak{}'.join(marks)}}}" if marks else "")]
    for key in keys:
        value = number(line.value(key), key).replace("-", "$-$").replace("–", "--")
        cells.append(
            (rf"\textbf{{{value}}}" if table.is_best(line, key) else value) + r"$^\dagger$" * line.differs(key)
        )
    return " & ".join(cells) + r" \\"


def _caption(table: Table, keys: Sequence[str], lines: Sequence[Line]) -> str:
    """It explains the marks that the table has, and no others."""
    cells = list(itertools.product(lines, keys))
    parts = [_escaped(f"Mean over {', '.join(table.averaged)}" if table.averaged else f"Results on {table.name}") + "."]
    if any(key.removesuffix("_ca") in UNAWARE and not is_proportion(key) for key in keys):
        parts.append(
            "Latency is in ms" + "; aware latency includes compute time" * any(k.endswith("_ca") for k in keys) + "."
        )
    if "real_time_factor" in keys:
        parts.append("RTF: compute time over audio time.")
    if any(table.is_best(*cell) for cell in cells):
        parts.append("Bold: the best of the streaming runs.")
    if any(line.differs(key) for line, key in cells):
        baseline = _escaped(str(table.baseline))
        parts.append(rf"$\dagger$: differs from {baseline} at the nearest latency ($p<{SIGNIFICANT}$).")
    parts += [
        f"{mark}: {meaning}." for kind, (mark, meaning) in _FAULTS.items() if any(kind in one.faults for one in lines)
    ]
    return " ".join(parts)


def _float(table: Table, keys: Sequence[str], lines: Sequence[Line], width: int, label: str) -> str:
    kind, methods = "table" if width == _COLUMN else "table*", _methods(lines)
    names = (
        rf"\shortstack[r]{{{name.replace(', ', r'\\ ')}}}" if ", " in name else name
        for name in map(COLUMNS.__getitem__, keys)
    )
    room = _room_for_names(table, keys, width) - _INDENT - _MARKS
    systems = itertools.groupby(lines, key=lambda line: line.system)
    body = "\n\\addlinespace\n".join(
        "\n".join(_row(table, keys, one, methods, room) for one in own) for _, own in systems
    )
    notes = [
        rf"\textsuperscript{{{_letter(count)}}}\texttt{{{_escaped(one, width)}}}\par"
        for count, one in enumerate(methods)
    ]
    return "\n".join([
        rf"\begin{{{kind}}}[tp]",
        r"\small\setlength{\tabcolsep}{4pt}",
        rf"\begin{{tabularx}}{{\linewidth}}{{@{{}}{_NAME_COLUMN}{'r' * len(keys)}@{{}}}}",
        r"\toprule",
        " & ".join(["System", *names]) + r" \\",
        r"\midrule",
        body,
        r"\bottomrule",
        r"\end{tabularx}",
        *([r"\par\smallskip{\scriptsize\raggedright", *notes, "}"] if notes else []),
        rf"\caption{{{_caption(table, keys, lines)}}}",
        rf"\label{{tab:{label}}}",
        rf"\end{{{kind}}}",
    ])  # fmt: skip
