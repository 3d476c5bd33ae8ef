"""Access tokens: issuers' shapes, algorithms, owners, stored tasks and the configuration."""

import json
import re
import time

import pytest

from harness import Gate, Reply, wait_for
from harness.crash import kill
from harness.skills import answer, params, rpc, send, state
from tokens import Issuer, Key, b64
from tool_models import Call, calls
from tooled import Tooled, results

WHO = """
    a2a on;
    a2a_key ops ops scope=manage;
    a2a_skill who { pass /who; }
    location = /who { default_type text/plain; return 200 $http_x_a2a_caller; }
"""

TENANT = "72f988bf-0000-41af-91ab-2d7cd011db47"
API = "6e74172b-0000-4843-9ff4-e66a39bb12e3"

KEYCLOAK = Issuer("https://keycloak.example/realms/staff", "RS256")
AUTH0 = Issuer("https://tenant.auth0.example/", "RS256")
ENTRA = Issuer(f"https://entra.example/{TENANT}/v2.0", "RS256")
OKTA = Issuer("https://org.okta.example/oauth2/default", "RS256")
KUBERNETES = Issuer("https://kubernetes.default.svc.cluster.local", "RS256")

# Each issuer's lines, its header, an access token's claims, the name, and an ID token's changes.
VENDORS = {
    "keycloak": (
        KEYCLOAK,
        "name preferred_username; allow resource_access.my.app.roles=user;",
        {},
        {
            "aud": ["agents", "account"],
            "typ": "Bearer",
            "azp": "web",
            "nonce": "n-1",
            "scope": "openid profile",
            "realm_access": {"roles": ["offline_access"]},
            "resource_access": {"my": {}, "my.app": {"roles": ["user"]}},
            "preferred_username": "zoë",
        },
        "zoë",
        {"typ": "ID", "scope": None, "nonce": None},
    ),
    "auth0": (
        AUTH0,
        "allow permissions=read:all scope=read; allow https://example.com/roles=user;",
        {},
        {
            "aud": ["agents", f"{AUTH0.url}userinfo"],
            "sub": "auth0|5f7c8ec7",
            "azp": "web",
            "scope": "openid",
            "permissions": ["read:own"],
            "https://example.com/roles": ["user"],
        },
        "auth0|5f7c8ec7",
        {"scope": None, "azp": None, "nonce": "n-1"},
    ),
    "entra": (
        ENTRA,
        f"audience {API}; name oid; allow roles=Agent.Use;",
        {"x5t": "abc"},
        {
            "aud": API,
            "azp": "daemon",
            "oid": "690222be",
            "roles": ["Agent.Use"],
            "tid": TENANT,
            "uti": "fqiBqXLPj0e",
            "ver": "2.0",
        },
        "690222be",
        {"azp": None},
    ),
    "okta": (
        OKTA,
        'allow "groups=Site Admins" scope=read; allow scp=chat;',
        {"typ": None},
        {"ver": 1, "jti": "AT.x", "cid": "0oa1", "scp": ["openid", "chat"], "sub": "a@b.example"},
        "a@b.example",
        {"jti": "ID.x", "cid": None},
    ),
    "kubernetes": (
        KUBERNETES,
        "allow kubernetes.io.namespace=shop;",
        {"typ": None},
        {
            "aud": ["agents"],
            "sub": "system:serviceaccount:shop:clerk",
            "kubernetes.io": {"namespace": "shop", "serviceaccount": {"name": "clerk"}},
        },
        "system:serviceaccount:shop:clerk",
        None,
    ),
}

ALGORITHMS = [kind + size for kind in ("RS", "PS", "ES") for size in ("256", "384", "512")]

ANY = Issuer("https://any.example")
ANY.keys = [Key(alg) for alg in (*ALGORITHMS, "EdDSA")]
UNFIT = {
    "short": (Key("RS256", bits=1024), {}),
    "for encryption": (Key(), {"use": "enc"}),
    "for other operations": (Key(), {"use": None, "key_ops": ["deriveKey"]}),
    "for another curve": (Key(), {"alg": "ES384"}),
    "off its curve": (Key(), {"y": b64(b"\1" * 32)}),
    "with the exponent 1": (Key("RS256"), {"e": "AQ"}),
}
OPEN_RSA = Key("PS256")

STRICT = Issuer("strict")
STRICT.keys.insert(0, Key("EdDSA"))


@pytest.fixture(scope="module")
def nginx(module_lab):
    unfit = [key.jwk(**changes) for key, changes in UNFIT.values()]
    others = [7, {"kty": "oct", "k": "c2VjcmV0"}, OPEN_RSA.jwk(alg=None, e="AQAB==")]
    blocks = [issuer.block(module_lab, lines) for issuer, lines, *_ in VENDORS.values()]
    blocks += [
        ANY.block(module_lab, jwks={"keys": unfit + others + ANY.jwks()["keys"]}),
        STRICT.block(
            module_lab,
            "name email; algorithms ES256; require_type on; leeway 0; allow level=3;",
        ),
    ]
    limited = "location /limited { a2a on; limit_req zone=callers; limit_req_status 429; }"
    return module_lab.nginx(
        f"{WHO} a2a_namespace n; {limited}",
        "limit_req_zone $a2a_caller zone=callers:1m rate=1r/m;" + "".join(blocks),
        log_level="debug",
    )


def refusal(nginx, token, status=401):
    reply = rpc(nginx, "SendMessage", params("who"), key=token)
    assert reply.status == status, reply
    return reply.error["message"]


def owner(nginx, token):
    task = send(nginx, "who", key=token)
    return nginx.get(f"/api/a2a/tasks/{task['id']}", key="ops").json["task"]["owner"]


@pytest.mark.parametrize("vendor", VENDORS)
def test_the_tokens_of_known_issuers(nginx, vendor):
    issuer, _, header, claims, name, id_token = VENDORS[vendor]
    assert owner(nginx, issuer.token(header=header, **claims)) == issuer.owner(name)

    assert "is not for this agent" in refusal(nginx, issuer.token(**claims | {"aud": "other"}))
    if id_token:
        assert "is an ID token" in refusal(nginx, issuer.token(**claims | id_token))


def test_each_algorithm_with_its_own_key_and_no_other(nginx):
    for key in ANY.keys:
        assert answer(send(nginx, "who", key=ANY.token(key))) == "ann"
        assert answer(send(nginx, "who", key=ANY.token(key, {"kid": None}))) == "ann"

        forged = ANY.token(key, sub="root").rpartition(".")[0], ANY.token(key).rpartition(".")[2]
        assert "has a signature that is not" in refusal(nginx, ".".join(forged))

    rs256, ps256 = ANY.keys[0], ANY.keys[3]
    assert "its key is not for" in refusal(nginx, ANY.token(ps256, {"kid": rs256.kid}))
    assert answer(send(nginx, "who", key=ANY.token(OPEN_RSA))) == "ann"


@pytest.mark.parametrize("name", UNFIT)
def test_an_unfit_key_is_skipped(nginx, name):
    assert "unknown key" in refusal(nginx, ANY.token(UNFIT[name][0]))


def test_a_token_cannot_bring_a_key_or_borrow_another_issuers(nginx, module_lab):
    own, host = Key(), module_lab.mock()
    header = {"jwk": own.jwk(), "jku": host.url, "x5u": host.url, "kid": None}
    assert "has a signature that is not" in refusal(nginx, ANY.token(own, header))
    assert "unknown key" in refusal(nginx, ANY.token(STRICT.keys[-1]))
    assert host.requests == []


def strict(key=None, header=None, **claims):
    usual = {"email": "a@b.example", "level": 3}
    return STRICT.token(key, {"typ": "at+jwt"} | (header or {}), **usual | claims)


def test_the_lines_that_ask_for_more(nginx):
    assert owner(nginx, strict(email_verified=True)) == "jwt:strict#a@b.example"

    assert "not verified" in refusal(nginx, strict(email_verified=False))
    assert "EdDSA, an algorithm that is not allowed" in refusal(nginx, strict(STRICT.keys[0]))
    assert "at+jwt" in refusal(nginx, strict(header={"typ": "JWT"}))
    assert "has expired" in refusal(nginx, strict(exp=int(time.time()) - 2))
    assert "fit no" in refusal(nginx, strict(level=30), 403)


def test_a_token_is_verified_once_and_remembered_no_longer_than_it_lasts(nginx):
    token, mark = ANY.token(jti="repeated"), len(nginx.log())
    for _ in range(3):
        send(nginx, "who", key=token)
    assert nginx.log()[mark:].count("a2a jwt: verifying") == ("[debug]" in nginx.log())

    brief = strict(exp=int(time.time()) + 2)
    assert nginx.get("/a2a/tasks", key=brief).status == 200
    wait_for(lambda: "has expired" in nginx.get("/a2a/tasks", key=brief).text)


def test_owners_differ_by_issuer_and_by_the_whole_of_a_long_name(nginx):
    task = send(nginx, "who", key=ANY.token(sub="a@b.example"))
    assert (
        "result" in rpc(nginx, "GetTask", {"id": task["id"]}, key=ANY.token(sub="a@b.example")).json
    )
    assert rpc(nginx, "GetTask", {"id": task["id"]}, key=strict()).error["code"] == -32001

    long = [owner(nginx, ANY.token(sub="é" * 500 + end)) for end in "ab"]
    assert long[0] != long[1] and long[0].startswith(ANY.owner("ééé"))
    assert {len(name.encode()) for name in long} == {249}

    assert owner(nginx, ANY.token(sub=long[0].partition("#")[2])) != long[0]


def test_limit_req_counts_a_name_only_if_the_token_is_genuine(nginx):
    forged = ANY.token(Key(kid=ANY.keys[6].kid), sub="limited")
    tokens = [forged, forged, ANY.token(sub="limited"), ANY.token(sub="limited"), ANY.token()]
    statuses = [nginx.get("/limited/tasks", key=token).status for token in tokens]
    assert statuses == [401, 401, 200, 429, 200]


def test_a_waiting_task_keeps_its_allow_line_and_not_its_token(lab):
    issuer = Issuer()
    head = "a2a on; a2a_default_skill support; a2a_key boss boss scope=manage;"
    agent = Tooled(
        lab,
        [calls(Call("refund", {"id": 7})), results],
        store="redis",
        head=head + issuer.block(lab, "allow roles=clerk; allow roles=intern; allow any;"),
        refund="pass @/refund; body data; internal;",
        support="prompt Help; tools refund; approve refund by=manage;",
    )
    tokens = [issuer.token(roles=[role]) for role in ("clerk", "intern")]
    kept, dropped = (agent.send(key=token) for token in tokens)

    agent.head = head + issuer.block(lab, "allow roles=new; allow roles=clerk; allow any;")
    agent.ng.reload(server=agent.server())
    agent.key = "boss"

    assert agent.decide(kept).status == 200
    assert answer(agent.settled(kept)) == "did /refund"
    assert agent.service.requests[0].headers["X-A2A-Caller"] == "ann"

    assert "access has been revoked" in agent.decide(dropped).error
    assert agent.paths() == ["/refund"]

    redis = agent.ng.redis
    redis.call("CONFIG", "SET", "rdbcompression", "no")
    redis.call("SAVE")
    traces = [path.read_bytes() for path in lab.dir.rglob("*") if path.suffix in (".rdb", ".log")]
    traces += [
        bytes(call.headers) + call.body for call in agent.llm.requests + agent.service.requests
    ]
    assert any(issuer.owner().encode() in trace for trace in traces)
    assert not any(tokens[0].rpartition(".")[2].encode() in trace for trace in traces)


def test_a_token_callers_task_is_taken_over_without_the_token(lab, store):
    issuer, service = Issuer(), lab.mock(Reply("done", type="text/plain"))
    service.queue(Reply(hold=Gate()))
    nginx = lab.nginx(
        f"""
        a2a on; {issuer.block(lab, "allow roles=other skills=other; allow any rate=1/h;")}
        a2a_skill other {{ pass /service; }}
        a2a_skill slow {{ pass /service; idempotent; }}
        location = /service {{
            internal; proxy_pass {service.url}; proxy_set_header X-Seen "[$http_authorization]";
        }}
        """,
        store=store,
    )
    token = issuer.token()
    id = send(nginx, "slow", key=token, configuration={"returnImmediately": True})["id"]
    service.wait_request()
    kill(nginx)

    def ended():
        task = rpc(nginx, "GetTask", {"id": id}, key=token).result
        return state(task) != "working" and task

    assert answer(wait_for(ended, "the task's end")) == "done"
    assert [
        (call.headers["X-A2A-Caller"], call.headers["X-Seen"], call.headers["Authorization"])
        for call in service.requests
    ] == [("ann", "[]", None)] * 2


@pytest.mark.parametrize("host", ["a,b=c", 'a"b,c'])
def test_a_tokens_text_cannot_leave_its_place_in_the_challenge(nginx, host):
    token = ANY.token(iss='x", scope="all\\\r\nSet-Cookie: a=é')
    reply = nginx.get("/a2a/tasks", key=token, headers={"Host": host})
    if '"' in host and nginx.get("/elsewhere", headers={"Host": host}).status == 400:
        pytest.skip("this nginx refuses such a Host itself")
    assert reply.status == 401 and "Set-Cookie" not in reply.headers

    value = r'"[ !#-\[\]-~]*"'
    assert re.fullmatch(
        f"Bearer error={value}, error_description={value}, resource_metadata={value}",
        reply.headers["WWW-Authenticate"],
    )


USUAL = {"issuer": "https://localhost/realm", "audience": "agents", "allow": "any"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"issuer": None}, 'needs an "issuer"'),
        ({"audience": None}, 'needs an "audience"'),
        ({"allow": None}, 'needs an "allow" line'),
        ({"allow": "budget=2/day"}, 'begins with "any" or with CLAIM=VALUE'),
        ({"allow": "admin"}, 'begins with "any" or with CLAIM=VALUE'),
        ({"allow": 'groups="Site Admins"'}, "put the quotes around all of"),
        ({"allow": "roles=a roles=b"}, 'invalid parameter 2 of "allow"'),
        ({"allow": "roles!=guest"}, "compares only for equality"),
        ({"allow": "roles==admin"}, "compares only for equality"),
        ({"allow": "roles=$role"}, "cannot have variables"),
        ({"jwks": f'"{__file__}"'}, f'write "file:{__file__}"'),
        ({"jwks": "nginx.conf"}, 'write "file:nginx.conf"'),
        ({"issuer": "login.example"}, "its keys cannot be discovered"),
        ({"issuer": "https://localhost/#x"}, "an issuer is up to 200 bytes"),
        (
            {"issuer": "https://localhost/.well-known/openid-configuration"},
            'without "/.well-known/"',
        ),
        ({"issuer": "http://192.0.2.1"}, "plain HTTP from a public address"),
        ({"algorithms": "RS256 HS256"}, 'unsupported algorithm "HS256"'),
        ({"jwks": "file:nginx.conf"}, "is not valid JSON"),
        ({"allow": "any; } a2a_jwt { issuer https://localhost/realm"}, 'another "a2a_jwt"'),
    ],
)
def test_a_mistake_is_named(lab, changes, message):
    lines = "".join(f"{name} {value};" for name, value in (USUAL | changes).items() if value)
    assert message in lab.config_error(f"a2a on; a2a_jwt {{ {lines} }}")


def test_a_line_that_never_applies_is_warned_of(lab):
    block = Issuer().block(lab, "allow any; allow roles=admin scope=manage;")
    assert '"allow roles=admin" never applies' in lab.config_ok("a2a on;" + block)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("-----BEGIN PUBLIC KEY-----\n", "is PEM, and must be a JWK set"),
        (json.dumps(Key().jwk()), 'is not a JSON object with a "keys" array'),
    ],
    ids=["PEM", "a lone key"],
)
def test_a_key_file_of_another_form_is_named(lab, text, message):
    lines = f"issuer i; audience a; allow any; jwks file:{lab.file('keys', text)};"
    assert message in lab.config_error(f"a2a on; a2a_jwt {{ {lines} }}")


def test_a_skipped_key_and_a_list_of_values_are_warned_of(lab):
    keys = [Key().jwk(use="enc"), Key().jwk(), Key().jwk(use="Sig")]
    block = Issuer().block(lab, "allow groups=CN=a,OU=b; allow roles=a,b;", {"keys": keys})
    output = lab.config_ok("a2a on;" + block)
    assert re.findall(r"key (\d) in .* is skipped", output) == ["3"]
    assert re.findall(r'"(\S+)" is one value with a comma', output) == ["a,b"]
