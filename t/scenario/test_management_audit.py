"""Finding and reading what a caller did. Api checks each reply against docs/openapi.yaml."""

import json
import socket
import uuid
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest

import operated
from dialects import Rpc10, message, read_until
from harness import Gate, Reply, chat, wait_for
from harness.skills import V1, params, rpc, send, state
from harness.util import TIMEOUT
from operated import KEYS, Api, providers, status_reply
from remote_agent import RemoteAgent
from store_probe import Rig, op
from tokens import Issuer

LISTS = ("/tasks", "/tasks/history")
ALICE = "alice-secret"


def service(request):
    """Fails, asks or echoes, as the message says."""
    text = request.body.decode()
    if text in ("fail", "ask"):
        return status_reply("FAILED" if text == "fail" else "INPUT_REQUIRED", "Which day?")
    return Reply(text)


@pytest.fixture(scope="module")
def site(module_lab, store):
    mock = module_lab.mock()
    mock.on("/echo", service)
    log = module_lab.dir / f"audit-{uuid.uuid4()}.log"
    skills = "".join(
        f"a2a_skill {name} {{ pass {mock.url}/echo; body text; }}" for name in ("echo", "twin")
    )

    with socket.socket(type=socket.SOCK_DGRAM) as syslog:
        syslog.bind(("127.0.0.1", 0))
        syslog.settimeout(TIMEOUT)
        nginx = module_lab.nginx(
            f"""
            a2a on; a2a_namespace main; {KEYS} {skills} a2a_log {log} content;
            a2a_key thrifty thrifty-secret budget=2.5/month rate=60/m models=acme/small skills=echo;
            location /open {{
                a2a on; a2a_namespace main; a2a_require_key off; a2a_require_login off;
            }}
            location /syslog {{
                a2a on; a2a_namespace syslog;
                a2a_log syslog:server=127.0.0.1:{syslog.getsockname()[1]} content;
            }}
            """,
            http=providers(mock),
            store=store,
            workers=2,
        )
        yield SimpleNamespace(nginx=nginx, mock=mock, api=Api(nginx), log=log, syslog=syslog)


def walk(api, route, **query):
    """The ids on all pages, each of which must have the same total."""
    ids, totals = [], set()
    while True:
        page = api.nginx.get(f"{api.base}{route}?{urlencode(query)}", key=api.key).json
        ids += [task["id"] for task in page["tasks"]]
        totals.add(page["total"])
        if "nextCursor" not in page:
            assert totals == {len(ids)}
            return ids
        query["cursor"] = page["nextCursor"]


def newest_first(items):
    return [t["id"] for t in sorted(items, key=lambda t: (t["createdAt"], t["id"]), reverse=True)]


def logged(site, task):
    def look():
        # splitlines() also breaks at U+2028 and the like.
        return [json.loads(line) for line in site.log.read_text().splitlines() if task in line]

    [line] = wait_for(look, "the task's line")
    return line


def test_every_combination_of_filters(site):
    contexts = ["a b+c/é&", "other"]
    sent = [
        send(site.nginx, skill, text, key=f"{name}-secret", contextId=context)
        for text in ("ask", "fail", "hi")
        for name in ("alice", "bob")
        for skill in ("echo", "twin")
        for context in contexts
    ]
    # The oldest task is the last to be updated.
    send(site.nginx, "echo", "now", key=ALICE, taskId=sent[0]["id"])

    items = site.api.get("/tasks/history")["tasks"]
    start, end = items[-5]["createdAt"], items[4]["createdAt"]
    filters = [
        ("owner", "key:alice", lambda t: t["owner"] == "key:alice"),
        ("contextId", contexts[0], lambda t: t["contextId"] == contexts[0]),
        ("skill", "echo", lambda t: t["skill"] == "echo"),
        ("state", "completed", lambda t: t["state"] == "completed"),
        ("from", start, lambda t: t["createdAt"] >= start),
        ("to", end, lambda t: t["createdAt"] <= end),
    ]
    for mask in range(64):
        chosen = [f for n, f in enumerate(filters) if mask >> n & 1]
        query = {name: value for name, value, _ in chosen}
        expected = newest_first(t for t in items if all(fits(t) for *_, fits in chosen))
        assert expected
        for route in LISTS:
            assert walk(site.api, route, limit=5, **query) == expected, query

    in_other = newest_first(t for t in items if t["contextId"] == "other")
    for route in LISTS:
        assert site.api.ids(f"{route}?contextId=other&offset=3&limit=4") == in_other[3:7]
        assert site.api.ids(f"{route}?contextId=other&offset=99") == []
        assert site.api.ids(f"{route}?owner=key:ali") == []
        assert site.api.ids(f"{route}?contextId=othe") == []

        # The filters widen nobody's view.
        bob = Api(site.nginx, "/open/api", "bob-secret")
        assert bob.ids(f"{route}?owner=key:alice") == []
        assert bob.ids(f"{route}?owner=key:alice&contextId=other") == []
        assert walk(bob, route, contextId="other") == walk(
            site.api, route, contextId="other", owner="key:bob"
        )

    assert site.api.ids(f"/tasks?status=failed&since={start}") == site.api.ids(
        f"/tasks?state=failed&from={start}"
    )


def test_a_large_context_is_paged_in_order_under_traffic(site):
    def add(text="hi", skill="echo"):
        return send(site.nginx, skill, text, key=ALICE, contextId="large")["id"]

    late, waiting = add("ask"), add("ask")
    sent = [late, waiting, add(skill="twin")] + [add() for _ in range(300)]
    send(site.nginx, "echo", "now", key=ALICE, taskId=late)

    items = site.nginx.get("/api/a2a/tasks/history?limit=303", key="ops-secret").json["tasks"]
    expected = newest_first(items)
    assert set(expected) == set(sent)
    assert walk(site.api, "/tasks/history", contextId="large", limit=40) == expected
    assert walk(site.api, "/tasks", contextId="large", skill="twin") == [sent[2]]

    for query in ("contextId=large", "owner=key:alice"):
        first = site.api.get(f"/tasks?{query}&limit=2")
        newer = add()
        assert site.api.ids(f"/tasks?{query}&limit=2&cursor={first['nextCursor']}") == expected[2:4]
        expected.insert(0, newer)


def test_a_parameter_is_never_ignored(site):
    for target, problem in (
        ("/tasks?ownr=key:alice", 'unknown parameter "ownr"; this route takes only these: owner '),
        ("/tasks/history?limit=1&context", 'unknown parameter "context"'),
        ("/usage?group=owner", 'unknown parameter "group"'),
        ("/whoami?x=1", "this route takes none"),
        ("/traffic?owner=key:alice", "this route takes none"),
        ("/tasks?state=failed&STATE=working", "STATE must be given only once"),
        ("/tasks?from=yesterday", "from must be a date or a time"),
        ("/tasks?owner=jwt:https://login.example", "with the # written as %23"),
        ("/tasks?cursor=2", "cursor must be the nextCursor"),
        (f"/tasks?cursor=2.{uuid.uuid4()}&offset=1", "cursor must be given without an offset"),
    ):
        assert problem in site.api.get(target, 400)["error"]["message"], target

    # What OmniRoute's dashboard and command line send, and what probes may add.
    task = send(site.nginx, "echo", key=ALICE)["id"]
    for target in (
        "/tasks?limit=20&offset=0&skill=echo&state=completed&",
        "/tasks/history?from=2026-01-01T00%3A00%3A00.000Z&to=2026-01-02T00%3A00%3A00.000Z&limit=500",
        f"/tasks/{task}?include=messages,artifacts",
        "/status?probe=1",
    ):
        site.api.get(target)


def test_whoami(site):
    assert site.api.using("thrifty-secret").get("/whoami") == {
        "owner": "key:thrifty",
        "name": "thrifty",
        "kind": "key",
        "scope": "invoke",
        "management": False,
        "expiresAt": None,
        "limits": {
            "budget": {"amount": 2.5, "period": "month"},
            "rate": {"sends": 60, "periodSeconds": 60},
            "models": ["acme/small"],
            "skills": ["echo"],
        },
    }
    for base, key, kind, scope in (
        ("/api/a2a", "ops-secret", "key", "manage"),
        ("/api/a2a", "viewer-secret", "key", "read"),
        ("/open/api", "made-up", "bearer", "invoke"),
        ("/open/api", None, "none", "invoke"),
    ):
        me = Api(site.nginx, base, key).get("/whoami")
        assert (me["kind"], me["scope"], me["management"]) == (kind, scope, True)
        assert set(me["limits"].values()) == {None} and (me["owner"] is None) == (key is None)


def test_a_tokens_owner_is_found_as_a_form_or_a_person_writes_it(lab):
    issuer, mock = Issuer(), lab.mock()
    nginx = lab.nginx(f"a2a on; {KEYS} {issuer.block(lab)}", http=providers(mock))
    api = Api(nginx)

    for name, typed in (("Ann Lee", "Ann%20Lee"), ("ann+x@example.com", "ann+x@example.com")):
        token, owner = issuer.token(sub=name, exp=4102444800), issuer.owner(name)
        task = operated.send(nginx, token)

        me = api.using(token).get("/whoami")
        assert (me["owner"], me["kind"]) == (owner, "jwt")
        assert me["expiresAt"] == "2100-01-01T00:00:00.000Z"
        for query in (urlencode({"owner": owner}), f"owner=jwt:{issuer.url}%23{typed}"):
            assert api.ids(f"/tasks?{query}") == [task]
            [row] = wait_for(lambda query=query: api.get(f"/usage?by=owner&{query}")["usage"])
            assert row["owner"] == owner


def test_more_owners_than_a_page_holds(lab):
    redis, day, count = lab.redis(), 20_000, 20_500
    with Rig(lab, redis, namespaces=["default"], workers=1) as rig:
        row = {"day": day, "requests": 1}
        charges = [op("charge", usage=row | {"owner": f"key:{n}"}) for n in range(count)]
        (worker,) = rig.workers()

        # Until a poll has searched Redis, a ledger may have owners that are on no list.
        worker.run(charges[:1])
        assert worker.usage(filter={}, by_owner=True).partial
        worker.poll()

        for at in range(1, count, 500):
            worker.run(charges[at : at + 500])

    nginx = lab.nginx(f"a2a on; {KEYS}", store=redis)
    target = "/api/a2a/usage?by=owner&from=2024-10-01&to=2024-10-31"
    first = nginx.get(target, key="ops-secret").json
    assert first["truncated"]
    last = nginx.get(f"{target}&cursor={first['nextCursor']}", key="ops-secret").json
    assert not last["truncated"]

    owners = [row["owner"] for row in first["usage"] + last["usage"]]
    assert "nextCursor" not in last and len(owners) == len(set(owners)) == count


@pytest.mark.parametrize(("key", "by"), [(ALICE, "caller"), ("ops-secret", "key:ops")])
def test_a_task_shows_its_conversation_and_who_canceled_it(site, key, by):
    task = send(site.nginx, "echo", "ask", key=ALICE)["id"]
    send(site.nginx, "echo", "ask", key=ALICE, taskId=task)
    assert "canceledBy" not in site.api.get(f"/tasks/{task}")

    Api(site.nginx, "/open/api", key).post(f"/tasks/{task}/cancel")

    ending = "Cancelled by client" if by == "caller" else "Cancelled by an operator"
    turn = [("user", None, "ask"), ("agent", "input-required", "Which day?")]
    story = [*turn, *turn, ("agent", "cancelled", ending)]
    reply = site.api.get(f"/tasks/{task}")
    assert reply["canceledBy"] == by
    assert story == [
        (said["role"], said.get("state"), said["message"]["parts"][0]["text"])
        for said in reply["conversation"]
    ]
    own = Api(site.nginx, "/open/api", ALICE).get(f"/tasks/{task}")
    assert own["canceledBy"] == ("caller" if by == "caller" else "operator")

    line = logged(site, task)
    assert (line["canceledBy"], line["answer"], line["truncated"]) == (by, "", False)
    assert line["messages"] == [{"role": role, "text": text} for role, _, text in story]


def test_a_reader_follows_a_running_task_and_its_canceled_call_has_a_provider(site):
    gate = Gate()
    site.mock.queue(chat("Thinking", gate, " more", Gate(), "never"))
    stream = site.nginx.rpc_stream("message/stream", operated.prompt(), key=ALICE)
    task = stream.next().json["params"]["task"]["id"]
    gate.wait_reached()

    live = site.nginx.rpc_stream("SubscribeToTask", {"id": task}, key="viewer-secret", headers=V1)
    assert live.next().json["result"]["task"]["id"] == task
    gate.open()
    while " more" not in json.dumps(live.next().json):
        pass
    site.api.post(f"/tasks/{task}/cancel")

    assert state(list(live)[-1].json["result"]["statusUpdate"]) == "canceled"
    line = logged(site, task)
    assert (line["provider"], line["canceledBy"]) == ("acme", "key:ops")
    assert line["answer"] == "Thinking more"
    metadata = wait_for(
        lambda: site.api.get(f"/tasks/{task}")["task"].get("skillMetadata"), "the call's account"
    )
    assert [(e["provider"], e["outcome"]) for e in metadata["resilience_trace"]] == [
        ("acme", "canceled")
    ]


def test_who_canceled_is_kept_if_the_remotes_end_is_stored_first(lab, store):
    remote = RemoteAgent(lab, Rpc10, True)
    remote.behaviour = lambda turn: turn.chunk("begun")
    nginx = lab.nginx(f"a2a on; {KEYS} a2a_pass {remote.url};", store=store)
    stream = Rpc10(nginx, ALICE).stream(message("work"))
    task = read_until(stream, "begun")[0]["task"]["id"]

    Api(nginx).post(f"/tasks/{task}/cancel")

    reply = Api(nginx).get(f"/tasks/{task}")
    assert (reply["task"]["state"], reply["canceledBy"]) == ("cancelled", "key:ops")


def test_logged_content_stays_text_on_one_line(site):
    text = 'a"}\n{"owner":"key:ops"}\r\x00\x1b[2J\u2028\u0085%s \\ שלום'
    line = logged(site, send(site.nginx, "echo", text, key=ALICE, contextId="c\u2028")["id"])
    assert (line["owner"], line["answer"], line["truncated"]) == ("key:alice", text, False)
    assert line["messages"] == [{"role": "user", "text": text}]

    image = {"raw": "c2VjcmV0", "filename": "a.png", "mediaType": "image/png"}
    parts = [{"text": "Look"}, {"data": {"n": 1}}, image]
    model = {"model": "acme/small"}
    line = logged(site, send(site.nginx, "smart-routing", parts, key=ALICE, metadata=model)["id"])
    files = [{"filename": "a.png", "mediaType": "image/png"}]
    assert line["messages"][0] == {"role": "user", "text": 'Look\n{"n":1}', "files": files}
    assert ALICE not in site.log.read_text()


def test_long_content_is_cut_fairly(site):
    text = 'é"' * 100_000
    line = logged(site, send(site.nginx, "echo", text, key=ALICE)["id"])
    assert line["truncated"] and line["answer"] == line["messages"][0]["text"]
    assert text.startswith(line["answer"]) and 40_000 < len(line["answer"]) < 66_000

    def datagram():
        data = site.syslog.recv(65536)
        assert len(data) <= 8096 and b"\n" not in data
        return json.loads(data[data.index(b"{") :])

    rpc(site.nginx, "SendMessage", params("echo", "a\nb" + text), key=ALICE, path="/syslog")
    line = datagram()
    assert line["truncated"] and line["answer"].startswith("a\nb" + text[:1000])

    long_chat = operated.prompt()
    long_chat["messages"] = [{"role": "user", "content": f"{n} {text[:300]}"} for n in range(200)]
    site.nginx.rpc("message/send", long_chat, key=ALICE, path="/syslog")
    line = datagram()
    assert line["truncated"] and line["answer"] == "Four."
    assert line["messages"][-1]["text"].startswith("199 é")
