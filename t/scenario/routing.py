"""What the scenarios of the router share."""

import uuid
from dataclasses import dataclass

V1 = {"A2A-Version": "1.0"}


@dataclass
class Task:
    json: dict

    @property
    def state(self):
        return self.json["status"]["state"].removeprefix("TASK_STATE_").lower()

    @property
    def cause(self):
        return self.json["status"]["message"]["parts"][0]["text"]

    @property
    def text(self):
        return "".join(p["text"] for a in self.json.get("artifacts", []) for p in a["parts"])

    @property
    def meta(self):
        return self.json["metadata"]

    @property
    def cost(self):
        return self.meta["cost_envelope"]["actual"]

    @property
    def trace(self):
        """Each provider that was considered, and what came of it."""
        steps = self.meta["resilience_trace"]
        return [(step["provider"], step.get("outcome", step["event"])) for step in steps]

    @property
    def winner(self):
        assert self.state == "completed", self.json
        return self.meta["dispatched_model"]


def params(content="hi", context=None, **metadata):
    parts = [{"text": content}] if isinstance(content, str) else content
    message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": parts}
    return {"message": message | ({"contextId": context} if context else {}), "metadata": metadata}


def send(ng, *args, key=None, **metadata):
    return ng.rpc("SendMessage", params(*args, **metadata), key=key, headers=V1)


def ask(ng, *args, **options):
    return Task(send(ng, *args, **options).result["task"])


class Watch:
    """A streamed send."""

    def __init__(self, ng, *args, key=None, **metadata):
        self.ng, self.key = ng, key
        call = params(*args, **metadata)
        self.stream = ng.rpc_stream("SendStreamingMessage", call, key=key, headers=V1)
        self.id = self.stream.next().json["result"]["task"]["id"]

    def text(self):
        """The next piece of the answer."""
        updates = (event.json["result"].get("artifactUpdate") for event in self.stream)
        return next(filter(None, updates))["artifact"]["parts"][0]["text"]

    def call(self, method):
        return Task(self.ng.rpc(method, {"id": self.id}, key=self.key, headers=V1).result)

    def end(self):
        list(self.stream)
        return self.call("GetTask")


def health(ng, name, key=None):
    providers = ng.get("/api/a2a/providers", key=key).json["providers"]
    return next(provider for provider in providers if provider["name"] == name)


def ledger(ng, provider, key=None):
    return [r for r in ng.get("/api/a2a/usage", key=key).json["usage"] if r["provider"] == provider]


def calls(mock, name):
    return [request for request in mock.requests if request.path.startswith(f"/{name}/")]


def providers(mock, **blocks):
    """a2a_provider blocks, each at its own path of the mock."""
    return "".join(
        f"a2a_provider {name} {{ url {mock.url}/{name}; {body} }}\n"
        for name, body in blocks.items()
    )
