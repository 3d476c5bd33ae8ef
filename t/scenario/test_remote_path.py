"""A remote whose card names the URL of a proxy, and not the path that it serves."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from dialects import state
from harness import Gate, Reply
from test_remote_card import Remote, card, failure, front, interface, send

PUBLIC = "https://agents.example/a2a"
NO_TASK = {"jsonrpc": "2.0", "id": 1, "error": {"code": -32001, "message": "Task not found"}}


def serving(lab, named, served, **options):
    remote = Remote(lab, card(interface(named)))

    def answer(request):
        if request.method == "POST" and request.path != served:
            return Reply({"detail": "Not Found"}, 404)
        if b"GetTask" in request.body:
            return Reply(NO_TASK, **options)
        return remote.answer(request)

    remote.mock.on("/", answer)
    return remote


def asked(remote, method):
    return [each.path for each in remote.seen("POST") if each.json["method"] == method]


# TARGET's path, the card's URL, the paths that are asked for a task, and the one that is served.
@pytest.mark.parametrize(
    "target, named, probed, served",
    [
        ("", PUBLIC, ["/a2a", "/"], "/"),
        ("", PUBLIC, ["/a2a"], "/a2a"),
        ("", "http://localhost:8080/a2a/rpc", ["/a2a/rpc", "/rpc"], "/rpc"),
        ("", "http://nginx/a2a/skills/remote/", ["/a2a/skills/remote/", "/"], "/"),
        ("/team", "https://agents.example/shop/", ["/team/shop/", "/team/"], "/team/"),
        ("", "https://agents.example/", [], "/"),
        ("", "http://localhost/a2about", [], "/a2about"),
    ],
)
def test_the_served_path_is_found(lab, target, named, probed, served):
    remote = serving(lab, named, served)
    nginx = front(lab, remote.url + target)
    assert [state(send(nginx)), state(send(nginx))] == ["COMPLETED"] * 2
    assert (asked(remote, "GetTask"), asked(remote, "SendMessage")) == (probed, [served] * 2)


def test_a_second_path_that_is_no_agent_is_not_used(lab):
    remote = Remote(lab, card(interface(PUBLIC)))
    remote.mock.on("/", lambda r: remote.answer(r) if r.method == "GET" else Reply("<html>"))
    remote.mock.on("/a2a", Reply("", 404))
    assert "HTTP 404" in failure(send(front(lab, remote.url)))
    assert asked(remote, "SendMessage") == ["/a2a"] and "/" in asked(remote, "GetTask")


def test_a_send_waits_until_the_path_is_found(lab):
    gate = Gate()
    nginx = front(lab, serving(lab, PUBLIC, "/", hold=gate).url)
    gate.wait_reached()
    with ThreadPoolExecutor() as pool:
        task = pool.submit(send, nginx)
        nginx.get("/api/a2a/status")
        gate.open()
        assert state(task.result()) == "COMPLETED"
