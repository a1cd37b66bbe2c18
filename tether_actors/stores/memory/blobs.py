"""The data of large media, each kept while any session holds it."""

from collections.abc import Iterable, Mapping


class Blobs:
    def __init__(self) -> None:
        self.contents: dict[str, bytes] = {}
        self._holders: dict[str, set[int]] = {}
        self._held: dict[int, set[str]] = {}

    def keep(self, token: int, blobs: Mapping[str, bytes]) -> None:
        self.contents.update(blobs)
        self.hold(token, blobs)

    def hold(self, token: int, digests: Iterable[str]) -> None:
        for digest in digests:
            self._holders.setdefault(digest, set()).add(token)
            self._held.setdefault(token, set()).add(digest)

    def let_go(self, token: int, digests: Iterable[str] | None = None) -> None:
        """Of all that it holds, by default."""
        held = self._held.pop(token, set())
        going = held if digests is None else held.intersection(digests)
        for digest in going:
            self._holders[digest].remove(token)
            if not self._holders[digest]:
                del self._holders[digest], self.contents[digest]
        self.hold(token, held - going)
