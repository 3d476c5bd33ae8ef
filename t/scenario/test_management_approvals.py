"""Steps and approvals in the management API; Api checks each reply against docs/openapi.yaml."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from harness import wait_for
from operated import KEYS, Api, plan, refunds, send, shop
from valve import Valve

ORDER = ("order", {"item": "teapot"})


@pytest.fixture(scope="module")
def site(module_lab, store):
    mock = module_lab.mock()
    nginx = module_lab.nginx(
        f"""
        location /open {{
            a2a on; a2a_namespace open; {KEYS} {shop(mock, "refund by=manage")}
            a2a_require_key off; a2a_require_login off;
            a2a_identity $cookie_user scope=$cookie_scope;
        }}
        location /keyless {{ a2a on; a2a_namespace keyless; a2a_require_key off; {shop(mock)} }}
        location /own {{ a2a on; a2a_namespace own; {KEYS} {shop(mock)} }}
        """,
        store=store,
        workers=2,
    )
    return SimpleNamespace(nginx=nginx, mock=mock, api=Api(nginx, "/open/api"))


def waiting(site, *calls, path="/open", key="alice-secret"):
    """The management route of a new task, which has run until it needs an approval."""
    site.mock.requests.clear()
    return "/tasks/" + send(site.nginx, key, path, text=plan(*calls), model="any", skill="support")


def settled(api, task):
    def look():
        reply = api.get(task)
        return reply["task"]["state"] not in ("submitted", "working") and reply

    return wait_for(look, "the task to stop")


def asked_ids(reply):
    return [tool["id"] for tool in reply["approval"]["tools"]]


def test_arguments_and_results_are_for_management_alone(site):
    task = waiting(site, ("clerk", {"message": plan(ORDER)}), ("refund", {"id": 7}))
    reply = site.api.using("viewer-secret").get(task)

    clerk, refund = reply["steps"]
    [order] = clerk["steps"]
    assert (order["tool"], order["args"], order["result"]) == (*ORDER, "Found: teapot")
    assert (clerk["outcome"], refund["outcome"]) == ("completed", "awaiting_approval")
    assert reply["approval"] == {
        "by": "manage",
        "tools": [{"id": refund["id"], "name": "refund", "args": {"id": 7}}],
    }

    listed = "/tasks?state=input-required&limit=1"
    assert site.api.get(listed)["tasks"][0]["approval"] == reply["approval"]
    assert "Found" not in str(site.api.using("alice-secret").get(listed))

    own = site.api.using("alice-secret").get(task)
    assert list(own) == ["task", "conversation"] and "Found" not in str(own)

    task = waiting(site, ORDER, ("refund", {}), path="/keyless", key=None)
    own = Api(site.nginx, "/keyless/api", None).get(task)
    assert list(own) == ["task", "conversation"] and "Found" not in str(own)


def test_a_decision_counts_once_and_only_for_the_request_that_was_seen(site):
    api, task = site.api, waiting(site, ("refund", {"id": 1}), ("refund", {"id": 2}))
    first = {"approved": True, "ids": asked_ids(api.get(task))}

    api.post(f"{task}/approve", 409, first | {"ids": ["other"]})
    api.post(f"{task}/approve", 409, first | {"ids": [*first["ids"], "other"]})
    assert api.post(f"{task}/approve", body=first)["task"]["id"] in task

    assert asked_ids(settled(api, task)) != first["ids"]
    api.post(f"{task}/approve", 409, first)
    api.post(f"{task}/approve", body={"approved": False})

    reply = settled(api, task)
    assert reply["task"]["state"] == "completed" and "approval" not in reply
    assert reply["task"]["owner"] == "key:alice"
    assert [said["by"] for said in reply["conversation"] if "by" in said] == ["key:ops"] * 2
    assert [(step["outcome"], step["decided_by"]) for step in reply["steps"]] == [
        ("completed", "key:ops"),
        ("declined", "key:ops"),
    ]
    assert refunds(site.mock) == [{"id": 1}]
    api.post(f"{task}/approve", 409, {"approved": True})
    api.post("/tasks/missing/approve", 404, {"approved": True})


def test_a_yes_that_is_overtaken_on_its_way_to_the_store_approves_nothing(lab):
    mock, redis = lab.mock(), lab.redis()
    config = f"a2a on; {KEYS} {shop(mock)}"
    api = Api(lab.nginx(config, store=redis))
    text = plan(*[("refund", {"id": id}) for id in (1, 2, 3)])
    id = send(api.nginx, text=text, model="any", skill="support")
    task = f"/tasks/{id}"

    message = {
        "messageId": "overtaken",
        "role": "ROLE_USER",
        "parts": [{"text": "yes"}],
        "taskId": id,
    }
    for held, path, body, key, status in (
        (b"overtaken", "/a2a/message:send", {"message": message}, "alice-secret", 400),
        (b'"approved":true', f"/api/a2a{task}/approve", {"approved": True}, "ops-secret", 409),
    ):
        with Valve(redis, held) as valve, ThreadPoolExecutor(1) as pool:
            slow = lab.nginx(config, valve.directive())
            late = pool.submit(slow.post, path, body, key=key)
            wait_for(valve.shut.is_set)
            api.post(f"{task}/approve", body={"approved": False})
            asked = settled(api, task)["approval"]
            valve.opened.set()

            assert late.result().status == status and "another answer" in late.result().text
            assert api.get(task)["approval"] == asked and not refunds(mock)
            slow.stop()


def test_management_may_decide_in_the_callers_place(site):
    api, task = Api(site.nginx, "/own/api"), waiting(site, ("refund", {"id": 1}), path="/own")
    assert api.get(task)["approval"]["by"] == "caller"
    api.post(f"{task}/approve", body={"approved": True})
    assert settled(api, task)["task"]["state"] == "completed"
    assert refunds(site.mock) == [{"id": 1}]


def test_an_open_api_takes_a_decision_only_from_the_scope_manage(site):
    yes = {"approved": True}

    task = waiting(site, ("refund", {}), path="/keyless", key=None)
    refusal = Api(site.nginx, "/keyless/api", None).post(f"{task}/approve", 401, yes)
    assert "scope=manage" in refusal["error"]["hint"]

    for owner, status in (None, 401), ("unknown", 401), ("alice-secret", 403):
        task = waiting(site, ("refund", {}), key=owner)
        site.api.using(owner).post(f"{task}/approve", status, yes)
    site.api.using("viewer-secret").post(f"{task}/approve", 403, yes)

    def by_login(scope, **headers):
        headers |= {"Cookie": f"user=ann; scope={scope}", "Content-Type": "application/json"}
        return site.nginx.post(f"/open/api{task}/approve", yes, headers=headers).status

    assert by_login("invoke") == by_login("read") == 403
    assert by_login("manage", Origin="https://other.example") == 403
    assert by_login("manage", **{"Sec-Fetch-Site": "cross-site"}) == 403
    assert "approval" in site.api.get(task) and not refunds(site.mock)

    assert by_login("manage", Origin=site.nginx.url) == 200
    assert settled(site.api, task)["steps"][0]["decided_by"] == "identity:ann"


def test_a_malformed_decision_names_its_fault_and_decides_nothing(site):
    task = waiting(site, ("refund", {}))

    for body, cause in (
        (b"", "expected JSON"),
        (b"approved=true", "expected JSON"),
        ([], '"approved" must be'),
        ({"approved": "false"}, '"approved" must be'),
        ({"approved": 1}, '"approved" must be'),
        ({"approved": True, "id": ["1"]}, "its only members"),
        *(({"approved": True, "ids": ids}, '"ids" must') for ids in (None, [], "1", [1])),
    ):
        assert cause in site.api.post(f"{task}/approve", 400, body)["error"], body

    text = {"Content-Type": "text/plain"}
    path, body = f"/open/api{task}/approve", b'{"approved":true}'
    assert site.nginx.post(path, body, key="ops-secret", headers=text).status == 415
    assert "approval" in site.api.get(task)
