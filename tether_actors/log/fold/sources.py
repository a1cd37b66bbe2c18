"""Other programs' records in a long log, read without making an event of each."""

from collections.abc import Iterator

from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.values import vocabulary
from tether_actors.log.values.pages import PAGE_RECORDS
from tether_actors.log.values.records import types_and_payloads
from tether_actors.log.values.sources import sources_in


def sources_from(snapshot: Snapshot, start: int) -> Iterator[tuple[int, str, str, list[int]]]:
    """The seq, the format, the text and the messages' seqs of each, from an offset on."""
    if snapshot.latest(vocabulary.ASSISTANT_CHUNK) is not None:  # Chunks cannot be read in bulk.
        for seq, source in sources_in(snapshot.events_between(start)):
            yield seq, source.format, source.text, list(source.seqs)
        return
    nodes = snapshot._fold.nodes
    visible = set(nodes.between(0, nodes.size)[0] if start == 0 else ())
    for first in range(start, snapshot.next_offset, PAGE_RECORDS):
        stop = min(first + PAGE_RECORDS, snapshot.next_offset)
        seqs = [seq for seq in range(first, stop) if seq not in visible]
        for seq, name, data in zip(seqs, *types_and_payloads(snapshot._events.bodies(seqs)), strict=True):
            if name == vocabulary.SOURCE.name:
                yield seq, data["format"], data["text"], data.get("seqs", [])
