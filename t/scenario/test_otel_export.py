"""How spans reach a collector, and what one that fails costs."""

import json
import re

import pytest

from collector import Collector, decode, span_counts
from harness import Gate, Raw, Reply, wait_for
from harness.skills import answer, params, send, skills, start
from harness.util import alive

AGENT = skills(s="/ok") + "location = /ok { return 200 ok; }"
COMPLAINT = "a2a cannot export spans"


def agents(lab, **lines):
    """One nginx with an agent at each name, so that their waits overlap; each has had a task."""
    ng = lab.nginx(
        "location = /ok { return 200 ok; }"
        + "".join(
            f"location /{name} {{ {skills(s='/ok')} {line} }}" for name, line in lines.items()
        ),
        "a2a_namespace shared;",
    )
    for name in lines:
        ng.endpoint = f"/{name}"
        assert answer(send(ng, "s")) == "ok"
    return ng


def test_only_what_otlp_allows_is_sent_again(lab):
    partial = {"partialSuccess": {"rejectedSpans": "1", "errorMessage": "too old for s3cret-key"}}
    failures = {
        **{f"e{status}": Reply(status=status) for status in (400, 415, 500, 502, 503, 504)},
        "e429": Reply(status=429, headers={"Retry-After": "1"}),
        "later": Reply(status=503, headers={"Retry-After": "200"}),
        "cut": Raw(),
        "silent": Reply(hold=Gate()),
        "partial": Reply(partial),
    }
    collectors = {name: Collector(lab) for name in failures}
    for name, collector in collectors.items():
        collector.mock.queue(failures[name])
    dead = lab.mock(Raw())
    lines = {name: f"a2a_otel {c.url} key=s3cret-key;" for name, c in collectors.items()}
    lines["silent"] = lines["silent"].replace(";", " timeout=100ms;")
    ng = agents(lab, **lines, dead=f"a2a_otel {dead.url};")

    counts = dict.fromkeys(failures, (2, 0)) | dict.fromkeys(("e400", "e415", "e500"), (0, 2))
    counts |= {"partial": (1, 1), "later": (0, 0)}
    wait_for(lambda: {name: span_counts(ng, f"/{name}") for name in counts} == counts)

    for name, collector in collectors.items():
        first, *others = collector.mock.requests
        assert first.headers["Authorization"] == "Bearer s3cret-key"
        assert len(decode(first.body)) == 2
        assert [other.body for other in others] == [first.body] * (counts[name] == (2, 0))
    dead.wait_request(2)
    assert ng.log().count(COMPLAINT) == len(failures) + 1
    assert "too old for [key]" in ng.log() and "it must take OTLP as JSON" in ng.log()

    # A worker that leaves does not sit out the pause.
    ng.stop()
    assert len(collectors["later"].spans) == 2
    # Neither we nor nginx's own upstream code log each attempt.
    assert len(re.findall(rf"\[error\].*{dead.address}", ng.log())) == 2 < len(dead.requests)


def flood(ng, sends):
    """Sends whose spans are large, on one connection."""
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params("s")})
    quotes = '"' * 250
    request = (
        f"POST /a2a HTTP/1.1\r\nHost: a\r\nA2A-Version: 1.0\r\nContent-Length: {len(body)}\r\n"
        f"Content-Type: application/json\r\ntraceparent: 00-{'1' * 32}-{'2' * 16}-01\r\n"
        f"tracestate: a={quotes},b={quotes}\r\n"
    )
    for _ in range(sends // 50):
        requests = f"{request}\r\n{body}" * 49 + f"{request}Connection: close\r\n\r\n{body}"
        assert ng.raw(requests.encode()).count(b"TASK_STATE_COMPLETED") == 50


def test_a_hanging_collector_costs_tasks_nothing_and_the_queue_is_bounded(lab):
    gate = Gate()
    collector = lab.mock(Reply({}))
    collector.queue(Reply({}, hold=gate))
    ng = lab.nginx(AGENT + f"a2a_otel {collector.url} timeout=100s;")

    flood(ng, 1500)
    exported, dropped = span_counts(ng)
    assert exported == 0 < dropped and len(collector.requests) == 1
    gate.open()
    wait_for(lambda: sum(span_counts(ng)) == 3000, "the queue to drain")

    bodies = [request.body for request in collector.requests]
    assert len(bodies) == 8 and max(map(len, bodies)) <= 512 * 1024
    assert len({request.peer for request in collector.requests}) == 1
    assert len(decode(bodies[-1])) > 100
    assert span_counts(ng) == (sum(body.count(b'"spanId"') for body in bodies), dropped)
    assert ng.log().count(COMPLAINT) == 1


def test_a_dead_or_hanging_collector_is_logged_once_and_lets_the_worker_leave(lab):
    dead, hanging = lab.mock(), lab.mock(Reply(hold=Gate()))
    dead.stop()
    lines = {"dead": dead.url, "hanging": f"{hanging.url} timeout=100s"}
    ng = lab.nginx(
        AGENT + "".join(f"location /{n} {{ a2a on; a2a_otel {v}; }}" for n, v in lines.items()),
        "a2a_namespace shared;",
    )
    for name in lines:
        ng.endpoint = f"/{name}"
        assert answer(send(ng, "s")) == "ok"

    (old,) = ng.reload()
    wait_for(lambda: not alive(old), "the worker to leave")

    assert [span_counts(ng, f"/{name}") for name in lines] == [(0, 2), (0, 2)]
    assert len(re.findall(f"{COMPLAINT}.*; 2 dropped", ng.log())) == 2


def test_a_fast_stop_does_not_wait_for_an_export_or_a_task(lab):
    gates = Gate(), Gate()
    collector, service = (lab.mock(Reply(hold=gate)) for gate in gates)
    server = AGENT + f"a2a_skill held {{ pass {service.url}; }}"
    ng = lab.nginx(server + f"a2a_otel {collector.url} timeout=100s;")
    start(ng, "held")
    flood(ng, 200)
    for gate in gates:
        gate.wait_reached()

    ng.stop(graceful=False)
    assert "exited with code 0" in ng.log()


def test_a_target_is_taken_as_people_type_it(lab):
    ends = {"": "", "/": "", "/v1/traces": "", "/v1/traces/": "", "/otlp/": "/otlp"}
    collectors = {end: Collector(lab, f"{base}/v1/traces") for end, base in ends.items()}
    lines = {f"a{n}": f"a2a_otel {c.url}{end};" for n, (end, c) in enumerate(collectors.items())}
    query, tls, local = Collector(lab, "/v1/traces?a=1"), Collector(lab, tls=True), Collector(lab)
    lines["query"] = f"a2a_otel http://me:pass@{query.mock.address}/v1/traces?a=1;"
    lines["tls"] = f'a2a_otel {tls.url} ca={lab.ca.path} "service=my \\"agent\\"";'
    lines["local"] = (
        "a2a_otel /otlp; } location /otlp/ {"
        f"internal; proxy_pass {local.url}/; proxy_set_header X-Team blue;"
    )
    agents(lab, **lines).stop()

    for collector in (*collectors.values(), query, tls, local):
        assert len(collector.spans) == 2
    assert query.mock.requests[0].headers["Authorization"] == "Basic bWU6cGFzcw=="
    assert local.mock.requests[0].headers["X-Team"] == "blue"
    assert tls.spans[0].resource["service.name"] == 'my "agent"'
    assert local.spans[0].resource["service.name"] == "nginx-a2a"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("127.0.0.1:4318", "invalid target"),
        ("/otlp sample=1.5", 'invalid "sample=1.5": give a ratio from 0 to 1'),
        ("/otlp sample=0,5", 'invalid "sample=0,5"'),
        ("/otlp sample=", 'invalid "sample="'),
        ('/otlp service="my', '"service=" needs a name'),
        ("/otlp token=s3cret", 'invalid parameter "token=...": "a2a_otel" takes'),
        ("/otlp key=env:A2A_NO_SUCH_VARIABLE", "A2A_NO_SUCH_VARIABLE"),
        ("off sample=1", 'takes nothing after "off"'),
        ("off; a2a_otel /otlp", "is duplicate"),
    ],
)
def test_a_mistake_is_named(lab, arguments, message):
    output = lab.config_error(f"{AGENT} a2a_otel {arguments};")
    assert message in output and "s3cret" not in output
