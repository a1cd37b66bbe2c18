"""What lists show beside a session's header: its labels, its titles and its preview.

Every title of a log is kept, with its seq, so that a fork finds its own without reading the log.
"""

from collections.abc import Iterable

from tether_actors.log.values.gist import Caption, captions_in
from tether_actors.log.values.identity import LabelChanges, Labels, merged_labels
from tether_actors.log.values.records import has_type
from tether_actors.stores.sql.database import Database, Write

_TITLE = ("session/title",)
_TITLE_OR_PREVIEW = "session/title", "user/message"
_MOST_REMEMBERED = 100_000
_IS_NO_SECOND_PREVIEW = """
column2 != 'preview' OR NOT EXISTS (SELECT 1 FROM captions_3 WHERE session = column1 AND kind = 'preview')
"""


def add(db: Database, captions: Iterable[tuple[int, Caption]]) -> None:
    rows = [(token, *caption) for token, caption in captions]
    db.insert_rows("captions_3 (session, kind, seq, text)", rows, where=_IS_NO_SECOND_PREVIEW)


def _may_have_caption(write: Write, *, has_preview: bool) -> bool:
    types = _TITLE if has_preview else _TITLE_OR_PREVIEW
    return any(has_type(record, *types) for record in write.records)


def note(db: Database, writes: list[Write]) -> None:
    """Keep the titles, and the first user message, of what is being written."""
    known = db.previewed
    writes = [write for write in writes if _may_have_caption(write, has_preview=write.token in known)]
    if not writes:
        return
    if len(known) > _MOST_REMEMBERED:
        known.clear()
    captions = [
        (write.token, caption)
        for write in writes
        for caption in captions_in(enumerate(write.records, write.start), has_preview=write.token in known)
    ]
    add(db, captions)
    known.update(token for token, caption in captions if caption.kind == "preview")


def inherit(db: Database, token: int, base: int | None, shared: int) -> None:
    if shared:
        db.run(
            "INSERT INTO captions_3 (session, kind, seq, text) SELECT ?, kind, seq, text FROM captions_3"
            " WHERE session = ? AND kind != 'given' AND seq < ?",
            *(token, base, shared),
        )


def labels_of(db: Database, token: int | None) -> Labels:
    return (
        {} if token is None else dict(db.query("SELECT name, value FROM labels_3 WHERE session = ?", token))
    )


def label(db: Database, token: int, labels: Labels) -> None:
    db.insert_rows("labels_3", [(token, *pair) for pair in labels.items()])


def give_title(db: Database, token: int, title: str) -> None:
    db.erase_captions("session = ? AND kind = 'given'", token)
    add(db, [(token, Caption("given", 0, title))] if title else [])


def update(db: Database, token: int, title: str | None, changes: LabelChanges) -> None:
    with db.transaction():
        db.locked(token, "1")
        if (labels := merged_labels(old := labels_of(db, token), changes)) != old:
            db.query("DELETE FROM labels_3 WHERE session = ?", token)
            label(db, token, labels)
        if title is not None:
            give_title(db, token, title)
        db.announce([token])
