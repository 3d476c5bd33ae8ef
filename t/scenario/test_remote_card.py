"""A remote agent's card: how it is fetched, where it sends calls, and what ours takes from it."""

import itertools
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from dialects import DIALECTS, Rpc10, items, message, refusal, state, status, text
from harness import Gate, Reply, free_port, wait_for

CARD = "/.well-known/agent-card.json"
OLD_CARD = "/.well-known/agent.json"
V1 = {"A2A-Version": "1.0"}
SKILL = {"id": "price", "name": "Price", "description": "Prices goods", "tags": ["money"]}
PAY = "https://pay.example/v1"
TRACE = "https://trace.example/v1"


def interface(url="http://localhost:1/", binding="JSONRPC", version="1.0", **more):
    return {"url": url, "protocolBinding": binding, "protocolVersion": version, **more}


def card(*interfaces, **members):
    """The card of an agent that does not stream."""
    return {"name": "Shop", "supportedInterfaces": list(interfaces or [interface()])} | members


class Remote:
    """Serves one card under any prefix, and answers a 1.0 JSON-RPC send with a task."""

    def __init__(self, lab, shown=None, path=CARD, **options):
        self.card = card() if shown is None else shown
        self.path = path
        self.state = "COMPLETED"
        self.mock = lab.mock(self.answer, **options)
        self.url = self.mock.url

    def answer(self, request):
        if request.method == "GET":
            if not request.path.endswith(self.path):
                return Reply("no", 404)
            return self.card if isinstance(self.card, Reply) else Reply(self.card)
        if request.json.get("method") != "SendMessage":
            return Reply("no", 400)
        task = {"id": "t", "contextId": "c", "status": {"state": f"TASK_STATE_{self.state}"}}
        task["artifacts"] = [{"artifactId": "a", "parts": [{"text": "done"}]}]
        asked = request.headers.get("A2A-Extensions", "")
        return Reply(
            {"jsonrpc": "2.0", "id": request.json["id"], "result": {"task": task}},
            headers={"A2A-Extensions": PAY if PAY in asked else None},
        )

    def seen(self, method):
        return [request for request in self.mock.requests if request.method == method]


def front(lab, target, more="", **options):
    return lab.nginx(f"a2a on; a2a_require_key off; a2a_pass {target}; {more}", **options)


def send(nginx, **params):
    return Rpc10(nginx).send(message("a"), **params)["task"]


def failure(task):
    assert state(task) == "FAILED"
    return text(task["status"]["message"])


def skill_ids(nginx, path=""):
    return [skill["id"] for skill in nginx.get(path + CARD).json["skills"]]


def each_as_a_skill(lab, cases):
    """One nginx with a skill for each pair of a card and a target, in which @ is the remote."""
    remotes, lines = [], "a2a on; a2a_require_key off;"
    for n, (shown, target) in enumerate(cases):
        remotes.append(remote := Remote(lab))
        if not isinstance(shown, Reply):
            shown = json.loads(json.dumps(shown).replace("@", remote.url))
        remote.card = shown
        if target.startswith("/"):
            target = f"/local{n}{target}"
            lines += f"location /local{n}/ {{ internal; proxy_pass {remote.url}/; }}"
        lines += f'a2a_skill s{n} {{ agent "{target.replace("@", remote.url)}"; }}\n'
    nginx = lab.nginx(lines)
    with ThreadPoolExecutor(len(cases)) as pool:
        tasks = pool.map(lambda n: send(nginx, metadata={"skill": f"s{n}"}), range(len(cases)))
        return list(zip(remotes, tasks, strict=True))


# TARGET, the card's URL, and what the remote is asked for: its card, and then the send.
PATHS = [
    ("@", "http://localhost:8000", CARD, "/"),
    ("@/", "https://0.0.0.0:1/a2a/rpc#x", CARD, "/a2a/rpc"),
    ("@", " localhost:9/rpc ", CARD, "/rpc"),
    ("@", "http://:None/é?v=1", CARD, "/%C3%A9?v=1"),
    ("@", "", CARD, "/"),
    ("@/team/shop", "http://localhost/", f"/team/shop{CARD}", "/team/shop/"),
    ("@/team/shop/", "/rpc", f"/team/shop{CARD}", "/team/shop/rpc"),
    ("@/team/shop", "http://localhost/shop/rpc", f"/team/shop{CARD}", "/team/shop/rpc"),
    ("@/team/shop/", "http://localhost/team/shop", f"/team/shop{CARD}", "/team/shop"),
    ("@/shop", "http://localhost/shopping", f"/shop{CARD}", "/shop/shopping"),
    ("@/shop", "@/rpc", f"/shop{CARD}", "/rpc"),
    ("@/shop?code=1", "http://localhost/?code=2", f"/shop{CARD}?code=1", "/shop/?code=1"),
    (f"@/shop{CARD}", "http://localhost/rpc", f"/shop{CARD}", "/shop/rpc"),
    (f"@{CARD}/", "http://localhost", CARD, "/"),
    ("@/r/arn%3Aa%2Fb", "http://h/r/arn%3Aa%2Fb/", f"/r/arn%3Aa%2Fb{CARD}", "/r/arn%3Aa%2Fb/"),
    ("/", "http://localhost:9000", CARD, "/"),
    ("/", "@/a2a", CARD, "/a2a"),
    ("/shop", "http://localhost/shop", f"/shop{CARD}", "/shop"),
    (CARD, "http://localhost/rpc", CARD, "/rpc"),
]


def test_calls_go_to_the_target_whatever_the_card_names(lab):
    results = each_as_a_skill(lab, [(card(interface(url)), target) for target, url, *_ in PATHS])
    for (remote, task), row in zip(results, PATHS, strict=True):
        sends = [each for each in remote.seen("POST") if each.json["method"] == "SendMessage"]
        targets = (remote.seen("GET")[0].target, *(each.target for each in sends))
        assert (targets, state(task)) == (row[2:], "COMPLETED"), row


def test_the_best_interface_is_called(lab):
    grpc, rest = interface("h:1", "GRPC"), interface("/rest", "HTTP+JSON", tenant="")
    old = {"url": "/old", "protocolVersion": "0.3.0"}
    old_rest = old | {"preferredTransport": "HTTP+JSON"}
    also = {"additionalInterfaces": [{"url": "/also", "transport": "JSONRPC"}]}
    cases = [
        (card(grpc, rest, interface()), "/rest/message:send", None),
        (card(interface("/old", version="0.3"), interface(version="1.0.1")), "/", "SendMessage"),
        (
            card(interface(version="2.0"), interface("/later", version="1.1")),
            "/later",
            "SendMessage",
        ),
        (card(interface(version="1.1")) | old, "/old", "message/send"),
        (
            {"supported_interfaces": [{"url": "/", "protocol_binding": "jsonrpc"}]},
            "/",
            "SendMessage",
        ),
        ({"url": "/old", "protocolVersion": "0.2.5"}, "/old", "message/send"),
        (old_rest, "/old/v1/message:send", None),
        (old_rest | also, "/also", "message/send"),
        (old | {"preferredTransport": "GRPC"} | also, "/also", "message/send"),
    ]
    results = each_as_a_skill(lab, [(shown, "@") for shown, *_ in cases])
    for (remote, _), (shown, *expected) in zip(results, cases, strict=True):
        [request] = remote.seen("POST")
        assert [request.path, request.json.get("method")] == expected, shown


def test_a_card_that_cannot_be_used_fails_the_task_with_the_cause(lab):
    unsafe = ["/a b", "/a\r\nX: y", "/a%0d%0aX", "/../api", "/a/%2e%2E", "/a/..%2fb", "/..;/b"]
    unsafe += ["/%252e%252e/b", "/a\\b", "/a%00", "/a%3Fb"]
    cases = [
        (Reply("<html>", type="text/html"), "its card is not JSON"),
        ({"detail": "Welcome"}, "its card is not an agent card"),
        ([1], "its card is not an agent card"),
        (card(interface("h:1", "GRPC")), "its card offers only gRPC"),
        (card(interface(version="2.0")), "neither JSONRPC nor HTTP+JSON in A2A 0.3 or 1.0"),
        (Reply("", 401), "HTTP 401: it needs a key"),
        (Reply("", 404), "HTTP 404: the target must be the URL that has /.well-known/"),
        (Reply("", 301, {"Location": "/elsewhere"}), "HTTP 301: redirects are not followed"),
        (Reply("", 503), "HTTP 503"),
        (card(description="x" * 2**20), "too large"),
        *((card(interface(f"http://h{path}")), "not safe to call") for path in unsafe),
        *((card(interface("/", "HTTP+JSON", tenant=t)), "not safe") for t in ("..", "a/../../b")),
    ]
    results = each_as_a_skill(lab, [(shown, "/") for shown, _ in cases])
    for (remote, task), (_, cause) in zip(results, cases, strict=True):
        assert cause in failure(task) and not remote.seen("POST")


def test_a_card_cannot_lead_into_another_location(lab):
    remote = Remote(lab, card(interface("http://localhost/run.php")))
    locations = rf"""
        location /backend/ {{ proxy_pass {remote.url}/; }}
        location ~ \.php$ {{ proxy_pass {remote.url}; }}
    """
    assert "location" in failure(send(front(lab, "/backend/", locations)))
    assert not remote.seen("POST")


def test_a_card_may_have_a_location_of_its_own(lab):
    remote = Remote(lab, Reply("none", 404))
    locations = f"""
        location /backend/ {{ proxy_pass {remote.url}/; }}
        location = /backend{CARD} {{ return 200 '{json.dumps(card())}'; }}
    """
    assert state(send(front(lab, "/backend/", locations))) == "COMPLETED"


def test_a_remotes_skill_does_not_inherit_the_tasks_of_a_removed_one(lab):
    remote = Remote(lab, card(skills=[SKILL]))
    service = lab.mock(items(status("INPUT_REQUIRED", "Which?")))
    nginx = front(lab, remote.url, f"a2a_skill price {{ pass {service.url}; }}")
    task = send(nginx, metadata={"skill": "price"})["id"]

    nginx.reload(server=f"a2a on; a2a_pass {remote.url};")
    error = refusal(Rpc10(nginx).send, message("a", taskId=task))
    assert error.message == "Unknown skill: price" and not remote.seen("POST")


def test_the_older_name_is_tried_with_the_key(lab):
    remote = Remote(lab, path=OLD_CARD)
    assert state(send(front(lab, f"{remote.url} key=hush"))) == "COMPLETED"
    assert [(each.path, each.headers["Authorization"]) for each in remote.seen("GET")] == [
        (CARD, "Bearer hush"),
        (OLD_CARD, "Bearer hush"),
    ]


def test_all_who_wait_share_the_first_fetch(lab):
    gate = Gate()
    remote = Remote(lab, Reply(card(skills=[SKILL]), hold=gate))
    nginx = front(lab, remote.url)
    gate.wait_reached()

    early = nginx.get(CARD)
    assert early.headers["Cache-Control"] == "no-store" and "Last-Modified" not in early.headers
    assert [skill["id"] for skill in early.json["skills"]] == ["remote"]

    gone = nginx.connect()
    gone.sendall(f"GET {CARD} HTTP/1.0\r\n\r\n".encode())
    waiting = nginx.connect()
    waiting.sendall(f"GET /a2a/skills/price{CARD} HTTP/1.0\r\n\r\n".encode())
    gone.close()

    with ThreadPoolExecutor(5) as pool:
        sends = [pool.submit(send, nginx) for _ in range(5)]
        nginx.get("/api/a2a/status")
        gate.open()
        assert [state(each.result()) for each in sends] == ["COMPLETED"] * 5

    assert b'"name":"Price"' in waiting.makefile("rb").read()
    assert len(remote.seen("GET")) == 1


@pytest.mark.parametrize("number", [signal.SIGQUIT, signal.SIGTERM])
def test_a_fetch_does_not_keep_a_worker_from_leaving(lab, number):
    gate = Gate()
    remote = Remote(lab, Reply(card(), hold=gate))
    nginx = front(lab, remote.url)
    gate.wait_reached()
    nginx.stop(graceful=number == signal.SIGQUIT)
    assert "timed out" not in nginx.log()


def test_a_remote_that_comes_up_late(lab):
    port = free_port()
    nginx = front(lab, f"http://127.0.0.1:{port}")
    assert "its card could not be fetched" in failure(send(nginx))
    assert nginx.get(CARD).headers["Cache-Control"] == "no-store"
    assert nginx.get(f"/a2a/skills/price{CARD}").status == 503
    assert refusal(send, nginx, metadata={"skill": "price"}).status == 503
    assert nginx.log().count(f'{port}": its card could not be fetched') == 1

    # The status does not fetch, so this is the retry's own doing.
    Remote(lab, card(skills=[SKILL]), port=port)
    wait_for(lambda: nginx.get("/api/a2a/status").json["agent"]["name"] == "Shop", "the card")
    assert nginx.get(CARD).headers["Cache-Control"] == "public, max-age=60"
    assert state(send(nginx, metadata={"skill": "price"})) == "COMPLETED"
    assert nginx.get(f"/a2a/skills/nope{CARD}").status == 404


def test_a_change_is_noticed_and_a_failure_keeps_the_card(lab):
    remote = Remote(lab, card(skills=[SKILL]))
    nginx = front(lab, remote.url)
    assert nginx.get(f"/a2a/skills/price{CARD}").json["name"] == "Price"

    remote.card = Reply("<html>")
    wait_for(lambda: skill_ids(nginx) != ["price"] or "one is kept" in nginx.log(), "a fetch")
    assert skill_ids(nginx) == ["price"] and state(send(nginx)) == "COMPLETED"

    remote.card = card(interface("/new"), skills=[SKILL | {"name": "Cost"}, {"id": "ship"}])
    wait_for(lambda: skill_ids(nginx) == ["price", "ship"], "the new card")
    assert nginx.get(f"/a2a/skills/price{CARD}").json["name"] == "Cost"
    assert state(send(nginx)) == "COMPLETED" and remote.seen("POST")[-1].path == "/new"


def test_a_reply_that_suggests_a_change_has_the_card_fetched(lab):
    remote = Remote(lab, card(interface("/old")))
    nginx = front(lab, remote.url)
    assert state(send(nginx)) == "COMPLETED"
    remote.card = card(interface("/new"))
    remote.mock.on("/old", Reply("gone", 404))
    assert [state(send(nginx)), state(send(nginx))] == ["FAILED", "COMPLETED"]


EXTENSIONS = [
    {"uri": PAY, "description": "Pays", "required": True, "params": {"roles": ["shop"], "n": 1}},
    {"uri": TRACE},
]

FULL = card(
    interface("http://10.1.2.3/"),
    description="Sells goods",
    version="3.1",
    provider={"organization": "Acme", "url": "https://acme.example"},
    documentationUrl="https://acme.example/docs",
    iconUrl="http://10.1.2.3/icon.png",
    defaultInputModes=["text"],
    defaultOutputModes=["text/csv"],
    capabilities={
        "extensions": [*EXTENSIONS, {"uri": "a,b"}, {"uri": "é"}, 7],
        "extendedAgentCard": True,
    },
    securitySchemes={"theirs": {"apiKeySecurityScheme": {"name": "X-Key", "location": "header"}}},
    signatures=[{"protected": "theirs", "signature": "theirs"}],
    skills=[
        SKILL | {"examples": ["Bolts?"], "inputModes": ["image/png"], "outputModes": []},
        {"id": "a/b c", "name": "<b>x</b>", "description": "\u2028---\n# [y](z) `w`"},
        {"id": "own", "name": "Theirs"},
        {"id": "own/tasks"},
        {"id": "conductor"},
        {"id": "price", "name": "Again"},
        {"id": "line\nbreak"},
        {"name": "No id"},
        "nonsense",
    ],
)


@pytest.fixture(scope="module")
def site(module_lab):
    remote = Remote(module_lab, FULL)
    nginx = module_lab.nginx(
        f"""
        a2a_namespace site;
        a2a_require_key off;
        location = /service {{ return 200 "ours"; }}
        location /a2a {{
            a2a on;
            a2a_push on;
            a2a_pass {remote.url};
            a2a_skill own {{ pass /service; }}
        }}
        location /named {{
            a2a on;
            a2a_pass {remote.url};
            a2a_card {{ name Ours; description Mine; version 9; provider Us; extended on; }}
        }}
        location /one {{
            a2a on;
            a2a_builtin_skills off;
            a2a_skill own {{ pass /service; }}
            a2a_skill bare {{ agent {remote.url}; }}
            a2a_skill told {{ agent {remote.url}; description Mine; input_modes image/*; }}
        }}
        """
    )
    return nginx, remote


@pytest.mark.parametrize("name, headers", [(CARD, V1), (CARD, {}), (OLD_CARD, {})])
def test_our_card_has_the_remotes_content(site, name, headers):
    reply = site[0].get(f"/a2a{name}", headers=headers)
    ours = reply.json
    for member in "name description version provider documentationUrl".split():
        assert ours[member] == FULL[member]
    assert (ours["defaultInputModes"], ours["defaultOutputModes"]) == (["text"], ["text/csv"])
    assert ours["capabilities"] == {
        "streaming": True,
        "pushNotifications": True,
        "extensions": EXTENSIONS,
    }
    assert "theirs" not in reply.text.lower() and "10.1.2.3" not in reply.text

    skills = {skill["id"]: skill for skill in ours["skills"]}
    assert list(skills) == ["price", "a/b c", "own/tasks", "conductor", "own"]
    assert skills["price"] == FULL["skills"][0] | {"outputModes": ["text/csv"]}
    assert skills["conductor"] == dict.fromkeys(("id", "name", "description"), "conductor") | {
        "tags": ["conductor"],
        "inputModes": ["text"],
        "outputModes": ["text/csv"],
    }


def test_a2a_card_comes_first(site):
    ours = site[0].get("/named/extendedAgentCard").json
    assert (ours["name"], ours["description"], ours["version"]) == ("Ours", "Mine", "9")
    assert ours["provider"] == {"organization": "Us", "url": f"{site[0].url}/named"}
    assert "own" in skill_ids(site[0], "/named")


def test_an_agent_skill_is_one_skill(site):
    whole = site[0].get(f"/one{CARD}").json
    assert whole["name"] == "nginx A2A agent" and "extensions" not in whole["capabilities"]
    assert [(s["id"], s["description"], s["inputModes"]) for s in whole["skills"][1:]] == [
        ("bare", "Sells goods", ["text"]),
        ("told", "Mine", ["image/*"]),
    ]
    alone = site[0].get(f"/one/skills/bare{CARD}").json
    assert alone["capabilities"]["extensions"] == EXTENSIONS and "provider" not in alone
    assert refusal(send, site[0], metadata={"skill": "nope"}).code == -32602


def test_the_remotes_skills_do_not_take_the_place_of_ours(site):
    nginx, _ = site
    assert text(*send(nginx, metadata={"skill": "own"})["artifacts"]) == "ours"
    assert "extensions" not in nginx.get(f"/a2a/skills/own{CARD}").json["capabilities"]
    assert "tasks" in nginx.get("/a2a/skills/own/tasks").json
    assert 'leaves the skill "own"' in nginx.log()
    assert "not configured" in nginx.post("/a2a/api/tasks", {}).error


def test_a_remotes_skill_has_its_own_url(site):
    nginx, _ = site
    url = nginx.get(f"/a2a/skills/a%2Fb%20c{CARD}").json["url"]
    assert url == f"{nginx.url}/a2a/skills/a%2Fb%20c"

    # Its modes do not have data, but that is for the remote to judge.
    body = {"message": message({"data": {"a": 1}})}
    path = url.removeprefix(nginx.url) + "/message:send"
    task = nginx.post(path, body, headers={"A2A-Extensions": PAY}).json["task"]
    assert state(task) == "COMPLETED"
    assert task["id"] in nginx.get("/a2a/api/tasks?skill=price").text


def test_the_remotes_text_stays_text_in_its_page(site):
    page = site[0].get("/a2a/skills/a%2Fb%20c/SKILL.md").text
    head, body = page.split("\n---\n")
    assert head.splitlines()[1:] == ['name: "a/b c"', r'description: "\u2028---\n# [y](z) `w`"']
    assert r"# \<b\>x\</b\>" in body and r"--- # \[y\](z) \`w\`" in body
    assert '"parts":[{"text":"Hello"}]' in body and f"`A2A-Extensions`: {PAY}\n" in body


def test_the_skills_and_their_cards_are_capped(lab):
    extensions = [{"uri": PAY, "params": {"large": "x" * 300_000}}]
    skills = [{"id": f"s{n}"} for n in range(600)]
    remote = Remote(lab, card(skills=skills, capabilities={"extensions": extensions}))
    nginx = front(lab, remote.url)
    assert len(skill_ids(nginx)) == 512 and "only the first 512 skills" in nginx.log()

    # More than are kept, so the first is rendered again.
    for n in [*range(25), 0]:
        assert skill_ids(nginx, f"/a2a/skills/s{n}") == [f"s{n}"]


@pytest.mark.parametrize("filler", ["x", "\x01"])
def test_default_modes_do_not_swell_with_the_skills(lab, filler):
    modes = ["text/csv", *[filler * 128] * 31]
    skills = [{"id": f"s{n}"} for n in range(512)]
    remote = Remote(lab, card(skills=skills, defaultInputModes=modes, defaultOutputModes=modes))
    reply = front(lab, remote.url).get(CARD)
    assert len(reply.json["skills"]) == 512 and len(reply.text) < 1_200_000
    assert reply.json["skills"][-1]["inputModes"][0] == "text/csv"


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
@pytest.mark.parametrize("operation", ["send", "stream"])
def test_extensions_pass_both_ways_and_a_required_one_is_needed(site, dialect, operation):
    nginx, remote = site
    client = dialect(nginx)
    own, other = ("A2A-Extensions", "X-A2A-Extensions")[:: 1 if client.v1 else -1]

    # In 1.0, HTTP+JSON has a reason in place of the code.
    refused = (None if client.rest and client.v1 else -32008, 400 if client.rest else 200)
    if client.v1:
        reply = client.request(nginx.request, operation, {"message": message("a")})
        assert '"reason":"EXTENSION_SUPPORT_REQUIRED"' in reply.text

    before = len(remote.seen("POST"))
    for headers in {}, {own: f"{TRACE}, {PAY}x"}:
        error = refusal(
            lambda h: list(getattr(client, operation)(message("a"), headers=h)), headers
        )
        assert PAY in error.message and (error.code, error.status) == refused
    assert len(remote.seen("POST")) == before

    def ask(**ids):
        params = {"message": client.write_message(message("a", **ids))}
        params["configuration"] = client.blocking
        headers = {own: f" {TRACE} ,,", own.lower(): f"a b,é,{TRACE}", other: PAY}
        reply = client.request(nginx.stream, operation, params, headers=headers)
        assert (reply.headers.get_all(own), reply.headers[other]) == ([PAY], None)
        assert remote.seen("POST")[-1].headers["A2A-Extensions"] == f"{TRACE}, {PAY}"

    ask()

    remote.state = "INPUT_REQUIRED"
    try:
        task = send(nginx, headers={"A2A-Extensions": PAY})["id"]
    finally:
        remote.state = "COMPLETED"
    error = refusal(client.send, message("a", taskId=task))
    assert (error.code, error.status) == refused
    ask(taskId=task)


def test_extensions_in_omniroutes_dialect_and_their_limit(site):
    nginx, _ = site
    params = {"messages": [{"role": "user", "content": "a"}]}
    assert nginx.rpc("message/send", params).error["code"] == -32008
    reply = nginx.rpc("message/send", params, headers={"X-A2A-Extensions": PAY})
    assert reply.headers["X-A2A-Extensions"] == PAY

    many = ",".join(itertools.chain([PAY], (f"urn:{n}" for n in range(64))))
    for value in many, f"{PAY},{'x' * 4096}":
        error = refusal(send, nginx, headers={"A2A-Extensions": value})
        assert error.code == -32602 and "64 extensions, in 4096 bytes" in error.message
