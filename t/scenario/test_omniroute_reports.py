"""Behind OmniRoute, the reports agree with its own figures."""

import pytest

from harness import Raw, Reply
from omniroute import ACME, FLAKY, OmniRoute
from routing import ask
from test_reports import report as any_report
from test_reports import send

KEYS = "a2a_key app app-secret; a2a_key bob bob-secret; a2a_key ops ops-secret scope=manage;"


def start(lab, version="3.7", login=False, options=""):
    gateway = OmniRoute(lab, version)
    gateway.require_login = login
    ng = lab.nginx(
        f"a2a on; {KEYS} a2a_gateway {gateway.url}/v1 reports={gateway.url}/api {options};"
    )
    ng.headers = {"Authorization": "Bearer app-secret"}
    return ng, gateway


def report(ng, skill, text="", key="app-secret"):
    return any_report(ng, skill, text, key=key)


def candidates(ng, **options):
    return {c["name"]: c for c in report(ng, "provider-discovery", **options)[1]["candidates"]}


def estimates(meta):
    return {row["model"]: row["cost"] for row in meta["conversation"]["estimates"]}


def priced(meta, price_in, price_out):
    sizes = meta["conversation"]
    return pytest.approx(
        (sizes["inputTokens"] * price_in + sizes["outputTokens"] * price_out) / 1e6
    )


@pytest.mark.parametrize("login", [True, False])
@pytest.mark.parametrize("options", ["", "key=gateway-secret auth=key"])
def test_health_names_the_provider_that_failed(lab, login, options):
    ng, _ = start(lab, login=login, options=options)
    assert ask(ng, model="mistyped/m1").state == "failed"
    assert ask(ng).text == "Hello"
    _, meta = report(ng, "health-report", key="ops-secret")
    assert meta["status"] == "healthy"
    assert meta["providerSummary"] == {"total": 4, "healthy": 4, "degradedCount": 0, "untested": 3}

    # OmniRoute counts these under two names.
    assert ask(ng, model="safe").text == "Hello"
    for _ in range(2):
        assert ask(ng, model="flaky/m1").state == "failed"

    text, meta = report(ng, "health-report", key="ops-secret")
    assert (meta["status"], meta["activeRateLimits"]) == ("degraded", [])
    assert meta["providerSummary"] == {"total": 4, "healthy": 3, "degradedCount": 1, "untested": 2}
    (row,) = meta["degradedProviders"]
    assert (row["provider"], row["name"], row["failures"]) == (FLAKY, "flaky", 2)
    assert text.endswith("\n\n- flaky: breaker CLOSED, 2 failures\n")


@pytest.mark.parametrize(("version", "wait"), [("3.7", 0), ("3.8", 2500)])
def test_health_names_a_provider_that_waits_out_a_limit(lab, version, wait):
    ng, gateway = start(lab, version)
    assert ask(ng, model="acme/m1").text == "Hello"
    gateway.waiting.add(ACME)
    text, meta = report(ng, "health-report", key="ops-secret")
    assert [(row["name"], row["retryAfterMs"]) for row in meta["degradedProviders"]] == [
        ("acme", wait)
    ]
    assert "- acme: at its rate limit" in text
    assert candidates(ng, key="ops-secret")["acme"]["active"] is False


def test_health_says_what_an_ordinary_key_may_know_of_3_8(lab):
    ng, _ = start(lab, "3.8", login=True, options="; a2a_default_model flaky/m1")
    text, meta = report(ng, "health-report")
    assert (meta["status"], meta["gatewayStatus"]) == ("healthy", "healthy")
    assert "scope manage" in meta["gatewayError"] and "only its overall status" in text

    assert ask(ng).state == "failed"
    text, meta = report(ng, "health-report")
    assert [row["provider"] for row in meta["degradedProviders"]] == ["gateway"]
    assert "rate limit" not in text

    _, meta = report(ng, "health-report", key="ops-secret")
    assert [row["name"] for row in meta["degradedProviders"]] == ["flaky"]
    assert "gatewayError" not in meta


def test_discovery_lists_real_providers_with_what_is_told_of_them(lab):
    ng, gateway = start(lab)
    ask(ng, model="mistyped/m1")
    ask(ng, model="safe")

    text, meta = report(ng, "provider-discovery")
    assert meta["recommendedProvider"] == ACME and "Recommended: acme\n" in text
    assert [
        (c["name"], c["health"], c["modelCount"], c["free"], c["auth"], c.get("tokenStatus"))
        for c in meta["candidates"]
    ] == [
        ("acme", "healthy", 2, None, "apikey", None),
        ("claude", "unknown", 1, False, "oauth", "valid"),
        ("groq", "unknown", 1, True, "apikey", None),
        ("flaky", "recovering", 1, False, "apikey", None),
    ]

    gateway.token_status = "expired"
    gateway.breakers[ACME] = {"state": "OPEN", "failures": 12}
    found = candidates(ng)
    assert [name for name in found if found[name]["active"]] == list(found)[:2] == ["groq", "flaky"]
    assert (found["acme"]["health"], found["claude"]["tokenStatus"]) == ("down", "expired")


def test_discovery_does_with_what_an_ordinary_key_may_read(lab):
    ng, _ = start(lab, login=True)
    found = candidates(ng)
    assert set(found) == {"acme", "flaky", "claude", "groq"}
    assert {(c["free"], c["auth"]) for c in found.values()} == {(None, "caller")}


def test_3_8_tells_free_tiers(lab):
    ng, _ = start(lab, "3.8", login=True)
    found = candidates(ng, key="ops-secret")
    assert [found[name]["free"] for name in ("claude", "groq", "flaky")] == [True, True, False]
    _, meta = report(ng, "quota-management", "free", key="ops-secret")
    assert meta["freeProviders"] == ["claude", "groq"]


def test_quota_tells_accounts_apart_and_ranks_the_unusable_last(lab):
    ng, gateway = start(lab)
    gateway.token_status = "expired"
    gateway.breakers["flaky"] = {"state": "OPEN", "failures": 12}
    text, meta = report(ng, "quota-management", "ranking")
    assert [(row["provider"], row["name"], row["available"]) for row in meta["quotas"]] == [
        (ACME, "acme main", True),
        ("groq", "work", True),
        ("groq", "home", True),
        (FLAKY, "flaky main", False),
        ("claude", "ann@example.com", False),
    ]
    assert "2. groq (work): " in text and "3. groq (home): " in text
    assert "but its token has expired" in text


def test_a_forbidden_report_names_the_setting(lab):
    ng, _ = start(lab, login=True)
    for skill in ("quota-management", "cost-analysis"):
        message = send(ng, skill, "report", key="app-secret").error["message"]
        assert "API [403]" in message and "requireLogin off" in message


def test_cost_agrees_with_its_books_and_estimates_by_its_prices(lab):
    ng, _ = start(lab)
    for model in ("acme/m1", "safe", "acme/m2", "groq/llama"):
        assert ask(ng, model=model).text == "Hello"

    text, meta = report(ng, "cost-analysis")
    assert (meta["totalCost"], meta["totalRequests"], meta["unpricedRequests"]) == (0.05, 5, 1)
    assert {(row["provider"], row["id"]): row["cost"] for row in meta["modelCosts"]} == {
        (ACME, "m1"): 0.05,
        (ACME, "m2"): None,
        (FLAKY, "m1"): 0,
        ("groq", "llama"): 0,
    }
    assert "| acme | m1 | 2 | 3000 | $0.05 |" in text
    assert estimates(meta) == {
        "acme/m1": priced(meta, 10, 30),
        "flaky/m1": priced(meta, 1, 1),
        "cc/sonnet": priced(meta, 3, 15),
        "groq/llama": 0,
    }


@pytest.mark.parametrize("login", [True, False])
def test_unpriced_and_failed_calls_have_no_known_total(lab, login):
    ng, _ = start(lab, login=login)
    ask(ng, model="acme/m2")
    ask(ng, model="flaky/m1")
    text, meta = report(ng, "cost-analysis")
    assert (meta["totalCost"], meta["totalRequests"], meta["unpricedRequests"]) == (None, 2, 1)
    assert {row["id"]: row["cost"] for row in meta["providerCosts"]}[ACME] is None
    assert "Total: unknown" in text


@pytest.mark.parametrize("version", ["3.7", "3.8"])
def test_a_key_that_may_not_see_its_books_gets_its_own_calls(lab, version):
    ng, _ = start(lab, version, login=True)
    ask(ng)
    ask(ng, key="bob-secret")
    _, meta = report(ng, "cost-analysis")
    assert (meta["totalCost"], meta["totalRequests"]) == (0.025, 1)
    assert "API [403]" in meta["gatewayError"]

    # Only 3.8 gives prices with its models.
    first = meta["conversation"]["estimates"][0]
    mean = 25_000 / 1500
    expected = priced(meta, 10, 30) if version == "3.8" else priced(meta, mean, mean)
    assert (first["model"], first["cost"]) == ("acme/m1", expected)
    assert first.get("averaged", False) == (version == "3.7")


@pytest.mark.parametrize("answer", [Raw("nonsense"), Reply("<html>"), Reply({"data": [1, {}]})])
def test_a_report_does_without_what_it_does_not_need(lab, answer):
    ng, gateway = start(lab)
    ask(ng, model="flaky/m1")
    for path in ("/v1/models", "/api/pricing", "/api/telemetry"):
        gateway.mock.on(path, answer)
    assert report(ng, "health-report")[1]["degradedProviders"][0]["provider"] == FLAKY
    assert report(ng, "quota-management")[1]["providerCount"] == 5
    assert report(ng, "cost-analysis")[1]["totalRequests"] == 1


def test_mistyped_names_do_not_crowd_out_a_failure(lab):
    ng, gateway = start(lab)
    gateway.breakers = {f"typo{n}": {"state": "CLOSED", "failures": 0} for n in range(2000)}
    gateway.breakers["unlisted"] = {"state": "OPEN", "failures": 12}
    _, meta = report(ng, "health-report")
    assert [row["provider"] for row in meta["degradedProviders"]] == ["unlisted"]
    assert meta["providerSummary"]["total"] == 4


def test_without_its_prices_an_estimate_uses_those_of_the_directive(lab):
    gateway = OmniRoute(lab)
    ng = lab.nginx(
        f"a2a on; {KEYS} a2a_gateway {gateway.url}/v1 input=2 output=8; a2a_default_model safe;"
    )
    _, meta = report(ng, "cost-analysis")
    assert estimates(meta) == {"safe": priced(meta, 2, 8)}
