"""Runs each file of conf-examples/ whole, with only its addresses changed."""

import hashlib
import json
import os
import re
import shutil
import subprocess

import pytest

from dialects import Rpc10, message, read_until, state
from harness import Gate, Reply, chat, chat_error, wait_for
from harness.nginx import MODULE
from harness.util import ROOT
from omniroute import SESSION, OmniRoute
from remote_agent import RemoteAgent

EXAMPLES = ROOT / "conf-examples"
CARD = "/.well-known/agent-card.json"
SECRETS = "app app-old ops trial gateway openai anthropic redis research wiki".split()
TEMP_PATHS = ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")


@pytest.fixture
def run(lab):
    def run(name, addresses, files=None, **options):
        nginx = lab.nginx(start=False, **options)
        text = (EXAMPLES / f"{name}.conf").read_text()

        paths = "".join(f"{kind}_temp_path {kind};" for kind in TEMP_PATHS)
        for old, new in {
            "load_module modules/ngx_http_a2a_module.so;": MODULE and f'load_module "{MODULE}";',
            "worker_processes auto;": "daemon off; pid nginx.pid; error_log error.log info;"
            + ("user root;" if os.geteuid() == 0 else ""),
            "\nhttp {": f"\nhttp {{ access_log off; {paths}",
            **addresses,
        }.items():
            assert old in text
            text = text.replace(old, new)
        text = re.sub(r"listen \d+", f"listen 127.0.0.1:{nginx.port}", text)
        (nginx.dir / "nginx.conf").write_text(text)

        for directory in ("keys", "tls"):
            (nginx.dir / directory).mkdir()
        for secret in SECRETS:
            (nginx.dir / f"keys/{secret}.key").write_text(f"{secret}-secret\n")
        for path, source in (files or {}).items():
            shutil.copy(source, nginx.dir / path)

        nginx.start()
        assert "[warn]" not in nginx.log()
        return nginx

    return run


def send(nginx, part=None, metadata=None, **options):
    message = {"messageId": "1", "role": "ROLE_USER", "parts": [part or {"text": "Hello"}]}
    return nginx.rpc("SendMessage", {"message": message, "metadata": metadata}, **options)


def answer(reply):
    task = reply.result["task"]
    assert task["status"]["state"] == "TASK_STATE_COMPLETED", task
    part = task["artifacts"][0]["parts"][0]
    return part.get("text", part.get("data"))


def curl(nginx, name, **variables):
    """Runs the command in an example's opening comment."""
    comment = re.search(r"^#   curl .*?'$", (EXAMPLES / f"{name}.conf").read_text(), re.M | re.S)
    command = re.sub(r"(?m)^#", "", comment[0]).replace("http://localhost:8080", nginx.url)
    environment = os.environ | variables | {"no_proxy": "*"}
    return json.loads(subprocess.check_output(command, shell=True, cwd=nginx.dir, env=environment))


def test_every_example_has_a_test():
    tests = "".join(path.read_text() for path in ROOT.glob("t/*/test_*.py"))
    for example in EXAMPLES.glob("*.conf"):
        assert f"def test_{example.stem.replace('-', '_')}(" in tests


def test_reverse_proxy(lab, run):
    gateway, site = lab.mock(), lab.mock(Reply("site"))
    nginx = run(
        "reverse-proxy", {"127.0.0.1:4000": gateway.address, "127.0.0.1:3000": site.address}
    )

    result = curl(nginx, "reverse-proxy", GATEWAY_KEY="mine")["result"]
    assert result["artifacts"][0]["content"] == "echo: Hello"
    assert gateway.requests[0].headers["Authorization"] == "Bearer mine"

    assert nginx.get("/about").text == "site"
    assert (nginx.get(CARD).status, nginx.get("/.env").status) == (200, 403)


def test_gateway(lab, run):
    gateway = lab.mock()
    nginx = run("gateway", {"127.0.0.1:20128": gateway.address})

    assert answer(send(nginx, key="app-secret")) == "echo: Hello"
    assert gateway.requests[0].headers["Authorization"] == "Bearer app-secret"
    assert send(nginx, key="gateway-secret").status == send(nginx).status == 401
    assert nginx.get("/api/a2a/tasks", key="ops-secret").json["total"] == 1


def test_omniroute_dashboard(lab, run):
    gateway = OmniRoute(lab)
    nginx = run("omniroute-dashboard", {"127.0.0.1:20128": gateway.mock.address})
    session = {"Cookie": f"theme=dark; {SESSION}", "Sec-Fetch-Site": "same-origin"}

    task = send(nginx, key="app-secret").result["task"]["id"]
    assert [t["id"] for t in nginx.get("/api/a2a/tasks", headers=session).json["tasks"]] == [task]
    assert answer(send(nginx, headers=session)) == "Hello"
    assert nginx.get("/api/settings", headers=session).json["requireLogin"] is True

    assert send(nginx, headers=session | {"Sec-Fetch-Site": "cross-site"}).status == 403
    for stranger in ({}, {"Cookie": "auth_token=stale"}):
        assert nginx.get("/api/a2a/tasks", headers=stranger).status == 401
        assert nginx.get("/api/a2a/tasks", headers=stranger, key="app-secret").status == 403
        assert nginx.get(CARD, headers=stranger).status == 200

    # With no login, a cookie proves nothing.
    gateway.require_login = False
    assert nginx.get("/api/a2a/tasks", headers={"Cookie": "auth_token=any"}).status == 401


def test_providers(lab, run):
    openai, local = lab.mock(chat("paid", usage=(1000, 1000))), lab.mock(chat("free"))
    anthropic = lab.mock(chat_error(500, "down", "api_error"))
    nginx = run(
        "providers",
        {
            "redis://127.0.0.1:6379": lab.redis().url,
            "https://api.openai.com": openai.url,
            "https://api.anthropic.com": anthropic.url,
            "http://127.0.0.1:11434": local.url,
        },
    )

    reply = send(nginx, key="app-secret")
    assert answer(reply) == "paid"
    assert reply.result["task"]["metadata"]["cost_envelope"]["actual"] == 0.00075

    assert answer(send(nginx, key="trial-secret")) == "free"
    assert answer(send(nginx, metadata={"skill": "summarize"}, key="app-secret")) == "free"
    assert "three sentences" in local.requests[-1].json["messages"][0]["content"]

    openai.queue(chat_error(500, "down", "server_error"))
    assert answer(send(nginx, key="app-secret")) == "free"
    assert anthropic.requests[0].headers["X-Api-Key"] == "anthropic-secret"

    log = nginx.dir / "a2a-decisions.log"
    wait_for(lambda: log.read_text().count("\n") == 4, "a decision for each task")
    assert all(map(json.loads, log.read_text().splitlines()))


def test_service_skill(lab, run):
    words = lab.mock(Reply("Good day", type="text/plain"))
    prices = lab.mock(Reply({"total": 19.99}))
    nginx = run(
        "service-skill", {"127.0.0.1:9001": words.address, "127.0.0.1:9002": prices.address}
    )

    assert curl(nginx, "service-skill")["task"]["artifacts"][0]["parts"][0]["text"] == "Good day"
    assert (words.requests[0].path, words.requests[0].body) == ("/translate", b"Guten Tag")

    reply = send(nginx, {"data": {"bolts": 10}}, {"skill": "quote"}, key="app-secret")
    assert answer(reply) == {"total": 19.99}
    [request] = prices.requests
    assert (request.json, request.headers["X-Customer"]) == ({"bolts": 10}, "app")
    assert nginx.post("/internal/quote", {}).status == 404


def test_two_agents(lab, run):
    gateway = lab.mock()
    nginx = run("two-agents", {"127.0.0.1:4000": gateway.address})

    for path, name, key, other, prompt in [
        ("/support", "Support", "app-secret", "ops-secret", "You answer"),
        ("/review", "Reviewer", "ops-secret", "app-secret", "Review this"),
    ]:
        card = nginx.get(path + CARD).json
        assert (card["name"], card["provider"]["organization"]) == (name, "Example Ltd")
        assert answer(send(nginx, path=path, key=key)) == "echo: Hello"
        assert gateway.requests[-1].json["messages"][0]["content"].startswith(prompt)
        assert send(nginx, path=path, key=other).status == 401

    assert nginx.get("/admin/review/tasks", key="ops-secret").json["total"] == 1
    for path in ("/support/api/dashboard", "/admin/review/dashboard"):
        assert nginx.get(path).status == 200


def test_redis_tls(lab, run):
    redis = lab.redis(password="redis-secret", tls=True)
    gateway = lab.mock(chat("Hel", Gate(), "lo"))
    certificate, key = lab.ca.issue()
    one, two = (
        run(
            "redis-tls",
            {"rediss://redis.internal:6380": redis.url, "127.0.0.1:4000": gateway.address},
            {
                "tls/ca.crt": lab.ca.path,
                "tls/agent.crt": certificate,
                "tls/agent.key": key,
                "keys/card.pem": key,
            },
            tls=True,
        )
        for _ in range(2)
    )

    params = {"messages": [{"role": "user", "content": "Hello"}]}
    task = one.rpc_stream("message/stream", params, key="app-secret").next().json["params"]["task"]
    call = gateway.wait_request()
    canceled = two.rpc("CancelTask", {"id": task["id"]}, key="app-secret").result
    assert canceled["status"]["state"] == "TASK_STATE_CANCELED"
    call.wait_closed()

    assert one.get(CARD).json["signatures"]
    assert one.get(CARD).headers["ETag"] == two.get(CARD).headers["ETag"]


def test_auth(lab, run):
    def verify(request):
        known = request.headers["Cookie"] == "session=good"
        return Reply(headers={"X-User": "sue"}) if known else Reply(status=401)

    login = lab.mock(verify)
    callers = f"a2a_key monitor sha256:{hashlib.sha256(b'watch').hexdigest()} scope=read;"
    nginx = run(
        "auth",
        {"127.0.0.1:4000": lab.mock().address, "127.0.0.1:9000": login.address},
        {"keys/callers.conf": lab.file("callers.conf", callers)},
    )
    nginx.endpoint = "/agent"

    task = send(nginx, key="app-old-secret").result["task"]["id"]
    assert nginx.get(f"/agent/tasks/{task}", key="app-secret").status == 200
    assert nginx.get(f"/agent/api/tasks/{task}", key="watch").status == 200
    assert send(nginx).status == 401
    assert not login.requests

    person, stale = {"Cookie": "session=good"}, {"Cookie": "session=bad", "X-User": "sue"}
    assert answer(send(nginx, headers=person)) == "echo: Hello"
    assert nginx.get(f"/agent/tasks/{task}", headers=person).status == 404
    assert send(nginx, headers=stale).status == 401
    assert send(nginx, headers=stale, key="app-secret").status == 200
    assert nginx.get(f"/agent{CARD}", headers=stale).status == 200

    log = nginx.dir / "a2a-access.log"
    wait_for(lambda: f'"app" 200 "SendMessage" {task}' in log.read_text(), "the access log")


def test_agent_front(lab, run):
    agent, research = RemoteAgent(lab), RemoteAgent(lab, key="research-secret")
    nginx = run(
        "agent-front", {"127.0.0.1:9000": agent.address, "127.0.0.1:9001": research.address}
    )

    assert curl(nginx, "agent-front")["task"]["artifacts"][0]["parts"] == [{"text": "Hello"}]
    assert answer(send(nginx, key="app-secret", path="/a2a/skills/research")) == "Hello"
    assert (len(agent.turns), len(research.turns)) == (1, 1)
    assert send(nginx).status == 401


def test_agent_replicas(lab, run):
    def behaviour(turn):
        turn.chunk("a") if turn.follow_up else turn.status("INPUT_REQUIRED")

    one, two = replicas = [RemoteAgent(lab, behaviour=behaviour) for _ in range(2)]
    nginx = run("agent-replicas", {"127.0.0.1:9001": one.address, "127.0.0.1:9002": two.address})
    a2a = Rpc10(nginx, "app-secret")

    ids = []
    while len(ids) < 8 or not (one.turns and two.turns):
        ids.append(a2a.send(message("go"))["task"]["id"])
        read_until(a2a.stream(message("on", taskId=ids[-1])), "a")

    # A takeover, and a replica that is away while the other is not, keep to the replica too.
    one.stop()
    nginx.kill_worker()
    nginx.wait_log("Connection refused.*a2a call.*task: ")
    one.start()
    wait_for(lambda: one.calls["get"] and two.calls["get"])

    assert {state(a2a.cancel(id)) for id in ids} == {"CANCELED"}
    states = [state(task.value) for replica in replicas for task in replica.tasks.values()]
    assert states == ["CANCELED"] * len(ids)
