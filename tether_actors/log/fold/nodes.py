"""The surface: visible seqs and their messages, in pieces, so that an edit copies only the piece it is in."""

import functools
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain
from typing import Any

from tether_actors.log.fold.media import media_in
from tether_actors.log.values.messages import Message

PIECE_SIZE = 256


class _Piece:
    """It never changes."""

    def __init__(self, seqs: Sequence[int], messages: Sequence[Message | None]) -> None:
        self.seqs = tuple(seqs)
        self.messages = tuple(messages)

    @functools.cached_property
    def shown(self) -> tuple[Message, ...]:
        return tuple(filter(None, self.messages))

    @functools.cached_property
    def with_media(self) -> list[int]:
        pairs = zip(self.seqs, self.messages, strict=True)
        return [seq for seq, m in pairs if m and not all(media.offloaded for media in media_in(m.content))]


class Nodes(Mapping[int, Message]):
    """As a mapping, it is the visible messages by seq. A node with no message is not in that.

    Copies share the pieces, and the open lists and `origins`, which only grow: each reads as much of them
    as is its own. `origins` gives a replacement the place of what it hid, so places rise along the surface.
    """

    __slots__ = ("_joined", "_messages", "_open_size", "_pieces", "_seqs", "_starts", "has_blanks", "origins")

    def __init__(self) -> None:
        self._pieces: tuple[_Piece, ...] = ()
        # Where each piece begins, and last where the open lists do.
        self._starts: tuple[int, ...] = (0,)
        self._seqs: list[int] = []
        self._messages: list[Message | None] = []
        self._open_size = 0
        # The pieces that were last shown, and their messages in one list. Copies share it.
        self._joined: list[Any] = [(), []]
        self.has_blanks = False
        self.origins: dict[int, int] = {}

    def copy(self) -> "Nodes":
        new = Nodes.__new__(Nodes)
        new._pieces = self._pieces
        new._starts = self._starts
        new._seqs = self._seqs
        new._messages = self._messages
        new._open_size = self._open_size
        new._joined = self._joined
        new.has_blanks = self.has_blanks
        new.origins = self.origins
        return new

    def unshare(self) -> None:
        self._joined = self._joined.copy()
        self._seqs = self._seqs.copy()
        self._messages = self._messages.copy()
        self.origins = self.origins.copy()

    def forget_from(self, length: int) -> None:
        """Drop what abandoned copies added to the shared parts."""
        del self._seqs[self._open_size :], self._messages[self._open_size :]
        while self.origins and next(reversed(self.origins)) >= length:
            self.origins.popitem()

    @property
    def size(self) -> int:
        return self._starts[-1] + self._open_size

    def append(self, seq: int, message: Message | None) -> None:
        self._seqs.append(seq)
        self._messages.append(message)
        self._open_size += 1
        if message is None:
            self.has_blanks = True
        if self._open_size >= PIECE_SIZE:
            self.extend((), ())

    def extend(self, seqs: Sequence[int], messages: Sequence[Message | None]) -> None:
        """Close the open lists, with these added, as one more piece."""
        self._pieces += (_Piece([*self._seqs, *seqs], [*self._messages, *messages]),)
        self._starts += (self.size + len(seqs),)
        self._seqs, self._messages, self._open_size = [], [], 0
        self.has_blanks |= not all(messages)

    def _part(self, number: int) -> tuple[Sequence[int], Sequence[Message | None]]:
        if number < len(self._pieces):
            return self._pieces[number].seqs, self._pieces[number].messages
        return self._seqs[: self._open_size], self._messages[: self._open_size]

    def place(self, seq: int) -> int:
        return self.origins.get(seq, seq)

    def index(self, seq: int) -> int | None:
        place = self.place(seq)
        seqs: Sequence[int]
        if self._open_size and self.place(self._seqs[0]) <= place:
            number = len(self._pieces)
            seqs, count = self._seqs, self._open_size
        else:
            number = bisect_right(self._pieces, place, key=lambda piece: self.place(piece.seqs[0])) - 1
            if number < 0:
                return None
            seqs = self._pieces[number].seqs
            count = len(seqs)
        at = bisect_right(seqs, place, 0, count, key=self.place) - 1
        return self._starts[number] + at if seqs[at] == seq else None

    def seq_at(self, index: int) -> int:
        number = bisect_right(self._starts, index) - 1
        seqs = self._pieces[number].seqs if number < len(self._pieces) else self._seqs
        return seqs[index - self._starts[number]]

    def between(self, start: int, stop: int) -> tuple[list[int], list[Message | None]]:
        """The seqs and the messages at these indexes."""
        seqs: list[int] = []
        messages: list[Message | None] = []
        for number in range(bisect_right(self._starts, start) - 1, bisect_right(self._starts, stop - 1)):
            piece = self._pieces[number] if number < len(self._pieces) else None
            span = slice(max(0, start - self._starts[number]), stop - self._starts[number])
            seqs += (self._seqs if piece is None else piece.seqs)[span]
            messages += (self._messages if piece is None else piece.messages)[span]
        return seqs, messages

    def splice(self, start: int, stop: int, seq: int, message: Message | None) -> None:
        """Put one node in place of those at these indexes."""
        first = bisect_right(self._starts, start) - 1
        last = bisect_right(self._starts, stop - 1) - 1
        seqs, messages = self._part(first)
        later_seqs, later_messages = self._part(last)
        left = start - self._starts[first]
        right = stop - self._starts[last]
        if seq != seqs[left]:
            self.origins[seq] = self.place(seqs[left])
        seqs = [*seqs[:left], seq, *later_seqs[right:]]
        messages = [*messages[:left], message, *later_messages[right:]]
        if last == len(self._pieces):
            self._pieces = self._pieces[:first]
            self._seqs, self._messages, self._open_size = seqs, messages, len(seqs)
        else:
            self._pieces = (*self._pieces[:first], _Piece(seqs, messages), *self._pieces[last + 1 :])
        self._starts = tuple(accumulate([len(piece.seqs) for piece in self._pieces], initial=0))
        self.has_blanks |= message is None

    def cut(self, size: int) -> None:
        """Keep only the first nodes."""
        number = bisect_right(self._starts, size) - 1
        self._seqs, self._messages = self.between(self._starts[number], size)
        self._pieces = self._pieces[:number]
        self._starts = self._starts[: number + 1]
        self._open_size = len(self._seqs)

    def after(self, place: int) -> list[Message | None]:
        """The messages that stand after a place."""
        start = bisect_right(range(self.size), place, key=lambda index: self.place(self.seq_at(index)))
        return self.between(start, self.size)[1]

    def newest_first(self) -> Iterator[Message]:
        for number in range(len(self._pieces), -1, -1):
            yield from filter(None, reversed(self._part(number)[1]))

    def shown(self) -> list[Message]:
        pieces, joined = self._joined
        if pieces is not self._pieces:
            joined = []
            for piece in self._pieces:
                joined += piece.shown
            self._joined[:] = self._pieces, joined
        latest = self._messages[: self._open_size]
        shown: list[Message] = joined + (list(filter(None, latest)) if self.has_blanks else latest)
        return shown

    def with_media(self) -> Iterator[int]:
        """The seqs of the messages that have media which are not offloaded."""
        pieces = *self._pieces, _Piece(*self._part(len(self._pieces)))
        return chain.from_iterable(piece.with_media for piece in pieces)

    def __getitem__(self, seq: int) -> Message:
        index = self.index(seq)
        if index is None:
            raise KeyError(seq)
        _, (message,) = self.between(index, index + 1)
        if message is None:
            raise KeyError(seq)
        return message

    def __iter__(self) -> Iterator[int]:
        return (seq for seq, message in zip(*self.between(0, self.size), strict=True) if message is not None)

    def __len__(self) -> int:
        return len(self.shown())
