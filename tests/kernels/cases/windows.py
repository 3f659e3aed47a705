"""Convolution and pooling."""

import inspect

import numpy as np

from tests.kernels.table import Case, array, sample

ONES, TWOS = [1, 1, 1, 1], [1, 2, 2, 1]


def image(rows):
    return array(rows)[None, :, :, None]


def raw(tf, op, *inputs, **attrs):
    function = getattr(tf.raw_ops, op)
    return function(**dict(zip(inspect.signature(function).parameters, inputs)), **attrs)


def channels_first(case, images, sizes=None):
    """The same row with channels first. `images` and `sizes` are positions among its inputs.

    TensorFlow has few such kernels on the CPU, so it answers the original and transposes.
    """
    rank = case.inputs[images[0]].ndim
    order = [0, rank - 1, *range(1, rank - 1)]
    inputs = [x.transpose(order) if i in images else x for i, x in enumerate(case.inputs)]
    if sizes is not None and len(inputs[sizes]) == rank:
        inputs[sizes] = inputs[sizes][order]
    attrs = {
        name: np.reshape(value, (rank, -1))[order].ravel().tolist()
        if isinstance(value, list)
        else value
        for name, value in case.attrs.items()
    }

    def peer(tf, *_, **__):
        original = map(tf.constant, case.inputs)
        ask = case.peer or (lambda tf, *inputs, **attrs: raw(tf, case.op, *inputs, **attrs))
        y = ask(tf, *original, **case.attrs)
        return y if "Filter" in case.op else tf.transpose(y, order)

    return Case(case.op, *inputs, **attrs, data_format={4: "NCHW", 5: "NCDHW"}[rank], peer=peer)


def compiled(op):
    """XLA has the grouped, dilated and channels-first kernels that TensorFlow lacks on the CPU."""

    def peer(tf, *inputs, **attrs):
        return tf.function(lambda: raw(tf, op, *inputs, **attrs), jit_compile=True)()

    return peer


PLANAR = "Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"
SOLID = "Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"
DEPTHWISE = [f"DepthwiseConv2dNative{end}" for end in ("", "BackpropInput", "BackpropFilter")]


def convolutions(ops, x, w, y, *, xla=False, first=False, dtype="float32", **attrs):
    """A convolution and its adjoints, from the shapes of its input, filter and output."""
    x, w, y = (sample(*shape, dtype=dtype) for shape in (x, w, y))
    attrs = {"strides": [1] * x.ndim, "padding": "SAME", **attrs}
    inputs = (x, w), (x.shape, w, y), (x, w.shape, y)
    rows = [Case(op, *i, **attrs, peer=compiled(op) if xla else None) for op, i in zip(ops, inputs)]
    if first:
        rows += map(channels_first, rows[:], [[0], [2], [0, 2]], [None, 0, None])
    return rows


x, w = sample(2, 5, 6, 4), sample(3, 2, 4, 3)
ONEDNN = "TensorFlow's oneDNN kernel overlooks this case"
VALID, SAME = {"strides": ONES, "padding": "VALID"}, {"strides": ONES, "padding": "SAME"}
UNEVEN = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 2, 0, 1, 3, 0, 0]}
grid, box = image([[1, 2, 3], [4, 5, 6], [7, 8, 9]]), np.ones((2, 2, 1, 1), "float32")

# fmt: off
CASES = [
    Case("Conv2D", grid, box, **VALID, expect=image([[12, 16], [24, 28]])),
    # SAME puts the odd row and column of padding at the end.
    Case("Conv2D", grid, box, strides=TWOS, padding="SAME", expect=image([[12, 9], [15, 9]])),
    Case("Conv2D", grid, box, **VALID, dilations=TWOS, expect=image([[20]])),
    Case("Conv2DBackpropInput", (1, 3, 3, 1), box, image([[1, 2], [3, 4]]), **VALID,
         expect=image([[1, 3, 2], [4, 10, 6], [3, 7, 4]])),
    Case("DepthwiseConv2dNative", array([[[[1, 10]]]]), array([[[[1, 2], [3, 4]]]]), **VALID,
         expect=array([[[[1, 2, 30, 40]]]])),
    *convolutions(PLANAR, x.shape, w.shape, (2, 5, 6, 3)),
    *convolutions(PLANAR, x.shape, w.shape, (2, 3, 2, 3), strides=[1, 2, 3, 1], first=True),
    *convolutions(PLANAR, x.shape, w.shape, (2, 2, 3, 3), strides=TWOS, padding="VALID"),
    *convolutions(PLANAR, x.shape, w.shape, (2, 5, 9, 3), **UNEVEN, first=True),
    *convolutions(PLANAR, x.shape, (1, 1, 4, 3), (2, 5, 6, 3)),
    *convolutions(PLANAR, x.shape, (1, 1, 4, 3), (2, 3, 3, 3), strides=TWOS),
    *convolutions(PLANAR, (1, 2, 2, 1), (5, 7, 1, 2), (1, 2, 2, 2)),
    *convolutions(PLANAR, x.shape, w.shape, (2, 5, 6, 3), dilations=[1, 2, 3, 1], xla=True,
                  first=True),
    *convolutions(PLANAR, x.shape, (3, 2, 2, 6), (2, 3, 3, 6), strides=TWOS, xla=True),
    *convolutions(PLANAR, (0, 5, 6, 4), w.shape, (0, 5, 6, 3), xla=True),
    *convolutions(PLANAR, x.shape, w.shape, (2, 5, 6, 3), dtype="float64"),
    *convolutions(PLANAR, (1, 2, 2, 2), (2, 1, 2, 3), (1, 2, 2, 3), dtype="float16"),
    *convolutions(PLANAR, x.shape, w.shape, (2, 5, 6, 3), dtype="int32")[:2],
    *convolutions(DEPTHWISE, x.shape, (3, 3, 4, 1), x.shape, first=True),
    *convolutions(DEPTHWISE, x.shape, (3, 3, 4, 1), (2, 2, 2, 4), strides=TWOS, padding="VALID"),
    *convolutions(DEPTHWISE, x.shape, (3, 2, 4, 2), (2, 5, 9, 8), **UNEVEN),
    *convolutions(DEPTHWISE, x.shape, (2, 2, 4, 1), x.shape, dilations=TWOS, xla=True),
    *convolutions(DEPTHWISE, (1, 3, 3, 2), (2, 2, 2, 5), (1, 3, 3, 10)),
    *convolutions(DEPTHWISE, (1, 3, 3, 1), (2, 2, 1, 3), (1, 3, 3, 3)),
    *convolutions(SOLID, (2, 3, 4, 5, 2), (2, 3, 2, 2, 3), (2, 3, 2, 2, 3),
                  strides=[1, 1, 2, 3, 1], first=True),
    *convolutions(SOLID, (1, 3, 4, 5, 2), (2, 2, 2, 2, 3), (1, 1, 3, 2, 3), padding="VALID",
                  dilations=[1, 2, 1, 3, 1], xla=True),
    Case("Conv2D", sample(1, 2, 2, 4), w, **VALID, expect=np.zeros((1, 0, 1, 3), "float32"),
         peer=ONEDNN),
    Case("Conv2D", sample(1, 1, 2, 4), w, **VALID, error="does not fit"),
    Case("Conv2D", sample(1, 5, 6, 3), w, **VALID, error="multiple of the filter's 4"),
    Case("Conv2D", x, sample(1, 1, 2, 3), **VALID, error="multiple of the 2 groups"),
    Case("Conv2D", x, sample(0, 1, 4, 3), **VALID, error="must not be empty"),
    Case("Conv2D", x[0], w, **VALID, error="rank 4"),
    Case("Conv2D", x, w, strides=[1, 1], padding="SAME", error="4 positive sizes"),
    Case("Conv2D", x, w, strides=[1, 0, 1, 1], padding="SAME", error="4 positive sizes"),
    Case("Conv2D", x, w, strides=[2, 1, 1, 1], padding="SAME", error="1 for the batch"),
    Case("Conv2D", x, w, strides=ONES, padding="EXPLICIT", error="must be 8 sizes", peer=ONEDNN),
    Case("Conv2D", x, w, **SAME, explicit_paddings=[0] * 8, error="needs EXPLICIT", peer=ONEDNN),
    Case("Conv2D", x, w, **SAME, data_format="NDHWC", error="data_format of 4 axes"),
    Case("DepthwiseConv2dNative", x, sample(1, 1, 2, 1), **VALID, error="channels"),
    Case("Conv2DBackpropInput", x.shape, w, sample(2, 4, 6, 3), **SAME, error="must agree"),
    Case("Conv2DBackpropFilter", x, w.shape, sample(2, 5, 6, 2), **SAME, error="must agree"),
    Case("Conv", x, w, strides=TWOS, padding="SAME"),
    Case("Conv", sample(3, *x.shape), w, **VALID, batch_dims=2),
    Case("Conv", sample(1, 3, 4, 5, 2), sample(2, 2, 2, 2, 3), strides=[1] * 5, padding="VALID"),
    Case("Conv", grid.reshape(1, 1, 3, 3), box, **VALID, data_format="CHANNELS_FIRST",
         expect=array([[[[12, 16], [24, 28]]]]), peer="TensorFlow has it only on a GPU"),
    Case("Conv", x, w, strides=[1, 1], padding="SAME", error="4 or 5 sizes"),
    sizes_alone := Case("Conv2DBackpropInput", (5, 6), w, sample(2, 5, 6, 3), **SAME),
    channels_first(sizes_alone, [2], 0),
]
# fmt: on


def pools(x, y, *, first=False, **attrs):
    """Both kinds of pooling and their gradient ops, from the shapes of input and output."""
    x, grad = sample(*x), sample(*y, seed=1)
    most, mean = (name + ("3D" if x.ndim == 5 else "") for name in ("MaxPool", "AvgPool"))

    def to_peaks(tf, x, _, grad, **attrs):
        return raw(tf, f"{most}Grad", x, raw(tf, most, x, **attrs), grad, **attrs)

    rows = [Case(most, x, **attrs), Case(f"{most}Grad", x, grad, grad, **attrs, peer=to_peaks)]
    if attrs["padding"] != "EXPLICIT":
        rows += [Case(mean, x, **attrs), Case(f"{mean}Grad", x.shape, grad, **attrs)]
    if first:
        rows += map(channels_first, rows[:], [[0], [0, 1, 2], [0], [1]], [None, None, None, 0])
    return rows


HALVING = {"ksize": TWOS, "strides": TWOS, "padding": "SAME"}
ACROSS = {"ksize": [1, 1, 1, 2], "strides": [1, 1, 1, 2], "padding": "VALID"}
ones = np.ones((1, 3, 3, 1), "float32")

# fmt: off
CASES += [
    Case("AvgPool", ones, ksize=[1, 3, 3, 1], **SAME, expect=ones),
    Case("AvgPool", grid, **HALVING, expect=image([[3, 4.5], [7.5, 9]])),
    Case("MaxPool", -grid, **HALVING, expect=image([[-1, -3], [-7, -9]])),
    # Of equal maxima, the first takes the whole gradient.
    Case("MaxPoolGrad", image([[0, 1], [1, 1]]), image([[1]]), image([[5]]), **HALVING,
         expect=image([[0, 5], [0, 0]]), smooth=False),
    Case("MaxPool", grid, ksize=[1, 2**31 - 1, 2**31 - 1, 1], **SAME, expect=9 * ones,
         peer="TensorFlow's time grows with the window"),
    *pools(x.shape, (2, 3, 3, 4), **HALVING),
    *pools(x.shape, (2, 5, 3, 4), ksize=[1, 3, 2, 1], strides=[1, 1, 2, 1], padding="SAME",
           first=True),
    *pools(x.shape, (2, 2, 2, 4), ksize=[1, 3, 3, 1], strides=TWOS, padding="VALID"),
    *pools(x.shape, (2, 1, 1, 4), ksize=[1, 5, 6, 1], **VALID),
    *pools(x.shape, (2, 3, 3, 4), ksize=ONES, strides=TWOS, padding="VALID"),
    *pools(x.shape, (2, 5, 7, 4), ksize=[1, 3, 4, 1], strides=ONES, **UNEVEN, first=True),
    *pools((0, 4, 4, 2), (0, 2, 2, 2), **HALVING),
    *pools((2, 3, 4, 5, 2), (2, 3, 2, 2, 2), ksize=[1, 2, 3, 2, 1], strides=[1, 1, 2, 3, 1],
           padding="SAME", first=True),
    *[Case("MaxPool", sample(1, 3, 3, 2, dtype=d, low=-9), **HALVING)
      for d in ("int32", "uint8", "float16", "float64")],
    Case("AvgPool", sample(1, 3, 3, 2, dtype="float16"), **HALVING),
    Case("MaxPool", x, **ACROSS, expect=np.maximum(x[..., ::2], x[..., 1::2]), smooth=False),
    Case("MaxPool", x[..., :3], **ACROSS, error="evenly|cannot reshape"),
    Case("MaxPool", x, ksize=[2, 1, 1, 1], **VALID, error="1 for the batch"),
    Case("MaxPool", x, ksize=[1, 0, 1, 1], **VALID, error="positive"),
    Case("MaxPool", x, ksize=TWOS, strides=ONES, **UNEVEN, error="smaller than the window"),
    Case("AvgPool", x, ksize=[1, 9, 1, 1], **VALID, error="does not fit"),
    Case("AvgPoolGrad", x.shape, x, **HALVING, error="must agree"),
    Case("MaxPoolGrad", x, x, x, **HALVING, error="must agree|must start with"),
    Case("MaxPoolV2", x, (1, 3, 2, 1), (1, 2, 1, 1), padding="SAME"),
    Case("MaxPoolV2", grid.reshape(1, 1, 3, 3), (1, 1, 2, 3), (1, 1, 1, 1), padding="VALID",
         data_format="NCHW", expect=image([[6], [9]]).reshape(1, 1, 2, 1), peer="not on the CPU"),
    Case("MaxPoolV2", array([[[[1, 4, 3, 2]]]]), (1, 1, 1, 2), (1, 1, 1, 2), padding="VALID",
         expect=array([[[[4, 3]]]]), smooth=False),
    Case("MaxPoolV2", x, (1, 3), (1, 2, 1, 1), padding="SAME", error="4 positive sizes"),
    Case("MaxPoolWithArgmax", grid, **HALVING,
         expect=[image([[5, 6], [8, 9]]), image([[4, 5], [7, 8]]).astype("int64")]),
    *[Case("MaxPoolWithArgmax", x, **HALVING, include_batch_in_index=b) for b in (False, True)],
]
# fmt: on

# fmt: off
CASES += [
    Case("Dilation2D", grid, array([[[9], [0]], [[0], [0]]]), **VALID, rates=ONES,
         expect=image([[10, 11], [13, 14]])),
    Case("Dilation2D", x, sample(3, 2, 4), strides=[1, 2, 1, 1], rates=TWOS, padding="SAME"),
    Case("Dilation2D", image([[1]]), sample(2, 2, 1), **SAME, rates=TWOS),
    Case("Dilation2D", x.astype("int32"), sample(2, 2, 4, dtype="int32"), **SAME, rates=ONES),
    Case("Dilation2D", x, sample(2, 2, 3), **SAME, rates=ONES, error="channels"),
]
# fmt: on
