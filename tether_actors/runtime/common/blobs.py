"""Fetching the data of large media from the store."""

from collections.abc import Mapping

from tether_actors.errors import CorruptSessionError
from tether_actors.log.fold.holding import needed_blobs
from tether_actors.log.fold.journal import Journal
from tether_actors.log.values.blobs import as_text, digest_of
from tether_actors.log.values.event import Event, blobs_of, with_blobs
from tether_actors.log.values.identity import SessionId
from tether_actors.runtime.common.context import Context
from tether_actors.stores.protocol import gone


async def load_blob(context: Context, digest: str) -> str | None:
    """As base64, or None if it is missing or damaged."""
    content = await context.ask(context.store.load_blob, digest)
    return None if content is None or digest_of(content) != digest else as_text(content)


async def fetch(
    context: Context, id: SessionId, wanted: Mapping[str, int], at_hand: Mapping[str, str]
) -> dict[str, str]:
    """`wanted` has each digest with the seq to blame."""
    found = {}
    for digest, seq in wanted.items():
        text = at_hand.get(digest) or await load_blob(context, digest)
        if text is None:
            if await context.ask(context.store.find, id, None) is None:
                raise gone()
            raise CorruptSessionError(id, seq, f"the data of its media {digest} is missing or damaged")
        found[digest] = text
    return found


async def hold_needed(context: Context, journal: Journal) -> None:
    """Give a journal the blobs that its snapshots need, once any staged tail is committed."""
    if journal.staged_fold.blobs:
        needed = needed_blobs(journal.staged_fold)
        journal.held.update(await fetch(context, journal.header.id, needed, journal.held))


async def whole(context: Context, id: SessionId, event: Event, at_hand: Mapping[str, str]) -> Event:
    """The event as it was appended."""
    return with_blobs(event, await fetch(context, id, dict.fromkeys(blobs_of(event), event.seq), at_hand))
