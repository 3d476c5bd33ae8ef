"""A real FastAPI service as skills, by its URL and through a location."""

import json
import sys
from pathlib import Path

import pytest

from harness import TIMEOUT, Client, free_port, wait_for
from harness.skills import answer, cause, parts, send, skills, state
from harness.util import accepts, spawn
from test_conf_examples import curl, run  # noqa: F401

KEY = "shop-secret"


@pytest.fixture(scope="module")
def shop(module_lab):
    port = free_port()
    command = [sys.executable, Path(__file__).with_name("shop.py"), port]
    process = spawn(command, module_lab.dir / "shop.log", {"OTEL_SDK_DISABLED": "true"})
    try:
        wait_for(lambda: accepts(port), "the FastAPI service")
        yield Client(port)
    finally:
        process.kill()
        process.wait(TIMEOUT)


@pytest.fixture(scope="module", params=["url", "local"])
def call(request, module_lab, shop):
    base = shop.url if request.param == "url" else "/shop"
    routes = {
        "create": "POST /orders",
        "find": "GET /orders?limit=2",
        "get": "GET /orders/{id}",
        "replace": "PUT /orders/{id}",
        "change": "PATCH /orders/{id}",
        "delete": "DELETE /orders/{id}",
        "item": "GET /items/{name}",
        "export": "POST /exports",
    }
    blocks = {
        id: f'"{base}{path}"; method {method}; body data; key {KEY}; poll every=5ms'
        for id, (method, path) in ((id, route.split()) for id, route in routes.items())
    }
    server = skills(**blocks, stranger=f"{base}/orders; method GET; key other-secret")
    ng = module_lab.nginx(server + f"location /shop/ {{ internal; proxy_pass {shop.url}/; }}")
    return lambda skill, **data: send(ng, skill, [{"data": data}])


def result(task):
    assert state(task) == "completed", task["status"]
    return parts(task)[0]["data"] if parts(task) else None


@pytest.fixture
def item(request):
    """One that no other test orders."""
    return request.node.name


def test_an_orders_life(call, item):
    id = result(call("create", item=item, quantity=1))["id"]
    assert result(call("get", id=id)) == {"item": item, "quantity": 1}
    assert result(call("change", id=id, quantity=2)) == {"item": item, "quantity": 2}
    assert result(call("replace", id=id, item="é", quantity=3)) == {"item": "é", "quantity": 3}
    assert result(call("delete", id=id)) is None
    assert cause(call("get", id=id)).endswith(f'404: {{"detail":"There is no order {id}"}}')


def test_the_query_is_read_as_it_was_meant(call, item):
    ids = [result(call("create", item=item + end, quantity=1))["id"] for end in "aabc"]
    found = call("find", item=[item + "a", item + "b"], reverse=True, limit=100)
    assert result(found) == [ids[2], ids[1]]

    odd = {"name": "é 🙂?#&=+%2F;", "note": "a+b c&d=/\n"}
    assert result(call("item", **odd)) == odd


def test_a_caller_can_correct_itself(call, item):
    heading, _, body = cause(call("create", item=item, quantity=0)).partition(": ")
    (error,) = json.loads(body)["detail"]
    assert heading == "The service answered HTTP 422"
    assert (error["loc"], error["type"]) == (["body", "quantity"], "greater_than")
    assert '"loc":["path","id"]' in cause(call("get", id="seven"))
    assert cause(call("stranger")) == "The service answered HTTP 401"


def test_a_background_job(call, item):
    id = result(call("create", item=item, quantity=4))["id"]
    assert answer(call("export", item=item)) == f"{id},4\n"
    assert "Nobody ordered that" in cause(call("export", item="nothing"))


def test_api_shop(lab, run, shop):  # noqa: F811
    files = {"keys/shop.key": lab.file("shop.key", KEY + "\n")}
    ng = run("api-shop", {"127.0.0.1:9000": f"127.0.0.1:{shop.port}"}, files)

    def call(skill, **data):
        return send(ng, skill, [{"data": data}], key="app-secret")

    id = result(curl(ng, "api-shop")["task"])["id"]
    assert "greater than 0" in cause(call("place-order", item="tea", quantity=0))
    assert result(call("find-orders", item=["tea", "coffee"])) == [id]
    assert result(call("change-order", id=id, quantity=3))["quantity"] == 3
    assert result(call("get-order", id=id)) == {"item": "tea", "quantity": 3}
    assert answer(call("export", item="tea")) == f"{id},3\n"
