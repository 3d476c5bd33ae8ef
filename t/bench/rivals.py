"""The rows about other servers that do the same work."""

import os
from contextlib import contextmanager
from pathlib import Path

from harness import ROOT, Client, free_port, wait_for
from harness.util import accepts, spawn
from load import KEY
from rig import Row

PEERS = Path(__file__).with_name("peers")

# Longer rounds, so that the requests in flight at the end of one hardly count.
STRETCH = 5


@contextmanager
def serve(rig, command, env=None):
    """Runs a peer that takes its port as the last argument."""
    port = free_port()
    log = rig.lab.dir / f"peer{port}.log"
    process = spawn([*command, port], log, os.environ | (env or {}))
    try:
        wait_for(lambda: process.poll() is not None or accepts(port), command, timeout=180)
        assert process.poll() is None, log.read_text()
        yield Client(port), [process.pid]
    finally:
        process.kill()
        process.wait()


def sdk(rig):
    """a 1.0 send beside the official JS and Python SDK servers (needs --peers)"""
    nginx = rig.agent()
    url = f"{rig.mock.url}/v1/chat/completions"
    modules = {"NODE_PATH": str(ROOT / "build/bench-js/node_modules"), "NODE_ENV": "production"}
    python = ROOT / "build/bench-python/bin/python"

    with (
        serve(rig, ["node", PEERS / "sdk_server.cjs", url, KEY], modules) as (js, js_pids),
        serve(rig, [python, PEERS / "sdk_server.py", url, KEY]) as (py, py_pids),
    ):
        (own,), (js_cost,), (py_cost,) = rig.compare(
            (rig.standard_load(nginx), nginx.workers()),
            (rig.standard_load(js), js_pids),
            (rig.standard_load(py), py_pids),
            stretch=STRETCH,
        )

    yield Row("send, memory, A2A 1.0", own, js_cost, "JS SDK server", 0.1)
    yield Row("send, memory, A2A 1.0", own, py_cost, "Python SDK server", 0.1)


def litellm(rig):
    """a send beside a chat completion through LiteLLM's proxy (needs --peers)"""
    nginx = rig.agent()
    config = rig.lab.file(
        "litellm.yaml",
        f"""
        model_list:
          - model_name: bench-model
            litellm_params: {{model: openai/bench-model, api_base: "{rig.mock.url}/v1", api_key: x}}
        general_settings: {{master_key: {KEY}}}
        """,
    )
    # It would otherwise fetch these lists from the internet.
    lists = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"
    env = {f"LITELLM_LOCAL_{name}": "True" for name in lists.split()} | {"LITELLM_LOG": "ERROR"}
    bin = ROOT / "build/bench-litellm/bin"
    command = [bin / "python", bin / "litellm", "--config", config, "--telemetry", "False"]

    with serve(rig, [*command, "--host", "127.0.0.1", "--port"], env) as (proxy, pids):
        (own,), (other,) = rig.compare(
            (rig.standard_load(nginx), nginx.workers()),
            (rig.proxy_load(proxy), pids),
            stretch=STRETCH,
        )

    yield Row("send, memory, A2A 1.0", own, other, "LiteLLM's proxy")
