"""An A2A agent to put behind nginx, in any standard dialect, which can be made to misbehave.

It keeps its tasks in memory and works on each in a thread, whoever listens. Where the official
SDKs' servers differ, it does what is hardest on a client. It has no subscriptions, since theirs
can repeat a chunk. Tests speak A2A 1.0's JSON.
"""

import copy
import json
import threading
import uuid
from collections import defaultdict, deque
from contextlib import suppress
from urllib.parse import parse_qs, unquote

from dialects import OPERATIONS, REASONS, Refused, Rest03, Rpc03, Rpc10, state, text
from harness import CUT, TIMEOUT, Gate, Reply, free_port, sse

ACTIVE = ("SUBMITTED", "WORKING")
TERMINAL = ("COMPLETED", "FAILED", "CANCELED", "REJECTED")
STATUSES = {-32001: 404, -32002: 409, -32601: 404, -32603: 500}


class Stopped(Exception):
    """Ends the work on a task that was canceled or forgotten."""


class Turn:
    """What a behaviour is handed: one message, and the means to answer it."""

    def __init__(self, agent, request, params, task):
        self.request = request
        self.params = params
        self.message = params["message"]
        self.text = text(self.message)
        self.task = task
        self.follow_up = task.announced
        self._agent = agent

    def reply(self, *parts, **members):
        """Answers with a bare Message."""
        context = {"contextId": self.task.value["contextId"]}
        self._publish({"message": spoken(*parts, **context | members)})

    def status(self, name, *parts, metadata=None, **members):
        status = {"state": f"TASK_STATE_{name}"}
        status |= {"message": spoken(*parts, **members)} if parts else {}
        self._update("statusUpdate", status=status, metadata=metadata)

    def chunk(self, *parts, id="a", append=True, last=False, metadata=None, artifact=None):
        artifact = {"artifactId": id, "parts": as_parts(parts)} | (artifact or {})
        append = append and any(a["artifactId"] == id for a in self.task.value["artifacts"])
        update = {"artifact": artifact, "append": append, "lastChunk": last, "metadata": metadata}
        self._update("artifactUpdate", **update)

    def wait(self, event):
        """Goes on when the test sets the threading.Event."""
        self.begin()
        assert event.wait(4 * TIMEOUT), "the test never let the agent go on"

    def cut(self):
        """Breaks the connection of every stream of this task."""
        self.begin()
        self._publish(CUT)

    def begin(self):
        """Makes the task, which is otherwise made by the first update."""
        if not self.task.announced:
            self._publish({"task": self.task.snapshot()})

    def _update(self, kind, **members):
        self.begin()
        ids = {"taskId": self.task.value["id"], "contextId": self.task.value["contextId"]}
        self._publish({kind: ids | {name: value for name, value in members.items() if value}})

    def _publish(self, item):
        with self._agent.lock:
            if self.task.forgotten or state(self.task.value) in TERMINAL:
                raise Stopped
            self.task.publish(item)


def as_parts(parts):
    return [{"text": part} if isinstance(part, str) else part for part in parts]


def spoken(*parts, **members):
    message = {"messageId": str(uuid.uuid4()), "role": "ROLE_AGENT", "parts": as_parts(parts)}
    return message | members


def echo(turn):
    turn.status("WORKING")
    turn.chunk(*turn.message["parts"], last=True)
    turn.status("COMPLETED")


class Task:
    def __init__(self, context):
        self.value = {
            "id": str(uuid.uuid4()),
            "contextId": context,
            "status": {"state": "TASK_STATE_SUBMITTED"},
            "artifacts": [],
            "history": [],
        }
        self.listeners = []
        self.announced = False
        self.forgotten = False

    def snapshot(self, history=True):
        return copy.deepcopy(
            {k: v for k, v in self.value.items() if v and (history or k != "history")}
        )

    def publish(self, item):
        if item is not CUT:
            self._apply(copy.deepcopy(item))
        for listener in self.listeners:
            listener.put(item)

    def _apply(self, item):
        task = self.value
        ((kind, update),) = item.items()
        self.announced |= kind == "task"
        if kind.endswith("Update") and "metadata" in update:
            task["metadata"] = task.get("metadata", {}) | update["metadata"]
        if kind == "statusUpdate":
            task["status"] = update["status"]
            task["history"] += [update["status"]["message"]] if "message" in task["status"] else []
        elif kind == "artifactUpdate":
            chunk = update["artifact"]
            known = {artifact["artifactId"]: artifact for artifact in task["artifacts"]}
            if update.get("append"):
                known[chunk["artifactId"]]["parts"] += chunk["parts"]
            else:
                task["artifacts"] = list((known | {chunk["artifactId"]: chunk}).values())


class Listener:
    def __init__(self, task, lock):
        self._items = deque()
        self._arrived = threading.Condition(lock)
        self._gate = None
        self._task = task
        task.listeners.append(self)

    def put(self, item):
        self._items.append(item)
        self._arrived.notify()
        if self._gate:
            self._gate.open()

    def first(self):
        with self._arrived:
            assert self._arrived.wait_for(lambda: self._items, 4 * TIMEOUT)
            return self._items.popleft()

    def next(self):
        """An item, or a gate that opens when there is one."""
        with self._arrived:
            self._gate = None if self._items else Gate()
            return self._gate or self._items.popleft()

    def close(self):
        with self._arrived:
            self._task.listeners.remove(self)


class RemoteAgent:
    """dialect is one of dialects.DIALECTS, and behaviour a function of a Turn.

    .turns      every send that was taken
    .calls      the requests of each operation: "send" (streams too), "get" and "cancel"
    .tasks      by the agent's own ids
    .contexts   "keep" the client's id, "replace" an unknown one, or "refuse" it
    .cancelable False refuses every cancel
    """

    def __init__(self, lab, dialect=Rpc10, streaming=True, behaviour=echo, key=None, start=True):
        self.dialect = dialect(None)
        self.streaming = streaming
        self.behaviour = behaviour
        self.key = key
        self.contexts = "keep"
        self.cancelable = True
        self.card = {}
        self.headers = {}
        self.path = "/agent"
        self.turns = []
        self.calls = defaultdict(list)
        self.tasks = {}
        self.lock = threading.RLock()
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        self._lab = lab
        self._known_contexts = set()
        self._answers = defaultdict(deque)
        self._message_ids = set()
        if start:
            self.start()

    def start(self):
        self.mock = self._lab.mock(self._handle, port=self.port)

    def stop(self):
        """Refuses connections until start(), and goes on with its work."""
        self.mock.stop()

    def forget(self):
        """Loses its tasks and connections, as in a restart."""
        with self.lock:
            for task in self.tasks.values():
                task.forgotten = True
            self.tasks = {}
        self.cut_streams()

    def cut_streams(self):
        self.mock.drop_connections()

    def answer_next(self, operation, *replies):
        """Answers the next requests of this operation with these Reply or Raw objects."""
        self._answers[operation].extend(replies)

    def result(self, item):
        """The JSON of a stream item in this agent's dialect."""
        ((kind, value),) = item.items()
        value = self._write(kind, value)
        return self._wrap(value if self.dialect.name == Rpc03.name else {kind: value})

    def _handle(self, request):
        if request.path == "/.well-known/agent-card.json":
            return Reply(self._card())
        if self.key and request.headers["Authorization"] != f"Bearer {self.key}":
            return Reply({"detail": f"Bad {request.headers['Authorization']}"}, 401)
        operation, params = self._route(request)
        if operation is None:
            return Reply({"detail": "Not Found"}, 404)
        name = "send" if operation == "stream" else operation
        self.calls[name].append(request)
        with suppress(IndexError):
            return self._answers[name].popleft()
        try:
            if operation == "unknown":
                raise Refused(-32601, "Method not found")
            if (request.headers["A2A-Version"] or "0.3") != ("1.0" if self.dialect.v1 else "0.3"):
                raise Refused(-32009, "Version not supported")
            if operation == "stream" and not self.streaming:
                raise Refused(-32004, "Streaming is not supported by the agent")
            return getattr(self, f"_{operation}")(request, params)
        except Refused as refused:
            return self._error(refused, operation == "stream")

    def _card(self):
        url = f"http://localhost:1{self.path}"
        binding = "HTTP+JSON" if self.dialect.rest else "JSONRPC"
        interface = {"url": url, "protocolBinding": binding, "protocolVersion": "1.0"}
        card = {
            "name": "Remote",
            "description": "Does as it is told.",
            "version": "1",
            "capabilities": {"streaming": self.streaming},
            "defaultInputModes": ["text/plain"],
            "defaultOutputModes": ["text/plain"],
            "skills": [{"id": "work", "name": "Work", "description": "Works.", "tags": ["work"]}],
        }
        if self.dialect.v1:
            return card | {"supportedInterfaces": [interface]} | self.card
        old = {"url": url, "preferredTransport": binding, "protocolVersion": "0.3.0"}
        return card | old | self.card

    def _route(self, request):
        served = ("send", "stream", "get", "cancel")
        if request.method == "POST":
            assert request.headers.get_content_type() == "application/json"
        if not self.dialect.rest:
            if (request.method, request.path) != ("POST", self.path):
                return None, None
            call = request.json
            assert call["jsonrpc"] == "2.0" and "id" in call
            methods = {OPERATIONS[name][self.dialect.v1]: name for name in served}
            return methods.get(call["method"], "unknown"), call["params"]
        prefix = self.path + ("" if self.dialect.v1 else "/v1")
        id = request.path.removeprefix(f"{prefix}/tasks/").partition(":")[0]
        for name in served:
            verb, path = OPERATIONS[name][2].format(task=id).split()
            if (request.method, request.path) == (verb, prefix + path):
                query = {key: values[0] for key, values in parse_qs(request.query).items()}
                ids = {} if name in served[:2] else {"id": unquote(id)}
                return name, (request.json if request.body else query) | ids
        return None, None

    def _find(self, id):
        if id not in self.tasks:
            raise Refused(-32001, f"Task not found: {id}")
        return self.tasks[id]

    def _context(self, id):
        if id not in self._known_contexts:
            if id and self.contexts == "refuse":
                raise Refused(-32602, f"Unknown contextId {id}")
            id = id if id and self.contexts == "keep" else str(uuid.uuid4())
            self._known_contexts.add(id)
        return id

    def _accept(self, request, params):
        """Starts a turn, and returns a listener that has missed nothing of it."""
        assert params.keys() <= {"message", "configuration", "metadata"}
        message = self.dialect.read_message(params["message"])
        with self.lock:
            if not message["parts"] or message["messageId"] in self._message_ids:
                raise Refused(-32602, "The message is empty, or a repeat")
            if "taskId" in message:
                task = self._find(message["taskId"])
                if state(task.value) in TERMINAL:
                    raise Refused(-32004, f"Task {message['taskId']} is in terminal state")
                if message.get("contextId") not in (None, task.value["contextId"]):
                    raise Refused(-32602, "The context is not that of the task")
            else:
                task = Task(self._context(message.get("contextId")))
                self.tasks[task.value["id"]] = task
            self._message_ids.add(message["messageId"])
            task.value["history"].append(message)
            turn = Turn(self, request, params | {"message": message}, task)
            self.turns.append(turn)
            listener = Listener(task, self.lock)
            if turn.follow_up:
                # As the JavaScript SDK does: the task, still with its old question.
                listener.put({"task": task.snapshot()})
        threading.Thread(target=self._work, args=(self.behaviour, turn), daemon=True).start()
        return listener

    @staticmethod
    def _work(behaviour, turn):
        with suppress(Stopped):
            behaviour(turn)

    def _send(self, request, params):
        configuration = params.get("configuration", {})
        waits = self.dialect.v1 and not configuration.get("returnImmediately")
        assert not waits and (self.dialect.v1 or configuration["blocking"] is False)
        listener = self._accept(request, params)
        item = listener.first()
        listener.close()
        return Reply(self.result(item), headers=self.headers)

    def _stream(self, request, params):
        return self._events(self._accept(request, params))

    def _events(self, listener):
        def chunks():
            try:
                while True:
                    item = listener.next()
                    yield sse(self.result(item)) if isinstance(item, dict) else item
                    if isinstance(item, dict) and ends_stream(item):
                        return
            finally:
                listener.close()

        return Reply(type="text/event-stream", chunks=chunks(), headers=self.headers)

    def _get(self, request, params):
        with self.lock:
            task = self._find(params["id"]).snapshot(history="historyLength" in params)
        return Reply(self._wrap(self._write("task", task)))

    def _cancel(self, request, params):
        with self.lock:
            task = self._find(params["id"])
            if state(task.value) in TERMINAL or not self.cancelable:
                raise Refused(-32002, f"Task {params['id']} cannot be canceled")
            ids = {"taskId": params["id"], "contextId": task.value["contextId"]}
            task.publish({"statusUpdate": ids | {"status": {"state": "TASK_STATE_CANCELED"}}})
        return self._get(request, params)

    def _wrap(self, value):
        return value if self.dialect.rest else {"jsonrpc": "2.0", "id": 1, "result": value}

    def _error(self, refused, streams):
        error = {"code": refused.code, "message": refused.message}
        status = STATUSES.get(refused.code, 400)
        if not self.dialect.rest:
            body = {"jsonrpc": "2.0", "id": 1, "error": error}
            if streams and not self.dialect.v1:
                return Reply(type="text/event-stream", chunks=[sse(body)])
            return Reply(body)
        if not self.dialect.v1:
            return Reply({"message": refused.message}, status)
        details = [{"reason": name} for name, code in REASONS.items() if code == refused.code]
        return Reply({"error": error | {"code": status, "details": details}}, status)

    def _write(self, kind, value):
        """From 1.0's JSON to the dialect's."""
        dialect = self.dialect
        if dialect.v1:
            return value
        if kind == "message":
            return dialect.write_message(value)
        value = json.loads(json.dumps(value))
        for artifact in value.get("artifacts", [value["artifact"]] if "artifact" in value else []):
            artifact["parts"] = [dialect.write_part(part) for part in artifact["parts"]]
        if "history" in value:
            value["history"] = [dialect.write_message(message) for message in value["history"]]
        if status := value.get("status"):
            if kind == "statusUpdate":
                value["final"] = ends_stream({kind: value})
            if "message" in status:
                status["message"] = dialect.write_message(status["message"])
            if dialect.name == Rest03.name:
                status["state"] = status["state"].replace("CANCELED", "CANCELLED")
            else:
                status["state"] = state(value).lower().replace("_", "-")
        return value if dialect.rest else value | {"kind": kind.replace("Update", "-update")}


def ends_stream(item):
    update = item.get("statusUpdate")
    return "message" in item or bool(update) and state(update) not in (*ACTIVE, "AUTH_REQUIRED")
