"""Which blobs a log must have at hand: those of what a model sees, and of what waits to be shown to it."""

from tether_actors.log.fold.media import media_in
from tether_actors.log.fold.state import Fold
from tether_actors.log.values.vocabulary import SOURCE


def blobs_from(fold: Fold, start: int) -> dict[str, int]:
    """The digests that the events from an offset name, each with the first seq that does."""
    found: dict[str, int] = {}
    for seq, digests in list(fold.blobs.items()):
        if start <= seq < fold.length:
            for digest in digests:
                found.setdefault(digest, seq)
    return found


def needed_blobs(fold: Fold) -> dict[str, int]:
    """Each digest with a seq that needs it."""
    if SOURCE.name in fold.latest:  # Another program's records are filled in from any message, hidden or not.
        return blobs_from(fold, 0)
    waiting = [
        *(each.seq for each in fold.work.inbox),
        *(timer.input.seq for timer in fold.work.timers),
        *(call._early_answer for call in fold.pending if call._early_answer is not None),
    ]
    needed = {digest: seq for seq in waiting for digest in fold.blobs.get(seq, ())}
    for seq in fold.nodes.with_media():
        for media in media_in(fold.nodes[seq].content):
            if media.digest in fold.blobs.get(seq, ()) and not media.offloaded:
                needed[str(media.digest)] = seq
    return needed
