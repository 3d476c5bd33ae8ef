"""a2a_cors: mistakes in the directive, certificates and signed tokens.  See t/cors.t too."""

import pytest

from harness import Client, Reply
from harness.skills import params, rpc, skills
from tokens import Issuer


@pytest.mark.parametrize(
    "words, cause",
    [
        ("app.example", 'must begin with a scheme, such as "https://"'),
        ("localhost:3000", "must begin with a scheme"),
        ("https://app.example/chat", "no path, query or user"),
        ("https://app.example?a", "no path, query or user"),
        ("https://ann@app.example", "no path, query or user"),
        ("https://*.example", "no wildcards"),
        ("$http_origin", "no variables"),
        ("null", "any site can make a page"),
        ("file:///app.html", "serve it over HTTP"),
        ("https://bücher.example", '"xn--"'),
        ("https://", "its host must be"),
        ("http://[::g]", "IPv6 address is not valid"),
        ("https://app.example:70000", "from 1 to 65535"),
        ("off any", "cannot stand beside origins"),
        ("off; a2a_cors any", 'follows "a2a_cors off"'),
        ('""', "names nothing"),
    ],
)
def test_a_mistake_is_named(lab, words, cause):
    assert cause in lab.config_error(f"a2a on; a2a_cors {words};")


def test_a_certificate_counts_only_for_a_named_origin(lab):
    nginx = lab.nginx(
        f"""
        ssl_client_certificate {lab.ca.path}; ssl_verify_client optional;
        {skills(s=lab.mock(Reply("done")).url)}
        a2a_cors any https://app.example; a2a_identity $user;
        """,
        http='map $http_authorization $user { "Bearer good" bob; default $ssl_client_s_dn; }',
        tls=True,
    )
    context = lab.ca.client_context()
    context.load_cert_chain(*lab.ca.issue("ann"))
    ann = Client(nginx.port, tls=context)

    def status(client, origin, key=None):
        return rpc(client, "SendMessage", params("s"), {"Origin": origin}, key=key).status

    assert status(ann, "https://app.example") == 200
    assert status(ann, "https://elsewhere.example") == 403
    assert status(ann, "https://elsewhere.example", "made-up") == 403
    assert status(nginx, "https://elsewhere.example", "good") == 200


def test_a_page_finds_the_issuer_and_calls_with_its_token(lab):
    issuer = Issuer()
    server = (
        f"a2a on; a2a_mcp on; a2a_cors *; a2a_skill s {{ pass {lab.mock(Reply('done')).url}; }}"
    )
    nginx = lab.nginx(server + issuer.block(lab))
    nginx.headers = {"Origin": "https://elsewhere.example", "Cookie": "theme=dark"}
    metadata = "/.well-known/oauth-protected-resource/a2a/mcp"

    replies = [
        nginx.rpc("ping", path="/a2a/mcp"),
        nginx.request("OPTIONS", metadata, headers={"Access-Control-Request-Method": "GET"}),
        nginx.get(metadata),
        nginx.rpc("ping", path="/a2a/mcp", key=issuer.token()),
        rpc(nginx, "SendMessage", params("s"), key=issuer.token()),
        nginx.get("/a2a/healthz"),
    ]
    assert [reply.status for reply in replies] == [401, 204, 200, 200, 200, 200]
    assert all(reply.headers.get_all("Access-Control-Allow-Origin") == ["*"] for reply in replies)
    assert metadata in replies[0].headers["WWW-Authenticate"]
