"""Normalization, losses, recurrent cells, quantization and the ops of TensorFlow's optimiser."""

import numpy as np

from tests.kernels.cases.windows import compiled, raw
from tests.kernels.table import Case, array, sample

x, empty = sample(2, 3, 4, 3), sample(0)
scale, offset, mean = (sample(3, seed=seed) for seed in range(3))
variance = sample(3, low=0.5)
PARAMETERS = scale, offset, mean, variance


def norm(*inputs, op="FusedBatchNormV3", **attrs):
    def peer(tf, *inputs, **attrs):
        """TensorFlow leaves its reserve spaces undefined, but for the first two in training."""
        outputs = raw(tf, op, *inputs, **attrs)
        used = outputs[3:5] if attrs.get("is_training", True) else inputs[3:5]
        return [*outputs[:3], *used, 0.0][: len(outputs)]

    return Case(op, *inputs, **attrs, peer=peer)


def norm_gradient_peer(tf, *inputs, **attrs):
    return [*compiled("FusedBatchNormGradV3")(tf, *inputs, **attrs)[:3], empty, empty]


pair = array([1, 5]).reshape(2, 1, 1, 1)

# fmt: off
CASES = [
    norm(pair, (3.0,), (1.0,), (1.0,), (3.0,), epsilon=1.0, is_training=False,
         expect=[array([1, 7]).reshape(pair.shape), (1.0,), (3.0,), (1.0,), (3.0,), 0.0]),
    # The running variance is the unbiased one.
    norm(pair, (3.0,), (1.0,), empty, empty, epsilon=5.0,
         expect=[array([-1, 3]).reshape(pair.shape), (3.0,), (8.0,), (3.0,), (4.0,), 0.0]),
    norm(x, *PARAMETERS, exponential_avg_factor=0.25),
    norm(x[:1, :1, :1], scale, offset, empty, empty),
    norm(x[:0], *PARAMETERS, smooth=False),
    Case("FusedBatchNorm", x[:0], *PARAMETERS, is_training=False,
         expect=[x[:0], mean, variance, mean, variance], peer="TensorFlow gives NaN statistics"),
    norm(x, scale[:2], *PARAMETERS[1:], error="size of scale"),
    norm(x, scale, offset, empty, empty, is_training=False, error="size of mean"),
    norm(x[0], *PARAMETERS, error="rank 4"),
    Case("LRN", x),
    Case("LRN", sample(1, 2, 2, 9), depth_radius=2, bias=2.0, alpha=0.3, beta=0.75),
    Case("LRN", array([[[[3, 4, 0]]]]), depth_radius=1, bias=0.0,
         expect=array([[[[0.6, 0.8, 0]]]])),
    Case("LRN", x[0], error="rank 4"),
]
# fmt: on
for training in (False, True):
    for layout, images in {"NHWC": x, "NCHW": x, "NDHWC": x[None], "NCDHW": x[..., None]}.items():
        attrs = {"is_training": training, "data_format": layout, "epsilon": 0.01}
        inputs = sample(*images.shape, seed=1), images, scale, mean, variance, 0.0
        CASES += [
            norm(images, *PARAMETERS, **attrs),
            Case("FusedBatchNormGradV3", *inputs, **attrs, peer=norm_gradient_peer),
        ]
    CASES += [
        norm(x, *PARAMETERS, op="FusedBatchNorm", is_training=training),
        norm(x.astype(np.float16), *PARAMETERS, op="FusedBatchNormV2", is_training=training),
    ]
