"""The executor against a stand-in for Ray's Jobs API."""

import datetime
import ipaddress
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from rollboard.backend.server.scheduling.executor import ExecutorUnreachable, Launch
from rollboard.backend.server.scheduling.ray_executor import RayExecutor
from rollboard.backend.server.scheduling.slots import Slot
from rollboard.backend.server.settings import RunnerSettings

RUN = "abcd1234"
UNKNOWN = f"Job {RUN} does not exist"


@contextmanager
def answering_404(text, certificate=None):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate is not None:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def self_signed(file):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=cluster"), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    file.write_bytes(
        builder.add_extension(address, critical=False).sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return file


def poll_job(home, address):
    launch = Launch(RUN, 1, home.run_folder(RUN), Slot())
    return RayExecutor(home, RunnerSettings(), address).poll(launch)


def test_only_rays_own_404_says_that_a_job_is_gone(home):
    with answering_404(UNKNOWN) as address:
        assert "no longer knows" in poll_job(home, address).cause
    with answering_404("404 page not found") as address, pytest.raises(ExecutorUnreachable, match="404"):
        poll_job(home, address)


def test_a_clusters_own_certificate_is_trusted_through_ssl_cert_file(home, tmp_path, monkeypatch):
    certificate = self_signed(tmp_path / "cluster.pem")
    with answering_404(UNKNOWN, certificate) as address:
        with pytest.raises(ExecutorUnreachable, match="CERTIFICATE_VERIFY_FAILED"):
            poll_job(home, address)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert "no longer knows" in poll_job(home, address).cause
