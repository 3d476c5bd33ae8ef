"""A remote agent has one client, nginx, and must still tell its callers apart."""

import uuid

import pytest

from dialects import Rpc10, message, refusal, state, text
from remote_agent import RemoteAgent, echo

KEYS = "a2a_key ann ann-secret-0123456789; a2a_key bob bob-secret-0123456789;"


@pytest.fixture(scope="module")
def rig(module_lab, store):
    remote = RemoteAgent(module_lab)
    skills = f"a2a_pass {remote.url}; a2a_skill other {{ agent {remote.url}; }}"
    server = f"""
        location /keyed {{ a2a on; a2a_namespace keyed; {KEYS} {skills} }}
        location /open {{ a2a on; a2a_namespace open; {skills} }}
    """
    return remote, module_lab.nginx(server, store=store, workers=2)


@pytest.fixture
def remote(rig):
    remote = rig[0]
    remote.behaviour, remote.contexts = echo, "keep"
    remote.turns.clear()
    remote.calls.clear()
    return remote


@pytest.fixture
def callers(rig):
    rig[1].endpoint = "/keyed"
    return [Rpc10(rig[1], f"{name}-secret-0123456789") for name in ("ann", "bob")]


@pytest.fixture
def anyone(rig):
    rig[1].endpoint = "/open"
    return Rpc10(rig[1])


def context_at(remote, caller, context, **params):
    task = caller.send(message("hi", contextId=context), **params)["task"]
    assert (state(task), task["contextId"]) == ("COMPLETED", context)
    return remote.turns[-1].task.value["contextId"]


@pytest.mark.parametrize("policy", ["keep", "replace", "refuse"])
def test_a_context_is_one_callers_whoever_names_it(remote, callers, policy):
    remote.contexts = policy
    ann, bob = callers
    context = ann.send(message("hi"))["task"]["contextId"]
    first = remote.turns[0].task.value["contextId"]

    bobs = context_at(remote, bob, context)
    assert bobs != first == context_at(remote, ann, context) == context_at(remote, ann, context)
    assert context_at(remote, bob, context) == bobs
    assert context_at(remote, ann, f"{policy}-2") not in (first, bobs)
    assert context_at(remote, ann, context, metadata={"skill": "other"}) not in (first, bobs)
    assert len(remote.turns) == 7


def test_callers_with_no_credential_share_only_a_context_that_cannot_be_guessed(remote, anyone):
    short, long = "c" * 31, "c" * 32
    assert context_at(remote, anyone, short) != context_at(remote, anyone, short)
    assert context_at(remote, anyone, long) == context_at(remote, anyone, long)


def test_two_callers_message_ids_do_not_collide(remote, callers):
    for id in "1", str(uuid.uuid4()), "é" * 128:
        for caller in callers:
            assert state(caller.send(message("hi", messageId=id))["task"]) == "COMPLETED"
            given = remote.turns[-1].message["messageId"]
            assert given.startswith(id[:100]) and len(given.encode()) <= 256


def test_with_no_credential_only_a_short_message_id_is_changed(remote, anyone):
    long = str(uuid.uuid4())
    for id in "1", "1", long:
        assert state(anyone.send(message("hi", messageId=id))["task"]) == "COMPLETED"
    assert remote.turns[-1].message["messageId"] == long


def test_references_reach_only_the_callers_own_tasks_of_the_skill(remote, callers):
    ann, bob = callers
    ids = [
        bob.send(message("hi"))["task"]["id"],
        ann.send(message("hi"), metadata={"skill": "other"})["task"]["id"],
        str(uuid.uuid4()),
        ann.send(message("hi"))["task"]["id"],
    ]
    own = remote.turns[-1].task.value["id"]

    ann.send(message("hi", referenceTaskIds=ids))
    assert remote.turns[-1].message["referenceTaskIds"] == [own]
    ann.send(message("hi", referenceTaskIds=ids[:3]))
    assert "referenceTaskIds" not in remote.turns[-1].message

    refused = refusal(ann.send, message("hi", referenceTaskIds=ids * 26))
    assert refused.code == -32602 and "at most 100" in refused.message


def test_the_name_of_our_skill_is_not_passed_on_but_that_of_the_remotes_is(remote, anyone):
    anyone.send(message("hi", metadata={"skill": "other"}), metadata={"a": 1, "skill": "other"})
    assert remote.turns[-1].params["metadata"] == {"a": 1}
    assert "metadata" not in remote.turns[-1].message

    anyone.send(message("hi"), metadata={"skill": "work", "a": 1})
    assert remote.turns[-1].params["metadata"] == {"skill": "work", "a": 1}


def test_omniroutes_callers_reach_it_and_a_chat_becomes_one_message(remote, anyone):
    def answer(*messages):
        chat = [{"role": role, "content": content} for role, content in messages]
        result = anyone.client.rpc("message/send", {"messages": chat}).result
        assert result["task"]["state"] == "completed"
        return [part["text"] for part in remote.turns[-1].message["parts"]]

    assert answer(("user", "hi")) == ["hi"]
    assert "metadata" not in remote.turns[-1].message
    chat = ("system", "Be brief."), ("assistant", "Yes?"), ("user", "hi")
    assert answer(*chat) == ["system:", "Be brief.", "assistant:", "Yes?", "user:", "hi"]


def test_a_repeat_with_an_idempotency_key_is_not_sent_again(remote, callers):
    sent, headers = message("once"), {"Idempotency-Key": "k"}
    tasks = [callers[0].send(sent, headers=headers)["task"] for _ in range(2)]
    assert tasks[0] == tasks[1] and text(*tasks[0]["artifacts"]) == "once"
    assert len(remote.calls["send"]) == 1
