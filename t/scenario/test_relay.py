"""a2a_pass: what passes between a caller and a remote agent, in each of the remote's dialects."""

import base64
import threading

import pytest

from dialects import DIALECTS, Rest03, Rpc10, message, read_until, refusal, state, text
from harness import wait_for
from remote_agent import RemoteAgent, echo

KINDS = [(dialect, streaming) for dialect in DIALECTS for streaming in (True, False)]


@pytest.fixture(
    scope="module",
    params=KINDS,
    ids=[f"{dialect.name}{'' if streaming else ' polled'}" for dialect, streaming in KINDS],
)
def pair(request, module_lab):
    remote = RemoteAgent(module_lab, *request.param, key="remote-secret")
    nginx = module_lab.nginx(
        f"a2a on; a2a_key ann ann-secret-0123456789; a2a_pass {remote.url} key=remote-secret;",
        workers=2,
    )
    return remote, Rpc10(nginx, "ann-secret-0123456789")


@pytest.fixture
def remote(pair):
    remote = pair[0]
    remote.behaviour = echo
    remote.cancelable = True
    remote.headers = {}
    remote.turns.clear()
    remote.calls.clear()
    return remote


@pytest.fixture
def a2a(pair):
    return pair[1]


def said(task):
    return [text(each) for each in task["history"] if each["role"] == "ROLE_AGENT"]


def test_a_send_and_a_stream_give_the_answer_under_our_own_ids(remote, a2a):
    task = a2a.send(message("hello", contextId="mine"))["task"]
    items = list(a2a.stream(message("again", contextId="mine")))

    assert (state(task), text(*task["artifacts"])) == ("COMPLETED", "hello")
    assert read_until(iter(items), "again") and state(items[-1]["statusUpdate"]) == "COMPLETED"
    assert task["contextId"] == "mine" and len(remote.calls["send"]) == 2
    for turn in remote.turns:
        for id in turn.task.value["id"], turn.task.value["contextId"]:
            assert id not in str([task, items, a2a.list()])
        seen = str(turn.request.headers) + turn.request.body.decode()
        assert task["id"] not in seen and "mine" not in seen and "ann-secret" not in seen
        assert turn.request.headers["X-A2A-Caller"] == "ann"


def test_the_extension_headers_pass_both_ways(remote, a2a):
    name = "A2A-Extensions" if remote.dialect.v1 else "X-A2A-Extensions"
    remote.headers = {name: "urn:a", name.lower(): "urn:b"}
    asked = {"A2A-Extensions": "urn:a, urn:b, urn:c%20d"}
    params = {"message": message("hi")}
    reply = a2a.request(a2a.client.request, "send", params, headers=asked)
    assert remote.turns[0].request.headers[name] == asked["A2A-Extensions"]
    assert reply.headers["A2A-Extensions"] == "urn:a, urn:b"


def test_a_bare_message_stays_one(remote, a2a):
    remote.behaviour = lambda turn: turn.reply("hi", metadata={"k": "v"})
    reply = a2a.send(message("hello", contextId="mine"))["message"]
    assert (text(reply), reply["metadata"], reply["contextId"]) == ("hi", {"k": "v"}, "mine")
    assert "taskId" not in reply


def test_files_data_and_metadata_pass_both_ways(remote, a2a):
    def answer(turn):
        turn.status("WORKING", "thinking", metadata={"event": 1}, extensions=["urn:e"])
        described = {"name": "n", "description": "d", "metadata": {"artifact": [1]}}
        turn.chunk(*turn.message["parts"], artifact=described, metadata={"chunk": 2})
        turn.status("REJECTED", {"text": "no", "metadata": {"part": 3}})

    parts = [
        {"text": "one part"},
        {"text": "and another"},
        {"text": "žluť 🐢", "metadata": {"z": 1, "a": 12345678901234567890}},
        {"raw": base64.b64encode(bytes(range(256))).decode(), "mediaType": "image/png"},
        {"url": "https://example.com/a b", "filename": "a.pdf", "mediaType": "application/pdf"},
        {"data": {"z": 1.5, "a": [None]}, "metadata": {"adk_type": "function_response"}},
    ]
    remote.behaviour = answer
    sent = message(*parts, metadata={"of": "message"}, extensions=["urn:e"])
    modes = {"acceptedOutputModes": ["text/plain", "image/*"]}
    task = a2a.send(sent, configuration=modes, metadata={"of": "request"})["task"]

    (turn,) = remote.turns
    assert turn.message["parts"] == parts and turn.message["messageId"].startswith(
        sent["messageId"]
    )
    assert (turn.message["metadata"], turn.message["extensions"]) == ({"of": "message"}, ["urn:e"])
    assert turn.params["metadata"] == {"of": "request"}
    assert turn.params["configuration"]["acceptedOutputModes"] == modes["acceptedOutputModes"]

    described = {"name": "n", "description": "d", "metadata": {"artifact": [1]}}
    assert task["artifacts"] == [{"artifactId": "a", "parts": parts} | described]
    assert (state(task), task["metadata"]) == ("REJECTED", {"event": 1, "chunk": 2})
    assert task["status"]["message"]["parts"] == [{"text": "no", "metadata": {"part": 3}}]
    assert said(task) == ["thinking", "no"] and task["history"][1]["extensions"] == ["urn:e"]


def test_follow_ups_go_to_the_same_task_and_an_old_question_is_not_asked_again(remote, a2a):
    go = threading.Event()

    def interview(turn):
        turn.chunk(turn.text)
        if turn.text == "Ann":
            turn.cut()
            turn.wait(go)
        turn.status(*("COMPLETED",) if turn.text == "Oslo" else ("INPUT_REQUIRED", "And?"))

    remote.behaviour = interview
    task = a2a.send(message("start"))["task"]
    assert (state(task), text(task["status"]["message"])) == ("INPUT_REQUIRED", "And?")

    remote.calls.clear()
    stream = a2a.stream(message("Ann", taskId=task["id"]))
    read_until(stream, "startAnn")
    wait_for(lambda: len(remote.calls["get"]) > 2)
    assert state(a2a.get(task["id"])) == "WORKING"
    go.set()
    assert state(list(stream)[-1]["statusUpdate"]) == "INPUT_REQUIRED"

    task = a2a.send(message("Oslo", taskId=task["id"]))["task"]
    assert (state(task), text(*task["artifacts"])) == ("COMPLETED", "startAnnOslo")
    assert said(task) == ["And?", "And?"]
    assert len({turn.task for turn in remote.turns}) == 1


def test_a_message_that_answers_a_follow_up_leaves_the_task_waiting(remote, a2a):
    if not remote.streaming:
        pytest.skip("a send that does not wait is answered with the task")
    remote.behaviour = lambda turn: (
        turn.reply("Pardon?") if turn.follow_up else turn.status("INPUT_REQUIRED", "Where?")
    )
    task = a2a.send(message("go"))["task"]
    task = a2a.send(message("mumble", taskId=task["id"]))["task"]
    assert (state(task), said(task)) == ("INPUT_REQUIRED", ["Where?", "Pardon?"])


def test_a_task_that_waits_for_authorization_goes_on_by_itself(remote, a2a):
    granted = threading.Event()

    def ask(turn):
        turn.status("AUTH_REQUIRED", "Sign in")
        turn.wait(granted)
        echo(turn)

    remote.behaviour = ask
    task = a2a.send(message("secret"))["task"]
    assert (state(task), text(task["status"]["message"])) == ("AUTH_REQUIRED", "Sign in")
    remote.cut_streams()
    wait_for(lambda: len(remote.calls["get"]) > 2)
    assert state(a2a.get(task["id"])) == "AUTH_REQUIRED"

    granted.set()
    wait_for(lambda: state(a2a.get(task["id"])) == "COMPLETED")
    task = a2a.get(task["id"])
    assert (text(*task["artifacts"]), said(task)) == ("secret", ["Sign in"])


def test_a_follow_up_may_answer_a_request_for_authorization(remote, a2a):
    remote.behaviour = lambda turn: (
        echo(turn) if turn.follow_up else turn.status("AUTH_REQUIRED", "Sign in")
    )
    task = a2a.send(message("go"))["task"]
    task = a2a.send(message("token", taskId=task["id"]))["task"]
    assert (state(task), text(*task["artifacts"])) == ("COMPLETED", "token")
    assert said(task) == ["Sign in"] and not remote.calls["cancel"]


def test_a_broken_stream_loses_and_doubles_nothing(remote, a2a):
    steps = [threading.Event() for _ in range(3)]

    def count(turn):
        turn.chunk({"data": {"done": 0}}, id="progress")
        for number, step in enumerate(steps):
            turn.chunk(f"{number}é")
            turn.status("WORKING", f"step {number}")
            turn.cut()
            turn.chunk("-")
            turn.wait(step)
        turn.chunk({"data": {"done": 3}}, id="progress", append=False)
        turn.status("COMPLETED", "done")

    remote.behaviour = count
    stream = a2a.stream(message("count"))
    items = []
    for number, step in enumerate(steps):
        items += read_until(stream, f"{number}é-")
        step.set()
    items += stream

    task = a2a.get(items[0]["task"]["id"])
    assert (state(task), text(*task["artifacts"])) == ("COMPLETED", "0é-1é-2é-")
    assert task["artifacts"][0]["parts"] == [{"data": {"done": 3}}]
    assert said(task) == ["step 0", "step 1", "step 2", "done"]
    assert len(remote.calls["send"]) == 1


def test_cancel_reaches_the_remote_unless_that_refuses(remote, a2a):
    remote.behaviour = lambda turn: turn.chunk("begun")
    stream = a2a.stream(message("work"))
    id = read_until(stream, "begun")[0]["task"]["id"]
    (turn,) = remote.turns

    remote.cancelable = False
    refused = refusal(a2a.cancel, id)
    assert refused.code == -32002 and turn.task.value["id"] not in refused.message
    assert state(a2a.get(id)) == "WORKING"

    remote.cancelable = True
    assert state(a2a.cancel(id)) == state(turn.task.value) == "CANCELED"
    assert state(list(stream)[-1]["statusUpdate"]) == "CANCELED"
    assert {request.headers["X-A2A-Caller"] for request in remote.calls["cancel"]} == {"ann"}


def test_a_cancel_that_comes_before_the_remotes_id_still_reaches_it(remote, a2a):
    go = threading.Event()
    remote.behaviour = lambda turn: go.wait(60) and turn.begin()
    id = a2a.send(message("work"), wait=False)["task"]["id"]
    (turn,) = wait_for(lambda: remote.turns)

    assert state(a2a.cancel(id)) == "CANCELED"
    go.set()
    wait_for(lambda: state(turn.task.value) == "CANCELED")


def test_a_remote_that_restarts_fails_the_task_and_keeps_its_text(remote, a2a):
    remote.behaviour = lambda turn: turn.chunk("half")
    stream = a2a.stream(message("work"))
    id = read_until(stream, "half")[0]["task"]["id"]
    remote.forget()
    list(stream)

    task = a2a.get(id)
    assert (state(task), text(*task["artifacts"])) == ("FAILED", "half")
    assert "no longer has the task" in text(task["status"]["message"])
    assert len(remote.calls["send"]) == 1


def test_a_refusal_fails_the_task_in_the_remotes_words_without_its_ids(remote, a2a):
    remote.behaviour = lambda turn: turn.status("INPUT_REQUIRED")
    id = a2a.send(message("go"))["task"]["id"]
    remote.turns[0].status("COMPLETED")

    task = a2a.send(message("late", taskId=id))["task"]
    assert state(task) == "FAILED"
    assert text(task["status"]["message"]).endswith("error: Task [id] is in terminal state")


def test_references_are_mapped_both_ways(remote, a2a):
    if remote.dialect.name == Rest03.name:
        pytest.skip("this encoding has no references")
    first = a2a.send(message("one"))["task"]["id"]
    theirs = remote.turns[0].task.value["id"]
    remote.behaviour = lambda turn: turn.status(
        "COMPLETED", "see", referenceTaskIds=[theirs, "private", turn.task.value["id"]]
    )
    task = a2a.send(message("two", referenceTaskIds=["junk", first, theirs]))["task"]
    assert remote.turns[1].message["referenceTaskIds"] == [theirs]
    assert task["status"]["message"]["referenceTaskIds"] == [first, task["id"]]
