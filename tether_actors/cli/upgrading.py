"""`upgrade`."""

import secrets

import tether_actors as ta
from tether_actors.cli import terminal
from tether_actors.cli.command import Place, command
from tether_actors.stores import Packing
from tether_actors.stores.abilities import ability
from tether_actors.stores.places import store_at


@command("upgrade")
async def upgrade_command(place: Place) -> None:
    """Upgrade a store to the latest format. Earlier releases can then no longer use it."""
    async with place.open():  # First, since opening a store to write would create it.
        pass
    async with store_at(place.store, upgrade=True).connect(
        secrets.randbelow(2**62) + 1, lambda _: None
    ) as store:
        if ability(store, Packing) is None:
            raise ta.SessionBusyError("the file cannot be upgraded while another process has it open")
    terminal.print_lines(["The store has the latest format."], err=True)
