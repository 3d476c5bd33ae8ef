"""A scriptable HTTP server, to stand in for a provider, a service or a webhook."""

import copy
import http.client
import json
import os
import select
import socket
import threading
import traceback
from collections import deque
from contextlib import suppress

from .util import TIMEOUT, to_bytes, wait_for

# Among a reply's pieces: close the connection here.
CUT = object()


class Gate:
    """Among a reply's pieces: wait here until the test calls open()."""

    def __init__(self):
        self.reached = threading.Event()
        self.descriptor = os.eventfd(0)

    def open(self):
        os.eventfd_write(self.descriptor, 1)

    def wait_reached(self):
        assert self.reached.wait(TIMEOUT), "no reply reached the gate"

    def __del__(self):
        os.close(self.descriptor)


class Raw:
    """A reply of exactly these pieces, after which the connection closes."""

    def __init__(self, *pieces):
        self._pieces = pieces

    def pieces(self):
        return (*self._pieces, CUT)


class Reply:
    """The body is bytes, text, or a value to send as JSON.

    With chunks=, an iterable of those, gates and CUT, the reply is chunked.
    With hold=, nothing is sent until that gate opens.
    """

    def __init__(self, body=b"", status=200, headers=None, type=None, chunks=None, hold=None):
        if type is None:
            type = "text/plain" if isinstance(body, bytes | str) else "application/json"
        self.status = status
        self.headers = {"Content-Type": type} | (headers or {})
        self.body = to_bytes(body)
        self.chunks = chunks
        self.hold = hold

    def pieces(self):
        if self.hold:
            yield self.hold
        if self.chunks is None:
            yield self._head({"Content-Length": len(self.body)}) + self.body
            return
        yield self._head({"Transfer-Encoding": "chunked"})
        for chunk in self.chunks:
            if chunk is CUT or isinstance(chunk, Gate):
                yield chunk
            elif data := to_bytes(chunk):
                yield b"%x\r\n%s\r\n" % (len(data), data)
        yield b"0\r\n\r\n"

    def _head(self, framing):
        lines = [f"HTTP/1.1 {self.status} {http.client.responses.get(self.status, 'Unknown')}"]
        lines += [f"{k}: {v}" for k, v in (framing | self.headers).items() if v is not None]
        return "\r\n".join([*lines, "", ""]).encode()


class Request:
    def __init__(self, line, reader, sock):
        self.method, self.target, self.version = line.decode().split()
        self.path, _, self.query = self.target.partition("?")
        self.headers = http.client.parse_headers(reader)
        self.body = self._read_body(reader)
        self.peer = sock.getpeername()
        self.server_name = getattr(sock, "requested_name", None)
        # Set when the peer leaves before the whole reply is sent.
        self.closed = threading.Event()
        self.answered = threading.Event()

    @property
    def json(self):
        return json.loads(self.body)

    def wait_closed(self):
        assert self.closed.wait(TIMEOUT), "the peer kept the connection open"

    def _read_body(self, reader):
        if self.headers["Transfer-Encoding"] != "chunked":
            return reader.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(reader.readline(), 16):
            chunks.append(reader.read(size + 2)[:-2])
        reader.readline()
        return b"".join(chunks)

    def __repr__(self):
        return f"<{self.method} {self.target} {self.body[:500]!r}>"


class Mock:
    """A handler is a Reply, a Raw, or a function from the Request to one of them."""

    def __init__(self, handler, tls=None, host="127.0.0.1", port=0):
        self.requests = []
        self.handler = self._first_handler = handler
        self._queue = deque()
        self._routes = {}
        self._sockets = set()
        self._failures = []
        self._tls = tls
        if tls:
            tls.sni_callback = lambda sock, name, _: setattr(sock, "requested_name", name)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, port), family=family, backlog=4096)
        self.port = self._listener.getsockname()[1]
        self.address = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        self.url = f"https://localhost:{self.port}" if tls else f"http://{self.address}"
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def on(self, prefix, handler):
        """Answers the paths that begin with prefix; the longest prefix wins."""
        self._routes[prefix] = handler

    def queue(self, *handlers):
        """Answers the next requests, one each, whatever their paths."""
        self._queue.extend(handlers)

    def reset(self):
        """Forgets requests and scripts, for a mock that several tests share."""
        self.requests = []
        self.handler = self._first_handler
        self._queue.clear()
        self._routes.clear()

    def wait_request(self, count=1):
        """Returns request number count, from 1, once it has arrived."""
        wait_for(lambda: len(self.requests) >= count, f"request {count} at the mock")
        return self.requests[count - 1]

    def drop_connections(self):
        for sock in list(self._sockets):
            with suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)

    def stop(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self.drop_connections()
        failures, self._failures = self._failures, []
        assert not failures, f"a handler of the mock failed:\n{failures[0]}"

    def _accept(self):
        with suppress(OSError):
            while True:
                sock, _ = self._listener.accept()
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self._tls:
                    sock = self._tls.wrap_socket(sock, True, do_handshake_on_connect=False)
                self._sockets.add(sock)
                threading.Thread(target=self._serve, args=(sock,), daemon=True).start()

    def _serve(self, sock):
        try:
            with suppress(OSError), sock.makefile("rb") as reader:
                for line in reader:
                    if not self._answer(Request(line, reader, sock), sock):
                        break
        except Exception:
            self._failures.append(traceback.format_exc())
        finally:
            self._sockets.discard(sock)
            sock.close()

    def _choose(self, request):
        with suppress(IndexError):
            return self._queue.popleft()
        prefixes = [prefix for prefix in list(self._routes) if request.path.startswith(prefix)]
        return self._routes[max(prefixes, key=len)] if prefixes else self.handler

    def _answer(self, request, sock):
        """Returns whether the connection stays open."""
        reply = self._choose(request)
        self.requests.append(request)
        while callable(reply):
            reply = reply(request)
        stays = request.version == "HTTP/1.1" and request.headers["Connection"] != "close"
        if not stays and isinstance(reply, Reply):
            # Unless it is told, nginx may reuse the connection while it closes.
            reply = copy.copy(reply)
            reply.headers = {"Connection": "close"} | reply.headers
        try:
            for piece in reply.pieces():
                if piece is CUT:
                    request.answered.set()
                    return False
                if isinstance(piece, Gate):
                    _wait_at(piece, sock)
                else:
                    sock.sendall(to_bytes(piece))
        except OSError:
            request.closed.set()
            return False
        request.answered.set()
        return stays


def _wait_at(gate, sock):
    gate.reached.set()
    poll = select.poll()
    poll.register(gate.descriptor, select.POLLIN)
    poll.register(sock, select.POLLRDHUP)
    if sock.fileno() in dict(poll.poll()):
        raise ConnectionResetError
