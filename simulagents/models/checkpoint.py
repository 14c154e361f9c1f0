"""What the families in the format of transformers share: their features, and holding their weights."""

import copy
import logging
import math
import threading
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import torch

from simulagents.audio import NO_SAMPLES, SAMPLE_RATE, Samples
from simulagents.errors import InputError
from simulagents.models import tap
from simulagents.models.attention import IMPLEMENTATION
from simulagents.models.decoder import Network, Window
from simulagents.models.family import Family
from simulagents.models.files import CheckpointFiles
from simulagents.models.hardware import DTYPES, device_map
from simulagents.models.packing import pack_layers
from simulagents.models.tokens import vocabulary_of
from simulagents.options import Options
from simulagents.text import Vocabulary
from simulagents.text.words import fit_terms

logger = logging.getLogger(__name__)


class Checkpoint(CheckpointFiles, Family):
    """A `SpeechModel` in the format of transformers."""

    extractor_class: ClassVar[Any]
    spreads_over_gpus: ClassVar[bool] = False

    def __init__(self, name: str, path: str, revision: str | None) -> None:
        super().__init__(name, path, revision)
        self._networks: dict[tuple[str, str | None], tuple[Network, torch.Tensor]] = {}
        self._lock = threading.Lock()

    # What a family has to say.

    @abstractmethod
    def attention_modules(self, network: Network) -> Sequence[torch.nn.Module]:
        """The module of each layer that the rows are read from."""

    @abstractmethod
    def window(self, audio: Samples, options: Options) -> Window: ...

    def output_layer(self, network: Network) -> torch.nn.Module:
        return network.get_output_embeddings()

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return vocabulary_of(self.tokenizer, self.config.get_text_config(decoder=True).vocab_size, self.end_tokens())

    @cached_property
    def extractor(self) -> Any:
        return self.read(self.extractor_class)

    def extract(self, audio: Samples, **settings: Any) -> dict[str, torch.Tensor]:
        return dict(self.extractor(self.long_enough(audio), sampling_rate=SAMPLE_RATE, return_tensors="pt", **settings))

    def resolve(self, options: Options) -> Options:
        options = super().resolve(options)
        if options.terms:
            fitting = fit_terms(options.terms, options.terms_tokens or 0, lambda text: len(self.encode(text)))
            options = options.replace(terms=fitting)
        return options

    # Weights.

    def load_weights(self, options: Options) -> None:
        self.network(options)

    def load(self, options: Options, attention: str = IMPLEMENTATION) -> Network:
        """A new copy of the network, as transformers builds it."""
        settings = {"dtype": DTYPES[str(options.precision)], **device_map(options.device, self.spreads_over_gpus)}
        too_large = InputError(f"{self.name} does not fit in the free memory of the GPUs")
        try:
            network, report = self.read(
                self.network_class,
                attn_implementation=attention,
                output_loading_info=True,
                use_kernels=False,  # on a GPU, it would fetch code from the Hub and run it
                **settings,
            )
        except InputError as error:
            raise too_large if "offload_folder" in str(error) else error from None
        if missing := sorted(report["missing_keys"]):
            raise InputError(f"{self.name} lacks {len(missing)} weights, such as {missing[0]}")
        if "disk" in getattr(network, "hf_device_map", {}).values():
            raise too_large
        return network.requires_grad_(False)

    def network(self, options: Options) -> Network:
        """The copy that streams share."""
        return self._network_and_bans(options)[0]

    def with_network(self, network: Network, options: Options) -> Self:
        """The same model on other weights."""
        twin = copy.copy(self)
        twin._networks = {(options.device, options.precision): (network, self._network_and_bans(options)[1])}
        return twin

    @torch.inference_mode(False)  # adaptation can't take gradients through tensors that are made in that mode
    def _network_and_bans(self, options: Options) -> tuple[Network, torch.Tensor]:
        key = (options.device, options.precision)
        with self._lock:
            if key not in self._networks:
                # A broken small file should fail before the large ones are fetched.
                self.extract(NO_SAMPLES)
                banned = torch.zeros(len(self.vocabulary.pieces))
                banned[self.banned_tokens()] = -math.inf
                logger.debug("loading %s at %s", self.name, self.revision)  # fixes a folder's revision, off the clock
                network = self.load(options)
                if options.device != "cpu":  # it plans anew for each length of the keys, which changes at every token
                    torch.backends.cuda.enable_cudnn_sdp(False)
                self._networks[key] = network, banned.to(next(network.parameters()).device)
                pack_layers(network)
        return self._networks[key]

    def decoder_parts(self, window: Window, options: Options) -> tuple[Window, tap.Heads, Network, torch.Tensor]:
        """The arguments of a `TappedDecoder`."""
        network, banned = self._network_and_bans(options)
        modules = self.attention_modules(network)
        heads = {modules[layer]: chosen for layer, chosen in self.chosen_heads(options).items()}
        return window, heads, self.output_layer(network), banned


def on_device(inputs: dict[str, torch.Tensor], network: Network) -> dict[str, torch.Tensor]:
    return {
        name: value.to(network.device, network.dtype if value.is_floating_point() else None)
        for name, value in inputs.items()
    }
