"""A proxy before a real server, which records its requests and can break its connections."""

import socket
import threading
from contextlib import contextmanager, suppress

from harness import TIMEOUT, Request, free_port


class Tap:
    """Each of .requests has the bytes of the server's answer so far in .reply."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.requests = []
        self._listener = None
        self._sockets = set()
        self._open = threading.Event()
        self._open.set()

    def start(self, server_port):
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._acceptor = _thread(self._accept, self._listener)

    def stop(self):
        """From now on connections are refused."""
        if self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
            self._acceptor.join()
            self._listener.close()
            self._listener = None
        self.cut()

    def cut(self):
        for sock in list(self._sockets):
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def broken(self):
        """Cuts the connections, and keeps new requests waiting."""
        self._open.clear()
        self.cut()
        try:
            yield
        finally:
            self._open.set()

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                self._sockets.add(client)
                _thread(self._forward, client)

    def _forward(self, client):
        requests = []
        with suppress(OSError), client, client.makefile("rb") as reader:
            with socket.create_connection(("127.0.0.1", self._server_port)) as server:
                for sock in client, server:
                    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                back = _thread(_return, server, client, requests)
                with suppress(OSError):
                    for line in reader:
                        request = Request(line, reader, client)
                        request.reply = b""
                        self._open.wait(TIMEOUT)
                        requests.append(request)
                        self.requests.append(request)
                        head = "".join(f"{k}: {v}\r\n" for k, v in request.headers.items())
                        server.sendall(line + head.encode("latin-1") + b"\r\n" + request.body)
                server.shutdown(socket.SHUT_RDWR)
                back.join()
        self._sockets.discard(client)


def _return(server, client, requests):
    with suppress(OSError):
        while data := server.recv(65536):
            requests[-1].reply += data
            client.sendall(data)
    with suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)


def _thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
