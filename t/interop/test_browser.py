"""The official JavaScript client in Chromium, on pages of other origins than the agent's."""

import json
import shutil
from types import SimpleNamespace

import pytest
from playwright.sync_api import Error, sync_playwright

from harness import ROOT, Gate, Reply, chat, wait_for

MODULES = ROOT / "build/a2a-js/node_modules"
IMPORTS = {
    "sdk": "/a2a-js-1/dist/index.js",
    "sdk/client": "/a2a-js-1/dist/client/index.js",
    "jose": "/jose/dist/webapi/index.js",
}

PAGE = """<!doctype html><script type="importmap">%s</script><script type="module">
import { SendMessageRequest, Task } from "sdk";
import * as sdk from "sdk/client";

window.call = async ({ url, binding = "JsonRpc", token, credentials, stream }) => {
  const fetchImpl = async (to, init) => (window.reply = await fetch(to, { ...init, credentials }));
  const client = await new sdk.ClientFactory({
    transports: [new sdk[`${binding}TransportFactory`]({ fetchImpl })],
    cardResolver: new sdk.DefaultAgentCardResolver({ fetchImpl }),
  }).createFromUrl(url);
  const options = { serviceParameters: token ? { Authorization: `Bearer ${token}` } : {} };
  const request = SendMessageRequest.fromJSON({
    message: { messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [{ text: "Hello" }] },
  });

  if (!stream) {
    const { id } = await client.sendMessage(request, options);
    return Task.toJSON(await client.getTask({ id }, options)).artifacts[0].parts[0].text;
  }
  window.text = "";
  for await (const { payload } of client.sendMessageStream(request, options)) {
    for (const part of payload.value.artifact?.parts ?? []) window.text += part.content.value;
  }
  return window.text;
};
</script>"""

SESSIONS = """
map "$http_authorization|$cookie_session" $verified { "~^Bearer good\\|" ann; "~\\|good$" ann; }
log_format cookies "$request_method $uri $http_cookie $status";
"""


SEND = {"method": "message/send", "params": {"messages": [{"role": "user", "content": "Hello"}]}}


def serve(request):
    if request.path.endswith(".js"):
        return Reply((MODULES / request.path[1:]).read_bytes(), type="text/javascript")
    return Reply(PAGE % json.dumps({"imports": IMPORTS}), type="text/html")


@pytest.fixture(scope="module")
def site(module_lab):
    """Cookies know no ports, so a browser has the agent's for both pages' requests."""
    named, other, gateway = module_lab.mock(serve), module_lab.mock(serve), module_lab.mock()
    login = (
        "auth_request /verify; auth_request_set $user $verified; a2a_identity $user scope=manage;"
    )
    nginx = module_lab.nginx(
        f"""
        a2a_gateway {gateway.url}/v1; a2a_mcp on; a2a_cors {named.url}/;
        location /keyed {{ a2a on; a2a_namespace keyed; a2a_key app secret; }}
        location /login {{ a2a on; a2a_namespace login; {login} a2a_cors {named.url} any; }}
        location = /verify {{ if ($verified = "") {{ return 401; }} return 204; }}
        access_log access.log cookies;
        """,
        http=SESSIONS,
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=[
                "--disable-background-networking",
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            ],
        )
        context = browser.new_context()
        context.add_cookies([{"name": "session", "value": "good", "url": nginx.url}])

        def tab(origin):
            page = context.new_page()
            page.goto(origin.url)
            return page

        yield SimpleNamespace(
            url=nginx.url,
            gateway=gateway,
            log=nginx.dir / "access.log",
            named=tab(named),
            other=tab(other),
        )


def call(page, url, **options):
    return page.evaluate("(options) => call(options)", {"url": f"{url}/"} | options)


def post(page, url, message, credentials="same-origin", **headers):
    init = {
        "method": "POST",
        "credentials": credentials,
        "headers": {"Content-Type": "application/json"} | headers,
        "body": json.dumps({"jsonrpc": "2.0", "id": 1} | message),
    }
    return fetch(page, url, init)


def fetch(page, url, init):
    script = "async ([url, init]) => (window.reply = await fetch(url, init)).status"
    return page.evaluate(script, [url, init])


@pytest.mark.parametrize("binding", ["JsonRpc", "Rest"])
def test_send_stream_and_refusal(site, binding):
    page, url = site.named, f"{site.url}/keyed"
    assert call(page, url, binding=binding, token="secret") == "echo: Hello"

    gate = Gate()
    site.gateway.queue(chat("one", gate, " two"))
    options = {"url": f"{url}/", "binding": binding, "token": "secret", "stream": True}
    page.evaluate("(options) => { window.text = ''; window.done = call(options); }", options)
    page.wait_for_function("window.text === 'one'")
    gate.open()
    assert page.evaluate("window.done") == "one two"

    with pytest.raises(Error, match="Unauthorized"):
        call(page, url, binding=binding, token="wrong")
    assert page.evaluate("reply.status") == 401
    assert page.evaluate("reply.headers.get('WWW-Authenticate')").startswith("Bearer")


def test_an_origin_that_is_not_admitted_reads_nothing(site):
    with pytest.raises(Error, match="Failed to fetch"):
        call(site.other, f"{site.url}/keyed", token="secret")


def test_a_token_that_auth_request_verifies_works_from_any_origin(site):
    assert post(site.other, f"{site.url}/login", SEND, Authorization="Bearer good") == 200


def test_a_page_can_hold_an_mcp_session(site):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "page"}}
    url, headers = f"{site.url}/keyed/mcp", {"Authorization": "Bearer secret"}
    assert post(site.named, url, {"method": "initialize", "params": hello}, **headers) == 200

    headers["Mcp-Session-Id"] = site.named.evaluate("reply.headers.get('Mcp-Session-Id')")
    assert headers["Mcp-Session-Id"]
    assert post(site.named, url, {"method": "tools/list"}, **headers) == 200


def test_a_cookie_counts_for_a_named_origin_alone(site):
    url = f"{site.url}/login"
    assert call(site.named, url, credentials="include") == "echo: Hello"
    calls = len(site.gateway.requests)

    for headers in ({}, {"Authorization": "Bearer made-up"}):
        with pytest.raises(Error, match="Failed to fetch"):
            post(site.other, url, SEND, "include", **headers)
    assert post(site.other, url, SEND) == 401

    # These need no preflight, so they do arrive with the cookie.
    for method, path in (("GET", "tasks"), ("POST", "tasks/1/cancel")):
        target = f"{url}/api/{path}"
        with pytest.raises(Error, match="Failed to fetch"):
            fetch(site.other, target, {"method": method, "credentials": "include"})
        line = f"{method} /login/api/{path} session=good 403"
        wait_for(lambda line=line: line in site.log.read_text(), line)

    assert len(site.gateway.requests) == calls
