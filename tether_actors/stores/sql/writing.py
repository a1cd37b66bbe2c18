"""Adding records to logs, with their effects."""

from collections.abc import Sequence

from tether_actors.stores.protocol import lost, posts_waiting
from tether_actors.stores.sql import blobs, budgets, captions, creation, mail, scheduling
from tether_actors.stores.sql.database import Database, Write
from tether_actors.stores.values import NO_EFFECTS


def write(db: Database, writes: list[Write]) -> Sequence[Exception | None]:
    return db.together(_write, writes)


def _write(db: Database, writes: list[Write]) -> list[None]:
    tokens = [write.token for write in writes]
    with_effects = [write for write in writes if write.effects is not NO_EFFECTS]
    letters = [letter for write in with_effects for letter in write.effects.letters]
    addressees = mail.lock_addressees(db, letters, tokens) if letters else []
    if db.advance(writes) != len(writes):
        raise _refusal(db, writes[0])
    db.insert(writes)
    captions.note(db, writes)
    if with_effects:
        _apply_effects(db, with_effects)
    if letters and any(write.effects.children for write in with_effects):  # A Stop covers those too.
        addressees = mail.lock_addressees(db, letters, tokens)
    if letters:
        mail.add_posts(db, letters, addressees)
    blobs.keep(db, {each.token: each.effects.blobs for each in with_effects if each.effects.blobs})
    db.announce(tokens, only_records=True)
    return [None] * len(writes)


def _refusal(db: Database, write: Write) -> Exception:
    """In a group any error will do, since that is halved until the write that spoils it is alone."""
    is_owned = "SELECT 1 FROM sessions_3 WHERE token = ? AND epoch = ? AND next_offset = ? AND owner = ?"
    return (
        posts_waiting() if db.query(is_owned, write.token, write.epoch, write.start, db.host_id) else lost()
    )


def _apply_effects(db: Database, writes: list[Write]) -> None:
    scheduling.keep_marks(db, {each.token: each.effects.mark for each in writes if each.effects.mark})
    mail.drop_posts(db, {each.token: each.effects.taken for each in writes if each.effects.taken})
    children = [child for each in writes for child in each.effects.children]
    for outcome in creation.add_sessions(db, [(child, False) for child in children]):
        if isinstance(outcome, Exception):
            raise outcome
    budgets.charge(db, {each.token: each.effects.spent for each in writes if each.effects.spent})
