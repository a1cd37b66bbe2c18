"""What must be stored together with a staged tail: its mark, its cost, and what other sessions must hear."""

from tether_actors.log.fold.journal import Journal
from tether_actors.log.fold.state import Fold
from tether_actors.log.plans.children import consequences
from tether_actors.log.values import vocabulary
from tether_actors.log.values.event import prepare_all
from tether_actors.log.values.identity import SessionId
from tether_actors.log.values.json_values import MAX_SAFE_INTEGER
from tether_actors.runtime.actor.letters import letter, stop_letter
from tether_actors.stores.values import Letter, Mark


def mark_of(fold: Fold, *, is_busy: bool = False, is_served: bool = False) -> Mark:
    """A turn that no scope stands behind, as in an import, is left as it is until input comes."""
    work, status = fold.work, fold.status
    is_at_work = status == "running" and (is_busy or work.inbox.wakes)
    has_work = status == "due" or is_at_work or work.in_attempt or work.in_served_turn
    return Mark(status, work.inbox.messages, fold.wake_at, has_work, is_served, work.is_stopping)


def stage_consequences(journal: Journal) -> list[Letter]:
    """Add to the tail what follows from it for a parent or a child, and give the letters to those."""
    work, header = journal.staged_fold.work, journal.header
    if not work.orphans and header.parent_call is None:
        return []
    drafts, news, to_stop = consequences(journal.fold.work, journal.staged_snapshot())
    if drafts:
        journal.stage(prepare_all(drafts, None, MAX_SAFE_INTEGER))
    letters = [stop_letter(SessionId(child), header.id) for child in to_stop]
    if news is not None and header.parent_id is not None:
        letters.append(letter(header.parent_id, vocabulary.CHILD, news))
    return letters
