"""ONNX's softmaxes, norms, loss and TopK, in terms of the catalogue's ops on the last axis."""

import numpy as np

from host import Unmapped


def along(run, op, x, axis, **attrs):
    return np.moveaxis(run(op, np.moveaxis(x, axis, -1), **attrs), -1, axis)


def softmax(op):
    return lambda run, inputs, attrs: [along(run, op, inputs[0], attrs.get("axis", -1))]


def layer_normalization(run, inputs, attrs):
    x, weight, bias = inputs
    axes, eps = list(range(x.ndim))[attrs.get("axis", -1) :], attrs.get("epsilon", 1e-5)
    y = run("layer_norm", x.reshape(-1, weight.size), weight.ravel(), bias.ravel(), eps=eps)
    mean = run("reduce_mean", x, axes=axes, keepdims=True)
    variance = run("reduce_mean", run("sqr", run("sub", x, mean)), axes=axes, keepdims=True)
    return [y.reshape(x.shape), mean, run("rsqrt", run("affine", variance, add=eps))]


def instance_normalization(run, inputs, attrs):
    x, weight, bias = inputs
    y = run("group_norm", x, groups=x.shape[1], eps=attrs.get("epsilon", 1e-5))
    return [run("add", run("mul", y, weight[:, None, None]), bias[:, None, None])]


def cross_entropy(run, inputs, attrs):
    if len(inputs) > 2:
        raise Unmapped("softmax_cross_entropy has no class weights")
    logits, targets = inputs
    loss = run("softmax_cross_entropy", np.moveaxis(logits, 1, -1), targets, **attrs)
    return [loss, along(run, "log_softmax", logits, 1)]


def top_k(run, inputs, attrs):
    x, k, axis = inputs[0], inputs[1].item(), attrs.get("axis", -1)
    if attrs.get("largest", 1):
        order = along(run, "top_k", x, axis, k=k)
    else:
        order = along(run, "argsort", x, axis).take(range(k), axis)
    return [np.take_along_axis(x, order, axis), order]


MAPPINGS = {
    "InstanceNormalization": instance_normalization,
    "LayerNormalization": layer_normalization,
    "LogSoftmax": softmax("log_softmax"),
    "Softmax": softmax("softmax"),
    "SoftmaxCrossEntropyLoss": cross_entropy,
    "TopK": top_k,
}
