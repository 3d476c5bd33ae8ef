"""The row about the costliest request of 1 MB, among shapes that are hard to parse or copy."""

import random
import re
from base64 import b64encode
from functools import partial

from harness import wait_for
from load import KEY, cpu, interleave, peak_memory, sleeping
from prose import prose
from report import Row
from rig import ANSWER

SIZE = 1_000_000

# Leaves room, within the limit of 128 levels, for the place where a shape stands.
DEPTH = 115


def repeat(item, head="", tail="", separator=","):
    """A function that fills so many bytes with copies of item."""

    def fill(room):
        count = (room - len(head + tail)) // len((item + separator).encode())
        return head + separator.join([item] * count) + tail

    return fill


def fit(item, count=10_000):
    """The same with so many copies, each with text in place of its @."""
    return lambda room: ",".join([item.replace("@", "a" * (room // count - len(item)))] * count)


def base64(room):
    return b64encode(
        prose(room).encode()[: room // 4 * 3 - 9].decode(errors="ignore").encode()
    ).decode()


def array(item):
    return repeat(item, '"x":[', "]")


def string(piece, name="x"):
    return repeat(piece, f'"{name}":"', '"', "")


def keys(prefix):
    def fill(room):
        members = [f'"{prefix}{n:05x}":0' for n in range(room // (len(prefix) + 10))]
        random.Random(1).shuffle(members)
        return ",".join(members)

    return fill


STRINGS = {
    "a string of \\n": r"\n",
    "a string of \\u0001": r"\u0001",
    "a string of escaped emoji": r"\ud83d\ude42",
    "a string of \\b": r"\b",
    "a string of é": "é",
    "a string of U+2028": "\u2028",
}

# Each of these makes the members of an object.
MEMBERS = {
    "an array of {}": array("{}"),
    "an array of []": array("[]"),
    "an array of 0": array("0"),
    "an array of 1e308": array("1e308"),
    "an array of 1e14": array("1e14"),
    "an array of 0 and spaces": array("0 "),
    "an array of 17-digit reals": array("0.12345678901234567"),
    "an array of subnormal reals": array("5e-324"),
    "an array of small 17-digit reals": array("1.2345678901234567e-300"),
    "many keys": keys(""),
    "many long keys": keys("k" * 20),
    "many escaped keys": keys(r"\n"),
    "duplicate keys": repeat('"":0'),
    "many deep arrays": array("[" * DEPTH + "]" * DEPTH),
    "many deep objects": array('{"b":0,"a":' * DEPTH + "0" + "}" * DEPTH),
    # A reader that scans a value again at each level pays DEPTH times for this one.
    "one deep array of 0": repeat("0", '"b":0,"a":{' * DEPTH + '"x":[', "]" + "}" * DEPTH),
} | {name: string(piece) for name, piece in STRINGS.items()}


def standard(parts='{"text":"hi"}', message="", params=""):
    message = f'{{"messageId":"m1","role":"ROLE_USER","parts":[{parts}]{message}}}'
    return envelope("SendMessage", f'"message":{message}{params}')


def omniroute(messages):
    return envelope("message/send", f'"messages":[{messages}]')


def envelope(method, params):
    return f'{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{{{params}}}}}'


TOOL = '{"type":"function","function":{"name":"f","parameters":{@}}}'

# Requests with an @ where the shape goes.
PLACES = {
    "the request's metadata": standard(params=',"metadata":{@}'),
    "metadata.tools": standard(params=f',"metadata":{{"tools":[{TOOL}]}}'),
    "the message's metadata": standard(message=',"metadata":{@}'),
    "both metadata": standard(message=',"metadata":{@}', params=',"metadata":{@}'),
    "a data part": standard('{"data":{@}}'),
    "a part's metadata": standard('{"text":"hi","metadata":{@}}'),
    "unknown members": standard(params=",@"),
}


def body(template, fill):
    slots = template.count("@")
    return template.replace("@", fill((SIZE - len(template)) // slots)).encode().ljust(SIZE)


def bodies():
    """The name of each shape, and the arguments of body() for it."""
    for name, fill in MEMBERS.items():
        for place, template in PLACES.items():
            yield f"{name} in {place}", template, fill

    for name, piece in STRINGS.items():
        yield f"{name} in a text part", standard("{@}"), string(piece, "text")
        yield (
            f"{name} in an OmniRoute message",
            omniroute('{"role":"user",@}'),
            string(piece, "content"),
        )

    yield "many text parts", standard("@"), repeat('{"text":"a"}')
    yield "as many parts as are allowed", standard("@"), fit('{"text":"@"}')
    yield "as many messages as are allowed", omniroute("@"), fit('{"content":"@"}')
    yield "an image", standard('{"mediaType":"image/png","raw":"@"}'), base64
    yield "a text file", standard('{"mediaType":"text/plain","raw":"@"}'), base64
    yield "many data parts", standard("@"), repeat('{"data":{}}')
    yield "many OmniRoute messages", omniroute("@"), repeat('{"role":"user","content":"a"}')
    yield (
        "many parts in an OmniRoute message",
        omniroute('{"role":"user","content":[@]}'),
        repeat('{"type":"text","text":"a"}'),
    )


def shapes(pattern):
    """For each name that matches, a function that makes the body, and whether it has a key."""
    found = {
        name + suffix: (partial(body, template, fill), bool(suffix))
        for name, template, fill in bodies()
        for suffix in ("", ", with Idempotency-Key")
        if re.search(pattern or "", name + suffix)
    }
    if not found:
        raise SystemExit(f"no shape matches {pattern}")
    return found


def send(nginx, data, idempotency_key=None):
    """Returns None if the task completed, or the message with which the request was refused."""
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
    if idempotency_key:
        headers["Idempotency-Key"] = idempotency_key
    reply = nginx.post("/a2a", data, headers=headers)

    # The worker frees the request after it has replied.
    wait_for(lambda: sleeping(nginx.workers()), "the worker to finish")

    if reply.body.find(b'"error":', 0, 100) != -1:
        assert reply.error["code"] == -32602, reply
        return reply.error["message"]

    assert re.search(b'"(TASK_STATE_COMPLETED|completed)"', reply.body), reply
    assert ANSWER.encode() in reply.body, reply
    return None


def worst(rig):
    """the most CPU time and memory that one request of 1 MB takes, of any shape"""
    cases = shapes(rig.shapes)
    refusals = {}

    def measure(name):
        # A new worker each time, since an old one has freed memory to use again.
        make, keyed = cases[name]
        data, nginx = make(), rig.agent()
        assert send(nginx, standard().encode()) is None
        (worker,) = nginx.workers()
        time, peak = cpu([worker]), peak_memory(worker, reset=True)
        if refusal := send(nginx, data, "once" if keyed else None):
            refusals[name] = refusal
        figures = (cpu([worker]) - time) / 1000, (peak_memory(worker) - peak) / 1e6
        nginx.stop(graceful=False)
        return figures

    figures = {name: measure(name) for name in cases}

    # One slow measurement must not decide, so whichever shape leads gets all its rounds.
    repeated = set()
    while (slowest := max(figures, key=lambda name: figures[name][0])) not in repeated:
        (figures[slowest],) = interleave(rig.rounds, partial(measure, slowest))
        repeated.add(slowest)
    largest = max(figures, key=lambda name: figures[name][1])

    if rig.shapes is not None:
        for name, (time, peak) in sorted(figures.items(), key=lambda item: item[1][0]):
            refusal = f" (refused: {refusals[name]})" if name in refusals else ""
            print(f"{time:9.1f} ms {peak:7.1f} MB  {name}{refusal}")

    work = f"Worst of {len(cases)} requests of 1 MB"
    if refusals:
        work += f" ({len(refusals)} refused)"
    yield Row(f"{work}, CPU time: `{slowest}`", figures[slowest][0], target=25, unit="ms")
    yield Row(f"{work}, peak memory: `{largest}`", figures[largest][1], target=16, unit="MB")
