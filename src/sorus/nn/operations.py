"""The functions that are written against tracers, made callable outside `jit` too."""

from typing import Any

from sorus.compiled.eager import compiled_operation, operation
from sorus.frontends.python.networks import (
    activations,
    attention,
    classification,
    convolution,
    normalization,
    pooling,
)

relu = operation(activations.relu)
softmax = operation(activations.softmax)
log_softmax = operation(activations.log_softmax)

conv1d = operation(convolution.conv1d)
conv2d = operation(convolution.conv2d)
conv_transpose1d = operation(convolution.conv_transpose1d)
conv_transpose2d = operation(convolution.conv_transpose2d)

max_pool1d = operation(pooling.max_pool1d)
max_pool2d = operation(pooling.max_pool2d)
avg_pool1d = operation(pooling.avg_pool1d)
avg_pool2d = operation(pooling.avg_pool2d)
adaptive_avg_pool1d = operation(pooling.adaptive_avg_pool1d)
adaptive_avg_pool2d = operation(pooling.adaptive_avg_pool2d)
adaptive_max_pool1d = operation(pooling.adaptive_max_pool1d)
adaptive_max_pool2d = operation(pooling.adaptive_max_pool2d)

batch_norm = operation(normalization.batch_norm)
layer_norm = operation(normalization.layer_norm)
group_norm = operation(normalization.group_norm)
rms_norm = operation(normalization.rms_norm)

attend = operation(attention.attend)
attention_weights = operation(attention.attention_weights)

cross_entropy = operation(classification.cross_entropy)
nll_loss = operation(classification.nll_loss)


def sync_batch_norm(*arguments: Any) -> Any:
    return compiled_operation(normalization.sync_batch_norm, "eps", "group")(*arguments)
