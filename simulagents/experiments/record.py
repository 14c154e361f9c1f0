"""run.json and the files beside it, which are enough to repeat a run and to score it again."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from simulagents import plugins
from simulagents.errors import InputError, at_key
from simulagents.evaluation.logs import read_log, representative_settings
from simulagents.evaluation.scoring_files import saved_segmentation
from simulagents.evaluation.testsets import Recording, Segmentation, match_talks, read_recordings, representative
from simulagents.experiments.outside_agent import OutsideAgent
from simulagents.experiments.runner import known_spans, new_stream
from simulagents.files import FOLDER_REVISION, fingerprint, read_text, short_names, write_atomically
from simulagents.files.settings import Section
from simulagents.options import DEVICE_OPTIONS, MODEL_OPTIONS, POLICY_OPTIONS, Options, without_prefixed
from simulagents.policies.loading import address_of
from simulagents.provenance import code_digest

logger = logging.getLogger(__name__)

RUN_FORMAT = 1
_PACKAGES = ("simulagents", "torch", "transformers", "silero-vad", "av", "numpy")


def is_record(path: Path) -> bool:
    if path.suffix.lower() != ".json" or '"versions"' not in (text := read_text(path)):
        return False
    try:
        content = json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    return isinstance(content, dict) and {"format", "versions"} <= content.keys()


def refuse_to_replace_others(folder: Path) -> None:
    taken = [path for path in (folder / "run.json", folder / "scores.json") if path.exists()]
    if taken and not ((folder / "run.json").exists() and is_record(folder / "run.json")):
        raise InputError(f"{taken[0]} is not from a run, and would be replaced; give another --output")


def describe(folder: Path, model: Any, options: Options, recordings: Sequence[Recording], **about: str) -> None:
    """Writes run.json for a run of our engine."""
    settings = new_stream(model, options, representative(recordings)).settings
    settings.pop("segments_digest", None)  # it varies by talk
    given = options.given | {"model": model.name}
    given |= {
        key: str(Path(given[key]).absolute()) for key in MODEL_OPTIONS.keys() & given if Path(given[key]).is_dir()
    }
    for key in POLICY_OPTIONS:
        if plugins.is_file(address := given.get(key, "")):
            # A copy, since a policy under study is edited from run to run.
            copy = plugins.copy_source(address, folder / f"policy-{plugins.digest(address)}")
            given[key] = f"{copy.relative_to(folder).as_posix()}:{plugins.split(address)[1]}"
    spanned = [replace(recording, spans=known_spans(options, recording)) for recording in recordings]
    write_record(folder, about | settings | {"given": given}, spanned)


def write_record(folder: Path, settings: dict[str, Any], recordings: Sequence[Recording]) -> None:
    heard = [
        {"path": str(one.path if one.is_pipe else one.path.absolute()), "digest": one.fingerprint}
        | {name: value for name in ("track", "terms", "spans") if (value := getattr(one, name)) is not None}
        for one in recordings
    ]
    versions = {package: version(package) for package in _PACKAGES}
    content = {"format": RUN_FORMAT, **settings, "versions": versions, "recordings": heard}
    (folder / "scores.json").unlink(missing_ok=True)  # they are an earlier run's
    write_atomically(folder / "run.json", json.dumps(content, indent=2))


class Heard(Section, frozen=True):
    path: Path
    digest: str | None = None
    track: Any = None
    terms: str | None = None
    spans: list[tuple[float, float]] | None = None


class Record(Section, frozen=True, extra="ignore"):
    """A run.json. Those of the first release have neither `given` nor `recordings`."""

    folder: Path
    format: int
    code: str | None = None
    plugins: dict[str, str] | None = None
    model_revision: str | None = None
    translator_revision: str | None = None
    options: dict[str, Any] | None = None
    given: dict[str, Any] | None = None
    agent: dict[str, Any] | None = None
    recordings: list[Any] | None = None

    @classmethod
    def read(cls, path: Path) -> Record:
        with at_key(str(path)):
            record = cls.parse(json.loads(read_text(path)) | {"folder": path.parent})
            if record.format > RUN_FORMAT:
                raise InputError(f"it has format {record.format}, of a later release; upgrade simulagents")
        return record

    def outside_agent(self) -> OutsideAgent | None:
        if self.agent is None:
            return None
        agent = OutsideAgent.parse(self.agent)
        self._warn_if_changed(agent.name, agent.code()["plugins"].get("agent"), "agent")
        return agent

    def _warn_if_changed(self, name: str, digest: str | None, role: str) -> None:
        if digest != (self.plugins or {}).get(role):
            logger.warning("%s has changed since the run, and may give other words now", name)

    def policy(self, key: str) -> str | None:
        policy = (self.given or self.options or {}).get(key)
        return str(self.folder / policy) if isinstance(policy, str) and plugins.is_file(policy) else policy

    def layers(self, overriding: dict[str, Any]) -> dict[str, dict[str, Any]]:
        """For `Options.of`: the defaults that it had and might not get again, and then what it was given."""
        if self.options is None:
            raise InputError(f"{self.folder} is a run of another agent, and has no options of ours")
        resolved = self.options | {"terms": None}  # those of one of its recordings
        given = dict(self.given or resolved)
        defaults = {name: resolved.get(name) for name in ("precision", "translator_precision", "translator_heads")}
        if self.code != code_digest():
            logger.warning("other code of simulagents made this run, so its settings may give other words now")
            if resolved.get("source_lang"):  # or else they were settled anew for each recording's language
                defaults = resolved
        if overriding.keys() & {"model", "device", "exact", "preset"}:  # each brings defaults of its own
            defaults = {}
        if overriding.keys() & {"translator", "translator_device", "translator_layers", "translator_options_file"}:
            defaults = without_prefixed(defaults)
        given |= {key: "cpu" if resolved.get(key) == "cpu" else None for key in DEVICE_OPTIONS}
        for key in POLICY_OPTIONS:
            given[key] = self.policy(key)
            if key not in overriding and (address := address_of(given[key])):
                self._warn_if_changed(address, plugins.digest(address), key)
        for key in MODEL_OPTIONS:
            if key not in overriding and given.get(key):
                given[key] = self._pinned(key, str(given[key]))
        layers = {"earlier run": defaults | dict.fromkeys(DEVICE_OPTIONS), "config file": given}
        return {source: {k: v for k, v in values.items() if v is not None} for source, values in layers.items()}

    def _pinned(self, key: str, model: str) -> str:
        revision = getattr(self, MODEL_OPTIONS[key]) or ""
        if revision.startswith(FOLDER_REVISION):
            if not Path(model).is_dir() or revision != FOLDER_REVISION + fingerprint(Path(model)):
                raise InputError(f"{model} is gone or has changed since the run; give --{key}")
            return model
        return f"{model.partition('@')[0]}@{revision}" if revision.isalnum() else model  # fairseq2 has no commits

    def heard(self) -> list[Heard]:
        if self.recordings:
            return [Heard.parse(one) for one in self.recordings]
        talks = read_log(self.folder)
        return [
            Heard(path=Path(talk.source), terms=representative_settings([talk])["options"].get("terms"))
            for talk in talks
        ]

    def has_heard(self, paths: Sequence[Path]) -> bool:
        """Whether these are its recordings, wherever they are now."""
        heard = self.heard() if self.recordings else []
        found = (Recording(path, None, track=one.track).fingerprint for path, one in zip(paths, heard, strict=True))
        return len(paths) == len(heard) and all(
            one.digest and one.digest == now for one, now in zip(heard, found, strict=True)
        )

    def test_set(self, moved: Sequence[Path]) -> tuple[list[Recording], Segmentation | None]:
        heard, segmentation = self.heard(), saved_segmentation(self.folder)
        paths = list(moved) or [one.path for one in heard]
        if gone := [path for path, one in zip(paths, heard, strict=True) if one.digest and not path.is_file()]:
            raise InputError(f"{gone[0]} is not here; give --source, a list of where the recordings are now")
        if segmentation:
            names = match_talks([str(one.path) for one in heard], segmentation, "run.json")
            now = dict(zip(names, short_names(list(map(str, paths))), strict=True))
            segmentation = {now[name]: segments for name, segments in segmentation.items()}
        has_log = not segmentation and (self.folder / "instances.log").exists()
        logged = {talk.index: talk.reference for talk in read_log(self.folder)} if has_log else {}
        # An offline run may have been scored against segments that it was not told of.
        keeps_spans = self.recordings and (self.options or {}).get("policy") == "offline"
        recordings = read_recordings(paths, None, segmentation, heard[0].track)
        for index, (one, found) in enumerate(zip(heard, recordings, strict=True)):
            if one.digest not in (None, found.fingerprint):
                raise InputError(f"{one.path} has changed since the run; to run on it anyway, give --source")
            spans = one.spans if keeps_spans else found.spans
            recordings[index] = replace(
                found, terms=one.terms, spans=spans, reference=logged.get(index, found.reference)
            )
        return recordings, segmentation
