"""A test suite for any `Store`. Needs the `testing` extra."""

from tether_actors.extras import needs_extra

with needs_extra("testing"):
    import pytest

pytest.register_assert_rewrite(
    "tether_actors.testing.contract", "tether_actors.testing.abilities", "tether_actors.testing.finding"
)

from tether_actors.testing.abilities import MeasuringContract, PackingContract, SchedulingContract  # noqa: E402
from tether_actors.testing.contract import StoreContract  # noqa: E402
from tether_actors.testing.finding import ForgettingContract, IndexingContract, SearchingContract  # noqa: E402

__all__ = [
    "ForgettingContract",
    "IndexingContract",
    "MeasuringContract",
    "PackingContract",
    "SchedulingContract",
    "SearchingContract",
    "StoreContract",
]
