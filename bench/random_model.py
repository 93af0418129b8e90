#!/usr/bin/env python3
"""Writes a model with the shapes of Llama 3.2 1B and random weights, for timing only.

    bench/random_model.py random-1b-q4_K_M.gguf q4_K_M

It has 1.24 billion parameters and no tokenizer. Each tensor has the type that llama-quantize gives.
"""

import argparse
import sys
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

sys.path.append(str(Path(__file__).parents[1] / "examples" / "llm"))
import get_model

LAYERS, WIDTH, HIDDEN, HEADS, KV_HEADS, VOCABULARY = 16, 2048, 8192, 32, 8, 128256
# The types of most matrices, of the embeddings, and of those that get more bits in some layers.
MIXES = {
    "q8_0": (Type.Q8_0, Type.Q8_0, Type.Q8_0),
    "q4_0": (Type.Q4_0, Type.Q6_K, Type.Q4_0),
    "q4_K_M": (Type.Q4_K, Type.Q6_K, Type.Q6_K),
}
LAYERS_WITH_MORE_BITS = 0, 1, 4, 7, 10, 13, 14, 15
# A block is random bytes, but for the f16 scales at these offsets. Weights come out near 0.02.
SCALES = {
    Type.Q8_0: {0: 2.7e-4},
    Type.Q4_0: {0: 4.3e-3},
    Type.Q4_K: {0: 8e-5, 2: 6e-4},
    Type.Q6_K: {208: 1.5e-5},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", type=Path)
    parser.add_argument("mix", choices=MIXES)
    args = parser.parse_args()
    usual, embeddings, finer = MIXES[args.mix]
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(args.output, "llama")

    def add_matrix(name: str, rows: int, columns: int, kind: Type) -> None:
        length, size = gguf.GGML_QUANT_SIZES[kind]
        count = rows * columns // length
        blocks = random.bit_generator.random_raw(count * size // 8).view(np.uint8).reshape(-1, size)
        signs = random.choice(np.array([-1, 1], np.float16), count)
        for offset, scale in SCALES[kind].items():
            blocks.view(np.float16)[:, offset // 2] = signs * scale
        writer.add_tensor(f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=kind)

    config = {
        "model_type": "llama",
        "num_hidden_layers": LAYERS,
        "hidden_size": WIDTH,
        "intermediate_size": HIDDEN,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500000.0,
    }
    get_model.add_settings(writer, config)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(VOCABULARY)

    add_matrix("token_embd", VOCABULARY, WIDTH, embeddings)
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    for layer in range(LAYERS):
        sensitive = finer if layer in LAYERS_WITH_MORE_BITS else usual
        for name in "attn_norm", "ffn_norm":
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(WIDTH, np.float32))
        for name, rows, columns, kind in [
            ("attn_q", WIDTH, WIDTH, usual),
            ("attn_k", WIDTH // HEADS * KV_HEADS, WIDTH, usual),
            ("attn_v", WIDTH // HEADS * KV_HEADS, WIDTH, sensitive),
            ("attn_output", WIDTH, WIDTH, usual),
            ("ffn_gate", HIDDEN, WIDTH, usual),
            ("ffn_up", HIDDEN, WIDTH, usual),
            ("ffn_down", WIDTH, HIDDEN, sensitive),
        ]:
            add_matrix(f"blk.{layer}.{name}", rows, columns, kind)
    get_model.write(writer)


if __name__ == "__main__":
    main()
