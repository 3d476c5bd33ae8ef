"""What guards a location also guards it against an open agent, and caches keep callers apart."""

import pytest

from harness import Gate, Reply, echo
from harness.skills import V1, answer, cause, rpc, send, start, state
from passwords import basic, one_user

REFUSED = "access rules do not admit this caller"


@pytest.fixture(scope="module")
def shared(module_lab):
    mock, login = module_lab.mock(), module_lab.mock()
    password = one_user(module_lab)
    rules = {
        "denied": "deny all;",
        "elsewhere": "allow 192.0.2.0/24; deny all;",
        "here": "allow 127.0.0.1; deny all;",
        "posts": "limit_except GET { deny all; }",
        "password": password,
        "both": f"deny all; {password}",
        "either": f"satisfy any; deny all; {password}",
        "near": f"satisfy any; allow 127.0.0.1; deny all; {password}",
        "login": "auth_request /session;",
        "moved": "rewrite ^ /denied last;",
        "tried": "try_files /none @denied;",
        "rated": "limit_req zone=rate;",
        "slowed": "limit_req zone=quick burst=50;",
        "by-header": "limit_req zone=header;",
        "proxied": "set_real_ip_from 127.0.0.1; allow 127.0.0.1; deny all;",
        "single": "limit_conn one 1;",
    }
    onward = f'proxy_pass {mock.url}; proxy_set_header Authorization "Bearer sk-operator";'
    server = "".join(f"a2a_skill {name} {{ pass /{name}; }}\n" for name in rules)
    server += "".join(f"location /{name} {{ {rule} {onward} }}\n" for name, rule in rules.items())
    server += f"""
        a2a_namespace all; a2a on; a2a_gateway /denied/v1;
        location /keyed {{ a2a on; a2a_key app k; }}
        location /meant {{ a2a on; a2a_require_key off; }}
        location /known {{ a2a on; {password} a2a_identity $remote_user; }}
        location @denied {{ deny all; {onward} }}
        location = /session {{
            internal;
            if ($cookie_session = "") {{ return 401; }}
            proxy_pass {login.url}; proxy_pass_request_body off; proxy_set_header Content-Length "";
        }}
    """
    http = """
        limit_req_zone $binary_remote_addr zone=rate:1m rate=1r/m;
        limit_req_zone $binary_remote_addr zone=quick:1m rate=50r/s;
        limit_req_zone $http_x_team zone=header:1m rate=1r/m;
        limit_conn_zone $binary_remote_addr zone=one:1m;
    """
    return module_lab.nginx(server, http), mock, login


@pytest.fixture
def agent(shared):
    ng, mock, login = shared
    mock.reset()
    mock.handler = lambda request: echo(request) if "/v1/" in request.path else Reply("ok")
    login.reset()
    login.handler = lambda request: Reply(
        status=200 if "good" in request.headers["Cookie"] else 403
    )
    ng.endpoint = "/a2a"
    return shared


@pytest.mark.parametrize(
    ("skill", "headers"),
    [
        ("smart-routing", {}),
        ("denied", {}),
        ("elsewhere", {"X-Forwarded-For": "192.0.2.1"}),
        ("proxied", {"X-Real-IP": "192.0.2.1"}),
        ("posts", {}),
        ("password", {}),
        ("password", basic("ann:wrong")),
        ("both", basic("ann:right")),
        ("either", basic("ann:wrong")),
        ("login", {}),
        ("login", {"Cookie": "session=bad"}),
        ("moved", {}),
        ("tried", {}),
    ],
)
def test_whom_the_location_refuses_an_open_agent_does_not_let_in(agent, skill, headers):
    ng, mock, _ = agent
    assert REFUSED in cause(send(ng, skill, headers=headers))
    assert not mock.requests


@pytest.mark.parametrize(
    ("skill", "headers"),
    [
        ("here", {}),
        ("proxied", {}),
        ("password", basic("ann:right")),
        ("either", basic("ann:right")),
        ("near", {}),
        ("login", {"Cookie": "a=b; session=good"}),
    ],
)
def test_whom_it_admits_gets_an_answer(agent, skill, headers):
    ng, mock, _ = agent
    assert answer(send(ng, skill, headers=headers | {"X-Private": "1"})) == "ok"
    (request,) = mock.requests
    assert request.headers["Authorization"] == "Bearer sk-operator"
    assert "Cookie" not in request.headers and "X-Private" not in request.headers


@pytest.mark.parametrize(
    ("endpoint", "headers"),
    [("/keyed", {"Authorization": "Bearer k"}), ("/meant", {}), ("/known", basic("ann:right"))],
)
def test_an_agent_with_rules_of_its_own_is_trusted(agent, endpoint, headers):
    ng, _, _ = agent
    ng.endpoint = endpoint
    assert answer(send(ng, "smart-routing", headers=headers)) == "echo: hi"
    assert [answer(send(ng, "rated", headers=headers)) for _ in range(2)] == ["ok"] * 2


def test_a_task_is_canceled_while_its_caller_is_checked(agent):
    ng, mock, login = agent
    login.queue(Reply(hold=Gate()))
    at_once = {"returnImmediately": True}
    task = send(ng, "login", headers={"Cookie": "session=good"}, configuration=at_once)
    asked = login.wait_request()
    assert state(rpc(ng, "CancelTask", {"id": task["id"]}).result) == "canceled"
    asked.wait_closed()
    assert not mock.requests


def test_the_locations_limits_bind_an_open_agent(agent):
    ng, mock, _ = agent
    assert answer(send(ng, "rated")) == "ok"
    assert "past the location's limit" in cause(send(ng, "rated"))
    assert [answer(send(ng, "slowed")) for _ in range(3)] == ["ok"] * 3

    mock.reset()
    mock.queue(Reply(hold=Gate()), Reply("ok"))
    task = start(ng, "single")
    held = mock.wait_request()
    assert "past the location's limit" in cause(send(ng, "single"))
    rpc(ng, "CancelTask", {"id": task})
    held.wait_closed()
    assert answer(send(ng, "single")) == "ok"


def test_a_limit_reads_the_clients_headers(agent):
    ng, mock, _ = agent
    assert answer(send(ng, "by-header", headers={"X-Team": "a"})) == "ok"
    assert "past the location's limit" in cause(send(ng, "by-header", headers={"X-Team": "a"}))
    assert answer(send(ng, "by-header", headers={"X-Team": "b"})) == "ok"
    assert not any("X-Team" in request.headers for request in mock.requests)


@pytest.mark.parametrize(
    ("at_agent", "at_location", "admitted"),
    [
        ("limit_req zone=rate burst=5;", "limit_req zone=rate;", True),
        ("limit_conn one 1;", "limit_conn one 1;", True),
        ("limit_conn one 9;", "limit_conn one 1;", False),
    ],
)
def test_a_limit_of_both_locations_counts_once(lab, at_agent, at_location, admitted):
    server = f"""
        location /a2a {{ a2a on; a2a_gateway /v1; {at_agent} }}
        location /v1/ {{ proxy_pass {lab.mock().url}; {at_location} }}
    """
    http = """
        limit_req_zone $binary_remote_addr zone=rate:1m rate=1r/m;
        limit_conn_zone $binary_remote_addr zone=one:1m;
    """
    task = send(lab.nginx(server, http), "smart-routing")
    assert state(task) == ("completed" if admitted else "failed")


def test_rules_that_the_client_has_passed_do_not_stop_its_call(lab):
    server = f"""
        {one_user(lab)} limit_req zone=rate;
        a2a on; a2a_gateway /v1;
        location /v1/ {{ proxy_pass {lab.mock().url}; }}
    """
    ng = lab.nginx(server, "limit_req_zone $binary_remote_addr zone=rate:1m rate=1r/m;")
    assert answer(send(ng, "smart-routing", headers=basic("ann:right"))) == "echo: hi"


CACHE = """
    proxy_cache_path cache keys_zone=all:1m;
    proxy_cache all; proxy_cache_methods POST; proxy_cache_valid 1h;
"""


def test_a_cache_never_gives_another_callers_or_another_bodys_reply(lab):
    mock = lab.mock(lambda request: Reply(f"{request.headers['X-A2A-Caller']} {request.body}"))
    server = f"""
        a2a on; a2a_key ann k-ann; a2a_key bob k-bob; a2a_identity $http_x_user;
        a2a_skill s {{ pass /s; body text; key shared; }}
        location /s {{ proxy_pass {mock.url}; }}
    """
    ng = lab.nginx(server, CACHE)
    for _ in range(2):
        assert answer(send(ng, "s", "one", key="k-ann")) == "ann b'one'"
        assert answer(send(ng, "s", "two", key="k-ann")) == "ann b'two'"
        assert answer(send(ng, "s", "one", key="k-bob")) == "bob b'one'"
        assert answer(send(ng, "s", "one", headers={"X-User": "ann"})) == "ann b'one'"
        assert len(mock.requests) == 4
    assert ng.post("/s", "one").text == "None b'one'"


def test_a_client_cannot_ask_the_cache_for_a_calls_entry(lab):
    mock = lab.mock(lambda request: Reply(f"for {request.headers['X-A2A-Caller']}"))
    server = "a2a on; a2a_key ann k; a2a_skill s { pass /s; body text; }"
    ng = lab.nginx(f"{server} location /s {{ proxy_pass {mock.url}; }}", CACHE)
    assert answer(send(ng, "s", key="k")) == "for ann"
    (entry,) = (ng.dir / "cache").iterdir()
    digest = entry.read_bytes().split(b"\nKEY: ")[1].split(b"\n")[0][-64:].decode()
    assert ng.get(f"/s{digest}").text == "for None"


def test_each_caller_gets_the_gateways_models_and_answers_for_its_own_key(lab):
    def models(request):
        name = request.headers["Authorization"].removeprefix("Bearer ")
        return Reply({"data": [{"id": f"{name}/model", "owned_by": name}]})

    mock = lab.mock()
    mock.on("/v1/models", models)
    ng = lab.nginx(f"a2a on; a2a_gateway /v1; location /v1/ {{ proxy_pass {mock.url}; }}", CACHE)
    for name, other in (("annes", "bobs"), ("bobs", "annes")):
        report = str(send(ng, "provider-discovery", key=name))
        assert name in report and other not in report
        assert answer(send(ng, "smart-routing", name, key=name)) == f"echo: {name}"


def test_a_cache_in_front_does_not_keep_a_callers_tasks(lab):
    back = lab.nginx(
        "a2a on; a2a_key ann k-ann; a2a_key bob k-bob;"
        "a2a_skill s { pass /s; } location /s { return 200 private; }"
    )
    front = lab.nginx(f"location / {{ proxy_pass {back.url}; }}", CACHE)
    task = send(back, "s", key="k-ann")["id"]
    for path in (f"/a2a/tasks/{task}", "/a2a/tasks"):
        assert task in front.get(path, key="k-ann", headers=V1).text
        assert "contextId" not in front.get(path, key="k-bob", headers=V1).text


def test_a_reply_is_not_stored_where_the_server_would_offer_it(lab):
    mock = lab.mock(Reply("private"))
    server = f"a2a on; a2a_skill s {{ pass /s; }} location /s {{ proxy_pass {mock.url}; }}"
    ng = lab.nginx(server, f"proxy_store on; root {lab.dir}/site;")
    assert answer(send(ng, "s")) == "private"
    assert not (lab.dir / "site").exists()
