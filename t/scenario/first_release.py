"""Makes and loads first_release.json: what release 0.1.0 wrote to Redis, and what it replied.

The file was made once, with the module of commit 7382b8e, and must not change:

    TEST_NGINX_LOAD_MODULES=/path/to/module.so build/venv/bin/python t/scenario/first_release.py

Its tasks are kept for over 50 years, so every value is loaded as it was written.  Only the day by which
budgets and the ledger are named is moved to today.
"""

import json
import re
import tempfile
import time
from pathlib import Path

from harness import Lab, Reply, chat, sse, wait_for
from harness.dns import Dns
from harness.skills import chunk_item, params, rpc, send, state, status_item

FILE = Path(__file__).with_suffix(".json")
DAY = 86400

# A webhook's URL is stored, so its port is fixed, and each run gives its name another address.
HOOK_HOST, HOOK_PORT = "hook.test", 18125
HOOK = {
    "id": "mine",
    "url": f"http://{HOOK_HOST}:{HOOK_PORT}/in",
    "token": "the-token",
    "authentication": {"scheme": "Basic", "credentials": "Ym9iOng="},
}

CONTEXT = "chat-1"
ONCE = {"Idempotency-Key": "order-17"}
PARTS = [
    {"text": "Köln → Oslo"},
    {"data": {"seats": 2, "price": 19.5, "tags": ["a", None]}},
    {"raw": "AAEC/w==", "mediaType": "application/octet-stream", "filename": "map.bin"},
    {"url": "https://example.com/a.png", "mediaType": "image/png"},
]

# Neither its members nor its nested metadata are in alphabetical order.
REPEATED = params("desk", PARTS, metadata={"z": 1.0, "a": {"y": "é", "b": [2, 1]}}, messageId="m1")
REPEATED_03 = {
    "message": {
        "role": "user",
        "parts": [{"kind": "text", "text": "once"}],
        "messageId": "m2",
        "kind": "message",
        "metadata": {"skill": "desk"},
    }
}
REPEATED_OMNIROUTE = {"skill": "desk", "messages": [{"role": "user", "content": "once more"}]}


def items(*pieces):
    return Reply(type="text/event-stream", chunks=[sse(piece) for piece in pieces])


def agent(lab, redis, mock, dns):
    """One call to the model costs $0.10, as the mock counts 100 tokens of output."""
    mock.on("/v1", chat("Hello, ", "Ann.", usage=(10, 100)))
    mock.on("/desk", items(chunk_item("Boo", False), chunk_item("ked"), status_item("completed")))
    http = f"a2a_provider acme {{ url {mock.url}/v1; model small input=0 output=1000; }}"
    server = f"""
        a2a on;
        a2a_default_model acme/small;
        a2a_task_retention 20000d;
        a2a_input_timeout 20000d;
        a2a_context_ttl 20000d;
        a2a_push on allow=127.0.0.0/8;
        {dns.directive}
        a2a_key ann ann-secret;
        a2a_key daily daily-secret budget=0.25/day;
        a2a_key monthly monthly-secret budget=0.15/month;
        a2a_key ops ops-secret scope=manage;
        a2a_skill desk {{ pass {mock.url}/desk; }}
    """
    return lab.nginx(server, http, store=redis)


def ask(ng, name, text="hi", **message):
    limit = {"max_tokens": 100}
    return send(ng, "smart-routing", text, key=f"{name}-secret", metadata=limit, **message)


def repeats(ng):
    """The sends that have an idempotency key, one in each dialect, and the ids of their tasks."""
    options = [{"key": "ann-secret", "headers": {"Idempotency-Key": k}} for k in ("v03", "omni")]
    return [
        rpc(ng, "SendMessage", REPEATED, ONCE, key="ann-secret").result["task"]["id"],
        ng.rpc("message/send", REPEATED_03, **options[0]).result["id"],
        ng.rpc("message/send", REPEATED_OMNIROUTE, **options[1]).result["task"]["id"],
    ]


def make_tasks(ng, mock, receiver):
    def desk(*replies, **fields):
        mock.queue(*replies)
        return send(ng, "desk", "A ticket, please", key="ann-secret", **fields)["id"]

    question = items(chunk_item("Draft", False), status_item("input_required", "Which city?"))
    ids = dict(zip(("repeated", "repeated_03", "repeated_omniroute"), repeats(ng), strict=True))
    ids["failed"] = desk(Reply(status=500))
    ids["canceled"] = desk(question)
    rpc(ng, "CancelTask", {"id": ids["canceled"]}, key="ann-secret")
    ids["chat"] = ask(ng, "ann", "I am Ann.", contextId=CONTEXT)["id"]

    ids["waiting"] = desk(question, configuration={"taskPushNotificationConfig": HOOK})
    wait_for(lambda: any(b"Which city?" in request.body for request in receiver.requests))

    for name, states in {
        "daily": ["completed", "completed", "rejected"],
        "monthly": ["completed", "rejected"],
    }.items():
        assert [state(ask(ng, name)) for _ in states] == states

    # Its notification is still owed when nginx stops.
    receiver.on("/owed", Reply(status=503))
    owed = {"url": f"http://{HOOK_HOST}:{HOOK_PORT}/owed"}
    ids["owed"] = desk(configuration={"taskPushNotificationConfig": owed})
    wait_for(lambda: any(request.path == "/owed" for request in receiver.requests))
    return ids


READ = {
    "string": ("GET",),
    "hash": ("HGETALL",),
    "set": ("SMEMBERS",),
    "zset": ("ZRANGE", 0, -1, "WITHSCORES"),
}
WRITE = {"string": "SET", "hash": "HSET", "set": "SADD", "zset": "ZADD"}


def dump(redis):
    """Each key as its name, type, milliseconds to live and words.  A character is one byte."""
    for key in sorted(redis.call("KEYS", "*")):
        kind = redis.call("TYPE", key)
        value = redis.call(READ[kind][0], key, *READ[kind][1:])
        words = [value] if kind == "string" else value[::-1] if kind == "zset" else value
        name, *words = (w.encode(errors="surrogateescape").decode("latin-1") for w in (key, *words))
        yield [name, kind, redis.call("PTTL", key), words]


def today():
    """The number of the UTC day, once that is not about to end."""
    wait_for(lambda: time.time() % DAY < DAY - 60, "midnight", timeout=70)
    return int(time.time() // DAY)


def date(day):
    return time.strftime("%Y-%m-%d", time.gmtime(day * DAY))


def load(redis):
    """Fills Redis, and returns the rest of the file."""
    data = json.loads(FILE.read_text())
    then, now = data["day"], today()
    moved = {
        f":usage:{then}": f":usage:{now}",
        f":budget:{date(then)} ": f":budget:{date(now)} ",
        f":budget:{date(then)[:8]}00 ": f":budget:{date(now)[:8]}00 ",
    }
    for name, kind, ttl, words in data.pop("keys"):
        name = re.sub("|".join(moved), lambda old: moved[old[0]], name)
        if name.endswith(":usage:days"):
            words = [words[0], str(now)]
        redis.call(WRITE[kind], *(word.encode("latin-1") for word in (name, *words)))
        if ttl > 0:
            redis.call("PEXPIRE", name.encode("latin-1"), ttl)
    return data | {"day": now}


def main():
    day = today()
    with (
        tempfile.TemporaryDirectory() as directory,
        Dns({HOOK_HOST: ["127.0.0.1"]}) as dns,
        Lab(Path(directory)) as lab,
    ):
        redis, mock = lab.redis(), lab.mock()
        ng = agent(lab, redis, mock, dns)
        ids = make_tasks(ng, mock, lab.mock(Reply(status=204), port=HOOK_PORT))
        tasks = {
            n: rpc(ng, "GetTask", {"id": id}, key="ann-secret").result for n, id in ids.items()
        }
        ng.stop()
        keys = ",\n".join(map(json.dumps, dump(redis)))

    replies = ",\n".join(f'"{name}": {json.dumps(task)}' for name, task in tasks.items())
    FILE.write_text(f'{{"day": {day},\n"tasks": {{\n{replies}\n}},\n"keys": [\n{keys}\n]}}\n')


if __name__ == "__main__":
    main()
