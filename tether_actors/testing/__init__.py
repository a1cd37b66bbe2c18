"""Ways to test an agent, and a test suite for any `Store`. Only the suite needs the `testing` extra."""

from typing import TYPE_CHECKING

from tether_actors.extras import needs_extra
from tether_actors.testing._crashing import crash_everywhere
from tether_actors.testing._replaying import Replay, replay

if TYPE_CHECKING:
    from tether_actors.testing.contract import StoreContract

__all__ = ["Replay", "StoreContract", "crash_everywhere", "replay"]

_SUITES = "_blobs", "_finding", "_logs", "_sessions", "_work"


def __getattr__(name: str) -> object:
    if name != "StoreContract":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_extra("testing"):
        import pytest

    pytest.register_assert_rewrite(*[f"{__name__}.{suite}" for suite in _SUITES])
    from tether_actors.testing.contract import StoreContract

    return StoreContract
