"""Values that name where to look: env:, file:, stderr and syslog:."""

import hashlib
import json
import os
import re
import socket
import subprocess

import pytest

from harness import NGINX, TIMEOUT, Reply, wait_for
from harness.skills import answer, params, rpc, send

SERVICE = "a2a on; a2a_require_key off; a2a_skill s { pass /s; } location /s { return 200 ok; }"


def test_every_secret_may_come_from_the_environment(lab):
    mock, hub, redis = lab.mock(), lab.mock(Reply(status=503)), lab.redis(password="redis-secret")
    mock.on("/service", Reply("ok"))
    env = {
        "APP": " app-secret\r",
        "HASHED": "sha256:" + hashlib.sha256(b"hashed-secret").hexdigest(),
        "REDIS": "redis-secret",
    } | {name: f"{name}-secret" for name in ("PROVIDER", "GATEWAY", "SERVICE", "HUB")}
    ng = lab.nginx(
        f"""
        a2a on; a2a_key app env:APP; a2a_key hashed env:HASHED;
        a2a_gateway {mock.url}/gateway key=env:GATEWAY auth=key;
        a2a_conductor {hub.url} token=env:HUB;
        a2a_skill s {{ pass {mock.url}/service; key env:SERVICE; }}
        a2a_skill direct {{ model p/m; }} a2a_default_model other;
        """,
        f"""
        a2a_store redis://127.0.0.1:{redis.port} password=env:REDIS;
        a2a_provider p {{ url {mock.url}/provider; key env:PROVIDER; model m; }}
        """,
        env=env,
    )
    for _ in range(2):
        mock.requests.clear()
        assert rpc(ng, "SendMessage", params("s"), key="env:APP").status == 401
        assert answer(send(ng, "s", key="hashed-secret")) == "ok"
        for skill in ("direct", "smart-routing"):
            assert answer(send(ng, skill, key="app-secret")) == "echo: hi"
        assert [request.headers["Authorization"] for request in mock.requests] == [
            f"Bearer {name}-secret" for name in ("SERVICE", "PROVIDER", "GATEWAY")
        ]
        ng.reload()
    assert hub.wait_request().headers["Authorization"] == "Bearer HUB-secret"


@pytest.mark.parametrize("secret", ["ENV:APP", "Env:APP", "File:app.key"])
def test_a_prefix_in_capitals_is_not_taken_for_the_secret(lab, secret):
    assert "in lower case" in lab.config_error(f"a2a on; a2a_key app {secret};", env={"APP": "k"})


def test_an_empty_variable_is_an_error(lab):
    output = lab.config_error("a2a on; a2a_key app env:APP;", env={"APP": " "})
    assert "the secret in env:APP is empty" in output


def test_a_signal_needs_no_variables(lab):
    ng = lab.nginx(SERVICE + "a2a_key a env:A; a2a_key b env:B;", env={"A": "one", "B": "two"})
    (old,) = ng.workers()
    command = [NGINX, "-p", f"{ng.dir}/", "-c", "nginx.conf", "-e", "stderr", "-s", "reload"]
    env = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
    subprocess.run(command, env=env, check=True, timeout=TIMEOUT)
    wait_for(lambda: ng.workers() and old not in ng.workers())
    assert ng.get("/api/a2a/tasks", key="two").status == 403


PROMPT = 'Du bist "höflich"; {immer} $uri\n\n\t# 二'


@pytest.mark.parametrize(
    ("saved", "meant"),
    [
        (PROMPT, PROMPT),
        ("\ufeff" + PROMPT.replace("\n", "\r\n") + "\r\n", PROMPT),
        ("long " * 20_000, ("long " * 20_000).strip()),
    ],
    ids=["plain", "Notepad", "long"],
)
def test_a_prompt_may_come_from_a_file(lab, saved, meant):
    mock = lab.mock()
    lab.file("p.txt", saved)
    ng = lab.nginx(f"a2a on; a2a_gateway {mock.url}; a2a_skill s {{ prompt file:../p.txt; }}")
    answer(send(ng, "s"))
    assert mock.requests[0].json["messages"][0] == {"role": "system", "content": meant}


@pytest.mark.parametrize(
    ("saved", "why"),
    [
        ("höflich".encode("utf-16"), "saved as UTF-16"),
        ("polite".encode("utf-16-le"), "not UTF-8 at byte 1"),
        ("höflich".encode("latin-1"), "not UTF-8 at byte 1"),
        (b"\r\n", "is empty"),
        (b"x" * (2**20 + 1), "longer than 1048576 bytes"),
    ],
    ids=["UTF-16", "UTF-16LE", "Latin-1", "blank", "huge"],
)
def test_a_prompt_file_that_cannot_be_used_is_named(lab, saved, why):
    output = lab.config_error(f"a2a_skill s {{ prompt file:{lab.file('p.txt', saved)}; }}")
    assert why in output and "p.txt" in output


def test_the_log_may_go_to_standard_error(lab):
    """The harness sends standard error to error.log, and here nginx's own log elsewhere."""
    ng = lab.nginx(SERVICE + "a2a_log stderr;", start=False)
    conf = ng.dir / "nginx.conf"
    conf.write_text("error_log first.log;\n" + conf.read_text())
    ng.start()
    task = send(ng, "s")
    line = json.loads(ng.wait_log(r"(?m)^\{.*\n")[0])
    assert (line["taskId"], line["state"]) == (task["id"], "completed")
    assert not (ng.dir / "stderr").exists() and "taskId" not in (ng.dir / "first.log").read_text()


def test_the_log_may_go_to_syslog(lab):
    with socket.socket(type=socket.SOCK_DGRAM) as syslog:
        syslog.bind(("127.0.0.1", 0))
        syslog.settimeout(TIMEOUT)
        to = f"syslog:server=127.0.0.1:{syslog.getsockname()[1]},facility=local3,tag=agent"
        ng = lab.nginx(f"{SERVICE} a2a_log {to};")
        for _ in range(2):
            task = send(ng, "s")
            message = re.fullmatch(r"<158>.{15} \S+ agent: (\{.*\})", syslog.recv(65536).decode())
            assert json.loads(message[1])["taskId"] == task["id"]
