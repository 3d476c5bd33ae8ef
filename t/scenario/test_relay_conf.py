"""a2a_pass and the agent line in the configuration."""

import pytest

from dialects import Rest10, Rpc10, message, state, text
from harness import Reply
from remote_agent import RemoteAgent

URL = "http://127.0.0.1:1"
OWN = f"a2a_skill own {{ pass {URL}; }}"

MISTAKES = {
    f"a2a_pass {URL}; a2a_pass {URL};": 'give further agents an "a2a_skill" block',
    "a2a_pass agent.internal;": "invalid target",
    f"a2a_pass {URL} hunter2;": "expected key=, timeout= or ca=",
    f"a2a_pass {URL} timeout=soon;": '"soon"',
    f"a2a_pass {URL} key=hunter2 key=hunter2;": '"key" is duplicate',
    f"a2a_pass {URL} key=hunter2;": "anyone could spend a stored key",
    f"a2a_skill a {{ agent {URL}; key hunter2; }}": "anyone could spend a stored key",
    "a2a_require_key off; a2a_pass http://192.0.2.1 key=hunter2;": "never sent over plain HTTP",
    f"a2a_pass {URL}; a2a_skill remote {{ pass {URL}; }}": 'is that of "a2a_pass" at',
    f"a2a_skill a {{ agent {URL}; agent {URL}; }}": '"agent" is duplicate',
} | {
    f"a2a_skill a {{ agent {URL}; {line}; }}": f'"{line.split()[0]}" belongs to a service or an LLM'
    for line in (
        *(f"pass {URL}", "body text", "method GET", "schema true", "poll off", "idempotent"),
        *("prompt Hi", "model m"),
    )
}


@pytest.mark.parametrize("lines", MISTAKES)
def test_a_mistake_is_named(lab, lines):
    output = lab.config_error(f"a2a on; {lines}")
    assert MISTAKES[lines] in output and "hunter2" not in output


def test_the_two_lines_need_nothing_else_but_a_local_uri_is_warned_of(lab):
    assert "[warn]" not in lab.config_ok(f"a2a on; a2a_pass {URL}; {OWN}")
    assert "calls a local URI" in lab.config_ok("a2a on; a2a_pass /agent;")


@pytest.mark.parametrize(
    "lines, offered, answer",
    [
        ("", ["work"], "hi"),
        ("a2a_builtin_skills list-capabilities; OWN", ["work", "own", "list-capabilities"], "hi"),
        ("a2a_default_skill own; OWN", ["work", "own"], "own"),
        ("a2a_pass off; OWN", ["own", "list-capabilities"], "own"),
    ],
)
def test_which_skills_are_offered_and_which_is_the_default(lab, lines, offered, answer):
    own = f"a2a_skill own {{ pass {lab.mock(Reply('own')).url}; }}"
    nginx = lab.nginx(f"a2a on; {lines.replace('OWN', own)}", f"a2a_pass {RemoteAgent(lab).url};")
    assert text(*Rpc10(nginx).send(message("hi"))["task"]["artifacts"]) == answer
    skills = nginx.get("/.well-known/agent-card.json").json["skills"]
    assert sorted(skill["id"] for skill in skills) == sorted(offered)


def test_a_local_uri_gets_none_of_the_callers_headers(lab):
    remote = RemoteAgent(lab)
    location = f"location /in/ {{ internal; proxy_pass {remote.url}/; }}"
    nginx = lab.nginx(f"a2a on; a2a_skill a {{ agent /in; }} {location}")
    sent = Rpc10(nginx, "callers-secret").send(message("hi"), headers={"Cookie": "a=callers"})
    assert state(sent["task"]) == "COMPLETED"
    assert not any("callers" in str(request.headers) for request in remote.mock.requests)


@pytest.mark.parametrize("id", ["..", "../../admin", "a\r\nb"])
def test_a_remotes_task_id_cannot_lead_to_another_path(lab, id):
    remote = RemoteAgent(lab, Rest10, streaming=False)
    location = f"location /in/ {{ internal; proxy_pass {remote.url}/; }}"
    nginx = lab.nginx(f"a2a on; a2a_pass /in; {location}")
    working = {"id": id, "status": {"state": "TASK_STATE_WORKING"}}
    remote.answer_next("send", Reply({"task": working}))

    task = Rpc10(nginx).send(message("hi"))["task"]
    assert "cannot be put in a URL" in text(task["status"]["message"])
    nginx.stop()
    paths = {request.path for request in remote.mock.requests}
    assert paths == {"/.well-known/agent-card.json", "/agent/message:send"}


def test_a_tenant_is_in_every_request(lab):
    done = {"id": "a/b c", "status": {"state": "TASK_STATE_COMPLETED"}}
    begun = done | {"status": {"state": "TASK_STATE_WORKING"}}

    def requests(binding, wrap):
        replies = [Reply(wrap(done)), Reply(wrap({"task": begun}))]
        remote = lab.mock(lambda _: replies.pop())
        interface = {"url": remote.url, "protocolBinding": binding, "protocolVersion": "1.0"}
        card = {"name": "Shared", "supportedInterfaces": [interface | {"tenant": "t@1"}]}
        remote.on("/.well-known", Reply(card))
        a2a = Rpc10(lab.nginx(f"a2a on; a2a_pass {remote.url};"))
        assert state(a2a.send(message("hi"))["task"]) == "COMPLETED"
        return remote.requests[-2:]

    paths = [request.path for request in requests("HTTP+JSON", lambda value: value)]
    assert paths == ["/t%401/message:send", "/t%401/tasks/a%2Fb%20c"]
    calls = requests("JSONRPC", lambda value: {"jsonrpc": "2.0", "id": 1, "result": value})
    assert [request.json["params"]["tenant"] for request in calls] == ["t@1"] * 2
