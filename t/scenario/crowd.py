"""Callers who take too much, and what it takes to watch a worker meanwhile."""

import http.client
import json
import re
import socket
from contextlib import ExitStack
from pathlib import Path

from harness import TIMEOUT, Client, Response
from harness.skills import V1

MB = 1024 * 1024


def keys(*names):
    return "".join(f"a2a_key {name} secret-of-{name};" for name in names)


def message(text="hi", **configuration):
    parts = [{"text": text}]
    return {
        "message": {"messageId": "m", "role": "ROLE_USER", "parts": parts},
        "configuration": configuration,
    }


def memory(ng, field="RssAnon"):
    """The worker's private memory, which leaves out the shared zones."""
    status = Path(f"/proc/{ng.workers()[0]}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) * 1024


def reply_on(sock):
    with http.client.HTTPResponse(sock) as reply:
        reply.begin()
        return Response(reply)


def status_on(sock):
    """The status of the reply, none of which is taken."""
    return int(sock.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL)[-3:])


def assert_refused(reply, why):
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1"), reply
    assert reply.error["code"] == -32000 and why in reply.error["message"], reply


def assert_others_get_through(ng, count):
    """That many connections to another location can be busy at once."""
    request = b"GET /other HTTP/1.1\r\nHost: localhost\r\n"
    with ExitStack() as stack:
        for _ in range(count):
            sock = stack.enter_context(Client(ng.port)._connect())
            # The beginning of a second request keeps nginx from closing it as idle.
            sock.sendall(request + b"\r\n" + request)
            assert reply_on(sock).text == "other"


class Caller(Client):
    """A client of the nginx with a key, or with a loopback address of its own.

    Not 127.0.0.2: other tests listen there, on ports that a client could be given.
    """

    def __init__(self, ng, name=None, address="127.0.0.1"):
        super().__init__(ng.port)
        self._open = ng._open
        self.address = address
        self.headers = V1 | ({"Authorization": f"Bearer secret-of-{name}"} if name else {})

    def connected(self, deaf=False):
        self._open.append(sock := self._connect(deaf))
        return sock

    def begin(self, method, params, deaf=False, sock=None):
        """Sends a call, and returns its socket without reading from it."""
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
        fields = self.headers | {"Host": "localhost", "Content-Length": len(body)}
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        sock = sock or self.connected(deaf)
        sock.sendall(f"POST /a2a HTTP/1.1\r\n{head}\r\n".encode() + body)
        return sock

    def start(self, text="slow", **configuration):
        return self.rpc("SendMessage", message(text, returnImmediately=True, **configuration))

    def ask(self, text="hi"):
        """The task of a send that must complete."""
        task = self.rpc("SendMessage", message(text)).result["task"]
        assert task["status"]["state"] == "TASK_STATE_COMPLETED", task["status"]
        return task

    def fill(self, why, take=None):
        """Takes more until it is refused; returns how many it got."""
        for count in range(2000):
            if (reply := (take or Caller.start)(self)).status != 200:
                assert_refused(reply.response() if hasattr(reply, "frame") else reply, why)
                return count
        raise AssertionError("never refused")

    def _connect(self, deaf=False):
        sock = socket.socket()
        sock.settimeout(TIMEOUT)
        if deaf:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        if self.address != self.host:
            sock.bind((self.address, 0))
        sock.connect((self.host, self.port))
        return sock
