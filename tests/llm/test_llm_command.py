"""keyway-llm as a command: packs, profiles, limits and bad input."""

import re
import sys
from pathlib import Path

import get_model
import gguf
import pytest

HERE = Path(__file__).parent
PROMPT = "The quick brown fox"


@pytest.fixture
def tiny(sample):
    return sample("llama").gguf


def edited(source, changes):
    """A copy of a file, with other metadata."""
    reader = gguf.GGUFReader(source)
    metadata = {key: f.contents() for key, f in reader.fields.items() if "GGUF" not in key}
    metadata |= changes
    writer = gguf.GGUFWriter("edited.gguf", metadata.pop("general.architecture"))
    for key, value in metadata.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    get_model.write(writer)
    return "edited.gguf"


def providers_of(op, profile):
    return set(re.findall(rf"^{op} +(\w+):", profile, re.MULTILINE))


def test_a_dropped_pack_is_used_only_if_it_is_right(llm, tiny, keyway, shell):
    Path("packs").mkdir()
    Path("mine.textproto").write_text(
        'provider { name: "mine" version: "1.0.0" }\n'
        'kernel { op: "rms_norm" dtypes: "f32" layout: CONTIGUOUS }\n'
    )
    keyway("embed", "mine.textproto", "-o", "contracts.c")
    words = tiny, "--prompt", PROMPT, "--profile", "--plugin-dir", "packs", "--prefer", "mine"
    before = llm.run(*words)
    assert providers_of("rms_norm", before.stderr) == {"cpu"}

    for faulty, provider in (0, "mine"), (1, "cpu"):
        sources = HERE / "rms_norm_pack.c", "contracts.c", f"-I{HERE.parents[1]}/abi/include"
        shell("cc", "-O2", "-shared", "-fPIC", f"-DFAULTY={faulty}", *sources, "-lm", "-o", "new")
        Path("new").replace("packs/mine.so")
        after = llm.run(*words)
        assert providers_of("rms_norm", after.stderr) == {provider}
        assert after.stdout == before.stdout


def test_the_profile_counts_steps_and_marks_the_reference(llm, tiny):
    words = tiny, "--prompt", PROMPT, "--tokens", 5, "--profile"
    profile = llm.run(*words).stderr
    # Two layers: once for the prompt, and once for each token but the last.
    assert re.findall(r"^flash_attn +cpu:\w+ +(\d+)", profile, re.MULTILINE) == ["2", "8"]
    assert "reference" not in profile
    profile = llm.run(*words, "--prefer", "flash_attn=reference").stderr
    assert re.search(r"^flash_attn +reference:.* slow", profile, re.MULTILINE)


def test_the_benchmark_reports_both_speeds(llm, tiny):
    lines = llm(tiny, "--bench", "--prefill", 40, "--tokens", 9, "--depth", 100).splitlines()
    assert [line.split()[:2] for line in lines] == [["prefill", "40"], ["decode", "9"]]
    assert "needs 512 tokens, but the context" in llm.error(tiny, "--bench")


def test_the_context_is_a_limit(llm, tiny):
    # Each digit is a token.
    assert "prompt has 257 tokens, but the context" in llm.error(tiny, "--prompt", "7" * 257)
    done = llm.run(tiny, "--prompt", "7" * 254, "--ids")
    assert len(done.stdout.split()) == 3 and "context of 256 tokens is full" in done.stderr


def test_it_stops_at_the_end_of_text(llm, tiny):
    made = llm.ids(tiny, "--prompt", PROMPT, "--tokens", 20)
    stopping = edited(tiny, {"tokenizer.ggml.eos_token_id": made[9]})
    assert llm.ids(stopping, "--prompt", PROMPT) == made[: made.index(made[9]) + 1]


def test_a_file_from_windows_gives_the_same_tokens(llm, tiny):
    Path("text.txt").write_bytes("é one\r\n\r\ntwo\r\n".encode("utf-8-sig"))
    expected = llm(tiny, "--tokenize", "--prompt", "é one\n\ntwo")
    assert llm(tiny, "--tokenize", "--prompt-file", "text.txt") == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_are_refused(llm, tiny, encoding):
    Path("text.txt").write_text("café au lait", encoding)
    assert "text.txt: line 1 is not UTF-8" in llm.error(tiny, "--perplexity", "text.txt")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"general.architecture": "mamba"}, 'its architecture is "mamba"'),
        ({"tokenizer.ggml.model": "llama"}, 'its tokenizer is of the kind "llama"'),
        ({"tokenizer.ggml.pre": "tekken"}, 'its pre-tokenizer is "tekken"'),
        ({"tokenizer.ggml.merges": ["q zz"]}, 'its merge "q zz" needs a token'),
        ({"llama.rope.scaling.type": "longrope"}, 'its rope scaling is "longrope"'),
        ({"llama.expert_count": 8}, "is a mixture of experts"),
        ({"llama.attention.head_count": 0}, "its llama.attention.head_count is 0"),
        ({"llama.attention.head_count": 8}, "its tensors do not fit its settings"),
        ({"llama.block_count": 3}, 'has no tensor "blk.2.'),
        ({"llama.block_count": "two"}, 'metadata "llama.block_count" is one text'),
    ],
)
def test_a_model_that_cannot_run_is_named_with_the_cause(llm, tiny, changes, message):
    assert f"edited.gguf: {message}" in llm.error(edited(tiny, changes), "--prompt", PROMPT)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([], 2, "give one of --prompt"),
        (["--prompt", "two", "words"], 2, "put a prompt in quotes"),
        (["--prompt"], 2, "--prompt needs a value"),
        (["--promt", "a"], 2, "--promt is not an option"),
        (["--prompt", "a", "--tokens", "1e3"], 2, "--tokens takes a whole number"),
        (["--prompt", "a", "--top-p", "nan"], 2, "--top-p takes a number from 0 to 1"),
        (["--prompt", "a", "--cache", "q4"], 2, "--cache takes one of f16, bf16, f32"),
        (["--prompt", ""], 1, "the prompt is empty"),
        (["--prompt", "a", "--logits", "no/where"], 1, "no/where: cannot write it"),
        (["--perplexity", "absent.txt"], 1, "absent.txt: cannot read it"),
        (["--perplexity", "."], 1, "Is a directory"),
    ],
)
def test_wrong_usage_is_explained(llm, tiny, words, status, message):
    assert message in llm.error(tiny, *words, status=status)


def test_get_model_writes_a_file_or_says_why_not(llm, sample, shell):
    script = sys.executable, get_model.__file__
    shell(*script, sample("gpt2").folder, "new/q8.gguf", "--type", "q8_0")
    assert providers_of("qmatmul", llm.run("new/q8.gguf", "--prompt", "a", "--profile").stderr)
    Path("config.json").write_text('{"model_type": "t5"}')
    assert "its architecture is t5" in shell(*script, ".", "t5.gguf", status=1).stderr
