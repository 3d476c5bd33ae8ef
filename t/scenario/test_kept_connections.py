"""A kept-alive connection that closes under a call: when the call is repeated, and when not."""

import ctypes
import socket
import struct

import pytest

from harness import TIMEOUT, Reply, Request, wait_for
from harness.skills import answer, cause, rpc, skills, start, state

SO_ATTACH_FILTER = 26
BPF_RETURN = 6


class Service:
    """A server that the test works by hand, and an agent that calls it."""

    def __init__(self, lab, listener, kind):
        self.listener = listener
        self.tls = lab.ca.server_context() if kind == "https" else None
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        targets = {
            "http": f"http://{address}",
            "https": f"https://{address}; ca {lab.ca.path}",
            "local": "/s",
        }
        location = """location /s {
            proxy_pass http://pool; proxy_http_version 1.1; proxy_set_header Connection "";
        }"""
        self.ng = lab.nginx(
            skills(s=targets[kind]) + location,
            http=f"upstream pool {{ server {address}; keepalive 4; }}",
        )

    def accept(self):
        sock, _ = self.listener.accept()
        sock.settimeout(TIMEOUT)
        return self.tls.wrap_socket(sock, server_side=True) if self.tls else sock

    def outcome(self, task):
        def ended():
            got = rpc(self.ng, "GetTask", {"id": task}).result
            return state(got) not in ("submitted", "working") and got

        return wait_for(ended)

    def serve(self, task):
        """Answers the task on a new connection, which stays open."""
        sock = self.accept()
        assert read(sock).json["taskId"] == task
        sock.sendall(b"".join(Reply("ok").pieces()))
        assert answer(self.outcome(task)) == "ok"
        return sock


def read(sock):
    with sock.makefile("rb") as reader:
        return Request(reader.readline(), reader, sock)


def deafen(sock):
    """What is sent to this socket is from now on as good as still on its way."""
    drop = ctypes.create_string_buffer(struct.pack("HBBI", BPF_RETURN, 0, 0, 0))
    sock.setsockopt(
        socket.SOL_SOCKET, SO_ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(drop))
    )


@pytest.fixture(scope="module", params=["http", "https", "local"])
def service(module_lab, request):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(TIMEOUT)
        yield Service(module_lab, listener, request.param)


@pytest.mark.parametrize("reset", [False, True])
def test_a_request_that_arrived_is_never_sent_again(service, reset):
    with service.serve(start(service.ng, "s")) as sock:
        # Left unacknowledged, the request looks to its sender as if it had not arrived.
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
        task = start(service.ng, "s")
        read(sock)
    assert "closed without a reply" in cause(service.outcome(task))


def test_a_request_that_crossed_the_close_is_sent_again(service):
    with service.serve(start(service.ng, "s")) as sock:
        deafen(sock)
        task = start(service.ng, "s")
        # The worker has sent the request by the time that it takes another.
        rpc(service.ng, "GetTask", {"id": task})
    with service.serve(task) as sock:
        sock.shutdown(socket.SHUT_WR)
        while sock.recv(4096):
            pass


def test_a_connection_is_not_kept_after_a_stream_of_llama_cpp(service):
    task = start(service.ng, "s")
    with service.accept() as sock:
        read(sock)
        headers = {"Server": "llama.cpp", "Keep-Alive": "timeout=5, max=100"}
        sock.sendall(b"".join(Reply(headers=headers, chunks=["ok"]).pieces()))
        assert answer(service.outcome(task)) == "ok"
        assert sock.recv(1) == b""
