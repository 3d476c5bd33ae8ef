"""A remote's card with the official SDKs: our signature over it, and a public URL in it."""

import json
import os
import random
import struct
import subprocess

import pytest

from agents import BINDINGS, SDKS, Agent, shared_server
from dialects import Rpc10, message, state
from harness import Reply
from test_signatures import BUILD, VERIFIERS

NUMBERS = """0 -0.0 1 -7 1.0 0.1 19.99 100 1E2 1e15 1e16 1e20 1e21 1.5e300 0.0001 0.00001 1e-6 1e-7
5e-324 123456789.125 9007199254740993 123456789012345678901234567890""".split()

PARAMS = {
    "type": "kept",
    "protocolVersion": {"type": [None, "", [], {}, False, True]},
    "é\b\x00\x7f": "\u2028😀\f",
    "\uffff": 1,
    "😀": 2,
    "numbers": "@",
}


@pytest.fixture(scope="module")
def urls(module_lab):
    draw = random.Random(1)
    reals = [struct.unpack("d", draw.randbytes(8))[0] for _ in range(200)]
    reals += [draw.random() * 10 ** draw.randint(-8, 22) for _ in range(200)]
    numbers = NUMBERS + [repr(real) for real in reals if real - real == 0]

    extensions = [{"uri": "urn:a", "required": True, "params": PARAMS}, {"uri": "urn:b"}]
    card = {"name": "Shop", "url": "/", "skills": [{"id": "price"}]}
    card["capabilities"] = {"extensions": extensions}
    remote = module_lab.mock(Reply(json.dumps(card).replace('"@"', f"[{','.join(numbers)}]")))

    nginx = module_lab.nginx(f"""
        a2a on;
        a2a_pass {remote.url};
        a2a_card {{ url http://127.0.0.1:@PORT@/a2a; sign {module_lab.ca.issue()[1]}; }}
    """)
    ours = nginx.get("/.well-known/agent-card.json").json
    assert len(ours["capabilities"]["extensions"][0]["params"]["numbers"]) == len(numbers)
    return [f"{nginx.url}/a2a", f"{nginx.url}/a2a/skills/price"]


@pytest.mark.parametrize("sdk", VERIFIERS)
def test_the_card_verifies_and_a_forgery_does_not(urls, sdk):
    environment = os.environ | {"NODE_PATH": str(BUILD / "a2a-js/node_modules")}
    output = subprocess.check_output([*VERIFIERS[sdk], *urls], env=environment)
    assert list(map(json.loads, output.splitlines())) == [[True, False]] * len(urls)


@pytest.mark.parametrize("binding", BINDINGS)
@pytest.mark.parametrize("sdk", SDKS)
def test_an_agent_whose_card_names_nginx(lab, request, sdk, binding):
    agent = Agent(shared_server(sdk), binding).start(origin="https://agents.example/a2a")
    request.addfinalizer(agent.stop)
    nginx = lab.nginx(f"a2a on; a2a_pass {agent.url};")
    assert state(Rpc10(nginx).send(message("a"))["task"]) == "COMPLETED"
    assert sum(b"messageId" in each.body for each in agent.tap.requests) == 1
