"""A checkpoint's files and its tokenizer: all that it takes to check a task, without the weights."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar

from transformers import AutoTokenizer
from transformers.utils import cached_file

from simulagents.errors import InputError, is_out_of_memory, one_line
from simulagents.files import FOLDER_REVISION, fingerprint

_SMALL_FILES = (
    "config.json generation_config.json preprocessor_config.json processor_config.json tokenizer_config.json "
    "tokenizer.json special_tokens_map.json added_tokens.json vocab.json merges.txt normalizer.json "
    "tokenizer.model sentencepiece.bpe.model tekken.json spiece.model source.spm target.spm "
    "chat_template.jinja chat_template.json"
)
_PROMPTS_KEPT = 1024
# In the order in which transformers looks for them.
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")


class CheckpointFiles:
    network_class: Any
    own_files: ClassVar[Sequence[str]] = ()  # further weight files that a family loads

    def __init__(self, name: str, path: str, revision: str | None) -> None:
        self.name, self._path, self._asked_revision = name, path, revision
        self.is_local = Path(path).is_dir()
        self._tokenizer_lock = threading.Lock()
        self.read_files()

    def read_files(self) -> None:
        if not self.is_local:  # pin the commit, since a branch could move between two downloads
            self._asked_revision = self.file("config.json").parent.name
        self.config = self.read_config()
        # Several of transformers' quantizers fetch code from the Hub and run it.
        if any(getattr(part, "quantization_config", None) for part in (self.config, self.config.get_text_config())):
            raise InputError(f"{self.name} is quantised, which is not supported; use the model that it was made from")
        self.tokenizer = self.read_tokenizer()
        self.ids: dict[str, int] = self.tokenizer.get_vocab()

    def read(self, kind: Any, **settings: Any) -> Any:
        with naming_the_model(self.name):
            return kind.from_pretrained(self._path, revision=self._asked_revision, **settings)

    def file(self, name: str) -> Path:
        with naming_the_model(self.name):
            return Path(cached_file(self._path, name, revision=self._asked_revision))

    def has_file(self, name: str) -> bool:
        """A download that fails is an error, not a missing file."""
        try:
            return self.file(name).exists()
        except InputError as error:
            if "does not appear to have" in str(error):  # only the message tells the two apart
                return False
            raise

    def loaded_files(self) -> dict[str, Path]:
        """All that loading it takes, by name."""
        return {name: self.file(name) for name in filter(self.has_file, _SMALL_FILES.split())} | self.weight_files()

    def weight_files(self) -> dict[str, Path]:
        """Those of a model on the Hub are fetched."""
        if (weights := next(filter(self.has_file, _WEIGHTS), None)) is None:
            raise InputError(f"{self.name} has no weights")
        shards = json.loads(self.file(weights).read_bytes())["weight_map"].values() if weights.endswith(".json") else []
        if outside := [name for name in shards if Path(name).name != name]:
            raise InputError(f"{self.name} has weights outside its folder: {outside[0]}")
        return {name: self.file(name) for name in dict.fromkeys([*self.own_files, weights, *shards])}

    def read_config(self) -> Any:
        return self.read(self.network_class.config_class)

    def read_tokenizer(self) -> Any:
        return self.read(AutoTokenizer, trust_remote_code=False, mistral_format=False)

    @cached_property
    def revision(self) -> str | None:
        return FOLDER_REVISION + fingerprint(Path(self._path)) if self.is_local else self._asked_revision

    @property
    def identity(self) -> str:
        """Differs whenever the weights do."""
        return str(self.revision) if self.is_local else f"{self._path}@{self.revision}"

    def token(self, text: str) -> int:
        if text not in self.ids:
            raise InputError(f"the tokenizer of {self.name} lacks {text}; save the processor beside the weights")
        return self.ids[text]

    def encode(self, text: str, tags: bool = False) -> list[int]:
        """Without `tags`, one in a user's text stays text."""
        return list(self._encoded(text, tags))

    @cached_property
    def _encoded(self) -> Callable[[str, bool], list[int]]:
        @lru_cache(maxsize=_PROMPTS_KEPT)  # each window needs the prompt again
        def encoded(text: str, tags: bool) -> list[int]:
            with self._tokenizer_lock:  # split_special_tokens changes the shared tokenizer during the call
                return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=not tags)

        return encoded


@contextmanager
def naming_the_model(name: str) -> Iterator[None]:
    """Broken files and downloads come as errors of many kinds, from half a dozen libraries."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        advice = "" if Path(name).is_dir() else " (If a download broke off, the same command goes on with it.)"
        raise InputError(f"can't load model {name}: {one_line(error)}{advice}") from error
