import gc
import logging

import pytest

from tests.support.small import shrink


@pytest.fixture(autouse=True)
def quiet_and_small(monkeypatch):
    shrink(monkeypatch)
    monkeypatch.setattr(logging.getLogger("tether_actors"), "disabled", True)


@pytest.fixture(autouse=True)
def with_fewer_collections():
    thresholds = gc.get_threshold()
    gc.set_threshold(50_000)
    yield
    gc.set_threshold(*thresholds)
