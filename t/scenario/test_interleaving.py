"""However appends, cancels and subscribers interleave, every view of a task adds up the same."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Gate, Reply, sse
from harness.skills import V1, rpc, skills, start, state, status_item

SEEDS = range(30)


@pytest.fixture(scope="module")
def agent(module_lab, store):
    service = module_lab.mock()
    # With reuseport, connections spread over the workers.
    ng = module_lab.nginx(skills(s=service.url), store=store, workers=3, listen="reuseport")
    return ng, service


def random_item(rng, number):
    if rng.random() < 0.2:
        return status_item("working", f"step {number}")
    part = {"data": {"n": number}} if rng.random() < 0.15 else {"text": f"<{number}é>"}
    artifact = {"artifactId": rng.choice("ab"), "parts": [part]}
    return {"artifactUpdate": {"artifact": artifact, "append": rng.random() < 0.85}}


def apply(artifacts, update):
    """A2A's rule for a chunk, on pieces that do not depend on where text was joined."""
    artifact = update["artifact"]
    pieces = [piece for part in artifact["parts"] for piece in part.get("text") or [part["data"]]]
    before = artifacts.get(artifact["artifactId"], []) if update.get("append") else []
    artifacts[artifact["artifactId"]] = before + pieces


def add_up(items):
    artifacts, status = {}, None
    for item in items:
        for artifact in item.get("task", {}).get("artifacts", []):
            apply(artifacts, {"artifact": artifact})
        if update := item.get("artifactUpdate"):
            apply(artifacts, update)
        else:
            status = (item.get("task") or item["statusUpdate"])["status"]
    return artifacts, status


def subscribe(ng, id, after=None):
    """The events, or None if the task has ended and there is no event to start from."""
    headers = V1 | {"Last-Event-ID": after}
    with ng.rpc_stream("SubscribeToTask", {"id": id}, headers=headers) as stream:
        if stream.headers.get_content_type() == "text/event-stream":
            return list(stream)
        assert after is None and stream.response().error["code"] == -32004
        return None


def cancel(ng, id):
    """The canceled task, or None if it had ended."""
    reply = rpc(ng, "CancelTask", {"id": id})
    if "error" not in reply.json:
        return reply.result
    assert reply.error["code"] == -32002
    return None


@pytest.mark.parametrize("seed", SEEDS)
def test_a_snapshot_and_the_later_events_make_the_final_task(agent, seed):
    ng, service = agent
    rng = random.Random(seed)
    items = [random_item(rng, number) for number in range(rng.randint(1, 25))]
    gates = [Gate() for _ in range(len(items) + 1)]
    chunks = [piece for pair in zip(gates, map(sse, items), strict=False) for piece in pair]
    service.handler = Reply(type="text/event-stream", chunks=[*chunks, gates[-1]])

    id = start(ng, "s")
    gates[0].wait_reached()
    subscriptions, cancels, gets = [], [], []
    steps = ["append"] * len(gates) + ["subscribe", "resume", "get"] * 3
    steps += ["cancel"] * rng.choice([0, 1, 2])
    rng.shuffle(steps)

    with ThreadPoolExecutor(len(steps)) as pool:
        for step in steps:
            if step == "append":
                gates.pop(0).open()
            elif step == "cancel":
                cancels.append(pool.submit(cancel, ng, id))
            elif step == "get":
                gets.append(rpc(ng, "GetTask", {"id": id}).result)
            else:
                subscriptions.append(
                    pool.submit(subscribe, ng, id, "1" if step == "resume" else None)
                )

    whole = subscribe(ng, id, "1")
    task = rpc(ng, "GetTask", {"id": id}).result
    final = add_up([{"task": task}])
    log = [event.json["result"] for event in whole]

    # Of a cancel and the end, one wins, and all who were told agree.
    winners = [won for future in cancels if (won := future.result())]
    assert state(task) == ("canceled" if winners else "completed")
    assert all(add_up([{"task": won}]) == final for won in winners)

    # What the service said is all there, or for a canceled task a beginning of it.
    lengths = range(len(items) + 1) if winners else [len(items)]
    assert final[0] in [add_up(items[:length])[0] for length in lengths]

    views = [add_up(log[:length]) for length in range(1, len(log) + 1)]
    assert all(add_up([{"task": got}]) in views for got in gets)

    resumed = subscribe(ng, id, rng.choice(whole).id)
    for events in filter(None, [whole, resumed, *(future.result() for future in subscriptions)]):
        assert add_up(event.json["result"] for event in events) == final
        later = [event for event in whole if int(event.id) > int(events[0].id)]
        assert events[1:] == later
