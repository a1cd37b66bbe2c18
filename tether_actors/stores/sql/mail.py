"""Posts: records that wait for a session's owner.

The session's row sums them up. So a write can test for them under that row's lock, and so can the scheduler's
index.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence

from tether_actors.stores.protocol import gone, posts_waiting
from tether_actors.stores.sql.database import Database, numbers
from tether_actors.stores.sql.trees import tree_query
from tether_actors.stores.values import NEVER, Letter, Post, Receipt

_ADD_TO_SUMS = """
UPDATE sessions_3 SET last_post = (SELECT max(id) FROM posts_3 WHERE session = token),
posted_inputs = posted_inputs + ?, posted_stops = posted_stops + ?,
woken_at = CASE WHEN woken_at < ? THEN woken_at ELSE ? END WHERE token {}
"""
_SUM_UP = f"""
UPDATE sessions_3 SET (last_post, posted_inputs, posted_stops, woken_at) = (
    SELECT coalesce(max(id), 0), coalesce(sum(inputs), 0), coalesce(sum(is_stop), 0),
    coalesce(min(CASE WHEN inputs IS NOT NULL THEN posted_at END), {NEVER})
    FROM posts_3 WHERE session = token
) WHERE token {{}}
"""


def _lock(db: Database, tokens: Iterable[int], ids: Sequence[str]) -> dict[int | str, int]:
    """The token of each of these sessions that exists, by its token and by its id."""
    wanted = f"token {db.is_among}"
    if ids:
        wanted += f" OR id IN ({','.join('?' * len(ids))})"
    rows = db.query(
        f"SELECT token, id FROM sessions_3 WHERE {wanted} ORDER BY token{db.for_update}",
        numbers(tokens),
        *ids,
    )
    return {ref: token for token, id in rows for ref in (token, id)}


def lock_addressees(db: Database, letters: Sequence[Letter], others: Sequence[int]) -> list[list[int]]:
    """For each letter the sessions that it goes to, the one that it names first. The others are locked too.

    A session may be spawned while we wait for a lock, so look until a Stop's tree has nothing new.
    """
    refs = [letter.to if isinstance(letter.to, int) else str(letter.to) for letter in letters]
    ids = [ref for ref in refs if isinstance(ref, str)]
    tokens = {*others, *(ref for ref in refs if isinstance(ref, int))}
    # Read before the first lock, so that a whole tree is locked in one go, and so in order.
    tokens.update(
        *[_tree(db, letter.to) for letter in letters if letter.is_stop and isinstance(letter.to, int)]
    )
    while True:
        found = _lock(db, tokens, ids)
        named = [[found[ref]] if ref in found else [] for ref in refs]
        addressees = [
            _tree(db, each[0]) if each and letter.is_stop else each
            for each, letter in zip(named, letters, strict=True)
        ]
        unlocked = set(itertools.chain(*addressees)) - found.keys()
        if not unlocked:
            return addressees
        tokens |= unlocked


def _tree(db: Database, root: int) -> list[int]:
    return [root, *(token for (token,) in db.query(tree_query(root, forks=False)) if token != root)]


def add_posts(db: Database, letters: Sequence[Letter], addressees: Sequence[Sequence[int]]) -> None:
    """Call it with the sessions locked."""
    now, rows = db.now(), []
    sums: dict[int, tuple[int, int, int]] = {}
    for letter, tokens in zip(letters, addressees, strict=True):
        for token in tokens:
            rows.append((token, letter.record, letter.inputs, now, int(letter.is_stop), letter.key))
            inputs, stops, woken_at = sums.get(token, (0, 0, NEVER))
            woken_at = woken_at if letter.inputs is None else now
            sums[token] = inputs + (letter.inputs or 0), stops + letter.is_stop, woken_at
    db.insert_rows("posts_3 (session, record, inputs, posted_at, is_stop, key)", rows)
    by_sums: dict[tuple[int, int, int], list[int]] = {}
    for token, each in sums.items():
        by_sums.setdefault(each, []).append(token)
    for (inputs, stops, woken_at), tokens in by_sums.items():
        db.run(_ADD_TO_SUMS.format(db.is_among), inputs, stops, woken_at, woken_at, numbers(tokens))
    if sums:
        db.announce(list(sums))


def post(db: Database, sendings: list[tuple[Letter, int | None]]) -> Sequence[Receipt | Exception]:
    """Each item is a letter, and the token of the session whose agent sends it."""
    return db.together(_post, sendings)


def _post(db: Database, sendings: list[tuple[Letter, int | None]]) -> list[Receipt | Exception]:
    senders = [sender for _, sender in sendings if sender is not None]
    addressees = lock_addressees(db, [letter for letter, _ in sendings], senders)
    is_stopping = f"SELECT token FROM sessions_3 WHERE token {db.is_among} AND is_stopping + posted_stops > 0"
    stopping = {token for (token,) in db.query(is_stopping, numbers(senders))} if senders else set()
    return [
        posts_waiting() if sender in stopping else _post_one(db, letter, tokens)
        for (letter, sender), tokens in zip(sendings, addressees, strict=True)
    ]


def _post_one(db: Database, letter: Letter, tokens: list[int]) -> Receipt | Exception:
    if not tokens:
        return gone()
    receipt = (
        "SELECT p.id, posted_at, record, next_offset FROM sessions_3 CROSS JOIN posts_3 p WHERE token = ?"
    )
    rows = db.query(f"{receipt} AND session = token AND key = ?", tokens[0], letter.key) if letter.key else []
    if not rows:
        add_posts(db, [letter], [tokens])
        rows = db.query(f"{receipt} AND p.id = last_post", tokens[0])
    id, time, record, next_offset = rows[0]
    return Receipt(Post(id, time, record), next_offset)


def posts(db: Database, tokens: list[int]) -> list[list[Post]]:
    found: dict[int, list[Post]] = {token: [] for token in tokens}
    sql = f"SELECT session, id, posted_at, record FROM posts_3 WHERE session {db.is_among} ORDER BY id"
    for token, *post in db.query(sql, numbers(tokens)):
        found[token].append(Post(*post))
    return [found[token] for token in tokens]


def drop_posts(db: Database, taken: Mapping[int, Sequence[int]]) -> None:
    """`taken` has their ids, by session."""
    if taken:
        ids, tokens = numbers(itertools.chain(*taken.values())), numbers(taken)
        db.run(f"DELETE FROM posts_3 WHERE id {db.is_among} AND session + 0 {db.is_among}", ids, tokens)
        db.run(_SUM_UP.format(db.is_among), tokens)


def owned(db: Database) -> dict[int, bool]:
    attended = "SELECT token, last_post FROM sessions_3 WHERE owner = ? AND (is_served = 1 OR last_post > 0)"
    return {token: bool(last_post) for token, last_post in db.query(attended, db.host_id)}
