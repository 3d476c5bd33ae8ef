"""The agent card: its variants, addresses, caching and signatures."""

import base64
import hashlib
import json
import subprocess
from contextlib import suppress

import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature

from harness import Gate, Reply, wait_for

CARD = "/.well-known/agent-card.json"
V1 = {"A2A-Version": "1.0"}
ODD_TEXT = 'Zoë "\\u00C9" </b> \x1f\x7f 日本 😀'

KEY_TYPES = {
    "ES256": "-algorithm ec -pkeyopt ec_paramgen_curve:P-256",
    "RS256": "-algorithm rsa -pkeyopt rsa_keygen_bits:2048",
    "EdDSA": "-algorithm ed25519",
}


@pytest.fixture(scope="module")
def nginx(module_lab):
    name = ODD_TEXT.replace("\\", "\\\\")
    signed = ""
    for algorithm, options in KEY_TYPES.items():
        pem = subprocess.run(
            ["openssl", "genpkey", *options.split()], check=True, capture_output=True
        ).stdout
        key = module_lab.file(f"{algorithm}.pem", b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n"))
        signed += f"""
            location /{algorithm} {{
                a2a on;
                a2a_key ann secret;
                a2a_card {{
                    name '{name}';
                    url http://127.0.0.1:@PORT@/{algorithm};
                    sign {key};
                }}
            }}"""

    return module_lab.nginx(
        f"""
        a2a_namespace cards;
        a2a_gateway http://127.0.0.1:1/v1;
        a2a on;
        location /full {{
            a2a on;
            a2a_key ann secret;
            a2a_push on;
            a2a_builtin_skills off;
            a2a_card {{
                name "Help desk";
                description "Answers questions";
                version 2.1;
                url https://agents.example:8443/prefix/desk/;
                provider "Acme Ltd" https://acme.example;
                documentation https://acme.example/docs;
                icon https://acme.example/icon.png;
            }}
            a2a_skill quote {{
                name Quote;
                description "Prices an order";
                tags sales,orders money;
                example "Ten bolts, please";
                example Nuts;
                pass /service;
                body data;
                output_modes application/pdf;
            }}
            a2a_skill anything {{ pass /service; }}
            a2a_skill words {{ pass /service; body text; }}
            a2a_skill poet {{ prompt "Rhyme."; }}
        }}
        location /pure {{ a2a on; a2a_card {{ format 1.0; extended on; }} }}
        location /optional {{ a2a on; a2a_key ann secret; a2a_require_key off; }}
        location /basic {{
            a2a on;
            a2a_identity $remote_user;
            a2a_card {{ security basic; extended off; }}
        }}
        {signed}
        """
    )


def test_the_pure_card(nginx):
    url = "https://agents.example:8443/prefix/desk"

    def plain(name, inputs, outputs=("text/plain", "application/json")):
        return {"id": name, "name": name, "description": name, "tags": [name]} | {
            "inputModes": inputs,
            "outputModes": list(outputs),
        }

    assert nginx.get(f"/full{CARD}", headers=V1).json == {
        "name": "Help desk",
        "description": "Answers questions",
        "version": "2.1",
        "supportedInterfaces": [
            {"url": url, "protocolBinding": binding, "protocolVersion": version}
            for version in ("1.0", "0.3")
            for binding in ("JSONRPC", "HTTP+JSON")
        ],
        "provider": {"organization": "Acme Ltd", "url": "https://acme.example"},
        "documentationUrl": "https://acme.example/docs",
        "iconUrl": "https://acme.example/icon.png",
        "securitySchemes": {"bearer": {"httpAuthSecurityScheme": {"scheme": "bearer"}}},
        "securityRequirements": [{"schemes": {"bearer": {"list": []}}}],
        "defaultInputModes": ["application/json"],
        "defaultOutputModes": ["application/pdf"],
        "capabilities": {"streaming": True, "pushNotifications": True, "extendedAgentCard": True},
        "skills": [
            {
                "id": "quote",
                "name": "Quote",
                "description": "Prices an order",
                "tags": ["sales", "orders", "money"],
                "examples": ["Ten bolts, please", "Nuts"],
                "inputModes": ["application/json"],
                "outputModes": ["application/pdf"],
            },
            plain("anything", ["*/*"]),
            plain("words", ["text/*"]),
            plain("poet", ["text/*", "image/*", "application/json"], ["text/plain"]),
        ],
    }


def test_the_dual_and_legacy_cards_add_to_the_pure_one(nginx):
    dual = nginx.get(f"/full{CARD}", headers=V1).json
    url = dual["supportedInterfaces"][0]["url"]
    del dual["securityRequirements"]
    dual["securitySchemes"]["bearer"] |= {"type": "http", "scheme": "bearer"}
    dual |= {
        "url": url,
        "preferredTransport": "JSONRPC",
        "protocolVersion": "0.3.0",
        "additionalInterfaces": [{"url": url, "transport": t} for t in ("JSONRPC", "HTTP+JSON")],
        "supportsAuthenticatedExtendedCard": True,
        "security": [{"bearer": []}],
    }
    assert nginx.get(f"/full{CARD}").json == dual
    assert nginx.get(f"/full{CARD}", headers={"A2A-Version": "0.3"}).json == dual
    assert nginx.get("/full/.well-known/agent.json").json == dual | {
        "authentication": {"schemes": ["api-key"], "apiKeyHeader": "Authorization"}
    }


def test_the_pure_card_can_be_asked_for_or_forced(nginx):
    assert "url" not in nginx.get(f"{CARD}?A2A-Version=1.0").json
    assert "url" not in nginx.get(f"/pure{CARD}").json


def test_the_default_card(nginx):
    card = nginx.get(CARD).json
    assert [skill["id"] for skill in card["skills"]] == [
        "smart-routing",
        "quota-management",
        "provider-discovery",
        "cost-analysis",
        "health-report",
        "list-capabilities",
    ]
    assert card["capabilities"] == {"streaming": True, "pushNotifications": False}
    assert card["defaultInputModes"] == card["defaultOutputModes"] == ["text/plain"]
    assert not {"securitySchemes", "security", "signatures"} & card.keys()

    status = nginx.get("/api/a2a/status").json
    assert status["agent"] == {key: card[key] for key in ("name", "description", "version", "url")}
    assert (status["skills"], status["capabilities"]) == (card["skills"], card["capabilities"])


def test_security_follows_the_access_rules(nginx):
    card = nginx.get(f"/optional{CARD}").json
    assert "bearer" in card["securitySchemes"] and "security" not in card

    card = nginx.get(f"/basic{CARD}").json
    assert card["securitySchemes"]["basic"]["scheme"] == "basic"
    assert card["security"] == [{"basic": []}]
    assert "extendedAgentCard" not in card["capabilities"]


def test_the_extended_card(nginx):
    pure = nginx.rpc("GetExtendedAgentCard", {}, path="/full", key="secret").result
    assert pure == nginx.get(f"/full{CARD}", headers=V1).json
    dual = nginx.rpc("agent/getAuthenticatedExtendedCard", path="/full", key="secret").result
    assert dual == nginx.get(f"/full{CARD}").json

    assert nginx.get("/pure/extendedAgentCard").json == nginx.get(f"/pure{CARD}").json
    assert nginx.rpc("GetExtendedAgentCard", {}).error["code"] == -32004
    assert nginx.rpc("agent/getAuthenticatedExtendedCard").error["code"] == -32007


@pytest.mark.parametrize("key, status", [(None, 401), ("guess", 401), ("secret", 200)])
def test_the_extended_card_needs_a_key_where_sends_do_not(nginx, key, status):
    replies = [
        nginx.rpc("GetExtendedAgentCard", {}, path="/optional", key=key),
        nginx.rpc("agent/getAuthenticatedExtendedCard", path="/optional", key=key),
        nginx.get("/optional/extendedAgentCard", key=key),
        nginx.get("/optional/v1/card", key=key),
    ]
    for reply in replies:
        assert (reply.status, "skills" in reply.text) == (status, status == 200)
        assert ("WWW-Authenticate" in reply.headers) == (status == 401)


@pytest.mark.parametrize(
    "host, shown",
    [
        ("agent.example", "agent.example"),
        ("agent.example:8080", "agent.example:8080"),
        ("[2001:db8::1]:81", "[2001:db8::1]:81"),
        ('a","x":"<b>\\@é', "a%22%2C%22x%22:%22%3Cb%3E%5C%40%E9"),
    ],
)
def test_the_url_follows_the_host(nginx, host, shown):
    reply = nginx.get(CARD, headers={"Host": host, "X-Forwarded-Host": "evil.example"})
    if reply.status == 400 and "%" in shown:
        return  # newer releases of nginx refuse such a Host themselves
    card = reply.json
    entries = [card, *card["supportedInterfaces"], *card["additionalInterfaces"]]
    assert {entry["url"] for entry in entries} == {f"http://{shown}/a2a"}


def test_the_url_without_a_host(nginx):
    body = nginx.raw(f"GET {CARD} HTTP/1.0\r\n\r\n".encode()).partition(b"\r\n\r\n")[2]
    assert json.loads(body)["url"] == f"{nginx.url}/a2a"


def test_the_url_over_tls_and_http2(lab):
    nginx = lab.nginx("a2a on;", tls=True, listen="http2")
    curl = ["curl", "-sS", "--http2", "--noproxy", "*", "--cacert", lab.ca.path, nginx.url + CARD]
    card = json.loads(subprocess.run(curl, check=True, capture_output=True).stdout)
    assert card["url"] == f"https://127.0.0.1:{nginx.port}/a2a"


def test_caching(nginx):
    reply = nginx.get(CARD)
    etag, modified = reply.headers["ETag"], reply.headers["Last-Modified"]
    assert reply.headers["Content-Type"] == "application/json"
    assert reply.headers.get_all("Cache-Control") == ["public, max-age=3600"]
    assert reply.headers["Vary"] == "A2A-Version"

    for condition in (
        {"If-None-Match": etag},
        {"If-None-Match": f'"other", W/{etag}'},
        {"If-Modified-Since": modified},
    ):
        again = nginx.get(CARD, headers=condition)
        assert (again.status, again.body, again.headers["ETag"]) == (304, b"", etag)

    for path, headers in [(CARD, V1), (CARD, {"Host": "other"}), ("/.well-known/agent.json", {})]:
        assert nginx.get(path, headers=headers | {"If-None-Match": etag}).status == 200

    assert nginx.get(CARD, headers={"If-Match": '"other"'}).status == 412

    head = nginx.raw(f"HEAD {CARD} HTTP/1.0\r\n\r\n".encode())
    assert head.endswith(b"\r\n\r\n") and b"Content-Length: %d\r\n" % len(reply.body) in head


def test_other_methods_and_names(nginx):
    reply = nginx.post(CARD, {})
    assert (reply.status, reply.headers["Allow"]) == (405, "GET, HEAD, OPTIONS")
    assert nginx.request("OPTIONS", CARD).status == 204
    assert nginx.get("/a2a/.well-known/other.json").status == 404


def test_the_etag_changes_only_with_the_card(lab):
    _, key = lab.ca.issue()
    server = "a2a on; a2a_card { name %s; url https://agent.example; sign %s; }"
    nginx = lab.nginx(server % ("One", key))
    cached = {"If-None-Match": nginx.get(CARD).headers["ETag"]}
    nginx.reload()
    assert nginx.get(CARD, headers=cached).status == 304
    nginx.reload(server=server % ("Two", key))
    assert nginx.get(CARD, headers=cached).json["name"] == "Two"


def encode(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def decode(text):
    assert "=" not in text
    return base64.urlsafe_b64decode(text + "==")


def canonical(value):
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def verify(jwk, signature, data):
    def number(name):
        return int.from_bytes(decode(jwk[name]))

    if jwk["kty"] == "OKP":
        ed25519.Ed25519PublicKey.from_public_bytes(decode(jwk["x"])).verify(signature, data)
    elif jwk["kty"] == "RSA":
        key = rsa.RSAPublicNumbers(number("e"), number("n")).public_key()
        key.verify(signature, data, padding.PKCS1v15(), hashes.SHA256())
    else:
        key = ec.EllipticCurvePublicNumbers(number("x"), number("y"), ec.SECP256R1()).public_key()
        der = encode_dss_signature(int.from_bytes(signature[:32]), int.from_bytes(signature[32:]))
        key.verify(der, data, ec.ECDSA(hashes.SHA256()))


@pytest.mark.parametrize("algorithm", KEY_TYPES)
@pytest.mark.parametrize("headers", [V1, {}], ids=["pure", "dual"])
def test_the_first_signature_is_the_standard_one(nginx, algorithm, headers):
    card = nginx.get(f"/{algorithm}{CARD}", headers=headers).json
    if headers:
        # Section 8.4 of the specification would have a verifier drop an empty "list".
        assert card["securityRequirements"] == [{"schemes": {"bearer": {}}}]
    assert card["name"] == ODD_TEXT

    jws = card.pop("signatures")[0]
    keys = f"/{algorithm}/.well-known/jwks.json"
    [jwk] = nginx.get(keys).json["keys"]
    public = {name: jwk[name] for name in jwk.keys() - {"kid", "alg", "use"}}
    assert public.keys() <= {"kty", "crv", "x", "y", "n", "e"}
    assert json.loads(decode(jws["protected"])) == {
        "alg": algorithm,
        "typ": "JOSE",
        "kid": encode(hashlib.sha256(canonical(public)).digest()),
        "jku": nginx.url + keys,
    }

    def check(card):
        signed = f"{jws['protected']}.{encode(canonical(card))}"
        verify(jwk, decode(jws["signature"]), signed.encode())

    check(card)
    with pytest.raises(InvalidSignature):
        check(card | {"version": "forged"})


def pruned(value):
    """As the SDKs canonicalize: without anything that is empty."""
    if isinstance(value, dict):
        value = {name: pruned(member) for name, member in value.items()}
        return {name: member for name, member in value.items() if member not in ({}, [], "")}
    if isinstance(value, list):
        return [member for member in map(pruned, value) if member not in ({}, [], "")]
    return value


@pytest.mark.parametrize("scheme", ["bearer", "basic", "mtls"])
@pytest.mark.parametrize("partial", ["", "partial"])
def test_only_partial_signs_a_card_without_its_scheme(lab, scheme, partial):
    lines = f"url https://agent.example; security {scheme}; sign {lab.ca.issue()[1]} {partial};"
    nginx = lab.nginx(f"a2a on; a2a_key ann secret; a2a_card {{ {lines} }}")
    [jwk] = nginx.get("/a2a/.well-known/jwks.json").json["keys"]
    card = nginx.get(CARD, headers=V1).json
    signatures = card.pop("signatures") + nginx.get(CARD).json["signatures"]

    def verifies(form):
        for jws in signatures:
            with suppress(InvalidSignature):
                signed = f"{jws['protected']}.{encode(canonical(form))}"
                verify(jwk, decode(jws["signature"]), signed.encode())
                return True
        return False

    assert verifies(card)
    del card["securitySchemes"]
    assert verifies(pruned(card)) == bool(partial)


def test_sign_takes_no_other_parameter(lab):
    lines = f"url https://agent.example; sign {lab.ca.issue()[1]} partly;"
    assert '"partly" of "sign"; use partial' in lab.config_error(f"a2a on; a2a_card {{ {lines} }}")


def test_the_card_is_signed_again_when_the_fleet_changes(lab):
    fleet = Gate()
    runner = {"id": "r", "online": True, "capabilities": {"clis": [{"profile": "codex"}]}}
    hub = lab.mock(Reply([runner], hold=fleet))
    hub.on("/v1/events", Reply(type="text/event-stream", chunks=[": hi\n\n", Gate()]))
    nginx = lab.nginx(f"""
        a2a on;
        a2a_builtin_skills off;
        a2a_conductor {hub.url} token=hub;
        a2a_require_key off;
        a2a_card {{ format 1.0; url https://agent.example; sign {lab.ca.issue()[1]}; }}
    """)
    [jwk] = nginx.get("/a2a/.well-known/jwks.json").json["keys"]

    def skills(reply):
        card = reply.json
        jws = card.pop("signatures")[0]
        signed = f"{jws['protected']}.{encode(canonical(card))}"
        verify(jwk, decode(jws["signature"]), signed.encode())
        return [skill["id"] for skill in card["skills"]]

    before = nginx.get(CARD)
    assert skills(before) == ["conductor"]
    assert nginx.get(CARD).body == before.body

    fleet.open()
    cached = {"If-None-Match": before.headers["ETag"]}
    wait_for(lambda: nginx.get(CARD, headers=cached).status == 200, "a new card")
    assert skills(nginx.get(CARD)) == ["conductor", "conductor-cli-codex"]
