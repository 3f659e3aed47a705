"""The reference, first and tuned tiers agree on random graphs, at each vector width."""

import pytest

from tests.executor.support import WIDTHS, engine_of_width, load_on
from tests.random_graphs import RandomGraph


@pytest.mark.parametrize("seed", range(60))
def test_tiers_agree(seed):
    case = RandomGraph(seed, windows=seed % 2 == 1)
    model = load_on(engine_of_width(WIDTHS[0]), case.graph)
    for tier in ("reference", "first"):
        case.check(model.run(case.feeds, outputs=case.outputs, tier=tier))
    for bits in WIDTHS:
        model = load_on(engine_of_width(bits), case.graph)
        case.check(model.run(case.feeds, outputs=case.outputs, tier="tuned"))
