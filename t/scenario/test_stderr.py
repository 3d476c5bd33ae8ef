"""Logs on a pipe that only its creator may open, as a container's standard error is."""

import grp
import json
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from harness import MODULE, NGINX, SANITIZED, TIMEOUT, Client, Reply, free_port, wait_for
from harness.nginx import ALERT, TEMPLATE
from harness.skills import send, skills

NOBODY = pwd.getpwnam("nobody")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")


@pytest.mark.parametrize("master", [pytest.param("root", marks=as_root), "unprivileged"])
def test_both_logs_outlast_a_reload_and_a_reopen(lab, master):
    client, lines = Client(free_port()), []

    def seen(text):
        return sum(text in line for line in lines)

    def check(round):
        task = send(client, "s")["id"]
        assert client.get(f"/missing-{round}").status == 404
        wait_for(lambda: seen(f'"taskId":"{task}"') and seen(f"missing-{round}"), lines)
        assert json.loads([line for line in lines if line[0] == "{"][round])["taskId"] == task

    # Neither pytest's directories nor the checkout need be open to other users.
    with tempfile.TemporaryDirectory() as name:
        prefix = Path(name)
        binary, module = shutil.copy(NGINX, prefix), MODULE and shutil.copy(MODULE, prefix)
        if SANITIZED:
            shutil.copy(Path(MODULE).with_name("preload.so"), prefix)
        conf = TEMPLATE.replace("error_log error.log", "error_log stderr").format(
            load_module=MODULE and f"load_module {module};",
            user=f"user nobody {grp.getgrgid(NOBODY.pw_gid).gr_name};" if master == "root" else "",
            daemon="off",
            workers=1,
            log_level="notice",
            connections=64,
            port=client.port,
            server=skills(s=lab.mock(Reply("done")).url) + "a2a_log stderr;",
            **dict.fromkeys(("main", "store", "http", "listen"), ""),
        )
        (prefix / "nginx.conf").write_text(conf)

        command = ["setpriv", "--pdeathsig", "TERM"]
        if os.geteuid() == 0:
            os.chown(prefix, NOBODY.pw_uid, NOBODY.pw_gid)
            if master != "root":
                command += [
                    f"--reuid={NOBODY.pw_uid}",
                    f"--regid={NOBODY.pw_gid}",
                    "--clear-groups",
                ]
        command += ["env", f"TEST_NGINX_LOAD_MODULES={module}"]
        command += [binary, "-p", f"{prefix}/", "-c", "nginx.conf", "-e", "stderr"]

        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as nginx:
            reader = threading.Thread(target=lambda: [lines.append(line) for line in nginx.stderr])
            reader.start()
            try:
                wait_for(lambda: seen("start worker process "), lines)
                check(0)
                nginx.send_signal(signal.SIGHUP)
                wait_for(lambda: seen("exited with code 0"), lines)
                check(1)
                nginx.send_signal(signal.SIGUSR1)
                wait_for(lambda: seen("reopening logs") >= 3, lines)
                check(2)
            finally:
                nginx.send_signal(signal.SIGQUIT)
                reader.join(TIMEOUT)

        assert nginx.returncode == 0 and not [line for line in lines if ALERT.search(line)]
        assert not (prefix / "stderr").exists()
