"""What a new user gets wrong first, and bodies as the tools of Windows write them."""

import json

import pytest

from harness import free_port

HELLO = {"messages": [{"role": "user", "content": "Grüße, it's me"}]}
REQUEST = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": HELLO}
BODY = json.dumps(REQUEST, ensure_ascii=False)

FORM = "application/x-www-form-urlencoded"
NOT_UTF8 = "the body must be in UTF-8"
QUOTES = "if a shell changed the quotes, send the body from a file"


@pytest.fixture(scope="module")
def site(module_lab):
    gateways = {
        "good": f"{module_lab.mock().url}/v1",
        "unserved": "/v1",
        "page": "/site/v1",
        "down": f"http://127.0.0.1:{free_port()}/v1",
    }
    agents = [f"location /{name} {{ a2a on; a2a_gateway {to}; }}" for name, to in gateways.items()]
    others = "location /bare { a2a on; } location /site/ { return 200 '<html>'; }"
    return module_lab.nginx(f"a2a_namespace one; {others} {' '.join(agents)}")


@pytest.mark.parametrize(
    ("agent", "advice"),
    [
        ("bare", "needs a2a_gateway, a2a_provider or a2a_skill"),
        ("unserved", "API [404]: the target has no chat API; check its path"),
        ("page", "API [200]: the reply is not valid JSON"),
        ("down", 'The call to the gateway for "auto" failed: the connection failed'),
    ],
)
def test_a_gateway_that_is_missing_or_wrong_is_named(site, agent, advice):
    assert advice in site.rpc("message/send", HELLO, path=f"/{agent}").error["message"]


@pytest.mark.parametrize(
    ("secret", "advice"),
    [
        ("$API_KEY", "variables are not expanded in a secret"),
        ('"${API_KEY}"', "variables are not expanded in a secret"),
        ("../app.key", 'to read that file, write "file:" before its name'),
    ],
)
def test_the_name_of_a_secret_is_not_taken_for_the_secret(lab, secret, advice):
    lab.file("app.key", "secret")
    assert advice in lab.config_error(f"a2a on; a2a_key app {secret};")


def test_a_secret_may_look_a_little_like_a_name(lab):
    lab.config_ok("a2a on; a2a_key a /9j/4AAQ.Sk+Z==; a2a_key b $2y$Secret;")


@pytest.mark.parametrize(
    "body",
    [
        # ConvertTo-Json in Windows PowerShell: CRLF, two spaces after a colon, ' as an escape.
        json.dumps(REQUEST, indent=4, separators=(",", ":  "))
        .replace("'", r"\u0027")
        .replace("\n", "\r\n"),
        f"\ufeff{BODY}\r\n",
        json.dumps(REQUEST, indent="\t", ensure_ascii=False).replace("\n", "\r"),
    ],
    ids=["ConvertTo-Json", "Out-File", "tabs and CR"],
)
@pytest.mark.parametrize("type", [FORM, 'Application/JSON;charset="UTF-8"'])
def test_the_layout_of_a_body_makes_no_difference(site, body, type):
    result = site.post("/good", body, headers={"Content-Type": type}).result
    assert result["artifacts"][0]["content"] == "echo: Grüße, it's me"


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        (BODY.encode("latin-1"), NOT_UTF8),
        (BODY.encode("utf-16"), NOT_UTF8),
        (BODY.encode("utf-16-le"), NOT_UTF8),
        (BODY.replace('"', "").join("''"), QUOTES),
        (BODY.replace('"', ""), QUOTES),
        (BODY.replace('"', '\\"'), QUOTES),
        ("", "the body is empty"),
    ],
    ids=["Latin-1", "UTF-16", "UTF-16LE", "cmd.exe", "PowerShell", "backslashes", "empty"],
)
def test_a_spoilt_body_gets_its_cause(site, body, advice):
    error = site.post("/good", body, headers={"Content-Type": FORM}).error
    assert error["code"] == -32700 and error["data"]["detail"].endswith(advice)
