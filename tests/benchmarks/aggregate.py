"""In a module of its own, because `eventsourcing` finds event classes by their import path."""

import uuid

from eventsourcing.domain import Aggregate, event


class Conversation(Aggregate):
    @staticmethod
    def create_id(name):
        return uuid.uuid5(uuid.NAMESPACE_OID, name)

    def __init__(self, name):
        self.history = []

    @event("Heard")
    def hear(self, role, content):
        self.history.append({"role": role, "content": content})
