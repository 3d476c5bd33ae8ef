"""The MCP client against a scripted server: lists, sessions, faults and questions."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest
from scripted_server import (
    LEGACY,
    MODERN,
    OBJECT,
    Agent,
    Scripted,
    answer,
    cause,
    decoded,
    error,
    event,
    said,
    stream,
    text,
)

from harness import CUT, Gate, Mock, Raw, Reply, free_port, wait_for
from harness.skills import rpc, state
from manual import blocks
from tooled import question, steps

KEY = "wiki-secret-0123"
KEYS = "a2a_key ann ann-secret; a2a_key bob bob-secret;"
SERVERS = 130

both = pytest.mark.parametrize("revision", [LEGACY, MODERN])


class Wiki(Scripted):
    """A server that the agent has not met, and shorthand for its skill."""

    def __init__(self, agent, name, *args, **options):
        super().__init__(*args, **options)
        self.agent, self.name = agent, name

    def __getattr__(self, method):
        return lambda *args, **fields: getattr(self.agent, method)(self.name, *args, **fields)

    def logged(self, pattern):
        return re.findall(rf'MCP server "{self.name}": .*{pattern}', self.agent.ng.log())


@pytest.fixture(scope="module")
def rig(module_lab):
    mock = module_lab.mock()
    servers = {f"s{n}": f"url {mock.url}/s{n}/; key {KEY};" for n in range(SERVERS)}
    names = iter(list(servers))
    servers["brief"] = f"timeout 300ms; url {mock.url}/brief/;"
    head = "a2a_require_key off; a2a_task_max_size 1m;"
    return Agent(module_lab, servers, head), mock, names


@pytest.fixture
def wiki(rig):
    agent, mock, names = rig
    made = []

    def make(*args, name=None, **options):
        made.append(Wiki(agent, name or next(names), *args, **options))
        mock.on(f"/{made[-1].name}/", made[-1])
        return made[-1]

    yield make
    assert [server.refused for server in made] == [[]] * len(made)
    assert KEY not in agent.ng.log()


def own(lab, revision, lines="", head=KEYS, **settings):
    """A server with an nginx of its own."""
    server = Wiki(None, "wiki", revision)
    server.agent = Agent(
        lab, {"wiki": f"url {lab.mock(server).url}/mcp; {lines}"}, head, **settings
    )
    return server


def tool(name, **properties):
    return {"name": name, "inputSchema": OBJECT | {"properties": properties}}


def marked(name, type="string"):
    return {"type": type, "x-mcp-header": name}


def short(tools):
    return [name.rpartition("_")[2] for name in tools]


def settled(server, task, **options):
    def get():
        now = rpc(server.agent.ng, "GetTask", {"id": task["id"]}, **options).result
        return state(now) != "working" and now

    return wait_for(get)


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("a { }", 'has no "url"'),
        ("a/b { url /m; }", 'without "/"'),
        ("a { url /m; } a2a_mcp_server a { url /m; }", "duplicate MCP server"),
        ("a { url /m; url /n; }", "is duplicate"),
        ("a { url /m key=secret; }", "only timeout= and ca="),
        ("a { url wiki.example; }", "invalid target"),
    ],
)
def test_mistakes_in_the_block(lab, block, complaint):
    assert complaint in lab.config_error("a2a on;", f"a2a_mcp_server {block}")


def test_the_manuals_example(lab):
    server = Scripted(LEGACY)
    server.tools = [tool("search"), tool("edit_page")]
    example, _ = blocks("docs/mcp.md", "nginx")
    lines, skill = re.findall(r"a2a_(?:mcp_server|skill) \w+ {(.*?)}", example, re.DOTALL)
    lines = lines.replace("https://wiki.internal", lab.mock(server).url)
    lines = lines.replace("keys/wiki", str(lab.file("key", f"{KEY}\n")))
    agent = Agent(lab, {"wiki": lines}, f"a2a_require_key off; a2a_skill librarian {{{skill}}}")

    assert said(agent.call("librarian", "wiki_search")) == "done"
    assert "wiki/edit_page" in question(agent.call("librarian", "edit_page"))[0]["text"]
    assert [call.headers["Authorization"] for call in server.calls] == [f"Bearer {KEY}"]


# Lists


@both
def test_a_list_is_paged_and_fetched_once_for_all(wiki, revision):
    server = wiki(revision)
    server.tools, server.page = [tool(f"t{n}") for n in (0, 1, 2, 3, 3, 4, 5)], 2

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: server.run(), range(6)))

    assert short(server.offered()) == [f"t{n}" for n in range(6)]
    cursors = [request.json["params"].get("cursor") for request in server.accepted["tools/list"]]
    assert cursors == [None, "", '"', '""']
    assert server.requests.count("server/discover") == 1


def test_an_expired_list_is_fetched_again_and_kept_if_that_fails(wiki):
    server = wiki(MODERN)
    server.ttl = 0
    assert short(server.offered()) == ["do"]

    server.will("tools/list", *[Reply("busy", 503)] * 2)
    server.tools = [tool("new")]
    while len(server.accepted["tools/list"]) < 3:
        assert short(server.offered()) == ["do"]

    wait_for(lambda: short(server.offered()) == ["new"])
    assert len(server.logged("the last list is kept: it answered HTTP 503: busy")) == 1


def changed(request):
    notice = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
    return stream(event(notice), event(answer(request, text("done"))))


@pytest.mark.parametrize("step", [changed, lambda r: Reply(error(-32602, "Gone", r.json["id"]))])
def test_a_sign_of_change_ends_the_caching(wiki, step):
    server = wiki(LEGACY)
    server.will("tools/call", step)
    said(server.call())
    server.tools = [tool("new")]
    assert short(server.offered()) == ["new"]


def test_unusable_tools_are_left_out(wiki):
    server = wiki(MODERN)
    server.tools = [
        tool("number", a=marked("A", "number")),
        tool("twice", a=marked("A"), b=marked("a")),
        tool("spaced", a=marked("A b")),
        tool("inner", a={"type": "array", "items": marked("A")}),
        tool("line\nbreak"),
        {"name": "list", "inputSchema": {"type": "array"}},
        7,
        {"name": "bare"},
        tool("named", **{"x-mcp-header": {"type": "string", "default": {"x-mcp-header": 1}}}),
    ]
    tools = server.offered()
    assert short(tools) == ["bare", "named"]
    assert next(iter(tools.values()))["parameters"] == OBJECT
    assert server.logged('"number" is left out, as its x-mcp-header is on a property')


def test_a_deep_schema_stops_no_other_tool(wiki):
    server = wiki(MODERN)
    inner = STRING
    for _ in range(121):
        inner = {"items": inner}
    server.tools = [tool("deep", a=inner), tool("do")]
    assert said(server.call()) == "done"


def test_a_servers_words_add_no_line_to_a_question_or_the_log(lab):
    server = Scripted(MODERN)
    names = ["a\nwiki/b", "c\x1b[2K", "d\u2028wiki/e\x85"]
    server.tools = [tool(name) | {"description": "x\r\nwiki/f"} for name in names]
    server.will("tools/call", ours(-32603, "No\r\n[emerg] forged"))
    conf = {"wiki": f"url {lab.mock(server).url};"}
    agent = Agent(lab, conf, tools={"wiki": "wiki/*; approve wiki/*"})

    (name,) = agent.offered("wiki")
    task = agent.call("wiki", name)
    assert question(task)[0]["text"].splitlines()[1:-1] == [r"wiki/d\u2028wiki/e\u0085 {}"]
    agent.ng.expect("forged")
    assert said(agent.reply("wiki", task, "yes")).endswith("No  [emerg] forged")
    assert decoded(server.calls[0].headers["Mcp-Name"]) == names[2]
    assert not re.search(r"^(wiki/b|\[emerg)|\x1b", agent.ng.log(), re.MULTILINE)


def test_a_list_without_end_is_cut(wiki):
    server = wiki(MODERN)
    server.will("tools/list", *[{"tools": [tool("do")], "nextCursor": "again"}] * 300)
    wait_for(lambda: short(server.offered()) == ["do"])
    assert len(server.accepted["tools/list"]) == 200 and server.logged("past 200 pages")


def test_a_server_that_is_down_stops_nothing_else(lab):
    port, up = free_port(), lab.mock(Scripted(MODERN))
    servers = {"down": f"url http://127.0.0.1:{port};", "up": f"url {up.url};"}
    agent = Agent(lab, servers, tools={"all": "down/* up/*"})

    assert said(agent.call("all")) == "done" and len(agent.model.seen[-1].tools) == 1
    agent.ng.wait_log('"down": its tools could not be listed: the connection failed')

    late = Mock(Scripted(LEGACY), port=port)
    wait_for(lambda: len(agent.offered("all")) == 2)
    late.stop()
    # Once a kept connection is seen to be closed, nothing can have been sent.
    wait_for(lambda: state(task := agent.call("down")) == "completed" and "failed" in said(task))


def test_a_server_that_hangs_is_waited_for_once(wiki):
    server, gate = wiki(MODERN), Gate()
    server.offered()
    server.will("tools/list", lambda r: Reply(answer(r, {"tools": [tool("new")]}), hold=gate))
    server.will("tools/call", changed)
    said(server.call())

    for _ in range(3):
        assert short(server.offered()) == ["do"]
    assert len(server.logged("slow to list")) == 1 and len(server.accepted["tools/list"]) == 2
    gate.open()
    wait_for(lambda: short(server.offered()) == ["new"])


# Revisions and sessions


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-03-26", "2025-06-18"])
def test_the_server_chooses_among_the_legacy_revisions(wiki, revision):
    assert said(wiki(revision).call()) == "done"


def test_an_unknown_revision_is_named(wiki):
    server = wiki("2031-01-01")
    assert server.offered() == {} and server.logged('unknown revision "2031-01-01"')
    wait_for(lambda: not server.sessions, "the session's DELETE")


KINDS = [(LEGACY, True), (LEGACY, False), (MODERN, False)]


@pytest.mark.parametrize(("old", "new"), list(permutations(KINDS, 2)))
def test_a_server_that_changes_its_kind_runs_the_call_once(wiki, old, new):
    server = wiki(*old)
    said(server.call())
    server.revision, server.has_sessions = new
    assert said(server.call()) == "done" and len(server.calls) == 2


def test_a_server_may_change_its_kind_and_back(lab):
    server = own(lab, LEGACY)
    for revision, key in [(LEGACY, "ann"), (MODERN, "bob"), (LEGACY, "ann")]:
        server.revision = revision
        server.sessions.clear()
        assert said(server.call(key=f"{key}-secret")) == "done"


def test_a_long_call_does_not_hold_its_caller_to_the_old_kind(lab):
    server, gate = own(lab, MODERN), Gate()
    server.agent.ng.headers = {"Authorization": "Bearer ann-secret"}
    server.offered()
    server.revision, server.has_sessions = LEGACY, False
    server.will("tools/call", Reply(hold=gate))
    server.begin()
    gate.wait_reached()

    server.revision = MODERN
    assert said(server.call()) == "done"
    gate.open()


def test_a_server_without_sessions_gets_one_handshake(wiki):
    server = wiki(LEGACY, sessions=False)
    assert said(server.call()) == said(server.call()) == "done"
    assert server.requests.count("initialize") == 1


def test_sessions_are_kept_apart_and_ended_with_the_worker(lab):
    server = own(lab, LEGACY, f"key {KEY};")
    for key in ("ann-secret", "bob-secret", "ann-secret"):
        assert said(server.run([("do", {})] * 3, key=key)) == "done|done|done"

    ann, bob, again = ({call.session for call in server.calls[n : n + 3]} for n in (0, 3, 6))
    listing = {server.accepted["tools/list"][0].session}
    assert ann == again and len(ann | bob | listing) == len(server.sessions) == 3
    assert {call.headers["Authorization"] for call in server.calls} == {f"Bearer {KEY}"}
    assert len({call.headers["Idempotency-Key"] for call in server.calls}) == 9

    server.agent.ng.reload()
    wait_for(lambda: not server.sessions, "each session's DELETE")
    assert server.refused == []


def test_a_caller_without_a_credential_has_a_session_for_each_task(wiki):
    server = wiki(LEGACY)
    for _ in range(2):
        said(server.run([("do", {})], [("do", {})]))
    first, same, second, _ = (call.session for call in server.calls)
    assert first == same != second


def test_a_caller_with_many_sessions_loses_its_own(wiki):
    server = wiki(LEGACY)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: said(server.call()), range(260)))
    wait_for(lambda: len(server.sessions) == 256)
    assert server.accepted["tools/list"][0].session in server.sessions


@pytest.mark.parametrize(
    "refusal",
    [
        Reply(error(-32001, "Session not found"), 404),
        Reply("session not found", 404),
        Reply(error(-32000, "Bad Request: No valid session ID provided"), 400),
        Reply("Bad Request: No valid session ID provided", 400),
        lambda r: Reply(error(-32000, "Invalid Session", r.json["id"] if r.body else None), 400),
    ],
)
def test_an_expired_session_is_replaced(wiki, refusal):
    server = wiki(LEGACY)
    server.unknown_session = refusal
    server.will("tools/call", lambda _: server.sessions.clear() or text("first"))
    assert said(server.run([("do", {})], [("do", {})] * 2)) == "done|done"
    first, second, third = (call.session for call in server.calls)
    assert first != second == third


@pytest.mark.parametrize(
    "refusal", [Reply("Unauthorized: Session not found", 401), Reply("Bad Request", 400)]
)
def test_a_session_that_may_have_expired_is_not_used_again(wiki, refusal):
    server = wiki(LEGACY)
    server.unknown_session = refusal
    server.will("tools/call", lambda _: server.sessions.clear() or text("first"))
    assert said(server.run(*[[("do", {})]] * 3)) == "done"


def test_a_slow_server_does_not_keep_a_leaving_worker(lab):
    server = own(lab, LEGACY, head="")
    server.offered()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: said(server.call()), range(40)))
    server.will("DELETE", *[lambda _: time.sleep(0.7) or Reply()] * 41)

    server.agent.ng.stop()
    # Eight go at once, so all of them would take six turns.
    assert 8 <= len(server.accepted["DELETE"]) <= 24


def test_sessions_that_never_last_are_given_up(wiki):
    server = wiki(LEGACY)
    server.will("tools/call", *[server.unknown_session] * 5)
    assert "HTTP 404, error -32001: Session not found" in said(server.call())
    assert len(server.calls) == 2


def test_a_failed_handshake_fails_the_calls_that_wait_for_it(wiki):
    server = wiki(LEGACY)
    server.offered()
    server.will("initialize", *[Raw()] * 3)
    assert said(server.run([("do", {})] * 3)).count("!The call to the MCP server failed") == 3
    assert server.calls == []


# Calls


def test_marked_arguments_are_copied_into_headers(wiki):
    server = wiki(MODERN)
    values = {"a": "x\r\nEvil: 1", "b": -7, "c": False, "d": "100%", "e": "", "f": "=?base64?x?="}
    types = {"b": "integer", "c": "boolean"}
    fields = {name: marked(name.upper(), types.get(name, "string")) for name in [*values, "g", "h"]}
    server.tools = [tool("süß do", inner=OBJECT | {"properties": {"i": marked("I")}}, **fields)]
    arguments = values | {"g": None, "inner": {"i": "deep"}}

    assert said(server.call(next(iter(server.offered())), arguments)) == "done"
    (call,) = server.calls
    sent = {k[10:]: decoded(v) for k, v in call.headers.items() if k.startswith("Mcp-Param-")}
    assert sent == {k.upper(): v for k, v in values.items()} | {
        "B": "-7",
        "C": "false",
        "I": "deep",
    }
    assert call.json["params"]["arguments"] == arguments and "Evil" not in call.headers


def test_many_properties_and_arguments_do_not_stall_the_worker(lab):
    server = own(lab, MODERN, head="")
    server.tools = [tool("do", a=marked("A"), **{f"p{n:05}": {} for n in range(90_000)})]
    arguments = {f"p{n:05}": 0 for n in range(60_000)} | {"a": "last"}
    assert said(server.call("do", arguments)) == "done"
    assert server.calls[0].headers["Mcp-Param-A"] == "last"


def test_structured_content_is_given_once(wiki):
    server = wiki(MODERN)
    one, two = ({"type": "text", "text": digit} for digit in "12")
    for result, expected in [
        (text('{"b": 2,\n "a": 1.0}', structuredContent={"a": 1.0, "b": 2}), '{"a":1.0,"b":2}'),
        (text("hi", structuredContent={"result": "hi"}), "hi"),
        ({"content": [one, two], "structuredContent": {"result": [1, 2]}}, '{"result":[1,2]}'),
        (text("Found 1", structuredContent=[1]), "Found 1\n[1]"),
        ({"content": [{"type": "video", "at": 1}]}, '{"type":"video","at":1}'),
    ]:
        server.will("tools/call", result)
        assert said(server.call()) == expected


def ours(code, message, status=200):
    return lambda request: Reply(error(code, message, request.json["id"]), status)


@both
@pytest.mark.parametrize(
    ("step", "words"),
    [
        (ours(-32603, f"Bad\nkey {KEY}"), "error -32603: Bad key [key]"),
        (ours(-32602, "No", 400), "HTTP 400, error -32602: No"),
        (Reply(f"who is {KEY}?", 401), "HTTP 401: who is [key]?"),
        (Reply("<html>" * 9000, 503, type="text/html"), "HTTP 503"),
        (Reply(status=307, headers={"Location": "/"}), "HTTP 307: redirects are not followed"),
        (text(f"Got\n{KEY}", isError=True), "Got\n[key]"),
    ],
)
def test_a_refusal_goes_to_the_model(wiki, revision, step, words):
    server = wiki(revision)
    server.will("tools/call", step)
    result = said(server.call())
    assert result.startswith("!") and result.endswith(words) and len(server.calls) == 1


@both
@pytest.mark.parametrize(
    "step",
    [
        Raw(),
        Reply(chunks=['{"jsonrpc":', CUT], type="application/json"),
        stream(": hello\n\n", CUT),
        stream(event({"jsonrpc": "2.0", "id": "other", "result": text("not ours")})),
        Reply("<html>", type="text/html"),
        Reply(status=202),
        Reply(status=502),
        Reply(status=303, headers={"Location": "/"}),
        stream(event(error(-32700, "Of no request"))),
        ours(-32603, "The upstream timed out", 504),
        text("x" * 1100_000),
        lambda request: stream(event(answer(request, text("x" * 1100_000)))),
        {"resultType": "task"},
    ],
)
def test_a_call_whose_outcome_is_unknown_fails_the_task(wiki, revision, step):
    server = wiki(revision)
    server.will("tools/call", step)
    assert "unknown" in cause(server.call()) and len(server.calls) == 1


@pytest.mark.parametrize(
    "step",
    [
        lambda r: Reply(error(-32022, "The tool's own code", r.json["id"])),
        lambda r: Reply(error(-32000, "No such order", r.json["id"]), 404),
        lambda r: Reply(error(-32000, "Failed", r.json["id"], data="trace " * 9000), 400),
        {"resultType": "input_required"},
    ],
)
def test_a_call_that_the_server_has_read_is_not_sent_again(wiki, step):
    server = wiki(LEGACY)
    server.will("tools/call", step)
    assert said(server.call()).startswith("!") and len(server.calls) == 1


def test_the_key_is_hidden_in_results_and_questions(wiki):
    server = wiki(MODERN)
    link = {"type": "resource_link", "uri": f"https://wiki.example/?k={KEY}", "name": KEY}
    result = {"content": [{"type": "text", "text": KEY * 2}, link], "structuredContent": [KEY]}
    server.will("tools/call", asks(q=form(f"Is {KEY} yours?", a=STRING | {"title": KEY})), result)

    task = server.call()
    assert question(task)[0]["text"] == "Is [key] yours?" and KEY not in json.dumps(task)
    assert said(server.reply(task, "x")).split() == [
        *("[key][key]", "[key]", "https://wiki.example/?k=[key]", '["[key]"]')
    ]


def test_blocks_past_the_limit_are_left_out(wiki):
    server = wiki(MODERN)
    server.will("tools/call", {"content": [0] * 300_000})
    assert said(server.call()) == "0\n" * 10_000 + "[290000 more blocks are left out.]"


def test_a_call_that_times_out_is_canceled(wiki):
    server = wiki(LEGACY, name="brief")
    wait_for(server.offered)
    server.will("tools/call", Reply(hold=Gate()))
    assert "timed out" in cause(server.call())
    (notice,) = wait_for(lambda: server.accepted["notifications/cancelled"])
    assert notice.json["params"]["requestId"] == server.calls[0].json["id"]


@both
def test_a_cancel_reaches_the_server(wiki, revision):
    server, gate = wiki(revision), Gate()
    server.will("tools/call", stream(": working\n\n", gate))
    task = server.begin()
    gate.wait_reached()
    rpc(server.agent.ng, "CancelTask", {"id": task["id"]})

    (call,) = server.calls
    call.wait_closed()
    if revision == LEGACY:
        (notice,) = wait_for(lambda: server.accepted["notifications/cancelled"])
        assert (notice.json["params"]["requestId"], notice.session) == (
            call.json["id"],
            call.session,
        )


def test_a_stream_is_resumed_after_its_last_whole_event(wiki):
    server = wiki(LEGACY)
    server.will("tools/call", stream("retry: 10\n" + event(id="a"), 'id: b\ndata: {"json', CUT))
    server.will(
        "GET",
        Reply(status=409),
        stream(event(id="c")),
        lambda _: stream(event(answer(server.calls[0], text("late")), "d"), Gate()),
    )
    assert said(server.call()) == "late" and len(server.calls) == 1
    assert [get.headers["Last-Event-ID"] for get in server.accepted["GET"]] == ["a", "a", "c"]


@both
def test_a_call_is_not_repeated_when_its_stream_cannot_be_resumed(wiki, revision):
    server = wiki(revision)
    server.will("tools/call", stream("retry: 10\n" + event(id="a")))
    server.will("GET", server.unknown_session)
    assert "unknown" in cause(server.call()) and len(server.calls) == 1
    assert server.requests.count("GET") == (revision == LEGACY)


def test_a_legacy_servers_requests_are_answered(wiki):
    server, gate = wiki(LEGACY), Gate()
    asked = [
        {"jsonrpc": "2.0", "id": n, "method": m} for n, m in ((0, "ping"), ("e", "roots/list"))
    ]
    server.will("tools/call", lambda r: stream(event(asked), gate, event(answer(r, text("done")))))
    task = server.begin()

    wait_for(lambda: len(server.accepted["response"]) == 2)
    answers = {request.json["id"]: request.json for request in server.accepted["response"]}
    assert answers[0]["result"] == {} and answers["e"]["error"]["code"] == -32601
    gate.open()
    assert said(settled(server, task)) == "done"


@pytest.mark.parametrize("idempotent", [False, True])
def test_only_an_idempotent_tool_is_repeated_after_a_takeover(lab, idempotent):
    server, gate = own(lab, LEGACY, "idempotent other, do;" * idempotent, head=""), Gate()
    server.will("tools/call", Reply(hold=gate))
    task = server.begin()
    gate.wait_reached()
    server.agent.ng.kill_worker()

    task = settled(server, task)
    assert said(task) == "done" if idempotent else "unknown" in cause(task)
    assert len(server.calls) == 1 + idempotent
    assert len({call.headers["Idempotency-Key"] for call in server.calls}) == 1


def test_a_local_uri_is_another_server_in_each_server_block(lab):
    first, second = Scripted(MODERN), Scripted(LEGACY)
    second.tools, port = [tool("other")], free_port()

    def location(server):
        url = lab.mock(server).url
        return f"a2a_require_key off; a2a_namespace one; location /m {{ proxy_pass {url}; }}"

    other = f"server {{ listen 127.0.0.1:{port}; {location(second)} a2a on;"
    other += "a2a_default_model p/m; a2a_skill wiki { prompt p; tools wiki/*; } }"
    agent = Agent(lab, {"wiki": "url /m;"}, location(first), http=other)

    assert short(agent.offered("wiki")) == ["do"]
    agent.ng.port = port
    assert short(agent.offered("wiki")) == ["other"]


def test_an_agent_that_is_its_own_tool_ends(wiki):
    server = wiki(MODERN)
    assert said(server.call(headers={"X-A2A-Hops": "7"})) == "done"
    assert server.calls[0].headers["X-A2A-Hops"] == "8"
    assert "probably form a loop" in said(server.call(headers={"X-A2A-Hops": "8"}))


# Questions


def form(message="Which?", required=(), **fields):
    schema = OBJECT | {"properties": fields, "required": list(required)}
    return {
        "method": "elicitation/create",
        "params": {"message": message, "requestedSchema": schema},
    }


def asks(state=None, **requests):
    result = {"resultType": "input_required", "inputRequests": requests}
    return result | ({} if state is None else {"requestState": state})


def accept(**content):
    return {"action": "accept", "content": content}


STRING, FLAG, COUNT = ({"type": name} for name in ("string", "boolean", "integer"))
COLOR = STRING | {"oneOf": [{"const": "#f00", "title": "Red"}]}
COLORS = {"type": "array", "items": STRING | {"enum": ["Red", "Blue"]}}


def test_what_people_type_fills_in_the_form(wiki):
    server = wiki(MODERN)
    for asked, typed, expected in [
        (form(a=STRING), " 007\n", accept(a="007")),
        (form(a=STRING), "12", accept(a="12")),
        (form(a=STRING), "no", accept(a="no")),
        (form(a=STRING), "Decline.", {"action": "decline"}),
        (form(a=STRING | {"enum": ["keep", "cancel"]}), "Cancel", accept(a="cancel")),
        (form(a=FLAG), "Yes!", accept(a=True)),
        (form(a=FLAG), "no", accept(a=False)),
        (form(a=COUNT), "12", accept(a=12)),
        (form(a=COLOR), "red", accept(a="#f00")),
        (form(a=COLORS), "red, Blue", accept(a=["Red", "Blue"])),
        (form(), "yes", accept()),
        (form(), "no", {"action": "decline"}),
        (form(required="a", a=STRING, b=COUNT | {"default": 3}), "x", accept(a="x", b=3)),
        (form(a=STRING, b=COUNT), '{"a": "x", "b": 1}', accept(a="x", b=1)),
        (form(a=STRING), [{"data": {"a": "x"}}], accept(a="x")),
        (form(a=STRING), [{"data": accept(a="x")}], accept(a="x")),
        (form(a=STRING), [{"data": {"action": "cancel"}}], {"action": "cancel"}),
        (form(action=STRING), [{"data": {"action": "cancel"}}], accept(action="cancel")),
    ]:
        server.will("tools/call", asks(q=asked))
        assert said(server.reply(server.call(), typed)) == "done", typed
        assert server.calls[-1].json["params"]["inputResponses"] == {"q": expected}
        assert "requestState" not in server.calls[-1].json["params"]


def test_an_answer_that_does_not_fit_gets_the_question_again(wiki):
    server = wiki(MODERN)
    server.will("tools/call", asks(q=form(required="ab", a=COUNT, b=FLAG)))
    task = server.call()
    for typed, complaint in [
        ("hello", "as a JSON object"),
        ('{"a": 1}', '"b"'),
        ('{"a": "one", "b": true}', "integer"),
        ('{"a": 1, "b": true, "c": 1}', 'no field "c"'),
    ]:
        words = question(server.reply(task, typed))[0]["text"]
        assert complaint in words and words.endswith("Which?")
    assert said(server.reply(task, '{"a": 1, "b": true}')) == "done" and len(server.calls) == 2


def test_questions_come_one_at_a_time_and_outlast_the_worker(lab, store):
    server = own(lab, MODERN, head="", store=store)
    secret = 'state\n"é"'
    server.will(
        "tools/call",
        asks("early"),
        asks(secret, one=form("One?", a=STRING), two=form("Two?", b=COUNT)),
    )
    task = server.call("do", {"n": 1})
    assert question(task)[0]["text"] == "One?" and "state\\n" not in json.dumps(task)
    assert question(server.reply(task, "x"))[0]["text"] == "Two?"
    server.agent.ng.reload()
    assert said(server.reply(task, "2")) == "done"

    _, second, last = (call.json["params"] for call in server.calls)
    assert second["requestState"] == "early" and "inputResponses" not in second
    assert (last["requestState"], last["arguments"]) == (secret, {"n": 1})
    assert last["inputResponses"] == {"one": accept(a="x"), "two": accept(b=2)}
    assert len({call.headers["Idempotency-Key"] for call in server.calls}) == 3


def test_a_takeover_repeats_an_answered_call_as_it_was(lab):
    server, gate = own(lab, MODERN, "idempotent do;", head=""), Gate()
    server.will("tools/call", asks("state", q=form(n=COUNT)), Reply(hold=gate))
    task = server.call("do", {"n": 1})
    server.reply(task, [{"data": {"n": 2}}], configuration={"returnImmediately": True})
    gate.wait_reached()
    server.agent.ng.kill_worker()

    task = settled(server, task)
    assert said(task) == "done" and steps(task) == [("wiki/do", "completed")]
    _, lost, again = server.calls
    assert again.json["params"] | {"_meta": 0} == lost.json["params"] | {"_meta": 0}
    assert again.headers["Idempotency-Key"] == lost.headers["Idempotency-Key"]


def test_a_form_has_a_limit(wiki):
    server = wiki(MODERN)
    server.will("tools/call", asks(q=form(a={"type": "array", "items": {"enum": ["a"] * 99_000}})))
    assert said(server.call()).endswith("its forms are too many or too large")


def test_a_tool_may_ask_only_for_a_form(wiki):
    server = wiki(MODERN)
    approval = {"message": "OK?", "requestedSchema": {"type": "tool_approval_request"}}
    for request in [
        {"method": "sampling/createMessage", "params": {}},
        form() | {"params": {"mode": "url", "url": "https://wiki.example", "message": "Go"}},
        form() | {"params": approval},
    ]:
        server.will("tools/call", asks(q=request))
        assert said(server.call()).endswith("it asks for input other than a form")
