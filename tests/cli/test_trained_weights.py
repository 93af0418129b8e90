"""The first block of distilgpt2, run as docs/cli.md shows, against PyTorch."""

import re
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def weights():
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    except OSError as error:
        pytest.skip(f"cannot download distilbert/distilgpt2: {error}")


def test_the_documented_commands_match_pytorch(keyway, shell, source_dir, weights):
    import torch
    from safetensors import safe_open

    def tensor(name):
        return safe_open(weights, "pt").get_tensor(f"transformer.{name}")

    tokens = torch.tensor([464, 2068, 7586, 21831, 18045, 625, 262, 16931, 3290])
    x = tensor("wte.weight")[tokens] + tensor("wpe.weight")[: len(tokens)]
    np.save("x.npy", x.numpy())
    Path("model.safetensors").symlink_to(weights)

    page = (source_dir / "docs" / "cli.md").read_text()
    (script,) = re.findall(r"```sh\n(block=.*?)```", page, re.DOTALL)
    printed = shell("sh", "-ec", f'PATH="$0:$PATH"\n{script}', keyway.program.parent).stdout
    assert re.findall(r"(\w+) ran on cpu:", printed) == ["layer_norm", "matmul", "add", "gelu_tanh"]

    scale, shift = tensor("h.0.ln_2.weight"), tensor("h.0.ln_2.bias")
    normed = torch.nn.functional.layer_norm(x, (768,), scale, shift, eps=1e-5)
    hidden = normed @ tensor("h.0.mlp.c_fc.weight") + tensor("h.0.mlp.c_fc.bias")
    expected = torch.nn.functional.gelu(hidden, approximate="tanh")
    # Both sum 768 products in f32, in different orders.
    tolerance = 16 * torch.finfo(torch.float32).eps * hidden.abs().max().item()
    np.testing.assert_allclose(np.load("y.npy"), expected.numpy(), rtol=0, atol=tolerance)
