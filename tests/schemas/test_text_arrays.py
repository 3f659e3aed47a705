import numpy as np
import pytest

from flowlane.schemas.text_arrays import by_runs, text_bytes


def strings(count, longest_run):
    rng = np.random.default_rng(count)
    words = np.array([b"x" * n for n in rng.integers(0, 9, count)], object)
    return words.repeat(rng.integers(1, longest_run + 1, count))


@pytest.mark.parametrize("longest_run", [1, 2, 50])
@pytest.mark.parametrize("count", [0, 1, 30, 3000])
@pytest.mark.parametrize(
    "view", [np.asarray, np.flip, lambda x: np.broadcast_to(x[:, None], (len(x), 3)).T]
)
def test_runs_of_one_string_change_no_answer(count, longest_run, view):
    x = view(strings(count, longest_run))
    lengths = np.array([len(s) for s in x.flat], int).reshape(x.shape)
    assert text_bytes(x) == lengths.sum()
    got = by_runs(lambda flat: np.array([len(s) for s in flat], int), x)
    np.testing.assert_array_equal(got, lengths, strict=True)


def test_padding_is_looked_at_once():
    seen = []
    by_runs(lambda flat: seen.extend(flat) or flat, np.array([b"a", *[b""] * 999], object))
    assert seen == [b"a", b""]
