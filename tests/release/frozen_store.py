"""A user's store, written against the protocol of commit 894ff0b alone. Never change it."""

import itertools
from contextlib import asynccontextmanager

import tether_actors as ta
from tether_actors.stores import Claim, Page, Post, SessionInfo

UNCLEAN = 0


class FrozenStore:
    def __init__(self):
        self.rows = {}
        self.mail = []
        self.hosts = {}
        self.numbers = itertools.count(1)

    @asynccontextmanager
    async def connect(self, host_id, notify):
        self.hosts[host_id] = notify
        try:
            yield FrozenConnection(self, host_id)
        finally:
            del self.hosts[host_id]


def info_of(row):
    return SessionInfo(row["header"], len(row["records"]), row["token"], row["epoch"], row["owner"])


class FrozenConnection:
    writes_wait = True

    def __init__(self, store, host_id):
        self.store = store
        self.me = host_id

    def row(self, token):
        if token not in self.store.rows:
            raise ta.SessionNotFoundError("no such session")
        return self.store.rows[token]

    def where(self, field, value):
        rows = self.store.rows.values()
        return [row for row in rows if value is not None and getattr(row["header"], field) == value]

    def tell_others(self):
        for host_id, notify in self.store.hosts.items():
            if host_id != self.me:
                notify(None)

    async def find(self, id, name):
        return next(map(info_of, self.where("id", id) + self.where("name", name)), None)

    async def list_sessions(self, listing):
        def age(header):
            return header.created_at, header.id

        def is_unattended(info):
            has_mail = any(post.token == info.token for post in self.store.mail)
            return has_mail or (info.owner is not None and info.owner not in self.store.hosts)

        found = [
            info
            for info in map(info_of, self.store.rows.values())
            if listing.parent in (None, info.header.parent_id)
            and listing.origin in (None, info.header.origin)
            and (listing.before is None or age(info.header) < age(listing.before))
            and (not listing.unattended or is_unattended(info))
        ]
        return sorted(found, key=lambda info: age(info.header), reverse=True)[: listing.limit]

    async def create(self, header, records, parent):
        if self.where("id", header.id) or self.where("name", header.name):
            raise ta.SessionExistsError("taken")
        log = [*(self.row(parent.token)["records"][: parent.shared] if parent else ()), *records]
        token = next(self.store.numbers)
        self.store.rows[token] = {
            "header": header,
            "token": token,
            "epoch": 1,
            "owner": self.me,
            "records": log,
            "states": {},
        }
        return Claim(token, 1, len(log))

    async def claim(self, token, takeover):
        row = self.row(token)
        if not takeover and row["owner"] != self.me and row["owner"] in self.store.hosts:
            raise ta.SessionBusyError("busy")
        was_clean = row["owner"] is None
        row.update(owner=self.me, epoch=row["epoch"] + 1)
        has_posts = any(post.token == token for post in self.store.mail)
        return Claim(token, row["epoch"], len(row["records"]), was_clean, has_posts)

    async def write(self, claim, start, records):
        row = self.store.rows.get(claim.token)
        if row is None or (row["owner"], row["epoch"], len(row["records"])) != (self.me, claim.epoch, start):
            raise ta.SessionLostError("lost")
        row["records"] += records
        self.tell_others()

    async def fence(self, claim):
        row = self.store.rows.get(claim.token)
        if row is None or row["owner"] != self.me or row["epoch"] not in (claim.epoch, claim.epoch + 1):
            return None
        row["epoch"] = claim.epoch + 1
        return Claim(claim.token, row["epoch"], len(row["records"]))

    async def release(self, id, epoch, clean):
        for row in self.where("id", id):
            if row["owner"] == self.me and epoch in (None, row["epoch"]):
                row["owner"] = None if clean else UNCLEAN

    async def read(self, token, start, limit):
        records = self.row(token)["records"]
        return Page(records[start : start + limit], len(records))

    async def delete(self, token, cascade):
        tree = [self.row(token)]
        for row in tree:
            tree += self.where("parent_id", row["header"].id)
        ids = [str(row["header"].id) for row in tree]
        if ids[1:] and not cascade:
            raise ta.HasDescendantsError(ids[0], ids[1:])
        if any(row["owner"] in self.store.hosts for row in tree):
            raise ta.SessionBusyError("busy")
        for row in tree:
            del self.store.rows[row["token"]]
        self.store.mail = [post for post in self.store.mail if post.token in self.store.rows]
        self.tell_others()
        return [row["token"] for row in tree]

    async def post(self, token, record):
        self.store.mail.append(Post(next(self.store.numbers), self.row(token)["token"], record))
        self.tell_others()

    async def posts(self):
        return [post for post in self.store.mail if self.row(post.token)["owner"] == self.me]

    async def drop_post(self, id):
        self.store.mail = [post for post in self.store.mail if post.id != id]

    async def load_checkpoint(self, token, key):
        return self.store.rows[token]["states"].get(key) if token in self.store.rows else None

    async def save_checkpoint(self, token, key, checkpoint):
        self.row(token)["states"][key] = checkpoint
