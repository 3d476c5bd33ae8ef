"""An HTTP client that speaks JSON-RPC and reads event streams as they arrive."""

import http.client
import json
import socket
import struct
import time
from contextlib import suppress
from dataclasses import dataclass

from .util import TIMEOUT, to_bytes


class Response:
    def __init__(self, reply):
        self.status = reply.status
        self.headers = reply.headers
        self.body = reply.read()

    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def result(self):
        """The result of a JSON-RPC call, which must have succeeded."""
        assert self.status == 200 and "result" in self.json, self
        return self.json["result"]

    @property
    def error(self):
        assert "error" in self.json, self
        return self.json["error"]

    def __repr__(self):
        return f"<{self.status} {self.body[:2000].decode(errors='replace')}>"


@dataclass
class Event:
    data: str | None = None
    id: str | None = None
    event: str | None = None
    comment: str | None = None

    @property
    def json(self):
        return json.loads(self.data)


class Stream:
    """Iterating gives the events that have data; comments collect in .comments."""

    def __init__(self, reply, sock):
        self.status = reply.status
        self.headers = reply.headers
        self.comments = []
        self._reply = reply
        self._socket = sock

    def frame(self):
        """The next frame, which may be only a comment, or None at a clean end."""
        assert self.headers.get_content_type() == "text/event-stream", self.response()
        fields = {}
        while (line := self._line()) != "\n":
            if not line:
                assert not fields, f"the stream ended inside a frame: {fields}"
                return None
            name, _, value = line.removesuffix("\n").partition(":")
            fields.setdefault(name or "comment", []).append(value.removeprefix(" "))
        self.comments += fields.get("comment", [])
        return Event(**{name: "\n".join(values) for name, values in fields.items()})

    def next(self):
        """The next event with data, or None at a clean end."""
        deadline = time.monotonic() + TIMEOUT
        while (event := self.frame()) and event.data is None:
            assert time.monotonic() < deadline, "the stream has only heartbeats"
        return event

    def response(self):
        """The whole reply, for one that is not a stream."""
        return Response(self._reply)

    def close(self, reset=False):
        if reset:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._reply.close()
        self._socket.close()

    def _line(self):
        line = self._reply.readline()
        # readline() does not tell a cut reply from a finished one.
        if not line and self._reply.chunked and not self._reply.finished:
            raise http.client.IncompleteRead(b"")
        return line.decode()

    def __iter__(self):
        return iter(self.next, None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class _Reply(http.client.HTTPResponse):
    finished = False

    def _read_and_discard_trailer(self):
        super()._read_and_discard_trailer()
        self.finished = True


class Client:
    """Each request has its own connection, so threads can share a client.

    Every method takes key= (a bearer key) and headers= (None removes one).
    """

    def __init__(self, port, host="127.0.0.1", tls=None):
        self.port = port
        self.host = host
        self.tls = tls
        self.url = f"{'https' if tls else 'http'}://{host}:{port}"
        self.endpoint = "/a2a"
        self.headers = {}
        self._open = []

    def request(self, method, path, body=None, **options):
        """The body is bytes, text, a value to send as JSON, or an iterator of chunks."""
        reply, sock = self._send(method, path, body, **options)
        with sock, reply:
            return Response(reply)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.request("POST", path, body, **options)

    def rpc(self, method, params=None, id=1, path=None, **options):
        return self.post(path or self.endpoint, _call(method, params, id), **options)

    def stream(self, method, path, body=None, **options):
        """Returns once the response's headers have arrived."""
        stream = Stream(*self._send(method, path, body, **options))
        self._open.append(stream)
        return stream

    def rpc_stream(self, method, params=None, id=1, path=None, **options):
        return self.stream("POST", path or self.endpoint, _call(method, params, id), **options)

    def connect(self):
        """A bare socket, which disconnect() closes if the test has not."""
        sock = self._connect()
        self._open.append(sock)
        return sock

    def raw(self, data):
        """Sends the bytes, and returns all that comes back until the server closes."""
        with self._connect() as sock, sock.makefile("rb") as reader:
            sock.sendall(data)
            return reader.read()

    def disconnect(self):
        while self._open:
            self._open.pop().close()

    def _connect(self):
        sock = socket.create_connection((self.host, self.port), TIMEOUT)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self.tls.wrap_socket(sock, server_hostname=self.host) if self.tls else sock

    def _send(self, method, path, body, key=None, headers=None):
        fields = {} if body is None else {"Content-Type": "application/json"}
        fields |= self.headers
        if key is not None:
            fields["Authorization"] = f"Bearer {key}"
        fields |= headers or {}
        if body is not None and not hasattr(body, "__next__"):
            body = to_bytes(body)

        connection = http.client.HTTPConnection(self.host, self.port)
        connection.sock = sock = self._connect()
        # A server may refuse a large body, and close, before it has all of it.
        with suppress(BrokenPipeError, ConnectionResetError):
            connection.request(
                method, path, body, {k: v for k, v in fields.items() if v is not None}
            )
        reply = _Reply(sock, method=method)
        reply.begin()
        return reply, sock


def _call(method, params, id):
    call = {"jsonrpc": "2.0", "id": id, "method": method}
    return call if params is None else call | {"params": params}
