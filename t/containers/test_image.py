"""The Dockerfile and the rolling deploy of docs/containers.md."""

import itertools
import os
import re
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from image import ENVIRONMENT, build, run

from harness import ROOT, Client, Gate, chat, free_port, wait_for
from harness.nginx import ALERT
from harness.skills import answer, params, rpc, state
from harness.util import accepts, spawn
from manual import blocks

PAGE = "docs/containers.md"
SECRETS = {"APP_KEY": "app", "OPS_KEY": "ops", "GATEWAY_KEY": "gate", "REDIS_PASSWORD": "pass"}
CONF = (ROOT / "container/nginx.conf").read_text()
[DEPLOYMENT] = blocks(PAGE, "yaml")


def setting(pattern, text=DEPLOYMENT):
    [value] = set(re.findall(pattern, text))
    return value


GRACE = int(setting(r"terminationGracePeriodSeconds: (\d+)"))
PRE_STOP = int(setting(r'\[sleep, "(\d+)"\]'))
PROBE = setting(r"path: ([^,]+)")
SHUTDOWN = setting(r"worker_shutdown_timeout (\d+)s;", CONF)
SHORT_SHUTDOWN = setting(r"`docker stop`,\suse\s`(\d+)s`", (ROOT / PAGE).read_text())


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    assert os.geteuid() == 0, "debootstrap and chroot need root"
    directory = tmp_path_factory.mktemp("image")
    try:
        yield build(ROOT / "container/Dockerfile", ROOT, directory)
    finally:
        run("rm", "-rf", "--one-file-system", directory)


class Replica(Client):
    def __init__(self, image, redis, gateway, shutdown):
        super().__init__(free_port())
        self.headers = {"Authorization": f"Bearer {SECRETS['APP_KEY']}"}
        self.image = image.clone(image.root.with_name(f"replica{self.port}"))
        self.log = image.root.with_name(f"replica{self.port}.log")

        conf = self.image.path("/etc/nginx/nginx.conf")
        text = conf.read_text()
        for old, new in {
            f"listen {image.settings['EXPOSE']};": f"listen 127.0.0.1:{self.port};",
            "redis:6379": f"127.0.0.1:{redis.port}",
            "gateway:4000": gateway.address,
            f"timeout {SHUTDOWN}s;": f"timeout {shutdown}s;",
        }.items():
            assert old in text
            text = text.replace(old, new)
        conf.write_text(text)

        self.process = spawn(self.image.cmd, self.log, ENVIRONMENT | SECRETS)

    def wait_ready(self):
        def ready():
            assert self.process.poll() is None, self.log.read_text()
            return accepts(self.port) and Client(self.port).get(PROBE).status == 200

        wait_for(ready)
        return self

    def signal(self):
        self.process.send_signal(signal.Signals[self.image.settings["STOPSIGNAL"]])
        wait_for(lambda: not accepts(self.port), "nginx to stop listening")

    def wait_exit(self, grace):
        assert self.process.wait(grace) == 0
        assert not ALERT.search(self.log.read_text()), self.log.read_text()


class Deployment:
    """Two replicas, a model that answers with the question, and clients that keep sending."""

    def __init__(self, lab, image, shutdown):
        self.gateway = lab.mock(self._model)
        self.redis = lab.redis(password=SECRETS["REDIS_PASSWORD"])
        self.held = {}
        self.started = []
        self.answered = 0
        self._settings = image, self.redis, self.gateway, shutdown
        self._stopping = threading.Event()
        self._numbers = itertools.count()

    def _model(self, request):
        assert request.headers["Authorization"] == f"Bearer {SECRETS['GATEWAY_KEY']}"
        text = request.json["messages"][-1]["content"]
        if text not in self.held:
            time.sleep(0.05)
        return self.held.get(text) or chat(text)

    def add(self):
        self.started.append(Replica(*self._settings))
        return self.started[-1].wait_ready()

    def _load(self):
        while not self._stopping.is_set():
            number, ready = next(self._numbers), self.ready
            text = f"question {number}"
            sent = rpc(ready[number % len(ready)], "SendMessage", params("smart-routing", text))
            assert answer(sent.result["task"]) == text
            self.answered += 1

    def replace(self, old):
        """As a Deployment does, up to the signal; the balancer drops it during preStop."""
        self.ready = [*self.ready, self.add()]
        self.ready = [replica for replica in self.ready if replica is not old]
        before = self.answered
        subprocess.run(old.image.command("sleep", str(PRE_STOP)), env=ENVIRONMENT, check=True)
        old.signal()
        assert self.answered > before

    def outcome(self, id):
        def ended():
            task = rpc(self.ready[0], "GetTask", {"id": id}).result
            return state(task) not in ("submitted", "working") and task

        return answer(wait_for(ended))

    def run(self, steps):
        with ThreadPoolExecutor() as pool:
            try:
                self.ready = [self.add(), self.add()]
                clients = [pool.submit(self._load) for _ in range(4)]
                steps()
                self._stopping.set()
                for client in clients:
                    client.result()
            finally:
                self._stopping.set()
                for replica in self.started:
                    replica.disconnect()
                    replica.process.terminate()
                    replica.process.wait()
        print(f"{self.answered} sends were answered during the deploy")

    def logs(self):
        return "".join(replica.log.read_text() for replica in self.started)


def test_the_settings_fit_together(image):
    assert int(setting(r"a2a_task_ttl (\d+)s;", CONF)) < int(SHUTDOWN) < GRACE - PRE_STOP
    assert setting(r"port: (\d+)") == image.settings["EXPOSE"]
    assert not image.path("/usr/bin/gcc").exists() and not image.path("/src").exists()


def test_a_missing_secret_is_named(image):
    environment = ENVIRONMENT | {k: v for k, v in SECRETS.items() if k != "REDIS_PASSWORD"}
    # Were it to start after all, it would reach for other hosts.
    command = image.command("nginx", "-e", "stderr", "-t", "-c", "/tmp/check.conf")
    image.path("/tmp/check.conf").write_text(re.sub(r"//(redis|gateway):", "//127.0.0.1:", CONF))
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and "REDIS_PASSWORD" in done.stderr


def test_half_streamed_answers_outlast_a_deploy(lab, image):
    """No other worker could carry these on, so the old replica must finish them."""
    deployment = Deployment(lab, image, SHUTDOWN)

    def steps():
        for old in deployment.ready:
            streams, gate = {}, Gate()
            for number in range(20):
                text = f"long {old.port} {number}"
                deployment.held[text] = chat(text, gate, ", done")
                body = params("smart-routing", text)
                streams[text] = stream = old.rpc_stream("SendStreamingMessage", body)
                next(event for event in stream if "artifactUpdate" in event.data)

            deployment.replace(old)
            assert old.process.poll() is None
            gate.open()

            for text, stream in streams.items():
                last = list(stream)[-1].json["result"]["statusUpdate"]
                assert state(last) == "completed"
                assert deployment.outcome(last["taskId"]) == f"{text}, done"
                assert last["taskId"] in old.log.read_text()
            old.wait_exit(GRACE - PRE_STOP)

    deployment.run(steps)

    asked = [request.json["messages"][-1]["content"] for request in deployment.gateway.requests]
    assert len(asked) == len(set(asked)) == deployment.answered + 40
    assert deployment.logs().count('"state":"completed"') == len(asked)


def test_tasks_move_when_the_grace_period_is_short(lab, image):
    deployment = Deployment(lab, image, SHORT_SHUTDOWN)

    def steps():
        tasks, gate = {}, Gate()
        for old, number in itertools.product(deployment.ready, range(20)):
            text = f"slow {old.port} {number}"
            deployment.held[text] = chat(gate, text)
            body = params("smart-routing", text, {"returnImmediately": True})
            tasks[text] = rpc(old, "SendMessage", body).result["task"]["id"]

        for old in deployment.ready:
            deployment.replace(old)
            old.wait_exit(10)

        gate.open()
        for text, id in tasks.items():
            assert deployment.outcome(id) == text

    deployment.run(steps)
