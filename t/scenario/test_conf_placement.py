"""Which paths an agent claims, and which settings reach it."""

from datetime import datetime
from pathlib import Path

import pytest

SITE = """
    location / { return 200 "site"; }
    location /api/ { return 200 "api"; }
    location ~ /\\. { return 403 "dots"; }
    location ~ \\.(js|md)$ { return 200 "static"; }
"""
AGENT = "a2a on;"
SEND = {"messages": [{"role": "user", "content": "hi"}]}
CARDS = ("/.well-known/agent-card.json", "/.well-known/agent.json")

SERVERS = {
    "first": AGENT + SITE,
    "last": SITE + AGENT,
    "fallback": f"{AGENT} try_files $uri /index.html; rewrite ^/old(/.*) $1;",
    "moved": f"{AGENT} {SITE} a2a_management /admin/a2a/;",
    "unmanaged": f"a2a_management off; {AGENT} {SITE}",
    "yields": f"""{AGENT}
        location /api/a2a/ {{ a2a off; return 200 "mine"; }}
        location = /.well-known/agent.json {{ return 200 "mine"; }}""",
    "locations": f"""{SITE}
        location /plain {{ {AGENT} location /plain/own {{ return 200 "own"; }} }}
        location /slash/ {{ {AGENT} }}
        location /outer/ {{ location /outer/inner/ {{ {AGENT} }} }}
        location "/sp ace" {{ {AGENT} }}
        location /guarded/ {{
            {AGENT}
            a2a_management /elsewhere;
            auth_request /check;
            client_max_body_size 1k;
            add_header X-Home guarded always;
        }}
        location = /check {{ internal; if ($http_x_pass = "") {{ return 403; }} return 204; }}
        location /limited/ {{ {AGENT} a2a_management /limited-admin; limit_req zone=once; }}
        location /blocks/ {{
            {AGENT}
            if ($http_x_if) {{ add_header X-If yes; }}
            limit_except GET {{ allow 127.0.0.1; deny all; }}
        }}""",
    "root": f"""location / {{ {AGENT} }}
        location ~ /\\. {{ return 403 "dots"; }}
        location ~ \\.php$ {{ return 200 "php"; }}""",
    "off": f"a2a off; {SITE} location /agent {{ {AGENT} }}",
    "off-same": f"a2a off; location /a2a {{ {AGENT} }}",
    "off-location": f'{SITE} location /agent {{ a2a off; return 200 "mine"; }}',
}


@pytest.fixture(scope="module")
def nginx(module_lab):
    servers = "".join(
        f"server {{ listen 127.0.0.1:@PORT@; server_name {name}; {text} }}\n"
        for name, text in SERVERS.items()
    )
    http = f"""
        a2a_namespace all;
        a2a_gateway {module_lab.mock().url}/v1;
        limit_req_zone $server_name zone=once:32k rate=1r/m;
    """
    return module_lab.nginx(f"server_name default; {SITE}", http + servers)


@pytest.fixture
def visit(nginx):
    def visit(server):
        nginx.headers = {"Host": server}
        return nginx

    return visit


def assert_agent(client, endpoint, management, **options):
    for path in (endpoint or "/", f"{endpoint}/"):
        assert client.rpc("message/send", SEND, path=path, **options).result["artifacts"]
    assert "tasks" in client.get(f"{endpoint}/tasks", **options).json
    assert client.get(f"{endpoint}/.well-known/jwks.json", **options).json == {"keys": []}
    for card in CARDS:
        url = client.get(endpoint + card, **options).json["url"]
        assert url == f"http://{client.headers['Host']}{endpoint}"
    assert client.get(f"{management}/status", **options).json["enabled"] is True


@pytest.mark.parametrize("server", ["first", "last"])
def test_a_server_claims_only_its_own_paths(visit, server):
    client = visit(server)
    assert_agent(client, "/a2a", "/api/a2a")
    for card in CARDS:
        assert client.get(card).json["url"] == f"http://{server}/a2a"
    assert "smart-routing" in client.get("/a2a/skills/smart-routing/SKILL.md").text

    for path, text in {
        "/": "site",
        "/a2afoo": "site",
        "/a2": "site",
        "/api/a2a": "api",
        "/api/a2afoo/status": "api",
        "/api/other": "api",
        "/.well-known/jwks.json": "dots",
        "/.well-known/agent.json/x": "dots",
        "/.git": "dots",
        "/app.js": "static",
    }.items():
        assert client.get(path).text == text, path
    assert client.get("/a2a/api/status").status == 404


def test_rules_of_the_server_apply_as_to_any_location(visit):
    client = visit("fallback")
    assert_agent(client, "/a2a", "/api/a2a")
    assert client.get("/old/api/a2a/status").status == 200


def test_management_moves_or_goes(visit):
    client = visit("moved")
    assert_agent(client, "/a2a", "/admin/a2a")
    assert client.get("/api/a2a/status").text == "api"

    client = visit("unmanaged")
    assert client.get("/api/a2a/status").text == "api"
    assert client.get("/a2a/api/status").status == client.get("/a2a/status").status == 404


def test_a_server_yields_to_its_own_card_and_to_a2a_off(visit):
    client = visit("yields")
    assert client.get("/api/a2a/status").text == "mine"
    assert client.get("/.well-known/agent.json").text == "mine"
    assert client.get("/.well-known/agent-card.json").json["skills"]


@pytest.mark.parametrize("endpoint", ["/plain", "/slash", "/outer/inner", "/sp%20ace", "/blocks"])
def test_a_location_is_the_endpoint(visit, endpoint):
    assert_agent(visit("locations"), endpoint, f"{endpoint}/api")


def test_a_location_claims_nothing_else(visit):
    client = visit("locations")
    for path, text in {
        "/a2a": "site",
        "/slashed": "site",
        "/api/a2a/status": "api",
        "/.well-known/agent.json": "dots",
        "/plain/own": "own",
    }.items():
        assert client.get(path).text == text, path
    assert client.rpc("message/send", SEND, path="/plainer").status == 404


def test_the_root_location_leaves_regular_expressions_alone(visit):
    client = visit("root")
    assert_agent(client, "", "/api")
    assert client.get("/index.php").text == "php"
    assert client.get("/.git").text == "dots"


def test_the_settings_of_a_location_apply_to_every_route(visit):
    client = visit("locations")
    assert_agent(client, "/guarded", "/elsewhere", headers={"X-Pass": "1"})
    assert client.get("/guarded/api/status", headers={"X-Pass": "1"}).status == 404

    for path in ("/guarded", "/guarded/tasks", f"/guarded{CARDS[0]}", "/elsewhere/tasks"):
        reply = client.get(path)
        assert (reply.status, reply.headers["X-Home"]) == (403, "guarded"), path
        assert client.post(path, "x" * 2000, headers={"X-Pass": "1"}).status == 413, path

    paths = ("/limited/tasks", "/limited", f"/limited{CARDS[1]}", "/limited-admin/status")
    assert [client.get(path).status for path in paths] == [200, 503, 503, 503]


def test_an_if_block_keeps_the_agent(visit):
    client = visit("locations")
    assert_agent(client, "/blocks", "/blocks/api", headers={"X-If": "1"})
    assert client.get(f"/blocks{CARDS[0]}", headers={"X-If": "1"}).headers["X-If"] == "yes"


def test_a_server_that_is_off_says_so(visit):
    client = visit("off")
    reply = client.rpc("message/send", SEND)
    assert (reply.status, reply.error["code"]) == (503, -32000)
    assert client.get(CARDS[0]).json["url"] == "http://off/a2a"

    status = client.get("/api/a2a/status").json
    assert (status["status"], status["agent"], status["skills"]) == ("disabled", None, [])

    assert_agent(client, "/agent", "/agent/api")
    assert_agent(visit("off-same"), "/a2a", "/a2a/api")


@pytest.mark.parametrize("server", ["off-location", "default"])
def test_no_route_is_claimed_without_an_agent(visit, server):
    client = visit(server)
    assert client.post("/a2a", {}).text == "site"
    assert client.get("/api/a2a/status").text == "api"
    assert client.get("/agent/tasks").text == ("mine" if server == "off-location" else "site")


def shared_memory(nginx):
    return [
        line.split()[1]
        for line in Path(f"/proc/{nginx.pid}/maps").read_text().splitlines()
        if line.split()[1] == "rw-s"
    ]


def test_without_an_enabled_agent_there_are_no_zones(lab):
    # Stock nginx, whose own leaks at exit are not ours to check.
    bare = lab.nginx(SITE, load_module="", env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert shared_memory(lab.nginx(SITE)) == shared_memory(bare)

    off = lab.nginx("a2a off; a2a_gateway http://127.0.0.1:1/v1;")
    assert shared_memory(off) == shared_memory(bare)
    assert off.get(CARDS[0]).json["skills"][0]["id"] == "smart-routing"
    assert off.get("/api/a2a/status").json["enabled"] is False

    off.reload(server=f"a2a on; a2a_gateway {lab.mock().url}/v1;")
    assert shared_memory(off) != shared_memory(bare)
    assert off.rpc("message/send", SEND).result["artifacts"]


def test_inheritance(lab):
    nginx = lab.nginx(
        """
        location /inherits { a2a on; a2a_namespace one; }
        location /shares { a2a on; a2a_namespace one; }
        location /replaces {
            a2a on;
            a2a_namespace two;
            a2a_key local local-key;
            a2a_skill second { pass /service; }
            a2a_skill smart-routing { pass /service; name Mine; }
            a2a_builtin_skills smart-routing;
            a2a_default_skill second;
            a2a_task_ttl 7s;
            a2a_card { name Local; }
        }
        location /apart { a2a on; a2a_namespace three; }
        location = /service { internal; return 200 "served"; }
        a2a_task_ttl 1m;
        a2a_card { name Server; }
        """,
        """
        a2a_key global global-key;
        a2a_skill first { pass /service; }
        a2a_builtin_skills off;
        a2a_task_ttl 1h;
        a2a_card { name Http; version 7; }
        """,
    )

    def describe(path, key):
        card = nginx.get(path + CARDS[0]).json
        sent = nginx.rpc("message/send", SEND, path=path, key=key).result["task"]
        task = nginx.rpc("tasks/get", {"taskId": sent["id"]}, path=path, key=key).result["task"]
        ttl = datetime.fromisoformat(task["expiresAt"]) - datetime.fromisoformat(task["createdAt"])
        skills = [skill["name"] for skill in card["skills"]]
        return card["name"], card["version"], skills, task["skill"], round(ttl.total_seconds())

    assert describe("/inherits", "global-key") == ("Server", "7", ["first"], "first", 60)
    assert describe("/replaces", "local-key") == ("Local", "7", ["second", "Mine"], "second", 7)
    assert nginx.get("/replaces/tasks", key="global-key").status == 401
    assert nginx.get("/inherits/tasks", key="local-key").status == 401

    assert nginx.get("/shares/tasks", key="global-key").json["totalSize"] == 1
    assert nginx.get("/apart/tasks", key="global-key").json["totalSize"] == 0
