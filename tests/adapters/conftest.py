import pytest

import tether_actors as ta


@pytest.fixture
def background(store):
    with ta.BackgroundHost(store) as background:
        yield background
