"""Ordinary HTTP APIs: methods, placeholders, schemas, and refusals that a caller can act on."""

import base64
import json
from urllib.parse import parse_qsl, unquote

import pytest

from harness import Raw, Reply, free_port
from harness.skills import answer, cause, params, rpc, send, skills, state, status_item

KEY = "sk-service-secret"
METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
ODD = "é 🙂?#&=+%2F;:@\\\"'<{x}>"


def data(value):
    return [{"data": value}]


@pytest.fixture(scope="module")
def shared(module_lab):
    mock = module_lab.mock(Reply("ok"))
    url = mock.url
    blocks = {m: f'"{url}/orders/{{id}}"; method {m.lower()}' for m in METHODS}
    blocks |= {f"local{m}": f'"/shop/{{id}}"; method {m}; body data' for m in METHODS}
    server = skills(
        **blocks,
        root=f"{url}; method GET",
        twice=f'"{url}/{{a}}/{{b-1}}.{{größe}}/{{a}}?q={{q}}&a={{a}}"; method GET',
        fixed=f'"{url}/find?user_id=7&filter[own]=1&m%61x=5&all"; method GET',
        braces=f"'{url}/find?where={{\"a\":{{}}}}'; body text",
        put_text=f"{url}/note; method PUT; body text",
        unshown=f'"{url}/orders/{{id}}"',
        schema=f"{url}/refunds; schema '{{}}'; key {KEY}",
        secrets=f"http://bob:pa%40ss-word@{mock.address}/?api_key=0123456789abcdef; method POST",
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
    """Gives the request that the service gets for some data, or for its JSON as text."""
    ng, mock = agent

    def run(skill, value):
        assert answer(send(ng, skill, value if isinstance(value, str) else data(value))) == "ok"
        return mock.requests[-1]

    return run


@pytest.mark.parametrize("target", ["", "local"])
@pytest.mark.parametrize("method", METHODS)
def test_each_method(sent, target, method):
    request = sent(target + method, {"id": 7, "note": "a b"})
    assert request.method == method
    if method in ("GET", "DELETE"):
        assert (request.target, request.body) == ("/orders/7?note=a%20b", b"")
        assert not {"Content-Type", "Content-Length"} & set(request.headers)
    else:
        assert (request.target, request.json) == ("/orders/7", {"id": 7, "note": "a b"})
        assert request.headers["Content-Type"] == "application/json"


def test_a_method_leaves_the_kind_of_body_alone(sent):
    request = sent("put_text", "hello")
    assert (request.method, request.body) == ("PUT", b"hello")


@pytest.mark.parametrize("skill", ["GET", "localGET"])
@pytest.mark.parametrize("value", [ODD, "...", ".a", "%2e%2e", "{id}"])
def test_a_member_stays_one_segment(sent, skill, value):
    request = sent(skill, {"id": value})
    assert [unquote(part) for part in request.target.split("/")] == ["", "orders", value]
    assert request.query == ""


def test_a_rewrite_cannot_turn_a_member_into_parameters(sent):
    assert parse_qsl(sent("rewritten", {"id": "1&admin=1+2"}).query) == [("id", "1&admin=1+2")]


def test_numbers_and_booleans_are_written_as_they_were_sent(sent):
    for text in ("0", "-1.50", "12345678901234567890123", "true", "false"):
        assert sent("GET", f'{{"id": {text}, "n": {text}}}').target == f"/orders/{text}?n={text}"
    assert sent("GET", '{"id": 1e+3}').target == "/orders/1e%2B3"


def test_placeholders_may_repeat_share_a_segment_and_stand_in_the_query(sent):
    request = sent("twice", {"a": "x", "b-1": 2, "größe": "png", "q": "a&b=c", "more": 1})
    assert request.target == "/x/2.png/x?q=a%26b%3Dc&a=x&more=1"


def test_other_braces_stay_in_a_query(sent):
    assert sent("braces", "hi").query == 'where={"a":{}}'


def test_the_query(sent):
    assert sent("root", {}).target == "/"
    value = {ODD: ODD + "/\r\n", "e": "", "null": None, "none": [], "tag": ["a", None, 2, [3]]}
    request = sent("root", value | {"where": {"a": [1, "é"]}})
    assert parse_qsl(request.query, keep_blank_values=True) == [
        (ODD, ODD + "/\r\n"),
        ("e", ""),
        ("tag", "a"),
        ("tag", "2"),
        ("tag", "[3]"),
        ("where", '{"a":[1,"é"]}'),
    ]


def test_data_never_overrides_a_fixed_parameter(sent):
    names = ["user_id", "USER_ID", "user.id", " user_id", "user_id[]", "user_id\0", "filter"]
    value = dict.fromkeys([*names, "filter[own]", "max", "all"], 0)
    request = sent("fixed", value | {"user_id2": 1, "filter[new]": 2})
    assert request.query == "user_id=7&filter[own]=1&m%61x=5&all&user_id2=1&filter%5Bnew%5D=2"


@pytest.mark.parametrize(
    ("skill", "value", "why"),
    [
        ("GET", {}, '"id" must be given'),
        ("PUT", {"ID": 1}, '"id" must be given'),
        ("GET", {"id": None}, "must be given"),
        ("GET", {"id": ""}, "must not be empty"),
        ("GET", {"id": "."}, '"." or ".."'),
        ("localDELETE", {"id": ".."}, '"." or ".."'),
        ("GET", {"id": "..\\admin"}, '"." or ".."'),
        ("GET", {"id": "..;"}, '"." or ".."'),
        ("GET", {"id": "a/b"}, "slash"),
        ("localGET", {"id": "a\r\nX: 1"}, "control character"),
        ("GET", {"id": [1]}, "a string, a number or a boolean"),
        ("GET", {"id": {}}, "a string, a number or a boolean"),
        ("twice", {"a": 1, "b-1": 1, "q": 1}, '"größe" must be given'),
        ("twice", {"a": 1, "b-1": 1, "größe": 1}, '"q" must be given'),
        ("root", {str(n): [] for n in range(10_000)}, "must fit in a URL"),
        ("root", [1], "must be an object"),
        ("root", {"q": "é" * 3000}, "must fit in a URL"),
        ("root", {"q": {"a": "x" * 20_000}}, "must fit in a URL"),
    ],
)
def test_data_that_makes_no_url_is_refused(agent, skill, value, why):
    ng, mock = agent
    error = rpc(ng, "SendMessage", params(skill, data(value))).error
    assert error["code"] == -32602 and why in error["message"]
    assert mock.requests == []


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


@pytest.mark.parametrize("skill", ["GET", "localPATCH", "schema"])
@pytest.mark.parametrize("status", [400, 404, 409, 422, 429])
def test_a_4xx_reaches_the_caller(agent, skill, status):
    ng, mock = agent
    mock.queue(Reply('{"detail":\n"no such order"}\n', status))
    why = cause(send(ng, skill, data({"id": 1})))
    assert why == f'The service answered HTTP {status}: {{"detail": "no such order"}}'


@pytest.mark.parametrize(
    ("skill", "status", "body"),
    [
        ("GET", 401, "x"),
        ("GET", 403, "x"),
        ("GET", 500, "x"),
        ("unshown", 422, "x"),
        ("GET", 404, ""),
    ],
)
def test_other_errors_stay_a_number(agent, skill, status, body):
    ng, mock = agent
    mock.queue(Reply(body, status))
    assert cause(send(ng, skill, data({"id": 1}))) == f"The service answered HTTP {status}"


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
    body = f"Basic {basic}, pa@ss-word, /?api_key=0123456789abcdef, 0123456789abcdef"
    assert quoted("secrets", body) == "Basic [key], [key], /?[key], [key]"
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
