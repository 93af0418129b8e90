"""Tiny models that transformers makes, and that get_model.py converts as it does real ones."""

import functools
import json
import os
from dataclasses import dataclass
from pathlib import Path

import get_model
import numpy as np
import pytest

CORPUS = """\
The quick brown fox jumps over the lazy dog. It's 2024, and they've said we'll see 1234567 more.
def area(r):\n    return 3.14159 * r ** 2  # naïve café, déjà vu\n\n\n        pass\t\t
日本語のテキストと中文文本 한국어 🙂🙂 👩‍👩‍👧 aaaaaaaa                 Привет, мир!
"""

LLAMA = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "tie_word_embeddings": False,
}
SCALED = {"rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 64}
# The way in which each splits text, and its config.
TINY = {
    "llama": ("smollm", LLAMA),
    "gpt2": ("gpt-2", {"model_type": "gpt2", "n_embd": 64, "n_layer": 2, "n_head": 2}),
    "llama3": (
        "llama-bpe",
        LLAMA
        | {"tie_word_embeddings": True, "head_dim": 32, "num_key_value_heads": 1}
        | {
            "rope_parameters": SCALED
            | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
        },
    ),
    "yarn": ("smollm", LLAMA | {"rope_parameters": SCALED | {"rope_type": "yarn"}}),
    "linear-with-biases": (
        "smollm",
        LLAMA
        | {"attention_bias": True, "mlp_bias": True}
        | {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 10000.0}},
    ),
    # Wide enough for every block type.
    "wide": ("smollm", LLAMA | {"hidden_size": 256, "intermediate_size": 256}),
}


def train_tokenizer(scheme):
    from tokenizers import Regex, Tokenizer, decoders, models, processors, trainers
    from tokenizers import pre_tokenizers as pre

    is_llama3 = scheme == "llama-bpe"
    first = {
        "gpt-2": [],
        "smollm": [pre.Digits(individual_digits=True)],
        "llama-bpe": [pre.Split(Regex(get_model.LLAMA3_WORDS), "isolated")],
    }[scheme]
    tokenizer = Tokenizer(models.BPE(ignore_merges=is_llama3))
    last = pre.ByteLevel(add_prefix_space=False, use_regex=not is_llama3)
    tokenizer.pre_tokenizer = pre.Sequence([*first, last])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=["<|im_start|>", "<|endoftext|>"],
        initial_alphabet=pre.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([CORPUS], trainer)
    tokenizer.add_tokens(["<tool>", "<tool> é"])
    if is_llama3:
        tokenizer.post_processor = processors.TemplateProcessing(
            single="<|im_start|> $A", special_tokens=[("<|im_start|>", 0)]
        )
    return tokenizer


def save_tiny(name, folder):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    scheme, settings = TINY[name]
    tokenizer = train_tokenizer(scheme)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = AutoConfig.for_model(
        **json.loads(json.dumps(settings)),
        vocab_size=tokenizer.get_vocab_size(),
        bos_token_id=0,
        eos_token_id=None,
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config)
    # As they start, biases are zero, gains are one, and attention is all but uniform.
    for weight in model.parameters():
        weight.data += torch.randn_like(weight) * config.hidden_size**-0.5
    model.save_pretrained(folder)


@dataclass
class Sample:
    gguf: Path
    folder: Path
    oracle: object
    tokenizer: object

    def logits(self, ids):
        import torch

        with torch.no_grad():
            return self.oracle(torch.tensor([ids])).logits[0].numpy()


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """Gives a model by its name: one of TINY, or one on Hugging Face, or a folder."""
    import torch
    from tokenizers import Tokenizer
    from transformers import AutoModelForCausalLM

    @functools.cache
    def make(name):
        work = folder = tmp_path_factory.mktemp("model")
        if name in TINY:
            save_tiny(name, folder)
        else:
            folder = get_model.fetch(name, "config.json", "tokenizer.json", "model*.safetensors")
        get_model.convert(str(folder), work / "model.gguf", "f32")
        oracle = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        return Sample(work / "model.gguf", folder, oracle, tokenizer)

    return make


@pytest.fixture(params=[*list(TINY)[:-1], *os.environ.get("KEYWAY_TEST_MODELS", "").split()])
def model(request, sample):
    return sample(request.param)


class Llm:
    def __init__(self, program, shell):
        self.run = functools.partial(shell, program)

    def __call__(self, *words):
        return self.run(*words).stdout

    def error(self, *words, status=1):
        return self.run(*words, status=status).stderr

    def ids(self, *words):
        return [int(word) for word in self(*words, "--ids").split()]

    def logits(self, gguf, prompt, *words):
        self(gguf, "--prompt", prompt, "--tokens", 0, "--logits", "logits.f32", *words)
        return np.fromfile("logits.f32", np.float32)


@pytest.fixture
def llm(build_dir, shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Llm(build_dir / "bin" / "keyway-llm", shell)
