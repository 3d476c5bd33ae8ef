"""A real redis-server on loopback."""

import os
import signal
import socket

from .util import TIMEOUT, accepts, free_port, spawn, to_bytes, wait_for

REDIS_SERVER = os.environ.get("TEST_REDIS_BINARY", "redis-server")


class RedisError(Exception):
    pass


class Redis:
    """With authority=, .url is a TLS port; call() always uses the plain one."""

    def __init__(self, directory, *arguments, password=None, authority=None, config=""):
        self.dir = directory
        self.password = password
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.process = None
        self._store_options = ""
        self._arguments = arguments

        # A file, because Sentinel must have one to rewrite.
        lines = [f"port {self.port}", "bind 127.0.0.1", 'save ""', f'dir "{directory}"']
        if password:
            lines.append(f'requirepass "{password}"')
            self._store_options += f' "password={password}"'
        if authority:
            certificate, key = authority.issue()
            self.tls_port = free_port()
            self.url = f"rediss://localhost:{self.tls_port}"
            self._store_options += f" ca={authority.path}"
            lines += [
                f"tls-port {self.tls_port}",
                f'tls-cert-file "{certificate}"',
                f'tls-key-file "{key}"',
                f'tls-ca-cert-file "{authority.path}"',
                "tls-auth-clients no",
            ]
        (directory / "redis.conf").write_text("\n".join([*lines, config, ""]))

    def directive(self, options=""):
        return f"a2a_store {self.url}{self._store_options} {options};"

    def start(self):
        command = [REDIS_SERVER, self.dir / "redis.conf", *self._arguments]
        self.process = spawn(command, self.dir / "redis.log")
        wait_for(lambda: self.process.poll() is not None or accepts(self.port), "Redis to start")
        assert self.process.poll() is None, self.log()

    def stop(self):
        """As a crash would: only what SAVE or an append-only file wrote is kept."""
        if self.process:
            self.process.kill()
            self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def thaw(self):
        if self.process:
            self.process.send_signal(signal.SIGCONT)

    def log(self):
        return (self.dir / "redis.log").read_text()

    def call(self, *command, db=0):
        """Runs one command.  Strings come back as text, with odd bytes as surrogates."""
        commands = [("AUTH", self.password)] if self.password else []
        if db:
            commands.append(("SELECT", db))
        with socket.create_connection(("127.0.0.1", self.port), TIMEOUT) as sock:
            with sock.makefile("rb") as reader:
                for words in [*commands, command]:
                    sock.sendall(_encode(words))
                    reply = _read(reader)
                return reply


def _encode(words):
    words = [w.encode(errors="surrogateescape") if isinstance(w, str) else w for w in words]
    return b"*%d\r\n" % len(words) + b"".join(
        b"$%d\r\n%s\r\n" % (len(word), word) for word in map(to_bytes, words)
    )


def _read(reader):
    kind, value = reader.read(1), reader.readline().decode().rstrip("\r\n")
    if kind == b"+":
        return value
    if kind == b":":
        return int(value)
    if kind in (b"$", b"*") and value == "-1":
        return None
    if kind == b"$":
        return reader.read(int(value) + 2)[:-2].decode(errors="surrogateescape")
    if kind == b"*":
        return [_read(reader) for _ in range(int(value))]
    raise RedisError(value or "connection closed")
