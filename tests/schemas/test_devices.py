import pytest

from flowlane import InvalidArgument
from flowlane.schemas.devices import parse_device

SPELLINGS = {
    "/device:GPU:1": ["gpu:1", "GPU1", "cuda:1", "/gpu:1", "/job:localhost/replica:0/task:0/gpu:1"],
    "/device:GPU:*": ["gpu", "/device:GPU:*", " Cuda "],
    "/device:TPU:0": ["tpu0"],
    "/job:worker/task:1/device:CPU:0": ["/job:worker/replica:0/task:1/device:CPU:0"],
    "/job:worker": ["/job:worker/task:*"],
    "None": ["", "auto", "AUTO", "/job:localhost", None],
}


@pytest.mark.parametrize("written", SPELLINGS)
def test_spellings(written):
    assert {str(parse_device(name)) for name in SPELLINGS[written]} == {written}


@pytest.mark.parametrize(
    "name", ["gpu:-1", "gpu:x", "/cpu:0/gpu:0", "gpu 0", "/job:", 0, "g" * 999]
)
def test_a_malformed_name_is_refused(name):
    with pytest.raises(InvalidArgument, match="expected a device such as"):
        parse_device(name)
