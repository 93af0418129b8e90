#!/usr/bin/env python3
"""Gets a llama or gpt2 model from Hugging Face, or from a folder, and writes it as a GGUF file."""

import argparse
import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import huggingface_hub
import ml_dtypes  # noqa: F401  Teaches NumPy the bfloat16 in which most weights come.
import numpy as np
import safetensors
from numpy.typing import NDArray

Json = dict[str, Any]
Array = NDArray[np.float32]

ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "gpt2": gguf.MODEL_ARCH.GPT2}
ACTIVATIONS = {"llama": ("hidden_act", "silu"), "gpt2": ("activation_function", "gelu_new")}
TYPES = ["f32", "f16", "bf16", "q8_0", "q5_0", "q4_0"]
# Buffers that some checkpoints hold beside their weights.
NOT_WEIGHTS = (".attn.bias", ".attn.masked_bias", ".rotary_emb.inv_freq")
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class Unsupported(Exception):
    pass


def fetch(model: str, *patterns: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    return Path(
        huggingface_hub.snapshot_download(
            model, allow_patterns=list(patterns), ignore_patterns="*/*"
        )
    )


def read_json(path: Path) -> Json:
    contents: Json = json.loads(path.read_bytes())
    return contents


def steps_of(stage: Json | None, key: str) -> list[Json]:
    """One of a tokenizer's stages, which may be a sequence, as a list."""
    return [] if stage is None else stage.get(key, [stage])


def scheme_of(tokenizer: Json) -> str:
    """GGUF's name for the way in which the tokenizer splits text."""
    if "merges" in tokenizer["model"] and tokenizer["normalizer"] is None:
        match steps_of(tokenizer["pre_tokenizer"], "pretokenizers"):
            case [*first, {"type": "ByteLevel", "add_prefix_space": False} as last]:
                match first, last.get("use_regex", True):
                    case [], True:
                        return "gpt-2"
                    case [{"type": "Digits", "individual_digits": True}], True:
                        return "smollm"
                    case [{"pattern": {"Regex": pattern}}], False if pattern == LLAMA3_WORDS:
                        return "llama-bpe"
    raise Unsupported("its tokenizer is not byte-level BPE as in GPT-2, SmolLM or Llama 3")


def add_tokenizer(writer: gguf.GGUFWriter, tokenizer: Json, config: Json) -> None:
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(scheme_of(tokenizer))
    # Weights often have a few rows to spare.
    tokens = {i: (f"[PAD{i}]", gguf.TokenType.UNUSED) for i in range(config["vocab_size"])}
    for spelling, i in tokenizer["model"]["vocab"].items():
        tokens[i] = spelling, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    writer.add_token_list([spelling for spelling, _ in tokens.values()])
    writer.add_token_types([kind for _, kind in tokens.values()])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])

    templates = steps_of(tokenizer["post_processor"], "processors")
    writer.add_add_bos_token(any("SpecialToken" in t.get("single", [{}])[0] for t in templates))
    if config.get("bos_token_id") is not None:
        writer.add_bos_token_id(config["bos_token_id"])
    endings = config.get("eos_token_id")
    adders = writer.add_eos_token_id, writer.add_eom_token_id, writer.add_eot_token_id
    for add, token in zip(adders, [endings] if isinstance(endings, int) else endings or []):  # noqa: B905
        add(token)


def add_rope(writer: gguf.GGUFWriter, config: Json, head_size: int) -> None:
    rope: Json = config.get("rope_parameters") or config.get("rope_scaling") or {}
    base = rope.get("rope_theta") or config.get("rope_theta", 10000)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(base)
    kind = rope.get("rope_type", rope.get("type", "default"))
    original = rope.get("original_max_position_embeddings") or config["max_position_embeddings"]
    tuned = rope.keys() & {"attention_factor", "beta_fast", "beta_slow", "mscale", "truncate"}
    if kind == "llama3":
        # Pairs that turn seldom within the original context are slowed by the whole factor.
        turns = original / (2 * math.pi * base ** (np.arange(0, head_size, 2) / head_size))
        speeds = np.interp(
            turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [1 / rope["factor"], 1]
        )
        writer.add_tensor("rope_freqs.weight", (1 / speeds).astype(np.float32))
    elif kind in ("linear", "yarn") and not tuned:
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_rope_scaling_orig_ctx_len(original)
    elif kind != "default":
        raise Unsupported(f"its rope scaling, {rope}, is not plain linear, yarn or llama3")


def head_size_of(config: Json) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def add_settings(writer: gguf.GGUFWriter, config: Json) -> None:
    key, activation = ACTIVATIONS[config["model_type"]]
    if config.get(key, activation) != activation:
        raise Unsupported(f"its {key} is {config[key]}, and not {activation}")
    if config["model_type"] == "gpt2":
        if config.get("scale_attn_by_inverse_layer_idx") or not config.get("scale_attn_weights", 1):
            raise Unsupported("it scales attention in another way than GPT-2")
        writer.add_block_count(config["n_layer"])
        writer.add_context_length(config["n_positions"])
        writer.add_embedding_length(config["n_embd"])
        writer.add_feed_forward_length(config.get("n_inner") or 4 * config["n_embd"])
        writer.add_head_count(config["n_head"])
        writer.add_layer_norm_eps(config["layer_norm_epsilon"])
        return
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config.get("num_key_value_heads") or config["num_attention_heads"])
    writer.add_key_length(head_size_of(config))
    writer.add_value_length(head_size_of(config))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    add_rope(writer, config, head_size_of(config))


def weights_of(folder: Path, config: Json) -> Iterator[tuple[str, Array]]:
    """With GGUF's names and layouts."""
    layers = config.get("n_layer") or config["num_hidden_layers"]
    names = gguf.get_tensor_name_map(ARCHITECTURES[config["model_type"]], layers)
    parts = sorted(folder.glob("model*.safetensors"))
    if not parts:
        raise Unsupported("it has no model.safetensors")
    for part in parts:
        with safetensors.safe_open(part, "numpy") as file:
            for source in file.keys():
                if source.endswith(NOT_WEIGHTS):
                    continue
                name = names.get_name(source, try_suffixes=(".weight", ".bias"))
                if name is None:
                    raise Unsupported(f"its tensor {source} has no place in the architecture")
                weight = file.get_tensor(source).astype(np.float32)
                if config["model_type"] == "gpt2" and name.startswith("blk."):
                    weight = weight.T
                if ".attn_q." in name or ".attn_k." in name:
                    # transformers rotates a head's halves together, and GGUF its neighbours.
                    halves = weight.reshape(-1, 2, head_size_of(config) // 2, *weight.shape[1:])
                    weight = halves.swapaxes(1, 2).reshape(weight.shape)
                yield name, np.ascontiguousarray(weight)


def write(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert(model: str, output: Path, dtype: str) -> None:
    folder = fetch(model, "config.json", "tokenizer.json")
    config = read_json(folder / "config.json")
    if config.get("model_type") not in ARCHITECTURES:
        raise Unsupported(f"its architecture is {config.get('model_type')}, not llama or gpt2")
    partial = output.with_name(output.name + ".partial")
    writer = gguf.GGUFWriter(partial, config["model_type"], use_temp_file=True)
    add_settings(writer, config)
    add_tokenizer(writer, read_json(folder / "tokenizer.json"), config)

    wanted = gguf.GGMLQuantizationType[dtype.upper()]
    for name, weight in weights_of(fetch(model, "model*.safetensors"), config):
        fits = weight.ndim == 2 and weight.shape[1] % gguf.GGML_QUANT_SIZES[wanted][0] == 0
        stored = (
            wanted if fits and name != "position_embd.weight" else gguf.GGMLQuantizationType.F32
        )
        writer.add_tensor(name, gguf.quantize(weight, stored), raw_dtype=stored)

    output.parent.mkdir(parents=True, exist_ok=True)
    write(writer)
    partial.replace(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="such as HuggingFaceTB/SmolLM2-135M-Instruct, or a folder")
    parser.add_argument("output", type=Path, help="the .gguf file to write")
    parser.add_argument("--type", choices=TYPES, default="f32", help="of its matrices (f32)")
    args = parser.parse_args()
    if args.output.suffix != ".gguf":
        parser.error(f"{args.output} does not end in .gguf")
    try:
        convert(args.model, args.output, args.type)
    except Unsupported as error:
        sys.exit(f"{args.model}: {error}; choose another model")
    except KeyError as error:
        sys.exit(f"{args.model}: its config.json or tokenizer.json lacks {error}")
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        sys.exit(f"{args.model}: {error}")


if __name__ == "__main__":
    main()
