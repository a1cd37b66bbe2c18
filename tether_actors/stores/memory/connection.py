"""A host's use of the memory store. No method waits, and each makes its checks before any change."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import attrs
import trio

from tether_actors.errors import HasDescendantsError, SessionExistsError
from tether_actors.log.values.budget import Budget
from tether_actors.log.values.identity import LabelChanges, Labels, SessionId, merged_labels
from tether_actors.log.values.pages import PAGE_RECORDS, Packed, Rows
from tether_actors.log.values.records import blobs_in
from tether_actors.log.values.words import Hit, Hits, Query, Terms
from tether_actors.stores.memory.session import StoredSession
from tether_actors.stores.protocol import (
    ABANDONED,
    budget_spent,
    busy,
    gone,
    lost,
    outgrown,
    posts_waiting,
    too_new,
)
from tether_actors.stores.values import (
    NEVER,
    NO_EFFECTS,
    Backlog,
    Candidate,
    Claim,
    Due,
    Effects,
    Letter,
    Mark,
    NewSession,
    Page,
    Post,
    Receipt,
    Rewrite,
    Selection,
    SessionInfo,
)

if TYPE_CHECKING:
    from tether_actors.stores.memory import MemoryStore


class MemoryConnection:
    is_durable = False

    def __init__(self, store: "MemoryStore", host_id: int) -> None:
        self._store = store
        self._host_id = host_id

    def now(self) -> int:
        return round(1000 * trio.current_time() + self._store._clock_offset)

    def _session(self, token: int) -> StoredSession:
        if token not in self._store._by_token:
            raise gone()
        return self._store._by_token[token]

    def _changed(self, token: int) -> None:
        for host_id, notify in self._store._hosts.items():
            if host_id != self._host_id:
                notify(token)

    async def find(self, id: SessionId | None, name: str | None) -> SessionInfo | None:
        session = self._store._by_ref.get(id) or self._store._by_ref.get(name)
        return None if session is None else session.info()

    def _tree(self, token: int, forks: bool) -> list[StoredSession]:
        tree = [self._session(token)]
        for session in tree:
            for child in self._store._children.get(session.header.id, {}).values():
                if child.token != token and (forks or child.header.origin != "fork"):
                    tree.append(child)
        return tree

    async def tree(self, token: int, forks: bool) -> list[SessionInfo]:
        return [session.info() for session in self._tree(token, forks)]

    async def search(self, text: str, labels: Labels, within: int | None, limit: int) -> list[Hit]:
        query, terms = Query(text), Terms()
        scope = self._store._by_token.values() if within is None else self._tree(within, forks=True)
        matches: list[tuple[float, int, int, bytes]] = []
        seen: set[tuple[int, bytes]] = set()
        for session in sorted(scope, key=lambda each: each.token):
            if not labels.items() <= session.labels.items():
                continue
            for seq, record in enumerate(session.read(0, session.next_offset)):
                is_copy = seq < session.header.inherited_event_count and (seq, record) in seen
                if not is_copy and query.matches(words := terms.of(record)):
                    seen.add((seq, record))
                    matches.append((query.score(words), session.token, seq, record))
        hits = Hits(query)
        for _, token, seq, record in sorted(matches, reverse=True):
            if len(hits.found) < limit:
                hits.add(self._session(token).header, seq, record)
        return hits.found

    async def knock(self, token: int) -> None:
        self._session(token).knocks += 1

    async def read_runs(self, token: int, start: int, stop: int) -> tuple[list[Packed | Rows], int]:
        records, next_offset = await self.read(token, start, min(stop - start, 4 * PAGE_RECORDS))
        return [Rows(start, records)] if records else [], next_offset

    async def pack(self, token: int) -> list[Packed]:
        return []

    async def list_sessions(self, selection: Selection) -> list[SessionInfo]:
        store, parent = self._store, selection.parent
        sessions = store._by_token if parent is None else store._children.get(parent, {})
        return selection.choose(
            session.info()
            for session in sessions.values()
            if not selection.unattended or session.mail or session.owner not in (None, *store._hosts)
        )

    async def create(self, new: NewSession, claim: bool) -> Claim:
        session = self._checked(new)
        self._add(session, new)
        session.owner = self._host_id if claim else None
        return self._claim_of(session, was_clean=True)

    def _checked(self, new: NewSession) -> StoredSession:
        """The session, which is not in the store yet."""
        for ref in (new.header.id, new.header.name):
            if ref is not None and ref in self._store._by_ref:
                raise SessionExistsError(f"there is already a session {str(ref)!r}")
        base, shared = None, 0
        if new.parent is not None:
            base, shared = self._session(new.parent.token), new.parent.shared
            if base.next_offset < shared:
                raise outgrown()
            is_stopped = any(letter.is_stop for letter in new.letters)
            if new.header.origin == "spawn" and base.is_stopping and not is_stopped:
                raise posts_waiting()
        labels = merged_labels({} if base is None else base.labels, new.labels or {})
        token = next(self._store._serial)
        return StoredSession(
            new.header, token, None, base, shared, list(new.records), labels=labels, budget=new.budget
        )

    def _add(self, session: StoredSession, new: NewSession) -> None:
        store, header = self._store, new.header
        store._by_token[session.token] = store._by_ref[header.id] = session
        if header.name is not None:
            store._by_ref[header.name] = session
        store._children.setdefault(header.parent_id, {})[session.token] = session
        self._keep_mark(session, new.mark)
        store._blobs.keep(session.token, new.blobs)
        for letter in new.letters:
            self._add_post(session, letter)

    def _keep_mark(self, session: StoredSession, mark: Mark) -> None:
        if not mark.has_work:
            session.work_at = NEVER, 0
        elif mark.status != session.mark.status or not session.mark.has_work:
            session.work_at = self.now(), next(self._store._serial)
        session.mark = mark
        if mark.has_work or mark.is_served or mark.wake_at is not None:
            self._store._active.add(session.token)

    def _can_take(self, session: StoredSession) -> bool:
        if session.owner is None or session.owner not in self._store._hosts:
            return True
        has_stalled = self._store._stalls_at.get(session.owner, math.inf) < self.now()
        return session.mark.is_served and has_stalled and session.owner != self._host_id

    def _take(self, session: StoredSession, *, to_serve: bool) -> Claim:
        was_clean, session.owner = session.owner is None, self._host_id
        session.epoch += 1
        session.mark = session.mark._replace(is_served=to_serve)
        if not was_clean:
            self._changed(session.token)
        return self._claim_of(session, was_clean=was_clean)

    def _claim_of(self, session: StoredSession, *, was_clean: bool) -> Claim:
        return Claim(
            *(session.token, session.epoch, session.next_offset, was_clean),
            has_posts=session.mail is not None,
            mark=session.mark,
            is_budgeted=bool(self._budgets(session)),
        )

    async def claim(self, token: int, takeover: bool) -> Claim:
        session = self._session(token)
        if not (takeover or session.owner == self._host_id or self._can_take(session)):
            raise busy(session.header.id)
        return self._take(session, to_serve=False)

    async def write(
        self, claim: Claim, start: int, records: Sequence[bytes], effects: Effects, seconds: float
    ) -> None:
        session = self._store._by_token.get(claim.token)
        if session is None or session.owner != self._host_id or session.epoch != claim.epoch:
            raise lost()
        if session.shared + len(session.records) != start:
            raise lost()
        if effects is not NO_EFFECTS:
            self._apply(session, effects)
        session.records += records
        if len(self._store._hosts) > 1:
            self._changed(claim.token)

    def _apply(self, session: StoredSession, effects: Effects) -> None:
        mail = session.mail
        if mail is not None:
            last_post = next(reversed(mail.posts))
            if last_post > effects.seen_post or (effects.heeds_stop and mail.has_stop):
                raise posts_waiting()
        children = [(self._checked(new), new) for new in effects.children]
        if effects.spent is not None:
            if effects.spent.steps and self._is_spent(session):
                raise budget_spent()
            for holder in self._budgets(session):
                holder.spent += effects.spent
        for child, new in children:
            self._add(child, new)
        if effects.blobs:
            self._store._blobs.keep(session.token, effects.blobs)
        if effects.mark is not None:
            self._keep_mark(session, effects.mark)
        if effects.taken:
            taken = set(effects.taken)
            session.replace_posts([each for each in session.posts() if each[0].id not in taken])
        for letter in effects.letters:
            self._send(letter)

    async def fence(self, claim: Claim) -> Claim | None:
        session = self._store._by_token.get(claim.token)
        if session is None or session.owner != self._host_id or session.epoch - claim.epoch not in (0, 1):
            return None
        session.epoch = claim.epoch + 1
        return Claim(claim.token, session.epoch, session.next_offset)

    async def release(self, id: SessionId, epoch: int | None, clean: bool, length: int = 0) -> None:
        session = self._store._by_ref.get(id)
        if session is not None and session.owner == self._host_id and epoch in (None, session.epoch):
            session.owner = None if clean and session.next_offset >= length else ABANDONED
            session.mark = session.mark._replace(is_served=False)
            if session.token in self._store._active:
                self._changed(session.token)

    async def read(self, token: int, start: int, limit: int) -> Page:
        session = self._session(token)
        return Page(session.read(start, start + limit), session.next_offset)

    async def lengths(self, tokens: Sequence[int]) -> dict[int, int]:
        sessions = self._store._by_token
        return {token: sessions[token].next_offset for token in tokens if token in sessions}

    async def delete(
        self,
        token: int,
        cascade: bool,
        keep_forks: bool,
        updated_before: int | None,
        letters: Sequence[Letter],
    ) -> list[int]:
        store = self._store
        tree = self._tree(token, forks=not keep_forks)
        doomed = {session.token for session in tree}
        children = [child for each in tree for child in store._children.get(each.header.id, {}).values()]
        kept = [child for child in children if child.token not in doomed]
        if len(tree) > 1 and not cascade:
            raise HasDescendantsError(str(tree[0].header.id), [str(child.header.id) for child in tree[1:]])
        for session in tree + kept:
            if session.owner in store._hosts:
                raise busy(session.header.id)
        for session in tree:
            if updated_before is not None and _is_in_use(session, updated_before):
                raise too_new(session.header.id)
        for fork in kept:
            self._leave_parent(fork)
            fork.records, fork.base, fork.shared = fork.read(0, fork.next_offset), None, 0
            store._blobs.hold(fork.token, [digest for record in fork.records for digest in blobs_in(record)])
            fork.header = attrs.evolve(fork.header, parent_id=None)
            store._children.setdefault(None, {})[fork.token] = fork
        for session in tree:
            del store._by_token[session.token], store._by_ref[session.header.id]
            store._by_ref.pop(session.header.name, None)
            self._leave_parent(session)
            self._changed(session.token)
            store._active.discard(session.token)
            store._blobs.let_go(session.token)
        for letter in letters:
            self._send(letter)
        return [session.token for session in tree]

    def _leave_parent(self, session: StoredSession) -> None:
        siblings = self._store._children[session.header.parent_id]
        del siblings[session.token]
        if not siblings:
            del self._store._children[session.header.parent_id]

    async def update(self, token: int, title: str | None, labels: LabelChanges) -> None:
        session = self._session(token)
        session.labels = merged_labels(session.labels, labels)
        session.given_title = session.given_title if title is None else title

    async def rewrite(self, rewrites: Sequence[Rewrite]) -> bool:
        store = self._store
        for each in rewrites:
            session = store._by_token.get(each.info.token)
            if session is None or store._children.get(each.info.id, {}).keys() != each.children:
                return False
            if each.must_be_closed and session.owner in store._hosts:
                raise busy(each.info.id)
            now = session.header, session.next_offset, session.info().title
            if each.must_be_closed and now != (each.info.header, each.info.next_offset, each.info.title):
                return False
        for each in (each for each in rewrites if each.must_be_closed):
            session = store._by_token[each.info.token]
            for seq, record in each.records.items():
                if seq >= session.shared:
                    session.records[seq - session.shared] = record
            store._blobs.keep(session.token, each.blobs)
            store._blobs.let_go(session.token, each.dropped_blobs)
            if each.appended:
                session.records += each.appended
                session.erased_at = session.next_offset
            session.checkpoints, session.captions, session.captioned = {}, {}, 0
            session.given_title = session.given_title and (each.title or "")
            session.replace_posts(
                [
                    (post._replace(record=each.posts.get(post.id, post.record)), letter)
                    for post, letter in session.posts()
                ]
            )
            self._changed(session.token)
        return True

    async def load_blob(self, digest: str) -> bytes | None:
        return self._store._blobs.contents.get(digest)

    async def load_checkpoint(self, token: int, key: str) -> bytes | None:
        session = self._store._by_token.get(token)
        return None if session is None else session.checkpoints.get(key)

    async def save_checkpoint(self, token: int, key: str, checkpoint: bytes, known: int) -> None:
        session = self._session(token)
        if known >= session.erased_at:
            session.checkpoints[key] = checkpoint

    def _add_post(self, session: StoredSession, letter: Letter) -> Receipt:
        post = session.mail.by_key.get(letter.key) if session.mail and letter.key else None
        if post is None:
            post = Post(next(self._store._serial), self.now(), letter.record)
            session.add_post(post, letter)
            self._store._active.add(session.token)
            self._changed(session.token)
        return Receipt(post, session.next_offset)

    def _send(self, letter: Letter) -> list[Receipt]:
        store = self._store
        named = store._by_token.get(letter.to) if isinstance(letter.to, int) else store._by_ref.get(letter.to)
        if named is None:
            return []
        addressees = self._tree(named.token, forks=False) if letter.is_stop else [named]
        return [self._add_post(session, letter) for session in addressees]

    async def post(self, letter: Letter, sender: int | None) -> Receipt:
        if sender in self._store._by_token and self._session(sender).is_stopping:
            raise posts_waiting()
        receipts = self._send(letter)
        if not receipts:
            raise gone()
        return receipts[0]

    async def posts(self, token: int) -> list[Post]:
        session = self._store._by_token.get(token)
        return [] if session is None else [post for post, _ in session.posts()]

    def _active(self) -> list[StoredSession]:
        store = self._store
        sessions = map(store._by_token.__getitem__, store._active)
        active = [each for each in sessions if each.mail or each.mark.is_served or each.due_at[0] < NEVER]
        store._active = {session.token for session in active}
        return active

    async def owned(self) -> Mapping[int, bool]:
        return {
            session.token: session.mail is not None
            for session in self._active()
            if session.owner == self._host_id and (session.mail or session.mark.is_served)
        }

    async def list_due(self, labels: Labels, share_by: str | None, limit: int) -> Due:
        now, candidates, counts = self.now(), [], Counter[str | None]()
        later = [time + 1 for time in self._store._stalls_at.values() if time >= now]
        for session in sorted(self._active(), key=lambda each: each.due_at):
            time, _ = session.due_at
            if time > now:
                later.append(time)
                break
            is_unattended = not session.mark.is_served and session.mark.status != "running"
            can_be_had = is_unattended if session.owner == self._host_id else self._can_take(session)
            share = None if share_by is None else session.labels.get(share_by)
            if can_be_had and counts[share] < limit and labels.items() <= session.labels.items():
                counts[share] += 1
                candidates.append(Candidate(session.token, session.header.id, session.owner, share))
        next_time = min(later, default=NEVER)
        return Due(candidates, math.inf if next_time >= NEVER else (next_time - now) / 1000)

    async def count_due(self, labels: Labels) -> Backlog:
        due = await self.list_due(labels, None, NEVER)
        times = [self._store._by_token[each.token].due_at[0] for each in due.candidates]
        return Backlog(len(times), min(times, default=None), due.seconds)

    async def claim_due(self, candidates: Sequence[Candidate], limit: int) -> list[tuple[SessionInfo, Claim]]:
        claimed: list[tuple[SessionInfo, Claim]] = []
        for candidate in candidates:
            session = self._store._by_token.get(candidate.token)
            if (
                len(claimed) < limit
                and session
                and session.due_at[0] <= self.now()
                and self._can_take(session)
            ):
                claim = self._take(session, to_serve=True)
                claimed.append((session.info(), claim))
        return claimed

    async def heartbeat(self, seconds: float) -> None:
        self._store._stalls_at[self._host_id] = self.now() + 1000 * seconds

    def _budgets(self, session: StoredSession) -> list[StoredSession]:
        """Those whose budgets cover a session."""
        line = [session]
        while line[-1].header.origin == "spawn":
            parent = self._store._by_ref.get(line[-1].header.parent_id)
            if parent is None or parent in line:
                break
            line.append(parent)
        return [each for each in line if each.budget is not None]

    def _is_spent(self, session: StoredSession) -> bool:
        return any(each.budget and each.spent._uses_up(each.budget) for each in self._budgets(session))

    async def is_spent(self, token: int) -> bool:
        return self._is_spent(self._session(token))

    async def set_budget(self, token: int, budget: Budget, notice: bytes) -> None:
        self._session(token).budget = budget
        for session in self._tree(token, forks=False):
            status = session.mark.status
            if status == "paused" or session.owner not in (None, ABANDONED):
                may_pause = status in ("paused", "running")
                self._add_post(session, Letter(session.token, notice, 0 if may_pause else None))


def _is_in_use(session: StoredSession, since: int) -> bool:
    times = [session.info().updated_at, *(post.time for post, _ in session.posts())]
    return session.mark.wake_at is not None or max(times) >= since
