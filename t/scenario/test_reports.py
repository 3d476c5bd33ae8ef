"""The five reporting skills say what the providers were sent, or what the gateway says."""

import re
from urllib.parse import urlsplit

import pytest
import yaml

from harness import Reply, chat, chat_error, wait_for

KEYS = """
    a2a_key ann ann-secret; a2a_key bob bob-secret; a2a_key ops ops-secret scope=manage;
    a2a_key narrow narrow-secret models=local/tiny;
"""


def send(ng, skill, text, key="ann-secret", **metadata):
    params = {"skill": skill, "messages": [{"content": text}], "metadata": metadata}
    return ng.rpc("message/send", params, key=key)


def report(ng, skill, text="", **options):
    result = send(ng, skill, text or "report", **options).result
    return result["artifacts"][0]["content"], result["metadata"]


@pytest.fixture(scope="module")
def routed(module_lab, store):
    """Ann has made three calls to acme, and Bob one that fell back from flaky."""
    good = module_lab.mock(chat("ok", usage=(1000, 500)))
    bad = module_lab.mock(chat_error(500, "boom"))
    ng = module_lab.nginx(
        f"a2a on; {KEYS}",
        f"""
        a2a_provider acme {{ url {good.url}/v1; key acme-key; quota requests=40 per=1h;
            model big input=2 output=10 capabilities=chat,vision; }}
        a2a_provider flaky {{ url {bad.url}/v1; breaker failures=1 open=1h;
            quota requests=1 per=1h; model m input=1 output=1 capabilities=chat,images; }}
        a2a_provider local {{ url {good.url}/v1; free; model tiny; }}
        a2a_provider vague {{ url {good.url}/v1; quota tokens=9000 per=1h; model "x|y"; }}
        a2a_combo safe flaky/m acme/big;
        a2a_combo thrifty local/tiny;
        """,
        store=store,
        workers=2,
    )
    for _ in range(3):
        assert send(ng, "smart-routing", "hi", model="acme/big").result
    assert send(ng, "smart-routing", "hi", key="bob-secret", combo="safe").result
    assert send(ng, "smart-routing", "hi", key="ops-secret", model="vague/x|y").result
    return ng


def test_quota_is_what_was_used(routed):
    text, meta = report(routed, "quota-management")
    assert (meta["queryType"], meta["providerCount"], meta["warnings"]) == ("summary", 4, 1)
    rows = {row["provider"]: row for row in meta["quotas"]}
    assert (rows["acme"]["used"], rows["acme"]["remaining"]) == (4, 36)
    assert (rows["vague"]["used"], rows["vague"]["unit"]) == (1500, "tokens")
    assert rows["local"]["limit"] is None
    assert "acme: 36 requests left (used 4/40)" in text

    _, meta = report(routed, "quota-management", "Who has the MOST QUOTA?")
    assert meta["providers"] == ["local", "vague", "acme", "flaky"]

    _, meta = report(routed, "quota-management", "suggest something")
    assert (meta["freeCombos"], meta["combos"], meta["freeProviders"]) == (
        1,
        ["thrifty"],
        ["local"],
    )


def test_a_provider_that_is_down_is_never_recommended(lab):
    good, bad = lab.mock(), lab.mock(chat_error(500, "boom"))
    ng = lab.nginx(
        "a2a on; a2a_key ann ann-secret;",
        f"""
        a2a_provider down {{ url {bad.url}/v1; free; breaker failures=1 open=1h; model m; }}
        a2a_provider up {{ url {good.url}/v1; quota requests=5 per=1h; model m input=1 output=1; }}
        a2a_combo thrifty down/m;
        """,
    )
    assert report(ng, "quota-management", "best")[1]["providers"] == ["down", "up"]
    assert send(ng, "smart-routing", "hi", model="down/m").error
    assert send(ng, "smart-routing", "hi", model="up/m").result

    text, meta = report(ng, "quota-management", "best")
    assert [(row["provider"], row["available"]) for row in meta["quotas"]] == [
        ("up", True),
        ("down", False),
    ]
    assert "2. down: no known limit, but it is down" in text
    _, meta = report(ng, "quota-management", "free")
    assert (meta["combos"], meta["freeProviders"]) == ([], [])

    # Two providers' models of one name stay apart.
    rows = report(ng, "cost-analysis")[1]["modelCosts"]
    assert [(row["provider"], row["id"], row["requests"]) for row in rows] == [
        ("up", "m", 1),
        ("down", "m", 1),
    ]


@pytest.mark.parametrize(
    "breaker, answer, trouble, health",
    [
        ("failures=1 open=1ms", chat_error(500, "boom"), "it is down", "down"),
        ("failures=9", chat_error(401, "bad key"), "its calls fail", "down"),
        ("failures=9", chat_error(402, "no credit"), "it is cooling down", "unknown"),
        ("failures=9", chat_error(404, "no model"), "its models are locked out", "unknown"),
    ],
)
def test_nor_is_one_that_has_only_failed(lab, breaker, answer, trouble, health):
    ng = lab.nginx(
        "a2a on; a2a_key ann ann-secret;",
        f"""
        a2a_provider bad {{ url {lab.mock(answer).url}/v1; free; breaker {breaker}; model m; }}
        a2a_combo thrifty bad/m;
        """,
    )
    assert send(ng, "smart-routing", "hi", model="bad/m").error

    wait_for(lambda: f"but {trouble}" in report(ng, "quota-management", "best")[0])
    _, meta = report(ng, "quota-management", "free")
    assert (meta["combos"], meta["freeProviders"]) == ([], [])
    _, meta = report(ng, "provider-discovery")
    assert (meta["recommendedProvider"], meta["candidates"][0]["health"]) == (None, health)


def test_discovery_ranks_by_measured_health(routed):
    text, meta = report(routed, "provider-discovery", "I need vision")
    assert (meta["capability"], meta["recommendedProvider"]) == ("images", "acme")
    assert [(c["id"], c["health"], c["auth"]) for c in meta["candidates"]] == [
        ("acme", "healthy", "bearer"),
        ("flaky", "down", "none"),
    ]
    assert "Recommended: acme" in text

    _, meta = report(routed, "provider-discovery", key="narrow-secret")
    assert [(c["id"], c["free"], c["health"]) for c in meta["candidates"]] == [
        ("local", True, "unknown")
    ]

    _, meta = report(routed, "provider-discovery", capability="Video")
    assert (meta["totalCandidates"], meta["recommendedProvider"]) == (0, None)
    assert "capability" in send(routed, "provider-discovery", "x", capability=1).error["message"]


def test_cost_is_exact_and_each_caller_sees_their_own(routed):
    text, meta = report(routed, "cost-analysis", "this week")
    assert (meta["range"], meta["totalRequests"], meta["totalCost"]) == ("7d", 3, 0.021)
    assert meta["providerCosts"] == [{"id": "acme", "requests": 3, "cost": 0.021, "tokens": 4500}]
    assert "$0.021" in text

    _, meta = report(routed, "cost-analysis", key="bob-secret", range="ytd")
    assert (meta["totalRequests"], meta["totalCost"]) == (2, 0.007)
    assert "50% of requests were fallbacks" in meta["savings"][-1]

    text, meta = report(routed, "cost-analysis", key="ops-secret")
    assert (meta["range"], meta["totalRequests"], meta["totalCost"]) == ("30d", 6, 0.028)
    assert meta["unpricedRequests"] == 1
    assert {row["id"]: row["cost"] for row in meta["modelCosts"]}["x|y"] is None
    assert "| x\\|y | 1 | 1500 | unknown |" in text

    assert "metadata.range" in send(routed, "cost-analysis", "x", range="2w").error["message"]


def test_cost_estimates_the_conversation_on_each_model(routed):
    _, meta = report(routed, "cost-analysis", "word " * 800, key="narrow-secret")
    assert meta["savings"] == ["No savings were found."]
    assert meta["conversation"]["estimates"] == [{"model": "local/tiny", "cost": 0}]

    conversation = report(routed, "cost-analysis", "word " * 800)[1]["conversation"]
    costs = {row["model"]: row["cost"] for row in conversation["estimates"]}
    assert 800 <= conversation["inputTokens"] <= 1400
    assert costs["acme/big"] == pytest.approx(
        (conversation["inputTokens"] * 2 + conversation["outputTokens"] * 10) / 1e6
    )
    assert costs["vague/x|y"] is None


def test_health_shows_the_failure(routed):
    text, meta = report(routed, "health-report")
    assert text.startswith("Health report: degraded\n")
    assert meta["providerSummary"] == {"total": 4, "healthy": 3, "degradedCount": 1, "untested": 1}
    (flaky,) = meta["degradedProviders"]
    assert (flaky["provider"], flaky["state"], flaky["failures"]) == ("flaky", "OPEN", 1)
    assert flaky["retryAfterMs"] > 0 and flaky["lastFailure"].endswith("Z")
    assert (meta["telemetry"]["totalRequests"], meta["telemetry"]["count"]) == (6, 5)
    assert report(routed, "health-report", key="narrow-secret")[1]["status"] == "healthy"


REPORTS = {
    "/api/usage/quota": {
        "providers": [
            {"provider": "a|1\nb", "quotaUsed": 95, "quotaTotal": 100},
            {"provider": "open", "quotaUsed": 7, "quotaTotal": None},
        ]
    },
    "/api/combos": {"combos": [{"name": "Free-stack"}, {"name": "gratis"}, {"name": "dear"}]},
    "/api/usage/analytics": {
        "summary": {"totalRequests": 40, "totalCost": 1.25, "fallbackRatePct": 12.5},
        "byProvider": [
            {"provider": "cheap", "requests": 30, "totalTokens": 900, "cost": 0.25},
            {"provider": "dear", "requests": 10, "totalTokens": 100, "cost": 1},
        ],
        "byModel": [{"model": "m", "requests": 40, "totalTokens": 1000, "cost": 1.25}],
    },
    "/api/monitoring/health": {
        "providerHealth": {
            "up": {"state": "CLOSED"},
            "down": {"state": "OPEN", "failures": 14, "retryAfterMs": 900},
        },
        "rateLimitStatus": {"up:1": {"queued": 2, "running": 1}, "up:2": {"running": 3}},
        "lockouts": [{}],
    },
    "/api/telemetry/summary": {"count": 9, "p95": 19.99},
    "/v1/models": {
        "data": [
            {"id": "acme/big", "capabilities": {"vision": True, "audio": False}},
            {"id": "acme/small"},
            {"id": "e5", "owned_by": "vectors", "type": "embedding"},
            7,
        ]
    },
}


@pytest.fixture(scope="module")
def fronting(module_lab):
    def answer(request):
        if request.method == "POST":
            return chat("ok")
        return Reply(REPORTS[request.path]) if request.path in REPORTS else Reply({}, 404)

    gateway = module_lab.mock(answer)
    ng = module_lab.nginx(
        f"""
        {KEYS}
        location /a2a {{ a2a on; a2a_namespace one; a2a_gateway /v1 reports=/api; }}
        location /keyed {{ a2a on; a2a_namespace two;
                           a2a_gateway /v1 reports=/api key=master auth=key; }}
        location /bare {{ a2a on; a2a_namespace three; a2a_gateway /v1; }}
        location / {{ proxy_pass {gateway.url}; }}
        """
    )
    return ng, gateway


@pytest.fixture
def gateway(fronting):
    fronting[0].endpoint = "/a2a"
    fronting[1].reset()
    return fronting


def test_a_gateways_reports_are_read_with_the_callers_key(gateway):
    ng, mock = gateway
    text, meta = report(ng, "quota-management")
    assert (meta["providerCount"], meta["warnings"]) == (2, 1)
    assert "- a\\|1 b: 5 units left" in text
    assert report(ng, "quota-management", "ranking")[1]["providers"] == ["open", "a|1\nb"]
    assert report(ng, "quota-management", "free")[1]["freeCombos"] == 2

    _, meta = report(ng, "cost-analysis", "today")
    (asked,) = [request for request in mock.requests if request.path == "/api/usage/analytics"]
    assert asked.query.startswith("range=1d&")
    assert (meta["totalCost"], meta["totalRequests"], len(meta["savings"])) == (1.25, 40, 3)
    assert meta["providerCosts"][0] == {"id": "dear", "requests": 10, "cost": 1, "tokens": 100}

    _, meta = report(ng, "health-report")
    assert (meta["status"], meta["lockoutCount"]) == ("degraded", 1)
    assert (meta["providerSummary"]["total"], meta["providerSummary"]["healthy"]) == (2, 1)
    assert meta["degradedProviders"][0]["failures"] == 14
    assert [limit["key"] for limit in meta["activeRateLimits"]] == ["up:1"]
    assert meta["telemetry"] == REPORTS["/api/telemetry/summary"]

    _, meta = report(ng, "provider-discovery", "images")
    assert [(c["id"], c["modelCount"], c["capabilities"]) for c in meta["candidates"]] == [
        ("acme", 2, ["chat", "images"])
    ]
    assert report(ng, "provider-discovery", "embed")[1]["recommendedProvider"] == "vectors"

    assert {request.headers["Authorization"] for request in mock.requests} == {"Bearer ann-secret"}


@pytest.mark.parametrize(
    "skill", ["quota-management", "provider-discovery", "cost-analysis", "health-report"]
)
@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (chat_error(401, "bad key ann-secret"), "API [401]"),
        (Reply("<html>"), "not a JSON object"),
        (Reply({}), "has no usable"),
    ],
)
def test_a_refusal_is_reported_and_never_shown_as_nothing(gateway, skill, answer, cause):
    ng, mock = gateway
    mock.handler = answer
    message = send(ng, skill, "report").error["message"]
    assert cause in message and "ann-secret" not in message


def test_telemetry_is_optional(gateway):
    ng, mock = gateway
    mock.on("/api/telemetry", Reply({}, 404))
    assert "gatewayError" not in report(ng, "health-report")[1]


def test_the_agents_own_key_shows_everyones_spend_only_to_those_who_may_see_it(gateway):
    ng, mock = gateway
    ng.endpoint = "/keyed"
    assert report(ng, "cost-analysis")[1]["totalRequests"] == 0
    assert not mock.requests
    assert report(ng, "cost-analysis", key="ops-secret")[1]["totalRequests"] == 40


def test_without_reports_a_gateway_is_judged_by_its_answers(gateway):
    ng, mock = gateway
    ng.endpoint = "/bare"
    headers = {
        "X-OmniRoute-Provider": "acme",
        "X-OmniRoute-Response-Cost": "0.0250000000",
        "x-ratelimit-limit-requests": "100",
        "x-ratelimit-remaining-requests": "60",
        "x-ratelimit-reset-requests": "1h",
    }
    mock.queue(chat("ok", headers=headers))
    assert send(ng, "smart-routing", "hi").result
    assert report(ng, "cost-analysis")[1]["providerCosts"][0]["cost"] == 0.025
    # What is left of Ann's own account there is not shown as everyone's quota.
    assert report(ng, "quota-management", key="bob-secret")[1]["quotas"][0]["remaining"] is None

    for _ in range(14):
        mock.queue(chat_error(500, "boom"))
        assert send(ng, "smart-routing", "hi").error
    _, meta = report(ng, "health-report")
    assert (meta["status"], meta["degradedProviders"][0]["failures"]) == ("degraded", 14)


def test_health_has_null_for_what_is_not_yet_measured(lab):
    ng = lab.nginx(f"a2a on; {KEYS} a2a_gateway {lab.mock().url}/v1;")
    unknown = dict.fromkeys(("errorRate", "avg", "p50", "p95", "p99"))
    assert report(ng, "health-report")[1]["telemetry"] == {"count": 0, "totalRequests": 0} | unknown


def test_a_refusal_beside_own_providers_is_noted(lab):
    mock = lab.mock(chat_error(403, "no"))
    ng = lab.nginx(
        f"a2a on; {KEYS} a2a_gateway {mock.url}/v1 reports={mock.url}/api;",
        f"a2a_provider own {{ url {mock.url}; model m; }}",
    )
    text, meta = report(ng, "quota-management")
    assert meta["providerCount"] == 1 and "API [403]" in meta["gatewayError"]
    assert "gateway's figures are missing" in text


def test_every_capability_has_a_page(lab):
    mock = lab.mock(Reply("pong"))
    ng = lab.nginx(
        f"""a2a on; {KEYS}
        a2a_skill ping {{ name "Ping | pong\\nrow"; description "a: \\"b\\"\\n---";
                          pass {mock.url}/secret-path; }}"""
    )
    text, meta = report(ng, "list-capabilities")
    rows = [re.split(r" (?<!\\)\| ", line[2:-2]) for line in text.splitlines() if line[:2] == "| "]
    assert rows.pop(0) == ["ID", "Name", "Category", "Area", "Endpoints/Commands", "Raw URL"]
    assert len(rows) == meta["totalSkills"] == sum(c["total"] for c in meta["coverage"].values())
    assert [row[0] for row in rows if row[2] == "skill"] == ["ping", "list-capabilities"]
    assert "a2a-webhooks" not in text and "Ping \\| pong row" in text

    for id, *_, url in rows:
        page = ng.get(urlsplit(url).path)
        assert url.startswith(ng.url) and page.headers.get_content_type() == "text/markdown"
        assert yaml.safe_load(page.text.split("\n---\n")[0])["name"] == id
        assert "secret" not in page.text

    example = re.search("```json\n(.*)\n```", ng.get("/a2a/skills/ping/SKILL.md").text)[1]
    task = ng.post("/a2a", example, key="ann-secret").result["task"]
    assert task["artifacts"][0]["parts"][0]["text"] == "pong"

    for path in ("/a2a/skills/none/SKILL.md", "/a2a/skills/nope/", "/a2a/skills/SKILL.md"):
        assert ng.get(path).status == 404
    assert ng.post("/a2a/skills/ping/SKILL.md").status == 405
