"""Clients for the four standard dialects behind one interface.

Tests speak A2A 1.0's JSON. The 0.3 clients translate, and fail on any member
that their encoding does not have.
"""

import uuid
from urllib.parse import quote, urlencode

from harness import Gate, Reply, sse

HOOKS = "/tasks/{task}/pushNotificationConfigs"

# The 0.3 method, the 1.0 method, and the route.
OPERATIONS = {
    "send": ("message/send", "SendMessage", "POST /message:send"),
    "stream": ("message/stream", "SendStreamingMessage", "POST /message:stream"),
    "get": ("tasks/get", "GetTask", "GET /tasks/{task}"),
    "list": ("tasks/list", "ListTasks", "GET /tasks"),
    "cancel": ("tasks/cancel", "CancelTask", "POST /tasks/{task}:cancel"),
    "subscribe": ("tasks/resubscribe", "SubscribeToTask", "POST /tasks/{task}:subscribe"),
    "set_hook": (
        "tasks/pushNotificationConfig/set",
        "CreateTaskPushNotificationConfig",
        f"POST {HOOKS}",
    ),
    "get_hook": (
        "tasks/pushNotificationConfig/get",
        "GetTaskPushNotificationConfig",
        f"GET {HOOKS}/{{hook}}",
    ),
    "list_hooks": (
        "tasks/pushNotificationConfig/list",
        "ListTaskPushNotificationConfigs",
        f"GET {HOOKS}",
    ),
    "delete_hook": (
        "tasks/pushNotificationConfig/delete",
        "DeleteTaskPushNotificationConfig",
        f"DELETE {HOOKS}/{{hook}}",
    ),
    "card": (
        "agent/getAuthenticatedExtendedCard",
        "GetExtendedAgentCard",
        "GET /extendedAgentCard",
    ),
}

REASONS = {
    "INVALID_PARAMS": -32602,
    "TASK_NOT_FOUND": -32001,
    "TASK_NOT_CANCELABLE": -32002,
    "PUSH_NOTIFICATION_NOT_SUPPORTED": -32003,
    "UNSUPPORTED_OPERATION": -32004,
    "CONTENT_TYPE_NOT_SUPPORTED": -32005,
    "VERSION_NOT_SUPPORTED": -32009,
}


class Refused(Exception):
    def __init__(self, code, message, status=None):
        super().__init__(code, message, status)
        self.code, self.message, self.status = code, message, status


def refusal(function, *args, **options):
    try:
        result = function(*args, **options)
        result = list(result) if hasattr(result, "__next__") else result
    except Refused as refused:
        return refused
    raise AssertionError(f"not refused: {result}")


def message(*parts, **members):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    return {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": parts} | members


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


def text(*holders):
    """The text in messages or artifacts."""
    return "".join(part.get("text", "") for holder in holders for part in holder["parts"])


def streamed_text(items):
    """What a client has once it has added up a stream."""
    artifacts = [a for item in items for a in item.get("task", {}).get("artifacts", [])]
    artifacts += [item["artifactUpdate"]["artifact"] for item in items if "artifactUpdate" in item]
    return text(*artifacts)


def read_until(stream, wanted):
    items = []
    while streamed_text(items) != wanted:
        items.append(next(stream))
    return items


# What a service answers.


def status(name, said=None, **members):
    spoken = {"message": {"parts": [{"text": said}]}} if said else {}
    return {"statusUpdate": {"status": {"state": f"TASK_STATE_{name}"} | spoken} | members}


def chunk(said, **members):
    artifact = {"artifactId": "a", "parts": [{"text": said}]}
    return {"artifactUpdate": {"artifact": artifact} | members}


def items(*pieces):
    chunks = [piece if isinstance(piece, Gate) else sse(piece) for piece in pieces]
    return Reply(type="text/event-stream", chunks=chunks)


def echo(request):
    """Answers with the message's parts as an artifact."""
    return items({"artifactUpdate": {"artifact": {"parts": request.json["message"]["parts"]}}})


def echo_agent(service):
    """The configuration of an agent whose default skill is this service."""
    return f"""
        a2a on;
        a2a_builtin_skills off;
        a2a_default_skill echo;
        a2a_require_key off;
        a2a_push on allow=127.0.0.1/32;
        a2a_skill echo {{ pass {service.url}/echo; input_modes */*; output_modes */*; }}
        a2a_skill words {{ pass {service.url}/words; input_modes text/plain; }}
    """


def renamed(value, **names):
    assert not value.keys() & set(names.values()), value
    return {names.get(key, key): member for key, member in value.items()}


def only(value, names):
    assert value.keys() <= set(names.split()), value
    return dict(value)


class Rpc10:
    name = "1.0 JSON-RPC"
    v1 = True
    rest = False
    blocking = {}
    not_blocking = {"returnImmediately": True}

    def __init__(self, client, key=None):
        self.client = client
        self.key = key

    def send(self, message, wait=True, configuration=None, headers=None, **params):
        configuration = (self.blocking if wait else self.not_blocking) | (configuration or {})
        params |= {"message": self.write_message(message), "configuration": configuration}
        return self.read_item(self.call("send", params, headers=headers))

    def stream(self, message, headers=None, **params):
        params["message"] = self.write_message(message)
        return self._items(self.events("stream", params, headers=headers))

    def subscribe(self, task, headers=None):
        return self._items(self.events("subscribe", {}, task=task, headers=headers))

    def get(self, task, **params):
        return self.read_task(self.call("get", params, task=task))

    def cancel(self, task):
        return self.read_task(self.call("cancel", {}, task=task))

    def list(self, **params):
        return self.call("list", params)

    def set_hook(self, task, hook):
        return self.read_hook(self.call("set_hook", self.write_hook(hook), task=task))

    def get_hook(self, task, hook):
        return self.read_hook(self.call("get_hook", {}, task=task, hook=hook))

    def list_hooks(self, task):
        result = self.call("list_hooks", {}, task=task)
        hooks = result if self.name == Rpc03.name else result.get("configs", [])
        return [self.read_hook(hook) for hook in hooks]

    def delete_hook(self, task, hook):
        return self.call("delete_hook", {}, task=task, hook=hook)

    def call(self, operation, params, **options):
        reply = self.request(self.client.request, operation, params, **options)
        assert reply.headers.get_content_type() == "application/json", reply
        return self.unwrap(reply.json, reply.status)

    def events(self, operation, params, **options):
        """Pairs of an SSE id and an item; the request is made at once."""
        stream = self.request(self.client.stream, operation, params, **options)
        if stream.headers.get_content_type() != "text/event-stream":
            assert self.name != Rpc03.name, "0.3 clients read errors only from a stream"
            self.unwrap(stream.response().json, stream.status)
        return ((event.id, self.unwrap(event.json, stream.status)) for event in stream)

    def _items(self, events):
        for id, item in events:
            self.last_event_id = id
            yield self.read_item(item)

    def with_ids(self, operation, params, task=None, hook=None):
        by_task_id = operation == "set_hook" or (self.v1 and "hook" in operation)
        ids = {
            "taskId" if by_task_id else "id": task,
            **({"id" if self.v1 else "pushNotificationConfigId": hook} if hook else {}),
        }
        return params | {name: value for name, value in ids.items() if value}

    def request(self, send, operation, params, task=None, hook=None, headers=None):
        headers = ({"A2A-Version": "1.0"} if self.v1 else {}) | (headers or {})
        if self.rest:
            verb, path = OPERATIONS[operation][2].split()
            path = path.format(task=quote(task or ""), hook=quote(hook or "", safe=""))
            path = path if self.v1 else "/v1" + path.replace("extendedAgentCard", "card")
            body = params if verb == "POST" and params else None
            path += f"?{urlencode(params)}" if params and not body else ""
        else:
            verb, path = "POST", ""
            body = {"jsonrpc": "2.0", "id": "call", "method": OPERATIONS[operation][self.v1]}
            body["params"] = self.with_ids(operation, params, task, hook)
        return send(verb, self.client.endpoint + path, body, key=self.key, headers=headers)

    def unwrap(self, body, status):
        assert (body["jsonrpc"], body["id"]) == ("2.0", "call"), body
        if error := body.get("error"):
            if self.v1 and error["code"] in REASONS.values():
                assert REASONS[error["data"][0]["reason"]] == error["code"]
            raise Refused(error["code"], error["message"], status)
        assert status == 200
        return body["result"]

    def write_message(self, message):
        return message

    def write_hook(self, hook):
        return hook

    def read_hook(self, hook):
        hook = only(hook, "taskId id url token authentication")
        assert hook.pop("taskId")
        return hook

    def read_part(self, part):
        return only(part, "text raw url data filename mediaType metadata")

    def read_message(self, message):
        names = "messageId contextId taskId role parts metadata extensions referenceTaskIds"
        assert message["messageId"] and message["role"] in ("ROLE_USER", "ROLE_AGENT")
        return only(message, names) | {"parts": [self.read_part(p) for p in message["parts"]]}

    def read_artifact(self, artifact):
        assert artifact["artifactId"]
        artifact = only(artifact, "artifactId name description parts metadata extensions")
        return artifact | {"parts": [self.read_part(part) for part in artifact["parts"]]}

    def read_state(self, state):
        assert state.startswith("TASK_STATE_")
        return state

    def read_task(self, task):
        task = only(task, "id contextId status artifacts history metadata")
        for name, read in ("artifacts", self.read_artifact), ("history", self.read_message):
            if name in task:
                task[name] = [read(each) for each in task[name]]
        return task | {"status": self.read_status(task["status"])}

    def read_status(self, status):
        status = only(status, "state message timestamp")
        if "message" in status:
            status["message"] = self.read_message(status["message"])
        return status | {"state": self.read_state(status["state"])}

    def read_status_update(self, update):
        update = only(update, "taskId contextId status metadata")
        return update | {"status": self.read_status(update["status"])}

    def read_artifact_update(self, update):
        update = only(update, "taskId contextId artifact append lastChunk metadata")
        return update | {"artifact": self.read_artifact(update["artifact"])}

    def read_item(self, item):
        ((kind, value),) = item.items()
        read = {
            "task": self.read_task,
            "message": self.read_message,
            "statusUpdate": self.read_status_update,
            "artifactUpdate": self.read_artifact_update,
        }
        return {kind: read[kind](value)}


class Rest10(Rpc10):
    name = "1.0 HTTP+JSON"
    rest = True

    def unwrap(self, body, status):
        if status == 200:
            return body
        error = body["error"]
        assert error["code"] == status and error["status"].isupper(), body
        reason = error.get("details", [{}])[0].get("reason")
        raise Refused(REASONS.get(reason), error["message"], status)


class Version03(Rpc10):
    v1 = False
    blocking = {"blocking": True}

    def write_file(self, part):
        file = {name: part[key] for name, key in self.file_names.items() if key in part}
        return {key: part[key] for key in part.keys() & {"metadata"}} | {"file": file}

    def read_file(self, part):
        part = only(part, "text file data metadata")
        file = only(part.pop("file", {}), " ".join(self.file_names))
        return part | renamed(file, **self.file_names)

    def write_hook(self, hook):
        if authentication := hook.get("authentication"):
            schemes = {"schemes": [authentication["scheme"]]}
            hook = hook | {"authentication": renamed(authentication, scheme="schemes") | schemes}
        return {"pushNotificationConfig": hook}

    def read_hook(self, hook):
        hook = dict(only(hook, f"{self.hook_parent} pushNotificationConfig"))
        hook = only(hook["pushNotificationConfig"], "id url token authentication")
        if authentication := hook.get("authentication"):
            scheme = {"scheme": authentication["schemes"][0]}
            hook["authentication"] = renamed(authentication, schemes="scheme") | scheme
        return hook

    def read_status_update(self, update):
        update = dict(update)
        final = update.pop("final")
        update = super().read_status_update(update)
        assert final is (state(update) not in ("SUBMITTED", "WORKING"))
        return update


class Rpc03(Version03):
    name = "0.3 JSON-RPC"
    not_blocking = {"blocking": False}
    hook_parent = "taskId"
    file_names = {"bytes": "raw", "uri": "url", "name": "filename", "mimeType": "mediaType"}

    @staticmethod
    def untagged(value, kind):
        assert value["kind"] == kind, value
        return {key: member for key, member in value.items() if key != "kind"}

    def write_message(self, message):
        parts = [self.write_part(part) for part in message["parts"]]
        role = message["role"].removeprefix("ROLE_").lower()
        return message | {"kind": "message", "role": role, "parts": parts}

    def write_part(self, part):
        part = part if part.keys() & {"text", "data"} else self.write_file(part)
        return part | {"kind": min(part.keys() & {"text", "data", "file"})}

    def read_part(self, part):
        (kind,) = part.keys() & {"text", "data", "file"}
        return self.read_file(self.untagged(part, kind))

    def read_message(self, message):
        role = {"user": "ROLE_USER", "agent": "ROLE_AGENT"}[message["role"]]
        return super().read_message(self.untagged(message, "message") | {"role": role})

    def read_state(self, state):
        assert state.islower() and "_" not in state
        return "TASK_STATE_" + state.upper().replace("-", "_")

    def read_task(self, task):
        task = self.untagged(task, "task")
        # OmniRoute's member, on the tasks that its callers made.
        task.pop("task", None)
        return super().read_task(task)

    def read_item(self, item):
        if update := {"status-update": "status", "artifact-update": "artifact"}.get(item["kind"]):
            return super().read_item({f"{update}Update": self.untagged(item, item["kind"])})
        return super().read_item({item["kind"]: item})


class Rest03(Version03):
    name = "0.3 HTTP+JSON"
    rest = True
    not_blocking = {}
    hook_parent = "name"
    file_names = {
        "fileWithBytes": "raw",
        "fileWithUri": "url",
        "name": "filename",
        "mimeType": "mediaType",
    }

    def unwrap(self, body, status):
        if status != 200:
            raise Refused(body["code"], body["message"], status)
        return body

    def write_message(self, message):
        parts = [self.write_part(part) for part in message["parts"]]
        return renamed(message | {"parts": parts}, parts="content")

    def write_part(self, part):
        if "data" in part:
            return part | {"data": {"data": part["data"]}}
        return part if "text" in part else self.write_file(part)

    def read_part(self, part):
        part = self.read_file(part)
        return part | only(part["data"], "data") if "data" in part else part

    def read_message(self, message):
        assert "referenceTaskIds" not in message
        return super().read_message(renamed(message, content="parts"))

    def read_state(self, state):
        assert state != "TASK_STATE_CANCELED"
        return super().read_state(state.replace("CANCELLED", "CANCELED"))


DIALECTS = [Rpc03, Rest03, Rpc10, Rest10]
