"""Resizing, cropping, colour and the choice among boxes."""

import numpy as np

from tests.kernels.table import Case, array, sample

images, ramp = sample(2, 5, 7, 3), array([0, 12]).reshape(1, 1, 2, 1)
GRIDS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
BOTH_GRIDS = GRIDS[1] | GRIDS[2]


def in_float32(op, *inputs, **attrs):
    """The result is float32 whatever the input, which is too coarse for a numerical gradient. The
    rows of the Grad ops check the same rules in float64."""
    return Case(op, *inputs, smooth=False, **attrs)


CASES = [
    in_float32("ResizeBilinear", ramp, (1, 4), expect=array(row).reshape(1, 1, 4, 1), **grid)
    for grid, row in zip(GRIDS, [[0, 6, 12, 12], [0, 4, 8, 12], [0, 3, 9, 12]])
]
for grid in GRIDS:
    for size in [(11, 9), (2, 3), (1, 1)]:
        CASES += [
            in_float32(op, images, size, **grid) for op in ["ResizeBilinear", "ResizeBicubic"]
        ]
        CASES += [Case("ResizeNearestNeighbor", images, size, **grid)]
    CASES += [
        Case("ResizeBilinearGrad", sample(2, 8, 3, 3), images, **grid),
        Case("ResizeBicubicGrad", sample(2, 8, 3, 3), images, **grid),
        Case("ResizeNearestNeighborGrad", sample(2, 8, 3, 3), (5, 7), **grid),
    ]
for op in ["ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor", "ResizeArea"]:
    CASES += [
        *[
            in_float32(op, sample(1, 4, 3, 2, dtype=dtype, high=200), (6, 2))
            for dtype in ("uint8", "int32", "float16", "float64")
        ],
        in_float32(op, images, (5, 7)),
        in_float32(op, sample(0, 2, 2, 1), (3, 3)),
        Case(op, images, (0, 3), error="size must be positive"),
        Case(op, images[0], (3, 3), error="rank 4"),
        Case(op, sample(1, 0, 2, 1), (3, 3), error="must have pixels"),
    ]
CASES += [
    Case("ResizeBilinear", images, (3, 3), error="cannot both", **BOTH_GRIDS),
    in_float32(
        "ResizeArea",
        ramp[:, :, 1:],
        (2, 3),
        expect=np.full((1, 2, 3, 1), 12, "float32"),
        **GRIDS[1],
    ),
    *[in_float32("ResizeArea", images, s, **g) for s in [(2, 3), (9, 8)] for g in GRIDS[:2]],
]

SAME_PLACE = (0.0, 0.0)
for kind in "lanczos1 lanczos3 lanczos5 gaussian box triangle keyscubic mitchellcubic".split():
    CASES += [
        Case("ScaleAndTranslate", images, (2, 14), (0.4, 2.0), SAME_PLACE, kernel_type=kind),
        Case(
            "ScaleAndTranslate",
            images,
            (4, 5),
            (0.7, 0.6),
            (1.2, -0.4),
            kernel_type=kind,
            antialias=False,
        ),
    ]
CASES += [
    Case(
        "ScaleAndTranslate",
        sample(1, 9, 9, 1, dtype="uint8", high=256),
        (3, 3),
        (1 / 3, 1 / 3),
        SAME_PLACE,
    ),
    Case("ScaleAndTranslate", images, (2, 2), (0.0, 1.0), SAME_PLACE, error="must be positive"),
]

crops = array([[0, 0, 1, 1], [0.1, 0.25, 0.8, 0.6], [0.9, 0.8, 0.2, 0.1], [-0.3, 0.5, 0.7, 1.4]])
CASES += [
    *[
        Case("CropAndResize", images, crops, (0, 1, 1, 0), size, method=m, extrapolation_value=7.0)
        for m in ("bilinear", "nearest")
        for size in [(3, 4), (1, 1)]
    ],
    Case("CropAndResize", sample(1, 4, 4, 1, dtype="uint8", high=256), crops[1:2], (0,), (5, 5)),
    Case("CropAndResize", images, crops[:0], array([], "int32"), (2, 2)),
    Case("CropAndResize", images, crops[:1], (2,), (2, 2), error=r"box_ind\[0\] = 2"),
    Case("CropAndResize", images, crops[:1] * np.nan, (0,), (2, 2), error="not finite"),
    Case("CropAndResize", images, crops, (0,), (2, 2), error="must agree"),
]

for x, ksize, stride, rate, padding in [
    (images, (2, 3), (1, 1), (1, 1), "VALID"),
    (images, (3, 2), (2, 3), (1, 1), "SAME"),
    (images, (2, 2), (2, 1), (2, 3), "SAME"),
    (sample(1, 4, 4, 2, dtype="int32"), (2, 2), (2, 2), (1, 1), "VALID"),
    (sample(0, 4, 4, 2), (2, 2), (1, 1), (1, 1), "VALID"),
]:
    window = {"ksizes": [1, *ksize, 1], "strides": [1, *stride, 1], "rates": [1, *rate, 1]}
    CASES.append(Case("ExtractImagePatches", x, padding=padding, **window))
CASES.append(Case("ExtractImagePatches", images[0], padding="SAME", error="rank 4", **window))

colours = sample(2, 3, 4, 3, low=0, high=1)
pure = array([[0, 0, 0], [1, 1, 1], [1, 0, 0], [1, 1, 0], [0, 1, 1], [1, 0, 1], [0.5, 0.5, 0.2]])
for op in ["RGBToHSV", "HSVToRGB"]:
    CASES += [Case(op, x) for x in (colours, pure, pure[2], pure[:0], colours.astype("float64"))]
    CASES += [Case(op, sample(2, 4), error="3 channels")]
CASES += [
    Case("AdjustContrastv2", colours, 1.7),
    Case("AdjustContrastv2", pure, 1.7, error="rank 3 or more"),
    *[
        Case(op, x, amount, smooth=False)
        for op, amounts in [("AdjustSaturation", (0.4, 3.0)), ("AdjustHue", (0.3, -0.45))]
        for x in (colours, pure[None], 255 * colours[0])
        for amount in amounts
    ],
    Case("AdjustHue", images, 0.2, smooth=False),
]

corners = sample(40, 2, low=0, high=1)
boxes = np.hstack([corners, corners + sample(40, 2, low=-0.2, high=0.6)])
scores = sample(40, low=0, high=1)
twins = array([[0, 0, 1, 1], [0, 0, 1, 1], [0, 0, 1, 0.5], [2, 2, 2, 2]])
CASES += [
    Case("NonMaxSuppression", boxes, scores, 30, iou_threshold=0.2),
    *[Case("NonMaxSuppressionV2", boxes, scores, n, t) for n, t in [(40, 0.1), (3, 0.5), (0, 0.5)]],
    *[Case("NonMaxSuppressionV2", twins, (1.0,) * 4, 4, t) for t in (0.0, 0.5, 1.0)],
    Case("NonMaxSuppressionV2", boxes[:0], scores[:0], 3, 0.5),
    Case("NonMaxSuppressionV2", boxes, scores, 3, 1.5, error=r"must be in \[0, 1\]"),
    Case("NonMaxSuppressionV2", boxes, scores[1:], 3, 0.5, error="must agree"),
    Case("NonMaxSuppressionV3", boxes, scores, 40, 0.2, 0.5),
    Case("NonMaxSuppressionV3", twins, (0.5, 0.25, 0.5, 0.75), 4, 0.6, 0.5, expect=(3,)),
    Case(
        "NonMaxSuppressionV3", twins.astype("float16"), array([1, 2, 3, 4], "float16"), 4, 0.6, 0.0
    ),
    Case("NonMaxSuppressionV5", boxes, scores, 9, 0.5, 0.0, -1.0, error="must not be negative"),
]
for pad in (False, True):
    CASES += [
        Case("NonMaxSuppressionV4", boxes, scores, 30, 0.2, 0.5, pad_to_max_output_size=pad),
        *[
            Case(
                "NonMaxSuppressionV5",
                boxes,
                scores,
                30,
                0.3,
                0.3,
                sigma,
                pad_to_max_output_size=pad,
            )
            for sigma in (0.0, 0.2)
        ],
    ]
by_class = sample(2, 10, 2, low=0, high=1)
CASES += [
    Case("CombinedNonMaxSuppression", shaped, by_class, 4, total, 0.2, 0.3, **attrs)
    for shaped in (boxes.reshape(2, 10, 2, 4), boxes[:20].reshape(2, 10, 1, 4))
    for total, attrs in [(5, {}), (12, {"clip_boxes": False}), (12, {"pad_per_class": True})]
]
CASES += [
    Case("CombinedNonMaxSuppression", boxes.reshape(2, 10, 2, 4), by_class, 4, 5, 0.2, 2.0),
    Case(
        "CombinedNonMaxSuppression",
        sample(2, 10, 3, 4),
        by_class,
        4,
        5,
        0.2,
        0.3,
        error="1 or classes",
    ),
]
