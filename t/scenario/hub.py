"""A mock OmniConductor hub.  No real one is public; this follows what its client expects."""

import threading
from itertools import count
from urllib.parse import parse_qs

from harness import Gate, Reply, sse


class Hub:
    def __init__(self, lab):
        self.runners = []
        self.events = []
        self._ids = count(1)
        self._lock = threading.Lock()
        self._more = Gate()
        self.mock = lab.mock(Reply({"error": "no such route"}, 404))
        self.mock.on("/v1/runners", lambda _: Reply(self.runners))
        self.mock.on("/v1/events", self._subscribe)
        self.mock.on("/v1/tasks/", Reply({}))
        self.on_delegation(self.accept)

    def on_delegation(self, handler):
        self.mock.on("/v1/tasks", handler)

    def accept(self, _):
        return Reply({"id": f"t_{next(self._ids)}"}, 201)

    def emit(self, type, task_id, **payload):
        with self._lock:
            self.events.append(
                {
                    "id": str(len(self.events) + 1),
                    "type": type,
                    "payload": {"task_id": task_id, **payload},
                }
            )
            self._wake()

    def emit_raw(self, text):
        with self._lock:
            self.events.append(text)
            self._wake()

    def requests(self, path):
        return [request for request in self.mock.requests if request.path == path]

    def subscriptions(self):
        return [request for request in self.requests("/v1/events") if not request.closed.is_set()]

    def _wake(self):
        gate, self._more = self._more, Gate()
        gate.open()

    def cursor(self, request):
        return int(parse_qs(request.query)["last_event_id"][0])

    def _subscribe(self, request):
        return Reply(type="text/event-stream", chunks=self._frames(self.cursor(request)))

    def _frames(self, sent):
        while True:
            with self._lock:
                events, gate = self.events[sent:], self._more
            sent += len(events)
            for event in events:
                yield event if isinstance(event, str) else sse(event, event["type"], event["id"])
            yield gate
