import pytest

import flowlane
from tests.importers.writing import graph_def, read, write


@pytest.fixture
def saved(tmp_path):
    """Writes nodes as a GraphDef, and gives its path."""
    return lambda *args, **kwargs: write(tmp_path / "model.pb", graph_def(*args, **kwargs))


@pytest.fixture
def imported(saved):
    return lambda *args, **kwargs: read(saved(*args, **kwargs)).graph


@pytest.fixture
def loaded(saved):
    """Gives a function from an output's name and the inputs to that output, as a list."""

    def load(*args, **kwargs):
        model = flowlane.load(saved(*args, **kwargs))
        return lambda output, **inputs: model.run(inputs, outputs=[output])[output].tolist()

    return load
