"""The fused ops that TensorFlow's optimiser leaves in files."""

from tests.kernels.table import Case, array, sample


def private(op, *inputs, **attrs):
    """A row for an op that `tf.raw_ops` hides, but a graph can hold."""

    def peer(tf, *inputs, **attrs):
        from tensorflow.python.framework import op_def_registry
        from tensorflow.python.framework.op_def_library import apply_op

        names = {
            "_FusedMatMul": ["a", "b", "args"],
            "_FusedConv2D": ["input", "filter", "args", "host_args"],
            "_UnaryOpsComposition": ["x"],
        }[op]
        if op == "_FusedConv2D":
            inputs, attrs = (*inputs, []), {**attrs, "num_args": len(inputs[2])}
        # None stands for an attribute's default.
        defaults = {
            a.name: None for a in op_def_registry.get(op).attr if a.HasField("default_value")
        }
        defaults.pop("num_host_args", None)
        attrs = defaults | attrs
        return tf.function(lambda: apply_op(op, name="y", **dict(zip(names, inputs)), **attrs))()

    return Case(op, *inputs, **attrs, peer=peer)


def gelu_of_product(approximate):
    return lambda tf, a, b, args, **_: tf.nn.gelu(a @ b + args[0], approximate)


def depthwise_relu6(tf, x, w, args, strides, padding, **_):
    return tf.nn.relu6(tf.nn.depthwise_conv2d(x, w, strides, padding) + args[0])


def norm_plus_side(tf, x, scale, offset, mean, variance, side, **_):
    y = tf.nn.batch_normalization(x, mean, variance, offset, scale, 1e-4)
    return [tf.nn.relu(y + side[0]), mean, variance, mean, variance, 0.0]


a, b, bias = sample(2, 3), sample(3, 4), sample(4)
x, w = sample(1, 4, 5, 4), sample(2, 2, 4, 4)
NORM = [*(sample(4, seed=seed) for seed in range(3)), sample(4, low=0.5)]
MARGINS = (0, 0), (1, 2), (2, 0), (0, 0)
WINDOW = {"strides": [1, 2, 1, 1], "padding": "SAME"}

# fmt: off
CASES = [
    private("_FusedMatMul", array([[1, 2]]), array([[1, -1], [1, -1]]), [(1.0, 1.0)],
            fused_ops=["BiasAdd", "LeakyRelu"], leakyrelu_alpha=0.5, expect=array([[4, -1]])),
    *[private("_FusedMatMul", a, b.T, [bias], transpose_b=True, fused_ops=["BiasAdd", *last])
      for last in ([], ["Relu"], ["Relu6"], ["Elu"], ["Tanh"], ["Sigmoid"])],
    *[Case("_FusedMatMul", a, b, [bias], fused_ops=["BiasAdd", name], peer=gelu_of_product(rough))
      for name, rough in [("GeluExact", False), ("GeluApproximate", True)]],
    Case("_FusedMatMul", a, b, [bias, bias], fused_ops=["BiasAdd"], error="takes 1 more inputs",
         peer="TensorFlow does not check this"),
    private("_FusedMatMul", a, b, [bias], fused_ops=["BiasAdd", "Shape"], error="elementwise op"),
    private("_FusedConv2D", x, w, [bias], **WINDOW, fused_ops=["BiasAdd", "Relu"]),
    private("_FusedConv2D", x, w, NORM, **WINDOW, fused_ops=["FusedBatchNorm", "Elu"], epsilon=0.1),
    Case("_FusedDepthwiseConv2dNative", x, w[..., :1], [bias], strides=[1, 1, 1, 1], padding="SAME",
         fused_ops=["BiasAdd", "Relu6"], peer=depthwise_relu6),
    Case("FusedPadConv2D", x, MARGINS, w, mode="REFLECT", **WINDOW),
    *[Case("FusedResizeAndPadConv2D", x, (6, 7), MARGINS, w, mode="SYMMETRIC", **WINDOW,
           resize_align_corners=aligned, smooth=False) for aligned in (False, True)],
    Case("_FusedBatchNormEx", x, *NORM, [x[:, ::-1]], activation_mode="Relu", is_training=False,
         peer=norm_plus_side),
    private("_UnaryOpsComposition", (-4.0, 9.0), op_names=["Abs", "Sqrt", "Neg"],
            expect=(-2.0, -3.0)),
    private("_UnaryOpsComposition", a, op_names=["Relu6", "Exp", "Rsqrt", "Tanh"]),
    private("_UnaryOpsComposition", a, op_names=["Size"], error="elementwise op"),
]
# fmt: on
