"""The README and the manual: their links, their curl lines and the README's configuration."""

import json
import re

import pytest

from harness import ROOT, Client, Gate, Reply, chat, free_port
from harness.skills import answer, parts, send
from manual import FENCE, PAGES, blocks, moved, shell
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken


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


def readme_lines(port):
    [script] = [block for block in blocks("README.md", "sh") if block.startswith("curl")]
    send, stream = moved(script, {20128: port}).split("\n\n")
    return json.loads(shell(send))["result"], [event["params"] for event in events(shell(stream))]


def test_make_run_answers_the_readmes_curl_lines(demo):
    result, frames = readme_lines(demo.port)

    answer = result["artifacts"][0]["content"]
    assert "demo" in answer
    assert "".join(frame["chunk"]["content"] for frame in frames[:-1]) == answer
    assert frames[-1]["task"]["state"] == "completed"

    [dashboard] = re.findall(r"<http://127.0.0.1:20128(.*?)>", (ROOT / "README.md").read_text())
    assert "<title>A2A dashboard" in demo.get(dashboard).text


def test_make_run_answers_the_curl_lines_of_other_pages(demo):
    [costs] = blocks("docs/skills.md", "sh")
    assert (
        json.loads(shell(moved(costs, {20128: demo.port})))["result"]["metadata"]["range"] == "7d"
    )

    send, resume = (
        moved(block, {20128: demo.port}) for block in blocks("docs/protocol.md", "sh")[:2]
    )
    task = json.loads(shell(send))["task"]
    replayed = events(shell(resume, TASK=task["id"]))
    assert replayed[0]["task"]["id"] == task["id"]
    assert replayed[-1]["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"


def test_the_readmes_two_lines_front_an_agent_and_a_third_adds_an_api(lab):
    remote, api, port = RemoteAgent(lab), lab.mock(Reply({"total": 3})), free_port()
    front, skill, *_ = blocks("README.md", "nginx")
    lab.nginx(
        http=moved(front.replace("}", skill + "}"), {8080: port, 9000: remote.port, 8000: api.port})
    )
    agent = Client(port)
    assert answer(send(agent, "work", "Hello")) == "Hello"

    agent.endpoint = "/a2a/skills/order"
    assert parts(send(agent, "order", '{"id": 7}')) == [{"data": {"total": 3}}]
    assert api.requests[0].target == "/orders/7"


def test_the_readmes_llm_asks_before_it_refunds(lab):
    api = lab.mock(lambda call: Reply(call.path))
    script = [calls(Call("order", {"id": 7})), calls(Call("refund", {"id": 7})), results]
    llm = lab.mock(Model("openai", script))
    _, order, support, _ = blocks("README.md", "nginx")
    server = f"a2a on; a2a_require_key off; a2a_gateway {llm.url}; "
    ng = lab.nginx(server + moved(order + support, {8000: api.port}))

    task = send(ng, "support", "Refund order 7")
    assert [call["name"] for call in request(task)] == ["refund"]
    assert answer(send(ng, "support", "yes", taskId=task["id"])) == "/refunds"


def test_the_readmes_server_is_an_agent(lab):
    gateway, port = lab.mock(), free_port()
    gateway.on("/v1/models", Reply("the gateway's own"))
    server = blocks("README.md", "nginx")[-1]
    lab.nginx(http=moved(server, {8080: port, 4000: gateway.port}))
    agent = Client(port)

    result, frames = readme_lines(port)
    assert result["artifacts"][0]["content"] == "echo: Hello"
    assert frames[-1]["task"]["state"] == "completed"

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
