"""Runs tasks on two instances that share a Redis, while their workers are killed and frozen.

A task must complete with exactly its text, unless what was stored of it shows that no worker
could safely carry it on.  The seed fixes the tasks and the faults, but not how they interleave.
"""

import argparse
import http.client
import os
import random
import re
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dialects import Rest10, Rpc03, Rpc10
from harness import Lab, Reply, chat_sse, wait_for
from harness.skills import cause, params, rpc, state, text
from harness.util import allow_many_files
from remote_agent import RemoteAgent
from tool_models import Call, Model, calls
from tooled import results

TASKS = 1000

# The sends of a round, and the faults among them, are spread over this many seconds.
SPREAD = 8

REMOTES = {"streamed": (Rpc10, True), "fetched": (Rest10, False), "older": (Rpc03, True)}
KINDS = [*REMOTES, "job", "job", "model", "idempotent-model", "tools"]

GONE = ("the worker process that ran the task died", "the server shut down before the task ended")


@dataclass
class Plan:
    """A task, which is silent for a while and then gives its answer in pieces."""

    name: str
    kind: str
    start: float
    silence: float
    pause: float
    pieces: list
    instance: int
    id: str = ""
    outside: str = ""  # what the remote agent or the job API calls it
    sends: int = 0
    ready: float = 0

    def paced(self):
        for piece in self.pieces:
            yield piece
            time.sleep(self.pause)


class Chaos:
    def __init__(self, lab, seed):
        self.random = random.Random(seed)
        self.plans = {}
        self.redis = lab.redis()
        self.loop = Model("openai", self.round_of_tools)

        server = "a2a on; a2a_key chaos chaos; a2a_default_skill model; a2a_takeover 10;"
        server += f"a2a_otel {lab.mock(Reply({})).url};"
        server += "a2a_skill model { model p/m; }"
        server += "a2a_skill idempotent-model { model p/m; idempotent; }"
        server += f"a2a_skill job {{ pass {lab.mock(self.job).url}/jobs; body text; }}"
        tools = lab.mock(self.tool).url
        server += f"a2a_skill read {{ pass {tools}/read; body text; idempotent; }}"
        server += f"a2a_skill write {{ pass {tools}/write; body text; }}"
        server += "a2a_skill tools { model loop/m; tools read write; }"
        for kind, (dialect, streaming) in REMOTES.items():
            remote = RemoteAgent(lab, dialect, streaming, self.agent)
            server += f"a2a_skill {kind} {{ agent {remote.url}; }}"

        self.instances = [
            lab.nginx(
                server,
                f"a2a_provider p {{ url {lab.mock(self.model).url}; model m; }}"
                f"a2a_provider loop {{ url {lab.mock(self.loop).url}; model m; }}",
                self.redis,
                workers=2,
                connections=4096,
                main="worker_shutdown_timeout 600ms;",
            )
            for _ in range(2)
        ]

    def agent(self, turn):
        plan = self.plans[turn.text]
        plan.sends += 1
        plan.outside = turn.task.value["id"]
        time.sleep(plan.silence / 4)
        turn.status("WORKING")
        for piece in plan.paced():
            turn.chunk(piece)
        turn.status("COMPLETED")

    def job(self, request):
        if request.method == "GET":
            plan = self.plans[request.path.removeprefix("/jobs/")]
            done = time.monotonic() > plan.ready
            return Reply("".join(plan.pieces)) if done else Reply({"status": "running"})
        plan = self.plans[request.body.decode()]
        plan.sends += 1
        plan.outside = f"/jobs/{plan.name}"
        plan.ready = time.monotonic() + plan.silence + plan.pause * len(plan.pieces)
        time.sleep(plan.silence / 4)
        return Reply(status=202, headers={"Location": plan.outside})

    def model(self, request):
        plan = self.plans[request.json["messages"][-1]["content"]]
        plan.sends += 1
        time.sleep(plan.silence)
        reply = chat_sse(*plan.pieces)
        reply.chunks = (time.sleep(plan.pause / 2) or chunk for chunk in reply.chunks)
        return reply

    def round_of_tools(self, history):
        time.sleep(self.plans[history.question].silence / 3)
        if len(history.rounds) == 2:
            return results(history)
        return calls(Call("write" if history.rounds else "read", {"message": history.question}))

    def tool(self, request):
        plan = self.plans[request.body.decode()]
        plan.sends += request.path == "/write"
        time.sleep(plan.pause)
        return Reply("".join(plan.pieces))

    def plan(self, name):
        draw = self.random
        pieces = [f"{name}.{n}{draw.choice(' é字😀')}" for n in range(draw.randint(1, 8))]
        times = draw.uniform(0, SPREAD), draw.uniform(0, 1), draw.uniform(0, 0.3)
        self.plans[name] = Plan(name, draw.choice(KINDS), *times, pieces, draw.randrange(2))
        return self.plans[name]

    def send(self, plan, began):
        """Tries one instance after the other, as a client behind a load balancer does."""
        time.sleep(max(began + plan.start - time.monotonic(), 0))
        body = params(plan.kind, plan.name, {"returnImmediately": True})

        def accepted():
            ng = self.instances[plan.instance]
            plan.instance ^= 1
            with suppress(OSError, http.client.HTTPException):
                reply = rpc(ng, "SendMessage", body, {"Idempotency-Key": plan.name}, key="chaos")
                return reply.status != 503 and reply.result["task"]["id"]

        plan.id = wait_for(accepted, f"the send of {plan.name}")

    def restart(self, ng, how):
        ng.expect("open socket .* left|aborting")
        if how == "kill":
            ng.kill()
        else:
            ng.stop(graceful=how == "graceful")
        ng.start()

    def faults(self, began, first, second, ways):
        """Returns the worker that it leaves frozen."""

        def at(part):
            time.sleep(max(began + SPREAD * part - time.monotonic(), 0))

        at(0.2)
        first.kill_worker(self.random.choice(first.workers()))
        at(0.35)
        self.restart(first, ways[0])
        at(0.55)
        second.kill_worker(self.random.choice(second.workers()))
        at(0.7)
        frozen = self.random.choice(first.workers())
        os.kill(frozen, signal.SIGSTOP)
        at(0.85)
        self.restart(second, ways[1])
        return frozen

    def working(self, ng):
        tasks = ng.get("/api/a2a/status").json["tasks"]["counts"]
        return tasks["submitted"] + tasks["working"]

    def round(self, number):
        plans = [self.plan(f"r{number}t{n}") for n in range(TASKS)]
        plans.sort(key=lambda plan: plan.start)
        first, second = self.instances[:: -1 if number % 2 else 1]
        ways = self.random.sample(["graceful", "fast", "kill"], 2)
        began = time.monotonic()

        with ThreadPoolExecutor(64) as pool:
            sends = [pool.submit(self.send, plan, began) for plan in plans]
            frozen = self.faults(began, first, second, ways)
            try:
                wait_for(lambda: self.working(second) == 0, "the tasks to end", 90)
            finally:
                os.kill(frozen, signal.SIGCONT)
            for send in sends:
                send.result()

        wait_for(lambda: self.working(second) == 0, "the late sends to end", 90)
        return plans

    def judge(self, plan, ng, taken):
        task = rpc(ng, "GetTask", {"id": plan.id}, key="chaos").result
        stored = self.redis.call("GET", f"a2a:1:{{default}}:task:{plan.id}")
        whole, is_model = "".join(plan.pieces), plan.kind.endswith("model")

        assert is_model or plan.sends <= 1, f"a second send: {plan}"

        if state(task) == "completed":
            assert text(task) == whole, (plan, task)
            return "completed after a takeover" if plan.id in taken else "completed"

        if plan.kind == "tools" and not text(task):
            assert cause(task).startswith('The outcome of the call to "write"'), (plan, task)
            return "failed in a call that is not idempotent"

        assert cause(task).startswith(GONE), (plan, task)

        if plan.kind in ("model", "tools"):
            assert text(task) and whole.startswith(text(task)), (plan, task)
            return "failed with half an answer"

        assert not is_model and "unknown" in cause(task), (plan, task)
        assert not plan.outside or plan.outside not in stored, (plan, task)
        return "failed before the other side's id was stored"

    def run(self, rounds):
        plans = [plan for number in range(rounds) for plan in self.round(number)]

        # A worker that was frozen has had its say once it has stopped.
        for ng in self.instances:
            ng.stop()
        logs = "".join(ng.log() for ng in self.instances)
        ids = set(re.findall(r"a2a takes over .* a2a task: ([-\w]+)", logs))

        self.instances[0].start()
        outcomes = [(plan.kind, self.judge(plan, self.instances[0], ids)) for plan in plans]

        for outcome, count in sorted(Counter(outcome for _, outcome in outcomes).items()):
            print(f"{count:6,} {outcome}")
        print(f"{len(plans):6,} tasks, and no second send")

        taken = {kind for kind, outcome in outcomes if outcome == "completed after a takeover"}
        assert taken == set(KINDS), f"no takeover of {set(KINDS) - taken}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    allow_many_files()
    with tempfile.TemporaryDirectory() as directory, Lab(Path(directory)) as lab:
        Chaos(lab, options.seed).run(options.rounds)


if __name__ == "__main__":
    main()
