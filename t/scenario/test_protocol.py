"""Every operation of standard A2A, in every dialect and on both stores."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from dialects import (
    DIALECTS,
    Refused,
    Rest03,
    Rest10,
    Rpc03,
    Rpc10,
    chunk,
    echo,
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
from harness import Gate, Reply, wait_for

PARTS = [
    {"text": '\ufeff "é" \\ 👩‍👩‍👧 \r\n\0 \u2028</script>', "metadata": {"n": [1, None]}},
    {"text": ""},
    {"raw": "AAH+/w==", "filename": "ü.bin", "mediaType": "application/octet-stream"},
    {"url": "https://example.com/a?b=c&d", "filename": "a.png", "mediaType": "image/png"},
    {"data": {"price": 19.99, "big": 10**30, "data": {"": [True, None]}}, "metadata": {"a": "b"}},
    {"data": {}},
]


@pytest.fixture(scope="module")
def servers(module_lab, store):
    service = module_lab.mock(echo)
    return module_lab.nginx(echo_agent(service), store=store, workers=2), service


@pytest.fixture
def nginx(servers):
    return servers[0]


@pytest.fixture
def service(servers):
    servers[1].reset()
    return servers[1]


@pytest.fixture
def key():
    """Makes each test a caller with no earlier tasks."""
    return str(uuid.uuid4())


@pytest.fixture(params=DIALECTS, ids=lambda dialect: dialect.__name__)
def agent(request, nginx, key):
    return request.param(nginx, key)


@pytest.fixture(params=[Rpc10, Rest10], ids=lambda dialect: dialect.__name__)
def agent10(request, nginx, key):
    return request.param(nginx, key)


def waiting_task(agent, service, **members):
    service.queue(items(status("INPUT_REQUIRED", "Which?")))
    return agent.send(message("book", **members))["task"]


def test_parts_reach_the_service_and_every_dialect_unchanged(agent, nginx, service, key):
    sent = message(*PARTS, metadata={"k": "v"}, extensions=["urn:x"], contextId="c 1")
    task = agent.send(sent, metadata={"tone": 1})["task"]

    assert state(task) == "COMPLETED"
    assert task["artifacts"][0]["parts"] == PARTS
    assert task["history"] == [sent | {"taskId": task["id"]}]
    assert service.wait_request().json["message"] == task["history"][0]
    for dialect in DIALECTS:
        assert dialect(nginx, key).get(task["id"]) == task

    old = nginx.rpc("tasks/get", {"taskId": task["id"]}, key=key).result["task"]
    assert old["state"] == "completed" and old["metadata"] == {"tone": 1}
    assert old["input"]["messages"] == [
        {"role": "user", "content": PARTS[0]["text"] + "\n", "parts": PARTS}
    ]
    assert [a["type"] for a in old["artifacts"]] == ["text", "text", "file", "url", "json", "json"]


@pytest.mark.parametrize("value", [[1, 2], "text", 0, False, None])
def test_data_that_is_no_object_is_wrapped_for_03_and_unwrapped_from_it(nginx, key, value):
    task = Rpc10(nginx, key).send(message({"data": value, "metadata": {"a": 1}}))["task"]
    wrapped = {"data": {"value": value}, "metadata": {"a": 1, "data_part_compat": True}}

    for old in Rpc03(nginx, key), Rest03(nginx, key):
        assert old.get(task["id"])["artifacts"][0]["parts"] == [wrapped]
        again = old.send(message(wrapped))["task"]
        parts = Rpc10(nginx, key).get(again["id"])["artifacts"][0]["parts"]
        assert parts == [{"data": value, "metadata": {"a": 1}}]


def test_omniroute_task_reads_in_every_dialect(agent, nginx, key):
    chat = [
        {"role": "system", "content": "Be brief."},
        {"role": "assistant", "content": "Yes?"},
        {"content": "hi"},
    ]
    id = nginx.rpc("message/send", {"messages": chat}, key=key).result["task"]["id"]
    task = agent.get(id)

    assert state(task) == "COMPLETED" and text(*task["artifacts"]) == "hi"
    assert [(m["role"], text(m), m.get("metadata")) for m in task["history"]] == [
        ("ROLE_USER", "Be brief.", {"chatRole": "system"}),
        ("ROLE_AGENT", "Yes?", None),
        ("ROLE_USER", "hi", None),
    ]
    assert len({m["messageId"] for m in task["history"]}) == 3


def test_skill_is_chosen_by_either_metadata(agent, service):
    agent.send(message("a"))
    agent.send(message("b", metadata={"skill": "words"}))
    agent.send(message("c", metadata={"skill": "echo"}), metadata={"skill": "words"})
    assert [request.path for request in service.requests] == ["/echo", "/words", "/words"]

    refused = refusal(agent.send, message("d"), metadata={"skill": "constructor"})
    assert (refused.code, refused.message) == (-32602, "Unknown skill: constructor")


def test_part_that_the_skill_cannot_take_is_refused(agent, service):
    refused = refusal(agent.send, message("a", PARTS[3]), metadata={"skill": "words"})
    assert refused.code == -32005 and "image/png" in refused.message
    assert refused.status == (400 if agent.rest else 200)
    assert not service.requests


@pytest.mark.parametrize("outcome", ["FAILED", "REJECTED", "AUTH_REQUIRED", "CANCELED"])
def test_outcomes_are_states_and_not_errors(agent, service, outcome):
    service.queue(items(status(outcome, "Because.", metadata={"why": 1})))
    task = agent.send(message("a"))["task"]
    assert (state(task), text(task["status"]["message"])) == (outcome, "Because.")
    assert task["metadata"] == {"why": 1}


@pytest.fixture(scope="module")
def patient(module_lab, servers, store):
    """A stream waits a twelfth of the heartbeat for a bare message."""
    return module_lab.nginx(f"{echo_agent(servers[1])} a2a_heartbeat 10m;", store=store)


def test_bare_message(agent, service, patient):
    agent.client = patient
    answer = Reply({"message": {"parts": [{"text": "Hi"}]}}, type="application/a2a+json")
    service.queue(answer, answer)
    for (item,) in [agent.send(message("a"))], agent.stream(message("a")):
        assert text(item["message"]) == "Hi" and item["message"]["role"] == "ROLE_AGENT"
        assert "taskId" not in item["message"]


def test_send_without_waiting_then_cancel(agent, service):
    service.queue(items(Gate()))
    task = agent.send(message("a"), wait=False)["task"]
    assert state(task) in ("SUBMITTED", "WORKING")
    request = service.wait_request()

    assert state(agent.cancel(task["id"])) == "CANCELED"
    request.wait_closed()
    assert state(agent.get(task["id"])) == "CANCELED"
    refused = refusal(agent.cancel, task["id"])
    assert (refused.code, refused.status) == (-32002, 400 if agent.rest else 200)


def test_stream_and_subscription_carry_the_same_events(agent, service):
    gate = Gate()
    last = chunk("lo", append=True, lastChunk=True)
    service.queue(items(chunk("Hel"), gate, last, status("COMPLETED", metadata={"m": 1})))
    stream = agent.stream(message("a"))
    opening = read_until(stream, "Hel")
    subscription = agent.subscribe(opening[0]["task"]["id"])
    snapshot = next(subscription)["task"]
    gate.open()
    rest = list(stream)

    assert state(snapshot) == "WORKING" and text(*snapshot["artifacts"]) == "Hel"
    assert list(subscription) == rest
    ids = {"taskId": snapshot["id"], "contextId": snapshot["contextId"]}
    assert rest[0] == {"artifactUpdate": last["artifactUpdate"] | ids}
    assert state(rest[1]["statusUpdate"]) == "COMPLETED"
    assert rest[1]["statusUpdate"]["metadata"] == {"m": 1} and len(rest) == 2


def test_subscribing_to_a_finished_task(agent):
    task = agent.send(message("a"))["task"]
    if agent.v1:
        assert refusal(agent.subscribe, task["id"]).code == -32004
    else:
        assert list(agent.subscribe(task["id"])) == [{"task": task}]


def test_resume_after_any_event(agent, service):
    gate = Gate()
    more = [chunk(word, append=True) for word in "bcd"]
    service.queue(items(chunk("a"), status("WORKING", "Half."), more[0], gate, *more[1:]))
    stream = agent.stream(message("go"))
    seen = []
    for item in stream:
        seen.append((agent.last_event_id, item))
        if streamed_text([item for _, item in seen]) == "ab":
            task = seen[0][1]["task"]["id"]
            live = agent.subscribe(task, headers={"Last-Event-ID": seen[0][0]})
            gate.open()

    events = [item for _, item in seen]
    numbers = [int(id) for id, _ in seen]
    assert numbers == sorted(set(numbers)) and streamed_text(events) == "abcd"
    assert list(live) == events
    for n, number in enumerate(numbers):
        resumed = list(agent.subscribe(task, headers={"Last-Event-ID": str(number)}))
        assert resumed[1:] == events[n + 1 :]
        assert streamed_text(resumed) == "abcd"


def test_resume_on_another_worker(lab, store, key):
    """After a reload, the old worker runs the task and only a new one accepts."""
    gate = Gate()
    service = lab.mock(items(chunk("a"), gate, chunk("b", append=True)))
    nginx = lab.nginx(echo_agent(service), store=store, workers=1)
    first = Rpc10(nginx, key)
    task = read_until(first.stream(message("go")), "a")[0]["task"]["id"]
    nginx.disconnect()
    nginx.reload()

    headers = {"Last-Event-ID": first.last_event_id}
    streams = [dialect(nginx, key).subscribe(task, headers=headers) for dialect in DIALECTS]
    assert [streamed_text([next(stream)]) for stream in streams] == ["a"] * 4
    gate.open()
    for stream in streams:
        rest = list(stream)
        assert streamed_text(rest) == "b" and state(rest[-1]["statusUpdate"]) == "COMPLETED"


def test_follow_up(agent, service):
    task = waiting_task(agent, service)
    assert (state(task), text(task["status"]["message"])) == ("INPUT_REQUIRED", "Which?")
    subscription = agent.subscribe(task["id"])
    assert next(subscription) == {"task": task}

    elsewhere = message("red", taskId=task["id"], contextId="other")
    assert refusal(agent.send, elsewhere).code == -32602
    done = agent.send(message("red", taskId=task["id"]))["task"]

    assert (done["id"], done["contextId"]) == (task["id"], task["contextId"])
    assert [text(m) for m in done["history"]] == ["book", "Which?", "red"]
    assert [text(m) for m in service.wait_request(2).json["history"]] == ["book", "Which?"]
    later = list(subscription)
    assert streamed_text(later) == "red" and state(later[-1]["statusUpdate"]) == "COMPLETED"
    assert refusal(agent.send, message("more", taskId=task["id"])).code == -32004


def test_a_repeated_follow_up_is_one_turn(agent, service):
    id = waiting_task(agent, service)["id"]
    sent, once = message("red", taskId=id), {"Idempotency-Key": "answer 1"}
    service.queue(items(status("INPUT_REQUIRED", "How many?")))
    asked = agent.send(sent, headers=once)["task"]

    assert agent.send(sent, headers=once)["task"] == asked
    refused = refusal(agent.send, message("blue", taskId=id), headers=once)
    assert refused.code == -32602 and "Idempotency-Key" in refused.message

    done = agent.send(message("two", taskId=id))["task"]
    assert agent.send(sent, headers=once)["task"] == done
    assert [text(m) for m in done["history"]] == ["book", "Which?", "red", "How many?", "two"]
    assert len(service.requests) == 3


@pytest.mark.parametrize("headers", [{}, {"Idempotency-Key": "answer 1"}], ids=["rivals", "twins"])
def test_one_of_many_follow_ups_at_once_takes_the_turn(nginx, service, key, headers):
    agent = Rpc10(nginx, key)
    id = waiting_task(agent, service)["id"]
    sent = message("red", taskId=id)

    def outcome(_):
        try:
            return state(agent.send(sent, headers=headers)["task"])
        except Refused as refused:
            return refused.code

    with ThreadPoolExecutor(16) as pool:
        outcomes = list(pool.map(outcome, range(16)))

    winners = 16 if headers else 1
    assert (outcomes.count("COMPLETED"), outcomes.count(-32004)) == (winners, 16 - winners)
    assert [text(m) for m in agent.get(id)["history"]] == ["book", "Which?", "red"]
    assert len(service.requests) == 2


def test_streams_end_at_a_question_and_go_on_after_it(agent, service):
    service.queue(items(status("INPUT_REQUIRED", "Which?")))
    first = list(agent.stream(message("book")))
    assert state(first[-1]["statusUpdate"]) == "INPUT_REQUIRED"

    second = list(agent.stream(message("red", taskId=first[0]["task"]["id"])))
    assert second[0]["task"]["id"] == first[0]["task"]["id"]
    assert streamed_text(second) == "red" and state(second[-1]["statusUpdate"]) == "COMPLETED"


def test_history_length(agent, service):
    id = waiting_task(agent, service)["id"]
    task = agent.send(message("red", taskId=id), configuration={"historyLength": 1})["task"]
    assert [text(m) for m in task["history"]] == ["red"]
    assert "history" not in agent.get(id, historyLength=0)
    assert [text(m) for m in agent.get(id, historyLength=2)["history"]] == ["Which?", "red"]
    assert len(agent.get(id, history_length=99)["history"]) == 3
    assert "historyLength" in refusal(agent.get, id, historyLength=-1).message


def test_idempotency_key(agent, nginx, service):
    sent, once = message("a"), {"Idempotency-Key": "order 1"}
    task = agent.send(sent, headers=once)["task"]

    assert agent.send(sent, headers=once)["task"] == task
    refused = refusal(agent.send, message("b"), headers=once)
    assert refused.code == -32602 and "Idempotency-Key" in refused.message
    assert len(service.requests) == 1

    stranger = type(agent)(nginx, str(uuid.uuid4()))
    assert stranger.send(sent, headers=once)["task"]["id"] != task["id"]
    assert agent.send(sent)["task"]["id"] != task["id"]


def test_repeated_stream_gives_the_whole_answer(agent, service):
    sent, once = message("a"), {"Idempotency-Key": "order 1"}
    first, second = (list(agent.stream(sent, headers=once)) for _ in range(2))
    assert second[0]["task"]["id"] == first[0]["task"]["id"]
    assert streamed_text(second) == "a" and len(service.requests) == 1
    assert state(second[-1].get("statusUpdate") or second[-1]["task"]) == "COMPLETED"
    assert agent.v1 or "statusUpdate" in second[-1]


def test_missing_and_foreign_tasks_answer_alike(agent, nginx, service):
    foreign = waiting_task(Rpc10(nginx, "someone else"), service)["id"]
    operations = [
        agent.get,
        agent.cancel,
        agent.subscribe,
        agent.list_hooks,
        lambda id: agent.send(message("a", taskId=id)),
        lambda id: agent.stream(message("a", taskId=id)),
        lambda id: agent.set_hook(id, {"url": service.url}),
        lambda id: agent.get_hook(id, "h"),
        lambda id: agent.delete_hook(id, "h"),
    ]
    for operation in operations:
        texts = set()
        for id in foreign, str(uuid.uuid4()), "no such ü":
            refused = refusal(operation, id)
            assert (refused.code, refused.status) == (-32001, 404 if agent.rest else 200)
            texts.add(refused.message.replace(id, ""))
        assert len(texts) == 1


def test_webhook_calls(agent, nginx, key):
    task = agent.send(message("a"))["task"]["id"]
    authentication = {"scheme": "Bearer", "credentials": "secret"}
    hook = {"id": "a:b c", "url": "https://example.com/", "token": "t"}
    hook["authentication"] = authentication

    assert agent.list_hooks(task) == []
    assert agent.set_hook(task, hook) == hook
    unnamed = agent.set_hook(task, {"url": "https://example.com/2"})
    assert unnamed["id"] and (agent.v1 or unnamed["id"] == "default")
    for dialect in DIALECTS:
        assert dialect(nginx, key).get_hook(task, hook["id"]) == hook
    assert sorted(agent.list_hooks(task), key=len) == [unnamed, hook]

    for _ in range(2):
        assert agent.delete_hook(task, hook["id"]) == (None if type(agent) is Rpc03 else {})
    assert agent.list_hooks(task) == [unnamed]
    assert refusal(agent.get_hook, task, hook["id"]).code == -32001


def test_inline_webhook_is_called_in_the_version_that_set_it(agent, service):
    service.on("/hook", Reply())
    names = {Rpc03: "pushNotificationConfig", Rest03: "pushNotification"}
    name = names.get(type(agent), "taskPushNotificationConfig")
    task = agent.send(message("a"), configuration={name: {"url": f"{service.url}/hook"}})["task"]

    def completed():
        bodies = [request.json for request in service.requests if request.path == "/hook"]
        if agent.v1:
            found = [agent.read_item(body).get("statusUpdate") for body in bodies]
        else:
            found = [Rpc03(None).read_task(body) for body in bodies]
        return [each for each in found if each and state(each) == "COMPLETED"]

    wait_for(completed, "the webhook")
    assert completed()[0]["status"] == task["status"]


def test_list_filters(agent10, service):
    context = "a+b &ü"
    done = agent10.send(message("a", contextId=context))["task"]

    def later_task():
        task = waiting_task(agent10, service, contextId=context)
        return task["status"]["timestamp"] > done["status"]["timestamp"] and task

    first = waiting_task(agent10, service)
    waiting = wait_for(later_task, "a later millisecond")
    everything = agent10.list()["tasks"]

    def ids(**params):
        page = agent10.list(**params)
        assert page["totalSize"] == len(page["tasks"]) and page["nextPageToken"] == ""
        return {task["id"] for task in page["tasks"]}

    times = [task["status"]["timestamp"] for task in everything]
    assert times == sorted(times, reverse=True)
    assert ids(contextId=context) == ids() - {first["id"]}
    assert ids(status="TASK_STATE_COMPLETED") == {done["id"]}
    assert ids(status="TASK_STATE_INPUT_REQUIRED", context_id=first["contextId"]) == {first["id"]}
    assert ids(status="TASK_STATE_UNSPECIFIED") == ids()
    assert ids(status="TASK_STATE_CANCELED") == set()
    since = ids(statusTimestampAfter=waiting["status"]["timestamp"].replace("Z", "+00:00"))
    assert waiting["id"] in since and done["id"] not in since

    assert not any("artifacts" in task for task in everything)
    whole = agent10.list(status="TASK_STATE_COMPLETED", includeArtifacts=True)
    assert whole == {"tasks": [done], "nextPageToken": "", "pageSize": 50, "totalSize": 1}
    assert not any("history" in task for task in agent10.list(historyLength=0)["tasks"])


def test_list_pages_are_stable_while_tasks_arrive(agent10):
    for _ in range(7):
        agent10.send(message("a"))
    everything = [task["id"] for task in agent10.list()["tasks"]]

    seen, token = [], ""
    for size in 3, 3, 1:
        page = agent10.list(pageSize=3, pageToken=token)
        assert len(page["tasks"]) == size and page["totalSize"] == 7 + len(seen) // 3
        seen += [task["id"] for task in page["tasks"]]
        token = page["nextPageToken"]
        agent10.send(message("newer"))
    assert seen == everything and token == ""


@pytest.mark.parametrize(
    "name, value",
    [
        ("pageSize", 0),
        ("pageSize", 101),
        ("pageSize", 1.5),
        ("pageToken", "invalid"),
        ("pageToken", "x" * 50),
        ("status", "RUNNING"),
        ("statusTimestampAfter", "yesterday"),
        ("includeArtifacts", "yes"),
        ("contextId", "c" * 257),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_list_parameter(agent10, name, value):
    refused = refusal(agent10.list, **{name: value})
    assert refused.code == -32602 and name in refused.message


def test_03_lists_on_http_json_only(nginx, key):
    agent = Rest03(nginx, key)
    task = agent.send(message("a"))["task"]
    assert [agent.read_task(each) for each in agent.list(includeArtifacts=True)] == [task]
    assert refusal(Rpc03(nginx, key).list).code == -32601


def test_extended_card_of_an_agent_that_has_none(agent):
    assert refusal(agent.call, "card", {}).code == (-32004 if agent.v1 else -32007)


def test_extended_card_needs_a_key(lab, key):
    nginx = lab.nginx(f"a2a on; a2a_key me {key};")
    for dialect in DIALECTS:
        card = dialect(nginx, key).call("card", {})
        assert card["name"] and ("url" in card) != dialect.v1
        assert refusal(dialect(nginx, "wrong").call, "card", {}).status == 401
