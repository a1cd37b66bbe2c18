"""Taking a parsed JSON object apart, with the path to whatever is wrong."""

from typing import Any, TypeVar

from tether_actors.log.values.json_values import Invalid, is_count

T = TypeVar("T")


def checked(value: object, kind: type[T], path: str) -> T:
    if type(value) is not kind:
        raise Invalid(f"{path}: expected {kind.__name__}, got {type(value).__name__}")
    return value


class Fields:
    """Each field that is taken leaves the object, so `rest()` is what nobody understood."""

    def __init__(self, value: object, path: str = "$") -> None:
        self.path = path
        self._members: dict[str, Any] = dict(checked(value, dict, path))
        self._opened: dict[str, Fields] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def peek(self, name: str) -> Any:
        return self._members.get(name)

    def take_any(self, name: str) -> Any:
        if name not in self._members:
            raise Invalid(f"{self.path}.{name}: a required field is missing")
        return self._members.pop(name)

    def take(self, name: str, kind: type[T]) -> T:
        return checked(self.take_any(name), kind, f"{self.path}.{name}")

    def optional(self, name: str, kind: type[T]) -> T | None:
        value = self._members.pop(name, None)
        return None if value is None else checked(value, kind, f"{self.path}.{name}")

    def count(self, name: str) -> int:
        if not is_count(value := self.take(name, int)):
            raise Invalid(f"{self.path}.{name}: expected an integer from 0 to 2**53-1")
        return value

    def take_object(self, name: str) -> "Fields":
        return Fields(self.take_any(name), f"{self.path}.{name}")

    def take_objects(self, name: str) -> "list[Fields]":
        return [Fields(item, f"{self.path}.{name}[{i}]") for i, item in enumerate(self.take(name, list))]

    def take_all(self) -> "Fields":
        everything = Fields(self._members, self.path)
        self._members = {}
        return everything

    def open(self, name: str) -> "Fields":
        """Like `take_object`, but what is left of it stays part of this object's rest."""
        self._opened[name] = self.take_object(name)
        return self._opened[name]

    def rest(self) -> dict[str, Any]:
        inner = {name: rest for name, fields in self._opened.items() if (rest := fields.rest())}
        return {**self._members, **inner}

    def refuse_rest(self) -> None:
        if rest := self.rest():
            raise Invalid(f"{self.path}: the field {next(iter(rest))!r:.80} is not known")
