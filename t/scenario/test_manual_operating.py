"""The configurations and commands of the manual's pages on operating an agent."""

import base64
import json
import re

from collector import Collector
from harness import Client, Reply, free_port
from harness.skills import answer, send, state
from manual import blocks, moved, replaced, shell
from operated import shop
from tokens import Issuer


def start(nginx, files):
    """Starts an example once the files that it names are beside its nginx.conf."""
    for name, text in files.items():
        (nginx.dir / name).parent.mkdir(exist_ok=True)
        (nginx.dir / name).write_text(text)
    nginx.start()
    assert "[warn]" not in nginx.log()
    return nginx


def agent(lab, lines, files=None, **settings):
    server = f"a2a_gateway {lab.mock().url}; {lines}"
    return start(lab.nginx(server, start=False, **settings), files or {})


def whoami(client, path="/api/a2a", **options):
    return client.get(f"{path}/whoami", **options).json


def basic(user):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:pw".encode()).decode()}


def test_the_first_configuration_of_the_directives_page(lab):
    gateway, port = lab.mock(), free_port()
    [whole] = blocks("docs/directives.md", "nginx")
    server = replaced(whole, {"listen 8080": "listen 127.0.0.1:8080"}).split("http {")[1]
    http = moved(server.rsplit("}", 1)[0], {8080: port, 4000: gateway.port})
    start(lab.nginx(http=http, start=False), {"keys/app.key": "mine", "keys/gateway.key": "ours"})

    assert answer(send(Client(port), "smart-routing", "Hello", key="mine")) == "echo: Hello"
    assert gateway.requests[0].headers["Authorization"] == "Bearer ours"


def test_the_keys_grants_and_signature_of_the_security_page(lab):
    keys, grants, *_, card = blocks("docs/security.md", "nginx")
    [generate] = blocks("docs/security.md", "sh")
    lines = f"""
        a2a on; {keys} {grants} {card}
        a2a_skill support {{ prompt Help; }} a2a_default_skill support;
    """
    server = f"a2a_gateway {lab.mock().url}; {lines}"
    nginx = lab.nginx(server, start=False, env={"OPS_KEY": "ops-secret"})
    shell(f"cd {nginx.dir}; mkdir keys; {generate}")
    start(nginx, {"keys/app.key": "app-secret", "keys/trial.key": "trial-secret"})

    scopes = {key: whoami(nginx, key=key)["scope"] for key in ("app-secret", "test", "ops-secret")}
    assert list(scopes.values()) == ["invoke", "read", "manage"]
    assert shell('printf %s "$KEY" | sha256sum', KEY="test").split()[0] in keys

    limits = whoami(nginx, key="trial-secret")["limits"]
    assert (limits["models"], limits["skills"]) == (["cheap"], ["support"])
    assert nginx.get("/.well-known/agent-card.json").json["signatures"]
    assert nginx.get("/a2a/.well-known/jwks.json").json["keys"][0]["alg"] == "EdDSA"


def test_the_identities_of_the_security_page(lab):
    *_, login, password, certificate, _ = blocks("docs/security.md", "nginx")
    verifier = lab.mock(Reply("", 200, {"X-User": "ann", "X-Scope": "read"}))

    nginx = agent(lab, f"{login} location = /login {{ proxy_pass {verifier.url}; }}")
    caller = whoami(nginx, "/agent/api")
    assert (caller["owner"], caller["scope"]) == ("identity:ann", "read")

    nginx = agent(lab, password, {"htpasswd": "bob:{PLAIN}pw\n"})
    assert whoami(nginx, "/agent/api", headers=basic("bob"))["owner"] == "identity:bob"
    assert nginx.get("/agent/api/whoami", headers=basic("eve")).status == 401

    port, (ours, key) = free_port(), lab.ca.issue()
    http = replaced(certificate, {"listen 443": f"listen 127.0.0.1:{port}"})
    files = {"agent.crt": ours, "agent.key": key, "clients.crt": lab.ca.path}
    nginx = lab.nginx(http=f"a2a_gateway {verifier.url}; {http}", start=False)
    start(nginx, {f"tls/{name}": path.read_text() for name, path in files.items()})

    context = lab.ca.client_context()
    assert Client(port, tls=context).get("/api/a2a/whoami").status == 401
    context.load_cert_chain(*lab.ca.issue("carol"))
    assert whoami(Client(port, tls=context))["owner"] == "identity:CN=carol"


def test_the_block_of_the_sso_page_and_the_origins_of_the_clients_page(lab):
    [block], [origins] = blocks("docs/sso.md", "nginx"), blocks("docs/clients.md", "nginx")
    issuer = Issuer(re.search(r"issuer +(\S+);", block)[1])
    block = replaced(block, {"a2a_jwt {": "a2a_jwt { jwks file:keys.json;"})
    nginx = agent(lab, f"a2a on; {block} {origins}", {"keys.json": json.dumps(issuer.jwks())})

    admin = issuer.token(aud="agents", realm_access={"roles": ["agent-admin"]})
    assert whoami(nginx, key=admin)["scope"] == "manage"

    page = {"Origin": "http://localhost:5173"}
    reply = nginx.get("/api/a2a/whoami", key=issuer.token(aud="agents"), headers=page)
    assert reply.json["limits"]["budget"] == {"amount": 2, "period": "day"}
    assert reply.headers["Access-Control-Allow-Origin"] == page["Origin"]


def test_the_commands_of_the_management_page(lab):
    [server] = blocks("docs/management.md", "nginx")
    failed, history, subscribe, approve, usage = blocks("docs/management.md", "sh")

    mock, port = lab.mock(), free_port()
    skills = shop(mock)
    changes = {"/etc/nginx/a2a/": "", "a2a on;": f"a2a on; a2a_key shop shop-secret; {skills}"}
    http = moved(server, {20128: port})
    start(lab.nginx(http=replaced(http, changes), start=False), {"ops.key": "ops-secret"})
    client = Client(port)

    def output(script, **variables):
        return shell(moved(script, {20128: port}), KEY="ops-secret", **variables)

    id = send(client, "support", '[["refund", {"id": 7}]]', key="shop-secret")["id"]
    assert json.loads(output(failed))["total"] == 0
    assert [task["id"] for task in json.loads(output(history))["tasks"]] == [id]

    def stored():
        return client.get(f"/api/a2a/tasks/{id}", key="ops-secret").json

    [call] = stored()["approval"]["tools"]
    approve = replaced(approve, {re.search(r'"(call-.*?)"', approve)[1]: call["id"]})
    script = f"{subscribe.strip()} | {{ read -r first; {approve.strip()} >/dev/null; cat; }}"
    assert "TASK_STATE_COMPLETED" in output(script, ID=id)
    assert state(client.get(f"/a2a/tasks/{id}", key="shop-secret").json) == "completed"

    assert json.loads(output(usage))["to"] == "2026-01-31"


def test_the_collectors_of_the_monitoring_page(lab):
    key, _, direct, local = blocks("docs/monitoring.md", "nginx")
    key = replaced(key, {"/etc/nginx/a2a/": ""})

    for lines, tenant in {direct: None, local: "agents"}.items():
        collector = Collector(lab)
        lines = moved(lines, {4318: collector.mock.port})
        files = {"prometheus.key": "scraper"}
        nginx = agent(lab, f"a2a on; a2a_require_key off; {key} {lines}", files)

        send(nginx, "smart-routing")
        assert "a2a_tasks_started_total" in nginx.get("/api/a2a/metrics", key="scraper").text
        nginx.stop()
        assert collector.one("invoke_agent smart-routing")
        assert collector.mock.requests[0].headers.get("X-Scope-OrgID") == tenant
