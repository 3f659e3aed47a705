"""The reference, first and tuned tiers agree on random graphs, at each vector width."""

import functools

import pytest

from flowlane.executor.engine import Engine
from tests.executor.support import load_on
from tests.random_graphs import RandomGraph

WIDTHS = [128, 256, 512]


@functools.cache
def engine_of_width(bits):
    return Engine(threads=3, accelerators=(), vector_bits=bits)


@pytest.mark.parametrize("seed", range(60))
def test_tiers_agree(seed):
    case = RandomGraph(seed, windows=seed % 2 == 1)
    model = load_on(engine_of_width(WIDTHS[0]), case.graph)
    for tier in ("reference", "first"):
        case.check(model.run(case.feeds, outputs=case.outputs, tier=tier))
    for bits in WIDTHS:
        model = load_on(engine_of_width(bits), case.graph)
        case.check(model.run(case.feeds, outputs=case.outputs, tier="tuned"))
