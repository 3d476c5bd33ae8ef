"""Fails each allocation of a2a_jwt's flows, as test_allocations.py does of the others."""

import uuid

import pytest

from harness import Gate, Reply
from test_allocations import LONG, MODULE, Faults, Refused, body
from test_jwt_keys import OPENID, Served
from tokens import Key


@pytest.fixture(scope="module")
def issuer(module_lab):
    issuer, path = Served(module_lab), module_lab.file("faults", b"")
    issuer.start(
        f"ca {module_lab.ca.path};",
        workers=1,
        load_module=f'load_module "{MODULE}";',
        env={"A2A_FAULTS": str(path)},
    )
    issuer.nginx.expect("out of memory")
    assert issuer.ask().status == 200
    issuer.faults = Faults(path)
    return issuer


def tokens_and_refusals(issuer):
    token = issuer.token(sub=f"é{uuid.uuid4()}" * 10)
    with issuer.faults.armed():
        assert body(issuer.ask(token)) == body(issuer.ask(token))
        assert body(issuer.nginx.get("/.well-known/oauth-protected-resource/a2a"))["resource"]

        reply = issuer.ask(issuer.token(exp=1))
        assert reply.status in (401, 500)
        if reply.status == 500:
            raise Refused(reply)


def a_fetch(issuer):
    """Tokens may cause only a few, so each takes a reload: too slow but for "make faults"."""
    gate = Gate()
    issuer.keys = [Key("RS256"), Key()]
    issuer.mock.on(OPENID, Reply(issuer.document, hold=gate))
    issuer.nginx.reload()
    gate.wait_reached()

    with issuer.faults.armed():
        gate.open()
        body(issuer.ask())


@pytest.mark.parametrize("flow", [tokens_and_refusals, *[a_fetch] * LONG])
def test_each_allocation_may_fail(issuer, flow):
    assert issuer.faults.exhaust(lambda: flow(issuer), 1) > 0
