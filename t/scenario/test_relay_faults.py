"""Remote agents that are down, slow or wrong, and nginx's own tasks that end early."""

import threading

import pytest

from dialects import Rest10, Rpc03, Rpc10, message, read_until, state, streamed_text, text
from harness import CUT, Gate, Raw, Reply, sse, wait_for
from remote_agent import RemoteAgent, echo

KEY = "remote-secret-0123456789"


def front(lab, remote, options="", more="", **settings):
    server = f"a2a on; a2a_require_key off; a2a_pass {remote.url} {options}; {more}"
    return Rpc10(lab.nginx(server, **settings))


@pytest.fixture(scope="module")
def pair(module_lab):
    remote = RemoteAgent(module_lab, key=KEY)
    return remote, front(module_lab, remote, f"key={KEY}", "a2a_task_max_size 64k;")


@pytest.fixture
def remote(pair):
    remote = pair[0]
    remote.behaviour, remote.key = echo, KEY
    remote.turns.clear()
    remote.calls.clear()
    return remote


@pytest.fixture
def a2a(pair):
    return pair[1]


def cause(task):
    assert state(task) == "FAILED", task
    return text(task["status"]["message"])


def ending(a2a, id):
    wait_for(lambda: state(a2a.get(id)) != "WORKING", "the task to end")
    return a2a.get(id)


def begun(a2a):
    """Starts a task, and returns its id once it has said "a"."""
    with_text = read_until(a2a.stream(message("go")), "a")
    return with_text[0]["task"]["id"]


def in_two_halves(go):
    def behaviour(turn):
        turn.chunk("a")
        turn.wait(go)
        turn.chunk("b")
        turn.status("COMPLETED")

    return behaviour


def result(value):
    return {"jsonrpc": "2.0", "id": 1, "result": value}


def error(code, said):
    return {"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": said}}


def events(*pieces):
    chunks = [sse(piece) if isinstance(piece, dict) else piece for piece in pieces]
    return Reply(type="text/event-stream", chunks=chunks)


def task(name, *parts, **members):
    artifacts = {"artifacts": [{"artifactId": "a", "parts": [{"text": p} for p in parts]}]}
    value = {"id": "t/1", "status": {"state": f"TASK_STATE_{name}"}}
    return value | (artifacts if parts else {}) | members


def opening(name="WORKING", *parts):
    return result({"task": task(name, *parts)})


def update(name):
    return result({"statusUpdate": {"taskId": "t/1", "status": {"state": f"TASK_STATE_{name}"}}})


def chunk(said):
    artifact = {"artifactId": "a", "parts": [{"text": said}]}
    return result({"artifactUpdate": {"taskId": "t/1", "artifact": artifact, "append": True}})


WRONG = {
    "html": (Reply("<html>", type="text/html"), "not A2A: invalid JSON"),
    "other json": (Reply({"ok": True}), "neither a result nor an error"),
    "null result": (Reply(result(None)), "neither a result nor an error"),
    "empty result": (Reply(result({})), "exactly one of task"),
    "no state": (Reply(result({"task": {"id": "1", "status": {}}})), "state is required"),
    "unknown state": (Reply(opening("DONE")), "must be a state"),
    "no id": (Reply(result({"task": task("COMPLETED", id="")})), "has no id"),
    "empty message": (Reply(result({"message": {"messageId": "1"}})), "has no parts"),
    "empty body": (Reply(b""), "answer is empty"),
    "empty stream": (events(": ping\n\n"), "answer is empty"),
    "cut stream": (events(CUT), "outcome is unknown"),
    "cut body": (Raw("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{"), "outcome is unknown"),
    "no reply": (Raw(), "outcome is unknown"),
    "no task": (events(result({"artifactUpdate": {"artifact": {}}})), "named no task"),
    "error": (Reply(error(-32603, f"Broke at {KEY}\n")), "with an error: Broke at [key]"),
    "error with a model's context": (Reply(error(-32602, "Context too long")), "too long"),
    "error in a stream": (events(opening(), error(-32603, "Task t/1 broke")), "Task [id] broke"),
    "nonsense in a stream": (events(opening(), "data: {]\n\n"), "not A2A: invalid JSON"),
    "result under 500": (Reply(opening("COMPLETED"), 500), "answered HTTP 500"),
    "503": (Reply("secret detail", 503), "answered HTTP 503"),
    "404": (Reply({"detail": "secret detail"}, 404), "answered HTTP 404"),
    "redirect": (Reply(status=307, headers={"Location": "/x"}), "redirects are not followed"),
    "large reply": (Reply(opening("COMPLETED", "x" * 400_000)), "a2a_task_max_size"),
    "large event": (events(opening("COMPLETED", "x" * 400_000)), "a2a_task_max_size"),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_answer_fails_the_task_and_the_send_is_not_repeated(remote, a2a, name):
    reply, words = WRONG[name]
    remote.answer_next("send", reply)
    said = cause(a2a.send(message("go"))["task"])
    assert words in said and "secret" not in said
    assert len(remote.calls["send"]) == 1
    if "in a stream" in name:
        wait_for(lambda: remote.calls["get"], "nginx to look for work to stop")


def test_a_refused_key_is_a_number_and_is_not_logged(remote, a2a):
    remote.key = "another"
    assert cause(a2a.send(message("go"))["task"]) == "The remote agent answered HTTP 401"
    assert "Bad Bearer [key]" in a2a.client.log() and KEY not in a2a.client.log()


def test_the_secrets_in_a_remotes_url_reach_neither_the_caller_nor_the_log(lab):
    remote = RemoteAgent(lab)
    url = f"http://bob:pa%40ss-word@{remote.address}/?token=0123456789abcdef"
    a2a = Rpc10(lab.nginx(f"a2a on; a2a_pass {url};"))
    quote = "No /?token=0123456789abcdef for pa@ss-word"
    remote.answer_next("send", Reply(error(-32603, quote)), Reply(quote, 403))

    said = [cause(a2a.send(message("go"))["task"]) for _ in range(2)]
    assert said[0].endswith("No /?[key] for [key]") and said[1].endswith("HTTP 403")
    log = a2a.client.log()
    assert '"No /?[key] for [key]"' in log
    assert "0123456789abcdef" not in log and "ss-word" not in log


CLOSED = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"

# What the send and the gets answer, for a task whose text is "abc".
RECOVERIES = {
    "a stream that ends early": (events(opening(), chunk("a")), [task("COMPLETED", *"abc")]),
    "a stream that breaks before any text": (events(opening(), CUT), [task("COMPLETED", *"abc")]),
    "an event that is cut by a closed connection": (
        Raw(CLOSED, sse(opening()), sse(chunk("a")), 'data: {"result'),
        [task("WORKING", "ab"), task("COMPLETED", "abc")],
    ),
    "a task that lags behind its stream": (
        events(opening(), chunk("a"), chunk("b"), CUT),
        [task("WORKING"), task("WORKING", "a"), task("COMPLETED", *"abc")],
    ),
    "gets that fail for a while": (
        events(opening(), chunk("a"), CUT),
        [Raw(), Reply("<html>"), Reply(status=429), Reply(error(-32603, "Oops"))]
        + [task("COMPLETED", "abc")],
    ),
}


@pytest.mark.parametrize("name", RECOVERIES)
def test_the_text_comes_once_and_whole_after(remote, a2a, name):
    send, gets = RECOVERIES[name]
    remote.answer_next("send", send)
    remote.answer_next("get", *(Reply(result(g)) if isinstance(g, dict) else g for g in gets))

    items = list(a2a.stream(message("go")))
    assert (state(items[-1]["statusUpdate"]), streamed_text(items)) == ("COMPLETED", "abc")
    assert a2a.get(items[0]["task"]["id"])["artifacts"][0]["parts"] == [{"text": "abc"}]
    assert [len(remote.calls[call]) for call in ("send", "get")] == [1, len(gets)]


def test_an_artifact_that_was_rewritten_meanwhile_is_replaced(remote, a2a):
    for final in "xyz", "x":
        remote.answer_next("send", events(opening(), chunk("ab"), CUT))
        remote.answer_next("get", Reply(result(task("COMPLETED", final))))
        assert text(*a2a.send(message("go"))["task"]["artifacts"]) == final


def test_data_is_not_repeated_when_its_members_change_places(remote, a2a):
    def holding(name, data):
        artifact = {"artifactId": "a", "parts": [{"data": data}], "metadata": data}
        return task(name, artifacts=[artifact], metadata=data)

    gate = Gate()
    remote.answer_next("send", events(gate, result({"task": holding("WORKING", {"a": 1, "b": 2})})))
    later = (holding(name, {"b": 2, "a": 1}) for name in ("WORKING", "COMPLETED"))
    remote.answer_next("get", *(Reply(result(each)) for each in later))
    stream = a2a.subscribe(a2a.send(message("go"), wait=False)["task"]["id"])
    gate.open()
    kinds = [next(iter(item)) for item in stream]
    assert kinds == ["task", "artifactUpdate", "statusUpdate", "statusUpdate"]


@pytest.mark.parametrize("wrong", [Reply("<html>"), Reply(result(task("COMPLETED", id="other")))])
def test_gets_that_keep_making_no_sense_fail_the_task(remote, a2a, wrong):
    remote.answer_next("send", events(opening()))
    remote.answer_next("get", *[wrong] * 3)
    assert "not A2A" in cause(a2a.send(message("go"))["task"])
    wait_for(lambda: len(remote.calls["get"]) == 4, "nginx to look for work to stop")


SAID = result({"message": {"messageId": "m", "parts": [{"text": "hm"}]}})


def test_a_message_inside_a_task_is_its_answer_only_if_nothing_follows(remote, a2a):
    remote.answer_next("send", events(opening(), SAID, update("REJECTED")), events(opening(), SAID))
    remote.answer_next("get", Reply(result(task("WORKING"))))

    first, second = (a2a.send(message("go"))["task"] for _ in range(2))
    assert (state(first), text(first["history"][-1])) == ("REJECTED", "hm")
    assert (state(second), text(second["status"]["message"])) == ("COMPLETED", "hm")


def says(name, said):
    spoken = {"messageId": said, "parts": [{"text": said}]}
    return task(name, status={"state": f"TASK_STATE_{name}", "message": spoken})


# What the gets answer after a stream that ends with a message, and how the task then ends.
AFTER_A_MESSAGE = {
    "keeps no tasks": ([Reply(error(-32001, "No"))], "COMPLETED", ["hm"]),
    "crashed and forgot": (
        [Raw(), Reply(error(-32001, "No"))],
        "FAILED",
        ["hm", "The remote agent no longer has the task; it may have restarted"],
    ),
    "was away": ([Raw(), task("WORKING"), says("COMPLETED", "end")], "COMPLETED", ["hm", "end"]),
    "works on": ([says("WORKING", "on"), task("REJECTED")], "REJECTED", ["hm", "on"]),
    "failed": ([says("FAILED", "why")], "FAILED", ["hm", "why"]),
}


@pytest.mark.parametrize("name", AFTER_A_MESSAGE)
def test_a_last_message_completes_no_task_whose_remote_shows_otherwise(remote, a2a, name):
    gets, end, said = AFTER_A_MESSAGE[name]
    remote.answer_next("send", Raw(CLOSED, sse(opening()), sse(SAID)))
    remote.answer_next("get", *(Reply(result(g)) if isinstance(g, dict) else g for g in gets))
    done = a2a.send(message("go"))["task"]
    assert (state(done), [text(each) for each in done["history"][1:]]) == (end, said)


def test_a_message_that_acknowledges_a_follow_up_is_not_its_result(remote, a2a):
    remote.answer_next("send", Reply(opening("INPUT_REQUIRED")), Reply(SAID))
    remote.answer_next("get", Reply(result(task("WORKING"))), Reply(result(task("COMPLETED", "a"))))
    id = a2a.send(message("go"))["task"]["id"]
    done = a2a.send(message("yes", taskId=id))["task"]
    assert (state(done), text(*done["artifacts"])) == ("COMPLETED", "a")


def test_an_error_does_not_show_a_context_that_the_remote_chose(remote, a2a):
    chosen = result({"task": task("WORKING", contextId="session-7")})
    remote.answer_next("send", events(chosen, error(-32603, "No memory for session-7")))
    assert cause(a2a.send(message("go"))["task"]).endswith("No memory for [id]")
    wait_for(lambda: remote.calls["get"], "nginx to look for work to stop")


def test_output_past_the_limit_cancels_the_remotes_task(remote, a2a):
    remote.behaviour = lambda turn: [turn.chunk("x" * 10_000) for _ in range(8)]
    assert "a2a_task_max_size" in cause(a2a.send(message("go"))["task"])
    wait_for(lambda: state(remote.turns[0].task.value) == "CANCELED")


def test_a_cancel_that_has_reached_the_remote_is_sent_once(remote, a2a):
    remote.answer_next("send", events(opening("WORKING", "a"), Gate()))
    remote.answer_next("cancel", Reply(result(task("CANCELED"))))
    remote.answer_next("get", Reply(result(task("CANCELED"))))
    assert state(a2a.cancel(begun(a2a))) == "CANCELED"
    wait_for(lambda: remote.calls["get"])[0].answered.wait()
    a2a.send(message("a later task"))
    assert len(remote.calls["cancel"]) == 1


def test_a_stream_is_read_to_its_end_so_that_its_connection_is_kept(lab):
    remote = RemoteAgent(lab)
    a2a = front(lab, remote)
    gates = [Gate() for _ in range(10)]
    remote.answer_next("send", *(events(opening("COMPLETED"), gate) for gate in gates))
    for gate in gates:
        assert state(a2a.send(message("go"))["task"]) == "COMPLETED"
        gate.open()
    assert len({request.peer for request in remote.calls["send"]}) < len(gates)

    remote.answer_next("send", events(opening("COMPLETED"), Gate()))
    a2a.send(message("a stream that never ends"))
    remote.calls["send"][-1].wait_closed()


def test_nginx_starts_while_the_remote_is_down(lab):
    remote = RemoteAgent(lab, start=False)
    a2a = front(lab, remote, "timeout=1s")
    assert "The remote agent cannot be used" in cause(a2a.send(message("go"))["task"])
    remote.start()
    wait_for(lambda: state(a2a.send(message("go"))["task"]) == "COMPLETED")
    remote.stop()
    assert "unknown" not in cause(a2a.send(message("go"))["task"])


def refusals(a2a):
    return a2a.client.log().count("Connection refused")


def test_a_send_waits_for_a_remote_that_is_restarting(lab):
    remote = RemoteAgent(lab)
    a2a = front(lab, remote)
    a2a.send(message("first"))
    remote.stop()
    id, unwanted = (a2a.send(message(said), wait=False)["task"]["id"] for said in ("go", "no"))
    wait_for(lambda: refusals(a2a) > 8)
    assert state(a2a.cancel(unwanted)) == "CANCELED"
    remote.start()
    assert text(*ending(a2a, id)["artifacts"]) == "go"
    a2a.client.stop()
    assert [turn.text for turn in remote.turns] == ["first", "go"]


def asks(name):
    return lambda turn: echo(turn) if turn.follow_up else turn.status(name, "Well?")


@pytest.mark.parametrize("waits", ["INPUT_REQUIRED", "AUTH_REQUIRED"])
def test_a_follow_up_that_could_not_be_sent_leaves_the_task_waiting(lab, waits):
    remote = RemoteAgent(lab, behaviour=asks(waits))
    a2a = front(lab, remote, "timeout=300ms")
    id = a2a.send(message("go"))["task"]["id"]
    remote.stop()
    for _ in range(2):
        waiting = a2a.send(message("lost", taskId=id))["task"]
        assert state(waiting) == waits
        assert "the connection failed" in text(waiting["status"]["message"])
    remote.start()
    done = a2a.send(message("yes", taskId=id))["task"]
    assert (state(done), text(*done["artifacts"])) == ("COMPLETED", "yes")
    assert len(remote.turns) == 2 and not remote.calls["cancel"]


def test_a_wait_for_authorization_outlasts_the_remotes_absence(lab):
    remote = RemoteAgent(lab, behaviour=asks("AUTH_REQUIRED"))
    a2a = front(lab, remote, "timeout=300ms")
    id = a2a.send(message("go"))["task"]["id"]
    remote.stop()
    wait_for(lambda: refusals(a2a) > 3)
    assert state(a2a.get(id)) == "AUTH_REQUIRED"
    remote.start()
    echo(remote.turns[0])
    wait_for(lambda: state(a2a.get(id)) == "COMPLETED")


def test_a_remote_that_went_on_after_a_login_may_refuse_the_follow_up(remote, a2a):
    remote.behaviour = asks("AUTH_REQUIRED")
    id = a2a.send(message("go"))["task"]["id"]
    remote.answer_next("send", Reply(error(-32004, "The task takes no message now")))
    waiting = a2a.send(message("signed in", taskId=id))["task"]
    assert "takes no message now" in text(waiting["status"]["message"])
    echo(remote.turns[0])
    wait_for(lambda: state(a2a.get(id)) == "COMPLETED")
    assert text(*a2a.get(id)["artifacts"]) == "go"


def test_a_changed_card_is_fetched_again(lab):
    remote = RemoteAgent(lab, Rpc03)
    a2a = front(lab, remote)
    assert state(a2a.send(message("go"))["task"]) == "COMPLETED"
    remote.dialect, remote.path = Rest10(None), "/moved"
    assert "HTTP 404" in cause(a2a.send(message("go"))["task"])
    assert state(a2a.send(message("go"))["task"]) == "COMPLETED"
    remote.streaming = False
    assert "Streaming is not supported" in cause(a2a.send(message("go"))["task"])
    assert state(a2a.send(message("go"))["task"]) == "COMPLETED"


def test_a_remote_that_is_away_for_a_while_is_waited_for(lab):
    go = threading.Event()
    remote = RemoteAgent(lab, behaviour=in_two_halves(go))
    a2a = front(lab, remote)
    id = begun(a2a)
    remote.stop()
    wait_for(lambda: refusals(a2a) > 2)
    go.set()
    remote.start()
    assert text(*ending(a2a, id)["artifacts"]) == "ab" and state(a2a.get(id)) == "COMPLETED"


def test_one_that_stays_away_fails_the_task_and_is_told_when_it_is_back(lab):
    remote = RemoteAgent(lab, behaviour=lambda turn: turn.chunk("a"))
    a2a = front(lab, remote, "timeout=1s")
    id = begun(a2a)
    remote.stop()
    assert "has not come back" in cause(ending(a2a, id))
    remote.start()
    wait_for(lambda: state(remote.turns[0].task.value) == "CANCELED")


def test_a_cancel_while_the_remote_is_down_holds_and_reaches_it_later(lab):
    remote = RemoteAgent(lab, behaviour=lambda turn: turn.chunk("a"))
    a2a = front(lab, remote)
    id = begun(a2a)
    remote.stop()
    assert state(a2a.cancel(id)) == "CANCELED"
    remote.start()
    wait_for(lambda: state(remote.turns[0].task.value) == "CANCELED")


def test_a_waiting_task_can_be_canceled_whatever_the_remote_says(lab):
    remote = RemoteAgent(lab, behaviour=lambda turn: turn.status("INPUT_REQUIRED"))
    remote.cancelable = False
    a2a = front(lab, remote)
    assert state(a2a.cancel(a2a.send(message("go"))["task"]["id"])) == "CANCELED"
    assert len(remote.calls["cancel"]) == 1


def test_the_ttl_cancels_the_remotes_task(lab):
    remote = RemoteAgent(lab, streaming=False, behaviour=lambda turn: turn.begin())
    a2a = front(lab, remote, more="a2a_task_ttl 1s;")
    assert cause(a2a.send(message("go"))["task"]) == "TTL expired"
    wait_for(lambda: state(remote.turns[0].task.value) == "CANCELED")


def test_a_wait_for_authorization_outlasts_the_ttl_but_not_the_input_timeout(lab):
    remote = RemoteAgent(lab, behaviour=asks("AUTH_REQUIRED"))
    a2a = front(lab, remote, more="a2a_task_ttl 1s; a2a_input_timeout 2s;")
    id = a2a.send(message("go"))["task"]["id"]
    wait_for(lambda: state(remote.turns[0].task.value) == "CANCELED")
    assert cause(a2a.get(id)) == "Task expired waiting for input"


@pytest.mark.parametrize("dialect", [Rpc03, Rest10])
def test_another_worker_attaches_to_the_remotes_task(lab, dialect):
    go = threading.Event()

    def behaviour(turn):
        if not turn.follow_up:
            return turn.status("INPUT_REQUIRED", "Sure?")
        turn.status("WORKING", "begun")
        in_two_halves(go)(turn)

    remote = RemoteAgent(lab, dialect, behaviour=behaviour)
    a2a = front(lab, remote)
    id = a2a.send(message("go"))["task"]["id"]
    read_until(a2a.stream(message("yes", taskId=id)), "a")
    a2a.client.kill_worker()
    wait_for(lambda: remote.calls["get"], "the takeover")
    go.set()

    done = ending(a2a, id)
    assert (state(done), text(*done["artifacts"])) == ("COMPLETED", "ab")
    assert [text(said) for said in done["history"]] == ["go", "Sure?", "yes", "begun"]
    assert len(remote.calls["send"]) == 2 and not remote.calls["cancel"]


def test_a_send_that_was_not_answered_is_not_taken_over(lab):
    remote = RemoteAgent(lab)
    a2a = front(lab, remote)
    remote.answer_next("send", Reply(hold=Gate()))
    id = a2a.send(message("go"), wait=False)["task"]["id"]
    wait_for(lambda: remote.calls["send"])
    a2a.client.kill_worker()
    assert "the outcome is unknown" in cause(ending(a2a, id))
    assert len(remote.calls["send"]) == 1


@pytest.mark.parametrize("takeover, theirs", [("3", "COMPLETED"), ("off", "CANCELED")])
def test_a_worker_that_must_leave_cancels_only_what_nobody_takes_over(lab, takeover, theirs):
    go = threading.Event()
    remote = RemoteAgent(lab, behaviour=in_two_halves(go))
    main = "worker_shutdown_timeout 600ms;"
    a2a = front(lab, remote, more=f"a2a_takeover {takeover};", main=main)
    id = begun(a2a)
    a2a.client.reload()
    wait_for(
        lambda: len(remote.calls["get"]) > 1 or state(remote.turns[0].task.value) == "CANCELED"
    )
    go.set()
    assert state(ending(a2a, id)) == theirs.replace("CANCELED", "FAILED")
    assert state(remote.turns[0].task.value) == theirs


@pytest.mark.parametrize("target", ["http://127.0.0.1:@PORT@", "/front"])
def test_an_agent_that_is_its_own_remote_does_not_loop(lab, target):
    nginx = lab.nginx(
        f"""
        a2a on;
        a2a_require_key off;
        a2a_pass {target};
        location /front/ {{ proxy_pass http://127.0.0.1:@PORT@/; }}
        """
    )
    assert "loop" in cause(Rpc10(nginx).send(message("go"))["task"])
