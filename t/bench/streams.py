"""The rows about streams, with a paced mock and a client that checks every byte."""

import http.client
import io
import json
import multiprocessing
import select
import socket
import threading
import time
from contextlib import closing
from functools import cache, partial
from types import SimpleNamespace

from harness import TIMEOUT, Request, chat_chunk, chat_sse
from load import cpu, interleave, memory
from report import PLAIN_NGINX, Row
from rig import chat_request, omniroute_request, processes, standard_request

CHUNKS_A_SECOND = 20
HEARTBEAT = 3


def token(number):
    return f"<{number}> "


def framed(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


class Completion:
    """A provider's stream, in answer to the request's body."""

    def __init__(self, _):
        self.start = chat_chunk(token(0))
        self.end = b"".join(chat_sse().chunks)

    @staticmethod
    @cache
    def chunk(number):
        return chat_chunk(token(number))


class PacedMock:
    """Streams when told to, from a process of its own.  Any GET is answered with the card."""

    def __init__(self, answer=Completion, card=b""):
        self._answer, self._card = answer, card
        with socket.create_server(("127.0.0.1", 0), backlog=4096) as self._listener:
            self.port = self._listener.getsockname()[1]
            self._streams = []
            self._orders, orders = multiprocessing.Pipe()
            context = multiprocessing.get_context("fork")
            self._process = context.Process(target=self._obey, args=(orders,), daemon=True)
            self._process.start()

    def order(self, name, *arguments):
        self._orders.send((name, arguments))

    def close(self):
        self._process.kill()
        self._process.join()

    def _obey(self, orders):
        threading.Thread(target=self._accept, daemon=True).start()
        while True:
            name, arguments = orders.recv()
            getattr(self, f"_{name}")(*arguments)

    def _accept(self):
        head = b"HTTP/1.1 200 OK\r\nContent-Type: %s\r\n"
        head += b"Transfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
        while True:
            sock, _ = self._listener.accept()
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with sock.makefile("rb") as reader:
                request = Request(reader.readline(), reader, sock)
            if request.method == "GET":
                with sock:
                    sock.sendall(head % b"application/json" + framed(self._card) + framed(b""))
                continue
            answer = self._answer(request.body)
            self._streams.append((sock, answer))
            sock.sendall(head % b"text/event-stream" + framed(answer.start))

    def _pace(self, count):
        """Sends count more tokens on each stream, spread evenly over time."""
        step = 1 / CHUNKS_A_SECOND / len(self._streams)
        due = time.monotonic()
        for number in range(1, count + 1):
            for sock, answer in self._streams:
                due += step
                if (early := due - time.monotonic()) > 0.001:
                    time.sleep(early)
                sock.sendall(framed(answer.chunk(number)))

    def _finish(self):
        streams, self._streams = self._streams, []
        for sock, answer in streams:
            with sock:
                sock.sendall(framed(answer.end) + framed(b""))


class Readers:
    """Many clients of one stream each."""

    def __init__(self, port, mock, request, count):
        self._mock = mock
        self._poll = select.epoll()
        self._clients = {}
        self.longest_silence = 0
        # In batches that fit nginx's listen queue.
        for opened in range(0, count, 250):
            batch = [self._open(port, request) for _ in range(min(250, count - opened))]
            self.read_until(token(0).encode(), batch)

    def _open(self, port, request):
        sock = socket.create_connection(("127.0.0.1", port), TIMEOUT)
        sock.sendall(request)
        self._poll.register(sock, select.EPOLLIN)
        client = SimpleNamespace(sock=sock, data=bytearray(), heard=time.monotonic())
        self._clients[sock.fileno()] = client
        return sock.fileno()

    def _read(self):
        for descriptor, _ in self._poll.poll(0.1):
            client = self._clients[descriptor]
            data = client.sock.recv(65536)
            assert data, f"a stream was closed early: {client.data[-500:]}"
            client.data += data
            now = time.monotonic()
            self.longest_silence = max(self.longest_silence, now - client.heard)
            client.heard = now
            yield descriptor, client.data[-len(data) - 16 :]

    def read_until(self, marker, descriptors=None, seconds=0):
        waiting = set(descriptors or self._clients)
        deadline = time.monotonic() + seconds + TIMEOUT
        while waiting:
            waiting -= {descriptor for descriptor, news in self._read() if marker in news}
            if time.monotonic() > deadline:
                data = self._clients[waiting.pop()].data
                raise SystemExit(f"a stream has no {marker}: {data[-500:]}")

    def receive(self, tokens):
        """Has the mock send so many tokens on each stream; returns how many that is in all."""
        self._mock.order("pace", tokens)
        self.read_until(token(tokens).encode(), seconds=tokens / CHUNKS_A_SECOND)
        return tokens * len(self._clients)

    def read_for(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            list(self._read())

    def finish(self, text_of, tokens):
        """Ends the streams, and checks that each has every token once and in order."""
        self._mock.order("finish")
        self.read_until(b"\r\n0\r\n\r\n")
        wanted = "".join(map(token, range(tokens + 1)))
        for client in self._clients.values():
            client.sock.close()
            source = SimpleNamespace(makefile=lambda _, data=client.data: io.BytesIO(data))
            reply = http.client.HTTPResponse(source)
            reply.begin()
            lines = reply.read().splitlines()
            text = text_of([json.loads(line[5:]) for line in lines if line.startswith(b"data: {")])
            assert text == wanted, text


def provider_text(frames):
    return "".join(c["delta"].get("content", "") for frame in frames for c in frame["choices"])


def standard_text(frames):
    events = [frame["result"] for frame in frames]
    assert events[-1]["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED", events[-1]
    updates = (event["artifactUpdate"] for event in events if "artifactUpdate" in event)
    return "".join(part["text"] for update in updates for part in update["artifact"]["parts"])


def omniroute_text(frames):
    assert frames[-1]["params"]["task"]["state"] == "completed", frames[-1]
    return "".join(frame["params"].get("chunk", {}).get("content", "") for frame in frames)


def chunk_cost(rig, mock, nginx, request, text_of):
    count, tokens = 500, CHUNKS_A_SECOND * rig.seconds
    pids = sum(processes(nginx), [])
    readers = Readers(nginx.port, mock, request, count)
    before = cpu(pids)
    chunks = readers.receive(tokens)
    cost = (cpu(pids) - before) / chunks
    readers.finish(text_of, tokens)
    return [cost]


def chunk(rig):
    """a streamed chunk, paced, on 500 streams, on both stores"""
    stream = standard_request("SendStreamingMessage")

    with closing(PacedMock()) as mock:
        in_memory, in_redis = (
            rig.agent(store, mock.port, connections=2048) for store in ("memory", "redis")
        )
        measure = partial(chunk_cost, rig, mock)
        (proxy,), (own,), (omniroute,), (both,) = interleave(
            rig.rounds,
            lambda: measure(in_memory, chat_request("/unbuffered/"), provider_text),
            lambda: measure(in_memory, stream, standard_text),
            lambda: measure(in_memory, omniroute_request("message/stream"), omniroute_text),
            lambda: measure(in_redis, stream, standard_text),
        )

    against = proxy, "Unbuffered `proxy_pass`"
    yield Row("Streamed chunk", own, *against, 1.45, section=PLAIN_NGINX)
    yield Row("Streamed chunk, OmniRoute's dialect", omniroute, *against, 1.45)
    yield Row("Streamed chunk: nginx plus Redis", both, *against, 4, section=PLAIN_NGINX)


def streams(rig):
    """10,000 open streams, each with a live upstream"""
    count = 10_000

    with closing(PacedMock()) as mock:
        # Two workers, so that neither needs more than 16,384 descriptors.
        nginx = rig.agent(mock_port=mock.port, workers=2, listen="reuseport", connections=16_000)
        before = memory(nginx.workers())
        readers = Readers(nginx.port, mock, standard_request("SendStreamingMessage"), count)
        readers.read_for(3 * HEARTBEAT)
        each = (memory(nginx.workers()) - before) / count / 1000
        silence = readers.longest_silence
        readers.finish(standard_text, 0)

    yield Row("10,000 open streams: memory for each", each, target=38, unit="kB")
    work = f"10,000 open streams: longest silence, {HEARTBEAT} s heartbeat"
    yield Row(work, silence, target=HEARTBEAT + 1, unit="s")
