"""Reaching Redis: addresses, credentials and TLS, and what each mistake says."""

import re
import socket
import tempfile

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from harness import ROOT, TIMEOUT, free_port, wait_for
from harness.tls import Authority
from redis_rig import (
    ALICE,
    FIRST_ACL,
    PREFIX,
    Dns,
    Running,
    agent,
    assert_refuses,
    assert_works,
    documented_acl,
    get,
    wait_recovered,
)

AGENT = "a2a on; a2a_gateway http://127.0.0.1:1/v1;"
SECRET = "s3cr3t"
CLUSTER_MODE = ("--cluster-enabled", "yes", "--cluster-port", free_port())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (f"redis://:{SECRET}@", "no host"),
        (f"redis://:{SECRET}@127.0.0.1:99999", "invalid port"),
        (f"redis://:{SECRET}@127.0.0.1/two", "the database must be a number"),
        ("redis://127.0.0.1/1 database=2", "two databases"),
        (f"http://:{SECRET}@127.0.0.1", "neither a redis://"),
        (f"redis://127.0.0.1 pasword={SECRET}", "neither a redis://"),
        (f"redis://:{SECRET}@127.0.0.1:1 redis://:other@127.0.0.1:2", "differ in user or password"),
        ("redis://127.0.0.1:1 rediss://127.0.0.1:2", "must be rediss://"),
        ("redis://127.0.0.1 cert=a.pem cert_key=a.pem", "must be rediss://"),
        ("rediss://127.0.0.1 cert=a.pem", "go together"),
        ("rediss://127.0.0.1 cert_key=a.pem", "go together"),
        ("rediss://127.0.0.1 cert=missing.pem cert_key=a.pem", "missing.pem"),
        ("redis://127.0.0.1 sentinel=", "no value"),
        ("redis://127.0.0.1 ca=ca.pem", "must be rediss://"),
        ("rediss://127.0.0.1 ca=missing.pem", "missing.pem"),
        ("redis://127.0.0.1 password=file:missing.txt", "missing.txt"),
        ("redis://127.0.0.1 timeout=soon", "soon"),
        (f"redis://:{SECRET}@127.0.0.1 password={SECRET}", "both in the URL and beside it"),
    ],
)
def test_mistake_fails_the_configuration(lab, arguments, cause):
    output = lab.config_error(AGENT, f"a2a_store {arguments};")
    assert cause in output and re.search(r"nginx\.conf:\d+", output)
    assert SECRET not in output


def test_ipv6_address_is_accepted(lab):
    lab.config_ok(AGENT, "a2a_store rediss://user:pass@[::1]:6380/3;")


def test_password_from_a_file_and_database(lab):
    redis = lab.redis(password=SECRET)
    path = lab.file("password", f"{SECRET}\r\n")
    task_id = assert_works(agent(lab, f"a2a_store {redis.url}/3 password=file:{path};"))
    assert redis.call("EXISTS", f"{PREFIX}task:{task_id}", db=3) == 1
    assert redis.call("DBSIZE") == 0


def test_documented_acl_rule_with_credentials_in_the_url(lab):
    """The rule must allow every command that a script can make."""
    redis = lab.redis(password="another")
    rule = documented_acl()
    redis.call("ACL", "SETUSER", "a2a", "on", ">p@ss/w:rd%", *rule)

    store = f"a2a_store redis://a2a:p%40ss/w:rd%@127.0.0.1:{redis.port}/1;"
    runner = agent(lab, store)
    other = agent(lab, store)
    assert_works(runner)
    task = Running(runner)
    assert other.rpc("tasks/cancel", {"id": task.id}).result
    task.call.wait_closed()
    assert redis.call("ACL", "LOG") == []

    scripts = "".join(path.read_text() for path in (ROOT / "src/store/redis").glob("*.lua"))
    commands = set(re.findall(r'(?:call|later)\("([A-Z]+)"', scripts))
    assert len(commands) > 20
    for command in commands:
        categories = redis.call("COMMAND", "INFO", command)[0][6]
        allowed = {f"+{name}" for name in (command.lower(), *categories)} & set(rule)
        assert allowed and ("@dangerous" not in categories or command == "INFO"), command


def test_the_first_releases_acl_rule_still_works(lab):
    redis = lab.redis(password="another")
    redis.call("ACL", "SETUSER", "a2a", "on", f">{SECRET}", *FIRST_ACL)
    assert_works(agent(lab, f"a2a_store {redis.url} user=a2a password={SECRET};"))
    assert {entry[entry.index("object") + 1] for entry in redis.call("ACL", "LOG")} <= {"info"}


def test_unix_socket(lab):
    # A socket's path is limited to about 100 bytes.
    with tempfile.TemporaryDirectory() as directory:
        redis = lab.redis(config=f"unixsocket {directory}/r", start=False)
        nginx = agent(lab, f"a2a_store unix:{directory}/r database=2;")
        assert_refuses(nginx)
        assert "No such file" in nginx.log() and "[crit]" not in nginx.log()
        redis.start()
        wait_recovered(nginx)
        assert redis.call("DBSIZE", db=2) > 0


def test_tls_carries_a_large_task(lab):
    redis = lab.redis(tls=True, password=SECRET)
    nginx = agent(lab, redis.directive("timeout=20s"), server="client_max_body_size 4m;")
    assert_works(nginx, "0123456789" * 300_000)


def test_tls_names_the_server(lab):
    names = []
    context = lab.ca.server_context()
    context.sni_callback = lambda _, name, __: names.append(name)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(TIMEOUT)
        url = f"rediss://localhost:{listener.getsockname()[1]}"
        agent(lab, f"a2a_store {url} ca={lab.ca.path} timeout=20s;")
        with context.wrap_socket(listener.accept()[0], server_side=True) as sock:
            assert b"HELLO" in sock.recv(4096)
    assert names == ["localhost"]


def test_a_key_that_cannot_serve_fails_the_configuration(lab):
    certificate, key = lab.ca.issue("nginx")
    pem = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    locked = serialization.load_pem_private_key(key.read_bytes(), None).private_bytes(
        *pem, serialization.BestAvailableEncryption(b"passphrase")
    )
    other_kind = ed25519.Ed25519PrivateKey.generate().private_bytes(
        *pem, serialization.NoEncryption()
    )
    for cert, cert_key in (
        (key, certificate),
        (certificate, lab.ca.issue("another")[1]),
        (certificate, lab.file("other-kind.pem", other_kind)),
        (certificate, lab.file("locked.pem", locked)),
    ):
        store = f"a2a_store rediss://127.0.0.1 cert={cert} cert_key={cert_key};"
        output = lab.config_error(AGENT, store)
        assert re.search(r"cert_key= its key.* in \S*nginx\.conf:\d+", output)


@pytest.mark.parametrize("version", ["TLSv1.2", "TLSv1.3"])
def test_client_certificate(lab, version):
    redis = lab.redis("--tls-auth-clients", "yes", "--tls-protocols", version, tls=True)
    both = lab.file("both.pem", b"".join(path.read_bytes() for path in lab.ca.issue("nginx")))
    assert_works(agent(lab, redis.directive(f"cert={both} cert_key={both}")))

    (lab.dir / "stranger").mkdir()
    certificate, key = Authority(lab.dir / "stranger").issue("nginx")
    for options, hint in (
        ("", "asks for a client certificate; add cert="),
        (f"cert={certificate} cert_key={key}", "may not trust the certificate in cert="),
    ):
        nginx = agent(lab, redis.directive(options))
        assert_refuses(nginx)
        nginx.wait_log(hint)


def test_sentinel_over_tls_announces_a_name(lab):
    primary = lab.redis("--tls-auth-clients", "yes", tls=True)
    config = f"""
        tls-replication yes
        sentinel resolve-hostnames yes
        sentinel announce-hostnames yes
        sentinel monitor main localhost {primary.tls_port} 1
    """
    sentinel = lab.redis("--sentinel", "--tls-auth-clients", "yes", tls=True, config=config)
    certificate, key = lab.ca.issue("nginx")
    by_name = sentinel.directive(f"sentinel=main cert={certificate} cert_key={key}")
    store = by_name.replace("localhost", "127.0.0.1")

    # A name that a URL has is known without a resolver.
    assert_works(agent(lab, by_name))

    nginx = agent(lab, store)
    assert_refuses(nginx)
    nginx.wait_log('cannot resolve the name .*no "resolver"')

    with Dns("127.0.0.1") as dns:
        task_id = assert_works(agent(lab, store, http=dns.directive))
    assert primary.call("EXISTS", f"{PREFIX}task:{task_id}")


def test_tls_checks_the_authority_and_the_name(lab):
    redis = lab.redis(tls=True)
    nginx = agent(lab, f"a2a_store {redis.url};")
    assert_refuses(nginx)
    nginx.wait_log('certificate is not trusted for "localhost"')

    certificate, key = lab.ca.issue("elsewhere.test")
    redis = lab.redis("--tls-cert-file", certificate, "--tls-key-file", key, tls=True)
    for host in ("localhost", "127.0.0.1"):
        nginx = agent(lab, redis.directive().replace("localhost", host))
        assert_refuses(nginx)
        nginx.wait_log("(?i)(hostname|address) mismatch")


@pytest.mark.parametrize(
    ("arguments", "password", "options", "cause"),
    [
        ((), "right", f"password={SECRET}", "user name or password .* is wrong"),
        ((), "right", "", "needs a password"),
        ((), None, "database=99", "DB index is out of range"),
        (CLUSTER_MODE, None, "", 'no address for slot \\d+, which holds namespace "default"'),
        (CLUSTER_MODE, None, "sentinel=main", "it is not a sentinel"),
        (("--replicaof", "127.0.0.1", free_port()), None, "", "it is a replica"),
        (("--sentinel",), None, "", "add sentinel=NAME"),
        (("--sentinel",), None, "sentinel=main", 'knows no primary named "main"'),
        ((), None, "sentinel=main", "it is not a sentinel"),
        (("--rename-command", "HELLO", ""), None, f"password={SECRET}", "6.2 or later"),
    ],
)
def test_unfit_server_is_named_once(lab, arguments, password, options, cause):
    redis = lab.redis(*arguments, password=password)
    nginx = agent(lab, f"a2a_store {redis.url} {options};")
    for _ in range(5):
        assert_refuses(nginx)

    def attempts():
        return int(re.search(r"total_connections_received:(\d+)", redis.call("INFO"))[1])

    # Each look at the count is a connection too.
    first, looks = attempts(), []
    wait_for(lambda: looks.append(1) or attempts() - len(looks) >= first + 2, "two more attempts")
    assert 1 <= len(re.findall(cause, nginx.log())) <= 2
    assert SECRET not in nginx.log() and ALICE not in nginx.log()


def test_several_urls_of_plain_servers_are_refused(lab):
    nginx = agent(lab, f"a2a_store {lab.redis().url} {lab.redis().url};")
    assert_refuses(nginx)
    nginx.wait_log("not in cluster mode.* with sentinel=NAME")


def test_name_is_resolved_again(lab):
    old = lab.redis()
    new = lab.redis("--bind", "127.0.0.1", "127.0.0.2")
    with Dns(None) as dns:
        # "localhost" is known at load, so nothing asks the system's name server.
        nginx = agent(lab, f"a2a_store redis://localhost:{old.port};", http=dns.directive)
        assert_works(nginx)

        old.stop()
        new.call("CONFIG", "SET", "bind", "127.0.0.2", "port", old.port)
        assert_refuses(nginx)
        dns.address = "127.0.0.2"
        wait_recovered(nginx)


def test_databases_and_namespaces_are_apart(lab):
    redis = lab.redis()
    task_id = assert_works(agent(lab, redis.directive()))
    for store, server in (("database=1", ""), ("", "a2a_namespace other;")):
        nginx = agent(lab, redis.directive(store), server=server)
        assert "not found" in get(nginx, task_id).error["message"].lower()
