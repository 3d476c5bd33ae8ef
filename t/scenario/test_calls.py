"""Calls to a URL: names, TLS, keepalive, and the rules for keys."""

import base64
import os
import socket
from threading import Thread

import pytest

from harness import Gate, Reply, free_port, wait_for
from harness.dns import Dns
from harness.skills import answer, cause, needs_ipv6, rpc, send, skills, start


@pytest.fixture
def dns():
    with Dns() as server:
        yield server


def test_tls_is_verified(lab, dns):
    named = lab.mock(Reply("named"), tls="svc.test")
    numbered = lab.mock(Reply("numbered"), tls=True)
    dns.names = {"svc.test": ["127.0.0.1"], "other.test": ["127.0.0.1"]}
    ca = f"ca {lab.ca.path}"
    ng = lab.nginx(
        skills(
            name=f"https://svc.test:{named.port}; {ca}",
            address=f"https://{numbered.address}; {ca}",
            wrong_name=f"https://other.test:{named.port}; {ca}",
            wrong_address=f"https://{named.address}; {ca}",
            untrusted_name=f"https://svc.test:{named.port}",
            untrusted_address=f"https://{numbered.address}",
        ),
        http=dns.directive
        + "proxy_ssl_verify off; proxy_ssl_name svc.test;"
        + "proxy_ssl_certificate /no/such; proxy_ssl_certificate_key /no/such;",
    )
    for _ in range(2):
        assert answer(send(ng, "name")) == "named"
        assert answer(send(ng, "address")) == "numbered"
        for skill in ("wrong_name", "wrong_address", "untrusted_name", "untrusted_address"):
            assert "certificate" in cause(send(ng, skill)), skill
    assert [request.server_name for request in named.requests] == ["svc.test"] * 2
    assert len(numbered.requests) == 2
    assert named.requests[0].peer == named.requests[1].peer

    # A new connection resumes the session.
    named.drop_connections()
    numbered.drop_connections()
    assert answer(send(ng, "name")) + answer(send(ng, "address")) == "namednumbered"


def test_a_bundle_is_loaded_once_for_each_configuration(lab):
    mock = lab.mock(Reply("ok"), tls=True)
    bundle = lab.file("bundle.crt", lab.ca.path.read_bytes())
    server = skills(**{f"s{n}": f"{mock.url}; ca {bundle}" for n in range(3)})
    ng = lab.nginx(server + f"a2a_push on ca={bundle};", start=False)

    # A pipe can be read only once for each time that it is written.
    bundle.unlink()
    os.mkfifo(bundle)
    Thread(target=bundle.write_bytes, args=[lab.ca.path.read_bytes()], daemon=True).start()
    ng.start()
    assert [answer(send(ng, f"s{n}")) for n in range(3)] == ["ok"] * 3

    bundle.unlink()
    bundle.write_bytes(lab.ca.issue("other.test")[0].read_bytes())
    ng.reload()
    ng.disconnect()
    assert "certificate" in cause(send(ng, "s0"))


def test_each_target_resumes_only_its_own_session(lab):
    mock = lab.mock(lambda request: Reply(request.headers["Reused"]))
    front = f"""
        ssl_protocols TLSv1.3;
        keepalive_timeout 0;
        location / {{ proxy_pass {mock.url}; proxy_set_header Reused $ssl_session_reused; }}
    """
    peer = lab.nginx(front, tls=True)
    target = f"https://localhost:{peer.port}; ca {lab.ca.path}"
    ng = lab.nginx(skills(a=target, b=target))
    assert [answer(send(ng, skill)) for skill in "aabb"] == [".", "r", ".", "r"]


def test_the_systems_bundle_is_the_default(lab):
    mock = lab.mock(Reply("ok"), tls=True)
    server = skills(s=mock.url)
    assert answer(send(lab.nginx(server, env={"SSL_CERT_FILE": str(lab.ca.path)}), "s")) == "ok"
    assert "ca-certificates" in lab.config_error(server, env={"SSL_CERT_FILE": "/no/such"})


def test_a_name_follows_the_resolver_and_outlasts_its_failure(lab, dns):
    first = lab.mock(Reply("first"))
    lab.mock(Reply("second"), host="127.0.0.2", port=first.port)
    ng = lab.nginx(dns.directive + skills(s=f"http://svc.test:{first.port}; key k"))
    assert "could not be resolved" in cause(send(ng, "s"))

    dns.names["svc.test"] = ["127.0.0.1"]
    wait_for(lambda: send(ng, "s").get("artifacts"))
    dns.names["svc.test"] = ["127.0.0.2"]
    wait_for(lambda: answer(send(ng, "s")) == "second")
    del dns.names["svc.test"]
    wait_for(lambda: answer(send(ng, "s")) == "second" and "last addresses" in ng.log())


def test_a_silent_resolver_does_not_use_up_the_timeout(lab, dns):
    mock = lab.mock(Reply("ok"))
    dns.names["svc.test"] = ["127.0.0.1"]
    ng = lab.nginx(dns.directive + skills(s=f"http://svc.test:{mock.port}; timeout 8s"))
    assert answer(send(ng, "s")) == "ok"
    dns.names["svc.test"] = None
    wait_for(lambda: answer(send(ng, "s")) == "ok" and "last addresses" in ng.log())


def test_a_task_is_canceled_while_its_name_is_looked_up(lab, dns):
    dns.names["svc.test"] = None
    ng = lab.nginx(dns.directive + skills(s=f"http://svc.test:{free_port()}"), graceful=False)
    task = start(ng, "s")
    wait_for(lambda: dns.asked)
    assert rpc(ng, "CancelTask", {"id": task}).result["status"]["state"] == "TASK_STATE_CANCELED"


def test_every_address_is_tried(lab, dns):
    mock = lab.mock(Reply("ok"))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.2", mock.port))
        dns.names["svc.test"] = ["127.0.0.2", "127.0.0.2", "127.0.0.2", "127.0.0.1"]
        server = skills(s=f"http://svc.test:{mock.port}", dead=f"http://127.0.0.2:{mock.port}")
        ng = lab.nginx(server, http=dns.directive)
        assert [answer(send(ng, "s")) for _ in range(4)] == ["ok"] * 4
        assert "the connection failed" in cause(send(ng, "dead"))


@needs_ipv6
def test_ipv6(lab, dns):
    plain = lab.mock(Reply("plain"), host="::1")
    secure = lab.mock(Reply("secure"), host="::1", tls="::1")
    dns.names["six.test"] = ["::1"]
    server = skills(
        literal=f"{plain.url}; key k",
        name=f"http://six.test:{plain.port}",
        secure=f"https://{secure.address}; ca {lab.ca.path}",
    )
    ng = lab.nginx(server, http=dns.directive)
    assert [answer(send(ng, s)) for s in ("literal", "name", "secure")] == [
        "plain",
        "plain",
        "secure",
    ]
    assert plain.requests[0].headers["Host"] == plain.address


def test_a_request_cannot_name_a_generated_upstream(lab):
    for agent in ("on", "off"):
        ng = lab.nginx(
            f"a2a {agent}; a2a_require_key off; location /any {{ proxy_pass http://$arg_to; }}",
            http=f"a2a_provider p {{ url {lab.mock().url}; model m; }}",
        )
        assert ng.get("/any?to=a2a~0").status == 500


def test_cancel_closes_the_socket_before_and_during_the_reply(lab):
    mock = lab.mock(tls=True)
    ng = lab.nginx(skills(s=f"{mock.url}; ca {lab.ca.path}"))
    gates = Gate(), Gate()
    mock.queue(Reply(hold=gates[0]), Reply(chunks=["a", gates[1]]))
    for gate in gates:
        task = start(ng, "s")
        gate.wait_reached()
        rpc(ng, "CancelTask", {"id": task})
        mock.requests[-1].wait_closed()


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize(
    "keep",
    [
        "proxy_cache_path cache keys_zone=all:1m; proxy_cache all; proxy_cache_methods POST;",
        "proxy_store on; root kept;",
    ],
    ids=["cache", "store"],
)
def test_nothing_at_the_http_level_changes_a_call(lab, tls, keep):
    mock = lab.mock(Reply("fresh", headers={"Cache-Control": "max-age=99"}), tls=tls)
    http = """
        proxy_set_body other; proxy_http_version 1.0; proxy_bind 127.0.0.9; proxy_limit_rate 1;
        proxy_ssl_conf_command MaxProtocol TLSv1; proxy_ssl_ciphers NULL; proxy_ssl_name other;
        proxy_ssl_password_file /dev/null; proxy_ssl_crl /no/such; proxy_force_ranges on;
        charset koi8-r; source_charset koi8-r; ssi on; ssi_types *; limit_rate 1; expires 1d;
        mirror /page; default_type image/png;
        proxy_set_header X-Added 1; proxy_set_header Authorization "";
        proxy_method PUT; proxy_pass_request_headers off; proxy_pass_request_body off;
        proxy_hide_header Content-Type; proxy_read_timeout 1ms; proxy_buffers 64 1k;
        proxy_buffer_size 1k; proxy_intercept_errors on; error_page 500 502 =200 /page;
        proxy_next_upstream http_500 non_idempotent;
        limit_req_zone $server_port zone=one:1m rate=1r/m; limit_req zone=one;
        limit_req_zone $server_port zone=many:1m rate=10000r/s;
        client_max_body_size 1; gzip on; gzip_min_length 1; gzip_types *;
        sub_filter fresh stale; sub_filter_types *;
    """
    server = """
        limit_req zone=many burst=100 nodelay; client_max_body_size 1m; sub_filter never never;
        limit_rate 0; proxy_set_body another;
        location /page { return 200 page; }
    """
    ca = f"; ca {lab.ca.path}" if tls else ""
    ng = lab.nginx(skills(s=f"{mock.url}; key k; body text{ca}") + server, http + keep)
    assert [answer(send(ng, "s")) for _ in range(3)] == ["fresh"] * 3
    mock.queue(Reply(status=500), Reply("own", headers={"X-Accel-Redirect": "/page"}))
    assert "HTTP 500" in cause(send(ng, "s"))
    assert answer(send(ng, "s")) == "own"
    assert len(mock.requests) == 5 and not (ng.dir / "kept").exists()
    for request in mock.requests:
        assert (request.method, request.body, request.peer[0]) == ("POST", b"hi", "127.0.0.1")
        assert request.headers["Authorization"] == "Bearer k" and "X-Added" not in request.headers


def test_credentials_in_a_url_are_sent_as_basic_and_never_with_a_key(lab):
    mock = lab.mock(Reply(status=500))
    url = f"http://bob:pa%40ss$word@{mock.address}/v1?token=hush"
    ng = lab.nginx(skills(s=url) + f"a2a_gateway {url};")
    send(ng, "s")
    assert "holds credentials" in cause(send(ng, "smart-routing", key="callers-key"))
    (request,) = mock.requests
    basic = base64.b64encode(b"bob:pa@ss$word").decode()
    assert request.headers["Authorization"] == f"Basic {basic}"
    assert "word" not in ng.log() and "hush" not in ng.log()


@pytest.mark.parametrize(
    ("target", "why"),
    [
        ("localhost:8080", "must start with http://"),
        ("http://localhost:99999", "invalid port"),
        ("http://$backend/x", "variables"),
        ("/x/$uri", "variables"),
        ("http://u:hush@localhost; key k", "holds credentials"),
        ("http://203.0.113.7; key k", "plain HTTP to a public address"),
        # A label this long is refused before any name server is asked.
        (f"http://{'x' * 64}.invalid", 'add a "resolver"'),
    ],
)
def test_a_wrong_target_fails_the_configuration(lab, target, why):
    output = lab.config_error(skills(s=target))
    assert why in output and "nginx.conf:" in output and "hush" not in output


@pytest.mark.parametrize("tls", [False, True])
def test_reading_in_turns_loses_nothing_and_keeps_the_connection(lab, tls):
    mock = lab.mock(tls=tls)
    ng = lab.nginx(skills(s=f"{mock.url}; ca {lab.ca.path}" if tls else mock.url))
    for size in (128 * 1024 + 1, 128 * 1024 + 9000, 1_000_000):
        body = ("0123456789" * 100_000)[:size]
        mock.queue(Reply(body), Reply(chunks=[body]))
        assert [answer(send(ng, "s")) == body for _ in range(2)] == [True, True]
    assert len({request.peer for request in mock.requests}) == 1


def test_the_query_of_a_local_target_stays_out_of_the_log(lab):
    skill = "a2a_skill s { pass /down?token=hush; }"
    ng = lab.nginx(f"a2a on; a2a_require_key off; {skill} location /down {{ return 444; }}")
    ng.rpc("message/send", {"skill": "s", "messages": [{"content": "Hi"}]})
    assert "/down" in ng.log() and "hush" not in ng.log()
