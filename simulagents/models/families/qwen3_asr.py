"""Qwen3-ASR. The instruction is context for the recogniser, such as names and terms."""

import numpy as np
import torch
from transformers import Qwen3ASRFeatureExtractor, Qwen3ASRForConditionalGeneration
from transformers.models.qwen3_asr.processing_qwen3_asr import LANGUAGE_CODE_TO_NAME

from simulagents.audio import Samples
from simulagents.errors import InputError
from simulagents.models.decoder import Network
from simulagents.models.families.qwen import Qwen3Audio
from simulagents.models.speech_llm import Inputs
from simulagents.options import Options
from simulagents.text.languages import language_code

_LANGUAGES = {language_code(code): name for code, name in LANGUAGE_CODE_TO_NAME.items()}


class Qwen3Asr(Qwen3Audio):
    network_class = Qwen3ASRForConditionalGeneration
    extractor_class = Qwen3ASRFeatureExtractor
    template = (
        "<|im_start|>system\n{instruction}<|im_end|>\n"
        "<|im_start|>user\n<|audio_start|>{audio}<|audio_end|><|im_end|>\n"
        "<|im_start|>assistant\nlanguage {target}<asr_text>"
    )
    transcription = translation = terms_lead = ""

    def check_task(self, source: str | None, target: str | None) -> None:
        if hasattr(self.config, "thinker_config"):
            raise InputError(f"{self.name} is in Qwen's own format; use the checkpoint whose name ends in -hf")
        self.require_language(target, _LANGUAGES, "write")
        if source not in (None, target) and f"{source}-{target}" not in getattr(self.config, "translation_pairs", []):
            raise InputError(
                f"{self.name} only transcribes; Qwen3-Omni translates. "
                f'If it was fine-tuned for it, add "translation_pairs": ["{source}-{target}"] to its config.json'
            )

    def task_template(self, options: Options) -> str:
        return self.template.replace("{target}", _LANGUAGES[str(options.target_lang)])

    def features(self, audio: Samples) -> tuple[Inputs, int]:
        audio = audio / np.abs(audio).max(initial=1)  # its publisher scales down what overshoots
        inputs = self.extract(audio, padding=True, return_attention_mask=True)
        mask = inputs.pop("attention_mask")
        return inputs | {"input_features_mask": mask}, self.token_count(int(mask.sum()))

    def embed_audio(self, network: Network, inputs: Inputs) -> torch.Tensor:
        return network.model.get_audio_features(**inputs).pooler_output
