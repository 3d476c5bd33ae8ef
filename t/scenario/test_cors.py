"""a2a_cors: mistakes in the directive, and client certificates.  The rest is in t/cors.t."""

import pytest

from harness import Client, Reply
from harness.skills import params, rpc, skills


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
