"""The contract for the data of large media."""

import base64

import pytest

import tether_actors as ta
from tether_actors.log.values.blobs import digest_of
from tether_actors.stores import Effects, NewSession, PostsWaitingError, Store
from tether_actors.testing._calls import apply, connect, create, post

_CONTENT = b"A secret, and more. " * 5000
_DIGEST = digest_of(_CONTENT)
_FILE = ta.Message.user(ta.Media("text/plain", data=base64.b64encode(_CONTENT).decode()))


async def _blob(store: Store, digest: str = _DIGEST) -> bytes | None:
    async with connect(store) as connection:
        return await connection.load_blob(digest)


async def _add_file(host: ta.Host, name: str) -> None:
    async with await host.create(name=name) as session:
        await session.add(_FILE)


class BlobTests:
    async def test_a_blob_is_stored_with_its_write_or_not_at_all(self, store: Store) -> None:
        async with connect(store) as connection:
            claim = await create(connection, ta.Header())
            await post(connection, claim.token, b"waits")
            with pytest.raises(PostsWaitingError):
                await apply(connection, claim, 0, blobs={"a": b"\0a"}, seen_post=0)
            with pytest.raises(ta.SessionLostError):
                await connection.write(claim, 1, [b"record"], Effects(blobs={"a": b"\0a"}), 30)
            assert await connection.load_blob("a") is None
            await apply(connection, claim, 0, blobs={"a": b"\0a"})
            await connection.create(NewSession(ta.Header(), blobs={"b": b"b"}), False)
            assert [await connection.load_blob(digest) for digest in "abc"] == [b"\0a", b"b", None]

    async def test_a_blob_goes_with_the_last_session_that_holds_it(self, store: Store) -> None:
        async with ta.open_host(store) as host:
            await _add_file(host, "one")
            await _add_file(host, "other")
            await (await host.fork("other", name="fork")).aclose()
            await host.delete("one")
            assert await _blob(store) == _CONTENT
            await host.delete("other", keep_forks=True)
            assert await _blob(store) == _CONTENT
            await host.delete("fork")
            assert await _blob(store) is None

    async def test_an_erasure_gives_its_sessions_a_new_blob_and_leaves_the_others(self, store: Store) -> None:
        erased = _CONTENT.replace(b"secret", "⟦erased⟧".encode())
        async with ta.open_host(store) as host:
            await _add_file(host, "one")
            await _add_file(host, "other")
            await (await host.fork("one", name="fork")).aclose()
            assert await host.erase_text("one", "secret") == 1
            assert (await host.read("other")).messages() == [_FILE]
            expected = ta.Message.user(ta.Media("text/plain", data=base64.b64encode(erased).decode()))
            assert (await host.read("fork")).messages() == [expected]
            await host.erase_text("other", "secret")
            assert [await _blob(store), await _blob(store, digest_of(erased))] == [None, erased]
