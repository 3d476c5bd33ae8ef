"""Trace context in MCP's _meta, both ways, and the spans of a call to an MCP server."""

import pytest
from scripted_server import LEGACY, MODERN, Agent, Scripted, error, said
from served import ACCEPT, PATH, Session, agent, modern, modern_call, result

from collector import CONTEXT, Collector, context_of
from harness import Reply


def in_meta(request):
    meta = request.json["params"]["_meta"]
    return {name: meta[name] for name in CONTEXT if name in meta}


@pytest.mark.parametrize(
    ("revision", "handshake"),
    [(MODERN, []), (LEGACY, ["    initialize", "    notifications/initialized"])],
)
def test_a_call_to_a_server(lab, revision, handshake):
    collector, server = Collector(lab), Scripted(revision)
    head = "a2a_require_key off;" + collector.directive
    a = Agent(lab, {"wiki": f"url {lab.mock(server).url}; key SECRET;"}, head)
    server.will("tools/call", lambda request: Reply(error(-32603, "SECRET", request.json["id"])))
    said(a.run("wiki", *[[("do", {"q": "SECRET"})]] * 2, headers=CONTEXT))
    a.ng.stop()

    assert server.refused == [] and collector.tree() == [
        "invoke_agent wiki",
        "  chat m",
        "  execute_tool wiki/do !tool_error",
        *handshake,
        "    POST !-32603",
        "  chat m",
        "  execute_tool wiki/do",
        "    POST",
        "  chat m",
    ]
    for tool in collector.named("execute_tool wiki/do"):
        assert (tool["mcp.method.name"], tool["mcp.protocol.version"]) == ("tools/call", revision)
    for call, span in zip(server.calls, collector.named("POST"), strict=True):
        assert in_meta(call) == context_of(call) == CONTEXT | {"traceparent": span.traceparent}
        assert span["jsonrpc.request.id"] == call.json["id"]
    assert not any(word in collector.sent() for word in ("SECRET", *server.sessions))


def test_without_a2a_otel_a_server_gets_the_callers_context(lab):
    server = Scripted(MODERN)
    a = Agent(lab, {"wiki": f"url {lab.mock(server).url};"})
    said(a.call("wiki", headers=CONTEXT))
    said(a.call("wiki"))

    assert [in_meta(call) for call in server.calls] == [CONTEXT, {}]


def test_our_server_takes_the_context_in_meta_before_the_headers(lab):
    service = lab.mock(Reply("ok"))
    ng = lab.nginx(agent(service))
    other = {"traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}

    result(modern(ng, _meta=CONTEXT))
    result(Session(ng).call(ng, _meta=CONTEXT))
    for meta in (
        CONTEXT,
        {"traceparent": 1},
        {"traceparent": other["traceparent"] + "\r\nX-A: b"},
        CONTEXT | {"tracestate": "a=1\r\nX-A: b"},
    ):
        params, headers = modern_call(_meta=meta)
        headers |= ACCEPT | other
        result(ng.rpc_stream("tools/call", params, path=PATH, key="ann-secret", headers=headers))

    bare = {"traceparent": CONTEXT["traceparent"]}
    assert [context_of(r) for r in service.requests] == [*[CONTEXT] * 3, other, other, bare]
