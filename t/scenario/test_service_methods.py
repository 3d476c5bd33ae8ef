"""Ordinary HTTP APIs: escaping, repeats, secrets and mistakes. t/service.t has the plain cases."""

import base64
import json
from urllib.parse import parse_qsl, unquote

import pytest

from harness import Raw, Reply, free_port
from harness.skills import answer, cause, send, skills, state, status_item

KEY = "sk-service-secret"
ODD = "é 🙂?#&=+%2F;:@\\\"'<{x}>"


def data(value):
    return [{"data": value}]


@pytest.fixture(scope="module")
def shared(module_lab):
    mock = module_lab.mock(Reply("ok"))
    url = mock.url
    server = skills(
        url=f'"{url}/orders/{{größe}}"; method GET',
        local='"/shop/{größe}"; method GET',
        root=f"{url}; method GET",
        PUT=f'"{url}/orders/{{id}}"; method PUT',
        schema=f"{url}/refunds; schema '{{}}'; key {KEY}",
        secrets=f"http://bob:pa%40ss-word@{mock.address}/?api_key=0123456789abcdef&pin=42; method POST",
        rewritten='"/old/{id}"; method GET',
        file='"/files/{id}"; method GET',
        unlink='"/files/{id}"; method DELETE',
    )
    server += f"""
        location /shop/ {{ internal; proxy_pass {url}/orders/; }}
        location /old/ {{ internal; rewrite ^/old/(.*) /find?id=$1 break; proxy_pass {url}; }}
        location /files/ {{ internal; alias {module_lab.dir}/; default_type text/plain; }}
    """
    module_lab.file("note", "kept")
    return module_lab.nginx(server), mock


@pytest.fixture
def agent(shared):
    shared[1].reset()
    return shared


@pytest.fixture
def sent(agent):
    """Gives the request that the service gets for some data."""
    ng, mock = agent

    def run(skill, value):
        assert answer(send(ng, skill, data(value))) == "ok"
        return mock.requests[-1]

    return run


def test_a_get_has_no_body_and_a_path_even_if_the_url_has_none(sent):
    request = sent("root", {"a": 1})
    assert request.target == "/?a=1" and "Content-Length" not in request.headers


@pytest.mark.parametrize("skill", ["url", "local"])
@pytest.mark.parametrize("value", [ODD, "...", ".a", "%2e%2e", "{id}"])
def test_a_member_stays_one_segment(sent, skill, value):
    request = sent(skill, {"größe": value})
    assert [unquote(part) for part in request.target.split("/")] == ["", "orders", value]
    assert request.query == ""


def test_a_rewrite_cannot_turn_a_member_into_parameters(sent):
    assert parse_qsl(sent("rewritten", {"id": "1&admin=1+2"}).query) == [("id", "1&admin=1+2")]


@pytest.mark.parametrize("value", ["7?admin=1", "%2e%2e", "..%2Fadmin", "a b", "a#b", "a&b=c"])
def test_a_location_cannot_undo_the_escaping(lab, value):
    mock = lab.mock(Reply("ok"))
    url = mock.url
    locations = {
        "capture": f"proxy_pass {url}/capture/$id;",
        "uri": f"proxy_pass {url}$uri;",
        "query": f"proxy_pass {url}/find?id=$id;",
        "named": f"rewrite ^ /find?id=$id break; proxy_pass {url};",
        "whole": f"proxy_pass {url}/v1$request_uri;",
        "host": f"set $to {url}; rewrite ^/host(.*) /v1$1 break; proxy_pass $to;",
    }
    server = skills(**{name: f'"/{name}/{{id}}"; method GET' for name in locations})
    for name, lines in locations.items():
        server += f'location ~ "^/{name}/(?<id>.*)" {{ {lines} }}'
    ng = lab.nginx(server)

    for name in locations:
        assert answer(send(ng, name, data({"id": "é@7", "n": 1}))) == "ok"
        if name == "named" and value[1] not in " #&":
            continue
        mock.reset()
        task = send(ng, name, data({"id": value}))
        if name in ("whole", "host") or ("&" in value and name in ("capture", "uri")):
            assert answer(task) == "ok"
            assert (unquote(mock.requests[0].path.split("/")[-1]), mock.requests[0].query) == (
                value,
                "",
            )
        else:
            assert "unescaped" in cause(task) and mock.requests == []


def test_a_file_can_be_read_but_does_not_seem_deleted(agent):
    ng, _ = agent
    assert answer(send(ng, "file", data({"id": "note"}))) == "kept"
    assert "HTTP 405" in cause(send(ng, "unlink", data({"id": "note"})))


def test_each_turn_has_an_idempotency_key_of_its_own(agent):
    ng, mock = agent
    mock.queue(Reply(status_item("input_required"), type="application/a2a+json"))
    task = send(ng, "PUT", data({"id": 1}), headers={"Idempotency-Key": "the-clients"})
    assert state(send(ng, "PUT", data({"id": 2}), taskId=task["id"])) == "completed"
    send(ng, "PUT", data({"id": 1}))
    keys = {request.headers["Idempotency-Key"] for request in mock.requests}
    assert len(keys) == 3 and "the-clients" not in keys


def test_the_body_is_cleaned_and_cut_to_500_bytes(agent):
    ng, mock = agent

    def quoted(skill, body):
        mock.queue(Reply(body, 400))
        return cause(send(ng, skill, data({}))).removeprefix("The service answered HTTP 400: ")

    assert quoted("schema", "x" * 100_000) == "x" * 500
    assert quoted("schema", "x" + "é" * 400) == "x" + "é" * 249
    assert quoted("schema", b"a\0\x1b[1m\xffb") == "a  [1m?b"
    assert quoted("schema", "." * 490 + KEY) == "." * 490 + "[key]"

    basic = base64.b64encode(b"bob:pa@ss-word").decode()
    body = f"Basic {basic}, pa@ss-word, /?api_key=0123456789abcdef&pin=42, 0123456789abcdef"
    assert quoted("secrets", body) == "Basic [key], [key], /?[key]&[key], [key]"
    assert "ss-word" not in ng.log() and "0123456789abcdef" not in ng.log()


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
def test_a_request_that_arrived_is_not_sent_again(lab, method):
    """By itself nginx repeats a PUT or a DELETE, at the next server or on a new connection."""
    mock = lab.mock(Reply("ok"))
    server = skills(
        url=f"{mock.url}; method {method}; body data",
        pool=f"/pool; method {method}; body data",
        spare=f"/spare; method {method}; body data",
        get="/pool; method GET",
    )
    server += """
        location /pool { proxy_pass http://pool; proxy_next_upstream error http_503; }
        location /spare { proxy_pass http://spare; }
    """
    twice = f"server {mock.address} max_fails=0;" * 2
    spare = f"server 127.0.0.1:{free_port()}; server {mock.address} backup;"
    ng = lab.nginx(server, f"upstream pool {{ {twice} }} upstream spare {{ {spare} }}")

    assert answer(send(ng, "url", data({}))) == "ok"
    for skill, reply in (("url", Raw()), ("pool", Raw()), ("pool", Reply(status=503))):
        mock.reset()
        mock.queue(reply)
        assert state(send(ng, skill, data({}))) == "failed"
        assert [request.method for request in mock.requests] == [method]

    # A GET is repeated, as is what never arrived.
    mock.queue(Raw())
    assert answer(send(ng, "get", data({}))) == answer(send(ng, "spare", data({}))) == "ok"


def test_a_schema_is_read_as_people_save_it(lab):
    schema = {"type": "object", "properties": {"größe": {"maximum": 1.5}}}
    text = json.dumps(schema, indent=2, ensure_ascii=False)
    path = lab.file("order.json", "\ufeff" + text.replace("\n", "\r\n") + "\r\n")
    mock = lab.mock(Reply("ok"))
    ng = lab.nginx(skills(a=f"{mock.url}; schema file:{path}", b=f"{mock.url}; schema '{text}'"))
    for skill in "ab":
        # The service validates, and gets the data that the schema describes.
        assert answer(send(ng, skill, data({"größe": 9}))) == "ok"
        assert mock.requests[-1].json == {"größe": 9}


URL = "http://127.0.0.1:1"


@pytest.mark.parametrize(
    ("block", "why"),
    [
        (f"{URL}/orders/{{id}}", "put quotes around"),
        (f'{URL}; schema {{"type": "object"}}', "put quotes around"),
        ('"http://{host}/orders"', "cannot be in the host"),
        ('"http://127.0.0.1:{port}"', "cannot be in the host"),
        ('"http://localhost{path}"', "cannot be in the host"),
        ('"{url}"', "cannot be in the host"),
        (f'"{URL}/${{id}}"', "cannot hold variables"),
        (f'"{URL}/{{id"', "no part of a placeholder"),
        (f'"{URL}/{{}}"', "no part of a placeholder"),
        (f'"{URL}/{{{{id}}}}"', "no part of a placeholder"),
        ('"/orders/{id:int}"', "no part of a placeholder"),
        (f'"{URL}/?role=user&{{name}}=1"', "for a parameter's name"),
        (f'"{URL}/{{id}}"; body text', 'needs "body data", as a placeholder'),
        (f"{URL}; method GET; body task", 'needs "body data", as its method'),
        (f"{URL}; method HEAD", "use GET, POST, PUT, PATCH or DELETE"),
        (f"{URL}; schema order.json", 'write "file:"'),
        (f"{URL}; schema '[]'", "must be a JSON object"),
        (f"{URL}; schema file:none.json", "cannot read"),
        (f"{URL}; poll every=0", "invalid time"),
        (f"{URL}; poll every=1s every=2s", "repeated"),
        (f"{URL}; poll 5s", "expected every="),
        (f"{URL}; poll off every=1s", '"off" alone'),
        (f"{URL}; poll status=job.state", "not a JSON Pointer"),
        (f"{URL}; poll working=", "has no words"),
    ],
)
def test_a_mistake_is_named(lab, block, why):
    assert why in lab.config_error(skills(s=block))


def test_a_broken_schema_is_reported_with_its_place(lab):
    path = lab.file("order.json", '{\n  "type": "object",\n}')
    ng = lab.nginx(skills(s=f"{URL};\nschema file:{path};\nbody data"), start=False)
    lines = (ng.dir / "nginx.conf").read_text().splitlines()
    number = 1 + next(n for n, line in enumerate(lines) if line.startswith("schema"))
    passed, output = ng.test_config()
    assert not passed and "order.json" in output and "line 3" in output
    assert f"nginx.conf:{number}\n" in output
