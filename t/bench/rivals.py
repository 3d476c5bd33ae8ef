"""The rows about other servers that do the same work."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from harness import ROOT, Client, free_port, wait_for
from harness.util import accepts, spawn
from load import KEY
from report import OTHER_SERVERS, Row
from rig import ANSWER, chat_request, size_name

PEERS = Path(__file__).with_name("peers")

# Longer rounds for slow servers, so that the requests in flight at the end of one hardly count.
STRETCH = 5


def install(name):
    if subprocess.run([PEERS / "install.sh", name], cwd=ROOT).returncode:
        raise SystemExit(f"could not install the server of the {name} row")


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


def sdk(rig, language, command, env=None, sizes=(300,), target=None, stretch=STRETCH):
    url = f"{rig.mock.url}/v1/chat/completions"

    for size in sizes:
        # New servers, so that one size does not pay for evicting another's tasks.
        nginx = rig.agent()
        with serve(rig, [*command, url, KEY], env) as (peer, pids):
            (own,), (other,) = rig.compare(
                (rig.standard_load(nginx, size), nginx.workers()),
                (rig.standard_load(peer, size), pids),
                stretch=stretch,
            )
        work = f"Send, {size_name(size)}"
        yield Row(work, own, other, f"{language} SDK", target, section=OTHER_SERVERS)


def rust(rig):
    """sends of 300 B and 32 kB beside a server on the official Rust SDK"""
    return sdk(rig, "Rust", [ROOT / "build/bench-rust"], sizes=(300, 32_000), target=0.4, stretch=1)


def go(rig):
    """the same beside the Go SDK"""
    env = {"GOMAXPROCS": "1", "GOGC": "400"}
    return sdk(rig, "Go", [ROOT / "build/bench-go"], env, sizes=(300, 32_000), stretch=2)


def js(rig):
    """a send of 300 B beside the JS SDK"""
    env = {"NODE_PATH": str(ROOT / "build/bench-js/node_modules"), "NODE_ENV": "production"}
    return sdk(rig, "JS", ["node", PEERS / "sdk_server.cjs"], env, target=0.1)


def python(rig):
    """the same beside the Python SDK"""
    command = [ROOT / "build/bench-python/bin/python", PEERS / "sdk_server.py"]
    return sdk(rig, "Python", command, target=0.1)


def litellm(rig):
    """a send beside a chat completion through LiteLLM's proxy"""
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
            (rig.load(proxy, [chat_request()], ANSWER), pids),
            stretch=STRETCH,
        )

    yield Row("Send, 300 B", own, other, "LiteLLM's proxy")
