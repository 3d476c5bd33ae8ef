"""The route for probes."""

import re

import pytest

from harness import ROOT, wait_for
from manual import blocks

KEYED = "a2a on; a2a_key app secret; a2a_management off;"


def health(nginx, path="/a2a/healthz"):
    reply = nginx.get(path)
    assert reply.headers["Cache-Control"] == "no-store"
    return reply.status, reply.json["status"]


OK, DOWN = (200, "ok"), (503, "store_down")


@pytest.fixture(scope="module")
def nginx(module_lab):
    realm, basic = blocks("docs/containers.md", "nginx")[-1].split("\n\n")
    nginx = module_lab.nginx(
        f"""
        {KEYED} a2a_namespace main;
        location /known {{ a2a on; a2a_namespace known; a2a_identity $ssl_client_s_dn; }}
        {basic.replace("a2a on;", "a2a on; a2a_namespace basic;")}
        """,
        http=realm,
    )
    (nginx.dir / "htpasswd").touch()
    return nginx


@pytest.mark.parametrize("path", ["/a2a/healthz", "/a2a/healthz/", "/known/healthz?from=probe"])
def test_it_needs_no_credential(nginx, path):
    assert health(nginx, path) == OK
    assert nginx.get(path, key="wrong").status == 200

    head = nginx.request("HEAD", path, headers={"If-None-Match": "*"})
    assert (head.status, head.body) == (200, b"")
    assert nginx.post(path, {}).headers["Allow"] == "GET, HEAD, OPTIONS"


def test_the_manuals_map_lets_only_probes_past_a_password(nginx):
    assert health(nginx, "/agent/healthz") == OK
    assert nginx.get("/agent/healthz/../api/status").status == 401


def test_a_disabled_agent_is_not_ready(lab):
    assert health(lab.nginx("a2a off;")) == (503, "disabled")


def test_a_worker_that_is_leaving_says_so(lab):
    nginx = lab.nginx(KEYED)
    sock = nginx.connect()
    sock.sendall(b"GET /a2a/healthz HTTP/1.0\r\n")
    # Connections are accepted in order, so the old worker has the first one by now.
    assert health(nginx) == OK

    nginx.reload()
    sock.sendall(b"\r\n")
    assert re.fullmatch(rb'HTTP/1.1 503 .*\{"status":"leaving"\}', sock.makefile("rb").read(), re.S)
    assert health(nginx) == OK


def test_it_follows_redis_and_costs_it_nothing(lab):
    redis = lab.redis(start=False)
    nginx = lab.nginx(KEYED, store=redis)
    assert health(nginx) == DOWN

    redis.start()
    wait_for(lambda: health(nginx) == OK)

    def scripts():
        return sum(map(int, re.findall(r"eval\w*:calls=(\d+)", redis.call("INFO", "commandstats"))))

    before = scripts()
    assert {health(nginx) for _ in range(100)} == {OK}
    assert scripts() - before < 50

    redis.stop()
    wait_for(lambda: health(nginx) == DOWN)
    assert nginx.get("/a2a/healthz").headers["Retry-After"] == "1"


def test_a_frozen_redis_shows_before_a_long_timeout(lab):
    redis = lab.redis()
    nginx = lab.nginx(KEYED, store=redis, start=False)
    nginx.configure(store=redis.directive("timeout=10m"))

    # A new worker's probe waits for the first poll, and is not told that Redis is down.
    redis.freeze()
    nginx.start()
    probe = nginx.connect()
    probe.sendall(b"GET /a2a/healthz HTTP/1.0\r\n\r\n")
    assert nginx.get("/.well-known/agent-card.json").status == 200
    redis.thaw()
    assert probe.recv(12) == b"HTTP/1.1 200"

    redis.freeze()
    wait_for(lambda: health(nginx) == DOWN)
    redis.thaw()
    wait_for(lambda: health(nginx) == OK)


def test_the_manual_shows_the_dockerfile_as_it_is():
    assert blocks("docs/containers.md", "dockerfile") == [
        (ROOT / "container/Dockerfile").read_text()
    ]
