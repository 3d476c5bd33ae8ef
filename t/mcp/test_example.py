"""Runs conf-examples/support-agent.conf, which uses an MCP server, and kills its worker."""

import threading

from scripted_server import MODERN, OBJECT, Scripted
from scripted_server import text as tool_text

from harness import TIMEOUT, Reply, wait_for
from harness.crash import kill
from harness.skills import answer, cause, rpc, send, state
from remote_agent import RemoteAgent
from test_conf_examples import curl, run  # noqa: F401
from tool_models import Call, Model, calls
from tooled import request, steps

ROUNDS = [
    Call("order", {"id": 7}),
    Call("wiki_search", {"q": "refunds"}),
    Call("research", {"message": "Is it known to break?"}),
    Call("refund", {"order": 7}),
]
ANSWER = "broken|30 days|It is.|paid"

# In each of these the step before has been stored, and this one is under way.
STEPS = [
    *("round 0", "order", "round 1", "search", "round 2", "research", "round 3"),
    *("approval", "refund", "round 4"),
]


class Shop:
    """All that the example calls.  It can hold one step until the worker is dead."""

    def __init__(self, lab):
        self.hold(None)
        self.model = Model("openai", self.round)
        self.wiki = Scripted(MODERN)
        self.wiki.tools = [{"name": "search", "inputSchema": OBJECT}]
        self.wiki.will("tools/call", *[self.search] * 2 * len(STEPS))
        self.remote = RemoteAgent(lab, key="research-secret", streaming=False)
        self.remote.behaviour = self.research
        self.addresses = {
            "https://api.openai.com": lab.mock(self.model).url,
            "127.0.0.1:9000": lab.mock(self.service).address,
            "127.0.0.1:9001": self.remote.address,
            "127.0.0.1:9002": lab.mock(self.wiki).address,
        }

    def hold(self, name):
        self.made, self.held = [], name
        self.reached, self.released = threading.Event(), threading.Event()

    def step(self, name):
        self.made.append(name)
        if name == self.held and not self.reached.is_set():
            self.reached.set()
            self.released.wait(TIMEOUT)

    def round(self, history):
        self.step(f"round {len(history.rounds)}")
        if len(history.rounds) < len(ROUNDS):
            return calls(ROUNDS[len(history.rounds)])
        return "|".join(turn.results[0].text for turn in history.rounds)

    def service(self, request):
        if (request.method, request.path) == ("GET", "/orders/7"):
            self.step("order")
            return Reply("broken")
        assert (request.path, request.json) == ("/refunds", {"order": 7})
        self.step("refund")
        return Reply("paid")

    def search(self, request):
        assert request.headers["Authorization"] == "Bearer wiki-secret"
        self.step("search")
        return tool_text("30 days")

    def research(self, turn):
        # nginx asks for the task only once it has stored its id.
        before = len(self.remote.calls["get"])
        turn.begin()
        wait_for(lambda: len(self.remote.calls["get"]) > before)
        self.step("research")
        turn.chunk("It is.")
        turn.status("COMPLETED")


def test_support_agent(lab, run, store):  # noqa: F811
    shop, redis = Shop(lab), lab.redis() if store == "redis" else None
    on_redis = {"# a2a_store redis://127.0.0.1:6379": f"a2a_store {redis.url}"} if redis else {}
    ng = run("support-agent", shop.addresses | on_redis, store=redis or store)
    ng.headers = {"Authorization": "Bearer app-secret"}

    task = curl(ng, "support-agent")["task"]
    assert [(call["name"], call["args"]) for call in request(task)] == [("refund", {"order": 7})]
    assert "refund" not in shop.made
    assert answer(send(ng, "support", "yes", taskId=task["id"])) == ANSWER
    once = shop.made
    assert once == [step for step in STEPS if step != "approval"]

    def turn(crash, words, **fields):
        id = send(ng, "support", words, configuration={"returnImmediately": True}, **fields)["id"]
        if crash:
            assert shop.reached.wait(TIMEOUT)
            kill(ng)
            shop.released.set()
        wait_for(lambda: state(rpc(ng, "GetTask", {"id": id}).result) != "working")
        return rpc(ng, "GetTask", {"id": id}).result

    for place, name in enumerate(STEPS, -STEPS.index("approval")):
        shop.hold(name)
        task = turn(place < 0, "Order 7 came broken.")
        assert request(task) and "refund" not in shop.made
        if place == 0:
            kill(ng)
        task = turn(place > 0, "yes", taskId=task["id"])

        if name == "refund":
            assert cause(task).startswith('The outcome of the call to "refund" is unknown')
            assert shop.made == once[:-1]
            continue

        assert answer(task) == ANSWER, name
        assert steps(task) == [(call.name.replace("_", "/"), "completed") for call in ROUNDS]
        again = [] if name in ("research", "approval") else [name]
        assert sorted(shop.made) == sorted(once + again), name

    assert shop.model.refused == shop.wiki.refused == []
