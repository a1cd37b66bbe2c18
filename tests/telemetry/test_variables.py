"""The standard variables that logs and traces share."""

import datetime
import ipaddress
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

import tether_actors as ta
from tests.support.otlp import Receiver, SpanReceiver, answer, attributes
from tests.support.telemetry import counts
from tether_actors import Message
from tether_actors.telemetry import open_telemetry

pytestmark = pytest.mark.parametrize("signal", ["logs", "traces"])


async def listening(nursery, signal, tls=None):
    receiver = (Receiver if signal == "logs" else SpanReceiver)(nursery, tls)
    await receiver.start()
    return receiver


async def export_one(host, signal, endpoint=None):
    async with open_telemetry(host, endpoint, signal=signal, retries=0, close_timeout=30) as telemetry:
        await (await host.create()).add(Message.assistant("Hello"))
    return telemetry.statistics()


def self_signed(path):
    """Writes a certificate for loopback and its key, and gives their paths."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, path.name)])
    day = datetime.timedelta(days=1)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(loopback, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    certificate_path, key_path = path.with_suffix(".crt"), path.with_suffix(".key")
    certificate_path.write_bytes(certificate.public_bytes(pem))
    key_path.write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return str(certificate_path), str(key_path)


@pytest.mark.parametrize("protocol", ["json", "protobuf"])
async def test_protocol_compression_and_resource(host, nursery, monkeypatch, signal, protocol):
    receiver = await listening(nursery, signal)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", f"http/{protocol}")
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{signal.upper()}_COMPRESSION", "gzip")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=a%20b,service.name=shop")
    assert await export_one(host, signal, receiver.url) == counts(exported=1)
    assert protocol in receiver.headers["content-type"]
    assert (receiver.headers["content-encoding"], len(receiver.accepted)) == ("gzip", 1)
    sent = receiver.resource_logs if signal == "logs" else receiver.resource_spans
    assert attributes(sent.resource) == {"team": "a b", "service.name": "shop"}


async def test_a_rejection_in_protobuf_is_counted(host, nursery, monkeypatch, signal):
    receiver = await listening(nursery, signal)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
    responses = {
        "logs": ExportLogsServiceResponse(partial_success={"rejected_log_records": 1}),
        "traces": ExportTraceServiceResponse(partial_success={"rejected_spans": 1}),
    }
    receiver.answers = [answer(body=responses[signal].SerializeToString())]
    assert await export_one(host, signal, receiver.url) == counts(failed=1)


async def test_grpc_is_refused_unless_an_endpoint_is_given(host, nursery, monkeypatch, signal):
    receiver = await listening(nursery, signal)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    with pytest.raises(ta.ArgumentError, match="OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or"):
        await export_one(host, signal)
    assert await export_one(host, signal, receiver.url) == counts(exported=1)


async def test_a_private_authority_and_a_client_certificate(host, nursery, monkeypatch, tmp_path, signal):
    server_certificate, server_key = self_signed(tmp_path / "server")
    client_certificate, client_key = self_signed(tmp_path / "client")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(server_certificate, server_key)
    receiver = await listening(nursery, signal, tls)
    assert await export_one(host, signal, receiver.url) == counts(failed=1)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", server_certificate)
    assert await export_one(host, signal, receiver.url) == counts(exported=1)

    tls.load_verify_locations(client_certificate)
    tls.verify_mode = ssl.CERT_REQUIRED
    assert await export_one(host, signal, receiver.url) == counts(failed=1)
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{signal.upper()}_CLIENT_CERTIFICATE", client_certificate)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CLIENT_KEY", client_key)
    assert await export_one(host, signal, receiver.url) == counts(exported=1)


@pytest.mark.parametrize("setting", ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"])
@pytest.mark.parametrize("file", ["missing.pem", "empty.pem"])
async def test_an_unusable_file_is_refused(host, nursery, monkeypatch, tmp_path, signal, setting, file):
    receiver = await listening(nursery, signal, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    (tmp_path / "empty.pem").touch()
    monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{setting}", str(tmp_path / file))
    with pytest.raises(ta.ArgumentError, match=f"^OTEL_EXPORTER_OTLP_{setting} "):
        await export_one(host, signal, receiver.url)
