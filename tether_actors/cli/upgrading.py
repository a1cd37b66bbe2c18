"""`upgrade`."""

import tether_actors as ta
from tether_actors.cli import terminal
from tether_actors.cli.command import Place, command
from tether_actors.stores.places import store_at


@command("upgrade")
async def upgrade_command(place: Place) -> None:
    """Upgrade a store to the latest format. Earlier releases can then no longer use it."""
    try:
        async with place.open():  # First, since opening a store to write would create it.
            outcome = "The store has the latest format already. Nothing was changed."
    except ta.UnsupportedFormatError:
        outcome = "Upgraded the store to the latest format."
    # An upgrade takes as long as the store is large.
    async with ta.open_host(store_at(place.store, upgrade=True), store_timeout=86_400):
        pass
    terminal.tell(outcome)
