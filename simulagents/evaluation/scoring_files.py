"""What a run's folder keeps so that it can be scored again."""

import json
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simulagents.errors import InputError
from simulagents.evaluation.testsets import Segmentation, read_segmentation, write_segmentation
from simulagents.files import read_text, short_names, write_atomically

if TYPE_CHECKING:
    from simulagents.evaluation.scoring import Scores

_FOLDER = "scored-against"


def save_segmentation(talks: Segmentation | None, run: Path) -> None:
    shutil.rmtree(run / _FOLDER, ignore_errors=True)
    if talks:
        write_segmentation(talks, run / _FOLDER)


def segmentation_of(scores: Scores) -> Segmentation:
    return dict(zip(short_names([talk.source for talk in scores.talks]), scores.verbatim_segments, strict=True))


def save_scores(scores: Scores, run: Path, flags: list[str]) -> None:
    save_segmentation(segmentation_of(scores) if scores.has_segmentation else None, run)  # else the log has all
    (run / _FOLDER).mkdir(exist_ok=True)
    how = {"target_lang": scores.language, "comet": scores.comet_by_segment}
    write_atomically(run / _FOLDER / "how.json", json.dumps(how))
    write_atomically(run / "scores.json", json.dumps(scores.summary() | {"flags": flags}, indent=2))


def saved_segmentation(run: Path, transcripts: Path | None = None) -> Segmentation | None:
    if not (run / "run.json").exists():
        return None
    folders, is_compared = [run / _FOLDER], "test_set" in json.loads(read_text(run / "run.json"))
    if is_compared and len(above := run.resolve().parents) > 3:  # the first release kept them once for all its runs
        folders.append(above[3] / "test_sets" / above[1].name)
    for folder in folders:
        if (folder / "segments.yaml").exists():
            transcripts = transcripts or next(folder.glob("transcripts.txt"), None)
            return read_segmentation(folder / "segments.yaml", folder / "references.txt", transcripts)
    if is_compared:
        raise InputError(f"{run} is a comparison's run without its references; give --segments and --references")
    return None


def saved_method(run: Path) -> dict[str, Any]:
    """The language that it was scored in, and COMET's model with its score for each segment."""
    file = run / _FOLDER / "how.json"
    return json.loads(read_text(file)) if file.exists() and (run / "run.json").exists() else {}
