"""A request ends once and cleanly, however nginx got to it and whenever its client leaves."""

import json
import re
import uuid
from contextlib import contextmanager

import pytest

from harness import Gate, Reply, chat, wait_for
from harness.skills import V1, params, rpc, send, skills, start, state, status_item
from redis_rig import Running, agent, wait_recovered
from valve import Valve

A2A = "application/a2a+json"


@pytest.fixture(scope="module")
def site(module_lab, store):
    mock = module_lab.mock()
    server = f"""a2a on; a2a_gateway {mock.url}/v1;
        location /shadowed {{ mirror /a2a; proxy_pass {mock.url}/v1/chat/completions; }}
        location /page {{
            ssi on; default_type text/html;
            return 200 '<!--#include virtual="/a2a/tasks/$arg_a:subscribe" -->
                <!--#include virtual="/a2a/tasks/$arg_b:subscribe" -->end';
        }}"""
    return module_lab.nginx(server, store=store), mock


def request(method, path="/a2a", headers="", **more):
    call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params("smart-routing")}
    body = json.dumps(call | more)
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nA2A-Version: 1.0\r\n{headers}"
    return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()


LAST = request("GetTask", headers="Connection: close\r\n", params={"id": "none"})


@pytest.mark.parametrize("condition", ["", "If-None-Match: *\r\n", 'If-Match: "x"\r\n'])
def test_pipelined_requests_are_answered_in_turn_whatever_their_conditions(site, condition):
    ng, _ = site
    methods = ["SendStreamingMessage", "SendMessage", "NoSuchMethod", "SendStreamingMessage"]
    replies = ng.raw(b"".join(request(m, headers=condition) for m in methods) + LAST)
    assert re.findall(rb"HTTP/1.1 (\d+)", replies) == [b"200"] * 5
    assert replies.count(b"TASK_STATE_COMPLETED") == 3


@pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage"])
def test_a_mirrored_send_runs_and_lets_the_connection_go_on(site, method):
    ng, _ = site

    def completed():
        return ng.get("/api/a2a/status").json["tasks"]["counts"]["completed"]

    before = completed()
    shadowed = request(method, "/shadowed", messages=[{"role": "user", "content": "hi"}])
    replies = ng.raw(shadowed + LAST)
    assert b"-32001" in replies and b"TASK_STATE" not in replies
    wait_for(lambda: completed() == before + 1)


def test_streams_can_be_included_in_a_page(site):
    ng, mock = site
    gates = Gate(), Gate()
    ids = []
    for gate, text in zip(gates, ("first", "second"), strict=True):
        mock.queue(chat(gate, text))
        ids.append(start(ng, "smart-routing"))
        gate.wait_reached()
    page = ng.stream("GET", f"/page?a={ids[0]}&b={ids[1]}")
    wait_for(lambda: ng.get("/api/a2a/status").json["tasks"]["activeStreams"] == 2)
    for gate in reversed(gates):
        gate.open()
    assert re.search('"first".*COMPLETED.*"second".*COMPLETED.*end$', page.response().text, re.S)


def test_a_subscriber_is_refused_while_the_runner_waits_out_an_outage(lab):
    redis = lab.redis()
    ng = agent(lab, redis.directive(), server="a2a_key bob bob-secret-key-0001;")
    wait_recovered(ng)
    task = Running(ng)
    redis.stop()
    task.release()
    wait_for(
        lambda: task.call.answered.is_set() and rpc(ng, "GetTask", {"id": task.id}).status == 503
    )
    assert rpc(ng, "SubscribeToTask", {"id": task.id}).status == 503
    for id in (task.id, str(uuid.uuid4())):
        assert rpc(ng, "SubscribeToTask", {"id": id}, key="bob-secret-key-0001").status == 503
    redis.start()
    task.assert_finishes(ng)


def asking(lab, directive, server=""):
    """An agent whose task waits for input."""
    mock = lab.mock(Reply(status_item("input_required"), type=A2A))
    ng = lab.nginx(skills(ask=mock.url) + server, directive)
    wait_for(lambda: rpc(ng, "ListTasks", {}).status == 200, "the store")
    return ng, mock


def test_a_cancel_is_accounted_for_though_its_client_leaves(lab):
    log = lab.dir / "decisions.log"
    with Valve(lab.redis(), b"Cancelled by client") as valve:
        ng, _ = asking(lab, valve.directive(), f"a2a_log {log};")
        id = send(ng, "ask")["id"]
        client = ng.connect()
        client.sendall(request("CancelTask", params={"id": id}))
        wait_for(valve.shut.is_set)
        client.close()
        ng.wait_log("client prematurely closed")
        valve.opened.set()
        assert json.loads(wait_for(log.read_text))["state"] == "canceled"
        ng.stop()


def test_a_follow_up_that_never_arrived_does_not_fail_its_repeat_elsewhere(lab):
    redis = lab.redis()
    other, mock = asking(lab, redis.directive())
    id = send(other, "ask")["id"]
    answering = Gate()
    mock.queue(Reply("done", type="text/plain", hold=answering))
    again = params("ask", "the answer", {"returnImmediately": True}, taskId=id)

    with Valve(redis, b"the answer", lose=True) as valve:
        cut_off, _ = asking(lab, valve.directive("timeout=500ms"))
        assert rpc(cut_off, "SendMessage", again).status == 503
        assert state(other.rpc("SendMessage", again, headers=V1).result["task"]) == "working"
        valve.opened.set()
        # A worker's operations apply in order, so this one comes after its repairs.
        wait_for(lambda: rpc(cut_off, "GetTask", {"id": id}).status == 200, "the store")
        assert state(rpc(cut_off, "GetTask", {"id": id}).result) == "working"
        cut_off.stop()
    answering.open()


def subscribe(ng, task):
    client = ng.connect()
    headers = f"Authorization: {ng.headers['Authorization']}\r\n"
    client.sendall(request("SubscribeToTask", headers=headers, params={"id": task.id}))
    return client.makefile("rb")


@contextmanager
def subscriber_behind_output(ng, task, valve):
    """One that comes during another's read of the store, when there is also a chunk to write."""
    valve.text = b"task\0read\0"
    with subscribe(ng, task):
        wait_for(valve.shut.is_set)
        task.advance()
        with subscribe(ng, task) as second:
            # The one worker has then seen both the chunk and the second subscriber.
            assert ng.get("/other").text == "other"
            valve.opened.set()
            yield second


def test_subscribers_who_keep_coming_do_not_hold_back_the_output(lab):
    with Valve(lab.redis(), b"not yet") as valve:
        ng = agent(lab, valve.directive("timeout=20s"))
        wait_recovered(ng)
        task = Running(ng)
        with subscriber_behind_output(ng, task, valve) as reply:
            assert b"two " in next(line for line in reply if line.startswith(b"data:"))
        task.assert_finishes()
        ng.stop()


def test_a_subscriber_does_not_sit_out_an_outage_behind_a_write(lab):
    with Valve(lab.redis(), b"not yet") as write, Valve(write, b"not yet") as read:
        ng = agent(lab, read.directive("timeout=2s"))
        wait_recovered(ng)
        task = Running(ng)
        write.text = b"two "
        with subscriber_behind_output(ng, task, read) as reply:
            assert reply.readline().startswith(b"HTTP/1.1 503")
        write.opened.set()
        task.assert_finishes()
        ng.stop()
