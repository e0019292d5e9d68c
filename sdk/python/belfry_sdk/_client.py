"""Calls to whichever of the schedulers answers."""

import contextlib
import http.client
import json
import re
import socket
import ssl
from urllib.parse import urlsplit

from ._context import Message

URL = re.compile(r"https?://([\w.-]+|\[[0-9A-Fa-f:.]+\])(:\d{1,5})?(/[\w./~%-]*)?")


class CallFailed(Exception):
    """`status` is None if no answer came."""

    def __init__(self, status: int | None, message: str) -> None:
        super().__init__(message)
        self.status = status


class Schedulers:
    """Their URLs, and which of them is in use."""

    def __init__(self, urls: str, token: str, ca_file: str | None) -> None:
        self.urls = [urlsplit(url.strip().rstrip("/")) for url in urls.split(",") if url.strip()]
        if not self.urls or not all(URL.fullmatch(url.geturl()) for url in self.urls):
            raise ValueError(f"url: '{urls}' is not a list such as http://s1:8899,http://s2:8899")
        token = token.strip()
        if not (token and token.isascii() and token.isprintable()):
            raise ValueError("token: it is empty, or has characters that no token has")
        self.headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        needs_tls = ca_file is not None or any(url.scheme == "https" for url in self.urls)
        try:
            self.tls = ssl.create_default_context(cafile=ca_file) if needs_tls else None
        except OSError as error:
            raise ValueError(f"ca_file: cannot read a PEM certificate from {ca_file}: {error}") from None
        self.current = 0


class Client:
    """One thread's connection. A call that no scheduler serves makes the next go to the next URL."""

    def __init__(self, schedulers: Schedulers) -> None:
        self._schedulers = schedulers
        self._connection: http.client.HTTPConnection | None = None
        self._index = 0

    def call(self, method: str, path: str, body: bytes, timeout: float, *, if_new: bool = False) -> Message:
        """The call must be harmless to repeat."""
        schedulers = self._schedulers
        if self._index != schedulers.current:
            self.close()
            self._index = schedulers.current
        url, was_open = schedulers.urls[self._index], self._connection is not None
        headers = {**schedulers.headers, **({"If-None-Match": "*"} if if_new else {})}
        try:
            status, text = self._exchange(method, f"{url.path}/api/v1/{path}", body, headers, timeout)
            if status < 300:
                reply: Message = json.loads(text or "{}")
                return reply
        except (OSError, ValueError, http.client.HTTPException) as error:
            if self._connection is None:
                raise CallFailed(None, "the call was interrupted") from None
            self.close()
            # The scheduler may only have closed an idle connection.
            if was_open and isinstance(error, (ConnectionError, ssl.SSLEOFError)):
                return self.call(method, path, body, timeout, if_new=if_new)
            failure = CallFailed(None, f"{url.geturl()} does not answer: {error}")
        else:
            failure = CallFailed(status, f"{url.geturl()} answers {status}: {_detail(text)}")
        if failure.status is None or failure.status >= 500:
            schedulers.current = (self._index + 1) % len(schedulers.urls)
        raise failure

    def interrupt(self) -> None:
        """From another thread: makes the call under way fail."""
        connection, self._connection = self._connection, None
        if open_socket := connection and connection.sock:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(open_socket, socket.SHUT_RDWR)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _exchange(
        self, method: str, path: str, body: bytes, headers: dict[str, str], timeout: float
    ) -> tuple[int, bytes]:
        connection, url = self._connection, self._schedulers.urls[self._index]
        if connection is None and url.scheme == "https":
            connection = http.client.HTTPSConnection(url.netloc, context=self._schedulers.tls)
        elif connection is None:
            connection = http.client.HTTPConnection(url.netloc)
        self._connection, connection.timeout = connection, timeout
        try:
            if connection.sock:
                connection.sock.settimeout(timeout)
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            if self._connection is not connection:
                connection.close()


def encode(message: object) -> bytes:
    return json.dumps(message, allow_nan=False, ensure_ascii=False).encode(errors="replace")


def _detail(text: bytes) -> str:
    try:
        return str(json.loads(text)["detail"])
    except (ValueError, TypeError, KeyError):
        return text[:200].decode(errors="replace").strip()
