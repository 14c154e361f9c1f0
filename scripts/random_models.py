"""For benchmarks: models of real size with random weights, which need no network."""

import copy
import functools
from pathlib import Path
from typing import Any

import torch
import transformers as tf

from simulagents.models import read_checkpoint
from simulagents.models.attention import IMPLEMENTATION
from simulagents.models.checkpoint import Checkpoint
from simulagents.models.hardware import DTYPES
from simulagents.options import Options

TEST_MODEL = Path(__file__).parents[1] / "tests" / "data" / "tiny-speech-llm"
SIZES = ("0.6b", "canary", "whisper-large-v3", "phi4", "qwen3-omni")
_TAGS = (
    "user assistant end startofcontext startoftranscript emo:undefined en de pnc noitn notimestamp nodiarize "
    "translate notimestamps"
)


def _config_and_extractor(size: str, audio_token: int) -> tuple[Any, Any]:
    if size == "canary":
        encoder = {"num_hidden_layers": 32, "num_mel_bins": 128, "scale_input": False}
        config = tf.CanaryConfig(encoder_config=encoder, decoder_config={"num_hidden_layers": 8})
        return config, tf.ParakeetFeatureExtractor(feature_size=128)
    if size == "whisper-large-v3":
        half = {"layers": 32, "attention_heads": 20, "ffn_dim": 5120}
        halves = {f"{part}_{name}": value for part in ("encoder", "decoder") for name, value in half.items()}
        heads = [[layer, layer % 20] for layer in range(7, 27, 2)]  # it has ten
        config = tf.WhisperConfig(vocab_size=51866, num_mel_bins=128, d_model=1280, **halves)
        return config, tf.GenerationConfig(alignment_heads=heads)
    if size == "phi4":  # the class's other defaults are the published sizes
        rope = {"rope_type": "longrope", "partial_rotary_factor": 0.75, "short_factor": [1.0] * 48}
        config = tf.Phi4MultimodalConfig(
            num_attention_heads=24,
            rope_parameters=rope | {"long_factor": [8.0] * 48, "rope_theta": 1e4},
            tie_word_embeddings=True,
            audio_config={"audio_token_id": audio_token},
        )
        return config, tf.Phi4MultimodalFeatureExtractor()
    text = {"vocab_size": 151936, "head_dim": 128}
    if size == "0.6b":  # Qwen3-ASR-0.6B
        text |= {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28}
        audio = {"d_model": 896, "encoder_layers": 18, "encoder_attention_heads": 14, "encoder_ffn_dim": 3584}
        return tf.Qwen3ASRConfig(
            text_config=text | {"model_type": "qwen3", "num_attention_heads": 16, "num_key_value_heads": 8},
            audio_config=audio | {"output_dim": 1024},
            audio_token_id=audio_token,
            translation_pairs=["en-de"],
        ), tf.Qwen3ASRFeatureExtractor()
    text |= {"hidden_size": 2048, "num_hidden_layers": 48, "num_attention_heads": 32, "num_key_value_heads": 4}
    return tf.Qwen3OmniMoeThinkerConfig(
        text_config=text | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768},
        audio_config={"output_dim": 2048, "n_window": 50, "n_window_infer": 800},
        audio_token_id=audio_token,
        vision_start_token_id=-1,
    ), tf.WhisperFeatureExtractor(feature_size=128)


def random_model(size: str, folder: Path) -> Checkpoint:
    """Its weights are drawn in memory, the same ones each time."""
    tokenizer = tf.AutoTokenizer.from_pretrained(TEST_MODEL)
    tokenizer.add_tokens(["▁", *(f"<|{tag}|>" for tag in _TAGS.split())], special_tokens=True)
    for part in (tokenizer, *_config_and_extractor(size, tokenizer.convert_tokens_to_ids("<|audio_pad|>"))):
        part.save_pretrained(folder)
    model = read_checkpoint(str(folder))

    @functools.cache
    def drawn(device: str, precision: str) -> Any:
        torch.manual_seed(0)
        with torch.device(device):
            network = model.network_class._from_config(copy.deepcopy(model.config), dtype=DTYPES[precision])
        for weight in network.parameters():  # as in the published checkpoints, which are saved in 16 bits
            weight.data.copy_(weight.data.bfloat16())
        return network.eval().requires_grad_(False)

    def load(options: Options, attention: str = IMPLEMENTATION) -> Any:
        """The copies share their weights, since two of the largest would not fit on a GPU."""
        original = drawn(options.device, options.precision)
        shared = {id(weight): weight for weight in original.parameters() if weight.dim() != 4}  # packing changes those
        network = copy.deepcopy(original, shared)
        network.set_attn_implementation(attention)
        return network

    # The real vocabularies have text in nearly every row, so there is next to nothing to ban.
    vars(model).update(load=load, banned_tokens=lambda: [model.token("<|audio_pad|>")])
    return model
