"""Runs many short-lived tasks, and checks that they leave nothing behind."""

import argparse
import re
import tempfile
import time
from pathlib import Path

from harness import SANITIZED, Lab, chat_sse, wait_for
from harness.util import to_bytes
from load import KEY, Load, http_request
from loop import calling, quoted
from rig import ANSWER, COMPLETION, KEEPALIVE, omniroute_request, rpc, standard_request
from tokens import AUDIENCE, Issuer

ISSUER = Issuer()
APP = "https://app.example"
STEPS = 10

# What a worker's heap may gain, after the first fifth of the run has warmed it.
ALLOWED_GROWTH = 1024 * 1024

# The ledger, and what every living worker keeps.
LASTING = re.compile(r"a2a:1:\{default\}:(usage:.*|leases|lease:.*)")


def resident(pids, kind):
    texts = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return sum(int(re.search(rf"^{kind}:\s+(\d+)", text, re.M)[1]) for text in texts) * 1024


def start(lab, store):
    events = b"".join(chat_sse("Par", ANSWER[3:]).chunks).decode()
    rounds = {
        "first": calling(("service", {"message": "hi"}), ("far_echo", {"message": "hi"})),
        "last": COMPLETION,
    }
    replies = "".join(
        f"location = /{name} {{ default_type application/json; return 200 {quoted(reply)}; }}"
        for name, reply in rounds.items()
    )
    mock = lab.nginx(
        f"""
        a2a on; a2a_mcp on; a2a_require_key off; a2a_builtin_skills off;
        a2a_skill echo {{ pass /service; }}
        location /rounds/ {{ mirror /service; log_not_found off; error_page 404 = /$round; }}
        {replies}
        location /v1/ {{ default_type application/json; return 200 '{to_bytes(COMPLETION).decode()}'; }}
        location /sse/ {{ default_type text/event-stream; return 200 '{events}'; }}
        location /otel/ {{ client_max_body_size 0; return 200; }}
        location /keys {{ expires 1s; return 200 {quoted(ISSUER.jwks())}; }}
        location /service {{ default_type text/plain; return 200 '{ANSWER}'; }}
        """,
        KEEPALIVE + "map $request_body $round { ~Paris.*Paris last; default first; }",
        log_level="notice",
    )
    server = f"""
        a2a on;
        a2a_key soak {KEY};
        a2a_jwt {{
            issuer {ISSUER.url}; audience {AUDIENCE}; jwks {mock.url}/keys;
            allow any rate=1000000/s skills=service;
        }}
        a2a_cors {APP};
        a2a_otel {mock.url}/otel sample=0.1;
        a2a_gateway /v1;
        a2a_default_model bench-model;
        a2a_skill service {{ pass {mock.url}/service; }}
        a2a_skill loop {{ model rounds/m; tools service far/echo; }}
        a2a_mcp on;
        a2a_task_retention 1s;
        a2a_context_ttl 1s;
        location /v1/ {{ proxy_pass http://mock; proxy_http_version 1.1; proxy_set_header Connection ""; }}
    """
    http = f"""
        upstream mock {{ server 127.0.0.1:{mock.port}; keepalive 64; }}
        a2a_provider streaming {{ url {mock.url}/sse; model m input=1 output=2; }}
        a2a_provider rounds {{ url {mock.url}/rounds; model m input=1 output=2; }}
        a2a_mcp_server far {{ url {mock.url}/a2a/mcp; }}
    """
    return lab.nginx(server, http, store, workers=2, listen="reuseport", log_level="notice")


def requests():
    """Sends in two dialects, a stream from a provider, a service, tools, an MCP call and tokens."""
    chat = {"messages": [{"role": "user", "content": "hi"}]}
    call = {"name": "service", "arguments": {"message": "hi"}}
    from_a_page = http_request("/a2a", rpc("message/send", chat), f"Origin: {APP}\r\n")
    return [
        *(from_a_page.replace(KEY.encode(), ISSUER.token(sub=name).encode()) for name in "ab"),
        omniroute_request(),
        standard_request(),
        http_request("/a2a", rpc("message/stream", chat | {"metadata": {"model": "streaming/m"}})),
        http_request("/a2a", rpc("message/send", chat | {"skill": "service"})),
        http_request("/a2a", rpc("message/send", chat | {"skill": "loop"})),
        http_request("/a2a/mcp", rpc("tools/call", call)),
    ]


def soak(lab, store, tasks):
    ng = start(lab, store)
    workers = ng.workers()
    load = Load(lab, ng.url, requests(), ANSWER[3:])
    began, heaps = time.monotonic(), []

    for step in range(1, STEPS + 1):
        load.run(count=tasks // STEPS)
        heaps.append(resident(workers, "RssAnon"))
        zone = resident(workers[:1], "RssShmem")
        print(
            f"{store}: {step * tasks // STEPS:9,} tasks, heaps {heaps[-1] // 1024:,} kB, zone {zone // 1024:,} kB"
        )

    def counted():
        return ng.get("/api/a2a/status").json["tasks"]["total"]

    wait_for(lambda: counted() == 0, "the tasks to expire")
    if ng.redis:
        wait_for(lambda: all(map(LASTING.fullmatch, ng.redis.call("KEYS", "*"))), "the keys to go")

    assert ng.workers() == workers
    assert "[error]" not in ng.log(), ng.log()[-2000:]
    ng.stop()
    if ng.redis:
        print("redis keeps:", *sorted(ng.redis.call("KEYS", "*")))

    growth = heaps[-1] - heaps[1]
    print(f"{store}: the heaps grew by {growth // 1024:,} kB; {time.monotonic() - began:.0f} s")
    # ASan keeps freed memory aside, and has its own check for leaks.
    assert SANITIZED or growth <= ALLOWED_GROWTH * len(workers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1_000_000)
    parser.add_argument("--store", choices=["memory", "redis"])
    options = parser.parse_args()
    for store in [options.store] if options.store else ["memory", "redis"]:
        with tempfile.TemporaryDirectory() as directory, Lab(Path(directory)) as lab:
            soak(lab, store, options.tasks)


if __name__ == "__main__":
    main()
