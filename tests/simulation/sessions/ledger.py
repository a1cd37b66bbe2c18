"""What the simulation's callers were told, held against what the store has."""

import tether_actors as ta
from tests.support import ANY, catalog
from tests.support.provider_samples import checked
from tether_actors import Message, events
from tether_actors.log.values.event import record_of, unseal


def _is_or_became(record, stored):
    """The one change that a stored record may undergo is the erasure of a chunk's text."""
    return stored == record or stored[4:] == record[4:].replace(b"word", "⟦erased⟧".encode())


class Ledger:
    """Each batch, message and post carries a number of its own, so that a double can be told."""

    def __init__(self, faults):
        self._faults = faults
        self._acknowledged = {}
        self._rendered = {}
        self.acknowledgements = 0
        self.sizes = {}
        self.refused = set()
        self.conditions = {}
        self.posts = {}
        self.withdrawn = set()
        self.doomed = set()
        self.parents = {}
        # Every record that a failover has taken. Its readers cannot know yet.
        self._lost = set()
        self._failovers = 0

    def acknowledge(self, session_id, told):
        self.acknowledgements += 1
        for event in told:
            if record_of(event) not in self._lost:
                earlier = self._acknowledged.setdefault((session_id, event.seq), record_of(event))
                assert earlier == record_of(event), "two events were acknowledged at one seq"

    def fail_over(self):
        before = self._faults.records()
        self._faults.fail_over()
        after = self._faults.records()
        self._lost |= {r for id, log in before.items() for r in log if r not in after.get(id, ())}
        self._acknowledged = {
            (id, seq): record
            for (id, seq), record in self._acknowledged.items()
            if seq < len(after.get(id, ())) and record not in self._lost
        }
        self.doomed |= before.keys() - after.keys()
        self.posts.clear()
        self._failovers += 1

    def now(self):
        return self._failovers

    def saw(self, session_id, seen, began=None):
        """A view is a prefix of the store's log.

        An open handle learns of a failover only later. A read that `began` after one has no such excuse.
        """
        stored = self._faults.records().get(session_id)
        if stored is not None:
            excused = self._lost if began != self._failovers else ()
            for event in seen:
                record = record_of(event)
                is_stored = event.seq < len(stored) and _is_or_became(record, stored[event.seq])
                assert is_stored or record in excused, "a view is not a prefix of the store's log"

    def _may_be_gone(self, id):
        return id is not None and (id in self.doomed or self._may_be_gone(self.parents.get(id)))

    def check(self):
        logs = self._faults.records()
        for (session_id, seq), record in self._acknowledged.items():
            if session_id in logs or not self._may_be_gone(session_id):
                stored = logs[session_id][seq : seq + 1]
                assert stored and _is_or_became(record, stored[0]), "an acknowledged event is lost"
        for session_id, records in logs.items():
            if records != self._rendered.get(session_id):
                self._rendered[session_id] = records
                self._check_log([unseal(record, seq, session_id)[0] for seq, record in enumerate(records)])

    def _check_log(self, log):
        parts = [(event.seq, *event.data) for event in log if event.is_a(ANY)]
        cuts = {event.seq for event in log if event.is_a(events.SESSION_END_SEED)}
        for number in {number for _, number, _ in parts}:
            run = [(seq, part) for seq, each, part in parts if each == number]
            size = len(run) if run[-1][0] + 1 in cuts else self.sizes[number]
            assert run == list(enumerate(range(size), run[0][0])), "a batch is doubled or split"
            assert number not in self.refused, "a write that was cancelled or refused is stored"
            assert self.conditions.get(number, run[0][0]) == run[0][0], "a condition saw a stale log"
        copy = ta.Log.restore(ta.Header(), log, catalog=catalog())
        said = [message for _, message in copy.snapshot().transcript()]
        numbered = [message.text for message in said if message.text.startswith("#")]
        assert len(numbered) == len(set(numbered)), "a message is doubled"
        assert self._failovers or not self.withdrawn.intersection(numbered), "withdrawn input is delivered"
        queued = {
            event.seq: event.read(events.ENQUEUE).messages for event in log if event.is_a(events.ENQUEUE)
        }
        for event in log:
            if event.is_a(events.DEQUEUE) and not (taken := event.read(events.DEQUEUE)).withdrawn:
                due = [message.text for seq in taken.seqs for message in queued[seq]]
                assert set(due) <= set(numbered) or any(cut > event.seq for cut in cuts), "input is lost"
        for event in log:
            if event.is_a(events.TOOL_RESULT) and event.replace is None:
                self._check_result(log, event)
        if self._faults.rng.random() < 0.25:  # Rendering is the dearest check.
            copy.add(Message.user("Go on."))
            checked(copy.snapshot())

    def _check_result(self, log, event):
        """A tool gives the seq of the reply that called it."""
        if (called_at := event.read(events.TOOL_RESULT).meta.get("called at")) is not None:
            before = ta.Log.restore(ta.Header(), log[: event.seq], catalog=catalog()).snapshot()
            assert called_at in [call.seq for call in before.pending_calls], "a result went to another call"
