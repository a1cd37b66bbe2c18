"""Posts: records that wait for a session's owner.

The session's row sums them up. So a write can test for them under that row's lock, and so can the scheduler's
index.
"""

import itertools
from collections.abc import Mapping, Sequence

from tether_actors.stores.protocol import gone, posts_waiting
from tether_actors.stores.sql.database import Database, listed
from tether_actors.stores.sql.trees import tree_query
from tether_actors.stores.values import NEVER, Letter, Post, Receipt

_ADD_TO_SUMS = """
UPDATE sessions_3 SET last_post = ?, posted_inputs = posted_inputs + ?, posted_stops = posted_stops + ?,
woken_at = CASE WHEN woken_at < ? THEN woken_at ELSE ? END WHERE token = ? RETURNING next_offset
"""
_SUM_UP = f"""
UPDATE sessions_3 SET (last_post, posted_inputs, posted_stops, woken_at) = (
    SELECT coalesce(max(id), 0), coalesce(sum(inputs), 0), coalesce(sum(is_stop), 0),
    coalesce(min(CASE WHEN inputs IS NOT NULL THEN posted_at END), {NEVER})
    FROM posts_3 WHERE session = token
) WHERE token IN ({{}})
"""


def _addressees(db: Database, letter: Letter) -> list[int]:
    """The one that it names comes first."""
    column, value = ("token", letter.to) if isinstance(letter.to, int) else ("id", str(letter.to))
    named = [token for (token,) in db.query(f"SELECT token FROM sessions_3 WHERE {column} = ?", value)]
    if not (named and letter.is_stop):
        return named
    return named + [token for (token,) in db.query(tree_query(named[0], forks=False)) if token != named[0]]


def lock_addressees(
    db: Database, letters: Sequence[Letter], others: Sequence[int]
) -> list[tuple[int, Letter]]:
    """Each session that a letter goes to, with that letter. The others are locked with them.

    A session may be spawned or deleted while we wait for a lock, so look until nothing has changed.
    """
    locked: set[int] | None = None
    while True:
        addressed = [(token, letter) for letter in letters for token in _addressees(db, letter)]
        tokens = {*others, *(token for token, _ in addressed)}
        if not db.for_update or tokens == locked:
            return addressed
        db.lock_in_order("token", sorted(tokens))
        locked = tokens


def add_post(db: Database, token: int, letter: Letter) -> Receipt:
    """Call it with the session locked."""
    if letter.key is not None:
        earlier = db.query(
            "SELECT p.id, posted_at, record, next_offset FROM posts_3 p CROSS JOIN sessions_3"
            " WHERE session = ? AND key = ? AND token = session",
            *(token, letter.key),
        )
        for id, time, record, next_offset in earlier:
            return Receipt(Post(id, time, record), next_offset)
    now, is_stop = db.now(), int(letter.is_stop)
    ((id,),) = db.query(
        "INSERT INTO posts_3 (session, record, inputs, posted_at, is_stop, key) VALUES (?, ?, ?, ?, ?, ?)"
        " RETURNING id",
        *(token, letter.record, letter.inputs, now, is_stop, letter.key),
    )
    woken_at = NEVER if letter.inputs is None else now
    ((next_offset,),) = db.query(_ADD_TO_SUMS, id, letter.inputs or 0, is_stop, woken_at, woken_at, token)
    return Receipt(Post(id, now, letter.record), next_offset)


def post(db: Database, sendings: list[tuple[Letter, int | None]]) -> Sequence[Receipt | Exception]:
    """Each item is a letter, and the token of the session whose agent sends it."""
    return db.together(_post, sendings)


def _post(db: Database, sendings: list[tuple[Letter, int | None]]) -> list[Receipt | Exception]:
    senders = [sender for _, sender in sendings if sender is not None]
    addressed = lock_addressees(db, [letter for letter, _ in sendings], senders)
    addressees: dict[int, dict[int, None]] = {}
    for token, letter in addressed:
        addressees.setdefault(id(letter), {})[token] = None
    is_stopping = "SELECT 1 FROM sessions_3 WHERE token = ? AND is_stopping + posted_stops > 0"
    outcomes: list[Receipt | Exception] = []
    for letter, sender in sendings:
        if sender is not None and db.query(is_stopping, sender):
            outcomes.append(posts_waiting())
        else:
            receipts = [add_post(db, token, letter) for token in addressees.get(id(letter), ())]
            outcomes.append(receipts[0] if receipts else gone())
    db.announce([token for token, _ in addressed])
    return outcomes


def posts(db: Database, tokens: list[int]) -> list[list[Post]]:
    found: dict[int, list[Post]] = {token: [] for token in tokens}
    sql = (
        f"SELECT session, id, posted_at, record FROM posts_3 WHERE session IN ({listed(tokens)}) ORDER BY id"
    )
    for token, *post in db.query(sql):
        found[token].append(Post(*post))
    return [found[token] for token in tokens]


def drop_posts(db: Database, taken: Mapping[int, Sequence[int]]) -> None:
    """`taken` has their ids, by session."""
    if taken:
        ids = listed(itertools.chain(*taken.values()))
        db.query(f"DELETE FROM posts_3 WHERE id IN ({ids}) AND session IN ({listed(taken)})")
        db.query(_SUM_UP.format(listed(taken)))


def owned(db: Database) -> dict[int, bool]:
    attended = "SELECT token, last_post FROM sessions_3 WHERE owner = ? AND (is_served = 1 OR last_post > 0)"
    return {token: bool(last_post) for token, last_post in db.query(attended, db.host_id)}
