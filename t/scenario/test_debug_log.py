"""error_log at the debug level tells the story of one send."""

import re
import subprocess

import pytest

from harness import chat
from harness.nginx import NGINX
from harness.skills import send
from routing import providers

STORY = [
    "request: SendMessage",
    "task: ID state: opening",
    'store: create submitted, task:"ID"',
    'store: create done: ok, task:"ID"',
    "task: ID state: running",
    "task: ID starts skill smart-routing",
    "route: budget held",
    'route: attempt provider "p" model "m", task: ID',
    "call: start POST",
    "call: response 200",
    "task: ID run ended",
    'store: append done: ok, task:"ID"',
    "bytes, completed",
    "task: ID state: following",
    "reply: 200",
    "task: ID freed",
]


def test_a_send_is_traced_in_order_without_its_secrets_or_text(lab, store):
    if "--with-debug" not in subprocess.run([NGINX, "-V"], capture_output=True, text=True).stderr:
        pytest.skip("this nginx has no debug log")

    mock = lab.mock(chat("The private answer."))
    ng = lab.nginx(
        "a2a on; a2a_key ann ann-secret budget=1/day; a2a_default_model p/m;",
        providers(mock, p="key provider-secret; model m input=1 output=1;"),
        store=store,
        log_level="debug",
    )

    id = send(ng, "smart-routing", "The private question.", key="ann-secret")["id"]
    ng.wait_log(f"a2a task: {id} freed")
    story = "\n".join(re.findall(r"\[debug\] .*? a2a (.*)", ng.log())).replace(id, "ID")

    rest = story
    for step in STORY:
        assert step in rest, f"no {step!r} at its place in:\n{story}"
        rest = rest.partition(step)[2]

    assert "secret" not in story and "private" not in story
