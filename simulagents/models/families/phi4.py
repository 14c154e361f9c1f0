"""Phi-4-multimodal, with its speech LoRA merged into the weights."""

import json
import math
from collections.abc import Collection
from typing import Any, ClassVar

import torch
from safetensors.torch import load_file
from transformers import Phi4MultimodalFeatureExtractor, Phi4MultimodalForCausalLM

from simulagents.audio import Samples
from simulagents.errors import InputError
from simulagents.models.attention import IMPLEMENTATION
from simulagents.models.decoder import Network
from simulagents.models.files import naming_the_model
from simulagents.models.padded import as_bias
from simulagents.models.replay import ReplayedEncoder, with_one_layer
from simulagents.models.speech_llm import DOA_DEFAULTS, Inputs, SpeechLlm
from simulagents.options import Options

_SPEECH = ("en", "zh", "de", "fr", "it", "ja", "es", "pt")
_ENCODER = "model.embed_tokens_extend.audio_embed.encoder"
_LORA_SETTINGS, _LORA_WEIGHTS = "speech-lora/adapter_config.json", "speech-lora/adapter_model.safetensors"


class Phi4(SpeechLlm):
    network_class = Phi4MultimodalForCausalLM
    extractor_class = Phi4MultimodalFeatureExtractor
    defaults: ClassVar[dict[str, Any]] = DOA_DEFAULTS | {"max_audio_ms": 180_000}
    own_files = (_LORA_SETTINGS, _LORA_WEIGHTS)
    template = "<|user|>{audio}{instruction}<|end|><|assistant|>"
    transcription = "Transcribe the audio clip into text."
    translation = "Translate the audio to {target}."
    samples_per_token = 1280

    def published(self, options: Options) -> dict[str, Any]:
        translates = options.source_lang != options.target_lang
        return self.task_defaults(options) | ({"prompt": "Translate the audio to {target}:"} if translates else {})

    def check_task(self, source: str | None, target: str | None) -> None:
        self.require_language(source, _SPEECH, "understand spoken")
        self.require_language(target, _SPEECH, "translate speech into")

    def end_tokens(self) -> Collection[int]:
        return self.token("<|end|>"), self.token("<|endoftext|>")

    def audio_token(self) -> int:
        return self.config.audio_config.audio_token_id

    def max_positions(self) -> int:
        # Past this, LongRoPE changes the rotation of all positions, which would void the cache.
        return self.config.original_max_position_embeddings

    def language_model(self, network: Network) -> Network:
        return network.model

    def features(self, audio: Samples) -> tuple[Inputs, int]:
        inputs = self.extract(audio)
        return inputs, int(inputs["audio_embed_sizes"])

    def embed_audio(self, network: Network, inputs: Inputs) -> torch.Tensor:
        tokens = torch.full((1, int(inputs["audio_embed_sizes"])), self.audio_token(), device=network.device)
        return network.model.embed_tokens_extend.audio_embed(tokens, network.model.embed_tokens(tokens), **inputs)[0]

    def replaying(self, network: Network, encoder: ReplayedEncoder) -> Network:
        def layers(hidden: torch.Tensor, _bias: torch.Tensor) -> torch.Tensor:
            return encoder(hidden, hidden.new_ones(hidden.shape[:2]))[:, : hidden.shape[1]]

        return with_one_layer(network, f"{_ENCODER}.encoders", layers)

    def replays(self, options: Options) -> bool:
        return super().replays(options) and self.config.audio_config.chunk_size < 0  # as published: full attention

    def encode_padded(self, network: Network, inputs: torch.Tensor, marks: torch.Tensor) -> torch.Tensor:
        """Its convolutions look only back, so the mask alone hides the padding."""
        encoder = network.get_submodule(_ENCODER)
        bias = (encoder.relative_attention_bias_layer(inputs) + as_bias(marks)[:, None, None]).contiguous()
        for layer in encoder.encoders:
            inputs = layer(inputs, bias)
        return inputs

    def load(self, options: Options, attention: str = IMPLEMENTATION) -> Network:
        # Without the adapter nothing fails: the model just answers that it can't listen.
        if not self.has_file(_LORA_WEIGHTS):
            raise InputError(f"{self.name} needs its speech-lora folder to hear")
        with naming_the_model(self.name):
            settings = json.loads(self.file(_LORA_SETTINGS).read_text(encoding="utf-8"))
            adapter = load_file(self.file(_LORA_WEIGHTS))
        network = super().load(options, attention)
        scale = settings["lora_alpha"] / (math.sqrt(settings["r"]) if settings.get("use_rslora") else settings["r"])
        self._merge(adapter, scale, dict(network.named_parameters()))
        return network

    def _merge(self, adapter: dict[str, torch.Tensor], scale: float, weights: dict[str, torch.Tensor]) -> None:
        downs = [name for name in adapter if name.endswith(".lora_A.weight")]
        if not downs or 2 * len(downs) != len(adapter):
            raise InputError(f"the speech-lora of {self.name} is not a plain LoRA")
        for name in downs:
            weight = weights.get(name.removeprefix("base_model.model.").replace(".lora_A", ""))
            if weight is None:
                raise InputError(f"the speech-lora of {self.name} has {name}, which fits no layer")
            down, up = (adapter[key].to(weight.device).float() for key in (name, name.replace("lora_A", "lora_B")))
            weight.copy_(weight.float() + scale * up @ down)
