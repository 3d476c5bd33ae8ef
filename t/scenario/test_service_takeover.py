"""What becomes of a call to a service, and of its job, when the worker is killed."""

import os
import signal

import pytest

from harness import Gate, Reply, wait_for
from harness.skills import answer, cause, rpc, send, skills, state, status_item, text

DATA = [{"data": {"id": 7}}]
RUNNING = Reply({"status": "running"})
UNKNOWN = "the outcome of the call to the service is unknown"


def accepted(location):
    return Reply(status=202, headers={"Location": location})


def begin(ng, skill, parts=DATA, **fields):
    return send(ng, skill, parts, configuration={"returnImmediately": True}, **fields)["id"]


def get(ng, task):
    return rpc(ng, "GetTask", {"id": task}).result


def ended(ng, task):
    return wait_for(lambda: state(now := get(ng, task)) not in ("submitted", "working") and now)


class Service:
    """Each task has a script of its own: a reply for each request, and then the last again."""

    def __init__(self, lab):
        self.mock = lab.mock(self._answer)
        self._scripts = {}

    def script(self, name, *replies):
        self._scripts[name] = list(replies)

    def requests(self, name):
        return [request for request in self.mock.requests if self._name(request) == name]

    def _name(self, request):
        return request.path.split("/")[1]

    def _answer(self, request):
        script = self._scripts[self._name(request)]
        return script.pop(0) if len(script) > 1 else script[0]


@pytest.fixture(scope="module")
def killed(module_lab, store):
    """Takes every case as far as a request that hangs, and then kills their one worker."""
    service = Service(module_lab)
    url, gates = service.mock.url, []

    def hang(*chunks):
        gates.append(Gate())
        return Reply(chunks=[*chunks, gates[-1]]) if chunks else Reply(hold=gates[-1])

    def case(name, lines, *replies, base=url):
        service.script(name, *replies)
        return {name: f'"{base}/{name}/{{id}}"; poll every=5ms; key k; {lines}'}

    made = Reply("made")
    question = Reply(status_item("input_required"), type="application/a2a+json")
    result = Reply(status=303, headers={"Location": "out"})
    moves = [accepted(n) for n in "1234567"]
    not_yet = Reply(status=202)
    order = Reply({"status": "pending"})
    blocks = {
        **case("job", "method POST", accepted("job"), RUNNING, hang(), RUNNING, made),
        **case("safe", "idempotent", accepted("job"), hang(), made),
        **case("moved", "method POST", accepted("job"), accepted("new"), hang(), made),
        **case("result", "method POST", accepted("job"), result, hang("half"), order),
        **case("early", "method POST", accepted("job"), result, not_yet, hang(), RUNNING, made),
        **case("late", "method POST", *moves, result, not_yet, hang(), RUNNING, made),
        **case("local", "method POST", accepted("job"), hang(), made, base="/svc"),
        **case("strays", "method POST", accepted("job"), hang(), accepted("/a2a"), base="/svc"),
        **case("post", "method POST", hang()),
        **case("put", "method PUT", hang()),
        **case("get", "method GET", hang(), made),
        **case("repeated", "idempotent", hang("half"), made),
        **case("again", "idempotent", accepted("job"), question, hang(), made),
        **case("later", "method POST", accepted("job"), question, hang()),
    }
    server = skills(**blocks) + f"location /svc/ {{ internal; proxy_pass {url}/; }}"
    ng = module_lab.nginx(server, store=store)

    tasks = {name: begin(ng, name) for name in blocks}
    for name in ("again", "later"):
        assert state(ended(ng, tasks[name])) == "input_required"
        begin(ng, name, taskId=tasks[name])
    for gate in gates:
        gate.wait_reached()
    wait_for(lambda: text(get(ng, tasks["repeated"])) == "half")

    ng.kill_worker()
    return lambda name: (ended(ng, tasks[name]), service.requests(name))


@pytest.mark.parametrize(
    ("name", "polled"),
    [
        ("job", "job"),
        ("safe", "job"),
        ("moved", "new"),
        ("local", "job"),
        ("early", "out"),
        ("late", "out"),
    ],
)
def test_a_job_is_polled_again_and_not_started_again(killed, name, polled):
    task, requests = killed(name)
    assert answer(task) == "made"
    assert [request.method for request in requests].count("POST") == 1
    assert requests[-1].path == f"/{name}/{polled}"
    assert requests[-1].headers["Authorization"] == "Bearer k"


def test_a_result_is_fetched_again_and_is_still_no_status(killed):
    task, requests = killed("result")
    assert [part["data"] for part in task["artifacts"][0]["parts"]] == [{"status": "pending"}]
    assert [request.path for request in requests[2:]] == ["/result/out"] * 2


def test_a_local_job_still_stays_in_its_location(killed):
    assert "outside the target's location" in cause(killed("strays")[0])


@pytest.mark.parametrize(("name", "count"), [("post", 1), ("put", 1), ("later", 3)])
def test_a_call_that_is_not_idempotent_is_sent_once(killed, name, count):
    task, requests = killed(name)
    assert UNKNOWN in cause(task) and len(requests) == count


@pytest.mark.parametrize("name", ["get", "repeated", "again"])
def test_an_idempotent_call_is_repeated_exactly(killed, name):
    """In "again", the job of the turn before is not mistaken for this turn's."""
    task, requests = killed(name)
    assert answer(task) == "made"
    first, second = ((r.method, r.target, r.headers.items(), r.body) for r in requests[-2:])
    assert first == second and "Idempotency-Key" in requests[-1].headers


@pytest.mark.parametrize("local", [False, True])
def test_a_job_is_not_sought_at_another_service(lab, local):
    old, new, gate = lab.mock(RUNNING), lab.mock(Reply("somebody else's")), Gate()
    old.queue(accepted("7"), Reply(hold=gate))
    locations = (
        f"location /old/ {{ proxy_pass {old.url}; }} location /new/ {{ proxy_pass {new.url}; }}"
    )
    before, after = ("/old/", "/new/") if local else (old.url, new.url)
    ng = lab.nginx(skills(s=f"{before}; idempotent; poll every=5ms") + locations)
    task = begin(ng, "s")
    gate.wait_reached()
    (worker,) = ng.reload(server=skills(s=f"{after}; idempotent; key new-key") + locations)
    ng.expect(f"process {worker} exited on signal 9")
    os.kill(worker, signal.SIGKILL)
    assert "target has changed" in cause(ended(ng, task))
    assert (len(old.requests), new.requests) == (2, [])
