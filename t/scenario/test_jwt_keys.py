"""An issuer's keys: discovery, rotation and outages, on two workers."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Gate, Reply, wait_for
from harness.client import Client
from harness.dns import Dns
from harness.util import free_port
from tokens import Issuer, Key

OPENID = "/realm/.well-known/openid-configuration"


class Served(Issuer):
    """An issuer on a mock, with an agent that trusts it."""

    def __init__(self, lab, tls=False):
        self.lab = lab
        self.mock = lab.mock(Reply(status=404), tls=tls)
        super().__init__(f"{self.mock.url}/realm")
        self.document = {"issuer": self.url, "jwks_uri": f"{self.mock.url}/keys"}
        self.headers = {}
        self.mock.on(OPENID, lambda _: Reply(self.document))
        self.publish()

    def publish(self):
        self.mock.on("/keys", lambda _: Reply(self.jwks(), headers=self.headers))

    def start(self, lines="", server="", workers=2, **settings):
        block = f"a2a_jwt {{ issuer {self.url}; audience agents; allow any; {lines} }}"
        server = f"a2a on; a2a_key app app; {block} {server}"
        self.nginx = self.lab.nginx(server, workers=workers, listen="reuseport", **settings)
        return self.nginx

    def ask(self, token=None):
        return self.nginx.get("/a2a/tasks", key=token or self.token())

    def statuses(self, token):
        """Enough requests to reach both workers."""
        return {self.ask(token).status for _ in range(12)}

    def junk(self):
        return self.ask(self.token(header={"kid": Key().kid})).status

    def fetches(self):
        return sum(request.path == "/keys" for request in self.mock.requests)


@pytest.fixture
def issuer(lab):
    return Served(lab)


@pytest.fixture(scope="module")
def flooded(module_lab):
    """Its two tests are the first and the last, so that the others fill the wait."""
    issuer = Served(module_lab)
    issuer.began = time.monotonic()
    issuer.start()
    assert {issuer.junk() for _ in range(50)} == {401}
    return issuer


def test_junk_causes_a_few_fetches_and_then_one_in_five_seconds(flooded):
    assert 3 <= flooded.fetches() <= 1 + 3 + (time.monotonic() - flooded.began) / 5


def test_requests_at_the_start_wait_for_the_hosts_one_fetch(issuer):
    gate = Gate()
    issuer.mock.on("/keys", Reply(issuer.jwks(), hold=gate))
    nginx = issuer.start()
    gate.wait_reached()

    request = f"GET /a2a/tasks HTTP/1.0\r\nAuthorization: Bearer {issuer.token()}\r\n\r\n"
    waiting = [nginx.connect() for _ in range(8)]
    for sock in waiting:
        sock.sendall(request.encode())
    waiting.pop().close()
    assert issuer.ask("app").status == 200

    gate.open()
    assert {sock.recv(12) for sock in waiting} == {b"HTTP/1.1 200"}
    assert issuer.fetches() == 1


def test_a_new_key_works_at_once_and_ends_the_remembered_tokens_of_the_old(issuer):
    issuer.start()
    old = issuer.token()
    assert issuer.statuses(old) == {200}

    issuer.keys = [Key()]
    with ThreadPoolExecutor(8) as pool:
        assert {reply.status for reply in pool.map(issuer.ask, [None] * 8)} == {200}
    assert issuer.statuses(old) == {401}


def test_a_new_key_under_the_old_id_is_fetched_too(issuer):
    issuer.start()
    assert issuer.ask().status == 200

    issuer.keys = [Key(kid=issuer.keys[0].kid)]
    assert issuer.ask().status == 200


def test_a_withdrawn_key_ends_with_the_sets_max_age(issuer):
    issuer.headers = {"Cache-Control": "public, max-age=1"}
    issuer.start()
    token = issuer.token()
    assert issuer.ask(token).status == 200

    issuer.keys = [Key()]
    wait_for(lambda: issuer.ask(token).status == 401)


def test_the_last_good_keys_outlast_bad_replies_a_reload_and_a_worker(issuer):
    nginx = issuer.start()
    assert issuer.ask().status == 200

    for reply, logged in [
        (Reply({"keys": []}), "has no key for signatures"),
        (Reply("<html>"), "is not valid JSON"),
        (Reply(status=302, headers={"Location": "/"}), "redirects are not followed"),
    ]:
        issuer.mock.on("/keys", reply)
        assert logged in issuer.ask(issuer.token(Key())).text
        nginx.wait_log(f"{logged}.*the last good keys are kept")

    issuer.mock.stop()
    old = nginx.reload()
    nginx.wait_log("discovery document could not be fetched")
    nginx.kill_worker(next(pid for pid in nginx.workers() if pid not in old))
    assert issuer.statuses(issuer.token(jti="unseen")) == {200}


def test_a_fetch_goes_on_when_its_worker_dies(issuer):
    gate = Gate()
    issuer.mock.queue(Reply(hold=gate))
    nginx = issuer.start("timeout 1h;")
    gate.wait_reached()

    for pid in nginx.workers():
        nginx.kill_worker(pid)
    wait_for(lambda: issuer.ask().status == 200)


def test_without_keys_tokens_get_503_until_the_issuer_is_back(issuer):
    issuer.mock.on("/keys", Reply(status=500))
    nginx = issuer.start(server="a2a_mcp on;")

    token, ping = issuer.token(), {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    for reply in (
        issuer.ask(),
        nginx.post("/a2a/mcp", ping, key=token),
        nginx.get("/api/a2a/tasks", key=token),
    ):
        assert reply.status == 503 and "the key set got HTTP 500" in reply.text
        assert 1 <= int(reply.headers["Retry-After"]) <= 4
    assert issuer.ask("app").status == 200

    issuer.publish()
    nginx.reload()
    wait_for(lambda: issuer.ask().status == 200)


def test_an_issuer_that_hangs_times_out(issuer):
    issuer.mock.on(OPENID, Reply(hold=Gate()))
    issuer.start("timeout 50ms;")
    assert "could not be fetched: timed out" in issuer.ask().text


def test_discovery_must_name_the_same_issuer(issuer):
    issuer.document["issuer"] += "/"
    issuer.start()
    assert f'discovery document, which has \\"{issuer.url}/' in issuer.ask().text
    assert issuer.fetches() == 0


def test_an_oauth_server_without_openid_is_discovered(issuer):
    issuer.mock.on(OPENID, Reply(status=404))
    issuer.mock.on("/.well-known/oauth-authorization-server/realm", Reply(issuer.document))
    issuer.start()
    assert issuer.ask().status == 200


def test_keys_on_another_host_need_a_resolver_and_a_trusted_certificate(lab):
    issuer = Served(lab, tls=True)
    other = lab.mock(Reply(issuer.jwks()), tls="keys.test")
    issuer.document["jwks_uri"] = f"https://keys.test:{other.port}/certs?v=2"
    ca = f"ca {lab.ca.path};"

    issuer.start(ca)
    assert "resolver" in issuer.ask().text

    with Dns({"keys.test": ["127.0.0.1"], "wrong.test": ["127.0.0.1"]}) as dns:
        issuer.start(ca, dns.directive)
        assert issuer.ask().status == 200
        assert other.requests[0].target == "/certs?v=2"

        issuer.document["jwks_uri"] = f"https://wrong.test:{other.port}/certs"
        issuer.start(ca, dns.directive)
        assert issuer.ask().status == 503


def test_an_https_issuer_cannot_lead_to_plain_http(lab):
    issuer = Served(lab, tls=True)
    plain = lab.mock(Reply(issuer.jwks()))
    issuer.document["jwks_uri"] = plain.url

    issuer.start(f"ca {lab.ca.path};")
    assert "is plain HTTP" in issuer.ask().text
    assert plain.requests == []


def test_jwks_may_be_a_location_that_adds_a_credential(issuer):
    location = f"proxy_pass {issuer.mock.url}/keys; proxy_set_header Authorization own;"
    issuer.start("jwks /jwks;", f"location = /jwks {{ internal; {location} }}")

    assert issuer.ask().status == 200
    assert [request.headers["Authorization"] for request in issuer.mock.requests] == ["own"]


def test_one_local_uri_in_several_servers_gives_each_its_own_keys(lab):
    """Kubernetes clusters have one issuer by default, so only their keys differ."""
    issuers, port = [Issuer() for _ in range(3)], free_port()

    def agent(issuer=None):
        keys = f"200 '{json.dumps(issuer.jwks())}'" if issuer else "500"
        return f"""
            a2a on; location = /jwks {{ internal; return {keys}; }}
            a2a_jwt {{ issuer {issuers[0].url}; audience agents; jwks /jwks; allow any; }}
        """

    one = "server_name one; a2a_namespace one; %s"
    two = "server { listen 127.0.0.1:@PORT@; server_name two; a2a_namespace two; %s }"
    three = f"server {{ listen 127.0.0.1:{port}; server_name one; a2a_namespace three; %s }}"
    nginx = lab.nginx(one % agent(issuers[0]), two % agent(issuers[1]) + three % agent(issuers[2]))

    def admitted():
        return [
            [
                n
                for n, issuer in enumerate(issuers)
                if client.get("/a2a/tasks", key=issuer.token(), headers={"Host": host}).status
                == 200
            ]
            for client, host in ((nginx, "one"), (nginx, "two"), (Client(port), "three"))
        ]

    assert admitted() == [[0], [1], [2]]

    nginx.reload(server=one % agent(), http=three % agent() + two % agent())
    assert admitted() == [[0], [1], [2]]


def test_a_disabled_agent_says_why_it_has_no_keys(issuer):
    block = f"a2a_jwt {{ issuer {issuer.url}; audience agents; allow any; }}"
    reply = issuer.lab.nginx("a2a off;" + block).get("/a2a/tasks", key=issuer.token())
    assert reply.status == 503 and "the agent is disabled" in reply.text
    assert issuer.mock.requests == []


def test_a_worker_that_leaves_answers_those_who_wait_for_keys(issuer):
    gate = Gate()
    issuer.mock.on("/keys", Reply(issuer.jwks(), hold=gate))
    nginx = issuer.start(workers=1)
    gate.wait_reached()

    sock = nginx.connect()
    sock.sendall(
        f"GET /a2a/tasks HTTP/1.0\r\nAuthorization: Bearer {issuer.token()}\r\n\r\n".encode()
    )
    assert issuer.ask("app").status == 200
    nginx.reload()

    gate.open()
    assert sock.recv(12) == b"HTTP/1.1 200"


def test_junk_that_goes_on_does_not_stop_a_rotation(flooded):
    flooded.keys.append(Key())
    wait_for(lambda: flooded.junk() == 401 and flooded.ask().status == 200)
