import numpy as np

from tests.kernels.table import Case, array, assert_close


def test_the_mean_of_many_pixels_does_not_drift():
    """One running total would be wrong in the fifth digit."""
    (mean,) = Case("Mean", np.full((300, 300, 2), 200.1, "float32"), (0, 1)).run(device="cpu")
    assert_close(mean, array([200.1, 200.1]))
