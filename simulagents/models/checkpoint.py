"""What the families in the format of transformers share: their features, and holding their weights."""

import copy
import logging
import math
import threading
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from transformers.utils.logging import set_tqdm_hook

from simulagents.audio import NO_SAMPLES, SAMPLE_RATE, Samples
from simulagents.errors import InputError
from simulagents.models import tap
from simulagents.models.attention import IMPLEMENTATION
from simulagents.models.decoder import Network, Window
from simulagents.models.family import Family
from simulagents.models.files import CheckpointFiles
from simulagents.models.hardware import DTYPES, configure_cudnn, device_map
from simulagents.models.packing import fuse_norms, pack_layers
from simulagents.models.padded import PaddedDecoder, PaddedNetwork
from simulagents.models.replay import ReplayedEncoder, Replayer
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
        self._replayed: dict[Network, tuple[PaddedNetwork, ReplayedEncoder]] = {}
        self._lock = threading.Lock()

    # What a family has to say.

    @abstractmethod
    def attention_modules(self, network: Network) -> Sequence[torch.nn.Module]:
        """The module of each layer that the rows are read from."""

    @abstractmethod
    def window(self, audio: Samples, options: Options) -> Window: ...

    def language_model(self, network: Network) -> Network:
        return network.model.decoder

    def decode_padded(self, network: Network, embedded: Tensor, positions: Tensor, mask: Tensor) -> Tensor:
        """For a family that `replays`: the decoder's last hidden states, without a cache."""
        raise NotImplementedError

    def encode_padded(self, network: Network, inputs: Tensor, marks: Tensor) -> Tensor:
        """For a family that `replays`: what a `ReplayedEncoder` runs."""
        raise NotImplementedError

    def replays(self, options: Options) -> bool:
        """Whether CUDA graphs can hold its passes."""
        return False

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

    def read_small_files(self) -> None:
        self.extract(NO_SAMPLES)

    def resolve(self, options: Options) -> Options:
        options = super().resolve(options)
        if options.cuda_graphs and (options.tta or not self.replays(options)):
            raise InputError(f"{self.name} can't use cuda_graphs with these options on this device; leave it out")
        if options.terms:
            fitting = fit_terms(options.terms, options.terms_tokens or 0, lambda text: len(self.encode(text)))
            options = options if fitting == options.terms else options.replace(terms=fitting)
        return options

    def rows_by_head(self, audio: Any, text: Sequence[int], options: Options) -> Tensor:
        """In one pass. Without `cuda_graphs`, a checkpoint opens a `TappedDecoder`."""
        decoder: Any = self.open(audio, [], options.replace(layers="all", heads="all", cuda_graphs=False))
        return decoder.rows_by_head(text)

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

    def load_quietly(self, options: Options) -> Network:
        """`load` without a progress bar."""
        usual = set_tqdm_hook(lambda bar, args, settings: bar(*args, **settings | {"disable": True}))
        try:
            return self.load(options)
        finally:
            set_tqdm_hook(usual)

    def pack(self, network: Network, options: Options) -> None:
        """Readies the copy that streams share."""
        pack_layers(network, options.precision == "int8")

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
                self.read_small_files()  # a broken one should fail before the large ones are fetched
                banned = torch.zeros(len(self.vocabulary.pieces))
                banned[self.banned_tokens()] = -math.inf
                logger.debug("loading %s at %s", self.name, self.revision)  # fixes a folder's revision, off the clock
                network = self.load(options)
                if options.device != "cpu":
                    configure_cudnn()
                self._networks[key] = network, banned.to(next(network.parameters()).device)
                self.pack(network, options)
        return self._networks[key]

    def replayed(self, options: Options) -> tuple[PaddedNetwork, ReplayedEncoder]:
        """The network's two halves for `cuda_graphs`."""
        network, banned = self._network_and_bans(options)
        with self._lock:
            if network not in self._replayed:
                if network.device.type == "cuda":
                    fuse_norms(network)
                replayer = Replayer(network.device)
                decoder = PaddedNetwork(
                    layers=partial(self.decode_padded, network),
                    embedding=self.language_model(network).get_input_embeddings(),
                    output=self.output_layer(network),
                    banned=banned,
                    modules=self.attention_modules(network),
                    heads=self.attention_shape()[1],
                    replayer=replayer,
                )
                self._replayed[network] = decoder, ReplayedEncoder(replayer, partial(self.encode_padded, network))
        return self._replayed[network]

    def padded_decoder(self, window: Window, options: Options, *encoded: Tensor) -> PaddedDecoder:
        return PaddedDecoder(self.replayed(options)[0], *self.decoder_parts(window, options)[:2], *encoded)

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
