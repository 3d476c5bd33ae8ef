"""conf-examples/sso.conf, with tokens of a real oidc-provider and the official MCP clients."""

import base64
import json
import os
import subprocess
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest

from harness import ROOT, TIMEOUT, Client, free_port
from test_conf_examples import answer, curl, run, send  # noqa: F401

HERE = Path(__file__).parent
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def node(modules):
    return os.environ | {"NODE_PATH": str(ROOT / f"build/{modules}/node_modules")}


class Provider(Client):
    def __init__(self):
        super().__init__(free_port())
        self.process = subprocess.Popen(
            ["node", HERE / "provider.cjs", str(self.port)],
            env=node("oidc"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.rotate()

    def rotate(self):
        print(file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "ready\n"

    def stop(self):
        self.process.kill()
        self.process.wait()

    def grant(self, client, **form):
        basic = base64.b64encode(f"{client}:secret".encode()).decode()
        reply = self.post(
            "/token", urlencode(form), headers=FORM | {"Authorization": f"Basic {basic}"}
        )
        assert reply.status == 200, reply
        return reply.json

    def token(self, client="ES256", resource="urn:agents", scope="agents.use"):
        form = {"grant_type": "client_credentials", "resource": resource, "scope": scope}
        return self.grant(client, **form)["access_token"]

    def sign_in(self, user):
        """The tokens of a person who fills in the provider's own forms."""
        back = {"redirect_uri": f"{self.url}/signed-in"}
        query = {"client_id": "RS256", "response_type": "code", "scope": "openid agents.use"}
        location = "/auth?" + urlencode(query | back | {"resource": "urn:agents"})
        forms = [{"prompt": "login", "login": user, "password": "any"}, {"prompt": "consent"}]
        cookies = {}

        while "/signed-in" not in urlsplit(location).path:
            headers = {"Cookie": "; ".join(f"{name}={value}" for name, value in cookies.items())}
            path = location.removeprefix(self.url)
            if path.startswith("/interaction"):
                reply = self.post(path, urlencode(forms.pop(0)), headers=headers | FORM)
            else:
                reply = self.get(path, headers=headers)
            for cookie in reply.headers.get_all("Set-Cookie", []):
                cookies.update([cookie.split(";")[0].split("=", 1)])
            location = reply.headers["Location"]

        [code] = parse_qs(urlsplit(location).query)["code"]
        return self.grant("RS256", grant_type="authorization_code", code=code, **back)


@pytest.fixture(scope="module")
def provider():
    provider = Provider()
    with provider.process:
        yield provider
        provider.stop()


@pytest.fixture
def gateway(lab):
    return lab.mock()


@pytest.fixture
def nginx(run, provider, gateway):  # noqa: F811
    port = free_port()
    addresses = {
        "https://login.example.com/realms/staff": provider.url,
        # With a client's id among the audiences, only its shape gives an ID token away.
        "https://agents.example.com/a2a/mcp": f"http://127.0.0.1:{port}/a2a/mcp RS256",
        "127.0.0.1:4000": gateway.address,
    }
    return run("sso", addresses, port=port)


def test_sso(nginx, provider, gateway):
    tokens = provider.sign_in("ann")
    task = curl(nginx, "sso", TOKEN=tokens["access_token"])["result"]["task"]
    assert task["artifacts"][0]["parts"][0]["text"] == "echo: Hello"
    assert gateway.requests[0].headers["Authorization"] == "Bearer gateway-secret"

    managed = nginx.get(f"/api/a2a/tasks/{task['id']}", key="ops-secret").json["task"]
    assert managed["owner"] == f"jwt:{provider.url}#ann"

    for algorithm in ("RS256", "PS256", "ES256", "EdDSA"):
        assert answer(send(nginx, key=provider.token(algorithm))) == "echo: Hello"

    for token, status, reason in [
        (tokens["id_token"], 401, "is an ID token"),
        (provider.token(resource="urn:payroll"), 401, "is not for this agent"),
        (provider.token(resource="", scope=""), 401, "is not a JWT"),
        (provider.token(scope="agents.audit"), 403, "fit no"),
    ]:
        reply = send(nginx, key=token)
        assert reply.status == status and reason in reply.error["message"]


def test_the_official_mcp_clients_find_the_issuer_and_sign_in(nginx, provider):
    command = ["node", HERE / "mcp_client.cjs", f"{nginx.url}/a2a/mcp", provider.url]
    output = subprocess.check_output(command, env=node("mcp-js"), timeout=TIMEOUT)
    assert json.loads(output) == ["echo: Hello"] * 2


def test_the_provider_changes_its_keys_and_then_goes_down(nginx, provider):
    old = provider.token()
    assert answer(send(nginx, key=old))

    provider.rotate()
    new, unused = provider.token(), provider.token("EdDSA")
    assert answer(send(nginx, key=new))
    assert "unknown key" in send(nginx, key=old).error["message"]

    provider.stop()
    assert send(nginx, key=old).status == 401
    nginx.wait_log("the last good keys are kept")
    assert answer(send(nginx, key=unused))
