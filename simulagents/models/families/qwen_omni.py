"""Qwen3-Omni and Qwen2.5-Omni. Only the thinker is loaded: the talker and the vocoder make speech."""

from typing import Any, ClassVar

import numpy as np
import torch
from transformers import (
    Qwen2_5OmniThinkerForConditionalGeneration,
    Qwen3OmniMoeThinkerForConditionalGeneration,
    WhisperFeatureExtractor,
)

from simulagents.audio import Samples
from simulagents.models.decoder import Network
from simulagents.models.families.qwen import Qwen, Qwen3Audio
from simulagents.models.speech_llm import DOA_DEFAULTS, Inputs
from simulagents.options import Options

_QWEN3_SPEECH = frozenset(
    {"en", "zh", "ko", "ja", "de", "ru", "it", "fr", "es", "pt", "ms", "nl", "id", "tr", "vi", "yue", "ar", "ur"}
)
_CHINESE_TRANSCRIPTION = "请将这段中文语音转换为纯文本。"  # the publisher asks for this one task in Chinese
# The model inputs of the DOA paper's runs (Papi and Bentivogli, 2026), which the preset paper must give verbatim.
_DOA_SYSTEM_TURN = (
    "<|im_start|>system\nYou are Qwen, a virtual human developed by the Qwen Team, Alibaba Group, capable of "
    "perceiving auditory and visual inputs, as well as generating text and speech.<|im_end|>\n"
)
_DOA_PROMPT = (
    "You are a professional {source}-to-{target} translator. Your goal is to accurately convey the meaning and nuances "
    "of the original {source} speech while adhering to {target} grammar, vocabulary, and cultural sensitivities. Use "
    "precise terminology and a tone appropriate for academic or instructional materials. Produce only the {target} "
    "translation, without any additional explanations or commentary. Please translate the provided {source} speech "
    "into {target}:"
)


class _Omni(Qwen):
    extractor_class = WhisperFeatureExtractor
    defaults: ClassVar[dict[str, Any]] = DOA_DEFAULTS | {"repetition_penalty": 1.05, "no_repeat_ngram": 5}
    transcription = "Transcribe the {source} audio into text."
    translation = "Listen to the provided {source} speech and produce a translation in {target} text."

    def task_defaults(self, options: Options) -> dict[str, Any]:
        in_chinese = options.source_lang == options.target_lang == "zh"
        return super().task_defaults(options) | ({"prompt": _CHINESE_TRANSCRIPTION} if in_chinese else {})

    def features(self, audio: Samples) -> tuple[Inputs, int]:
        # By default the extractor silently cuts the audio at 30 s.
        inputs = self.extract(audio, padding=True, truncation=False, return_attention_mask=True)
        mask = inputs.pop("attention_mask")
        return inputs | {"feature_attention_mask": mask}, self.token_count(int(mask.sum()))

    def embed_audio(self, network: Network, inputs: Inputs) -> torch.Tensor:
        return network.model.get_audio_features(**inputs).last_hidden_state


class Qwen3Omni(_Omni, Qwen3Audio):
    network_class = Qwen3OmniMoeThinkerForConditionalGeneration
    template = "<|im_start|>user\n<|audio_start|>{audio}<|audio_end|>{instruction}<|im_end|>\n<|im_start|>assistant\n"

    def check_task(self, source: str | None, target: str | None) -> None:
        self.require_language(source, _QWEN3_SPEECH, "understand spoken")

    def published(self, options: Options) -> dict[str, Any]:
        translates = options.source_lang not in (None, options.target_lang)
        return self.task_defaults(options) | ({"prompt": _DOA_PROMPT} if translates else {})

    def task_template(self, options: Options) -> str:
        return _DOA_SYSTEM_TURN + self.template if options.preset == "paper" else self.template


class Qwen25Omni(_Omni):
    network_class = Qwen2_5OmniThinkerForConditionalGeneration
    defaults: ClassVar[dict[str, Any]] = _Omni.defaults | {"cutoff_frames": 20}  # its tokens are half as long
    # As in its publisher's cookbook for speech, where the instruction comes first, unlike for Qwen3-Omni.
    template = (
        "<|im_start|>system\nYou are a speech {task} model.<|im_end|>\n"
        "<|im_start|>user\n{instruction}<|audio_bos|>{audio}<|audio_eos|><|im_end|>\n<|im_start|>assistant\n"
    )
    samples_per_token = 640

    def check_task(self, source: str | None, target: str | None) -> None:
        """Its publisher gives no list of languages."""

    def task_template(self, options: Options) -> str:
        return self.template.replace(
            "{task}", "recognition" if options.source_lang == options.target_lang else "translation"
        )

    def block_frames(self) -> int:
        return self.convolved_frames()

    def token_count(self, frames: int) -> int:
        return (frames + 1) // 4

    def features(self, audio: Samples) -> tuple[Inputs, int]:
        # Its processor pads to five minutes and masks the padding. Three frames of it give the same features.
        inputs, _ = super().features(np.pad(audio, (0, 3 * 160)))
        frames = max(-(-len(audio) // 160), 4)
        return {name: value[..., :frames] for name, value in inputs.items()}, self.token_count(frames)
