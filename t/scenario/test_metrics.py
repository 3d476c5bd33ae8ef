"""Metrics, against promtool and against what was really done, and the manual's logs."""

import json
import re
import subprocess
from types import SimpleNamespace

import pytest

from harness import Gate, Reply, chat, wait_for
from operated import ANSWER_COST, DOCS, KEYS, Api, notes, prompt, providers, send

MANUAL = (DOCS / "monitoring.md").read_text()


def scrape(api):
    lines = [line for line in api.get("/metrics").split("\n") if line.startswith("a2a_")]
    samples = dict(line.removeprefix("a2a_").rsplit(" ", 1) for line in lines)
    assert len(samples) == len(lines), "a series appears twice"
    return {series: float(value) for series, value in samples.items()}


def wait_for_growth(api, before, expected):
    """Counters move just after the reply that the caller sees."""

    def growth():
        now = scrape(api)
        return {series: round(now[series] - before[series], 10) for series in expected}

    try:
        wait_for(lambda: growth() == expected, "the counters to move")
    finally:
        assert growth() == expected


def promtool(*arguments, text=None):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def site(module_lab, store):
    mock = module_lab.mock()
    nginx = module_lab.nginx(
        f"""
        a2a on; {KEYS} {notes(mock)}
        a2a_gateway {mock.url}/v1;
        a2a_push on allow=127.0.0.1/32 backoff=2ms;
        a2a_max_tasks 100 per_caller=1;
        """,
        http=providers(mock),
        store=store,
        workers=3,
    )
    return SimpleNamespace(nginx=nginx, mock=mock, api=Api(nginx, key="viewer-secret"))


def test_counters_follow_tasks_on_every_worker(site):
    before = scrape(site.api)
    for model in ("acme/small", "sturdy", "flaky/big", "plain/any"):
        send(site.nginx, key="ops-secret", model=model)
        wait_for(lambda: scrape(site.api)["tasks_running"] == 0, "the task to end")

    skill = 'skill="smart-routing"'
    wait_for_growth(
        site.api,
        before,
        {
            f"tasks_started_total{{{skill}}}": 4,
            f'tasks_finished_total{{{skill},state="completed"}}': 3,
            f'tasks_finished_total{{{skill},state="failed"}}': 1,
            'tasks_started_total{skill="take-notes"}': 0,
            f"task_duration_seconds_count{{{skill}}}": 4,
            f'task_duration_seconds_bucket{{{skill},le="+Inf"}}': 4,
            f"task_first_token_seconds_count{{{skill}}}": 3,
            'tasks_stored{state="completed"}': 3,
            "streams_opened_total": 4,
            'provider_attempts_total{provider="acme",outcome="success"}': 2,
            'provider_attempts_total{provider="flaky",outcome="error"}': 2,
            'provider_duration_seconds_count{provider="acme"}': 2,
            'provider_breaker_state{provider="flaky"}': 2,
            'provider_breaker_state{provider="acme"}': 0,
            'provider_quota_remaining_ratio{provider="acme"}': -0.002,
            'provider_tokens_total{provider="acme",direction="input"}': 2000,
            'provider_tokens_total{provider="acme",direction="output"}': 1000,
            'provider_cost_dollars_total{provider="acme"}': 2 * ANSWER_COST,
            'provider_unpriced_total{provider="plain"}': 1,
            "store_errors_total": 0,
        },
    )
    promtool("check", "metrics", text=site.api.get("/metrics"))


def test_gauges_rise_and_fall(site):
    gauges = ("tasks_running", "streams_open", 'provider_in_flight{provider="acme"}')
    before = scrape(site.api) | dict.fromkeys(gauges, 0)
    gate = Gate()
    site.mock.queue(chat("Wait", gate, "over"))

    stream = site.nginx.rpc_stream("message/stream", prompt(), key="alice-secret")
    gate.wait_reached()
    assert site.nginx.rpc("message/send", prompt(), key="alice-secret").status == 429
    wait_for_growth(site.api, before, dict.fromkeys(gauges, 1) | {"tasks_refused_total": 1})

    gate.open()
    list(stream)
    wait_for_growth(site.api, before, dict.fromkeys(gauges, 0))


def send_with_webhook(site, path):
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}
    configuration = {"taskPushNotificationConfig": {"url": site.mock.url + path}}
    params = {"message": message, "configuration": configuration}
    wait_for(lambda: scrape(site.api)["tasks_running"] == 0, "earlier tasks to end")
    site.nginx.rpc("SendMessage", params | {"metadata": {"model": "acme/small"}}, key="bob-secret")


def test_webhook_deliveries_are_counted(site):
    delivered = 'webhooks_total{outcome="delivered"}'
    before = scrape(site.api)
    site.mock.on("/hook", Reply())

    send_with_webhook(site, "/hook")

    def calls():
        return sum(request.path == "/hook" for request in site.mock.requests)

    wait_for(lambda: 0 < calls() == scrape(site.api)[delivered] - before[delivered], "deliveries")


def test_each_repeat_of_a_webhook_is_counted(site):
    retried, abandoned = (
        f'webhooks_total{{outcome="{name}"}}' for name in ("retried", "abandoned")
    )
    before = scrape(site.api)
    statuses = iter([500, 503])
    site.mock.on("/unsteady", lambda _: Reply(status=next(statuses, 200)))

    send_with_webhook(site, "/unsteady")

    wait_for_growth(site.api, before, {retried: 2, abandoned: 0})


def test_a_stream_that_is_not_read_is_counted_as_dropped(lab):
    gate = Gate()
    mock = lab.mock(chat(*["x" * 10_000] * 100, gate))
    nginx = lab.nginx(f"a2a on; a2a_gateway {mock.url}/v1; send_timeout 200ms;", listen="sndbuf=8k")
    api = Api(nginx, key=None)
    before = scrape(api)

    nginx.rpc_stream("message/stream", prompt())

    wait_for_growth(api, before, {"streams_dropped_total": 1, "streams_open": 0})


def test_dropping_a_key_does_not_reveal_the_spend_of_others(lab):
    nginx = lab.nginx(
        f"a2a on; {KEYS} a2a_require_key off; a2a_require_login off;", http=providers(lab.mock())
    )
    send(nginx)
    cost = 'provider_cost_dollars_total{provider="acme"}'

    wait_for(lambda: scrape(Api(nginx))[cost] == ANSWER_COST, "the cost")
    for key in ("bob-secret", "unknown", None):
        assert cost not in scrape(Api(nginx, key=key))


def test_callers_cannot_add_a_series(site):
    before = scrape(site.api)
    lies = {"X-OmniRoute-Provider": "invented", "X-OmniRoute-Model": "invented"}
    site.mock.on("/v1", chat("ok", headers=lies))

    for what in ({"model": "invented"}, {"model": 'acme/"}\n'}, {"skill": "invented"}):
        site.nginx.rpc("message/send", prompt(**what), key="ops-secret")

    attempts = 'provider_attempts_total{provider="gateway",outcome="success"}'
    wait_for(lambda: scrape(site.api)[attempts] > before[attempts], "the gateway's count")
    assert scrape(site.api).keys() == before.keys()


def test_configured_names_are_escaped(lab):
    nginx = lab.nginx(
        "a2a on;", http=r"""a2a_provider 'q"b\\é\n' { url http://127.0.0.1:1/v1; model m; }"""
    )
    text = Api(nginx, key=None).get("/metrics")

    assert r'a2a_provider_in_flight{provider="q\"b\\é\n"} 0' in text
    promtool("check", "metrics", text=text)


def test_evictions_are_counted(lab):
    nginx = lab.nginx(f"a2a on; {notes(lab.mock())}", http="a2a_store memory size=1m;")
    api = Api(nginx, key=None)
    for _ in range(20):
        send(nginx, key=None, skill="take-notes", text="x" * 100_000)

    samples = scrape(api)
    assert 0 < samples["store_evictions_total"] == 20 - samples['tasks_stored{state="completed"}']


def test_takeovers_are_counted(lab):
    mock = lab.mock()
    nginx = lab.nginx("a2a on; a2a_gateway " + mock.url + "/v1;")
    api = Api(nginx, key=None)
    mock.queue(chat(Gate()), chat("second"))
    nginx.rpc_stream("message/stream", prompt())
    mock.wait_request()
    assert scrape(api)["takeovers_total"] == 0

    nginx.kill_worker()

    wait_for(lambda: scrape(api)['tasks_stored{state="completed"}'], "the task to complete")
    assert scrape(api)["takeovers_total"] == 1


def test_the_manual_lists_every_label_value(site):
    for family in ("webhooks_total", "provider_attempts_total"):
        series = " ".join(name for name in scrape(site.api) if name.startswith(family))
        [meaning] = re.findall(rf"^\| `a2a_{family}` \|.*\| (.*) \|$", MANUAL, re.M)
        assert set(re.findall(r"`(\w+)`", meaning)) == set(re.findall(r'outcome="(\w+)"', series))


def test_the_manual_lists_every_metric_and_its_rules_load(lab):
    metrics = Api(lab.nginx("a2a on;"), key=None).get("/metrics")
    families = set(re.findall(r"^# TYPE (\S+) (\S+)$", metrics, re.M))

    assert set(re.findall(r"^\| `(a2a_\w+)` \| (\w+) \|", MANUAL, re.M)) == families

    [rules] = re.findall(r"```yaml\n(groups:.*?)```", MANUAL, re.S)
    promtool("check", "rules", str(lab.file("rules.yml", rules)))
    used = {name.removesuffix("_bucket") for name in re.findall(r"a2a_\w+", rules)}
    assert used <= {name for name, _ in families}


def test_the_logs_and_tracing_are_as_the_manual_says(lab):
    mock = lab.mock()
    [log_format] = re.findall(r"log_format a2a [^;]+;", MANUAL)
    nginx = lab.nginx(
        f"a2a on; {KEYS} a2a_log {lab.dir}/tasks.log; access_log {lab.dir}/access.log a2a;",
        http=log_format + providers(mock),
    )
    trace = {"traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"}
    params = prompt() | {"metadata": {"combo": "sturdy"}}

    task = nginx.rpc("message/send", params, key="alice-secret", headers=trace).result["task"]["id"]

    assert [request.headers["traceparent"] for request in mock.requests] == [*trace.values()] * 2
    assert wait_for((lab.dir / "access.log").read_text).split()[3:] == (
        f"alice message/send smart-routing {task} completed acme small {ANSWER_COST}".split()
    )

    line = json.loads(wait_for((lab.dir / "tasks.log").read_text))
    example, _ = re.findall(r"```json\n(.*?)```", MANUAL, re.S)
    assert json.loads(example).keys() == line.keys()
