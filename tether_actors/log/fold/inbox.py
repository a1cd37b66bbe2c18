"""The input that waits: now, or for a time."""

import itertools
from collections.abc import Container, Iterable, Iterator

import attrs

_PIECE = 64


@attrs.frozen
class Waiting:
    seq: int
    when: str
    messages: int
    # False for what a stopped run sent, and for other agents' input to a stopped session.
    wakes: bool = True


@attrs.frozen
class Inbox:
    """It is in pieces, with its sums at hand, so that one more input costs the same however many wait."""

    full_pieces: tuple[tuple[Waiting, ...], ...] = ()
    newest: tuple[Waiting, ...] = ()
    messages: int = 0
    wakes: bool = False

    def __iter__(self) -> Iterator[Waiting]:
        return itertools.chain(*self.full_pieces, self.newest)

    def __bool__(self) -> bool:
        return bool(self.newest)

    def has(self, seq: int) -> bool:
        return any(each.seq == seq for each in self)

    def adding(self, inputs: Iterable[Waiting]) -> "Inbox":
        full_pieces, newest, messages, wakes = self.full_pieces, self.newest, self.messages, self.wakes
        for each in inputs:
            if len(newest) == _PIECE:
                full_pieces, newest = (*full_pieces, newest), ()
            newest += (each,)
            messages += each.messages
            wakes |= each.wakes
        return Inbox(full_pieces, newest, messages, wakes)

    def without(self, seqs: Container[int]) -> "Inbox":
        return Inbox().adding(each for each in self if each.seq not in seqs)


@attrs.frozen
class SetTimer:
    """`input` joins the inbox `at` a time. It `is_taken` while the run that took its last tick goes on."""

    input: Waiting
    at: int
    is_taken: bool = False
    # Whether it wakes a session that has been stopped.
    revives: bool = True
