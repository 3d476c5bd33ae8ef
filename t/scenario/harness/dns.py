"""A name server on loopback, for nginx's resolver directive."""

import ipaddress
import socket
import struct
import threading


class Dns:
    """Answers from .names: a list of addresses, or None for silence.  Others do not exist."""

    def __init__(self, names=None):
        self.names = names or {}
        self.asked = []
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self._address = self._socket.getsockname()
        self.directive = f"resolver 127.0.0.1:{self._address[1]} valid=1s;"
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self):
        while True:
            query, peer = self._socket.recvfrom(512)
            if not query:
                return
            labels, at = [], 12
            while size := query[at]:
                labels.append(query[at + 1 : at + 1 + size].decode())
                at += 1 + size
            name = ".".join(labels)
            self.asked.append(name)
            if self.names.get(name, ()) is not None:
                self._socket.sendto(self._answer(query[: at + 5], name), peer)

    def _answer(self, query, name):
        (kind,) = struct.unpack("!H", query[-4:-2])
        packed = [ipaddress.ip_address(text).packed for text in self.names.get(name, ())]
        records = [
            struct.pack("!HHHIH", 0xC00C, kind, 1, 1, len(address)) + address
            for address in packed
            if len(address) == (4 if kind == 1 else 16)
        ]
        flags = 0x8180 if name in self.names else 0x8183
        head = query[:2] + struct.pack("!5H", flags, 1, len(records), 0, 0)
        return head + query[12:] + b"".join(records)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.sendto(b"", self._address)
        self._thread.join()
        self._socket.close()
