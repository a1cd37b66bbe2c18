"""A test suite for any `Store`. Needs the `testing` extra."""

from tether_actors.extras import needs_extra

with needs_extra("testing"):
    import pytest

pytest.register_assert_rewrite(
    "tether_actors.testing._finding",
    "tether_actors.testing._logs",
    "tether_actors.testing._sessions",
    "tether_actors.testing._work",
)

from tether_actors.testing.contract import StoreContract  # noqa: E402

__all__ = ["StoreContract"]
