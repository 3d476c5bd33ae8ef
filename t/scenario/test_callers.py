"""Who a caller is taken for: claims that nobody has checked, local users, and limits by key."""

import subprocess

import pytest

from harness import Client, Gate, Reply, wait_for
from harness.skills import params, rpc
from passwords import basic, one_user

SKILL = """
    a2a_namespace all; a2a_skill s { pass /s; } location = /s { return 200 $a2a_caller; }
"""


def who(client, path, headers=None):
    """The caller's name as a skill sees it, or the status of the refusal."""
    reply = rpc(client, "SendMessage", params("s"), headers, path=path)
    if reply.status != 200:
        return reply.status
    return reply.result["task"]["artifacts"][0]["parts"][0]["text"]


@pytest.fixture(scope="module")
def site(module_lab):
    def login(request):
        known = request.headers["Authorization"] == basic("ann:right")["Authorization"]
        return Reply(headers={"X-User": request.headers["X-Claim"] if known else None})

    password = one_user(module_lab)
    user = "a2a_identity $remote_user;"
    agents = {
        "unchecked": user,
        "off": f"{one_user(module_lab, 'off')} {user}",
        "off-here": f"{one_user(module_lab, '$realm')} {user}",
        "no-file": f"auth_basic staff; {user}",
        "address": f"satisfy any; allow 127.0.0.1; deny all; {password} {user}",
        "any-login": f"auth_request /login; {user}",
        "mapped": "a2a_identity $mapped;",
        "set": "set $copy $remote_user; a2a_identity $copy;",
        "scope": "a2a_identity $remote_addr scope=$rights;",
        "checked": f"{password} {user}",
        "checked-map": f"{password} a2a_identity $mapped;",
        "checked-set": f"{password} set $copy $remote_user; a2a_identity $copy;",
        "outsider": f"satisfy any; allow 192.0.2.1; deny all; {password} {user}",
        "service": "auth_request /login; auth_request_set $u $upstream_http_x_user; a2a_identity $u;",
        "service-limited": "limit_req zone=users burst=99 nodelay; auth_request /login;"
        "auth_request_set $u $upstream_http_x_user; a2a_identity $u;",
        "prefixed": "a2a_identity user-$cookie_a;",
        "pair": "a2a_identity $cookie_a/$cookie_b;",
        "either": "a2a_identity $cookie_a$cookie_b;",
    }
    server = "".join(f"location /{name} {{ a2a on; {lines} }}\n" for name, lines in agents.items())
    server += f"""
        location = /login {{
            proxy_pass {module_lab.mock(login).url}; proxy_pass_request_body off;
            proxy_set_header Content-Length ""; proxy_set_header X-Claim $remote_user;
        }}
    """
    http = """
        map $remote_user $mapped { ann ann; }
        map $remote_user $rights { ann manage; }
        limit_req_zone $remote_user zone=users:1m rate=99r/s;
        map $remote_addr $realm { 127.0.0.1 off; default staff; }
    """
    return module_lab.nginx(SKILL + server, http)


@pytest.mark.parametrize(
    "agent", "unchecked off off-here no-file address any-login mapped set scope".split()
)
def test_a_user_whose_password_nobody_checks_is_nobody(site, agent):
    mark = len(site.log())
    assert who(site, f"/{agent}", basic("ann:anything")) == 401
    assert site.get(f"/{agent}/api/tasks", headers=basic("ann:anything")).status == 401
    assert '"auth_basic" has not checked' in site.log()[mark:]


@pytest.mark.parametrize(
    "agent", "checked checked-map checked-set outsider service service-limited".split()
)
def test_a_user_whose_password_is_checked_is_admitted(site, agent):
    assert who(site, f"/{agent}", basic("ann:right")) == "ann"
    assert who(site, f"/{agent}", basic("ann:wrong")) == 401


def test_fixed_text_alone_names_nobody(site):
    assert who(site, "/prefixed") == 401
    assert who(site, "/prefixed", {"Cookie": "a=ann"}) == "user-ann"
    assert who(site, "/pair", {"Cookie": "a=acme"}) == 401
    assert who(site, "/pair", {"Cookie": "a=acme; b=ann"}) == "acme/ann"
    assert who(site, "/either", {"Cookie": "b=ann"}) == "ann"


def test_a_certificate_that_no_trusted_authority_signed_names_nobody(lab):
    agents = {
        "plain": "a2a_identity $ssl_client_s_dn;",
        "legacy": "a2a_identity $ssl_client_s_dn_legacy;",
        "serial": "a2a_identity $ssl_client_serial;",
        "mapped": "a2a_identity $mapped;",
        "tested": 'if ($mapped = "") { return 403; } a2a_identity $mapped;',
        "set": "set $copy $ssl_client_s_dn; a2a_identity $copy;",
        "set-map": "set $copy $ssl_client_s_dn; a2a_identity $of_copy;",
        "captured": 'if ($ssl_client_s_dn ~ "CN=(?<cn>.+)") { } a2a_identity $cn;',
    }
    service = "auth_request /login; auth_request_set $u $upstream_http_x_user;"
    others = {
        "pinned": "a2a_identity $pinned;",
        "service": f"{service} a2a_identity $u;",
        "service-map": f"{service} a2a_identity $of_u;",
    }
    server = "".join(f"location /{k} {{ a2a on; {v} }}\n" for k, v in (agents | others).items())
    server += f"""
        ssl_client_certificate {lab.ca.path}; ssl_verify_client optional_no_ca;
        location = /login {{
            proxy_pass {lab.mock(Reply(headers={"X-User": "carl"})).url};
            proxy_pass_request_body off; proxy_set_header Content-Length "";
            proxy_set_header X-Subject $ssl_client_s_dn;
        }}
    """
    http = """
        map $ssl_client_s_dn $mapped { CN=carl carl; } map $copy $of_copy { CN=carl carl; }
        map $ssl_client_fingerprint $pinned { ~. carl; } map $u $of_u { carl carl; }
    """
    ng = lab.nginx(SKILL + server, http, tls=True)
    forged = lab.dir / "forged.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=carl".split()
    subprocess.run([*command, "-keyout", forged, "-out", forged], check=True, capture_output=True)

    def holder(*files):
        context = lab.ca.client_context()
        context.load_cert_chain(*files)
        return Client(ng.port, tls=context)

    trusted, stranger = holder(*lab.ca.issue("carl")), holder(forged)
    assert who(trusted, "/plain") == "CN=carl"
    for agent in agents:
        assert isinstance(who(trusted, f"/{agent}"), str), agent
        assert who(stranger, f"/{agent}") == 401, agent
    for agent in others:
        assert who(stranger, f"/{agent}") == "carl", agent


def test_only_a_loopback_name_makes_a_local_user(lab):
    ng = lab.nginx(f"{SKILL} a2a on; a2a_require_key off; server_name agent.example;")
    assert rpc(ng, "SendMessage", params("s", "a private prompt")).status == 200
    for host in (
        "127.0.0.1:1",
        "127.8.0.1",
        "localhost",
        "LocalHost.:80",
        "a.localhost",
        "[::1]:1",
    ):
        assert ng.get("/api/a2a/tasks", headers={"Host": host}).json["total"] == 1, host
    for host in (
        "evil.example",
        "agent.example",
        "localhost.evil.example",
        "127.0.0.1.evil.example:80",
        "notlocalhost",
        "192.0.2.1",
        "0.0.0.0",
    ):
        assert ng.get("/api/a2a/tasks", headers={"Host": host}).status == 401, host
        listed = rpc(ng, "ListTasks", {}, {"Host": host})
        assert "private" not in listed.text, host


def test_a_proxy_that_adds_no_header_makes_no_local_users(lab):
    back = lab.nginx(f"{SKILL} a2a on; a2a_require_key off;")
    front = lab.nginx(f"location / {{ proxy_pass {back.url}; proxy_http_version 1.0; }}")
    assert rpc(front, "SendMessage", params("s")).status == 200
    assert front.get("/api/a2a/tasks").status == 401


KEYS = "a2a_key ann k-ann; a2a_key ann k-ann-2; a2a_key bob k-bob;"


@pytest.mark.parametrize("where", ["{}", "location /a2a {{ {} }}"])
@pytest.mark.parametrize("zone", ["$a2a_caller", "$mapped"])
def test_limit_req_limits_a_key_however_it_is_spelt(lab, where, zone):
    http = f"""
        map $a2a_caller $mapped {{ default $a2a_caller; }}
        limit_req_zone {zone} zone=keys:1m rate=1r/m; limit_req_status 429;
    """
    ng = lab.nginx(SKILL + where.format(f"a2a on; {KEYS} limit_req zone=keys;"), http)
    assert who(ng, "/a2a", {"Authorization": "Bearer k-ann"}) == "ann"
    for value in ("Bearer k-ann", "bEARER   k-ann", "Bearer\tk-ann", "k-ann", "Bearer k-ann-2"):
        assert who(ng, "/a2a", {"Authorization": value}) == 429, value
    assert who(ng, "/a2a", {"Authorization": "Bearer k-bob"}) == "bob"


def test_limit_conn_limits_a_bearer_of_an_open_agent(lab):
    mock = lab.mock(Reply("ok"))
    server = f"a2a on; a2a_skill s {{ pass {mock.url}; }} limit_conn bearers 1;"
    ng = lab.nginx(server, "limit_conn_zone $a2a_caller zone=bearers:1m; limit_conn_status 429;")
    gate = Gate()
    mock.queue(Reply("ok", hold=gate))
    headers = {"A2A-Version": "1.0"}
    with ng.rpc_stream("SendStreamingMessage", params("s"), headers=headers, key="one"):
        gate.wait_reached()
        assert who(ng, "/a2a", {"Authorization": "bearer one"}) == 429
        assert who(ng, "/a2a", {"Authorization": "Bearer two"}) == "ok"
        gate.open()
    wait_for(lambda: who(ng, "/a2a", {"Authorization": "Bearer one"}) == "ok")
