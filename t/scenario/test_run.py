"""What "make run" starts, and the commands that it prints."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager

from harness import MODULE, NGINX, ROOT, TIMEOUT, Client, free_port, wait_for
from harness.nginx import ALERT
from harness.util import accepts, spawn

HELLO = {"messages": [{"role": "user", "content": "Hello"}]}


def command(lab, port):
    return [ROOT / "tools/run/run.sh", NGINX, MODULE, lab.dir / "run", str(port)]


@contextmanager
def running(lab, **settings):
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    port, output = free_port(), lab.dir / "output"
    process = spawn(command(lab, port), output, env | settings)
    try:
        wait_for(lambda: process.poll() is not None or "Ctrl-C" in output.read_text(), "the banner")
        wait_for(lambda: process.poll() is not None or accepts(port), "nginx")
        assert process.poll() is None, output.read_text()
        yield Client(port), output.read_text()
    finally:
        process.send_signal(signal.SIGINT)
        process.wait(TIMEOUT)
    assert not ALERT.search(output.read_text()), output.read_text()


def curl(printed):
    reply = subprocess.check_output(f"{printed} -s --noproxy '*'", shell=True, timeout=TIMEOUT)
    return json.loads(reply)


def test_the_printed_command_gets_an_answer_that_says_it_is_a_demo(lab):
    with running(lab) as (agent, banner):
        printed = re.search(r"^  (curl .*)", banner, re.M)[1]
        answer = curl(printed)["task"]["artifacts"][0]["parts"][0]["text"]
        assert "demo" in answer

        frames = [event.json["params"] for event in agent.rpc_stream("message/stream", HELLO)]
        assert "".join(frame["chunk"]["content"] for frame in frames[:-1]) == answer
        assert frames[-1]["task"]["state"] == "completed"

        assert f"{agent.url}/api/a2a/dashboard" in banner
        assert agent.get("/api/a2a/dashboard").status == 200
        assert agent.get("/api/a2a/tasks").json["total"] == 2
        assert "[warn]" not in banner


def test_the_printed_commands_ask_for_a_refund_and_decide_it(lab):
    with running(lab) as (_, banner):
        ask, answer = re.findall(r"^  (curl .*/support/.*)", banner, re.M)

        for word, outcome, text in (
            ("yes", "completed", "is refunded"),
            ("no", "declined", "is not refunded"),
        ):
            task = curl(ask)["task"]
            assert task["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"

            task = curl(answer.replace("TASK_ID", task["id"]).replace("yes", word))["task"]
            steps = [(step["tool"], step["outcome"]) for step in task["metadata"]["steps"]]
            assert steps == [("order", "completed"), ("refund", outcome)]
            assert text in task["artifacts"][-1]["parts"][0]["text"]


def test_openai_variables_choose_the_backend_and_stay_text(lab):
    mock = lab.mock()
    key, model = "sk-$host\"';{x}", 'org/"m\\1";$uri #1'
    settings = {"OPENAI_API_KEY": f"{key}\r", "OPENAI_MODEL": f" {model}\r"}

    with running(lab, OPENAI_BASE_URL=f"{mock.url}/v1/", **settings) as (agent, banner):
        result = agent.rpc("message/send", HELLO, key="the-callers-own").result

    assert result["artifacts"][0]["content"] == "echo: Hello"
    request = mock.requests[-1]
    assert (request.path, request.json["model"]) == ("/v1/chat/completions", model)
    assert request.headers["Authorization"] == f"Bearer {key}"
    assert key not in banner


def test_a_page_that_points_its_name_at_this_machine_is_refused(lab):
    mock = lab.mock()
    with running(lab, OPENAI_BASE_URL=f"{mock.url}/v1", OPENAI_API_KEY="sk-paid") as (agent, _):
        for host in ("evil.example", "localhost.evil.example", "127.0.0.1.evil.example"):
            headers = {"Host": f"{host}:{agent.port}"}
            assert agent.rpc("message/send", HELLO, headers=headers).status == 403
            assert agent.get("/api/a2a/tasks", headers=headers).status == 403
        assert not mock.requests
        assert agent.rpc("message/send", HELLO, headers={"Host": "LOCALHOST:1"}).result


def test_a_port_in_use_is_named(lab):
    port = lab.mock().port
    run = subprocess.run(command(lab, port), capture_output=True, text=True, timeout=TIMEOUT)
    assert run.returncode == 1
    assert f"Port {port} is in use" in run.stderr
