"""An agent whose skill "support" has tools, and shorthand for its tasks."""

from harness import Reply, wait_for
from harness.skills import rpc, send, state
from routing import providers
from tool_models import Model

OPEN = "a2a on; a2a_require_key off; a2a_default_skill support;"
KEYS = (
    "a2a on; a2a_default_skill support; a2a_key ann ann; a2a_key bob bob;"
    "a2a_key boss boss scope=manage;"
)


class Tooled:
    """Each keyword is a skill's block, in which @ stands for the service's URL.

    The skill's model is p/m.  A skill that says "model q/m" asks `inner`.
    """

    def __init__(
        self, lab, script=(), store="memory", head=OPEN, api="openai", conf=None, **blocks
    ):
        self.model, self.inner = Model(api, script), Model(api)
        self.llm, self.service = lab.mock(), lab.mock(lambda r: Reply(f"did {r.path}"))
        self.llm.on("/p/", self.model)
        self.llm.on("/q/", self.inner)
        self.head, self.blocks = head, blocks
        self.key = "ann" if "a2a_key" in head else None
        lines = f"api {api}; model m input=1000 output=1000;"
        http = providers(self.llm, p=lines, q=lines)
        self.ng = lab.nginx(self.server(), http, store=store, **(conf or {}))

    def server(self, **changed):
        blocks = "".join(
            f"a2a_skill {id} {{ {lines.replace('@', self.service.url)} }}\n"
            for id, lines in (self.blocks | changed).items()
        )
        return self.head + "a2a_default_model p/m;" + blocks

    def send(self, parts="hi", task=None, **fields):
        fields |= {"taskId": task["id"]} if task else {}
        task = send(self.ng, "support", parts, **{"key": self.key} | fields)
        assert self.model.refused == self.inner.refused == []
        return task

    def begin(self, parts="hi", task=None, **fields):
        return self.send(parts, task, configuration={"returnImmediately": True}, **fields)

    def get(self, task):
        return rpc(self.ng, "GetTask", {"id": task["id"]}, key=self.key).result

    def settled(self, task):
        task = wait_for(lambda: state(now := self.get(task)) != "working" and now, "the turn's end")
        assert self.model.refused == self.inner.refused == []
        return task

    def cancel(self, task):
        return rpc(self.ng, "CancelTask", {"id": task["id"]}, key=self.key).result

    def decide(self, task, approved=True, key="boss", **more):
        path = f"/api/a2a/tasks/{task['id']}/approve"
        return self.ng.post(path, {"approved": approved} | more, key=key)

    def paths(self):
        return [request.path for request in self.service.requests]


def results(history):
    """A step of a script: answers with the last round's results."""
    return "|".join("!" * result.error + result.text for result in history.results)


def steps(task):
    return [(step["tool"], step["outcome"]) for step in task["metadata"]["steps"]]


def question(task):
    assert state(task) == "input_required", task["status"]
    return task["status"]["message"]["parts"]


def request(task):
    """The calls that wait for an approval."""
    data = question(task)[1]["data"]
    assert data["type"] == "tool_approval_request"
    return data["tools"]


def response(*approvals):
    approvals = [{"id": tool["id"], "approved": approved} for tool, approved in approvals]
    return [{"data": {"type": "tool_approval_response", "approvals": approvals}}]
