"""keyway-llm's tokens, logits and text, against tokenizers and transformers."""

import copy
import random
from pathlib import Path

import get_model
import gguf
import numpy as np
import pytest

PROMPT = "Once upon a time, in 1987, a naïve fox wrote `x = 3.5` and said: 日本語 🙂. Then"
PIECES = [
    *("def f(x):\n\treturn x**2  # ok\n", "for (int i = 0; i < n; ++i) {", "a_b-c/d\\e", "$5.99"),
    *("naïve café", "Ångström", "e\u0301", "ΑΒΓ δ", "Привет", "مرحبا", "नमस्ते", "ſ", "İ", "ß"),
    *("日本語のテキスト", "中文文本，。", "한국어", "🙂", "👩‍👩‍👧", "🇳🇴", "\U000f0000", "\ufffd"),
    *(" ", "  ", " " * 17, "\n", "\n\n", " \n ", "\r\n", "\t", "\u00a0", "\u3000", "\u180e"),
    *("\x85", "\x0b", "\x1c", "\x04", "\u2028", "\u200b", "'s", "'S", "'ll", "'RE", "they've"),
    *("1", "1234567", "٣٤", "½", "Ⅷ", "the", "aaaaaaaaaaa", "!!!", "<|endoftext|>", "<|im_start|>"),
    *("<|", "<tool>", "<tool> é"),
]


def test_token_ids_equal_those_of_the_models_own_tokenizer(llm, model):
    text = "".join(random.Random(0).choices(PIECES, k=6000))
    assert llm.ids(model.gguf, "--tokenize", "--prompt", text) == model.tokenizer.encode(text).ids


def test_a_word_of_any_length_is_tokenized(llm, sample):
    model, text = sample("llama3"), " " * 200_000 + "a" * 200_000
    Path("long.txt").write_text(text)
    ids = llm.ids(model.gguf, "--tokenize", "--prompt-file", "long.txt")
    assert ids == model.tokenizer.encode(text).ids


def test_logits_match_transformers(llm, model):
    expected = model.logits(model.tokenizer.encode(PROMPT * 2).ids).ravel()
    for batch in (256, 7):
        logits = llm.logits(model.gguf, PROMPT * 2, "--batch", batch)
        np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3)
        print(f"batch {batch}: logits differ by {np.abs(logits - expected).max():.1e}")


def test_logits_match_with_the_cache_and_some_nodes_on_a_device(llm, sample, build_dir):
    model, simulator = sample("llama"), build_dir / "tests" / "devices" / "packs" / "sim.so"
    words = "--batch", 7, "--plugin-dir", simulator, "--device", "ext"
    expected = model.logits(model.tokenizer.encode(PROMPT).ids).ravel()
    np.testing.assert_allclose(llm.logits(model.gguf, PROMPT, *words), expected, rtol=0, atol=1e-3)
    assert "sim:linear" in llm.run(model.gguf, "--prompt", "Hi", "--profile", *words).stderr


def test_64_greedy_tokens_match_transformers(llm, model):
    prompt = model.tokenizer.encode(PROMPT).ids
    made = llm.ids(model.gguf, "--prompt", PROMPT, "--tokens", 64)
    assert len(made) == 64
    assert made == model.logits(prompt + made[:-1])[len(prompt) - 1 :].argmax(1).tolist()


def test_text_is_whole_characters(llm, sample):
    model = sample("gpt2")
    words = model.gguf, "--prompt", "🙂", "--tokens", 900, "--temperature", 50, "--top-k", 999
    expected = model.tokenizer.decode(llm.ids(*words))
    # Random bytes make some characters that span tokens, and some that are broken.
    assert "\ufffd" in expected and any("\u0100" < c < "\u0400" for c in expected)
    assert llm(*words) == expected.replace("\r\n", "\n").replace("\r", "\n") + "\n"


def test_sampling_follows_its_seed_and_keeps_to_the_likeliest(llm, sample):
    model = sample("llama")
    prompt = model.tokenizer.encode(PROMPT).ids

    def draw(seed, top_k, top_p):
        settings = "--temperature", 0.5, "--seed", seed, "--top-k", top_k, "--top-p", top_p
        made = llm.ids(model.gguf, "--prompt", PROMPT, "--tokens", 200, *settings)
        logits = model.logits(prompt + made[:-1])[len(prompt) - 1 :].astype(np.float64)
        ranks = (logits > logits[range(len(made)), made][:, None]).sum(1)
        odds = np.exp(-np.sort(-logits)[:, :top_k] / 0.5)
        return made, ranks, odds / odds.sum(1, keepdims=True)

    made, ranks, odds = draw(1, 5, 1)
    assert made == draw(1, 5, 1)[0] != draw(2, 5, 1)[0]
    assert set(ranks) == set(range(5))
    # Each rank is drawn about as often as it should be.
    spread = np.sqrt((odds * (1 - odds)).sum(0))
    assert np.all(np.abs(np.bincount(ranks) - odds.sum(0)) < 4 * spread)

    _, ranks, odds = draw(1, 40, 0.5)
    likelier = (odds.cumsum(1) - odds)[range(len(ranks)), ranks]
    assert 0.4 < likelier.max() < 0.5


@pytest.mark.parametrize("name", ["gpt2", "llama3"])
def test_perplexity_scores_the_second_half_of_each_window(llm, sample, name):
    model, window = sample(name), 150
    Path("text.txt").write_text(PROMPT * 8 + "\n")
    ids = model.tokenizer.encode(PROMPT * 8).ids
    surprises = []
    for start in range(0, len(ids) - window + 1, window):
        piece = [ids[0 if name == "llama3" else start], *ids[start + 1 : start + window]]
        logits = model.logits(piece).astype(np.float64)
        surprise = np.log(np.exp(logits).sum(1, keepdims=True)) - logits
        surprises += [surprise[i, piece[i + 1]] for i in range(window // 2, window - 1)]
    words = llm(model.gguf, "--perplexity", "text.txt", "--window", window).split()
    assert int(words[3]) == len(surprises) > window / 2
    assert float(words[1]) == pytest.approx(np.exp(np.mean(surprises)), rel=1e-5)


@pytest.mark.parametrize("types", ["F16", "BF16", "Q8_0 Q4_0 F16 Q5_1 BF16 Q5_0 F32 Q4_1 MXFP4"])
def test_weights_of_any_types_give_the_logits_of_their_values(llm, sample, types):
    import torch

    model = copy.deepcopy(sample("wide"))
    kinds = [gguf.GGMLQuantizationType[name] for name in types.split()]
    writer = gguf.GGUFWriter("mixed.gguf", "llama")
    config = get_model.read_json(model.folder / "config.json")
    get_model.add_settings(writer, config)
    get_model.add_tokenizer(writer, get_model.read_json(model.folder / "tokenizer.json"), config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    parameters = {names.get_name(k, [".weight"]): v for k, v in model.oracle.named_parameters()}
    for i, (name, weight) in enumerate(get_model.weights_of(model.folder, config)):
        kind = kinds[i % len(kinds)]
        writer.add_tensor(name, gguf.quantize(weight, kind), raw_dtype=kind)
        # Rows are rounded one by one, so their order does not matter.
        rounded = gguf.dequantize(gguf.quantize(parameters[name].data.numpy(), kind), kind)
        parameters[name].data = torch.from_numpy(rounded)
    get_model.write(writer)

    expected = model.logits(model.tokenizer.encode(PROMPT).ids).ravel()
    exact = llm.logits("mixed.gguf", PROMPT, "--precision", "exact", "--cache", "f32")
    np.testing.assert_allclose(exact, expected, rtol=0, atol=1e-3)
    # Each of the 15 products adds an error of under 1% when it rounds x to 8 bits.
    error = llm.logits("mixed.gguf", PROMPT) - expected
    assert error.std() < 0.01 * np.sqrt(15) * expected.std()
