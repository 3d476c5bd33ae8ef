"""a2a_pass before an agent that ADK's to_a2a() serves, whose model is a mock."""

import pytest

from agents import shared_server
from dialects import DIALECTS, Rpc10, message, state, streamed_text, text
from harness import Gate, Reply
from tap import Tap


def says(part, **options):
    return Reply({"content": {"role": "model", "parts": [part]}}, **options)


def calls(name, **args):
    return says({"function_call": {"name": name, "args": args}})


def recalls(request):
    """Repeats all that the user has said in the session."""
    said = [part["text"] for c in request.json if c["role"] == "user" for part in c["parts"]]
    return says({"text": ", ".join(said)})


@pytest.fixture(scope="module")
def servers(module_lab):
    model, tap = module_lab.mock(recalls), Tap()
    tap.start(shared_server("adk").serve(url=tap.url, script=model.url))
    config = f"a2a on; a2a_key ann ann-key; a2a_key bob bob-key; a2a_pass {tap.url};"
    yield module_lab.nginx(config), model, tap
    tap.stop()


@pytest.fixture
def model(servers):
    servers[1].reset()
    return servers[1]


@pytest.fixture
def ann(servers):
    return Rpc10(servers[0], "ann-key")


def test_the_card_has_its_name_and_tools(ann):
    ann.send(message("a"))
    card = ann.client.get("/.well-known/agent-card.json").json
    assert (card["name"], card["description"]) == ("shop", "Sells bolts.")
    assert [skill["id"] for skill in card["skills"]] == ["shop", "shop-price", "shop-approve"]


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
def test_tool_calls_and_the_answer_are_streamed(ann, model, dialect):
    model.queue(calls("price", sku="bolt"), says({"text": "2.50"}))
    seen = list(dialect(ann.client, ann.key).stream(message("How much?")))
    assert streamed_text(seen) == "2.50" and state(seen[-1]["statusUpdate"]) == "COMPLETED"

    statuses = [item["statusUpdate"]["status"] for item in seen if "statusUpdate" in item]
    call, result, _ = (each["message"]["parts"][0] for each in statuses if "message" in each)
    assert call["metadata"] == {"adk_type": "function_call"}
    assert result["data"]["response"] == {"sku": "bolt", "price": 2.5}


def test_each_caller_has_a_session_of_their_own(ann, model):
    bob = Rpc10(ann.client, "bob-key")
    answers = [
        text(*caller.send(message(said, contextId="shared"))["task"]["artifacts"])
        for caller, said in [(ann, "one"), (bob, "eins"), (ann, "two"), (bob, "zwei")]
    ]
    assert answers == ["one", "eins", "one, two", "eins, zwei"]


def test_a_long_running_tool_is_answered_by_a_follow_up(ann, model):
    model.queue(calls("approve", amount=3), says({"text": "Bought"}))
    task = ann.send(message("Buy"))["task"]
    (call,) = task["status"]["message"]["parts"]
    assert state(task) == "INPUT_REQUIRED" and call["metadata"]["adk_is_long_running"] is True

    data = {"id": call["data"]["id"], "name": "approve", "response": {"approved": True}}
    answer = {"data": data, "metadata": {"adk_type": "function_response"}}
    task = ann.send(message(answer, taskId=task["id"]))["task"]
    assert (state(task), text(*task["artifacts"])) == ("COMPLETED", "Bought")
    (told,) = model.requests[-1].json[-1]["parts"]
    assert told["function_response"]["response"] == {"approved": True}


def test_cancel_stops_the_call_to_the_model(ann, model):
    model.queue(says({"text": "Late"}, hold=Gate()))
    task = ann.send(message("a"), wait=False)["task"]
    request = model.wait_request()
    assert state(ann.cancel(task["id"])) == "CANCELED"
    request.wait_closed()


def test_a_failure_of_the_model_fails_the_task(ann, model):
    model.queue(Reply(status=500))
    task = ann.send(message("a"))["task"]
    assert state(task) == "FAILED" and "Agent execution failed" in text(task["status"]["message"])


def test_a_broken_stream_is_picked_up(ann, model, servers):
    tap = servers[2]
    model.queue(says({"text": "Hello"}, hold=(gate := Gate())))
    stream = ann.stream(message("a"))
    while "adk_app_name" not in str(next(stream)):
        pass
    tap.cut()
    gate.open()

    seen = list(stream)
    assert streamed_text(seen) == "Hello" and state(seen[-1]["statusUpdate"]) == "COMPLETED"
    assert len(model.requests) == 1
