"""A proxy before Redis that holds an operation back on its way there."""

import socket
import threading
from contextlib import suppress

from harness.util import TIMEOUT
from redis_rig import Proxy


class Valve(Proxy):
    """Once it has seen the text, lets nothing through to Redis until it is opened."""

    def __init__(self, redis, text, lose=False):
        self.shut, self.opened = threading.Event(), threading.Event()
        self.text, self._lose = text, lose
        super().__init__(redis)

    def _relay(self, client, *_):
        def downstream():
            with suppress(OSError):
                while data := upstream.recv(65536):
                    client.sendall(data)

        with socket.create_connection(("127.0.0.1", self._redis.port)) as upstream:
            threading.Thread(target=downstream, daemon=True).start()
            with suppress(OSError):
                while data := client.recv(65536):
                    first = self.text in data and not self.shut.is_set()
                    if first:
                        self.shut.set()
                    if self.shut.is_set():
                        self.opened.wait(TIMEOUT)
                    if not (first and self._lose):
                        upstream.sendall(data)
                upstream.shutdown(socket.SHUT_RDWR)
