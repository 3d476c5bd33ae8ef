"""A call that fails for nginx's own shortage says so, and knows whether it was sent."""

import http.client
import itertools
import json
import re
import resource
import subprocess
import sys

import pytest

from harness import NGINX, Gate, Raw, Reply, chat_error, free_port
from harness.dns import Dns
from harness.skills import V1, answer, cause, params, send, skills

ONE_PORT = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH14x", b"lo", 1))  # SIOCSIFFLAGS: up
with open("/proc/sys/net/ipv4/ip_local_port_range", "w") as ports:
    ports.write("61000 61000")
os.execv(sys.argv[1], sys.argv[1:])
"""

needs_debug = pytest.mark.skipif(
    b"--with-debug" not in subprocess.run([NGINX, "-V"], capture_output=True).stderr,
    reason="this nginx has no debug log",
)


def both(url, **more):
    """The same service as a URL and as a local URI."""
    local = f"location /s {{ proxy_pass {url}; }} error_page 500 502 /none;"
    return skills(url=url, local="/s", **more) + local


def was_sent(ng):
    """Whether the last call was sent."""
    return re.findall(r"a2a call: end .* sent: (\d)", (ng.dir / "calls.log").read_text())[-1] == "1"


def begin(ng, skill):
    """Opens a send that nginx has begun to read; the function returned finishes it."""
    body = json.dumps(params(skill))
    sock = ng.connect()
    sock.sendall(
        b"POST /a2a/message:send HTTP/1.1\r\nHost: localhost\r\nA2A-Version: 1.0\r\n"
        b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body)
    )
    try:
        if b"100 Continue" not in sock.recv(4096):
            return None
    except ConnectionResetError:
        return None

    def finish():
        sock.sendall(body.encode())
        with http.client.HTTPResponse(sock) as reply:
            reply.begin()
            return json.load(reply)["task"]

    return finish


@pytest.mark.parametrize("target", ["http://127.0.0.1:{}", "/s", "http://svc.test:{}"])
def test_out_of_connections(lab, target):
    """Other clients take the last connections after the send was admitted."""
    gate = Gate()
    first, mock = lab.mock(chat_error(500, hold=gate)), lab.mock()
    with Dns() as dns:
        http = f"""{dns.directive} a2a_combo both p/m q/m;
            a2a_provider p {{ url {first.url}; model m; }}
            a2a_provider q {{ url {target.format(mock.port)}; model m; }}"""
        ng = lab.nginx(both(mock.url) + "a2a_default_model both;", http, connections=24)
        ng.expect("worker_connections are not enough|send.. failed")
        stream = ng.rpc_stream("SendStreamingMessage", params("smart-routing"), headers=V1)
        gate.wait_reached()
        assert list(itertools.takewhile(bool, (begin(ng, "url") for _ in range(24))))
        gate.open()
        assert "out of connections (worker_connections)" in list(stream)[-1].data
    assert not mock.requests


@pytest.mark.parametrize("skill", ["url", "local"])
def test_out_of_descriptors(lab, skill):
    ng = lab.nginx(both(lab.mock(Reply("ok")).url))
    ng.expect(r"socket\(\) failed")
    finish = begin(ng, skill)
    (worker,) = ng.workers()
    limits = resource.prlimit(worker, resource.RLIMIT_NOFILE)
    resource.prlimit(worker, resource.RLIMIT_NOFILE, (3, limits[1]))
    task = finish()
    resource.prlimit(worker, resource.RLIMIT_NOFILE, limits)
    assert "out of file descriptors" in cause(task)
    assert answer(send(ng, skill)) == "ok"


def test_out_of_local_ports(lab):
    """In a network of its own that has one port, which a kept connection holds."""
    isolate = ["unshare", "--net", sys.executable, "-c", ONE_PORT]
    if subprocess.run([*isolate, "/bin/true"], capture_output=True).returncode:
        pytest.skip("this user may not make a network namespace")
    url = "http://127.0.0.1:@PORT@/ok"
    server = both(url, first=url, dead="http://localhost:9") + "location /ok { return 200 ok; }"
    ng = lab.nginx(f"listen unix:{lab.dir}/s;" + server, start=False)
    ng._command[:0] = isolate
    ng.start()

    def ask(skill):
        command = ["curl", "-sS", "--noproxy", "*", "--unix-socket", lab.dir / "s"]
        command += ["-H", "A2A-Version: 1.0", "-d", json.dumps(params(skill))]
        output = subprocess.check_output([*command, "http://localhost/a2a/message:send"])
        return json.loads(output)["task"]

    assert "the connection failed" in cause(ask("dead"))
    assert answer(ask("first")) == "ok"
    for skill in ("url", "local"):
        assert "out of local ports" in cause(ask(skill)), skill


@needs_debug
@pytest.mark.parametrize("skill", ["url", "local"])
def test_a_call_is_sent_once_the_peer_may_have_it(lab, skill):
    mock = lab.mock()
    ng = lab.nginx(both(mock.url), main="error_log calls.log debug_http;")
    for reply in (Reply("ok"), Raw(), Reply(status=500)):
        mock.queue(reply)
        send(ng, skill)
        assert was_sent(ng)

    ng.reload(server=both(f"http://127.0.0.1:{free_port()}"))
    assert "the connection failed" in cause(send(ng, skill))
    assert not was_sent(ng)


@needs_debug
def test_the_whole_debug_log_does_no_harm(lab, store):
    """It reads the data of every timer."""
    ng = lab.nginx(both(lab.mock(Reply("ok")).url), store=store, log_level="debug")
    assert answer(send(ng, "url")) + answer(send(ng, "local")) == "okok"


@needs_debug
def test_a_failed_handshake_or_look_up_sends_nothing(lab):
    with Dns() as dns:
        server = skills(untrusted=lab.mock(tls=True).url, unknown="http://svc.test")
        ng = lab.nginx(server, dns.directive, main="error_log calls.log debug_http;")
        for skill in ("untrusted", "unknown"):
            cause(send(ng, skill))
            assert not was_sent(ng), skill
