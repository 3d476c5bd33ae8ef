"""The row about the costliest request of 1 MB, among shapes that are hard to parse or copy."""

import json
import random
import re
from base64 import b64encode
from functools import partial
from itertools import islice, product

from harness import wait_for
from load import KEY, cpu, interleave, peak_memory, sleeping
from prose import prose
from report import Row
from rig import ANSWER, COMPLETION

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


def short_keys(room):
    """As many distinct keys as can fit."""
    letters = [chr(c) for c in range(32, 127) if chr(c) not in '"\\']
    names = islice(product(letters, repeat=3), room // 8)
    return ",".join(f'"{"".join(name)}":0' for name in names)


def quoted(fill):
    """The same members, for an object that is written inside a string."""

    def escape(room):
        return json.dumps(fill(room), ensure_ascii=False)[1:-1]

    return lambda room: escape((room - 100) * room // len(escape(room).encode()))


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
    # Its first 19 digits leave it open which of two doubles is nearer.
    "an array of reals near a tie": array("24703282292062327209e-343"),
    "an array of empty strings": array('""'),
    "an array of escapes": array(r'"\b"'),
    "many keys": keys(""),
    "many short keys": short_keys,
    "many long keys": keys("k" * 20),
    "many escaped keys": keys(r"\n"),
    "duplicate keys": repeat('"":0'),
    "many objects with duplicate keys": array('{"":0,"":0}'),
    "many deep arrays with a space": array("[" * DEPTH + " " + "]" * DEPTH),
    "many deep arrays": array("[" * DEPTH + "]" * DEPTH),
    "many deep objects": array('{"b":0,"a":' * DEPTH + "0" + "}" * DEPTH),
    # A reader that scans a value again at each level pays DEPTH times for this one.
    "one deep array of 0": repeat("0", '"b":0,"a":{' * DEPTH + '"x":[', "]" + "}" * DEPTH),
} | {name: string(piece) for name, piece in STRINGS.items()}


def parameters(parts='{"text":"hi"}', message="", params=""):
    return f'"message":{{"messageId":"m1","role":"ROLE_USER","parts":[{parts}]{message}}}{params}'


def standard(*args, method="SendMessage", **members):
    return envelope(method, parameters(*args, **members))


def omniroute(messages, params="", method="message/send"):
    return envelope(method, f'"messages":[{messages}]{params}')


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

DATA = '{"data":{@}}'
HI = '{"role":"user","content":"hi"}'
ANTHROPIC = '"model":"claude/m"'
TOOL_CALL = '{"role":"assistant","tool_calls":[{"function":{"name":"f","arguments":"{@}"}}]}'

# Stands for the id of a task that waits for input, and is as long.
TASK = "T" * 36

# The other ways that a body can take, for the members that are hardest to read.
ROUTES = {
    "a REST send": f"{{{parameters(DATA)}}}",
    "a streamed send": standard(DATA, method="SendStreamingMessage"),
    "a follow-up": standard(DATA, f',"taskId":"{TASK}"'),
    "a 0.3 data part": envelope("message/send", parameters(DATA).replace("ROLE_USER", "user")),
    "a service's task": standard(DATA, params=',"skill":"task"'),
    "a service's data": standard(DATA, params=',"skill":"data"'),
    "a service's data as text": standard('{"text":"{@}"}', params=',"skill":"data"'),
    "an OmniRoute request's metadata": omniroute(HI, ',"metadata":{@}'),
    "an OmniRoute stream's metadata": omniroute(HI, ',"metadata":{@}', "message/stream"),
    "an OmniRoute message's metadata": omniroute('{"content":"hi","metadata":{@}}'),
    "an OmniRoute id": omniroute(HI).replace('"id":1', '"id":{@}'),
    "tool calls": omniroute('{"role":"assistant","tool_calls":[{@}]},' + HI),
    "Anthropic's tools": standard(params=f',"metadata":{{{ANTHROPIC},"tools":[{TOOL}]}}'),
    "Anthropic's tool call as text": omniroute(f"{TOOL_CALL},{HI}", f',"metadata":{{{ANTHROPIC}}}'),
}
HARDEST = "an array of 0", "an array of 0 and spaces", "many short keys", "many deep arrays"

SET_WEBHOOK = "CreateTaskPushNotificationConfig"
WEBHOOK = '"url":"http://127.0.0.1:PORT/hook","authentication":{"schemes":[@]}'


def body(template, fill):
    slots = template.count("@")
    return template.replace("@", fill((SIZE - len(template)) // slots)).encode().ljust(SIZE)


def bodies():
    """The name of each shape, and the arguments of body() for it."""
    for name, fill in MEMBERS.items():
        for place, template in PLACES.items():
            yield f"{name} in {place}", template, fill

    for name, (route, template) in product(HARDEST, ROUTES.items()):
        fill = MEMBERS[name]
        yield f"{name} in {route}", template, quoted(fill) if '"{@}"' in template else fill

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

    for route, method, params in (
        ("streamed", "message/stream", ""),
        ("for a service", "message/send", ',"skill":"task"'),
        ("for Anthropic", "message/send", f',"metadata":{{{ANTHROPIC}}}'),
    ):
        template = omniroute("@", params, method)
        yield f"as many messages as are allowed, {route}", template, fit('{"content":"@"}')

    named = '{"content":"@","name":"n","tool_call_id":"c","extensions":["e"]}'
    yield "as many messages as are allowed, with more members", omniroute("@"), fit(named)
    crowded = "{" + short_keys(80) + ',"text":"@"}'
    yield "as many parts as are allowed, with unknown members", standard("@"), fit(crowded)
    yield "many extensions", standard(message=',"extensions":[@]'), repeat('""')

    for api, model in ("OpenAI", ""), ("Anthropic", f"{ANTHROPIC},"):
        template = standard(params=f',"metadata":{{{model}"tools":[@]}}')
        yield f"many tools for {api}", template, repeat("0")
        calls = '{"role":"assistant","tool_calls":[@]},' + HI
        template = omniroute(calls, f',"metadata":{{{model}"top_p":1}}')
        yield f"many tool calls for {api}", template, repeat("0")

    for place, template in (
        ("a send", standard(params=f',"configuration":{{"pushNotification":{{{WEBHOOK}}}}}')),
        ("its own request", envelope(SET_WEBHOOK, f'"taskId":"{TASK}",{WEBHOOK}')),
    ):
        yield f"a webhook with many schemes in {place}", template, repeat('"a"')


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


def agents(rig):
    """A function that starts an agent with every route, in front of a mock of all it calls."""
    question = {"role": "ROLE_AGENT", "parts": [{"text": ANSWER}]}
    status = {"state": "TASK_STATE_INPUT_REQUIRED", "message": question}
    replies = {
        "/": ("application/json", COMPLETION),
        "/claude": ("application/json", {"content": [{"type": "text", "text": ANSWER}]}),
        "/ask": ("application/a2a+json", {"statusUpdate": {"status": status}}),
    }
    mock = rig.lab.nginx(
        "".join(
            f"location {path} {{ default_type {kind}; return 200 '{json.dumps(reply)}'; }}"
            for path, (kind, reply) in replies.items()
        ),
        "client_max_body_size 0;",
    )
    http = f"""
        a2a_provider claude {{ url {mock.url}/claude; api anthropic; model m; }}
        a2a_default_model bench-model;
        a2a_skill task {{ pass {mock.url}/task; }}
        a2a_skill data {{ pass {mock.url}/data; body data; }}
        a2a_skill ask {{ pass {mock.url}/ask; }}
        a2a_push on allow=127.0.0.1;
    """

    def start():
        nginx = rig.agent(mock_port=mock.port, http=http)
        nginx.mock_port = mock.port
        return nginx

    return start


def post(nginx, data, idempotency_key=None):
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
    if idempotency_key:
        headers["Idempotency-Key"] = idempotency_key
    path = "/a2a" if data.startswith(b'{"jsonrpc"') else "/a2a/message:send"
    reply = nginx.post(path, data, headers=headers)

    # The worker frees the request after it has replied.
    wait_for(lambda: sleeping(nginx.workers()), "the worker to finish")
    return reply


def prepare(nginx, data):
    """Puts in the body what depends on the agent."""
    if TASK.encode() in data:
        task = post(nginx, standard(params=',"skill":"ask"').encode()).result["task"]
        data = data.replace(TASK.encode(), task["id"].encode())
    return data.replace(b":PORT/", b":%d/" % nginx.mock_port)


def send(nginx, data, idempotency_key=None):
    """Returns None if the request was served, or the message with which it was refused."""
    reply = post(nginx, data, idempotency_key)

    if reply.body.find(b'"error":', 0, 100) != -1:
        assert reply.error["code"] == -32602, reply
        return reply.error["message"]

    if SET_WEBHOOK.encode() not in data:
        assert re.search(b'"(TASK_STATE_(COMPLETED|INPUT_REQUIRED)|completed)"', reply.body), reply
        assert ANSWER.encode() in reply.body, reply
    return None


def worst(rig):
    """the most CPU time and memory that one request of 1 MB takes, of any shape"""
    cases = shapes(rig.shapes)
    agent, refusals = agents(rig), {}

    def measure(name):
        # A new worker each time, since an old one has freed memory to use again.
        make, keyed = cases[name]
        nginx = agent()
        data = prepare(nginx, make())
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
