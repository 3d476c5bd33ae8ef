"""A 202 with a Location is a job, which is polled to its end."""

import base64
import itertools
import re
import time
from email.utils import formatdate

import pytest

from harness import CUT, ROOT, SANITIZED, Gate, Raw, Reply, sse, wait_for
from harness.dns import Dns
from harness.skills import (
    V1,
    answer,
    cause,
    chunk_item,
    params,
    parts,
    rpc,
    send,
    skills,
    start,
    state,
    status_item,
)

KEY = "sk-service-secret"
FAST = "poll every=5ms"
RUNNING = Reply({"status": "running"})
ITEM = "application/a2a+json"


def accepted(location="/jobs/7", body=b"", **headers):
    return Reply(body, 202, {"Location": location} | headers)


def see_other(location):
    return Reply(status=303, headers={"Location": location})


def data(task):
    assert state(task) == "completed", task["status"]
    (part,) = parts(task)
    return part["data"]


def get(ng, task):
    return rpc(ng, "GetTask", {"id": task}).result


def ended(ng, task):
    return wait_for(lambda: state(now := get(ng, task)) not in ("submitted", "working") and now)


def targets(mock):
    return [request.target for request in mock.requests]


@pytest.fixture(scope="module")
def shared(module_lab):
    mock = module_lab.mock(RUNNING)
    url = f"http://localhost:{mock.port}/v1/jobs?token=hush"
    server = skills(
        job=f"{url}; key {KEY}; {FAST}",
        plain=url,
        off=f"{url}; poll off",
        hasty=f"{url}; timeout 100ms; {FAST}",
        shown=f"{url}; method POST; {FAST}",
        pointed=f"{url}; {FAST} status=/job/a~1b/1/phase",
        done=f"{url}; {FAST} status=/done working=false",
        words=f'{url}; {FAST} "working=baking, error" failed=burnt',
        local=f"/svc/jobs; key {KEY}; {FAST}",
        mapped=f"/mapped/jobs; {FAST}",
    )
    server += f"""
        a2a_task_max_size 1m;
        location /svc/ {{ internal; proxy_pass {mock.url}/v1/; }}
        location /svc/admin/ {{ internal; proxy_pass {mock.url}/admin/; }}
        location /mapped/ {{
            internal;
            proxy_pass {mock.url}/v1/;
            proxy_redirect default;
            proxy_redirect /v1/ /mapped/;
        }}
        location / {{ proxy_pass {mock.url}; }}
    """
    return module_lab.nginx(server), mock


@pytest.fixture
def agent(shared):
    shared[1].reset()
    return shared


@pytest.fixture
def job(agent):
    """Gives the task that results from a 202 and these replies, all of which it must take."""
    ng, mock = agent

    def run(*replies, skill="job", first=None):
        mock.reset()
        mock.handler = Reply("one poll too many", 400)
        mock.queue(first or accepted(), *replies)
        task = send(ng, skill)
        assert len(mock.requests) == 1 + len(replies), task["status"]
        return task

    return run


def test_a_job_is_polled_with_the_key_and_only_its_end_is_the_answer(agent, job):
    _, mock = agent
    first = accepted(body={"id": 7, "status": "queued"})
    task = job(Reply(status=202), RUNNING, Reply({"status": "done", "n": 1}), first=first)
    assert data(task) == {"status": "done", "n": 1}
    for request in mock.requests[1:]:
        assert (request.method, request.target, request.body) == ("GET", "/jobs/7", b"")
        assert request.headers["Authorization"] == f"Bearer {KEY}"
        assert request.headers["X-A2A-Task-Id"] == task["id"]
        assert not {"Content-Type", "Idempotency-Key"} & set(request.headers)
    assert len({request.peer for request in mock.requests}) == 1
    assert "jobs/7" not in str(task)


def test_a_skill_needs_no_line_for_it(job):
    assert answer(job(RUNNING, Reply("made"), skill="plain")) == "made"


@pytest.mark.parametrize(
    ("skill", "first"),
    [
        ("job", Reply("taken", 202)),
        ("job", accepted("", "taken")),
        ("job", Reply("taken", 201, {"Location": "/jobs/7"})),
        ("off", accepted(body="taken")),
    ],
)
def test_what_is_no_job_completes_with_its_body(job, skill, first):
    assert answer(job(skill=skill, first=first)) == "taken"


def test_the_usual_words_in_any_spelling(job):
    words = "queued IN_PROGRESS in-progress InProgress Running PENDING notStarted STARTED".split()
    replies = [Reply({key: word}) for key in ("status", "state", "Status") for word in words]
    assert data(job(*replies, Reply({"state": "SUCCESS"}))) == {"state": "SUCCESS"}
    for word in ("FAILURE", "failed", "cancelled", "Canceled", "TIMED_OUT", "TASK_STATE_FAILED"):
        assert word in cause(job(RUNNING, Reply({"state": word})))


def test_the_manual_lists_the_usual_words(job):
    page = (ROOT / "docs/writing-a-skill.md").read_text()
    working, failed = (
        re.search(rf"^\| {row} \| (.*) \|$", page, re.M)[1].split(", ")
        for row in ("Unfinished", "Failure")
    )
    replies = [Reply({"status": word}) for word in (*working, "active")]
    assert data(job(*replies)) == {"status": "active"}
    for word in failed:
        assert "job failed" in cause(job(Reply({"status": word})))


@pytest.mark.parametrize(
    "unfinished",
    [
        Reply({"status": "done"}, 202),
        Reply({"status": 200, "state": "running"}),
        Reply({"status": {"state": "RUNNING"}}),
        Reply('\ufeff{"status": "running"}\n', type="text/plain"),
        Reply({"status": "running"}, type="application/hal+json"),
        Reply({"status": "running"}, 201),
        Reply("In progress\n"),
        Reply('"pending"', type="application/json"),
        Reply(status_item("working"), type=ITEM),
        Reply({"state": "JOB_STATE_RUNNING"}),
        Reply({"status": "STATUS_IN_PROGRESS"}),
    ],
)
def test_a_job_that_has_not_ended_is_not_completed(job, unfinished):
    assert answer(job(unfinished, Reply("made"))) == "made"


def test_a_failure_is_quoted_without_the_key(job):
    task = job(Reply({"status": "failed", "error": f"no GPU for {KEY}"}, 202))
    assert (
        cause(task)
        == 'The service\'s job failed: {"status": "failed", "error": "no GPU for [key]"}'
    )
    assert parts(task) == []


def test_the_status_and_its_words_can_be_named(job):
    def phase(word):
        return Reply({"status": "pending", "job": {"a/b": [{"phase": "failed"}, {"phase": word}]}})

    assert data(job(phase("Running"), phase("over"), skill="pointed"))["status"] == "pending"
    assert "job failed" in cause(job(phase("failed"), skill="pointed"))
    assert data(job(Reply({"status": "pending"}), skill="pointed")) == {"status": "pending"}
    assert "job failed" in cause(job(phase({"state": "failed"}), skill="pointed"))

    # Protobuf's JSON leaves out what is false.
    undone = [Reply({"done": False}), Reply({"name": "operations/7"}), Reply({"done": None})]
    assert data(job(*undone, Reply({"done": True}), skill="done")) == {"done": True}

    words = [Reply({"status": word}) for word in ("BAKING", "error", "pending")]
    assert data(job(*words, skill="words")) == {"status": "pending"}
    assert "burnt" in cause(job(Reply({"status": "burnt"}), skill="words"))
    assert data(job(Reply({"status": "failed"}), skill="words")) == {"status": "failed"}


@pytest.mark.parametrize("redirect", [[], [see_other("../results/7")]])
def test_the_result_may_be_of_any_kind(agent, job, redirect):
    latin = Reply(b"caf\xe9 " * 20_000, type="text/plain; charset=latin1")
    assert answer(job(*redirect, latin)) == "café " * 20_000

    headers = {"Content-Disposition": 'attachment; filename="out.png"'}
    (part,) = parts(job(*redirect, Reply(b"\x89PNG", 200, headers, "image/png")))
    assert (base64.b64decode(part["raw"]), part["filename"]) == (b"\x89PNG", "out.png")

    events = [sse(chunk_item("a", False)), sse(chunk_item("b"))]
    assert answer(job(*redirect, Reply(type="text/event-stream", chunks=events))) == "ab"
    assert state(job(*redirect, Reply(status_item("rejected"), type=ITEM))) == "rejected"

    task = job(*redirect, Reply(status=204))
    assert (state(task), parts(task)) == ("completed", [])
    assert targets(agent[1])[-1] == ("/results/7" if redirect else "/jobs/7")

    assert "a2a_task_max_size" in cause(job(*redirect, Reply(b"x" * 1_100_000)))
    assert "not valid JSON" in cause(job(*redirect, Reply("{", type="application/json")))


def test_a_result_has_a_status_of_its_own(job):
    order = {"order": 9, "status": "pending"}
    assert data(job(see_other("/orders/9"), Reply(order))) == order
    assert answer(job(see_other("/next"), Reply(status=202), RUNNING, Reply("made"))) == "made"


def test_a_303_to_the_job_itself_leads_to_no_result(job):
    assert answer(job(see_other("/jobs/7"), RUNNING, Reply("made"))) == "made"


def test_other_redirects_and_endless_ones_fail(job):
    assert "not followed" in cause(job(Reply(status=302, headers={"Location": "/login"})))
    assert "HTTP 303" in cause(job(Reply(status=303)))
    assert "too many redirects" in cause(job(*[see_other("/again")] * 6))


def test_a_202_may_move_the_job_and_a_200_may_not(agent, job):
    stays = Reply({"status": "running"}, headers={"Location": "/results/7"})
    assert answer(job(accepted("8?step=2"), stays, Reply("made"))) == "made"
    assert targets(agent[1])[1:] == ["/jobs/7", "/jobs/8?step=2", "/jobs/8?step=2"]


@pytest.mark.parametrize(
    ("location", "target"),
    [
        ("jobs/7", "/v1/jobs/7"),
        ("./a/../b/%2E%2e/7?x=../y#top", "/v1/7?x=../y"),
        ("../../../7", "/7"),
        ("?job=7", "/v1/jobs?job=7"),
        ("/jobs/é 7%2F8", "/jobs/%C3%A9%207%2F8"),
        ("HTTP://LocalHost:{port}/Jobs/7", "/Jobs/7"),
        ("http://localhost:{port}", "/"),
        ("//localhost:{port}/7", "/7"),
        ("http://me:pass@localhost:{port}/7", "/7"),
    ],
)
def test_a_location_is_resolved_as_a_browser_would(agent, job, location, target):
    _, mock = agent
    assert answer(job(Reply("made"), first=accepted(location.format(port=mock.port)))) == "made"
    assert targets(mock)[1] == target


def test_the_default_port_need_not_be_spelled(lab):
    try:
        mock = lab.mock(Reply("made"), host="127.15.0.80", port=80)
    except OSError:
        pytest.skip("port 80 is not ours to take")
    with Dns() as dns:
        dns.names["svc.test"] = ["127.15.0.80"]
        server = skills(bare=f"http://svc.test; {FAST}", full=f"http://svc.test:80; {FAST}")
        ng = lab.nginx(dns.directive + server)
        for skill, location in (("bare", "http://svc.test:80/7"), ("full", "http://svc.test/7")):
            mock.queue(accepted(location))
            assert answer(send(ng, skill)) == "made"


@pytest.mark.parametrize("step", ["first", "moved", "result"])
def test_a_location_elsewhere_fails_and_gets_no_key(lab, agent, job, step):
    ng, mock = agent
    other = lab.mock(Reply("elsewhere"))
    for location in (
        f"http://localhost:{other.port}/7?sig=hush",
        f"//localhost:{other.port}/7",
        f"https://localhost:{mock.port}/7",
        f"http://127.0.0.1:{mock.port}/7",
        f"http://localhost:{mock.port}hush@localhost:{other.port}/7",
        f"ftp://localhost:{mock.port}/7",
        "#top",
    ):
        if step == "first":
            task = job(first=accepted(location))
        else:
            task = job(accepted(location) if step == "moved" else see_other(location))
        assert "cannot be followed: its Location" in cause(task), location
    assert other.requests == [] and "hush" not in ng.log()


@pytest.mark.parametrize(
    ("skill", "location"),
    [
        ("local", "jobs/7"),
        ("local", "/svc/jobs/7"),
        ("local", "/other/../svc/jobs/7"),
        ("local", "{mock}/v1/jobs/7"),
        ("local", "https://127.0.0.1/svc/jobs/7"),
        ("mapped", "/v1/jobs/7"),
        ("mapped", "{mock}/v1/jobs/7"),
    ],
)
def test_a_local_uri_is_polled_through_its_location(agent, job, skill, location):
    _, mock = agent
    first = accepted(location.format(mock=mock.url))
    assert answer(job(see_other("7/out"), Reply("made"), skill=skill, first=first)) == "made"
    assert targets(mock) == ["/v1/jobs", "/v1/jobs/7", "/v1/jobs/7/out"]


@pytest.mark.parametrize(
    "location",
    [
        "/v1/jobs/7",
        "/svc-other/7",
        "/svc/admin/7",
        "/svc/%61dmin/7",
        "/svc//admin/7",
        "../secret",
        "/svc/%2e%2E/secret",
        "/svc/..%2fsecret",
        "/svc/..%5csecret",
        "/svc/..;/secret",
        "/svc/7%0d%0aX:%201",
        "/a2a/tasks",
        "http://localhost/svc/7",
    ],
)
def test_a_location_outside_a_local_one_fails(agent, job, location):
    assert "cannot be followed" in cause(job(skill="local", first=accepted(location)))
    first = accepted("jobs/7")
    if not location.startswith(".."):
        assert "cannot be followed" in cause(job(see_other(location), skill="local", first=first))
    assert "proxy_redirect" in agent[0].log()


@pytest.mark.parametrize(
    "trouble",
    [
        Reply(status=404),
        Reply(status=429),
        Reply("oops", 500),
        Reply(status=503),
        Raw(),
        Reply(chunks=["half a resu", CUT]),
    ],
)
def test_polls_may_fail_for_a_while(agent, trouble):
    ng, mock = agent
    mock.queue(accepted(), *[trouble] * 5, RUNNING, *[trouble] * 2, Reply("made"))
    assert answer(send(ng, "job")) == "made"
    assert [request.method for request in mock.requests].count("POST") == 1


@pytest.mark.parametrize(
    ("trouble", "why"),
    [
        (Reply("gone", 404), "The service's job answered HTTP 404"),
        (Reply("oops", 500), "The service's job answered HTTP 500"),
        (
            Reply(chunks=["half", CUT]),
            "The call to the service's job failed: the reply was cut short",
        ),
        (Reply(hold=Gate()), "The call to the service's job failed: timed out"),
    ],
)
def test_but_not_for_longer_than_the_timeout(agent, trouble, why):
    ng, mock = agent
    mock.handler = trouble
    mock.queue(accepted())
    task = send(ng, "hasty")
    assert (cause(task), parts(task)) == (why, [])
    assert len(mock.requests) >= 5


@pytest.mark.parametrize("status", [429, 503])
def test_a_service_that_asks_for_patience_gets_more(job, status):
    busy = Reply(status=status, headers={"Retry-After": "0.04"})
    assert answer(job(*[busy] * 6, Reply("made"), skill="hasty")) == "made"


def test_a_refusal_fails_at_once(job):
    assert cause(job(Reply("no", 410))) == "The service's job answered HTTP 410"
    assert cause(job(Reply("no", 410), skill="shown")).endswith("HTTP 410: no")
    assert cause(job(Reply("no", 401), skill="shown")).endswith("HTTP 401")


@pytest.mark.parametrize("end", [CUT, Gate()])
def test_the_body_of_the_202_does_not_matter(job, end):
    first = Reply(status=202, headers={"Location": "/jobs/7"}, chunks=["{", end])
    assert answer(job(Reply("made"), first=first)) == "made"


@pytest.mark.parametrize(("status", "form"), [(202, "seconds"), (429, "date")])
def test_no_poll_comes_before_retry_after(agent, status, form):
    ng, mock = agent
    earliest = []

    def ask(_):
        now = time.time()
        earliest.append(now + 1 if form == "seconds" else int(now) + 2)
        value = "1" if form == "seconds" else formatdate(earliest[0], usegmt=True)
        return Reply(status=status, headers={"Retry-After": value})

    # nginx's clock may lag by the time since its loop last woke.
    mock.queue(accepted(), ask, lambda _: Reply({"early": time.time() < earliest[0] - 0.5}))
    assert data(send(ng, "job")) == {"early": False}


@pytest.mark.parametrize("value", ["0", "-5", "soon", "Thu, 01 Jan 1998 00:00:00 GMT"])
def test_a_retry_after_that_asks_for_no_wait_is_ignored(job, value):
    assert answer(job(Reply("made"), first=accepted(**{"Retry-After": value}))) == "made"


def test_cancel_and_the_ttl_stop_the_polling(lab, store):
    mock = lab.mock(RUNNING)
    mock.on("/jobs", lambda request: accepted("/status/" + request.headers["X-A2A-Task-Id"]))
    mock.on("/slow", accepted(**{"Retry-After": "9" * 25}))
    server = skills(job=f"{mock.url}/jobs; {FAST}", slow=f"{mock.url}/slow; {FAST}")
    ng = lab.nginx(server, store=store, workers=2)
    brief = lab.nginx(server + "a2a_task_ttl 500ms;", store=store)

    def polls(task):
        return targets(mock).count(f"/status/{task}")

    def let_another_be_polled():
        before = polls(witness)
        wait_for(lambda: polls(witness) > before + 20)

    witness, canceled, waiting = start(ng, "job"), start(ng, "job"), start(ng, "slow")
    wait_for(lambda: polls(canceled) > 2)
    assert state(rpc(ng, "CancelTask", {"id": canceled}).result) == "canceled"
    expired = send(brief, "job")
    assert cause(expired) == cause(send(brief, "slow")) == "TTL expired"

    let_another_be_polled()
    counts = polls(canceled), polls(expired["id"])
    let_another_be_polled()
    assert (polls(canceled), polls(expired["id"])) == counts
    assert "/jobs/7" not in targets(mock)
    for task in (witness, waiting):
        assert state(rpc(ng, "CancelTask", {"id": task}).result) == "canceled"


def test_a_stream_shows_the_task_while_its_job_runs(agent):
    ng, mock = agent
    mock.queue(accepted())
    stream = ng.rpc_stream("SendStreamingMessage", params("job"), headers=V1)
    assert "task" in stream.next().json["result"]
    mock.handler = Reply("made")
    results = [event.json["result"] for event in stream]
    assert "jobs/7" not in str(results) and state(results[-1]["statusUpdate"]) == "completed"


def test_a_long_poll_grows_neither_the_log_nor_the_worker(lab):
    """Each reply names a new Location, and together they are far more than a task may hold."""
    numbers = itertools.count()
    polls, gates = 1500, {300: Gate(), 1499: Gate()}

    def status(_):
        if (n := next(numbers)) == polls:
            return Reply("made")
        headers = {"Location": f"/jobs/7?cursor={n:02000}"}
        return Reply({"log": "x" * 3000}, 202, headers, hold=gates.get(n))

    mock = lab.mock(status)
    ng = lab.nginx(skills(job=f"{mock.url}; poll every=1ms") + "a2a_task_max_size 32k;")
    task, sizes = start(ng, "job"), []
    for gate in gates.values():
        gate.wait_reached()
        sizes.append(heap(ng.workers()[0]))
        gate.open()
    assert answer(ended(ng, task)) == "made"
    assert SANITIZED or sizes[1] - sizes[0] < 64


def heap(pid):
    """In kB."""
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("RssAnon"))
