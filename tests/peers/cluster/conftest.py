from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.peers.cluster.support import Hold, rigged


@pytest.fixture(scope="package")
def shared_rig():
    with rigged() as rig:
        yield rig


@pytest.fixture
def rig(shared_rig):
    shared_rig.restore()
    return shared_rig


@pytest.fixture
def hold(tmp_path):
    hold = Hold(tmp_path / "hold")
    yield hold
    hold.open()


@pytest.fixture
def in_background(hold):
    with ThreadPoolExecutor(8) as pool:
        yield pool.submit
        hold.open()
