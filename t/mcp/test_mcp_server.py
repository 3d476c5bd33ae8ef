"""The MCP server with requests that no SDK makes: replays, strangers, and other hosts."""

import itertools
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from served import (
    FORMS,
    PATH,
    REPLY_TO,
    Session,
    accept,
    agent,
    asks,
    asks_approval,
    form,
    items,
    modern,
    modern_call,
    result,
    retry,
    sent_parts,
    task_state,
    texts,
)

from harness import Gate, Reply, chat, wait_for
from harness.skills import chunk_item, send, status_item
from manual import blocks, moved, shell
from valve import Valve


@pytest.fixture(scope="module")
def servers(module_lab, store):
    """Two hosts on one Redis, or the two workers of one host."""
    service = module_lab.mock(Reply("done"))
    config = agent(service, "a2a_heartbeat 100ms;")
    first = module_lab.nginx(config, store=store, workers=2, listen="reuseport")
    return first, module_lab.nginx(config, store=first.redis) if first.redis else first, service


@pytest.fixture
def here(servers):
    return servers[0]


@pytest.fixture
def there(servers):
    return servers[1]


@pytest.fixture
def service(servers):
    servers[2].reset()
    return servers[2]


def test_a_replay_never_answers_the_next_question(here, there, service):
    service.queue(asks("First?"), asks("Second?"))
    first = result(modern(here))
    assert result(retry(there, first, None)) == first
    assert result(retry(there, first, accept())) == first

    with ThreadPoolExecutor(6) as pool:
        racing = [pool.submit(retry, to, first, accept(answer="1")) for to in (here, there) * 3]
    second, *others = [result(stream.result()) for stream in racing]
    assert form(second) == "Second?" and others == [second] * 5

    for replayed in (accept(answer="again"), {"action": "decline"}):
        assert result(retry(there, first, replayed)) == second
    assert len(service.requests) == 2

    for _ in range(2):
        assert texts(result(retry(here, second, accept(answer=2)))) == ["done"]
    assert [sent_parts(r)[0]["text"] for r in service.requests] == ["go", "1", "2"]


def test_a_question_that_was_answered_over_a2a_is_closed(here, there, service):
    service.queue(asks("First?"), asks("Second?"))
    first = result(modern(here))
    send(there, "work", "1", key="ann-secret", taskId=first["_meta"]["a2a/taskId"])

    assert form(result(retry(here, first, accept(answer="late")))) == "Second?"
    assert len(service.requests) == 2


def test_an_answer_that_is_overtaken_on_its_way_to_the_store_changes_nothing(lab):
    service, redis = lab.mock(Reply("done")), lab.redis()
    service.queue(asks("First?"), asks("Second?"))
    fast = lab.nginx(agent(service), store=redis)
    first = result(modern(fast))

    with Valve(redis, b"too late") as valve, ThreadPoolExecutor(1) as pool:
        slow = lab.nginx(agent(service), valve.directive())
        late = pool.submit(retry, slow, first, accept(answer="too late"))
        wait_for(valve.shut.is_set)
        send(fast, "work", "1", key="ann-secret", taskId=first["_meta"]["a2a/taskId"])
        valve.opened.set()

        assert form(result(late.result())) == "Second?"
        assert len(service.requests) == 2
        slow.stop()


def test_a_state_is_for_one_caller_and_one_call(here, service):
    service.queue(asks("Which city?"))
    asked = result(modern(here))
    task, number, check = asked["requestState"].split(".")

    for state, options in (
        (asked["requestState"], {"key": "bob-secret"}),
        (asked["requestState"], {"key": "root-secret"}),
        (asked["requestState"], {"arguments": {"message": "other"}}),
        (asked["requestState"], {"name": "list-capabilities"}),
        (f"{task}.{int(number) + 2}.{check}", {}),
        (task, {}),
    ):
        reply = retry(here, {"requestState": state}, accept(answer="x"), **options).response()
        assert (reply.status, reply.error["code"]) == (400, -32602)

    assert task_state(here, service.requests[0]) == "input_required"


def test_a_skill_that_takes_data_gets_the_answer_beside_it(here, service):
    service.queue(asks("Which size?", {"sizes": ["S", "M"]}))
    call = {"name": "order", "arguments": {"id": 7}}
    asked = result(modern(here, **call))
    assert form(asked) == 'Which size?\n\n{"sizes":["S","M"]}'

    # A proxy has judged the arguments by their headers, so a form cannot change them.
    answer = accept(answer="M", id=8, shop="other")
    assert texts(result(retry(here, asked, answer, **call))) == ["done"]
    assert service.requests[1].json == {"id": 7, "answer": "M"}


@pytest.mark.parametrize(
    ("state", "forms"), [("auth_required", FORMS), ("input_required", {"elicitation": {"url": {}}})]
)
def test_what_no_form_may_ask_is_a_result(here, there, service, state, forms):
    service.queue(items(status_item(state, "Sign in")))
    asked = result(modern(here, "order", {"id": 7}, forms=forms))
    assert (asked["isError"], texts(asked)[0]) == (True, "Sign in")

    arguments = {"a2a_reply_to": re.search(REPLY_TO, texts(asked)[1])[1], "id": 7}
    assert result(modern(there, "order", arguments, key="bob-secret"))["isError"]
    for token in (7, [arguments["a2a_reply_to"]]):
        assert result(modern(there, "order", arguments | {"a2a_reply_to": token}))["isError"]
    for _ in range(2):
        assert texts(result(modern(there, "order", arguments))) == ["done"]
    assert [request.json for request in service.requests] == [{"id": 7}] * 2


def test_a_legacy_answer_may_reach_another_host(here, there, service):
    service.queue(asks("First?"), asks("Second?"))
    session = Session(here)
    stream = session.call(here)
    first = stream.next().json
    assert (first["method"], first["params"]["message"]) == ("elicitation/create", "First?")

    answer = {"id": first["id"], "result": accept(answer="1")}
    assert session.post(there, "root-secret", **answer) == 400
    assert Session(here).post(there, **answer) == 400
    assert session.post(there, **answer) == 202

    second = stream.next().json
    assert session.post(there, **answer) == 202
    assert session.post(there, id=second["id"], result=accept(answer="2")) == 202
    assert texts(result(stream)) == ["done"]
    assert [sent_parts(r)[0]["text"] for r in service.requests] == ["go", "1", "2"]


@pytest.mark.parametrize("response", [{"error": {"code": -32603}}, {"result": accept()}])
def test_a_legacy_call_ends_if_its_form_brings_nothing(here, there, service, response):
    service.queue(asks("Which city?"))
    session = Session(here)
    stream = session.call(here)
    assert session.post(there, id=stream.next().json["id"], **response) == 202
    assert result(stream)["_meta"]["a2a/state"] == "canceled"


def test_a_legacy_cancel_finds_only_its_own_call(here, there, service):
    gate = Gate()
    service.handler = items(gate, chunk_item("done"))
    mine, twin = Session(here), Session(here)
    streams = []
    for session, id in ((mine, 1), (mine, "1"), (twin, 1)):
        streams.append(session.call(here, id))
        service.wait_request(len(streams))

    def states():
        return [task_state(there, request) for request in service.requests]

    assert [mine.cancel(there, key=key) for key in ("bob-secret", "root-secret")] == [202, 202]
    assert mine.cancel(there, 2) == 202
    streams[2].close(reset=True)
    assert states() == ["working"] * 3

    assert mine.cancel(there) == 202
    assert states() == ["canceled", "working", "working"]
    service.requests[0].wait_closed()
    assert result(streams[0])["isError"]

    gate.open()
    assert texts(result(streams[1])) == ["done"]
    wait_for(lambda: states() == ["canceled", "completed", "completed"])

    # Some clients use an id twice, which is no repeat.
    assert texts(result(mine.call(there))) == ["done"] and len(service.requests) == 4


def test_calls_with_one_id_share_no_conversation(lab):
    model = lab.mock(chat("Hello"))
    nginx = lab.nginx(agent(model, f"a2a_gateway {model.url}/v1; a2a_skill talk {{ prompt Hi.; }}"))
    session = Session(nginx)

    for _ in range(2):
        assert texts(result(session.call(nginx, name="talk"))) == ["Hello"]
    assert model.requests[1].json["messages"] == model.requests[0].json["messages"]


def test_a_modern_client_that_is_dropped_cancels_its_task(lab):
    service = lab.mock(items(*[status_item("working", "." * 1000)] * 500, Gate()))
    nginx = lab.nginx(agent(service, "send_timeout 100ms;"), listen="sndbuf=4k")

    with modern(nginx, _meta={"progressToken": "p" * 1000}):
        nginx.wait_log("client timed out")
        service.requests[0].wait_closed()
    assert task_state(nginx, service.requests[0]) == "canceled"


def test_a_close_that_comes_with_the_call_cancels_it(lab):
    nginx = lab.nginx(agent(lab.mock(Reply("done", hold=Gate()))))
    params, headers = modern_call()
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    headers |= {"Host": "x", "Authorization": "Bearer ann-secret", "Content-Length": len(body)}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())

    with nginx.connect() as client:
        client.sendall(f"POST {PATH} HTTP/1.1\r\n{head}\r\n{body}".encode(), socket.MSG_MORE)
    wait_for(lambda: nginx.get("/api/a2a/tasks?state=cancelled", key="root-secret").json["total"])


def test_a_long_call_is_kept_alive(here, service):
    gate = Gate()
    service.handler = items(gate, chunk_item("done"))
    silent, counted = modern(here), modern(here, _meta={"progressToken": 0})

    assert silent.frame().data is None and silent.comments == ["heartbeat"]
    assert [event.json["params"] for event in itertools.islice(counted, 3)] == [
        {"progressToken": 0, "progress": n} for n in (1, 2, 3)
    ]
    gate.open()
    assert texts(result(silent)) == texts(result(counted)) == ["done"]


def test_an_approval_for_an_operator_is_never_a_form(here, service):
    service.queue(asks_approval("a", by="manage"))
    stream = modern(here, _meta={"progressToken": "p"})
    while stream.next().json["params"].get("message") != "Waiting for an operator's approval":
        pass
    assert stream.next().json["method"] == "notifications/progress"

    stream.close()
    wait_for(lambda: task_state(here, service.requests[0]) == "canceled")


def test_a_large_result_arrives_whole(here, service):
    service.queue(Reply("é\u2028" * 200_000))
    assert texts(result(modern(here))) == ["é\u2028" * 200_000]


def test_limits_and_variables_are_the_endpoints(lab):
    gate = Gate()
    service = lab.mock(Reply("done", hold=gate))
    nginx = lab.nginx(
        agent(
            service, "a2a_max_tasks 10 per_caller=1; a2a_heartbeat 1m; access_log calls.log calls;"
        ),
        "log_format calls '$status $a2a_method $a2a_caller $a2a_skill $a2a_state $a2a_task_id';",
    )
    service.queue(asks("Which city?"))
    session = Session(nginx)
    waiting = session.call(nginx)
    question = waiting.next().json["id"]

    running = modern(nginx)
    refused = modern(nginx).response()
    assert (refused.status, refused.headers["Retry-After"]) == (429, "1")

    # A legacy client would not answer again, so its call must end.
    assert session.post(nginx, id=question, result=accept(answer="Paris")) == 202
    assert result(waiting)["_meta"]["a2a/state"] == "canceled"

    gate.open()
    task = result(running)["_meta"]["a2a/taskId"]
    log = nginx.dir / "calls.log"
    wait_for(lambda: f"200 tools/call ann work completed {task}\n" in log.read_text())


def test_a_call_outlives_its_worker(lab):
    gate = Gate()
    service = lab.mock(Reply("done", hold=gate))
    nginx = lab.nginx(agent(service), main="worker_shutdown_timeout 200ms;")
    call = {"name": "order", "arguments": {"id": 7}}
    stream = modern(nginx, **call)
    service.wait_request()

    nginx.reload()
    moved = result(stream)
    assert moved["resultType"] == "input_required" and "inputRequests" not in moved

    gate.open()
    assert texts(result(retry(nginx, moved, None, **call))) == ["done"]
    assert len({request.headers["X-A2A-Task-Id"] for request in service.requests}) == 1


def test_a_wait_for_an_operator_keeps_no_old_worker(lab):
    service = lab.mock(asks_approval("a", by="manage"))
    nginx = lab.nginx(agent(service, "a2a_heartbeat 100ms;"))
    stream = modern(nginx)
    wait_for(lambda: task_state(nginx, service.wait_request()) == "input_required")

    nginx.reload()
    assert "inputRequests" not in (moved := result(stream))
    assert retry(nginx, moved, None).status == 200
    assert task_state(nginx, service.requests[0]) == "input_required"


def test_a_remote_agents_skills_get_valid_names(lab):
    ids = ["plain", "a b", "a/b", "ü" * 100]
    remote = lab.mock(Reply({"message": {"role": "ROLE_AGENT", "parts": [{"text": "hello"}]}}))
    interface = {"url": remote.url, "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0"}
    skills = [{"id": id, "name": id, "description": "d", "tags": []} for id in ids]
    card = {"name": "Remote", "supportedInterfaces": [interface], "skills": skills}
    remote.on("/.well-known/", Reply(card))
    nginx = lab.nginx(f"a2a on; a2a_mcp on; a2a_key ann ann-secret; a2a_pass {remote.url};")

    tools = nginx.rpc("tools/list", path=PATH, key="ann-secret").result["tools"]
    names = [tool["name"] for tool in tools]
    assert [tool["title"] for tool in tools] == ids
    assert names[0] == "plain" and len(set(names)) == 4
    assert all(re.fullmatch(r"[\w.-]{1,128}", name, re.ASCII) for name in names)

    assert texts(result(modern(nginx, names[2]))) == ["hello"]
    assert b'"a/b"' in remote.requests[-1].body


def test_a_name_that_was_rebound_is_no_origin_of_ours(lab):
    nginx = lab.nginx("server_name shop.example; a2a on; a2a_mcp on; a2a_require_key off;")
    hosts = {"shop.example:81": 200, "192.0.2.1": 200, "[::1]:81": 200, "rebound.example": 403}

    for host, status in hosts.items():
        headers = {"Host": host, "Origin": f"http://{host}"}
        assert nginx.rpc("ping", path=PATH, headers=headers).status == status, host
        assert nginx.rpc("ping", path=PATH, headers={"Host": host}).status == 200


def test_the_manuals_example(lab):
    shop = lab.mock(lambda request: Reply({"at": request.path}))
    server = blocks("docs/mcp.md", "nginx")[1].split(";", 1)[1].rsplit("}", 1)[0]
    nginx = lab.nginx(moved(server, {9000: shop.port}))

    reply = json.loads(shell(moved(blocks("docs/mcp.md", "sh")[0], {20128: nginx.port})))
    assert reply["result"]["structuredContent"] == {"at": "/orders/7"}

    order = nginx.rpc("tools/list", path=PATH, key="ann-secret").result["tools"][0]
    assert (order["inputSchema"]["required"], order["annotations"]["idempotentHint"]) == (["id"], 1)
