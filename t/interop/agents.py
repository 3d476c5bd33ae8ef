"""Agents on the official SDKs' servers, which do what a test tells them.

One process for each SDK serves many agents: for each line of input it builds one, with a new task
store, and prints its port. The SDK does all that is A2A. Its executor posts each turn to a script
in the test's process, and publishes the events that come back, one a line.
"""

import atexit
import json
import os
import subprocess
import uuid
from collections import deque
from functools import cache
from pathlib import Path

from dialects import DIALECTS, Rpc03, Rpc10, state, status
from harness import CUT, ROOT, Client, Gate, Mock, Reply, wait_for
from tap import Tap

SERVERS = Path(__file__).parent / "servers"
BUILD = ROOT / "build"

COMMANDS = {
    "python-0.3": [BUILD / "a2a-python-0.3/bin/python", SERVERS / "python_server.py"],
    "python-1": [BUILD / "a2a-python-1/bin/python", SERVERS / "python_server.py"],
    "js-0.3": ["node", SERVERS / "js_server.cjs", "0.3"],
    "js-1": ["node", SERVERS / "js_server.cjs", "1"],
    "adk": [BUILD / "adk/bin/python", SERVERS / "adk_server.py"],
}
SDKS = ["python-0.3", "python-1", "js-0.3", "js-1"]
BINDINGS = ["JSONRPC", "HTTP+JSON"]

# No telemetry, and no search for a cloud's credentials.
OFFLINE = {
    "OTEL_SDK_DISABLED": "true",
    "OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false",
    "ENABLE_INSTRUMENTATION": "false",
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "GOOGLE_API_USE_CLIENT_CERTIFICATE": "false",
}

# Among a turn's steps: the executor raises an exception here.
CRASH = CUT


class Server:
    """The process of one SDK, which logs to build/server-NAME.log."""

    def __init__(self, name):
        self.name = name
        with open(BUILD / f"server-{name}.log", "wb") as log:
            self._process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *COMMANDS[name]],
                env=os.environ | OFFLINE | {"NODE_PATH": str(BUILD / "a2a-js/node_modules")},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                encoding="utf-8",
            )

    def serve(self, **agent):
        print(json.dumps(agent), file=self._process.stdin, flush=True)
        return int(self._process.stdout.readline())

    def stop(self):
        self._process.kill()
        self._process.communicate()


@cache
def shared_server(name):
    server = Server(name)
    atexit.register(server.stop)
    return server


class Agent:
    """Echoes a message's parts as an artifact, unless will() has planned the turn.

    .turns and .cancels hold what the executor was given, in 1.0's JSON, and .tap the requests.
    """

    def __init__(self, server, binding="JSONRPC", streaming=True):
        self.server, self.binding, self.streaming = server, binding, streaming
        self.sdk = server.name
        self.v1 = self.sdk.endswith("-1")
        self._path = "/rpc" if binding == "JSONRPC" else "/rest"
        if self.sdk == "python-0.3":
            # It serves its card beside its routes.
            self._path = ""
        self.tap = Tap()
        self.url = self.tap.url
        self._script = Mock(self._execute)
        self._script.on("/cancel", self._cancel)
        self.reset()

    def start(self, origin=None, extensions=(), **members):
        """The card names the origin and has the members. No earlier task is remembered."""
        self.tap.stop()
        self._script.drop_connections()
        url = (origin or self.url) + (self._path or "/")
        card = {
            "name": "Scripted",
            "description": "Does what it is told.",
            "version": "7.1",
            "capabilities": {"streaming": self.streaming, "extensions": list(extensions)},
            "defaultInputModes": ["*/*"],
            "defaultOutputModes": ["*/*"],
            "skills": [{"id": "obey", "name": "Obey", "description": "Obeys.", "tags": ["test"]}],
        }
        if self.v1:
            interface = {"url": url, "protocolBinding": self.binding, "protocolVersion": "1.0"}
            card["supportedInterfaces"] = [interface]
        else:
            card |= {"url": url, "preferredTransport": self.binding, "protocolVersion": "0.3.0"}
        self.port = self.server.serve(
            binding=self.binding, card=card | members, script=self._script.url
        )
        self.tap.start(self.port)
        return self

    def stop(self):
        self.tap.stop()
        self._script.stop()

    def reset(self):
        self.turns, self.cancels, self.plans = [], [], deque()
        self.tap.requests = []

    def will(self, *steps):
        """Plans a turn: stream items in 1.0's JSON without ids, gates and CRASH.

        The task is published first, unless the steps begin with a task or a message.
        """
        self.plans.append(steps)

    def wait_turn(self, count=1):
        wait_for(lambda: len(self.turns) >= count, f"turn {count} at the agent")
        return self.turns[count - 1]

    def stored(self):
        """The task of the last turn, as the SDK has it."""
        rest = self.binding != "JSONRPC"
        client = Client(self.port)
        client.endpoint = self._path or ("" if rest else "/")
        dialect = DIALECTS[2 * self.v1 + rest](client)
        reply = dialect.request(client.request, "get", {}, task=self.turns[-1]["taskId"])
        return dialect.read_task(dialect.unwrap(reply.json, reply.status))

    def _execute(self, request):
        turn = request.json
        turn["message"] = (Rpc10 if self.v1 else Rpc03)(None).read_message(turn["message"])
        self.turns.append(turn)
        if self.plans:
            steps = self.plans.popleft()
        else:
            artifact = {"artifactId": "echo", "parts": turn["message"]["parts"]}
            steps = [{"artifactUpdate": {"artifact": artifact}}, status("COMPLETED")]

        if not (isinstance(steps[0], dict) and steps[0].keys() & {"task", "message"}):
            # JS 1.x wants every turn to begin with the task, and the others only the first.
            known = turn["task"] and self.sdk != "js-1"
            steps = [*([] if known else [{"task": {}}]), status("WORKING"), *steps]
        return self._reply(turn, steps)

    def _cancel(self, request):
        self.cancels.append(request.json)
        return self._reply(request.json, [status("CANCELED")])

    def _reply(self, turn, steps):
        def line(step):
            if step is CRASH or isinstance(step, Gate):
                return step
            item = _with_ids(step, turn)
            return json.dumps(item if self.v1 else _to_03(item)) + "\n"

        return Reply(chunks=[line(step) for step in steps])


def wait_state(caller, task, wanted):
    """Returns the task once it is in that state, and fails if it ends in another."""

    def reached():
        now = caller.get(task["id"])
        assert state(now) in (wanted, "SUBMITTED", "WORKING", "AUTH_REQUIRED"), now
        return state(now) == wanted and now

    return wait_for(reached, f"the task to be {wanted}")


def _with_ids(step, turn):
    ((kind, value),) = step.items()
    ids = {"taskId": turn["taskId"], "contextId": turn["contextId"]}
    spoken = {"messageId": str(uuid.uuid4()), "role": "ROLE_AGENT", "contextId": turn["contextId"]}
    if kind == "message":
        return {kind: spoken | value}
    if kind == "task":
        task = {"id": turn["taskId"], "contextId": turn["contextId"], "history": [turn["message"]]}
        return {
            kind: (turn["task"] or task | {"status": {"state": "TASK_STATE_SUBMITTED"}}) | value
        }
    if message := value.get("status", {}).get("message"):
        value = value | {"status": value["status"] | {"message": spoken | ids | message}}
    return {kind: ids | value}


def _to_03(item):
    ((kind, value),) = item.items()
    dialect = Rpc03(None)
    if kind == "message":
        return dialect.write_message(value)

    value = value | {"kind": kind.replace("Update", "-update")}
    if kind == "statusUpdate":
        # A task that waits for credentials may go on by itself.
        value["final"] = state(value) not in ("WORKING", "AUTH_REQUIRED")
    if "status" in value:
        value["status"] = value["status"] | {"state": state(value).lower().replace("_", "-")}
        if message := value["status"].get("message"):
            value["status"]["message"] = dialect.write_message(message)
    if "history" in value:
        value["history"] = [dialect.write_message(message) for message in value["history"]]
    if artifact := value.get("artifact"):
        value["artifact"] = artifact | {"parts": [dialect.write_part(p) for p in artifact["parts"]]}
    return value
