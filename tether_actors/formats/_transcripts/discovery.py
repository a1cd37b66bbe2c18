"""Finding the transcripts at a path, by their content."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from tether_actors.errors import FormatError, TetherError
from tether_actors.formats._files.lines import FilePath, located
from tether_actors.formats._transcripts.transcript import Transcript
from tether_actors.log.fold.snapshot import Snapshot
from tether_actors.log.log import Log

# Gives None for a file of another kind.
Recogniser: TypeAlias = Callable[[Path], Transcript | None]

SUFFIXES = ".jsonl", ".jsonl.zst", ".jsonl.zstd"


def files_under(folder: Path, report: Callable[[TetherError], object]) -> list[Path]:
    """Oldest first, so that a copy comes after what it was made from."""
    walk = os.walk(folder, onerror=lambda error: report(FormatError(f"{error.filename}: {error.strerror}")))
    paths = [Path(root, name) for root, _, names in walk for name in names if name.endswith(SUFFIXES)]
    return sorted(
        filter(Path.is_file, paths), key=lambda path: (path.parent, path.stat().st_mtime, path.name)
    )


def recognise(path: Path, recognisers: Sequence[Recogniser]) -> Transcript | None:
    for recogniser in recognisers:
        try:
            if (found := recogniser(path)) is not None:
                return found
        except FormatError:
            raise
        except TetherError:
            with located(str(path)):
                raise
    return None


def transcripts_at(
    path: FilePath,
    recognisers: Sequence[Recogniser],
    report: Callable[[TetherError], object],
    other: Callable[[Path], object] = lambda path: None,
) -> Iterator[Transcript]:
    """Those under a folder; or a file, and those in the folder of its name. `other` gets the rest."""
    folder = path = Path(path)
    if not path.is_dir():
        if (found := recognise(path, recognisers)) is None:
            return
        yield found
        folder = path.with_suffix("")
    for file in files_under(folder, report) if folder.is_dir() else ():
        try:
            found = recognise(file, recognisers)
        except TetherError as error:
            report(error)
        else:
            if found is None:
                other(file)
            else:
                yield found


def in_order(transcripts: Iterable[Transcript], report: Callable[[TetherError], object]) -> list[Transcript]:
    """Each followed by its descendants. Of two files with one session, the second is reported."""
    by_name: dict[str | None, Transcript] = {}
    children: dict[str | None, list[Transcript]] = {}
    for each in transcripts:
        first = by_name.setdefault(each.header.name, each)
        if first is not each:
            report(FormatError(f"{each.path}: the same session is also in {first.path}, which was taken"))
        else:
            children.setdefault(each.parent_name, []).append(each)
    ordered: dict[str | None, Transcript] = {}
    for root in sorted(by_name.values(), key=lambda each: each.parent_name in by_name):
        stack = [root]
        while stack:
            each = stack.pop()
            if each.header.name not in ordered:
                ordered[each.header.name] = each
                stack += reversed(children.get(each.header.name, []))
    return list(ordered.values())


def read_all(
    path: FilePath, recogniser: Recogniser, program: str, on_error: Callable[[TetherError], object] | None
) -> Iterator[Snapshot]:
    def report(error: TetherError) -> None:
        if on_error is None:
            raise error
        on_error(error)

    transcripts = in_order(transcripts_at(path, [recogniser], report), report)
    if not transcripts:
        raise FormatError(f"{os.fspath(path)}: there is no session of {program} here")
    # A snapshot is held only until its last child has been read.
    children_left = Counter(each.parent_name for each in transcripts)
    parents: dict[str | None, Snapshot] = {}
    for each in transcripts:
        parent = parents.get(each.parent_name)
        children_left[each.parent_name] -= 1
        if not children_left[each.parent_name]:
            parents.pop(each.parent_name, None)
        try:
            snapshot = Log.restore(*each.read(parent, None)).snapshot()
        except TetherError as error:
            report(error)
        else:
            if children_left[each.header.name]:
                parents[each.header.name] = snapshot
            yield snapshot
