"""Putting new records in place of old ones, for `erase_text`."""

from collections.abc import Sequence

from tether_actors.log.values.gist import captions_in
from tether_actors.log.values.pages import Packed
from tether_actors.stores.protocol import busy
from tether_actors.stores.sql import blobs, captions, index, records, words
from tether_actors.stores.sql.database import Database, Write
from tether_actors.stores.values import Rewrite


def rewrite(db: Database, rewrites: Sequence[Rewrite]) -> bool:
    with db.transaction():
        db.lock_in_order([each.info.token for each in rewrites])
        if not all(_is_as_read(db, each) for each in rewrites):
            return False
        changing = [each for each in rewrites if each.must_be_closed]
        for each in changing:
            _rewrite(db, each)
        _change_blobs(db, changing)
        db.note_rewrite()  # Even with nothing to change: an earlier run may have been killed while it wiped.
        db.announce([each.info.token for each in changing])
    return True


def _change_blobs(db: Database, rewrites: Sequence[Rewrite]) -> None:
    dropped = {digest for each in rewrites for digest in each.dropped_blobs}
    blobs.lock(db, dropped.union(*[each.blobs for each in rewrites]))
    blobs.keep(db, {each.info.token: each.blobs for each in rewrites if each.blobs})
    for each in rewrites:
        blobs.let_go(db, each.info.token, each.dropped_blobs)
    blobs.drop_unheld(db, dropped)


def _is_as_read(db: Database, rewrite: Rewrite) -> bool:
    then, (now,) = rewrite.info, index.find(db, [(rewrite.info.id, None)])
    if isinstance(now, Exception):
        raise now
    children = {
        token for (token,) in db.query("SELECT token FROM sessions_3 WHERE parent_id = ?", str(then.id))
    }
    if now is None or now.token != then.token or children != rewrite.children:
        return False
    if not rewrite.must_be_closed:
        return True
    if db.is_held(now.owner):
        raise busy(now.id)
    return (now.header, now.next_offset, now.title) == (then.header, then.next_offset, then.title)


def _rewrite(db: Database, rewrite: Rewrite) -> None:
    info, token, new = rewrite.info, rewrite.info.token, rewrite.records
    shared, packed = db.locked(token, "shared, packed")
    if new:
        words.forget(db, token)
    done = shared
    for seq in sorted(new):
        if seq >= max(shared, packed):
            db.query("UPDATE events_3 SET record = ? WHERE session = ? AND seq = ?", new[seq], token, seq)
        elif seq >= done:
            holding = (
                f"SELECT first, stop, {db.as_bytes('data')} FROM pages_3 WHERE session = ? AND first <= ?"
            )
            page = Packed(*db.query(f"{holding} ORDER BY first DESC LIMIT 1", token, seq)[0])
            page._check(info.id)
            db.erase_page(token, page.first)
            mended = [new.get(at, old) for at, old in enumerate(page.records(page.first), page.first)]
            records.add_as_pages(db, token, str(info.id), page.first, mended)
            done = page.stop
    db.insert([appended := Write(token, info.epoch, info.next_offset, rewrite.appended)])
    time = info.updated_at if appended.time is None else appended.time
    db.query(
        "UPDATE sessions_3 SET next_offset = ?, updated_at = ?, rested_at = ? WHERE token = ?",
        *(info.next_offset + len(rewrite.appended), time, time, token),
    )
    if rewrite.appended:
        db.query("UPDATE sessions_3 SET erased_at = next_offset WHERE token = ?", token)
    for id, kind, seq in db.query("SELECT id, kind, seq FROM captions_3 WHERE session = ?", token):
        if kind == "given":
            captions.give_title(db, token, rewrite.title or "")
        elif seq in new:
            db.erase_captions("id = ?", id)
            captions.add(db, [(token, each) for each in captions_in([(seq, new[seq])], has_preview=False)])
    for id, record in rewrite.posts.items():
        db.query("UPDATE posts_3 SET record = ? WHERE id = ?", record, id)
    db.query("DELETE FROM checkpoints_3 WHERE session = ?", token)
