import pytest

import flowlane
from flowlane.schemas.dtypes import PLAIN
from tests.kernels.cases import over_cases
from tests.kernels.table import assert_all_close


def on_numbers(case):
    return all(x.dtype in PLAIN for x in case.inputs)


@over_cases(lambda case: case.error is None and on_numbers(case))
def test_agrees_with_the_cpu(case, load):
    want = case.run(device="cpu", load=load, tier="first")
    assert_all_close(case.run(device="gpu:0", load=load, tier="first"), want)


@over_cases(lambda case: case.error is not None and on_numbers(case))
def test_refuses_as_the_cpu_does(case, load):
    with pytest.raises(flowlane.Error, match=case.error) as caught:
        case.run(device="gpu:0", load=load, tier="first")
    assert caught.value.node == "y"
    assert caught.value.status < 500
