"""Who may do what: every route against every credential, setting and grant."""

import base64
import hashlib
import itertools
import re

import pytest

from harness import Client, Gate, Reply, chat
from tokens import Issuer, Key

SKILL = """
    a2a_skill hello { pass /service; }
    location = /service { internal; return 200 "done"; }
"""
KEYS = """
    a2a_key ian k-invoke;
    a2a_key rita k-read scope=read;
    a2a_key mona k-manage scope=manage;
    a2a_key victim k-victim;
"""
OWNERS = {"ian": "k-invoke", "rita": "k-read", "mona": "k-manage", "victim": "k-victim"}
IDENTITY = "a2a_identity $http_x_user scope=$http_x_scope;"
ISSUER = Issuer()
RULES = "allow roles=admin scope=manage; allow roles=audit scope=read; allow roles=staff;"
JWT = "@JWT@"
OPEN = "a2a_require_key off;"
NO_LOGIN = "a2a_require_login off;"

SETTINGS = {
    "keys": KEYS,
    "keys-open": KEYS + OPEN,
    "keys-nologin": KEYS + NO_LOGIN,
    "keys-both": KEYS + OPEN + NO_LOGIN,
    "identity": IDENTITY,
    "identity-open": IDENTITY + OPEN,
    "identity-nologin": IDENTITY + NO_LOGIN,
    "mixed": KEYS + IDENTITY,
    "nothing": OPEN,
    "nothing-nologin": OPEN + NO_LOGIN,
    "jwt": JWT,
    "jwt-open": JWT + OPEN,
    "jwt-nologin": JWT + NO_LOGIN,
    "all": KEYS + IDENTITY + JWT,
}


def auth(value):
    return {"Authorization": value}


def user(scope):
    return {"X-User": "ulla", "X-Scope": scope}


def token(role, **claims):
    return auth(f"Bearer {ISSUER.token(roles=[role], **claims)}")


# One role for each of SETTINGS, in order; ROUTES says what a role may do.
#   -  unauthorized           x  forbidden
#   c  own tasks, on the endpoint; unknown to management
#   i  the same, but known and refused there
#   o  own tasks, also in management; O may also delegate
#   r  reads everything
#   m  manages everything; M may also delegate
#   b  manages everything on the endpoint; unknown to management
# fmt: off
CREDENTIALS = {
    "none":            ("- c - o  - c -  -  O O  - c -  -", {}),
    "forwarded":       ("- c - o  - c -  -  c O  - c -  -", {"X-Forwarded-For": "203.0.113.7"}),
    "unknown bearer":  ("- c - o  - c -  -  O O  - c -  -", auth("Bearer nope")),
    "empty bearer":    ("- c - o  - c -  -  O O  - c -  -", auth("Bearer")),
    "other scheme":    ("- c - o  - c -  -  O O  - c -  -", auth("Token k-manage")),
    "other header":    ("- c - o  - c -  -  O O  - c -  -", {"X-Api-Key": "k-manage"}),
    "invoke key":      ("i i O o  - c -  i  O O  - c -  i", auth("Bearer k-invoke")),
    "read key":        ("r r r r  - c -  r  O O  - c -  r", auth("Bearer k-read")),
    "manage key":      ("M M M M  - c -  M  O O  - c -  M", auth("bEARER   k-manage")),
    "bare key":        ("b b M M  - c -  b  O O  - c -  b", auth("k-manage")),
    "key after a tab": ("b b M M  - c -  b  O O  - c -  b", auth("Bearer\tk-manage")),
    "identity":        ("- c - o  i i O  i  O O  - c -  i", user("")),
    "reader":          ("- c - o  r r r  r  O O  - c -  r", user("read")),
    "manager":         ("- c - o  M M M  m  O O  - c -  m", user("manage")),
    "unknown scope":   ("- c - o  x x x  x  O O  - c -  x", user("admin")),
    "scope alone":     ("- c - o  - c -  -  O O  - c -  -", {"X-Scope": "manage"}),
    "key over person": ("i i O o  M M M  i  O O  - c -  i", auth("Bearer k-invoke") | user("manage")),
    "invoke token":    ("- c - o  - c -  -  O O  i i O  i", token("staff")),
    "read token":      ("- c - o  - c -  -  O O  r r r  r", token("audit")),
    "manage token":    ("- c - o  - c -  -  O O  M M M  M", token("admin")),
    "no allow line":   ("- c - o  - c -  -  O O  x x x  x", token("guest")),
    "expired token":   ("- c - o  - c -  -  O O  - - -  -", token("admin", exp=1)),
    "other audience":  ("- c - o  - c -  -  O O  - - -  -", token("admin", aud="shop")),
    "other issuer":    ("- c - o  - c -  -  O O  - - -  -", token("admin", iss="https://other.example")),
    "forged token":    ("- c - o  - c -  -  O O  - - -  -", token("admin", key=Key(kid=ISSUER.keys[0].kid))),
    "token + person":  ("- c - o  M M M  m  O O  i i O  i", token("staff") | user("manage")),
    "stale + person":  ("- c - o  M M M  m  O O  - - -  -", token("admin", exp=1) | user("manage")),
}

ROLES =                        "-   x   c   i   o   O   r   m   M   b"
ROUTES = {
    "card":                    "ok  ok  ok  ok  ok  ok  ok  ok  ok  ok",
    "legacy card":             "ok  ok  ok  ok  ok  ok  ok  ok  ok  ok",
    "key set":                 "ok  ok  ok  ok  ok  ok  ok  ok  ok  ok",
    "skill page":              "ok  ok  ok  ok  ok  ok  ok  ok  ok  ok",
    "skill's card":            "ok  ok  ok  ok  ok  ok  ok  ok  ok  ok",
    "status":                  "ok  ok  ok  ok  ok  ok  ok  ok  ok  ok",
    "dashboard":               "ok  ok  ok  ok  ok  ok  ok  ok  ok  ok",
    "health":                  "ok  ok  ok  ok  ok  ok  ok  ok  ok  ok",
    "resource":                "ok  ok  ok  ok  ok  ok  ok  ok  ok  ok",
    "MCP: resource":           "ok  ok  ok  ok  ok  ok  ok  ok  ok  ok",
    "preflight":               "ok  ok  ok  ok  ok  ok  ok  ok  ok  ok",
    "extended card":           "401 403 ok  ok  ok  ok  ok  ok  ok  ok",
    "skill's extended card":   "401 403 ok  ok  ok  ok  ok  ok  ok  ok",
    "send":                    "401 403 ok  ok  ok  ok  403 ok  ok  ok",
    "send, HTTP+JSON":         "401 403 ok  ok  ok  ok  403 ok  ok  ok",
    "stream":                  "401 403 ok  ok  ok  ok  403 ok  ok  ok",
    "send to a model":         "401 403 ok  ok  ok  ok  403 ok  ok  ok",
    "skill: send":             "401 403 ok  ok  ok  ok  403 ok  ok  ok",
    "skill: stream":           "401 403 ok  ok  ok  ok  403 ok  ok  ok",
    "MCP: initialize":         "401 403 ok  ok  ok  ok  ok  ok  ok  ok",
    "MCP: list":               "401 403 ok  ok  ok  ok  ok  ok  ok  ok",
    "MCP: call":               "401 403 ok  ok  ok  ok  403 ok  ok  ok",
    "get another's":           "401 403 no  no  no  no  ok  ok  ok  ok",
    "get another's, 0.3":      "401 403 no  no  no  no  ok  ok  ok  ok",
    "get another's, legacy":   "401 403 no  no  no  no  ok  ok  ok  ok",
    "skill: get another's":    "401 403 no  no  no  no  ok  ok  ok  ok",
    "subscribe to another's":  "401 403 no  no  no  no  ok  ok  ok  ok",
    "list another's":          "401 403 no  no  no  no  ok  ok  ok  ok",
    "skill: list another's":   "401 403 no  no  no  no  ok  ok  ok  ok",
    "cancel another's":        "401 403 no  no  no  no  403 ok  ok  ok",
    "skill: cancel another's": "401 403 no  no  no  no  403 ok  ok  ok",
    "send to Conductor":       "401 403 out out out ok  out out ok  out",
    "skill: Conductor":        "401 403 out out out ok  out out ok  out",
    "manage: list":            "401 403 401 403 no  no  ok  ok  ok  401",
    "manage: list an owner's": "401 403 401 403 no  no  ok  ok  ok  401",
    "manage: owners' usage":   "401 403 401 403 no  no  ok  ok  ok  401",
    "manage: whoami":          "401 403 401 ok  ok  ok  ok  ok  ok  401",
    "manage: history":         "401 403 401 403 no  no  ok  ok  ok  401",
    "manage: get":             "401 403 401 403 no  no  ok  ok  ok  401",
    "manage: cancel":          "401 403 401 403 no  no  403 ok  ok  401",
    "manage: approve":         "401 403 401 403 out out 403 ok  ok  401",
    "manage: metrics":         "401 403 401 403 ok  ok  ok  ok  ok  401",
    "manage: providers":       "401 403 401 403 ok  ok  ok  ok  ok  401",
    "manage: usage":           "401 403 401 403 ok  ok  ok  ok  ok  401",
    "manage: traffic":         "401 403 401 403 ok  ok  ok  ok  ok  401",
    "manage: delegate":        "401 403 401 403 out ok  403 out ok  401",
}
# fmt: on

CONTEXT = "the-context-of-the-victim-0123456789"
MESSAGE = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}
LEGACY = {"messages": [{"role": "user", "content": "hi"}]}
CALL = {"name": "hello", "arguments": {"message": "hi"}}
RESOURCE = "/.well-known/oauth-protected-resource"
PREFLIGHT = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}
APPROVED = {"approved": True}
REPO = {"conductor": {"repo": {"url": "https://git.example/r.git"}}}


def rpc(method, params, path=""):
    return "POST", path, {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def requests(task):
    """For each route: the request, and the text that shows it was served."""
    at_once = {"message": MESSAGE, "configuration": {"returnImmediately": True}}
    return {
        "card": ("GET", "/.well-known/agent-card.json", None, '"skills"'),
        "legacy card": ("GET", "/.well-known/agent.json", None, '"skills"'),
        "key set": ("GET", "/.well-known/jwks.json", None, '"keys"'),
        "skill page": ("GET", "/skills/hello/SKILL.md", None, "hello"),
        "status": ("GET", "/api/status", None, '"counts"'),
        "dashboard": ("GET", "/api/dashboard", None, "<html"),
        "health": ("GET", "/healthz", None, "ok"),
        "resource": ("GET", RESOURCE, None, ISSUER.url),
        "MCP: resource": ("GET", f"{RESOURCE}/mcp", None, ISSUER.url),
        "preflight": ("OPTIONS", "/api/tasks", None, "Access-Control-Allow-Origin"),
        "extended card": (*rpc("GetExtendedAgentCard", {}), '"skills"'),
        "send": (*rpc("message/send", LEGACY), '"completed"'),
        "send, HTTP+JSON": ("POST", "/message:send", {"message": MESSAGE}, "STATE_COMPLETED"),
        "stream": (*rpc("SendStreamingMessage", {"message": MESSAGE}), "STATE_COMPLETED"),
        "send to a model": (*rpc("message/send", LEGACY | {"skill": "talk"}), '"completed"'),
        "MCP: initialize": (*rpc("initialize", {"protocolVersion": "1"}, "/mcp"), '"serverInfo"'),
        "MCP: list": (*rpc("tools/list", {}, "/mcp"), '"inputSchema"'),
        "MCP: call": (*rpc("tools/call", CALL, "/mcp"), '"completed"'),
        "get another's": ("GET", f"/tasks/{task}", None, CONTEXT),
        "get another's, 0.3": (*rpc("tasks/get", {"id": task}), CONTEXT),
        "get another's, legacy": (*rpc("tasks/get", {"taskId": task}), '"completed"'),
        "subscribe to another's": (*rpc("tasks/resubscribe", {"id": task}), CONTEXT),
        "list another's": (*rpc("ListTasks", {"contextId": CONTEXT}), task),
        # The task has finished, which only those who may cancel it are told.
        "cancel another's": (*rpc("CancelTask", {"id": task}), "-32002"),
        "send to Conductor": (
            *rpc("SendMessage", at_once | {"metadata": REPO | {"skill": "conductor"}}),
            "TASK_STATE_",
        ),
        "skill's card": ("GET", "/skills/private/.well-known/agent-card.json", None, '"skills"'),
        "skill's extended card": ("GET", "/skills/private/v1/card", None, '"skills"'),
        "skill: send": (*rpc("message/send", LEGACY, "/skills/hello"), '"completed"'),
        "skill: stream": (
            "POST",
            "/skills/hello/message:stream",
            {"message": MESSAGE},
            "_COMPLETED",
        ),
        "skill: get another's": ("GET", f"/skills/private/tasks/{task}", None, CONTEXT),
        "skill: list another's": ("GET", "/skills/private/tasks", None, task),
        "skill: cancel another's": (*rpc("CancelTask", {"id": task}, "/skills/private"), "-32002"),
        "skill: Conductor": (
            *rpc("SendMessage", at_once | {"metadata": REPO}, "/skills/conductor"),
            "TASK_STATE_",
        ),
        "manage: list": ("GET", "/api/tasks?skill=private", None, task),
        "manage: list an owner's": ("GET", "/api/tasks?owner=key:victim&skill=private", None, task),
        "manage: owners' usage": ("GET", "/api/usage?by=owner", None, "key:victim"),
        "manage: whoami": ("GET", "/api/whoami", None, '"scope"'),
        "manage: history": ("GET", "/api/tasks/history?skill=private", None, task),
        "manage: get": ("GET", f"/api/tasks/{task}", None, '"completed"'),
        "manage: cancel": ("POST", f"/api/tasks/{task}/cancel", None, "Invalid transition"),
        "manage: approve": ("POST", f"/api/tasks/{task}/approve", APPROVED, "it is completed"),
        "manage: metrics": ("GET", "/api/metrics", None, "# TYPE"),
        "manage: providers": ("GET", "/api/providers", None, '"providers"'),
        "manage: usage": ("GET", "/api/usage", None, '"usage"'),
        "manage: traffic": ("GET", "/api/traffic", None, '"traffic"'),
        "manage: delegate": ("POST", "/api/tasks", LEGACY | {"metadata": REPO}, "conductor_task"),
    }


SENDS = {route for route in ROUTES if re.search("send|stream|call|Conductor|delegate", route)}

# For each grant: its role, and the routes on which it differs from that role.
GRANTS = {
    "scope=invoke": ("i", {}),
    "scope=read": ("r", {}),
    "scope=manage": ("M", {}),
    "scope=manage rate=1/h": ("M", dict.fromkeys(SENDS, "429")),
    "scope=manage budget=0/day": ("M", {"send to a model": "no"}),
    "scope=manage models=p/other": ("M", {"send to a model": "no"}),
    "scope=manage skills=talk,private,conductor": (
        "M",
        dict.fromkeys(("skill page", "skill: send", "skill: stream", "MCP: call"), "no"),
    ),
    "scope=manage skills=hello": (
        "M",
        {
            route: "no"
            for route in ROUTES
            if re.search("skill('s|:.*another)|Conductor|model", route)
        }
        | {"manage: delegate": "503"},
    ),
}

# For each kind of credential: the directive that takes a grant, and what its caller sends.
KINDS = {
    "key": lambda _, name, grant: (f"a2a_key {name} {name} {grant};", auth(f"Bearer {name}")),
    "identity": lambda _, name, grant: (f"a2a_identity $http_x_user {grant};", {"X-User": name}),
    "token": lambda lab, name, grant: (
        ISSUER.block(lab, f"allow any {grant};"),
        token("staff", sub=name),
    ),
}


@pytest.fixture(scope="module")
def granted(module_lab):
    """For each kind and grant: the name of an agent, its directive and the caller's headers."""
    return {
        (kind, grant): (f"{kind}{n}", *make(module_lab, f"{kind}{n}", grant))
        for kind, make in KINDS.items()
        for n, grant in enumerate(GRANTS)
    }


@pytest.fixture(scope="module")
def agents(module_lab, granted):
    """An agent for each setting, all on one namespace that holds the victim's task."""
    ids = itertools.count()
    hub = module_lab.mock(Reply([]))
    hub.on("/v1/tasks", lambda _: Reply({"id": f"t{next(ids)}"}))
    hub.on("/v1/events", Reply(type="text/event-stream", chunks=[": hi\n\n", Gate()]))
    jwt = ISSUER.block(module_lab, RULES)
    settings = SETTINGS | {name: text for name, text, _ in granted.values()}
    nginx = module_lab.nginx(
        f"""
        a2a_namespace shared;
        a2a_cors {PREFLIGHT["Origin"]};
        a2a_default_skill hello;
        a2a_skill talk {{ prompt hi; model p/m; }}
        a2a_mcp on;
        a2a_conductor {hub.url} token=hub-token;
        a2a_card {{ extended on; }}
        {SKILL}
        a2a_skill private {{ pass /service; }}
        """
        + "".join(
            f"location /{name}/ {{ a2a on; {text.replace(JWT, jwt)} }}\n"
            for name, text in settings.items()
        ),
        f"""a2a_provider p {{
            url {module_lab.mock(chat("hi")).url}/v1; model m input=1 output=1; model other;
        }}""",
    )
    assert nginx.rpc(
        "message/send", LEGACY | {"skill": "talk"}, path="/keys", key="k-victim"
    ).result
    params = {"message": MESSAGE | {"contextId": CONTEXT}, "metadata": {"skill": "private"}}
    task = nginx.rpc("SendMessage", params, path="/keys", key="k-victim").result["task"]
    assert task["status"]["state"] == "TASK_STATE_COMPLETED"
    return nginx, task["id"]


def outcome(reply, proof, headers):
    if reply.status == 401 or (reply.status == 403 and "WWW-Authenticate" in reply.headers):
        assert reply.headers["WWW-Authenticate"].startswith("Bearer")
        assert reply.status == 401 or "insufficient_scope" in reply.headers["WWW-Authenticate"]
    if reply.status in (401, 403, 429) or reply.status >= 500:
        return str(reply.status)
    return "ok" if proof in (str(reply.headers) if "Origin" in headers else reply.text) else "no"


def mismatches(agents, agent, headers, role, differences, has_issuer):
    nginx, task = agents
    routes = requests(task)
    for route, row in ROUTES.items():
        method, path, body, proof = routes[route]
        expected = dict(zip(ROLES.split(), row.split(), strict=True))[role]
        expected = "no" if "resource" in route and not has_issuer else expected
        expected = differences.get(route, expected)
        sent = headers | (PREFLIGHT if route == "preflight" else {})
        reply = nginx.request(method, f"/{agent}{path}", body, headers=sent)
        if outcome(reply, proof, sent) not in (
            ("401", "403") if expected == "out" else (expected,)
        ):
            yield f"{agent}, {route}: expected {expected}, got {reply!r:.200}"


@pytest.mark.parametrize("credential", CREDENTIALS)
def test_every_route_under_every_setting(agents, credential):
    roles, headers = CREDENTIALS[credential]
    wrong = []

    for (setting, text), role in zip(SETTINGS.items(), roles.split(), strict=True):
        # An agent that knows callers shows its extended card to no stranger.
        has_key = "keys" in setting and headers.get("Authorization") == "Bearer k-invoke"
        stranger = role in "co" and not setting.startswith("nothing") and not has_key
        hidden = {route: "401" for route in ROUTES if stranger and "extended card" in route}
        wrong += mismatches(agents, setting, headers, role, hidden, JWT in text)

    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("grant", GRANTS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_route_under_every_grant(agents, granted, kind, grant):
    agent, _, headers = granted[kind, grant]
    if "rate" in grant:
        assert send(agents[0], f"/{agent}", headers=headers).status == 200

    wrong = list(mismatches(agents, agent, headers, *GRANTS[grant], kind == "token"))
    assert not wrong, "\n".join(wrong)


def send(client, path, **options):
    return client.rpc("SendMessage", {"message": MESSAGE}, path=path, **options)


def sees(client, path, task, **options):
    reply = client.get(f"{path}/tasks/{task}", **options)
    assert reply.status in (200, 404), reply
    return reply.status == 200


def test_a_key_in_the_url_is_no_key(agents):
    nginx, _ = agents
    reply = send(nginx, "/keys?access_token=k-manage&key=k-manage&api_key=k-manage")
    assert (reply.status, reply.error["code"]) == (401, -32600)
    assert reply.headers["WWW-Authenticate"].startswith("Bearer")


def test_an_mcp_token_of_ones_own_making_reaches_only_ones_own_task(agents):
    nginx, task = agents

    def outcome(name):
        """A token's check is a plain digest, which anyone can compute."""
        parts = [text.encode() for text in (f"{task}.0", f"key:{name}", "hello")]
        digest = hashlib.sha256(b"".join(len(p).to_bytes(4, "big") + p for p in parts))
        arguments = {"message": "hi", "a2a_reply_to": f"{task}.0.{digest.hexdigest()[:16]}"}
        call = CALL | {"arguments": arguments}
        reply = nginx.rpc("tools/call", call, path="/keys/mcp", key=OWNERS[name])
        return reply.result["content"][0]["text"]

    assert outcome("victim") == "done"
    assert {outcome(name) for name in ("ian", "rita", "mona")} == {f"Task not found: {task}"}


def test_kinds_of_owner_never_meet(agents):
    nginx, _ = agents
    digest = hashlib.sha256(b"ian").hexdigest()
    callers = [
        ("/keys", auth("Bearer k-invoke")),
        ("/identity", {"X-User": "ian"}),
        ("/identity", {"X-User": "key:ian"}),
        ("/identity", {"X-User": f"bearer:{digest[:32]}"}),
        ("/jwt", token("staff", sub="ian")),
        ("/identity", {"X-User": ISSUER.owner("ian")}),
        ("/nothing", auth("Bearer ian")),
        ("/nothing", auth("Bearer ian2")),
        ("/nothing", {}),
    ]
    for owner in callers:
        task = send(nginx, owner[0], headers=owner[1]).result["task"]["id"]
        assert [c for c in callers if sees(nginx, c[0], task, headers=c[1])] == [owner]


@pytest.mark.parametrize(
    "headers, listed",
    [
        ({}, True),
        ({"X-Forwarded-For": "127.0.0.1"}, False),
        ({"X-Forwarded-Proto": "https"}, False),
        ({"X-Real-IP": "127.0.0.1"}, False),
        ({"Forwarded": "for=127.0.0.1"}, False),
        ({"Via": "1.1 proxy"}, False),
    ],
)
def test_only_the_local_user_lists_tasks_that_have_no_owner(agents, headers, listed):
    nginx, _ = agents
    task = send(nginx, "/nothing").result["task"]["id"]
    assert sees(nginx, "/nothing", task, headers=headers)
    assert (task in nginx.get("/nothing/tasks", headers=headers).text) == listed
    assert nginx.get("/nothing/api/tasks", headers=headers).status == (200 if listed else 401)


def test_a_remote_peer_is_not_the_local_user(lab):
    nginx = lab.nginx("a2a on; set_real_ip_from 127.0.0.1; real_ip_header X-Peer;")
    for peer, status in [
        ("127.9.9.9", 200),
        ("::1", 200),
        ("::ffff:127.0.0.1", 200),
        ("10.0.0.1", 401),
        ("::ffff:10.0.0.1", 401),
        ("2001:db8::1", 401),
    ]:
        assert nginx.get("/api/a2a/tasks", headers={"X-Peer": peer}).status == status, peer


@pytest.mark.parametrize(
    "headers, allowed",
    [
        ({"Origin": "http://agent.localhost"}, True),
        ({"Origin": "https://AGENT.localhost"}, True),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://public.example"}, True),
        ({"Sec-Fetch-Site": "cross-site"}, False),
        ({"Sec-Fetch-Site": "same-site", "Origin": "http://blog.agent.localhost"}, False),
        ({"Origin": "http://evil.example"}, False),
        ({"Origin": "http://agent.localhost.evil.example"}, False),
        ({"Origin": "http://agent.localhost:8080"}, False),
        ({"Origin": "null"}, False),
        ({"Origin": ""}, False),
    ],
)
def test_another_site_cannot_lean_on_the_browser(agents, headers, allowed):
    nginx, task = agents
    page = headers | {"Host": "agent.localhost"}
    person = page | user("manage")
    cancel = f"/api/tasks/{task}/cancel"

    assert send(nginx, "/mixed", headers=person).status == (200 if allowed else 403)
    assert nginx.post(f"/mixed{cancel}", headers=person).status == (400 if allowed else 403)
    assert nginx.post(f"/nothing{cancel}", headers=page).status == (404 if allowed else 401)

    # No browser adds a key by itself, and a link to a page changes nothing.
    assert send(nginx, "/mixed", headers=person, key="k-invoke").status == 200
    assert nginx.get("/mixed/api/tasks", headers=person).status == 200


def test_an_identity_has_a_longest_name(agents):
    nginx, _ = agents
    assert "task" in send(nginx, "/identity", headers={"X-User": "u" * 240}).result
    assert send(nginx, "/identity", headers={"X-User": "u" * 241}).status == 403


def test_keys_in_every_form(lab):
    digest = hashlib.sha256(b"hashed").hexdigest()
    many = "".join(f"a2a_key user{n} secret-{n};\r\n" for n in range(10_000))
    included = lab.file("many.conf", "\ufeff" + many)
    saved = lab.file("cat.key", "\ufefffrom-notepad \r\n")
    nginx = lab.nginx(f"""
        a2a on;
        {SKILL}
        add_header X-Caller $a2a_caller;
        a2a_key ann old;
        a2a_key ann new;
        a2a_key bob sha256:{digest.upper()};
        a2a_key cat file:{saved};
        include {included};
    """)
    for key, name in [
        ("hashed", "bob"),
        ("from-notepad", "cat"),
        *((f"secret-{n}", f"user{n}") for n in range(0, 10_000, 101)),
    ]:
        assert nginx.get("/a2a/tasks", key=key).headers["X-Caller"] == name

    for key in (digest, f"sha256:{digest}", "secret-10000", "OLD", "ann"):
        assert nginx.get("/a2a/tasks", key=key).status == 401

    task = send(nginx, "/a2a", key="old").result["task"]["id"]
    assert sees(nginx, "/a2a", task, key="new")
    assert not sees(nginx, "/a2a", task, key="hashed")


def test_identities_that_nginx_establishes(lab):
    def login(request):
        if request.headers["Cookie"] != "session=1":
            return Reply(status=401)
        return Reply(headers={"X-User": "sue", "X-Scope": "read"})

    nginx = lab.nginx(
        f"""
        ssl_client_certificate {lab.ca.path};
        ssl_verify_client optional;
        a2a_namespace shared;
        {SKILL}
        add_header X-Caller $a2a_caller always;

        location /sso {{
            a2a on;
            auth_request /login;
            auth_request_set $user $upstream_http_x_user;
            auth_request_set $scope $upstream_http_x_scope;
            a2a_identity $user scope=$scope;
        }}
        location = /login {{
            internal;
            proxy_pass {lab.mock(login).url};
            proxy_pass_request_body off;
            proxy_set_header Content-Length "";
        }}
        location /basic {{
            a2a on;
            auth_basic agent;
            auth_basic_user_file {lab.file("passwords", "bea:{PLAIN}right")};
            a2a_identity $remote_user;
            a2a_management /admin;
        }}
        location /certificate {{
            a2a on;
            a2a_identity $verified scope=manage;
        }}
        """,
        http="map $ssl_client_verify $verified { SUCCESS $ssl_client_s_dn; }",
        tls=True,
    )

    def basic(password):
        return auth("Basic " + base64.b64encode(b"bea:" + password).decode())

    reply = send(nginx, "/basic", headers=basic(b"right"))
    task = reply.result["task"]["id"]
    assert reply.headers["X-Caller"] == "bea"
    assert send(nginx, "/basic", headers=basic(b"wrong")).status == 401
    assert nginx.get("/admin/status", headers=basic(b"wrong")).status == 401
    assert nginx.get("/admin/tasks", headers=basic(b"right")).status == 403

    assert sees(nginx, "/sso", task, headers={"Cookie": "session=1"})
    assert send(nginx, "/sso", headers={"Cookie": "session=1"}).status == 403
    assert send(nginx, "/sso", headers={"Cookie": "session=2", "X-User": "sue"}).status == 401

    context = lab.ca.client_context()
    context.load_cert_chain(*lab.ca.issue("carl"))
    reply = Client(nginx.port, tls=context).get(f"/certificate/api/tasks/{task}")
    assert (reply.status, reply.headers["X-Caller"]) == (200, "CN=carl")
    assert nginx.get(f"/certificate/api/tasks/{task}").status == 401
