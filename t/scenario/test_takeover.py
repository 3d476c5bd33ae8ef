"""A task carries on in another worker where that is safe, and fails with the cause elsewhere."""

import base64
import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Gate, Reply, chat, chat_error, sse, wait_for
from harness.crash import end_leases, kill, replace_and_kill
from harness.skills import V1, answer, cause, chunk_item, params, parts, rpc, send, state
from harness.util import alive
from remote_agent import RemoteAgent
from routing import calls, ledger, providers

DIED = "the worker process that ran the task died"
OPEN = "a2a on; a2a_require_key off; a2a_default_skill ask;"
ASK = "a2a_skill ask { prompt 'Be brief.'; }"
AGAIN = "a2a_skill again { prompt 'Be brief.'; idempotent; }"
QUICK = "worker_shutdown_timeout 600ms;"
KEYS = "a2a on; a2a_default_skill ask; a2a_key boss boss scope=manage;" + ASK


def llm(lab, store, server=OPEN + ASK + AGAIN, lines="model m;", **settings):
    mock = lab.mock()
    return lab.nginx(server, providers(mock, p=lines), store=store, **settings), mock


def begin(ng, skill="ask", parts="hi", key=None, hook=None, **fields):
    configuration = {"returnImmediately": True}
    if hook:
        configuration["taskPushNotificationConfig"] = {"url": hook.url}
    return send(ng, skill, parts, key=key, configuration=configuration, **fields)["id"]


def get(ng, id, key=None):
    return rpc(ng, "GetTask", {"id": id}, key=key).result


def ended(ng, id, key=None):
    return wait_for(lambda: state(task := get(ng, id, key)) != "working" and task, "the end")


def gist(item):
    ((kind, body),) = item.items()
    if kind == "artifactUpdate":
        text = "".join(part["text"] for part in body["artifact"]["parts"])
        return ("+" if body.get("append") else "=") + text
    return state(body)


def test_a_model_that_has_said_nothing_is_called_again(lab, store):
    hook = lab.mock(Reply())
    ng, mock = llm(lab, store, OPEN + ASK + "a2a_push on allow=127.0.0.1;")
    mock.queue(chat(Gate()), chat("second"))
    id = begin(ng, hook=hook)
    first = mock.wait_request()
    (old,) = ng.reload()
    subscriber = ng.rpc_stream("SubscribeToTask", {"id": id}, headers=V1)
    ng.expect(rf"process {old} exited on signal 9")
    os.kill(old, signal.SIGKILL)
    wait_for(lambda: not alive(old))
    end_leases(ng)

    seen = [gist(event.json["result"]) for event in subscriber]
    assert [step for step in seen if step != "+"] == ["working", "=second", "completed"]
    wait_for(lambda: hook.requests and gist(hook.requests[-1].json) == "completed")
    assert [gist(request.json) for request in hook.requests] == seen

    task = get(ng, id)
    assert answer(task) == "second" and len(task["history"]) == 1
    assert [request.body for request in mock.requests] == [first.body] * 2
    assert task["metadata"]["cost_envelope"]["actual"] is None
    assert "a2a takes over a task whose worker is gone (1 of 3)" in ng.log()


@pytest.mark.parametrize(
    "method, body",
    [
        ("SendMessage", params("ask", metadata={"temperature": 0.25, "stop": ["\n"]})),
        (
            "SendMessage",
            params("ask", metadata={"top_p": 0.5})
            | {
                "message": params("")["message"]
                | {"metadata": {"top_p": 1, "seed": 7, "model": "p/other"}}
            },
        ),
        (
            "message/send",
            {
                "skill": "ask",
                "messages": [
                    {"role": "system", "content": "Rhyme.", "metadata": {"seed": 1}},
                    {"role": "user", "content": "hi"},
                ],
                "metadata": {"max_tokens": 9},
            },
        ),
        ("message/send", {"message": {"content": "hi", "metadata": {"seed": 3}}}),
    ],
)
def test_the_repeat_is_the_same_request(lab, method, body):
    ng, mock = llm(lab, "memory", lines="model m; model other;")
    mock.queue(chat(Gate()))
    trace = {"traceparent": "00-" + "1" * 32 + "-" + "2" * 16 + "-01"}
    with ThreadPoolExecutor() as pool:
        pool.submit(ng.rpc, method, body, headers=trace | (V1 if method[0] == "S" else {}))
        first = mock.wait_request()
        kill(ng)
    second = mock.wait_request(2)
    assert (second.body, second.headers.items()) == (first.body, first.headers.items())


def test_the_repeat_remembers_its_conversation_once(lab, store):
    ng, mock = llm(lab, store)
    context = {"contextId": "c" * 32}
    send(ng, "ask", "one", **context)
    mock.queue(chat(Gate()))
    id = begin(ng, parts="two", **context)
    mock.wait_request(2)
    kill(ng)
    assert answer(ended(ng, id)) == "echo: two"
    send(ng, "ask", "three", **context)
    said = [message["content"] for message in mock.requests[-1].json["messages"]]
    assert said == ["Be brief.", "one", "echo: one", "two", "echo: two", "three"]


def test_half_an_answer_is_kept_or_if_idempotent_replaced(lab, store):
    ng, mock = llm(lab, store)
    mock.queue(chat("half", Gate()), chat("half", Gate()), chat("whole"))
    kept, replaced = begin(ng), begin(ng, "again")
    wait_for(lambda: parts(get(ng, kept)) and parts(get(ng, replaced)))
    kill(ng)

    task = ended(ng, kept)
    assert (cause(task), parts(task)) == (DIED, [{"text": "half"}])
    assert answer(ended(ng, replaced)) == "whole"
    events = ng.rpc_stream("SubscribeToTask", {"id": replaced}, headers=V1 | {"Last-Event-ID": "2"})
    seen = [gist(event.json["result"]) for event in events]
    assert [step for step in seen if step != "+"] == ["working", "=half", "=whole", "completed"]


def test_a_repeat_leaves_no_output_of_the_first_try(lab, store):
    def items(*chunks):
        return Reply(type="text/event-stream", chunks=chunks)

    def artifact(text, **fields):
        return sse({"artifactUpdate": {"artifact": {"parts": [{"text": text}]} | fields}})

    mock = lab.mock(items(sse(chunk_item("new")), artifact("new unnamed")))
    mock.queue(
        items(sse(chunk_item("old")), artifact("old"), artifact("old", artifactId="x"), Gate())
    )
    ng = lab.nginx(f"a2a on; a2a_skill s {{ pass {mock.url}; idempotent; }}", store=store)
    id = begin(ng, "s")
    wait_for(lambda: len(parts(get(ng, id))) == 3)
    kill(ng)
    assert parts(ended(ng, id)) == [{"text": "new"}, {"text": "new unnamed"}, {"text": ""}]


@pytest.mark.parametrize("line, tries", [("", 3), ("a2a_takeover 1;", 1), ("a2a_takeover off;", 0)])
def test_a_task_that_kills_its_workers_is_given_up(lab, store, line, tries):
    ng, mock = llm(lab, store, OPEN + ASK + line)
    mock.handler = chat(Gate())
    id = begin(ng)
    for number in range(tries + 1):
        mock.wait_request(number + 1)
        kill(ng)
    why = ", and it has been taken over as often as a2a_takeover allows" if tries else ""
    assert cause(ended(ng, id)) == DIED + why
    assert len(mock.requests) == tries + 1


REVOKED = "its caller's key or access has been revoked"
ANN = "a2a_key ann ann-secret;"


@pytest.mark.parametrize(
    "before, after, why",
    [
        (KEYS + ANN, KEYS + ANN + "a2a_key ann newer;", None),
        (KEYS + ANN, KEYS, REVOKED),
        (KEYS + ANN, KEYS + "a2a_key ann newer;", REVOKED),
        (KEYS + ANN, KEYS + "a2a_key bob ann-secret;", REVOKED),
        (KEYS + ANN, KEYS + "a2a_key ann ann-secret scope=read;", REVOKED),
        (KEYS + "a2a_require_key off;", KEYS, REVOKED),
        (KEYS + "a2a_identity $http_authorization;",) * 2 + (None,),
        (KEYS + "a2a_identity $http_authorization;", KEYS, REVOKED),
        (KEYS + ANN, KEYS.replace("ask", "other") + ANN, "its skill is no longer configured"),
    ],
)
def test_the_new_configuration_decides(lab, before, after, why):
    ng, mock = llm(lab, "memory", before)
    mock.queue(chat(Gate()))
    id = begin(ng, key="ann-secret")
    mock.wait_request()
    replace_and_kill(ng, server=after)
    task = ended(ng, id, "boss")
    if why:
        assert (cause(task), len(mock.requests)) == (f"{DIED}, and {why}", 1)
    else:
        assert answer(task) == "echo: hi"


def test_a_model_that_was_taken_away_is_not_called(lab):
    ng, mock = llm(lab, "memory", KEYS + ANN, "model m; model n;")
    mock.queue(chat(Gate()), chat(Gate()))
    ids = [begin(ng, key="ann-secret", metadata={"model": f"p/{name}"}) for name in "mn"]
    mock.wait_request(2)
    server = KEYS + "a2a_key ann ann-secret models=p/other;"
    replace_and_kill(ng, server=server, http=providers(mock, p="model m; model other;"))
    assert state(ended(ng, ids[0], "boss")) == "rejected"
    assert 'refuses the input: model "p/n" is unknown' in cause(ended(ng, ids[1], "boss"))
    assert len(mock.requests) == 2


@pytest.mark.parametrize("auth", ["caller", "key"])
def test_a_call_with_the_callers_own_key_is_not_repeated(lab, auth):
    mock = lab.mock()
    ng = lab.nginx(f"{OPEN} {ASK} a2a_gateway {mock.url}/v1 key=ours auth={auth};", store="redis")
    mock.queue(chat(Gate()))
    id = begin(ng, key="their-secret")
    mock.wait_request()
    assert "their-secret" not in ng.redis.call("GET", f"a2a:1:{{default}}:task:{id}")
    kill(ng)
    task = ended(ng, id, "their-secret")
    if auth == "key":
        assert answer(task) == "echo: hi"
    else:
        assert cause(task) == f"{DIED}, and the outcome of its call is unknown"
        assert len(mock.requests) == 1


@pytest.mark.parametrize(
    "before, after, prompts",
    [("ab", "ab", "bb"), ("b", "ab", "bb"), ("ab", "b", "bb"), ("ab", "a", "b"), ("b", "c", "bc")],
)
def test_each_agent_of_a_namespace_carries_on_its_own(lab, before, after, prompts):
    def server(names):
        return "a2a_namespace one; a2a_require_key off; a2a_default_skill ask;" + "".join(
            f"location /{name} {{ a2a on; a2a_skill ask {{ prompt {name}; }} }}" for name in names
        )

    ng, mock = llm(lab, "memory", server(before))
    ng.endpoint = "/b"
    mock.queue(chat(Gate()))
    id = begin(ng)
    mock.wait_request()
    replace_and_kill(ng, server=server(after))
    ng.endpoint = f"/{after[-1]}"
    ended(ng, id)
    assert "".join(request.json["messages"][0]["content"] for request in mock.requests) == prompts


@pytest.mark.parametrize("rules", ["allow 127.0.0.1; deny all;", "auth_basic x;"])
def test_a_local_uri_sees_the_same_client_but_not_its_password(lab, rules):
    mock = lab.mock()
    users = lab.file("users", "ann:{PLAIN}pw\n")
    ng = lab.nginx(
        f"""a2a on; a2a_gateway /v1;
        location /v1/ {{
            {rules} auth_basic_user_file {users};
            proxy_set_header X-Seen "$remote_addr $host $server_port $http_x_forwarded_for";
            proxy_pass {mock.url};
        }}"""
    )
    ng.headers = {"Host": "shop.test", "X-Forwarded-For": "192.0.2.7"}
    ng.headers["Authorization"] = "Basic " + base64.b64encode(b"ann:pw").decode()
    mock.queue(chat(Gate()))
    id = begin(ng, "smart-routing")
    mock.wait_request()
    kill(ng)
    task = ended(ng, id)
    if "allow" in rules:
        assert answer(task) == "echo: hi"
        seen = [request.headers["X-Seen"] for request in mock.requests]
        assert seen == [f"127.0.0.1 shop.test {ng.port} 192.0.2.7"] * 2
    else:
        assert "access rules" in cause(task) and len(mock.requests) == 1


CENT = "model m input=0 output=10000;"


def test_both_calls_are_charged_to_the_key(lab, store):
    ng, mock = llm(lab, store, KEYS + "a2a_key ann ann budget=1/day;", CENT)
    mock.queue(chat(Gate()))
    id = begin(ng, key="ann", metadata={"max_tokens": 10})
    mock.wait_request()
    kill(ng)
    assert answer(ended(ng, id, "ann")) == "echo: hi"
    wait_for(lambda: ledger(ng, "p", "boss")[0]["requests"] == 2)
    (row,) = ledger(ng, "p", "boss")
    assert (row["cost"], row["estimated"]) == (0.15, 1)


@pytest.mark.parametrize("budget, end, cost", [(0.25, "completed", 0.15), (0.15, "rejected", 0.1)])
def test_a_requests_budget_covers_both_calls(lab, budget, end, cost):
    ng, mock = llm(lab, "memory", lines=CENT)
    mock.queue(chat(Gate()))
    id = begin(ng, metadata={"max_tokens": 10, "budget": budget})
    mock.wait_request()
    kill(ng)
    task = ended(ng, id)
    assert (state(task), task["metadata"]["cost_envelope"]["actual"]) == (end, cost)


def test_a_call_waits_for_its_checkpoint_and_costs_nothing_meanwhile(lab):
    mock, fails = lab.mock(), Gate()
    http = providers(mock, a=CENT, b=CENT) + "a2a_combo both a/m b/m;"
    ng = lab.nginx(OPEN + ASK + "a2a_default_model both; a2a_task_ttl 3s;", http, store="redis")
    mock.queue(chat_error(500, hold=fails))
    id = begin(ng, metadata={"max_tokens": 10, "budget": 1})
    mock.wait_request()
    ng.redis.freeze()
    fails.open()
    ng.wait_log("TTL expired")
    ng.redis.thaw()
    wait_for(lambda: rpc(ng, "GetTask", {"id": id}).status == 200, "the store")
    assert ended(ng, id)["metadata"]["resilience_trace"][-1]["outcome"] == "canceled"
    assert calls(mock, "b") == ledger(ng, "b") == []


def test_a_takeover_does_not_extend_the_ttl(lab, store):
    ng, mock = llm(lab, store, OPEN + ASK + "a2a_task_ttl 4s;")
    mock.handler = chat(Gate())
    id = begin(ng)
    mock.wait_request()
    replace_and_kill(ng, server=OPEN + ASK + "a2a_task_ttl 1h;")
    assert "TTL expired" in cause(ended(ng, id))


def test_a_cancel_stops_the_new_worker(lab, store):
    ng, mock = llm(lab, store)
    mock.handler = chat(Gate())
    id = begin(ng)
    mock.wait_request()
    kill(ng)
    second = mock.wait_request(2)
    assert state(rpc(ng, "CancelTask", {"id": id}).result) == "canceled"
    second.wait_closed()


def test_at_the_shutdown_timeout_clients_learn_where_the_task_is(lab, store):
    ng, mock = llm(lab, store, main=QUICK)
    mock.queue(chat(Gate()), chat(Gate()))
    stream = ng.rpc_stream("SendStreamingMessage", params("ask", "streamed"), headers=V1)
    streamed = stream.next().json["result"]["task"]["id"]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(send, ng, "ask", "blocking")
        mock.wait_request(2)
        ng.reload()
        blocking = waiting.result()

    assert state(blocking) == "working"
    assert f"task {streamed} goes on" in list(stream)[-1].json["error"]["message"]
    assert answer(ended(ng, streamed)) == "echo: streamed"
    assert answer(ended(ng, blocking["id"])) == "echo: blocking"


@pytest.mark.parametrize("how", ["reload", "kill", "kill without takeover"])
def test_a_wait_for_authorization_moves_to_a_new_worker(lab, store, how):
    def work(turn):
        if not turn.follow_up:
            turn.status("AUTH_REQUIRED", "Sign in")
            turn.wait(signed_in)
        turn.status("COMPLETED", "Welcome")

    signed_in, slow = threading.Event(), lab.mock(Reply(chunks=["x", Gate()]))
    remote = RemoteAgent(lab, behaviour=work)
    server = f"a2a on; a2a_pass {remote.url}; location /slow {{ proxy_pass {slow.url}; }}"
    ng = lab.nginx(server + "a2a_takeover off;" * ("without" in how), store=store)
    task = send(ng, "work")
    assert state(task) == "auth_required"

    if how == "reload":
        # This keeps the old worker alive, which the task must not wait for.
        ng.connect().sendall(b"GET /slow HTTP/1.0\r\n\r\n")
        slow.wait_request()
        ng.reload()
    else:
        kill(ng)

    if "without" in how:
        ng.wait_log("a2a stops watching")
        assert state(send(ng, "work", "done", taskId=task["id"])) == "completed"
    else:
        ng.wait_log("a2a takes over")
        assert get(ng, task["id"]) == task
        signed_in.set()
        wait_for(lambda: state(get(ng, task["id"])) == "completed")
    signed_in.set()


@pytest.mark.parametrize("graceful", [True, False])
def test_a_stop_leaves_the_task_to_the_next_start(lab, graceful):
    ng, mock = llm(lab, "redis", main=QUICK)
    mock.queue(chat(Gate()))
    id = begin(ng)
    mock.wait_request()
    ng.stop(graceful=graceful)
    ng.start()
    assert answer(ended(ng, id)) == "echo: hi"


def test_a_stop_of_the_memory_store_fails_the_task(lab):
    ng, mock = llm(lab, "memory", main=QUICK)
    mock.queue(chat(Gate()))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(send, ng, "ask")
        mock.wait_request()
        ng.stop()
        assert cause(waiting.result()) == "the server shut down before the task ended"


def test_a_frozen_worker_and_a_lost_host_are_replaced(lab):
    """Each case waits out a real lease, so they share one."""
    redis, mock, fails, answers, asks = lab.redis(), lab.mock(), Gate(), Gate(), threading.Event()
    remote = RemoteAgent(lab, streaming=False)
    remote.behaviour = lambda turn: (turn.wait(asks), turn.status("INPUT_REQUIRED", "Which?"))
    log = lab.dir / "tasks.log"
    http = providers(mock, a="model m;", b="model m;") + "a2a_combo both a/m b/m;"
    server = f"{OPEN} {ASK} a2a_default_model both; a2a_log {log};"
    server += f"a2a_skill far {{ agent {remote.url}; }}"
    frozen, lost, heir = (lab.nginx(server, http, store=redis) for _ in range(3))
    context = {"contextId": "c" * 32}

    mock.queue(chat_error(500, hold=fails), chat(answers, "late"), chat(Gate()), chat(Gate()))
    ids = {}
    for word in ("fails", "answers", "silent", "lost"):
        fields = context if word == "answers" else {}
        ids[word] = begin(lost if word == "lost" else frozen, parts=word, **fields)
        mock.wait_request(len(ids))
    subscriber = frozen.rpc_stream("SubscribeToTask", {"id": ids["answers"]}, headers=V1)
    relayed = begin(frozen, "far")
    wait_for(lambda: remote.calls["get"], "the first poll")

    (worker,) = frozen.workers()
    os.kill(worker, signal.SIGSTOP)
    lost.kill()
    try:
        asks.set()
        tasks = {word: ended(heir, id) for word, id in ids.items()}
        assert state(ended(heir, relayed)) == "input_required"
        fails.open()
        answers.open()
        wait_for(lambda: all(request.answered.is_set() for request in mock.requests[:2]))
    finally:
        os.kill(worker, signal.SIGCONT)

    seen = [gist(event.json["result"]) for event in subscriber]
    assert "".join(step[1:] for step in seen[1:-1]) == "echo: answers" and seen[-1] == "completed"
    last = send(frozen, "ask", "next", **context)["id"]
    frozen.stop()

    # The old worker has added nothing to a task, a conversation or the log, and called nobody.
    for word, task in tasks.items():
        assert answer(task) == f"echo: {word}" and get(heir, task["id"]) == task
    said = [message["content"] for message in mock.requests[-1].json["messages"]]
    assert said == ["Be brief.", "answers", "echo: answers", "next"]
    logged = [json.loads(line)["taskId"] for line in log.read_text().splitlines()]
    assert sorted(logged) == sorted([*ids.values(), last])
    assert calls(mock, "b") == remote.calls["cancel"] == [] and ledger(heir, "b") == []


def test_a_worker_that_was_taken_for_dead_keeps_what_nobody_took(lab):
    gate = Gate()
    ng, mock = llm(lab, "redis")
    mock.queue(chat("a", gate, "b"))
    id = begin(ng)
    gate.wait_reached()
    task, due = f"a2a:1:{{default}}:task:{id}", "a2a:1:{default}:due"
    wait_for(lambda: ng.redis.call("ZSCORE", due, id), "the task to be indexed")

    # What another worker's poll does to the tasks of one whose lease has run out.
    ng.redis.call("EVAL", ORPHAN, 2, task, due, id)
    wait_for(lambda: ng.redis.call("GETRANGE", task, 2, 2) == "\0", "the worker's claim")
    gate.open()
    assert (answer(ended(ng, id)), len(mock.requests)) == ("ab", 1)


ORPHAN = 'redis.call("SETRANGE", KEYS[1], 2, "\\1") redis.call("ZADD", KEYS[2], 0, ARGV[1])'


@pytest.mark.parametrize("value", ["on", "-1", "many"])
def test_a2a_takeover_takes_a_number(lab, value):
    assert 'takes a number of tries, or "off"' in lab.config_error(f"a2a_takeover {value};")
