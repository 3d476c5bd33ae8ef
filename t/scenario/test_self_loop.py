"""Calls to a local URI, and life beside the rest of a server's configuration."""

import gzip
import json
import socket
import struct
import subprocess
import threading
import uuid

import pytest

from harness import CUT, Client, Gate, Reply, free_port, wait_for
from harness.skills import (
    V1,
    answer,
    cause,
    needs_ipv6,
    params,
    parts,
    rpc,
    send,
    skills,
    start,
    state,
)

BIG = "0123456789abcdé\n" * 30_000
SEEN = (
    "$remote_addr $host $http_host $scheme $https $server_addr:$server_port $request_method "
    "$request_uri $uri $arg_q $content_type $a2a_skill $a2a_task_id "
    "$ssl_protocol $ssl_client_verify $http_x_forwarded_proto"
)


def fastcgi(listener):
    """Answers each request with its own body."""
    while True:
        try:
            sock, _ = listener.accept()
        except OSError:
            return
        with sock, sock.makefile("rb") as reader:
            out = b"Content-Type: text/plain\r\n\r\n"
            while True:
                _, kind, id, size, padding = struct.unpack("!BBHHBx", reader.read(8))
                data = reader.read(size + padding)[:size]
                if kind == 5 and not size:
                    break
                out += data if kind == 5 else b""
            for kind, data in ((6, out), (6, b""), (3, bytes(8))):
                sock.sendall(struct.pack("!BBHHBx", 1, kind, id, len(data), 0) + data)


@pytest.fixture(scope="module")
def fastcgi_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=fastcgi, args=(listener,), daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="module")
def shared(module_lab, store, fastcgi_port):
    mock = module_lab.mock(Reply("ok"))
    module_lab.file("big.txt", BIG)
    module_lab.file("empty.txt", "")
    names = "proxy cached locked intercepted limited impatient php nothing gone drop a2a".split()
    server = skills(
        **{name: f"/{name}; body text" for name in names},
        seen="/se%65n?q=1",
        keyed="/proxy; key sk-local",
        keyed_php="/php; key sk-local; body text",
        file="/files/big.txt",
        empty="/files/empty.txt",
        missing="/files/missing.txt",
        threaded="/threaded/big.txt",
    )
    server += f"""
        if ($scheme != https) {{ return 301 https://$host$request_uri; }}
        ssl_protocols TLSv1.2;
        gzip on; gzip_min_length 1; gzip_types *;
        error_page 404 500 502 503 =200 /page;
        auth_request /auth;
        types {{ text/plain txt; }}
        proxy_set_header Host $http_host;
        proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
        proxy_set_header X-Forwarded-Proto $scheme;

        location = /auth {{ if ($http_x_deny) {{ return 403; }} return 204; }}
        location /page {{ return 200 page; }}
        location /seen {{ internal; return 200 "{SEEN}"; }}
        location /nothing {{ return 204; }}
        location /gone {{ return 404; }}
        location /drop {{ return 444; }}
        location /files/ {{ alias {module_lab.dir}/; sendfile on; }}
        location /threaded/ {{ alias {module_lab.dir}/; aio threads; output_buffers 1 4k; }}
        location /proxy {{ proxy_pass {mock.url}; }}
        location /impatient {{ proxy_pass {mock.url}; proxy_read_timeout 100ms; }}
        location /intercepted {{ proxy_pass {mock.url}; proxy_intercept_errors on; }}
        location /limited {{ proxy_pass {mock.url}; limit_req zone=one; }}
        location /cached {{
            proxy_pass {mock.url}; aio threads; proxy_cache all; proxy_cache_methods POST;
            proxy_cache_key $request_body; proxy_cache_valid 1h;
        }}
        location /locked {{
            proxy_pass {mock.url}; proxy_cache all; proxy_cache_methods POST;
            proxy_cache_key $a2a_context_id; proxy_cache_lock on;
            proxy_cache_background_update on;
        }}
        location /php {{ try_files /none @php; }}
        location @php {{ fastcgi_pass 127.0.0.1:{fastcgi_port}; }}
    """
    http = """
        proxy_cache_path cache keys_zone=all:1m;
        limit_req_zone $server_port zone=one:1m rate=1r/m;
    """
    main = "thread_pool default threads=2;"
    return module_lab.nginx(server, http, store=store, tls=True, main=main), mock


@pytest.fixture
def agent(shared):
    shared[1].reset()
    return shared


def test_a_location_sees_the_clients_own_request(agent):
    ng, _ = agent
    task = send(ng, "seen", headers={"Host": "Agent.test:8443", "X-Forwarded-Proto": "outer"})
    assert answer(task) == (
        f"127.0.0.1 agent.test Agent.test:8443 https on 127.0.0.1:{ng.port} POST "
        f"/se%65n?q=1 /seen 1 application/json seen {task['id']} TLSv1.2 NONE outer"
    )


def test_the_usual_proxy_headers_work(agent):
    ng, mock = agent
    headers = {"Host": "agent.test", "X-Forwarded-For": "192.0.2.1", "Cookie": "a=b"}
    assert answer(send(ng, "keyed", headers=headers)) == "ok"
    got = mock.requests[0].headers
    assert (got["Host"], got["X-Forwarded-Proto"]) == ("agent.test", "https")
    assert got["X-Forwarded-For"] == "192.0.2.1, 127.0.0.1"
    assert got["Authorization"] == "Bearer sk-local" and "Cookie" not in got


@pytest.mark.parametrize(
    ("skill", "want"),
    [
        ("file", BIG),
        ("threaded", BIG),
        ("empty", ""),
        ("nothing", ""),
        ("php", "hi"),
        ("keyed_php", "hi"),
    ],
    ids=lambda value: value[:9],
)
def test_a_location_may_answer_in_any_way(agent, skill, want):
    assert answer(send(agent[0], skill)) == want


def test_a_cached_reply(agent):
    ng, mock = agent
    mock.handler = Reply(BIG)
    assert [answer(send(ng, "cached", "same")) == BIG for _ in range(3)] == [True] * 3
    assert len(mock.requests) == 1


def test_a_stale_cached_reply_is_renewed(agent):
    ng, mock = agent
    headers = {"Cache-Control": "max-age=1, stale-while-revalidate=3600"}
    mock.queue(Reply("old", headers=headers))
    mock.handler = Reply("new", headers=headers)
    context = str(uuid.uuid4())
    assert answer(send(ng, "locked", contextId=context)) == "old"
    wait_for(lambda: answer(send(ng, "locked", contextId=context)) == "new")


def test_cancel_while_holding_or_awaiting_a_cache_lock(agent):
    ng, mock = agent
    mock.queue(Reply(hold=Gate()))
    fields = {"contextId": str(uuid.uuid4()), "configuration": {"returnImmediately": True}}
    holder, waiter = (send(ng, "locked", **fields)["id"] for _ in range(2))
    held = mock.wait_request()
    for task in (waiter, holder):
        assert state(rpc(ng, "CancelTask", {"id": task}).result) == "canceled"
    held.wait_closed()
    assert answer(send(ng, "locked", contextId=fields["contextId"])) == "ok"
    assert len(mock.requests) == 2


def test_cancel_while_a_thread_reads(agent):
    ng, _ = agent
    for _ in range(10):
        task = start(ng, "threaded")
        rpc(ng, "CancelTask", {"id": task})
        assert state(rpc(ng, "GetTask", {"id": task}).result) in ("canceled", "completed")


def test_an_error_page_is_never_taken_for_the_reply(agent):
    ng, mock = agent
    mock.handler = Reply("sorry", 503)
    causes = {"gone": 404, "missing": 404, "drop": 444, "proxy": 503, "intercepted": 503}
    for skill, status in causes.items():
        task = send(ng, skill)
        assert f"HTTP {status}" in cause(task) and parts(task) == [], skill


def test_a_buffering_location_still_streams_and_a_cut_is_noticed(agent):
    ng, mock = agent
    gate = Gate()
    mock.queue(Reply(chunks=["first", gate, CUT]))
    stream = ng.rpc_stream("SendStreamingMessage", params("proxy"), headers=V1)
    assert any("first" in event.data for event in stream)
    gate.open()
    assert "cut short" in list(stream)[-1].data


@pytest.mark.parametrize("reply", [Reply(hold=Gate()), Reply(chunks=["par", Gate()])])
def test_the_locations_own_timeout_applies(agent, reply):
    ng, mock = agent
    mock.queue(reply)
    assert "timed out" in cause(send(ng, "impatient"))


def test_limits_and_access_rules_judge_the_client_only(agent):
    ng, _ = agent
    assert [answer(send(ng, "limited")) for _ in range(3)] == ["ok"] * 3
    assert rpc(ng, "SendMessage", params("limited"), {"X-Deny": "1"}).status == 403


@pytest.mark.parametrize("where", ["/proxy/elsewhere", "@php"])
def test_a_key_never_follows_a_redirect(agent, where):
    ng, mock = agent
    mock.queue(Reply(headers={"X-Accel-Redirect": where}))
    assert "X-Accel-Redirect" in cause(send(ng, "keyed"))
    assert len(mock.requests) == 1


def test_a_call_without_a_key_may_be_redirected_to_a_file(agent):
    ng, mock = agent
    mock.queue(Reply(headers={"X-Accel-Redirect": "/files/big.txt"}))
    assert answer(send(ng, "proxy")) == BIG


def test_a_loop_into_the_agent_fails(agent):
    assert "HTTP 5" in cause(send(agent[0], "a2a"))


def test_gzip_applies_to_the_client_only(agent):
    ng, mock = agent
    reply = rpc(ng, "SendMessage", params("proxy"), {"Accept-Encoding": "gzip"})
    assert answer(json.loads(gzip.decompress(reply.body))["result"]["task"]) == "ok"
    assert "Accept-Encoding" not in mock.requests[0].headers


def test_http2(lab, store):
    server = skills(s="/s") + 'location /s { return 200 "$http_host $scheme"; }'
    ng = lab.nginx(server, store=store, tls=True, listen="http2")
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendStreamingMessage", "params": params("s")}
    command = ["curl", "-sS", "--http2", "--noproxy", "*", "--cacert", lab.ca.path]
    command += ["-H", "A2A-Version: 1.0", "-d", json.dumps(body), "-w", "%{http_version}"]
    output = subprocess.check_output([*command, f"{ng.url}/a2a"], text=True)
    assert f"127.0.0.1:{ng.port} https" in output and "TASK_STATE_COMPLETED" in output
    assert output.endswith("\n2")


def test_the_proxy_protocols_addresses_carry_over(lab):
    port = free_port()
    seen = "$proxy_protocol_addr:$proxy_protocol_port $proxy_protocol_server_addr"
    back = f"listen 127.0.0.1:{port} proxy_protocol;" + skills(s="/s")
    lab.nginx(back + f'location /s {{ return 200 "{seen}"; }}')
    body = json.dumps(params("s"))
    reply = Client(port).raw(
        "PROXY TCP4 192.0.2.9 192.0.2.1 4321 443\r\n"
        "POST /a2a/message:send HTTP/1.1\r\nHost: h\r\nA2A-Version: 1.0\r\nConnection: close\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    assert answer(json.loads(reply.partition(b"\r\n\r\n")[2])["task"]) == "192.0.2.9:4321 192.0.2.1"


@needs_ipv6
def test_an_ipv6_client(lab):
    port = free_port()
    location = 'location /s { return 200 "$remote_addr $server_addr $host"; }'
    lab.nginx(f"listen [::1]:{port};" + skills(s="/s") + location)
    assert answer(send(Client(port, "::1"), "s")) == "::1 ::1 [::1]"


def test_streams_pass_a_second_nginx_in_front(lab, store):
    gate = Gate()
    mock = lab.mock(Reply(chunks=["first", gate, "second"]))
    back = lab.nginx(
        skills(s="/s")
        + "set_real_ip_from 127.0.0.1; real_ip_header X-Forwarded-For;"
        + f"location /s {{ proxy_pass {mock.url}; proxy_set_header X-Real-IP $remote_addr; }}",
        store=store,
    )
    front = lab.nginx(
        f"location / {{ proxy_pass {back.url}; proxy_set_header X-Forwarded-For 192.0.2.9; }}"
    )
    stream = front.rpc_stream("SendStreamingMessage", params("s"), headers=V1)
    assert any("first" in event.data for event in stream)
    gate.open()
    assert "TASK_STATE_COMPLETED" in list(stream)[-1].data
    assert mock.requests[0].headers["X-Real-IP"] == "192.0.2.9"
