"""Voxtral. Its encoder is Whisper's, so each started 30 s costs 375 tokens."""

from collections.abc import Collection
from typing import Any, ClassVar

import torch
from transformers import AutoTokenizer, VoxtralForConditionalGeneration, WhisperFeatureExtractor

from simulagents.audio import Samples
from simulagents.models.decoder import Network
from simulagents.models.speech_llm import DOA_DEFAULTS, Inputs, SpeechLlm
from simulagents.options import Options

_SPEECH = ("en", "es", "fr", "pt", "hi", "de", "nl", "it")
_HOP = 160
_FRAMES_PER_TOKEN = 8


class Voxtral(SpeechLlm):
    network_class = VoxtralForConditionalGeneration
    extractor_class = WhisperFeatureExtractor
    defaults: ClassVar[dict[str, Any]] = DOA_DEFAULTS | {"max_audio_ms": 30_000}
    template = "<s>[INST][BEGIN_AUDIO]{audio}{instruction}[/INST]"
    transcription = ""  # it has a tag for that
    translation = "Translate this audio into {target}. Answer with the translation alone."
    samples_per_token = _HOP * _FRAMES_PER_TOKEN

    def read_tokenizer(self) -> Any:
        # By its Hub name, transformers finds tekken.json only with a network, even when it has been fetched.
        folder = self.file("config.json" if self.is_local else "tekken.json").parent
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False, mistral_format=False)

    def check_task(self, source: str | None, target: str | None) -> None:
        self.require_language(source, _SPEECH, "understand spoken")
        self.require_language(target, _SPEECH, "write")

    def end_tokens(self) -> Collection[int]:
        return [self.token("</s>")]

    def task_defaults(self, options: Options) -> dict[str, Any]:
        defaults = super().task_defaults(options)
        # Its tag for transcription takes no other text.
        return defaults | {"prompt": "Transcribe this audio."} if options.terms and not defaults["prompt"] else defaults

    def task_template(self, options: Options) -> str:
        return self.template if options.prompt else f"{self.template}lang:{options.target_lang}[TRANSCRIBE]"

    def features(self, audio: Samples) -> tuple[Inputs, int]:
        block = 2 * self.config.audio_config.max_source_positions
        mel = self.extract(audio, padding=True, truncation=False, pad_to_multiple_of=block * _HOP)["input_features"]
        return {"input_features": torch.cat(mel.split(block, dim=-1))}, mel.shape[-1] // _FRAMES_PER_TOKEN

    def embed_audio(self, network: Network, inputs: Inputs) -> torch.Tensor:
        return network.model.get_audio_features(**inputs).pooler_output
