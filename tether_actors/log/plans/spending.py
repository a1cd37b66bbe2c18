"""What a write costs a budget."""

from tether_actors.log.fold.snapshot import Snapshot, state_of
from tether_actors.log.values import vocabulary
from tether_actors.log.values.budget import Spent

_BYTES_A_TOKEN = 4


def spent_since(snapshot: Snapshot, offset: int) -> Spent | None:
    """A reply with no usage, and a step that streamed and gave none, are charged an estimate."""
    tokens = steps = 0
    for event in snapshot.events_between(offset):
        if event.is_a(vocabulary.STEP_START):
            steps += 1
        elif event.is_a(vocabulary.MODEL_USAGE):
            tokens += event.read(vocabulary.MODEL_USAGE).usage.total_tokens
        elif event.is_a(vocabulary.ASSISTANT_MESSAGE) and event.replace is None:
            reply = event.read(vocabulary.ASSISTANT_MESSAGE)
            if reply.usage is not None and reply.usage.total_tokens:
                tokens += reply.usage.total_tokens
            elif reply.step is not None and not reply.interrupted:
                tokens += snapshot.context_tokens
        elif event.is_a(vocabulary.STEP_END):
            tokens += _streamed_in_vain(snapshot, event.seq)
    return Spent(tokens, steps) if tokens or steps else None


def _streamed_in_vain(snapshot: Snapshot, end: int) -> int:
    start = state_of(snapshot).latest[vocabulary.STEP_START.name]
    reply = snapshot.latest(vocabulary.ASSISTANT_MESSAGE)
    if reply is not None and reply.seq > start and not reply.read(vocabulary.ASSISTANT_MESSAGE).interrupted:
        return 0
    chunks = [
        event for event in snapshot.events_between(start, end) if event.is_a(vocabulary.ASSISTANT_CHUNK)
    ]
    streamed = sum(len(chunk.read(vocabulary.ASSISTANT_CHUNK).text.encode()) for chunk in chunks)
    return snapshot.context_tokens + streamed // _BYTES_A_TOKEN if chunks else 0
