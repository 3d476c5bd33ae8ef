"""Shorthand for sending to a skill in A2A 1.0 and reading the outcome."""

import socket
import uuid

import pytest

V1 = {"A2A-Version": "1.0"}


def _has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


needs_ipv6 = pytest.mark.skipif(not _has_ipv6(), reason="this host has no ::1")


def skills(**blocks):
    """An open agent with one service skill for each keyword: its "pass" and what follows."""
    text = "a2a on; a2a_require_key off;\n"
    return text + "".join(f"a2a_skill {id} {{ pass {rest}; }}\n" for id, rest in blocks.items())


def params(skill, parts="hi", configuration=None, metadata=None, **message):
    parts = [{"text": parts}] if isinstance(parts, str) else parts
    return {
        "message": {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": parts} | message,
        "metadata": {"skill": skill} | (metadata or {}),
        "configuration": configuration or {},
    }


def rpc(client, method, body, headers=None, **options):
    return client.rpc(method, body, headers=V1 | (headers or {}), **options)


def send(client, skill, parts="hi", headers=None, key=None, **fields):
    """The task, once it is no longer active."""
    reply = rpc(client, "SendMessage", params(skill, parts, **fields), headers, key=key)
    return reply.result["task"]


def start(client, skill, **configuration):
    """The id of a task that may still be running."""
    return send(client, skill, configuration={"returnImmediately": True} | configuration)["id"]


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_").lower()


def parts(task):
    return [part for artifact in task.get("artifacts", []) for part in artifact["parts"]]


def text(task):
    return "".join(part["text"] for part in parts(task))


def answer(task):
    assert state(task) == "completed", task["status"]
    return text(task)


def cause(task):
    assert state(task) == "failed", task
    return task["status"]["message"]["parts"][0]["text"]


def status_item(name, message=None):
    status = {"state": f"TASK_STATE_{name.upper()}"}
    if message:
        status["message"] = {"role": "ROLE_AGENT", "parts": [{"text": message}]}
    return {"statusUpdate": {"status": status}}


def chunk_item(text, append=True):
    artifact = {"artifactId": "out", "parts": [{"text": text}]}
    return {"artifactUpdate": {"artifact": artifact, "append": append}}
