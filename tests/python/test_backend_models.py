"""Small random models of real architectures, unmodified, under the backend and under patch()."""

import keyway.torch
import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

SIZES = {"vocab_size": 99, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}


def text():
    mask = torch.ones(2, 12, dtype=torch.long)
    mask[1, 9:] = 0
    return {"input_ids": torch.randint(99, (2, 12)), "attention_mask": mask}


def gpt2():
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**SIZES)), text()


def bert():
    return transformers.BertModel(transformers.BertConfig(**SIZES, intermediate_size=96)), text()


def llama():
    config = transformers.LlamaConfig(**SIZES, intermediate_size=96, num_key_value_heads=2)
    return transformers.LlamaForCausalLM(config), text()


def resnet():
    config = transformers.ResNetConfig(hidden_sizes=[64, 72], depths=[1, 1], layer_type="basic")
    model = transformers.ResNetForImageClassification(config)
    for name, tensor in model.state_dict().items():
        if "normalization" in name and tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    return model, {"pixel_values": torch.randn(2, 3, 36, 44)}


@pytest.fixture(autouse=True)
def inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def run(make, speed_up):
    model, inputs = make()
    want = model.eval()(**inputs)
    report = keyway.torch.report(speed_up(model), **inputs)
    torch.testing.assert_close(report.result[0], want[0], rtol=1e-4, atol=1e-4)
    return report, {op: count for (op, _), count in report.kernels.items()}


def compiled(model):
    return torch.compile(model, backend="keyway", fullgraph=True)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (gpt2, {"flash_attn": 1, "gelu_tanh": 1, "layer_norm": 3}),
        (bert, {"flash_attn": 1, "gelu_erf": 1, "layer_norm": 3}),
        (resnet, {"conv2d_nhwc_winograd": 3, "conv2d_nhwc": 3, "pool2d_nhwc": 1, "relu": None}),
    ],
)
def test_a_model_is_one_program(make, expected):
    report, ops = run(make, compiled)
    assert report.share > 0.99
    assert len(report.programs) == 1
    assert {op: ops.get(op) for op in expected} == expected


def test_winograd_can_be_refused_and_flops_are_counted_as_pytorch_does():
    options = {"winograd": False}
    report, ops = run(resnet, lambda m: torch.compile(m, backend="keyway", options=options))
    assert ops["conv2d_nhwc"] == 6
    model, inputs = resnet()
    with FlopCounterMode(display=False) as counter:
        model(**inputs)
    products = [node for node in report.nodes if "convolution" in node.op or "mm" in node.op]
    assert sum(node.flops for node in products) == counter.get_total_flops()


def test_a_packs_fused_op_fires_in_a_llama(build_pack, configure, pytestconfig):
    configure(plugin_dirs=[build_pack(pytestconfig.rootpath / "examples" / "add_norm")])
    with keyway.policy(prefer="add_norm"):  # So that no timing decides.
        report, ops = run(llama, compiled)
    assert ops["add_norm.add_rms_norm"] == 2
    assert "add_norm.add_rms_norm" in str(report)


@pytest.mark.parametrize("make", [gpt2, bert, llama, resnet])
def test_patch(make):
    report, ops = run(make, keyway.torch.patch)
    assert report.share == 1
    assert "linear" in ops
