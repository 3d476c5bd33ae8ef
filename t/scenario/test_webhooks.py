"""Delivery to webhooks.  Every URL leads to a listener that the test has started."""

import re

import pytest

from harness import Gate, Raw, Reply, sse, wait_for
from harness.dns import Dns
from harness.skills import chunk_item, params, rpc, send, skills, start, state, status_item

STREAM = "text/event-stream"
ITEMS = [status_item("working", "busy"), chunk_item("a", False), status_item("working", "more")]
STORY = ["working", "working busy", "a", "working more", "completed"]


@pytest.fixture(scope="module")
def dns():
    names = {"hook.test": ["127.0.0.1"], "other.test": ["127.0.0.1"]}
    names |= {"inner.test": ["127.0.0.2"], "mixed.test": ["127.0.0.1", "127.0.0.2"]}
    with Dns(names) as server:
        yield server


@pytest.fixture(scope="module")
def shared(module_lab, store, dns):
    service = module_lab.mock(Reply(type=STREAM, chunks=[sse(item) for item in ITEMS]))
    push = f"a2a_push on allow=127.0.0.1 backoff=2ms ca={module_lab.ca.path};"
    server = skills(s=service.url) + push + dns.directive
    server += f"location /inner {{ internal; proxy_pass {service.url}; }}"
    return module_lab.nginx(server, store=store, workers=2), service


@pytest.fixture
def agent(shared):
    shared[1].reset()
    return shared


@pytest.fixture
def receiver(module_lab):
    return module_lab.mock(Reply(status=204))


def hooked(ng, url, **fields):
    return start(ng, "s", taskPushNotificationConfig={"url": url} | fields)


def hooked_03(ng, url, **fields):
    message = {"kind": "message", "messageId": "m", "role": "user", "metadata": {"skill": "s"}}
    message["parts"] = [{"kind": "text", "text": "hi"}]
    configuration = {"blocking": False, "pushNotificationConfig": {"url": url} | fields}
    return ng.rpc("message/send", {"message": message, "configuration": configuration}).result["id"]


def gist(request):
    if update := request.json.get("artifactUpdate"):
        return update["artifact"]["parts"][0]["text"]
    update = request.json["statusUpdate"]
    words = [part["text"] for part in update["status"].get("message", {}).get("parts", [])]
    return " ".join([state(update), *words])


def until_completed(receiver):
    wait_for(lambda: any(b"completed" in r.body.lower() for r in receiver.requests[-1:]))
    return receiver.requests


def counter(ng, outcome):
    metrics = ng.get("/api/a2a/metrics").text
    return int(re.search(rf'^\w*webhook\w*{{.*"{outcome}".*}} (\d+)', metrics, re.M)[1])


def test_each_event_arrives_in_order_over_its_own_connection(agent, receiver):
    ng, _ = agent
    before = counter(ng, "delivered")
    authentication = {"scheme": "Basic", "credentials": "Ym9iOng="}
    task = hooked(ng, f"{receiver.url}/in/é?a=b#c", token="t0", authentication=authentication)
    requests = until_completed(receiver)
    assert [gist(request) for request in requests] == STORY
    for request in requests:
        assert (request.method, request.target) == ("POST", "/in/%C3%A9?a=b")
        assert request.headers["Content-Type"] == "application/a2a+json"
        assert request.headers["X-A2A-Notification-Token"] == "t0"
        assert request.headers["Authorization"] == "Basic Ym9iOng="
        assert request.headers["Connection"] == "close"
        assert next(iter(request.json.values()))["taskId"] == task
    wait_for(lambda: counter(ng, "delivered") >= before + len(STORY))


def test_a_webhook_given_with_a_follow_up_hears_that_turn(agent, receiver):
    ng, service = agent
    service.queue(Reply(type=STREAM, chunks=[sse(status_item("input_required", "which?"))]))
    task = send(ng, "s")["id"]
    send(ng, "s", taskId=task, configuration={"taskPushNotificationConfig": {"url": receiver.url}})
    assert [gist(request) for request in until_completed(receiver)] == STORY


def test_a_later_webhook_hears_of_a_cancel_and_a_deleted_one_does_not(agent, receiver):
    ng, service = agent
    gate = Gate()
    service.queue(Reply(hold=gate))
    task = start(ng, "s")
    gate.wait_reached()
    for id in ("deleted", "kept"):
        config = {"taskId": task, "id": id, "url": f"{receiver.url}/{id}"}
        assert rpc(ng, "CreateTaskPushNotificationConfig", config).result["id"] == id
    rpc(ng, "DeleteTaskPushNotificationConfig", {"taskId": task, "id": "deleted"})
    rpc(ng, "CancelTask", {"id": task})
    wait_for(lambda: any(gist(r).startswith("canceled") for r in receiver.requests))
    assert {request.path for request in receiver.requests} == {"/kept"}


def test_a_failed_notification_is_repeated_before_the_next(agent, receiver):
    ng, service = agent
    ok = Reply(headers={"X-Accel-Redirect": "/inner"})
    receiver.queue(ok, Reply(status=307, headers={"Location": "/moved"}), ok, Raw())
    hooked(ng, receiver.url)
    requests = until_completed(receiver)
    assert [gist(request) for request in requests] == [STORY[i] for i in (0, 1, 1, 2, 2, 3, 4)]
    assert {request.path for request in requests} == {"/"} and len(service.requests) == 1


def test_one_notification_is_given_up_after_eight_attempts(agent, receiver):
    ng, _ = agent
    before = counter(ng, "abandoned")
    receiver.handler = lambda request: Reply(status=500 if gist(request) == "a" else 200)
    task = hooked(ng, f"{receiver.url}/secret-path", token="secret-token")
    assert [gist(r) for r in until_completed(receiver)] == [*STORY[:2], *["a"] * 8, *STORY[3:]]
    ng.wait_log(f"{task} failed: HTTP 500; giving up")
    pauses = re.findall(rf"{task} failed: HTTP 500; next attempt in (\d+) ms", ng.log())
    assert pauses == ["2", "4", "8", "16", "32", "64", "128"]
    assert counter(ng, "abandoned") == before + 1
    assert "secret-" not in ng.log()


def test_03_gets_whole_tasks_at_a_cost_linear_in_the_output(agent, receiver):
    ng, service = agent
    gates = [Gate() for _ in range(100)]
    chunks = [[sse(chunk_item("x" * 2000, n > 0)), gate] for n, gate in enumerate(gates)]
    service.queue(Reply(type=STREAM, chunks=sum(chunks, [])))
    task = hooked_03(ng, receiver.url, authentication={"schemes": ["Bearer"], "credentials": "c"})
    for gate in gates:
        gate.wait_reached()
        rpc(ng, "GetTask", {"id": task})
        gate.open()
    requests = until_completed(receiver)
    last = requests[-1]
    assert (last.json["kind"], last.json["id"]) == ("task", task)
    assert "".join(part["text"] for part in last.json["artifacts"][0]["parts"]) == "x" * 200_000
    assert last.headers["Content-Type"] == "application/json"
    assert last.headers["Authorization"] == "Bearer c"
    assert sum(len(request.body) for request in requests) < 5 * len(last.body)


def test_tls_is_verified_for_the_name(agent, module_lab):
    ng, _ = agent
    receiver = module_lab.mock(Reply(), tls="hook.test")
    hooked(ng, f"https://hook.test:{receiver.port}/good")
    until_completed(receiver)
    task = hooked_03(ng, f"https://other.test:{receiver.port}/bad")
    ng.wait_log(f"{task} failed: the TLS handshake or certificate")
    assert {(r.path, r.server_name, r.headers["Host"]) for r in receiver.requests} == {
        ("/good", "hook.test", f"hook.test:{receiver.port}")
    }


def test_an_address_that_is_not_allowed_is_never_called(agent, module_lab, receiver):
    ng, _ = agent
    inner = module_lab.mock(Reply(), host="127.0.0.2", port=receiver.port)
    before = counter(ng, "refused")
    for host in ("127.0.0.2", "[::ffff:127.0.0.2]", "127.000.000.002"):
        config = {"taskPushNotificationConfig": {"url": f"http://{host}:{inner.port}"}}
        error = rpc(ng, "SendMessage", params("s", configuration=config)).error
        assert error["code"] == -32602 and "not public" in error["message"]
    for host in ("inner.test", "mixed.test"):
        ng.wait_log(hooked(ng, f"http://{host}:{inner.port}") + " is refused: .*not public")
    wait_for(lambda: counter(ng, "refused") >= before + 2)
    assert inner.requests == receiver.requests == []


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"url": "ftp://{}"}, "must start with http"),
        ({"url": "http://bob:x@{}"}, "credentials"),
        ({"url": "http://{}/a HTTP/1.1\r\nX: y"}, "control character"),
        ({"url": "http://{}/" + "a" * 5000}, "longer than"),
        ({"token": "a\r\nX: y"}, "token"),
        ({"authentication": {"scheme": "Bearer", "credentials": "a\nX: y"}}, "credentials"),
        ({"authentication": {"scheme": "A\r\nX:", "credentials": "a"}}, "scheme"),
    ],
)
def test_a_wrong_webhook_is_refused_before_the_task_starts(agent, receiver, fields, why):
    ng, service = agent
    hook = fields | {"url": fields.get("url", "http://{}").format(receiver.address)}
    sent = params("s", configuration={"taskPushNotificationConfig": hook})
    error = rpc(ng, "SendMessage", sent).error
    assert error["code"] == -32602 and why in error["message"]
    assert service.requests == []


def test_without_a_resolver_or_an_allow(lab):
    service, receiver = lab.mock(Reply("a")), lab.mock(Reply())
    ng = lab.nginx(skills(s=service.url) + "a2a_push on allow=127.0.0.1/32;")
    hooked(ng, f"http://localhost:{receiver.port}")
    until_completed(receiver)
    ng.wait_log(hooked(ng, f"http://hook.test:{receiver.port}") + ' is refused: .*"resolver"')

    ng.reload(server=skills(s=service.url) + "a2a_push on;")
    for host in ("localhost", "127.0.0.1"):
        config = {"taskPushNotificationConfig": {"url": f"http://{host}:{receiver.port}"}}
        error = rpc(ng, "SendMessage", params("s", configuration=config)).error
        assert "not public" in error["message"]


def test_delivery_outlives_its_worker(lab, store):
    service, receiver = lab.mock(Reply("a")), lab.mock(Reply(hold=Gate()))
    ng = lab.nginx(
        skills(s=service.url) + "a2a_push on allow=127.0.0.1;",
        store=store,
        main="worker_shutdown_timeout 100ms;",
    )
    task = hooked(ng, receiver.url)
    stalled = receiver.wait_request()
    wait_for(lambda: state(rpc(ng, "GetTask", {"id": task}).result) == "completed")
    receiver.handler = Reply()
    ng.reload()
    assert until_completed(receiver)[1].body == stalled.body
    assert "timed out" not in ng.log()


def test_a_lone_caller_gets_57_of_a_workers_64_deliveries(lab):
    gate = Gate()
    service, receiver = lab.mock(Reply()), lab.mock(Reply(hold=gate))
    ng = lab.nginx(skills(s=service.url) + "a2a_push on allow=127.0.0.1;")
    for _ in range(70):
        hooked(ng, receiver.url)
    receiver.wait_request(57)
    assert sum(not request.closed.is_set() for request in receiver.requests) <= 57
    gate.open()
    wait_for(lambda: sum(gist(request) == "completed" for request in receiver.requests) >= 70)


@pytest.mark.parametrize(
    ("arguments", "why"),
    [("yes", '"on" or "off"'), ("on allow=intranet", "10.0.0.0/8"), ("on deny=x", "deny=x")],
)
def test_a_wrong_directive(lab, arguments, why):
    assert why in lab.config_error(skills(s="/s") + f"a2a_push {arguments};")
