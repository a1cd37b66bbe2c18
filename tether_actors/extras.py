"""Saying which extra a missing library comes with."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"{error}: install this package with its {extra!r} extra"
        raise ModuleNotFoundError(message, name=error.name) from error
