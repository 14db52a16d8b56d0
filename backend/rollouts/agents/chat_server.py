"""The OpenAI-compatible server that agents call, with a thread and a connection for each call."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from rollboard.backend.rollouts.agents.addresses import HOST
from rollboard.backend.rollouts.agents.chat_request import ChatError, parse_chat_request
from rollboard.backend.rollouts.agents.chat_response import Response, format_error, format_reply, list_models
from rollboard.backend.rollouts.agents.conversation import NO_EPISODE, Conversation

MAX_BODY_BYTES = 8 * 2**20
_RECEIPT_SECONDS = 2.0


class ChatServer(ThreadingTCPServer):
    """Routes each call to its episode's `Conversation`, by the secret in the URL."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__((HOST, 0), _Handler)
        self.conversations: dict[str, Conversation] = {}  # By their secrets.

    def base_url(self, secret: str) -> str:
        return f"http://{HOST}:{self.server_address[1]}/{secret}/v1"


@contextmanager
def serve_chat() -> Iterator[ChatServer]:
    """Run a chat server on a free loopback port for the length of the block."""
    with ChatServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    """Handles one call. uvicorn is not used, because it cannot tell whether a client read its reply."""

    server: ChatServer
    protocol_version = "HTTP/1.1"
    timeout = 60  # For reading a request and writing its answer, and not for the wait between.

    def handle(self) -> None:
        with suppress(OSError):  # The client left.
            self.handle_one_request()

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing: the path holds the secret."""

    def do_GET(self) -> None:
        try:
            self._route()
        except ChatError as refused:
            self._send(format_error(refused))

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def _route(self) -> None:
        secret, _, route = self.path.partition("?")[0].lstrip("/").partition("/")
        conversation = self.server.conversations.get(secret)
        if conversation is None or not conversation.is_open:
            raise ChatError(NO_EPISODE, "not_found", 404)
        try:
            match self.command, [part for part in route.split("/") if part]:
                case "GET", ["v1", "models"]:
                    self._send(list_models())
                case "POST", ["v1", "chat", "completions"]:
                    self._complete(conversation)
                case _:
                    served = "POST /v1/chat/completions and GET /v1/models"
                    raise ChatError(f"Only {served} are served. The base URL ends in /v1.", "not_found", 404)
        except ChatError as refused:
            conversation.last_refusal = refused.message
            raise

    def _complete(self, conversation: Conversation) -> None:
        conversation.was_last_call_refused = True
        chat = parse_chat_request(self._body())
        conversation.was_last_call_refused = False
        reply, turn = conversation.ask(chat)
        was_received = False
        try:
            was_received = self._send(format_reply(chat, reply, turn))
        finally:
            conversation.confirm_delivery(was_received)

    def _body(self) -> bytes:
        length = self.headers.get("Content-Length", "")
        if not (length.isascii() and length.isdigit() and len(length) < 20):
            raise ChatError("The request needs a Content-Length header.", status=411)
        if int(length) > MAX_BODY_BYTES:
            raise ChatError(f"The body is larger than {MAX_BODY_BYTES // 2**20} MiB.", status=413)
        return self.rfile.read(int(length))

    def _send(self, response: Response) -> bool:
        """Send the response, and return whether the client read it.

        A client that closes with the response unread resets the connection.
        """
        body = response.body.encode()
        head = (
            f"HTTP/1.1 {response.status} {HTTPStatus(response.status).phrase}\r\n"
            f"Content-Type: {response.content_type}\r\nContent-Length: {len(body)}\r\n"
            "Connection: close\r\nX-Should-Retry: false\r\n\r\n"
        )
        try:
            self.connection.sendall(head.encode() + body)
            self._wait_for_close()
            return not self.connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        except OSError:
            return False

    def _wait_for_close(self) -> None:
        """Wait briefly for the client to close.

        This also drains a refused body, whose sender would otherwise never get to read why.
        """
        deadline = time.monotonic() + _RECEIPT_SECONDS
        self.connection.settimeout(_RECEIPT_SECONDS)
        with suppress(TimeoutError):  # It is still there, and has the answer.
            while self.connection.recv(2**16) and time.monotonic() < deadline:
                pass
