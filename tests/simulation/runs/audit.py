"""Looks at the store after each change to it, and reads only what is new."""

import math
from collections import Counter

from tests.simulation.runs.trail import Trail
from tests.simulation.stores import at_once
from tether_actors.log.values.event import unseal


class Audit:
    def __init__(self, store):
        self._store = store
        self._by_token = {}
        # The library would take an exception for the store's or the agent's, so it is kept until the end.
        self._finding = None
        self.trails = {}
        self.heads_now = {}
        self.seen = Counter()
        self.delegated = set()
        # What the clients and the agents have asked for.
        self.budgets = {}
        self.decisions_sent = {}
        self.earliest_expiries = {}

    def now(self):
        return self._store.onlooker.now()

    def living(self):
        return list(self._by_token.values())

    def require(self, holds, finding):
        if not holds and self._finding is None:
            self._finding = AssertionError(finding)

    def raise_finding(self):
        if self._finding is not None:
            raise self._finding

    def logs(self):
        lines = []
        for trail in self.trails.values():
            lines.append(f"{trail.id} {trail.header.name} {'deleted' if trail.is_deleted else trail.head}")
            lines += [
                f"  {event.seq} {event.type_name} {event.data!r:.200}"
                for event in trail.journal.snapshot().events
            ]
        return "\n".join(lines)

    def note_expiry(self, key, seconds):
        if seconds is not None:
            earlier = self.earliest_expiries.get(key, math.inf)
            self.earliest_expiries[key] = min(earlier, self.now() + 1000 * seconds)

    def look(self):
        try:
            self._look()
        except Exception as error:
            self._finding = self._finding or error

    def _look(self):
        heads = self._store.heads()
        for token in self._by_token.keys() - heads.keys():
            self._by_token.pop(token).is_deleted = True
        for token in sorted(heads.keys() - self._by_token.keys()):
            header = self._store.header(token)
            trail = Trail(self, header, self.trails.get(str(header.parent_id)))
            self._by_token[token] = self.trails[trail.id] = trail
        self.heads_now = {self._by_token[token]: head for token, head in heads.items()}
        for token, head in heads.items():
            trail = self._by_token[token]
            if head != trail.head:
                try:
                    self._read_on(trail, token, head.length)
                finally:
                    trail.head = head
                self._check_mark(trail.journal.fold, head)

    def _read_on(self, trail, token, length):
        start = trail.journal.fold.length
        if length > start:
            records = at_once(self._store.onlooker.read(token, start, length - start)).records
            trail.take([unseal(each, seq, trail.id) for seq, each in enumerate(records, start)], self.now())

    def _check_mark(self, fold, head):
        stored = head.status, head.inbox_size, head.wake_at
        assert stored == (fold.status, fold.work.inbox.messages, fold.wake_at), "the mark is not the log's"
        needs_worker = fold.status == "due" or fold.work.in_attempt
        assert head.has_work or not needs_worker, "the mark is not the log's"
