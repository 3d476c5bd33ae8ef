"""a2a_pass before each official server, on both bindings, with and without streaming."""

import itertools
import json

import pytest

from agents import BINDINGS, CRASH, SDKS, Agent, shared_server, wait_state
from dialects import (
    DIALECTS,
    Rpc10,
    chunk,
    message,
    read_until,
    refusal,
    state,
    status,
    streamed_text,
    text,
)
from harness import Client, Gate, wait_for
from test_clients import Sdk03, Sdk10, start, stop

KINDS = list(itertools.product(SDKS, BINDINGS, ["streams", "polled"]))

EXTENSION = {"uri": "https://example.com/units/v1", "params": {"system": "metric"}}


def only(wanted):
    """Runs a test on some kinds of agent, by a function of the SDK, the binding and the way."""
    kinds = [kind for kind in KINDS if wanted(*kind)]
    return pytest.mark.parametrize("agent", kinds, indirect=True, ids="-".join)


every_agent = only(lambda *_: True)
each_sdk = only(lambda _, binding, way: (binding, way) == ("JSONRPC", "streams"))


@pytest.fixture(scope="module")
def agents():
    servers = {sdk: shared_server(sdk) for sdk in SDKS}
    started = {
        (sdk, binding, way): Agent(servers[sdk], binding, way == "streams")
        for sdk, binding, way in KINDS
    }
    yield {kind: agent.start(extensions=[EXTENSION]) for kind, agent in started.items()}
    for agent in started.values():
        agent.stop()


@pytest.fixture(scope="module")
def nginx(agents, module_lab):
    locations = "".join(
        f"""location /{agent.tap.port} {{
            a2a on;
            a2a_namespace n{agent.tap.port};
            a2a_pass {agent.url} key=agent-key;
        }}"""
        for agent in agents.values()
    )
    # A stream waits a twelfth of the heartbeat for a bare message.
    settings = "a2a_key ann ann-key; a2a_key bob bob-key; a2a_heartbeat 10m;"
    return module_lab.nginx(settings + locations, workers=2)


@pytest.fixture
def agent(request, agents):
    agents[request.param].reset()
    return agents[request.param]


@pytest.fixture
def front(nginx, agent):
    client = Client(nginx.port)
    client.endpoint = f"/{agent.tap.port}"
    client.url += client.endpoint
    yield client
    client.disconnect()


@pytest.fixture
def ann(front):
    return Rpc10(front, "ann-key")


def holds(whole, members):
    return {name: whole.get(name) for name in members} == members


def reply_to(task, *parts):
    return message(*parts, taskId=task["id"], contextId=task["contextId"])


@every_agent
def test_files_and_data_pass_both_ways(agent, ann):
    parts = [
        {"text": "é 👩‍👩‍👧\r\n"},
        {"url": "https://example.com/a", "mediaType": "image/png"},
        {"data": {"price": 19.99, "list": [True, "a"]}},
        {"raw": "AAH+/w==", "mediaType": "application/octet-stream", "filename": "a.bin"},
    ]
    # On this binding, Python 0.3 takes a file's bytes for text, and JS 0.3 has no file names.
    if (agent.sdk, agent.binding) == ("python-0.3", "HTTP+JSON"):
        parts[-1]["raw"] = "QUFIKy93PT0="
    if (agent.sdk, agent.binding) == ("js-0.3", "HTTP+JSON"):
        del parts[-1]["filename"]

    task = ann.send(message(*parts))["task"]
    assert state(task) == "COMPLETED"
    assert [artifact["parts"] for artifact in task["artifacts"]] == [parts]
    assert len(agent.turns) == 1


@every_agent
def test_ids_and_keys_stay_on_their_own_side(agent, ann):
    agent.will(chunk("a"), status("COMPLETED", "Done"))
    seen = list(ann.stream(message("a")))
    seen.append(ann.get(seen[0]["task"]["id"]))

    (turn,) = agent.turns
    assert turn["taskId"] not in json.dumps(seen) and turn["contextId"] not in json.dumps(seen)
    assert {request.headers["Authorization"] for request in agent.tap.requests} == {
        "Bearer agent-key"
    }


@every_agent
def test_text_arrives_as_it_is_written(agent, ann):
    first, second = Gate(), Gate()
    last = chunk("!", append=True, lastChunk=True)
    agent.will(chunk("Hel"), first, chunk("lo", append=True), second, last, status("COMPLETED"))
    stream = ann.stream(message("a"))
    seen = read_until(stream, "Hel")
    first.open()
    seen += read_until(stream, "lo")
    second.open()
    seen += stream

    assert streamed_text(seen) == "Hello!" and state(seen[-1]["statusUpdate"]) == "COMPLETED"
    assert text(*ann.get(seen[0]["task"]["id"])["artifacts"]) == "Hello!"


@every_agent
def test_follow_ups_reach_the_same_task(agent, ann):
    agent.will(chunk("One "), status("INPUT_REQUIRED", "Which?"))
    agent.will(status("INPUT_REQUIRED", "Which?"))
    agent.will(chunk("red bolt", append=True), status("COMPLETED"))

    task = ann.send(message("buy"))["task"]
    assert (state(task), text(task["status"]["message"])) == ("INPUT_REQUIRED", "Which?")
    task = ann.send(reply_to(task, "that one"))["task"]
    assert (state(task), text(task["status"]["message"])) == ("INPUT_REQUIRED", "Which?")
    task = ann.send(reply_to(task, "red"))["task"]

    assert (state(task), text(*task["artifacts"])) == ("COMPLETED", "One red bolt")
    assert [text(m) for m in task["history"]] == ["buy", "Which?", "that one", "Which?", "red"]
    assert [text(turn["message"]) for turn in agent.turns] == ["buy", "that one", "red"]
    assert len({(turn["taskId"], turn["contextId"]) for turn in agent.turns}) == 1


@only(lambda sdk, *_: sdk == "js-1")
def test_the_old_question_is_not_taken_for_a_new_one(agent, ann):
    """This SDK begins each turn with the task as it was, and the agent may be slow to change it."""
    gate = Gate()
    agent.will(status("INPUT_REQUIRED", "Which?"))
    agent.will({"task": {}}, gate, chunk("red"), status("COMPLETED"))
    task = ann.send(message("buy"))["task"]
    ann.send(reply_to(task, "red"), wait=False)

    def told():
        return sum(b"INPUT_REQUIRED" in request.reply for request in agent.tap.requests)

    gate.wait_reached()
    wait_for(lambda: told() >= (2 if agent.streaming else 4), "the old question to be repeated")
    gate.open()
    assert text(*wait_state(ann, task, "COMPLETED")["artifacts"]) == "red"


@every_agent
def test_a_task_that_waited_for_a_login_goes_on_by_itself(agent, ann):
    gate = Gate()
    agent.will(status("AUTH_REQUIRED", "Log in"), gate, chunk("In"), status("COMPLETED"))
    task = ann.send(message("a"))["task"]
    assert (state(task), text(task["status"]["message"])) == ("AUTH_REQUIRED", "Log in")

    gate.open()
    assert text(*wait_state(ann, task, "COMPLETED")["artifacts"]) == "In"
    assert len(agent.turns) == 1


@every_agent
def test_cancel_reaches_a_running_task(agent, ann):
    agent.will(chunk("a"), Gate())
    stream = ann.stream(message("a"))
    task = read_until(stream, "a")[0]["task"]

    assert state(ann.cancel(task["id"])) == "CANCELED"
    assert state(list(stream)[-1]["statusUpdate"]) == "CANCELED"
    wait_for(lambda: agent.cancels, "the cancel")
    assert {cancel["taskId"] for cancel in agent.cancels} == {agent.turns[0]["taskId"]}


@every_agent
def test_cancel_reaches_a_waiting_task(agent, ann):
    agent.will(status("INPUT_REQUIRED", "Which?"))
    task = ann.send(message("a"))["task"]

    assert state(ann.cancel(task["id"])) == "CANCELED"
    # JS 0.3 does not tell its executor, and Python 1.x may drop what its executor publishes.
    wait_for(lambda: agent.cancels or state(agent.stored()) == "CANCELED", "the cancel")


@every_agent
def test_a_bare_message_stays_one(agent, ann):
    for send in lambda m: [ann.send(m)], ann.stream:
        agent.will({"message": {"parts": [{"text": "Hi"}]}})
        (item,) = send(message("a"))
        assert text(item["message"]) == "Hi"
        assert agent.turns[-1]["contextId"] not in json.dumps(item)


@every_agent
def test_a_failure_keeps_its_state_and_cause(agent, ann):
    for end in "FAILED", "REJECTED":
        agent.will(status(end, "Out of bolts"))
        task = ann.send(message("a"))["task"]
        assert (state(task), text(task["status"]["message"])) == (end, "Out of bolts")


# The stored task of a 0.3 server stays "working", so only a timeout would end the others.
@only(lambda sdk, _, way: sdk.endswith("-1") or (sdk, way) == ("js-0.3", "streams"))
def test_an_exception_in_the_agent_fails_the_task(agent, ann):
    agent.will(chunk("Hal"), gate := Gate(), CRASH)
    task = read_until(ann.stream(message("a")), "Hal")[0]["task"]
    gate.open()
    assert text(*wait_state(ann, task, "FAILED")["artifacts"]) == "Hal"


# On HTTP+JSON, the 0.3 servers themselves lose some of it.
@only(lambda sdk, binding, _: sdk.endswith("-1") or binding == "JSONRPC")
def test_metadata_passes_at_every_level(agent, ann):
    def marked(level, **members):
        return members | {"metadata": {level: {"é": [1.5, "a"]}}}

    uris = {"extensions": [EXTENSION["uri"]]}
    artifact = marked("artifact", artifactId="a", name="N", description="D", **uris)
    artifact["parts"] = [marked("part", text="a")]
    said = marked("said", parts=[marked("word", text="Done")], **uris)
    agent.will(
        {"task": marked("task")},
        {"artifactUpdate": marked("chunk", artifact=artifact)},
        {"statusUpdate": marked("end", status={"state": "TASK_STATE_COMPLETED", "message": said})},
    )
    sent = message(marked("question", text="a"), **marked("message"), **uris)
    seen = list(ann.stream(sent, **marked("request")))

    (turn,) = agent.turns
    assert turn["message"]["messageId"].startswith(sent.pop("messageId"))
    assert holds(turn["message"], sent)
    # JS 0.3 does not show its executor the request.
    assert agent.sdk == "js-0.3" or turn["metadata"] == marked("request")["metadata"]

    task = ann.get(seen[0]["task"]["id"])
    assert task["artifacts"] == [artifact]
    assert holds(task["status"]["message"], said)
    assert holds(task["metadata"], marked("task")["metadata"])
    if agent.streaming:
        (update,) = [item["artifactUpdate"] for item in seen if "artifactUpdate" in item]
        assert update["metadata"] == marked("chunk")["metadata"]
        assert holds(seen[-1]["statusUpdate"]["metadata"], marked("end")["metadata"])


@every_agent
def test_extensions_are_declared_requested_and_activated(agent, front, ann):
    uri = EXTENSION["uri"]
    params = {"message": message("a")}
    reply = ann.request(front.request, "send", params, headers={"A2A-Extensions": uri})
    assert state(reply.result["task"]) == "COMPLETED"
    assert agent.turns[0]["extensions"] == [uri]

    # The others do not say which they have activated.
    says = (agent.sdk, agent.binding, agent.streaming) in [
        ("python-0.3", "JSONRPC", False),
        ("js-1", "JSONRPC", False),
        ("js-1", "HTTP+JSON", False),
        ("js-1", "HTTP+JSON", True),
    ]
    assert reply.headers["A2A-Extensions"] == (uri if says else None)

    card = front.get(f"{front.endpoint}/.well-known/agent-card.json").json
    (declared,) = card["capabilities"]["extensions"]
    assert holds(declared, EXTENSION)


@only(lambda _, __, way: way == "streams")
@pytest.mark.parametrize("meanwhile", ["writes", "ends"])
def test_a_broken_stream_loses_and_doubles_nothing(agent, ann, meanwhile):
    away, back = Gate(), Gate()
    more = [chunk(piece, append=True) for piece in ("ab", "c", "ab")]
    agent.will(chunk("ab"), away, *more[:2], back, more[2], status("COMPLETED"))
    stream = ann.stream(message("a"))
    seen = read_until(stream, "ab")

    with agent.tap.broken():
        away.open()
        wait_for(lambda: text(*agent.stored()["artifacts"]) == "ababc", "the agent to write")
        if meanwhile == "ends":
            back.open()
            wait_for(lambda: state(agent.stored()) == "COMPLETED", "the agent to end")
    if meanwhile == "writes":
        seen += read_until(stream, "abc")
        back.open()
    seen += stream

    assert streamed_text(seen) == "ababcab" and state(seen[-1]["statusUpdate"]) == "COMPLETED"
    assert text(*ann.get(seen[0]["task"]["id"])["artifacts"]) == "ababcab"
    assert len(agent.turns) == 1


@each_sdk
def test_a_stream_that_keeps_breaking_while_the_agent_writes(agent, ann):
    """Python 1.x can give a new subscriber one chunk both in the task and as an update."""
    pieces = [f"{number} " for number in range(100)]
    gates = [Gate() for _ in pieces]
    steps = [(gate, chunk(piece, append=True)) for gate, piece in zip(gates, pieces, strict=True)]
    agent.will(chunk("Go "), *itertools.chain(*steps), status("COMPLETED"))
    stream = ann.stream(message("a"))
    seen = read_until(stream, "Go ")

    for first in range(0, len(pieces), 20):
        count = len(agent.tap.requests)
        agent.tap.cut()
        wait_for(lambda count=count: len(agent.tap.requests) > count, "nginx to come back")
        for gate in gates[first : first + 20]:
            gate.wait_reached()
            gate.open()
    seen += stream

    assert streamed_text(seen) == "Go " + "".join(pieces)
    assert state(seen[-1]["statusUpdate"]) == "COMPLETED" and len(agent.turns) == 1


@every_agent
def test_an_artifact_that_is_replaced_or_joined_by_another(agent, ann):
    other = {"artifactUpdate": {"artifact": {"artifactId": "b", "parts": [{"text": "Notes"}]}}}
    more = other, chunk("Fin"), chunk("al", append=True)
    agent.will(chunk("Draft"), gate := Gate(), *more, status("COMPLETED"))
    task = read_until(ann.stream(message("a")), "Draft")[0]["task"]
    gate.open()

    artifacts = wait_state(ann, task, "COMPLETED")["artifacts"]
    assert {a["artifactId"]: text(a) for a in artifacts} == {"a": "Final", "b": "Notes"}


@each_sdk
def test_two_callers_with_one_context_id_stay_apart(agent, front, ann):
    bob = Rpc10(front, "bob-key")
    for caller in ann, bob, ann, bob:
        assert caller.send(message("a", contextId="shared"))["task"]["contextId"] == "shared"

    anns, bobs, *again = (turn["contextId"] for turn in agent.turns)
    assert anns != bobs and again == [anns, bobs]


@each_sdk
def test_a_context_that_nginx_chose_goes_on(agent, ann):
    task = ann.send(message("a"))["task"]
    ann.send(message("b", contextId=task["contextId"]))
    ann.send(message("c"))

    first, second, other = (turn["contextId"] for turn in agent.turns)
    assert first == second != other


@each_sdk
def test_references_are_mapped_only_to_the_callers_own_tasks(agent, front, ann):
    own = ann.send(message("a"))["task"]["id"]
    bobs = Rpc10(front, "bob-key").send(message("a"))["task"]["id"]
    remote_own, remote_bobs = (turn["taskId"] for turn in agent.turns)

    ann.send(message("b", referenceTaskIds=[bobs, own, remote_bobs]))
    assert agent.turns[-1]["message"]["referenceTaskIds"] == [remote_own]


def converse(agent, caller):
    agent.will(status("INPUT_REQUIRED", "Which?"))
    task = caller.send(message("buy"))["task"]
    assert (state(task), text(task["status"]["message"])) == ("INPUT_REQUIRED", "Which?")

    agent.will(chunk("One "), chunk("bolt", append=True), status("COMPLETED"))
    seen = list(caller.stream(reply_to(task, {"data": {"sku": "bolt"}})))
    assert streamed_text(seen) == "One bolt" and state(seen[-1]["statusUpdate"]) == "COMPLETED"
    assert text(*caller.get(task["id"])["artifacts"]) == "One bolt"
    assert agent.turns[-1]["message"]["parts"] == [{"data": {"sku": "bolt"}}]
    assert refusal(caller.cancel, task["id"]) and not agent.cancels


@only(lambda sdk, _, way: sdk in ("python-0.3", "js-1") and way == "streams")
@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
def test_callers_get_every_dialect(agent, front, dialect):
    converse(agent, dialect(front, "ann-key"))


@each_sdk
def test_omniroutes_dialect_too(agent, front):
    params = {"messages": [{"role": "user", "content": "Hello"}]}
    task = front.rpc("message/send", params, key="ann-key").result
    assert task["task"]["state"] == "completed"
    assert [artifact["content"] for artifact in task["artifacts"]] == ["Hello"]


@pytest.mark.parametrize(
    "client, binding, agent",
    [
        ("python-0.3", "JSONRPC", ("js-1", "HTTP+JSON", "streams")),
        ("python-1", "HTTP+JSON", ("js-0.3", "JSONRPC", "polled")),
        ("js-0.3", "HTTP+JSON", ("python-1", "JSONRPC", "polled")),
        ("js-1", "JSONRPC", ("python-0.3", "HTTP+JSON", "streams")),
    ],
    indirect=["agent"],
)
def test_an_official_client_reaches_a_server_of_the_other_version(agent, front, client, binding):
    # The JS clients resolve the card's path against this.
    front.url += "/"
    sdk = (Sdk10 if client.endswith("-1") else Sdk03)(front, "ann-key")
    sdk.process, sdk.binding = start(client), binding
    try:
        converse(agent, sdk)
    finally:
        stop(sdk.process)
