"""A real nginx with the module loaded, which is also a client of itself."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from .client import Client
from .util import ROOT, TIMEOUT, alive, free_port, spawn, wait_for

# The same two variables that Test::Nginx reads.
NGINX = os.environ.get("TEST_NGINX_BINARY", "/usr/sbin/nginx")
MODULE = os.environ.get("TEST_NGINX_LOAD_MODULES", str(ROOT / "build/ngx_http_a2a_module.so"))

SANITIZED = Path(NGINX).name == "asan-nginx.sh"

ALERT = re.compile(r"\[(alert|emerg)\]|Sanitizer|runtime error:")

TEMPLATE = """\
{load_module}
{user}
daemon {daemon};
worker_processes {workers};
pid nginx.pid;
error_log error.log {log_level};
{main}

events {{
    worker_connections {connections};
}}

http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    {store}
{http}

    server {{
        listen 127.0.0.1:{port} {listen};
{server}
    }}
}}
"""


class Nginx(Client):
    running = []

    def __init__(self, directory, env=None, graceful=True, port=None, tls=None, **settings):
        super().__init__(port or free_port(), tls=tls)
        self.dir = directory
        self.log_path = directory / "error.log"
        self.graceful = graceful
        self.redis = None
        self._env = os.environ | (env or {})
        self._command = [NGINX, "-p", f"{directory}/", "-c", "nginx.conf", "-e", "stderr"]
        self._expected = []
        self._checked = 0
        self._process = None
        self._settings = {
            "load_module": f'load_module "{MODULE}";' if MODULE else "",
            "user": "user root;" if os.geteuid() == 0 else "",
            "daemon": "off",
            "workers": 1,
            "log_level": os.environ.get("TEST_NGINX_LOG_LEVEL", "info"),
            "connections": 1024,
            "port": self.port,
        } | dict.fromkeys(("main", "store", "http", "listen", "server"), "")
        self.log_path.touch()
        self.configure(**settings)

    def configure(self, **settings):
        """Changes fields of TEMPLATE and writes nginx.conf."""
        assert settings.keys() <= self._settings.keys(), "not a field of the template"
        self._settings |= settings
        text = TEMPLATE.format(**self._settings).replace("@PORT@", str(self.port))
        (self.dir / "nginx.conf").write_text(text)

    def test_config(self):
        """Runs nginx -t; returns whether it passed, and what it printed."""
        run = subprocess.run(
            [*self._command, "-t"],
            # nginx -t exits without freeing the configuration.
            env=self._env | {"ASAN_OPTIONS": "detect_leaks=0"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=TIMEOUT,
        )
        output = run.stdout.decode(errors="replace")
        assert run.returncode in (0, 1) and not re.search("Sanitizer|runtime error:", output), (
            output
        )
        return run.returncode == 0, output

    def start(self):
        mark = len(self.log())
        self._process = spawn(self._command, self.log_path, self._env)
        self.running.append(self)
        try:
            self._wait_workers(mark)
            if self._settings["daemon"] == "on":
                # The master ignores SIGUSR2 for as long as its parent lives.
                self._process.wait(TIMEOUT)
        except AssertionError:
            self._checked = len(self.log())
            self._kill([self._process.pid, *self.workers()])
            raise

    def reload(self, **settings):
        """Returns, with the old workers' ids, once only new workers accept."""
        old = self.workers()
        mark = len(self.log())
        self.configure(**settings)
        self.signal(signal.SIGHUP)
        self._wait_workers(mark)
        for pid in old:
            leaving = re.compile(rf" {pid}#\d+: gracefully shutting down")
            wait_for(
                lambda pid=pid, leaving=leaving: not alive(pid) or leaving.search(self.log()),
                f"worker {pid} to stop accepting",
            )
        return old

    def stop(self, graceful=None):
        """A graceful stop lets requests and tasks finish, and reports sockets left open."""
        if self not in self.running:
            return
        graceful = self.graceful if graceful is None else graceful
        pids = self.workers()
        try:
            with suppress(FileNotFoundError, ProcessLookupError, ValueError):
                pids.append(self.pid)
                self.signal(signal.SIGQUIT if graceful else signal.SIGTERM)
            wait_for(lambda: not any(map(alive, pids)), f"nginx to stop; see {self.log_path}")
        finally:
            self._kill(pids)

    def kill(self):
        """Ends the master and its workers at once, as a lost host would."""
        self._kill([self.pid, *self.workers()])

    def kill_worker(self, pid=None):
        """Sends SIGKILL, and returns once the master has started another worker."""
        pid = pid or self.workers()[0]
        mark = len(self.log())
        self.expect(rf"process {pid} exited on signal 9|was locked by {pid}")
        os.kill(pid, signal.SIGKILL)
        self.wait_log("start worker process", mark)
        return pid

    def signal(self, number):
        os.kill(self.pid, number)

    @property
    def pid(self):
        return int((self.dir / "nginx.pid").read_text())

    def workers(self):
        """The ids of the living workers, oldest first, draining ones included."""
        return [pid for pid in _started_workers(self.log()) if alive(pid)]

    def log(self):
        return self.log_path.read_text(errors="replace")

    def wait_log(self, pattern, since=0):
        """Waits for a match after the first since characters of the log."""
        return wait_for(lambda: re.search(pattern, self.log()[since:]), f"{pattern!r} in the log")

    def expect(self, pattern):
        """Allows the alerts that match."""
        self._expected.append(pattern)

    def check_log(self):
        """Fails on any alert, crash or sanitizer report since the last check."""
        log = self.log()
        start, self._checked = self._checked, log.rfind("\n") + 1
        lines = log[start : self._checked].splitlines()
        for number, line in enumerate(lines):
            if ALERT.search(line) and not any(re.search(p, line) for p in self._expected):
                excerpt = "\n".join(lines[max(number - 5, 0) : number + 60])
                raise AssertionError(f"{self.log_path}: {line}\n\n{excerpt}")

    def _wait_workers(self, mark):
        def started():
            log = self.log()[mark:]
            failed = "[emerg]" in log or self._process.poll() not in (None, 0)
            assert not failed, f"nginx did not take its configuration:\n{log}"
            return len(_started_workers(log)) >= self._settings["workers"]

        wait_for(started, "nginx's workers")

    def _kill(self, pids):
        for pid in filter(alive, pids):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        wait_for(lambda: not any(map(alive, pids)), "killed processes to end")
        self._process.wait(TIMEOUT)
        self.running.remove(self)


def _started_workers(log):
    return [int(pid) for pid in re.findall(r"start worker process (\d+)\n", log)]
