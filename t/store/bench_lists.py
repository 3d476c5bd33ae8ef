"""CPU time of the management lists' filters, Redis's included, at two sizes of each store."""

import http.client
import json
import statistics
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from harness import Lab
from harness.skills import V1, params

SIZES = (1000, 100_000)
SOUGHT = 200

SERVER = """
    a2a on; a2a_task_retention 1h; access_log off; keepalive_requests 1000000;
    a2a_key ops ops scope=read; a2a_key ann ann; a2a_key bob bob;
    a2a_skill one { pass /answer; } a2a_skill two { pass /answer; }
    location = /answer { internal; return 200 ok; }
"""


class Site:
    """The oldest tasks are ann's, in one context; a tenth of the rest share another."""

    def __init__(self, lab: Lab, store: str, size: int) -> None:
        redis = lab.redis() if store == "redis" else None
        zone = "" if redis else "a2a_store memory size=256m;"
        nginx = lab.nginx(SERVER, store=redis or store, http=zone, workers=1)
        self.pids = nginx.workers() + ([redis.process.pid] if redis else [])
        self.port = nginx.port
        self.connection = http.client.HTTPConnection("127.0.0.1", self.port)

        for n in range(size):
            if n == SOUGHT:
                self.until = datetime.now(UTC).strftime("%FT%T.%fZ")
            context = "sought" if n < SOUGHT else "large" if n % 10 == 0 else f"c{n}"
            body = params("two" if n % 3 else "one", contextId=context)
            self.ask("POST", "/a2a/message:send", "ann" if n < SOUGHT else "bob", json.dumps(body))

    def ask(self, method: str, target: str, key: str, body: str | None = None) -> None:
        headers = V1 | {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        self.connection.request(method, target, body and body.encode(), headers)
        reply = self.connection.getresponse()
        text = reply.read()
        assert reply.status == 200 and b'"id"' in text, text

    def cpu(self) -> float:
        stats = (Path(f"/proc/{pid}/schedstat").read_text() for pid in self.pids)
        return sum(int(stat.split()[0]) for stat in stats) / 1000

    def cost(self, query: str) -> float:
        # nginx may have closed the connection while the other site was filled.
        self.connection.close()
        start = self.cpu()
        for _ in range(20):
            self.ask("GET", f"/api/a2a/tasks?{query.replace('TIME', self.until)}", "ops")
        return (self.cpu() - start) / 20


QUERIES = (
    "",
    "offset=500",
    "state=completed&skill=one",
    "owner=key:ann",
    "owner=key:ann&state=completed&skill=one",
    "to=TIME",
    "from=2020-01-01&to=TIME&state=completed&skill=one",
    "contextId=sought",
    "contextId=sought&state=completed&skill=one",
    "contextId=sought&owner=key:ann&to=TIME&state=completed&skill=one",
    "contextId=large",
    "contextId=large&skill=two",
)


def main() -> None:
    rows: dict[str, list[float]] = {query: [] for query in QUERIES}

    for store in ("memory", "redis"):
        with tempfile.TemporaryDirectory() as directory, Lab(Path(directory)) as lab:
            sites = [Site(lab, store, size) for size in SIZES]
            for query, row in rows.items():
                rounds = [[site.cost(query) for site in sites] for _ in range(9)]
                row += map(statistics.median, zip(*rounds, strict=True))
            for site in sites:
                site.connection.close()

    names = [f"{store}, {size:,}" for store in ("Memory", "Redis") for size in SIZES]
    print(f"| Query | {' | '.join(names)} |\n|---|---|---|---|---|")
    for query, row in rows.items():
        figures = " | ".join(f"{figure:,.0f}" for figure in row)
        print(f"| {f'`{query}`' if query else 'None'} | {figures} |")


if __name__ == "__main__":
    main()
