"""What the tests of the Redis store share: an agent, and faulty neighbours for it."""

import re
import socket
import socketserver
import struct
import threading
from contextlib import suppress

from harness import ROOT, Gate, RedisError, chat, wait_for

PREFIX = "a2a:1:{default}:"
ALICE = "alice-secret-key-0001"
ADMIN = "admin-secret-key-0001"

# What the manual of release 0.1.0 gave to an ACL user.
FIRST_ACL = (
    "~a2a:* resetchannels &a2a:* +eval +evalsha +select +ping +time +publish +subscribe "
    "+@read +@write -@dangerous"
).split()

# A row of the ledger opens with its number of requests.
CHARGED = """
local requests = 0
for _, day in ipairs(redis.call("ZRANGE", KEYS[1] .. "days", 0, -1)) do
    for _, row in ipairs(redis.call("HVALS", KEYS[1] .. day)) do
        requests = requests + struct.unpack(">I8", row)
    end
end
return requests
"""


def documented_acl():
    manual = (ROOT / "docs/redis.md").read_text()
    return re.search(r"ACL SETUSER a2a on >\S+ (.*)", manual)[1].split()


def agent(lab, store, mock=None, server="", http="", **settings):
    """An nginx on this a2a_store directive; its gateway is in .mock."""
    mock = mock or lab.mock()
    nginx = lab.nginx(
        f"""
        a2a on;
        a2a_gateway {mock.url}/v1;
        a2a_key alice {ALICE};
        a2a_key admin {ADMIN} scope=manage;
        location /other {{ return 200 other; }}
        {server}
        """,
        f"{store}\n{http}",
        **settings,
    )
    nginx.mock = mock
    nginx.headers["Authorization"] = f"Bearer {ALICE}"
    return nginx


def _params(text):
    return {"messages": [{"role": "user", "content": text}]}


def send(nginx, text="hi", headers=None):
    return nginx.rpc("message/send", _params(text), headers=headers)


def get(nginx, task_id):
    return nginx.rpc("tasks/get", {"id": task_id})


def text_of(task):
    return "".join(artifact["content"] for artifact in task["artifacts"])


def assert_works(nginx, text="hi"):
    task_id = send(nginx, text).result["task"]["id"]
    task = get(nginx, task_id).result["task"]
    assert (task["state"], text_of(task)) == ("completed", f"echo: {text}")
    return task_id


def assert_refuses(nginx):
    """A send gets 503 and calls nobody, and the rest of the server is untouched."""
    calls = len(nginx.mock.requests)
    reply = send(nginx)
    assert reply.status == 503 and reply.headers["Retry-After"], reply
    assert len(nginx.mock.requests) == calls
    assert nginx.get("/other").text == "other"


def wait_recovered(nginx):
    wait_for(lambda: send(nginx).status == 200, "the store to be back")


def charged(redis, prefix=PREFIX):
    return redis.call("EVAL", CHARGED, 1, prefix + "usage:")


def try_call(redis, *command):
    with suppress(RedisError, OSError):
        return redis.call(*command)


class Running:
    """A streamed task that has said "one ", and goes on at each of two gates."""

    def __init__(self, nginx, headers=None):
        self.gates = Gate(), Gate()
        nginx.mock.queue(chat("one ", self.gates[0], "two ", self.gates[1], "three"))
        self.stream = nginx.rpc_stream("message/stream", _params("count"), headers=headers)
        self.text = ""
        while not self.text:
            self.take()
        self.call = nginx.mock.requests[-1]

    def take(self):
        self.last = self.stream.next().json["params"]
        self.id = self.last["task"]["id"]
        self.text += self.last.get("chunk", {}).get("content", "")

    def advance(self):
        self.gates[0].open()
        self.gates[1].wait_reached()

    def release(self):
        for gate in self.gates:
            gate.open()

    def wait_end(self):
        while self.last["task"]["state"] in ("submitted", "working"):
            self.take()
        return self.last["task"]["state"]

    def assert_finishes(self, *readers):
        self.release()
        assert (self.wait_end(), self.text) == ("completed", "one two three"), self.last
        self.stream.close()
        for nginx in readers:
            task = served(nginx, self.id).result["task"]
            assert (task["state"], text_of(task)) == ("completed", "one two three")


def served(nginx, id):
    """The first reply to a get that is no 503: each worker finds a new primary by itself."""
    return wait_for(lambda: (reply := get(nginx, id)).status != 503 and reply, "the store")


class _Server:
    def _serve(self, server):
        self._server = server
        self.port = server.server_address[1]
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class Proxy(_Server):
    """Stands before Redis, to cut or forge replies, delay commands or silence subscribers."""

    def __init__(self, redis):
        self.cut_after = None
        self.cuts = 0
        self.delay = None
        self.forged = None
        self._delayed = None
        self._subscribers = []
        self._silenced = []
        self._redis = redis
        server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), self._relay)
        server.daemon_threads = True
        self._serve(server)

    def directive(self, options="timeout=20s"):
        return f"a2a_store redis://127.0.0.1:{self.port} {options};"

    def silence_subscribers(self):
        """Their connections stay open, as when a firewall has forgotten them."""
        self._silenced = list(wait_for(lambda: self._subscribers, "a subscriber"))

    def deliver_delayed(self):
        """As a network may, long after the sender has given the connection up."""
        with socket.create_connection(("127.0.0.1", self._redis.port)) as upstream:
            upstream.sendall(self._delayed)
            assert upstream.recv(1) == b"*"

    def _relay(self, client, *_):
        doomed = threading.Event()

        def downstream():
            with suppress(OSError):
                while data := upstream.recv(65536):
                    if doomed.is_set():
                        self.cuts += 1
                        client.sendall(data[: len(data) // 2])
                        break
                    if client not in self._silenced:
                        client.sendall(data)
                client.shutdown(socket.SHUT_RDWR)

        with socket.create_connection(("127.0.0.1", self._redis.port)) as upstream:
            threading.Thread(target=downstream, daemon=True).start()
            with suppress(OSError):
                while data := client.recv(65536):
                    if b"\r\nSUBSCRIBE\r\n" in data:
                        self._subscribers.append(client)
                    if self.delay and self.delay in data:
                        self.delay, self._delayed = None, data
                        break
                    if self.forged and b"EVAL" in data:
                        forged, self.forged = self.forged, None
                        client.sendall(forged)
                        continue
                    if self.cut_after and self.cut_after in data:
                        self.cut_after = None
                        doomed.set()
                    upstream.sendall(data)
                upstream.shutdown(socket.SHUT_RDWR)


class Dns(_Server):
    """Answers every question with .address, or with "no such name" for None."""

    def __init__(self, address):
        self.address = address
        self._serve(socketserver.UDPServer(("127.0.0.1", 0), self._answer))
        self.directive = f"resolver 127.0.0.1:{self.port} ipv6=off valid=1s;"

    def _answer(self, request, peer, _):
        query, sock = request
        address = self.address
        head = struct.pack(">5H", 0x8180 if address else 0x8183, 1, bool(address), 0, 0)
        record = struct.pack(">HHHIH", 0xC00C, 1, 1, 1, 4) + socket.inet_aton(address or "0")
        sock.sendto(query[:2] + head + query[12:] + (record if address else b""), peer)
