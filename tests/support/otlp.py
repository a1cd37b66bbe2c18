"""A collector on loopback, which parses with opentelemetry-proto."""

import base64
import contextlib
import gzip
import json
import re

import h11
import trio
from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def answer(status=200, body=b"{}", **headers):
    return status, [(name.replace("_", "-"), value) for name, value in headers.items()], body


class Receiver:
    """Gives its `answers` in turn, and then accepts. "hang" gives none, and "die" hangs up."""

    def __init__(self, nursery, tls=None):
        self._tls = tls
        self.answers, self.requests, self.bodies, self.times, self.accepted = [], [], [], [], []
        self.port = self.connections = 0
        self._nursery = nursery

    @property
    def url(self):
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"

    @property
    def headers(self):
        return {name.decode(): value.decode() for name, value in self.requests[-1].headers}

    @property
    def seqs(self):
        return [attributes(record)["event.seq"] for record in self.accepted]

    async def serve(self, task_status):
        with trio.CancelScope() as self._scope:
            listeners = await trio.open_tcp_listeners(self.port, host="127.0.0.1")
            self.port = listeners[0].socket.getsockname()[1]
            await trio.serve_listeners(self._connected, listeners, task_status=task_status)

    async def start(self):
        await self._nursery.start(self.serve)

    def stop(self):
        self._scope.cancel()

    async def _connected(self, stream):
        self.connections += 1
        if self._tls:
            stream = trio.SSLStream(stream, self._tls, server_side=True, https_compatible=True)
        connection, body = h11.Connection(h11.SERVER), b""
        with contextlib.suppress(trio.BrokenResourceError):
            while not isinstance(event := connection.next_event(), h11.ConnectionClosed):
                if event is h11.NEED_DATA:
                    connection.receive_data(await stream.receive_some())
                elif isinstance(event, h11.Request):
                    self.requests.append(event)
                elif isinstance(event, h11.Data):
                    body += event.data
                else:
                    if self.headers.get("content-encoding") == "gzip":
                        body = gzip.decompress(body)
                    if (reply := self._take(body)) == "die":
                        return
                    if reply == "hang":
                        await trio.sleep_forever()
                    status, headers, text = reply
                    head = h11.Response(
                        status_code=status, headers=[*headers, ("content-length", str(len(text)))]
                    )
                    await stream.send_all(
                        b"".join(map(connection.send, [head, h11.Data(text), h11.EndOfMessage()]))
                    )
                    connection.start_next_cycle()
                    body = b""

    def _take(self, body):
        assert self.requests[-1].method == b"POST"
        if self.headers["content-type"] == "application/x-protobuf":
            request = ExportLogsServiceRequest.FromString(body)
        else:
            assert self.headers["content-type"] == "application/json"
            request = json_format.Parse(body, ExportLogsServiceRequest(), ignore_unknown_fields=False)
            assert ExportLogsServiceRequest.FromString(request.SerializeToString()) == request
            # The parser forgives snake case, enum names and unquoted 64-bit numbers. Its own output has none.
            sparse = json.loads(body.replace(b'{"values":[]}', b"{}"))
            assert sparse == json_format.MessageToDict(request, use_integers_for_enums=True)
        (self.resource_logs,) = request.resource_logs
        (scope_logs,) = self.resource_logs.scope_logs
        assert scope_logs.log_records
        self.bodies.append(body)
        self.times.append(trio.current_time())
        if self.answers:
            return self.answers.pop(0)
        self.accepted += scope_logs.log_records
        return answer()


def plain(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [plain(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return {member.key: plain(member.value) for member in value.kvlist_value.values}
    return kind and getattr(value, kind)


def attributes(message):
    return {attribute.key: plain(attribute.value) for attribute in message.attributes}


class SpanReceiver(Receiver):
    def _take(self, body):
        if self.headers["content-type"] == "application/json":
            as_protobuf = re.sub(
                rb'(?<=Id":")\w+', lambda id: base64.b64encode(bytes.fromhex(id[0].decode())), body
            )
            request = json_format.Parse(as_protobuf, ExportTraceServiceRequest())
        else:
            request = ExportTraceServiceRequest.FromString(body)
        (self.resource_spans,) = request.resource_spans
        self.bodies.append(body)
        if self.answers:
            return self.answers.pop(0)
        self.accepted += self.resource_spans.scope_spans[0].spans
        return answer(body=b"")
