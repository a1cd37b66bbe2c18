"""What every store must do, as tests."""

import pytest

from tether_actors.testing._blobs import BlobTests
from tether_actors.testing._finding import ForgettingTests, IndexingTests, SearchingTests
from tether_actors.testing._logs import CheckpointTests, ReadingTests
from tether_actors.testing._sessions import SessionTests
from tether_actors.testing._work import WorkTests


class StoreContract(
    SessionTests,
    ReadingTests,
    CheckpointTests,
    BlobTests,
    WorkTests,
    IndexingTests,
    SearchingTests,
    ForgettingTests,
):
    """Subclass it under a name that pytest collects, with a fixture `store` that gives an empty store."""

    pytestmark = pytest.mark.trio
