"""keyway-llm --device cuda."""

import re
from pathlib import Path

import get_model
import numpy as np
import pytest

TEXT = "Once upon a time, in 1987, a quick fox said that they've seen the lazy dog. " * 12


@pytest.mark.parametrize("name", ["llama3", "gpt2"])
def test_logits_match_transformers_and_no_kernel_runs_on_the_cpu(gpu, llm, sample, name):
    model, prompt = sample(name), TEXT[:200]
    expected = model.logits(model.tokenizer.encode(prompt).ids).ravel()
    for batch in (256, 7):
        logits = llm.logits(model.gguf, prompt, "--batch", batch, "--device", "cuda")
        np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3)
    done = llm.run(model.gguf, "--prompt", "Hi", "--tokens", 4, "--device", "cuda", "--profile")
    providers = set(re.findall(r"\b(cpu|blas|reference|cuda):\w", done.stdout + done.stderr))
    assert providers == {"cuda"}


@pytest.mark.parametrize("kind", ["f16", "q8_0", "q4_0"])
def test_perplexity_is_within_half_a_per_cent_of_the_cpus(gpu, llm, sample, kind):
    get_model.convert(str(sample("wide").folder), Path("model.gguf"), kind)
    Path("text.txt").write_text(TEXT)
    words = "model.gguf", "--perplexity", "text.txt", "--window", 128
    on_cpu, on_gpu = (float(llm(*words, *more).split()[1]) for more in ((), ("--device", "cuda")))
    assert on_gpu == pytest.approx(on_cpu, rel=0.005)
