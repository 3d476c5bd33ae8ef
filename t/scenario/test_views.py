"""Answers as frameworks need them, and as everybody else still gets them."""

import json
import re
import uuid

import pytest

from dialects import (
    DIALECTS,
    Rpc03,
    Rpc10,
    chunk,
    echo_agent,
    items,
    message,
    read_until,
    refusal,
    state,
    status,
    streamed_text,
    text,
)
from harness import CUT, Gate, Reply, chat, sse

ADK = {"text": "Hi", "metadata": {"is_user_input": True}}
RELAYED = "For context: below is a transcript of what another agent did, quoted between"
DATA = {"price": 2.5, "tags": ["é"]}
BREAKS = "a\u2028b\u2029\u0085\u0085 c… ¨ \u2027\u202a \u0145\u2028"


@pytest.fixture(scope="module")
def servers(module_lab, store):
    mock = module_lab.mock()
    server = f"""
        {echo_agent(mock)}
        a2a_namespace one;
        a2a_default_model p/m;
        a2a_skill chat {{ prompt Answer.; }}
        a2a_skill quote {{ pass {mock.url}; body data; example Bolts; example '{{"n": 2}}'; }}
        a2a_skill bare {{ pass {mock.url}; body data; }}
        a2a_skill typed {{ pass {mock.url}; body data; input_modes application/geo+json; }}
        a2a_skill json {{ pass {mock.url}; input_modes application/json; }}
        a2a_skill look {{ pass {mock.url}; input_modes image/*; }}
        location /whole {{ a2a on; a2a_card {{ streaming off; }} }}
    """
    provider = f"a2a_provider p {{ url {mock.url}/v1; model m; }}"
    return module_lab.nginx(server, provider, store=store, workers=2), mock


@pytest.fixture
def nginx(servers):
    return servers[0]


@pytest.fixture
def mock(servers):
    servers[1].reset()
    return servers[1]


@pytest.fixture(params=DIALECTS, ids=lambda dialect: dialect.__name__)
def agent(request, nginx):
    return request.param(nginx, str(uuid.uuid4()))


def artifact(id, *parts, metadata=None, **members):
    described = {"metadata": metadata} if metadata else {}
    return {
        "artifactUpdate": {"artifact": {"artifactId": id, "parts": parts} | described} | members
    }


def last_chunks(stream):
    """All that ADK keeps of a stream's artifacts."""
    updates = [item["artifactUpdate"] for item in stream if "artifactUpdate" in item]
    return [(text(u["artifact"]), u.get("append", False)) for u in updates if u.get("lastChunk")]


def final_status(stream):
    return stream[-1]["statusUpdate"]["status"]


@pytest.mark.parametrize("skill", ["chat", "echo"])
def test_adk_gets_the_pieces_and_then_the_whole(agent, mock, skill):
    gate = Gate()
    mock.queue(chat("Hel", gate, "lo") if skill == "chat" else Reply(chunks=["Hel", gate, "lo"]))
    stream = agent.stream(message(ADK), metadata={"skill": skill})
    seen = read_until(stream, "Hel")
    task = seen[0]["task"]["id"]
    resumed = agent.subscribe(task, headers={"Last-Event-ID": agent.last_event_id})
    joined = agent.subscribe(task)
    gate.open()

    for got in [[*seen, *stream], [*resumed], [*joined]]:
        assert last_chunks(got) == last_chunks(got[-2:]) == [("Hello", False)]
        assert streamed_text(got[:-2]) == "Hello"
        assert state(got[-1]["statusUpdate"]) == "COMPLETED"

    assert text(*agent.get(task)["artifacts"]) == "Hello"


def test_a_stream_cut_after_the_whole_resumes_to_its_status(agent, mock):
    mock.queue(items(chunk("a"), chunk("b", append=True)))
    stream = agent.stream(message(ADK))
    task = next(stream)["task"]["id"]
    next(item for item in stream if last_chunks([item]))
    rest = list(agent.subscribe(task, headers={"Last-Event-ID": agent.last_event_id}))
    assert state(rest[-1]["statusUpdate"]) == "COMPLETED"


@pytest.mark.parametrize(
    "parts, whole",
    [
        ([{"text": "Hi", "metadata": {"adk_thought": False}}], True),
        ([RELAYED, "[writer] said: Hi"], True),
        (["Hi"], False),
        ([{"text": "is_user_input", "metadata": {"about": {"adk_type": "is_user_input"}}}], False),
    ],
)
def test_only_adk_gets_the_text_again(nginx, mock, parts, whole):
    mock.queue(Reply("Hello"))
    got = list(Rpc10(nginx).stream(message(*parts)))
    assert streamed_text(got) == "Hello" * (1 + whole)
    assert "message" not in final_status(got)


def test_adk_gets_each_artifact_of_a_turn_once(agent, mock):
    mock.queue(
        items(
            artifact("whole", {"text": "W"}, lastChunk=True),
            artifact("open", {"text": "a"}),
            artifact("eager", {"text": "w"}),
            artifact("eager", {"text": "x"}, append=True, lastChunk=True),
            artifact("open", {"text": "b"}, append=True),
            artifact("eager", {"text": "y"}, append=True, lastChunk=True),
            status("INPUT_REQUIRED", "More?"),
        ),
        Reply("Done"),
    )
    first = list(agent.stream(message(ADK)))
    assert last_chunks(first) == [("W", False), ("ab", False), ("wxy", False)]

    # ADK's answer to a question has no mark of its own.
    second = agent.stream(message("yes", taskId=first[0]["task"]["id"]))
    assert last_chunks(second) == [("Done", False)]


def test_adk_gets_again_what_it_missed_before_subscribing(agent, mock):
    gate = Gate()
    mock.queue(items(artifact("whole", {"text": "W"}, lastChunk=True), gate))
    task = read_until(agent.stream(message(ADK)), "W")[0]["task"]["id"]
    joined = agent.subscribe(task)
    gate.open()
    assert last_chunks(joined) == [("W", False)]


def test_half_an_answer_is_not_given_to_adk_as_whole(agent, mock):
    gate = Gate()
    mock.queue(Reply(chunks=["Hel", gate, CUT]))
    stream = agent.stream(message(ADK))
    read_until(stream, "Hel")
    gate.open()
    rest = list(stream)
    assert (last_chunks(rest), state(rest[-1]["statusUpdate"])) == ([], "FAILED")


def test_adk_gets_data_as_text_unless_it_is_its_own(agent, mock):
    mock.handler = Reply(DATA)
    [(streamed, _)] = last_chunks(agent.stream(message(ADK)))
    task = agent.send(message(ADK))["task"]
    assert json.loads(streamed) == json.loads(text(*task["artifacts"])) == DATA
    assert agent.get(task["id"])["artifacts"][0]["parts"] == [{"data": DATA}]

    call = {"data": {"name": "f"}, "metadata": {"adk_type": "function_call"}}
    mock.handler = items(artifact("a", call))
    assert agent.send(message(ADK))["task"]["artifacts"][0]["parts"] == [call]


@pytest.mark.parametrize("sent", ["Hi", {"data": {}}], ids=["text", "data"])
def test_data_alone_is_spelled_out_for_a_03_caller_that_writes_text(agent, mock, sent):
    mock.handler = Reply(DATA)
    task = agent.send(message(sent))["task"]
    got = list(agent.stream(message(sent)))

    assert task["artifacts"][0]["parts"] == [{"data": DATA}]
    assert got[-2]["artifactUpdate"]["artifact"]["parts"] == [{"data": DATA}]
    assert "message" not in agent.get(task["id"])["status"]

    for ending in task["status"], final_status(got):
        if agent.v1 or sent != "Hi":
            assert "message" not in ending
        else:
            assert json.loads(text(ending["message"])) == DATA


def test_a_bare_message_of_data_is_spelled_out_too(nginx, mock):
    bare = {"message": {"role": "ROLE_AGENT", "parts": [{"data": DATA}]}}
    mock.queue(Reply(bare, type="application/a2a+json"))
    data, spelled = Rpc03(nginx).send(message("Hi"))["message"]["parts"]
    assert data["data"] == json.loads(spelled["text"]) == DATA


def test_an_answer_with_text_is_not_spelled_out(nginx, mock):
    mock.queue(items(artifact("a", {"data": DATA}), chunk("Cheap", append=True)))
    assert "message" not in final_status(list(Rpc03(nginx).stream(message("Hi"))))


@pytest.mark.parametrize("skill", ["quote", "typed"])
def test_text_that_is_a_json_object_is_a_data_skills_data(agent, mock, skill):
    typed = '\ufeff\r\n {"z": 1, "big": 123456789012345678901234567890, "a": "é"}\n'
    mock.queue(Reply("ok"))
    task = agent.send(message(typed), metadata={"skill": skill})["task"]
    [request] = mock.requests
    assert request.headers["Content-Type"] == "application/json"
    assert request.body.decode() == '{"z":1,"big":123456789012345678901234567890,"a":"é"}'
    assert task["history"][0]["parts"] == [{"text": typed}]


@pytest.mark.parametrize(
    "parts, cause",
    [
        (["Two bolts"], "line 1, column 1"),
        (['{"n": 1} and more'], "line 1, column 10"),
        (["[1]"], "another kind of value"),
        (["{}", "{}"], "text/plain"),
    ],
)
def test_other_text_is_not_data(nginx, mock, parts, cause):
    refused = refusal(Rpc10(nginx).send, message(*parts), metadata={"skill": "quote"})
    assert (refused.code, mock.requests) == (-32005, []) and cause in refused.message


@pytest.mark.parametrize("skill", ["quote", "bare", "typed", "json", "look", "words", "chat"])
def test_the_example_of_a_skills_page_works(nginx, mock, skill):
    mock.handler = chat("ok") if skill == "chat" else Reply("ok")
    [example] = re.findall(r"```json\n(.*)\n```", nginx.get(f"/a2a/skills/{skill}/SKILL.md").text)
    task = nginx.post("/a2a", example, headers={"A2A-Version": "1.0"}).result["task"]
    assert text(*task["artifacts"]) == "ok"
    assert skill != "quote" or mock.requests[0].json == {"n": 2}


def test_a_first_chunk_appends_to_nothing_whatever_the_service_says(agent, mock):
    def turn(ids, *ending, **members):
        mock.queue(items(*(artifact(id, {"text": "."}, append=True) for id in ids), *ending))
        stream = agent.stream(message("Hi", **members))
        updates = [item["artifactUpdate"] for item in stream if "artifactUpdate" in item]
        return updates[0]["taskId"], [update.get("append", False) for update in updates]

    task, appended = turn("aba", status("INPUT_REQUIRED"))
    assert appended == [False, False, True]
    assert turn("bcc", taskId=task) == (task, [True, False, True])


def test_an_artifacts_metadata_is_merged_until_it_is_replaced(agent, mock):
    part = {"text": "."}
    mock.queue(
        items(
            *(artifact(id, part, metadata={"x": 1, "y": 1}) for id in "ab"),
            *(artifact(id, part, metadata={"y": 2, "z": 3}, append=True) for id in "ab"),
            artifact("a", part, append=True),
            artifact("b", part, metadata={"new": 1}),
        )
    )
    artifacts = agent.send(message("Hi"))["task"]["artifacts"]
    assert [a["metadata"] for a in artifacts] == [{"x": 1, "y": 2, "z": 3}, {"new": 1}]


@pytest.mark.parametrize("method", ["SendStreamingMessage", "message/stream"])
def test_no_frame_holds_what_unicode_calls_a_line_break(nginx, mock, method):
    parts = [{"text": BREAKS}, {"data": {BREAKS: BREAKS}, "metadata": {"m": BREAKS}}]
    mock.queue(items(artifact("a", *parts)))
    body = nginx.rpc(method, {"message": message(BREAKS)}, id=BREAKS).text
    assert body.splitlines() == body.split("\n")[:-1]

    frames = [json.loads(line[6:]) for line in body.splitlines() if line.startswith("data: ")]
    assert json.dumps(frames).count(json.dumps(BREAKS)) >= 4 + len(frames)


def test_nor_does_an_error_or_omniroutes_stream(nginx, mock):
    mock.queue(Reply(type="text/event-stream", chunks=[sse(chunk(BREAKS))]))
    answered = nginx.rpc("message/stream", {"messages": [{"role": "user", "content": "Hi"}]})
    refused = nginx.rpc("tasks/resubscribe", {"id": "none"}, id=BREAKS)
    for reply in answered, refused:
        assert reply.text.splitlines() == reply.text.split("\n")[:-1]
        assert "a\\u2028b\\u2029\\u0085\\u0085 c…" in reply.text


def test_streaming_off(agent, nginx, monkeypatch):
    monkeypatch.setattr(nginx, "endpoint", "/whole")
    card = nginx.get("/whole/.well-known/agent-card.json").json
    assert card["capabilities"]["streaming"] is False

    task = agent.send(message("Hi"), metadata={"skill": "chat"})["task"]
    assert text(*task["artifacts"]) == "echo: Hi"
    for refused in refusal(agent.stream, message("Hi")), refusal(agent.subscribe, task["id"]):
        assert refused.code == -32004 and "streaming off" in refused.message


@pytest.mark.parametrize("chat_form", [False, True])
def test_a_send_without_a_version_starts_a_conversation(nginx, mock, chat_form):
    def send(said, **ids):
        params = {"messages": [{"role": "user", "content": said}]} | ids
        params = params if chat_form else {"message": message(said, **ids)}
        return nginx.rpc("SendMessage", params | {"metadata": {"skill": "chat"}}).result["task"]

    first = send("one")
    send("two", contextId=first["contextId"])
    heard = [entry["content"] for entry in mock.requests[1].json["messages"]]
    assert heard == ["Answer.", "one", "echo: one", "two"]
    assert ("task" in nginx.rpc("tasks/get", {"id": first["id"]}).result) == chat_form
