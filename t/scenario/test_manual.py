"""The README and the manual: their links, their commands and their configurations."""

import json
import re

import pytest

from harness import ROOT, Client, Gate, Reply, chat, chat_error, free_port, wait_for
from harness.skills import answer, parts, send, state
from hub import Hub
from manual import FENCE, PAGES, blocks, moved, replaced, shell
from remote_agent import RemoteAgent
from test_run import running
from tool_models import Call, Model, calls
from tooled import request, results


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and anchor of each link that stays within the project."""
    for target in re.findall(r"\]\((?!https?://)([^)\s]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def events(output):
    return [json.loads(data) for data in re.findall(r"^data: (.*)", output, re.M)]


def curl(script, agent, **variables):
    """The reply to an example's command, whichever port it names."""
    return json.loads(shell(moved(script, {8080: agent.port, 20128: agent.port}), **variables))


@pytest.fixture
def serve(lab):
    """Starts an example, whose keys/NAME.key holds NAME-secret, and gives its client.

    "ports" moves the addresses that it calls, and it listens on the one that is left.
    """

    def serve(text, ports):
        port = free_port()
        if "server {" not in text:
            text = f"server {{ listen 127.0.0.1:8080; {text} }}"
        [listen] = re.findall(r"listen 127\.0\.0\.1:(\d+)", text)
        nginx = lab.nginx(http=moved(text, ports | {int(listen): port}), start=False)
        (nginx.dir / "keys").mkdir()
        for name in re.findall(r"file:keys/(\w+)\.key", text):
            (nginx.dir / f"keys/{name}.key").write_text(f"{name}-secret\n")
        nginx.start()
        assert "[warn]" not in nginx.log()
        return Client(port)

    return serve


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken


def test_no_row_of_a_table_lacks_a_cell():
    for page in PAGES:
        for table in re.findall(r"(?:^\|.*\n)+", prose(page), re.M):
            bars = {row: len(re.findall(r"(?<!\\)\|", row)) for row in table.splitlines()}
            assert len(set(bars.values())) == 1, (page.name, bars)


def test_the_readme_leads_to_every_page():
    readme, *pages = PAGES
    assert pages and set(pages) <= {file for file, _ in links(readme)}


def test_the_messages_of_the_troubleshooting_page_are_in_the_source():
    paths = [*(ROOT / "src").rglob("*.c"), *(ROOT / "src").rglob("*.lua")]
    source = "".join(path.read_text() for path in paths)
    source = re.sub(r'"\s*\n\s*(?:\.\. )?"', "", source).replace('\\"', '"')
    source += "".join(path.read_text() for path in (ROOT / "src/wire").glob("*.h"))

    page = (ROOT / "docs/troubleshooting.md").read_text()
    tables = re.findall(r"^\| Message \|.*?\n(?:\n|\Z)", page, re.M | re.S)
    messages = re.findall(r"^\| `(.+?)` \|", "".join(tables), re.M)

    assert len(messages) > 30
    assert not [text for text in messages if any(part not in source for part in text.split("…"))]


@pytest.fixture(scope="module")
def demo(module_lab):
    with running(module_lab) as (agent, _):
        yield agent


def readme_request(agent):
    """The answer to the README's request, which is the same when it is streamed."""
    [script] = [block for block in blocks("README.md", "sh") if block.startswith("curl")]
    whole = answer(curl(script, agent)["task"])
    stream = replaced(script, {"curl ": "curl -N ", "message:send": "message:stream"})
    updates = [
        event.get("artifactUpdate") for event in events(shell(moved(stream, {20128: agent.port})))
    ]
    assert "".join(part["text"] for u in updates if u for part in u["artifact"]["parts"]) == whole
    return whole


def test_make_run_answers_the_readmes_request(demo):
    assert "demo" in readme_request(demo)

    [dashboard] = re.findall(r"<http://127.0.0.1:20128(.*?)>", (ROOT / "README.md").read_text())
    assert "<title>A2A dashboard" in demo.get(dashboard).text


def test_make_run_answers_the_curl_lines_of_other_pages(demo):
    [costs] = blocks("docs/skills.md", "sh")
    assert curl(costs, demo)["task"]["metadata"]["range"] == "7d"

    send, resume, card, _ = blocks("docs/protocol.md", "sh")
    task = curl(send, demo)["task"]
    replayed = events(shell(moved(resume, {20128: demo.port}), TASK=task["id"]))
    assert replayed[0]["task"]["id"] == task["id"]
    assert replayed[-1]["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"
    assert [skill["id"] for skill in curl(card, demo)["skills"]] == ["smart-routing"]

    ask, agree, _ = blocks("docs/tools.md", "sh")
    assert "is refunded" in answer(curl(agree, demo, TASK=curl(ask, demo)["task"]["id"])["task"])


def test_the_readmes_three_uses(lab):
    remote, api, port = RemoteAgent(lab), lab.mock(lambda call: Reply(call.path)), free_port()
    script = [calls(Call("order", {"id": 7})), calls(Call("refund", {"id": 7})), results]
    llm = lab.mock(Model("openai", script))
    ports = {8080: port, 9000: remote.port, 8000: api.port, 4000: llm.port}
    lab.nginx(http=moved(blocks("README.md", "nginx")[0], ports))
    agent = Client(port)

    assert readme_request(agent) == "Hello"

    task = send(agent, "support", "Refund order 7")
    assert [call["name"] for call in request(task)] == ["refund"]
    assert answer(send(agent, "support", "yes", taskId=task["id"])) == "/refunds"

    agent.endpoint = "/a2a/skills/order"
    assert answer(send(agent, "order", '{"id": 8}')) == "/orders/8"


def test_the_readmes_server_is_an_agent(lab):
    gateway, port = lab.mock(), free_port()
    gateway.on("/v1/models", Reply("the gateway's own"))
    server = blocks("README.md", "nginx")[-1]
    lab.nginx(http=moved(server, {8080: port, 4000: gateway.port}))
    agent = Client(port)

    assert readme_request(agent) == "echo: Hello"

    agent.rpc("message/send", {"messages": [{"content": "Hi"}]}, key="the-callers-own")
    assert gateway.requests[-1].headers["Authorization"] == "Bearer the-callers-own"

    assert agent.get("/.well-known/agent-card.json").json["url"] == f"{agent.url}/a2a"
    assert agent.get("/v1/models").text == "the gateway's own"

    [check] = re.findall(r"^curl .*", "".join(blocks("docs/install.md", "sh")), re.M)
    assert shell(moved(check, {8080: port})).startswith('{"status":"ok"')


def test_the_curl_session_of_the_clients_page(lab):
    gateway = lab.mock()
    nginx = lab.nginx(f"a2a on; a2a_key me your-key; a2a_gateway {gateway.url}/v1;")
    settings, card, send, stream, start, get, cancel, replay, listing = blocks(
        "docs/clients.md", "sh"
    )

    def output(block, **variables):
        return shell(moved(settings, {20128: nginx.port}) + block, **variables)

    def reply(block, **variables):
        return json.loads(output(block, **variables))

    assert reply(card)["url"] == f"{nginx.url}/a2a"

    task = reply(send)["task"]
    assert task["artifacts"][0]["parts"][0]["text"] == "echo: Hello"
    assert "cost_envelope" in task["metadata"]

    for _ in range(2):
        assert events(output(stream))[-1]["statusUpdate"]["contextId"] == "chat-1"
    asked = gateway.requests[-1].json
    assert (len(asked["messages"]), asked["max_tokens"]) == (3, 200)

    gateway.queue(chat("Chapter one", Gate()))
    id = reply(start)["task"]["id"]
    assert reply(start)["task"]["id"] == id
    assert reply(get, TASK=id)["status"]["state"] == "TASK_STATE_WORKING"
    assert reply(cancel, TASK=id)["status"]["state"] == "TASK_STATE_CANCELED"

    last = events(output(replay, TASK=id))[-1]
    assert last["statusUpdate"]["status"]["state"] == "TASK_STATE_CANCELED"
    assert reply(listing)["result"]["totalSize"] == 4


def with_lines(server, lines):
    return replaced(server, {"a2a on;": f"a2a on; {lines}"})


def test_the_agents_page(lab, serve):
    remote, research = RemoteAgent(lab), RemoteAgent(lab, key="research-secret")
    front, skill, replicas = blocks("docs/agents.md", "nginx")
    [hello] = blocks("docs/agents.md", "sh")

    ports = {9000: remote.port, 9001: research.port}
    skill = replaced(skill, {"https://research.internal": "http://127.0.0.1:9001"})
    agent = serve(with_lines(front, f"a2a_require_key off; {skill}"), ports)
    assert answer(curl(hello, agent)["task"]) == "Hello"
    assert answer(send(agent, "research", "Look")) == "Look"

    hosts = {"10.0.0.1:9000": "127.0.0.1:9000", "10.0.0.2:9000": "127.0.0.1:9001"}
    replicas = replaced(replicas, hosts | {"listen 8080": "listen 127.0.0.1:8080"})
    agent = serve(replicas, ports | {9001: RemoteAgent(lab).port})
    assert answer(send(agent, "work", "Hello", key="app-secret")) == "Hello"


def test_the_routing_page(lab, serve):
    llm, down = lab.mock(), lab.mock(chat_error(503, "Loading model"))
    gateway, providers = blocks("docs/routing.md", "nginx")
    [hello] = blocks("docs/routing.md", "sh")

    task = curl(hello, serve(gateway, {4000: llm.port}), KEY="mine")["task"]
    assert answer(task) == "echo: Hello"
    assert llm.requests[0].headers["Authorization"] == "Bearer mine"
    assert llm.requests[0].json["model"] == "gpt-4o-mini"

    providers = replaced(providers, {"https://api.openai.com": "http://127.0.0.1:4000"})
    agent = serve(providers, {4000: llm.port, 8080: down.port})
    metadata = send(agent, "smart-routing", key="alice-secret")["metadata"]

    [shown] = map(json.loads, blocks("docs/routing.md", "json"))
    assert metadata.keys() == shown.keys()
    assert metadata["dispatched_model"] == shown["dispatched_model"]
    for got, event in zip(metadata["resilience_trace"], shown["resilience_trace"], strict=True):
        assert got | {"timestamp": 0, "latency_ms": 0} == event | {"timestamp": 0, "latency_ms": 0}


def test_the_providers_page(lab, serve):
    llm = lab.mock()
    agent = serve(blocks("docs/providers.md", "nginx")[0], {11434: llm.port})
    assert answer(send(agent, "smart-routing", "Hello")) == "echo: Hello"
    assert llm.requests[0].json["model"] == "llama3.2"


def test_the_tools_page(lab, serve):
    api, llm = lab.mock(lambda call: Reply(call.path)), lab.mock()
    server, triage = blocks("docs/tools.md", "nginx")
    ask, agree, approve = blocks("docs/tools.md", "sh")
    keys = "a2a_key ops ops-secret scope=manage; a2a_require_key off;"
    agent = serve(with_lines(server, keys + triage), {4000: llm.port, 8000: api.port})

    script = [calls(Call("order", {"id": 7})), calls(Call("refund", {"id": 7})), results]
    llm.on("/v1/", Model("openai", script))
    task = curl(ask, agent)["task"]
    assert [(call["name"], call["args"]) for call in request(task)] == [("refund", {"id": 7})]
    assert answer(curl(agree, agent, TASK=task["id"])["task"]) == "/refunds/7"

    id = curl(ask, agent)["task"]["id"]
    curl(approve, agent, TASK=id, OPS_KEY="ops-secret")
    wait_for(lambda: state(agent.get(f"/a2a/tasks/{id}").json) == "completed", "the refund")

    llm.queue(chat('{"urgent": true}'))
    assert parts(send(agent, "triage")) == [{"data": {"urgent": True}}]


def test_the_callers_tools_of_the_tools_page(lab):
    llm = lab.mock(Model("openai", [calls(Call("weather", {"city": "Oslo"})), results]))
    nginx = lab.nginx(f"a2a on; a2a_gateway {llm.url};")
    result = blocks("docs/tools.md", "json")[-1]

    task = send(nginx, "smart-routing", metadata=json.loads(result)["metadata"])
    [call] = task["metadata"]["tool_calls"]
    body = json.loads(replaced(result, {"CONTEXT": task["contextId"], "call_1": call["id"]}))
    assert answer(nginx.post("/a2a/message:send", body).json["task"]) == "4 °C"


def test_the_first_server_of_the_mcp_page(lab, serve):
    llm, wiki = lab.mock(), lab.mock(Reply("", 503))
    server, _ = blocks("docs/mcp.md", "nginx")
    places = {"https://wiki.internal": "http://127.0.0.1:9000", "keys/wiki": "keys/wiki.key"}
    agent = serve(replaced(server, places), {4000: llm.port, 9000: wiki.port})

    task = send(agent, "librarian", key="ann-secret")
    assert (answer(task), task["metadata"]["unavailable_tools"]) == ("echo: hi", ["wiki/*"])


def test_the_webhooks_page(lab, serve):
    llm, receiver = lab.mock(), lab.mock(Reply(""))
    [push] = blocks("docs/webhooks.md", "nginx")
    [start] = blocks("docs/webhooks.md", "sh")
    push = replaced(push, {"a2a_push on": "a2a_push on allow=127.0.0.1", "10.0.0.2": "127.0.0.1"})
    agent = serve(f"a2a on; a2a_gateway http://127.0.0.1:4000; {push}", {4000: llm.port})

    start = replaced(start, {"https://hooks.example.com": f"http://localhost:{receiver.port}"})
    assert curl(start, agent)["task"]["id"]
    receiver.wait_request()
    headers = receiver.requests[0].headers
    assert headers["X-A2A-Notification-Token"] == "chosen-by-the-client"
    assert headers["Authorization"] == "Bearer known-to-the-receiver"


def test_the_page_on_http_apis(lab, serve):
    page = "docs/writing-a-skill.md"
    server, shop, words, flag, render, search = blocks(page, "nginx")
    [translate] = blocks(page, "sh")

    api = lab.mock(lambda call: Reply(call.path))
    api.on("/translate", lambda call: Reply(f"French: {call.body.decode()}"))
    api.on("/jobs", Reply({}, 202, {"Location": "/status"}))

    hosts = {"shop": "127.0.0.1:5000", "renderer": "127.0.0.1:5000"}
    hosts |= {"renderers": "127.0.0.1:5000", "search_pool": "127.0.0.1:5000"}
    lines = replaced(
        shop + render + search,
        {f"//{name}/": f"//{host}/" for name, host in hosts.items()}
        | {"order.json": str(lab.file("order.json", '{"type": "object"}'))},
    )
    words = replaced(words, {"every=2s": "every=10ms"})
    for id, poll in {"words": words, "flag": flag}.items():
        lines += f"a2a_skill {id} {{ pass /render/jobs; {poll} }}"
    agent = serve(with_lines(server, f"a2a_require_key off; {lines}"), {5000: api.port})

    assert answer(curl(translate, agent)["task"]) == "French: Good morning"
    assert answer(send(agent, "order", '{"id": 7}')) == "/orders/7"
    assert answer(send(agent, "render", "{}")) == "/status"

    task = send(agent, "search")
    assert (answer(task), api.requests[-1].headers["X-Task"]) == ("/query", task["id"])

    for id, unfinished in {"words": {"job": {"phase": "active"}}, "flag": {"done": False}}.items():
        api.queue(Reply({}, 202, {"Location": "/status"}), Reply(unfinished))
        assert answer(send(agent, id)) == "/status"


def test_the_omniroute_page(lab, serve):
    llm, hub = lab.mock(), Hub(lab)
    server, conductor = blocks("docs/omniroute.md", "nginx")
    sent, shown, delegated = map(json.loads, blocks("docs/omniroute.md", "json"))
    [delegate] = blocks("docs/omniroute.md", "sh")

    result = serve(server, {20128: llm.port}).post("/a2a", sent).json["result"]
    assert result.keys() == shown["result"].keys()
    assert result["artifacts"] == [{"type": "text", "content": "echo: 2+2?"}]

    hub.runners = [{"id": "r1", "capabilities": {"clis": [{"profile": "codex"}]}}]
    conductor = replaced(conductor, {"https://hub.example": "http://127.0.0.1:9000"})
    reply = curl(delegate, serve(conductor, {9000: hub.mock.port}), OPS_KEY="ops-secret")
    assert reply.keys() == delegated.keys()
    assert hub.requests("/v1/tasks")[0].json["requirements"] == {"cli": "codex"}
