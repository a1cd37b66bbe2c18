"""One session, as the memory store keeps it."""

import itertools

import attrs

from tether_actors.log.values.budget import Budget, Spent
from tether_actors.log.values.gist import captions_in
from tether_actors.log.values.header import Header
from tether_actors.log.values.records import time_of
from tether_actors.stores.protocol import shown_status
from tether_actors.stores.values import NEVER, Letter, Mark, Post, SessionInfo

_NO_MARK = Mark()
_NOTHING_SPENT = Spent()


@attrs.define(weakref_slot=False)
class Mail:
    """The posts that wait for a session, and their sums."""

    posts: dict[int, tuple[Post, Letter]] = attrs.Factory(dict)
    by_key: dict[str, Post] = attrs.Factory(dict)
    inputs: int = 0
    has_stop: bool = False
    first_waking: Post | None = None

    def add(self, post: Post, letter: Letter) -> None:
        self.posts[post.id] = post, letter
        if letter.key is not None:
            self.by_key[letter.key] = post
        if letter.inputs is not None:
            self.inputs += letter.inputs
            self.first_waking = self.first_waking or post
        self.has_stop |= letter.is_stop


@attrs.define(eq=False, weakref_slot=False)
class StoredSession:
    header: Header
    token: int
    owner: int | None
    base: "StoredSession | None"
    shared: int
    records: list[bytes]
    epoch: int = 1
    checkpoints: dict[str, bytes] = attrs.Factory(dict)
    labels: dict[str, str] = attrs.Factory(dict)
    mark: Mark = _NO_MARK
    # When it got its work, and a serial number that orders those of one millisecond.
    work_at: tuple[int, int] = (NEVER, 0)
    mail: Mail | None = None
    budget: Budget | None = None
    spent: Spent = _NOTHING_SPENT
    given_title: str = ""
    # The log's title and preview, as far as it has been looked at.
    captions: dict[str, str] = attrs.Factory(dict)
    captioned: int = 0
    knocks: int = 0
    erased_at: int = 0

    @property
    def next_offset(self) -> int:
        return self.shared + len(self.records)

    @property
    def is_stopping(self) -> bool:
        return self.mark.is_stopping or (self.mail is not None and self.mail.has_stop)

    @property
    def due_at(self) -> tuple[int, int]:
        times = [self.work_at]
        if self.mark.wake_at is not None:
            times.append((self.mark.wake_at, 0))
        if self.mail is not None and self.mail.first_waking is not None:
            times.append((self.mail.first_waking.time, self.mail.first_waking.id))
        return min(times)

    def posts(self) -> list[tuple[Post, Letter]]:
        return [] if self.mail is None else list(self.mail.posts.values())

    def add_post(self, post: Post, letter: Letter) -> None:
        self.mail = self.mail or Mail()
        self.mail.add(post, letter)

    def replace_posts(self, posts: list[tuple[Post, Letter]]) -> None:
        self.mail = None
        for post, letter in posts:
            self.add_post(post, letter._replace(record=post.record))

    def read(self, start: int, stop: int) -> list[bytes]:
        holder: StoredSession | None = self
        runs = []
        while holder is not None and stop > start:
            if stop > holder.shared:
                runs.append(holder.records[max(0, start - holder.shared) : stop - holder.shared])
                stop = holder.shared
            holder = holder.base
        return list(itertools.chain.from_iterable(reversed(runs)))

    def info(self) -> SessionInfo:
        length, captions, mail = self.next_offset, self.captions, self.mail or Mail()
        if self.captioned < length:
            new = enumerate(self.read(self.captioned, length), self.captioned)
            captions |= {kind: text for kind, _, text in captions_in(new, has_preview="preview" in captions)}
            self.captioned = length
        time = time_of(self.read(length - 1, length)[0]) if length else None
        return SessionInfo(
            *(self.header, length, self.token, self.epoch, self.owner),
            status=shown_status(self.mark.status, mail.first_waking is not None),
            inbox_size=self.mark.inbox_size + mail.inputs,
            updated_at=self.header.created_at if time is None else time,
            title=self.given_title or captions.get("title"),
            preview=captions.get("preview"),
            labels=self.labels.copy(),
            wake_at=self.mark.wake_at,
            budget=self.budget,
            spent=None if self.budget is None else self.spent,
            knocks=self.knocks,
            is_served=self.mark.is_served,
            is_stopping=self.is_stopping,
        )
