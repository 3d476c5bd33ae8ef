"""Fails each allocation of the MCP server's flows, as test_allocations.py does of the others."""

from types import SimpleNamespace

import pytest
from served import PATH, Session, accept, agent, asks, asks_approval, form, modern, retry, texts

from harness import Reply, wait_for
from test_allocations import MODULE, Faults, Refused, active, body, items


@pytest.fixture(scope="module")
def rig(module_lab):
    service, path = module_lab.mock(), module_lab.file("faults", b"")
    nginx = module_lab.nginx(
        agent(service), load_module=f'load_module "{MODULE}";', env={"A2A_FAULTS": str(path)}
    )
    nginx.headers = {"Authorization": "Bearer root-secret"}
    nginx.expect("out of memory")
    assert nginx.get("/api/a2a/status").status == 200
    return SimpleNamespace(nginx=nginx, service=service, faults=Faults(path))


def outcome(stream):
    *_, result = items(stream)
    if result.get("isError"):
        raise Refused(result)
    return result


def accepted(status):
    if status != 202:
        raise Refused(status)


def modern_forms(rig):
    def service(request):
        if "approvals" in request.json:
            return Reply("done")
        return asks_approval("a\n", "b") if "answer" in request.json else asks("Which?")

    rig.service.handler = service
    call = {"name": "order", "arguments": {"id": 7}, "_meta": {"progressToken": "\t"}}
    with rig.faults.armed():
        assert body(rig.nginx.rpc("tools/list", path=PATH))["result"]["tools"]
        result = outcome(modern(rig.nginx, **call))
        for question, answer in (("Which?", accept(answer='"This"')), ("May I?", accept())):
            assert form(result) == question
            result = outcome(retry(rig.nginx, result, answer, **call))
    assert texts(result) == ["done"]


def legacy_form_and_cancel(rig):
    rig.service.handler = asks("Which?")
    session = Session(rig.nginx)
    with session.call(rig.nginx) as stream:
        asked = stream.next().json
        with rig.faults.armed():
            accepted(session.post(rig.nginx, id=asked["id"], result=accept(answer="This")))
            accepted(session.cancel(rig.nginx))
        assert list(items(stream))[-1]["isError"]


@pytest.mark.parametrize("flow", [modern_forms, legacy_form_and_cancel])
def test_each_allocation_may_fail(rig, flow):
    def run():
        rig.service.reset()
        flow(rig)

    assert rig.faults.exhaust(run, 1) > 0
    wait_for(lambda: not active(rig.nginx))
