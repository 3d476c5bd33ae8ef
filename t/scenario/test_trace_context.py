"""Which traceparent and tracestate are passed on, by the rules of W3C Trace Context."""

import json

import pytest

from collector import PARENT, TRACE, context_of
from harness import Reply
from harness.skills import params, skills

GOOD = f"00-{TRACE}-{PARENT}-01"
LONG = "long=" + "x" * 200


@pytest.fixture(scope="module")
def passed_on(module_lab):
    service = module_lab.mock(Reply("ok"))
    ng = module_lab.nginx(skills(s=service.url))
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params("s")})

    def send(parents, states):
        lines = ["POST /a2a HTTP/1.0", "A2A-Version: 1.0", "Content-Type: application/json"]
        lines += [f"TraceParent: {value}" for value in parents]
        lines += [f"TraceState: {value}" for value in states]
        lines += [f"Content-Length: {len(body)}", "", body]
        assert b"TASK_STATE_COMPLETED" in ng.raw("\r\n".join(lines).encode())
        return context_of(service.requests[-1])

    return send


def members(count, value="1"):
    return ",".join(f"k{n:02}={value}" for n in range(count))


@pytest.mark.parametrize("value", [GOOD, GOOD[:-2] + "fe", "cc" + GOOD[2:], f"cc{GOOD[2:]}-more"])
def test_a_good_traceparent_is_unchanged(passed_on, value):
    assert passed_on([value], ["a=1"]) == {"traceparent": value, "tracestate": "a=1"}


@pytest.mark.parametrize(
    "values",
    [
        [],
        [""],
        [GOOD, GOOD],
        [GOOD.upper()],
        [GOOD[:-1]],
        [GOOD + "-more"],
        ["ff" + GOOD[2:]],
        [f"cc{GOOD[2:]}.more"],
        [f"cc{GOOD[2:]}-{'x' * 300}"],
        [f"cc{GOOD[2:]}-é"],
        [GOOD.replace(TRACE, "0" * 32)],
        [GOOD.replace(PARENT, "0" * 16)],
    ],
)
def test_a_bad_traceparent_is_dropped_with_its_tracestate(passed_on, values):
    assert passed_on(values, ["a=1"]) == {}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["a=1 , 7t@v_-*/= x%20y"], "a=1 , 7t@v_-*/= x%20y"),
        (["a=1", "b=2,c=3"], "a=1,b=2,c=3"),
        (["a=1,\t,b=2"], "a=1,b=2"),
        ([members(32)], members(32)),
        ([f"{LONG},a=1"], f"{LONG},a=1"),
        ([f"a{LONG},b{LONG},c{LONG},d=1"], f"a{LONG},b{LONG},d=1"),
        ([f"{LONG},{members(31, 'x' * 14)}"], members(27, "x" * 14)),
        *(([bad], None) for bad in ("", " , ", "a", "a=", "=1", "A=1", "_a=1", "a=1=2", "a=é")),
        *(([bad], None) for bad in (members(33), "a=" + "x" * 257, "a" * 257 + "=1", "a=1,b c=2")),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_tracestate_is_kept_shortened_or_dropped(passed_on, values, expected):
    context = passed_on([GOOD], values)
    assert (context["traceparent"], context.get("tracestate")) == (GOOD, expected)
