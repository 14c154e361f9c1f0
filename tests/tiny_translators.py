"""Small random text models of the real classes. The chat templates are ours, in the manner of each family's."""

import json

import torch
import transformers as tf
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from tiny_checkpoints import LLM, TEXT, tokenizer
from tokenizers import ByteLevelBPETokenizer, SentencePieceBPETokenizer

# It writes the date, and thinks unless it is told not to.
CHATML = (
    "<|im_start|>system\n{{ strftime_now('%d %b %Y') }}<|im_end|>\n{% for turn in messages %}"
    "<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}"
    "<|im_start|>assistant\n<think>\n{% if enable_thinking is false %}</think>\n\n{% endif %}{% endif %}"
)
# It refuses a system turn, and trims.
TURNS = (
    "<bos>{% for turn in messages %}{% if turn.role == 'system' %}{{ raise_exception('no system role') }}{% endif %}"
    "<start_of_turn>{{ turn.role }}\n{{ turn.content | trim }}<end_of_turn>\n{% endfor %}"
    "{% if add_generation_prompt %}<start_of_turn>assistant\n{% endif %}"
)
BART = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 3, "init_std": 0.3, "scale_embedding": True} | {
    f"{part}_{name}": size
    for part in ("encoder", "decoder")
    for name, size in [("attention_heads", 4), ("ffn_dim", 32)]
}
SLIDING = {"sliding_window": 48, "layer_types": ["sliding_attention", "full_attention"] * 2, "num_hidden_layers": 4}


def _chat(model_type, **settings):
    is_gemma = model_type.startswith("gemma")
    tags = ["<bos>", "<start_of_turn>", "<end_of_turn>"] if is_gemma else ["<|im_start|>", "<|im_end|>"]
    words, ids = tokenizer(["<eos>", *tags], ByteLevelBPETokenizer)
    words.add_tokens(["<think>", "</think>"])  # not special, as in Qwen3
    words.chat_template = TURNS if is_gemma else CHATML
    sizes = LLM | {"vocab_size": len(words), "head_dim": 8, "eos_token_id": ids["<eos>"], "tie_word_embeddings": False}
    config = tf.AutoConfig.for_model(
        model_type, **sizes | {"bos_token_id": None, "pad_token_id": ids["<eos>"]} | settings
    )
    return config, words


def chat(model_type, **settings):
    def build(folder):
        config, words = _chat(model_type, **settings)
        return tf.AutoModelForCausalLM.from_config(config), words

    return build


def gemma3(folder):
    text, words = _chat("gemma3_text", **SLIDING)
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = tf.Gemma3Config(text_config=text, vision_config=vision, initializer_range=0.3, tie_word_embeddings=False)
    return tf.Gemma3ForConditionalGeneration(config), words


def gemma4(folder):
    shared = {"num_kv_shared_layers": 2, "hidden_size_per_layer_input": 4, "vocab_size_per_layer_input": 700}
    text, words = _chat("gemma4_text", **SLIDING, **shared, global_head_dim=8, final_logit_softcapping=3.0)
    config = tf.Gemma4Config(text_config=text, initializer_range=0.3, tie_word_embeddings=False)
    return tf.Gemma4ForConditionalGeneration(config), words


def marian(folder):
    SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT), model_prefix=folder / "pieces", vocab_size=200, model_type="bpe", minloglevel=2
    )
    pieces = SentencePieceProcessor(model_file=str(spm := folder / "pieces.model"))
    names = [*map(pieces.id_to_piece, range(len(pieces))), ">>deu<<", ">>nld<<", "<pad>"]
    (folder / "vocab.json").write_text(json.dumps(ids := {name: index for index, name in enumerate(names)}))
    words = tf.MarianTokenizer(str(spm), str(spm), str(folder / "vocab.json"), source_lang="en", target_lang="gem")
    tokens = {"pad_token_id": ids["<pad>"], "decoder_start_token_id": ids["<pad>"], "eos_token_id": ids["</s>"]}
    network = tf.MarianMTModel(tf.MarianConfig(vocab_size=len(ids), forced_eos_token_id=None, **BART, **tokens))
    network.final_logits_bias.normal_()
    return network, words


def nllb(folder):
    bpe = SentencePieceBPETokenizer()
    bpe.train_from_iterator(TEXT, 300, special_tokens=["<s>", "<pad>", "</s>", "<unk>"], show_progress=False)
    model = json.loads(bpe.to_str())["model"]
    words = tf.NllbTokenizer(vocab=model["vocab"], merges=list(map(tuple, model["merges"])))
    return tf.M2M100ForConditionalGeneration(tf.M2M100Config(vocab_size=len(words), **BART)), words


BUILDERS = {
    "marian": marian,
    "nllb": nllb,
    "llama": chat("llama"),
    "mistral": chat("mistral", sliding_window=48),
    "qwen2": chat("qwen2"),
    "qwen3": chat("qwen3"),
    "qwen3_moe": chat("qwen3_moe", num_experts=4, num_experts_per_tok=2, moe_intermediate_size=16),
    "gemma3": gemma3,
    "gemma4": gemma4,
}


def save_translator(family, folder):
    torch.manual_seed(0)
    for part in BUILDERS[family](folder):
        part.save_pretrained(folder)
    return folder
