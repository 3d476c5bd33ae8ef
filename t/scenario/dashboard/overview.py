"""The overview and the providers."""

import re

from playwright.sync_api import expect

from dashboard.rig import PHONE, card, go, visit
from harness import chat_error, wait_for
from operated import KEYS, Api, send


def test_the_overview_and_providers_show_the_figures(stored, page):
    visit(page, stored.nginx)

    expect(page.locator(".figure")).to_have_text(["0", "0", "29", "1", "$0.17"])
    expect(card(page, "Providers").locator(".badge")).to_contain_text(
        ["healthy", "down", "unknown"]
    )
    expect(card(page, "Top models").get_by_role("row").nth(1)).to_contain_text("acme/small28")
    expect(card(page, "Traffic").locator("rect.failed")).to_have_count(1)

    spend = card(page, "Spend")
    expect(spend.locator("text", has_text="$")).to_have_text(
        ["$0.00", "$0.05", "$0.10", "$0.15", "$0.20"]
    )
    spend.get_by_role("img").focus()
    expect(spend).to_contain_text("$0.17, 30 calls")
    page.keyboard.press("ArrowLeft")
    expect(spend).to_contain_text("$0.00, 0 calls")
    page.get_by_label("Period").select_option("30")
    expect(spend.locator(".column")).to_have_count(30)

    go(page, "Providers")
    [quota] = Api(stored.nginx).get("/providers")["providers"][0]["quotas"]
    expect(card(page, "acme")).to_contain_text(f"{quota['remaining']} of 1,000 requests left")
    expect(card(page, "flaky")).to_contain_text("Breakeropen")
    expect(card(page, "plain").get_by_role("cell", name="unknown")).to_have_count(2)
    expect(card(page, "flaky").locator(".notice.bad")).to_contain_text("big: API [500]: It broke")
    expect(card(page, "lab").get_by_role("row").last).to_contain_text("$0.0375$2.125")


def test_who_spent_most_today_leads_to_their_tasks(stored, page):
    visit(page, stored.nginx)
    callers = card(page, "Top callers")
    expect(page.locator(".tiles")).to_contain_text("most by key:alice")

    page.get_by_label("Period").select_option("Today")
    expect(card(page, "Top models")).to_contain_text("Total $0.17 today")
    expect(callers.locator("tbody tr")).to_have_text(
        [re.compile(r"key:alice.*\$0.16$"), re.compile(r"key:bob.*\$0.006$")]
    )

    callers.get_by_role("cell", name="$0.006").click()
    expect(page.locator("tbody a")).to_have_text(["Fall back"])
    page.go_back()
    expect(page.get_by_label("Period")).to_have_value("1")


def test_the_first_tap_on_a_chart_reads_that_bar(site, page):
    page.set_viewport_size(PHONE)
    visit(page, site.nginx)
    spend = card(page, "Spend")

    spend.locator(".column").nth(2).tap()
    expect(spend.get_by_role("img")).to_be_focused()
    expect(spend.locator(".column").nth(2)).to_have_class("column chosen")
    expect(spend).to_contain_text("$0.00, 0 calls")


def test_the_last_error_tells_an_outage_from_a_bad_key(lab, page):
    bad, gone = (
        lab.mock(chat_error(401, "Wrong key provider-secret, said " + "é" * 300)),
        lab.mock(),
    )
    gone.stop()
    nginx = lab.nginx(
        f"a2a on; a2a_require_login off; {KEYS}",
        f"""
        a2a_provider bad {{ url {bad.url}/v1; key provider-secret; model m; }}
        a2a_provider gone {{ url {gone.url}/v1; model m; breaker failures=1 open=1ms; }}
        a2a_combo both bad/m gone/m;
        """,
    )
    send(nginx, model="both")
    wait_for(lambda: Api(nginx).get("/providers")["providers"][1]["breaker"] == "HALF_OPEN")

    visit(page, nginx, "providers")
    expect(card(page, "bad")).to_contain_text("API [401]: Wrong key")
    expect(card(page, "bad")).not_to_contain_text("provider-secret")
    expect(card(page, "gone")).to_contain_text('The call to "gone/m" failed')
    expect(card(page, "gone").locator(".badge")).to_have_text("down")

    # A provider's words may quote another caller.
    error = Api(nginx, key="bob-secret").get("/providers")["providers"][0]["lastError"]
    assert (error["status"], error["model"], error["message"]) == (401, None, None)


def test_empty_states_in_dark_mode(site, page):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    visit(page, site.nginx, base="/fresh/api")
    expect(page.get_by_text("No tasks yet")).to_be_visible()
    expect(card(page, "Spend").locator("text", has_text="$")).to_have_text(["$0.00"])
    expect(card(page, "Spend")).to_contain_text("No known cost in this period")
    expect(page.get_by_text("No model calls in this period")).to_have_count(2)

    light = background()
    page.emulate_media(color_scheme="dark")
    assert max(map(int, re.findall(r"\d+", background()))) < 40 and background() != light


def test_a_providers_words_stay_with_the_agent_that_caused_them(lab):
    mock = lab.mock(chat_error(500, "Cannot process: my diagnosis"))
    nginx = lab.nginx(
        f"a2a on; a2a_namespace one; {KEYS} location /two {{ a2a on; a2a_namespace two; }}",
        f"a2a_provider shared {{ url {mock.url}/v1; model m; }}",
    )
    send(nginx, model="shared/m")

    own, other = (
        Api(nginx, base).get("/providers")["providers"][0]["lastError"]
        for base in ("/api/a2a", "/two/api")
    )
    assert "my diagnosis" in own["message"]
    assert (other["status"], other["model"], other["message"]) == (500, None, None)


def test_spend_that_is_not_whole_is_not_called_a_total(site, page):
    def cut_short(route):
        route.fulfill(json=route.fetch().json() | {"truncated": True})

    page.route("**/usage?*", cut_short)
    visit(page, site.nginx, "overview?days=1")
    expect(page.locator(".tiles > :last-child")).to_contain_text("At least $0.17")
    expect(page.locator(".tiles")).not_to_contain_text("most by")
    expect(card(page, "Top models")).to_contain_text("At least $0.17 today")
    expect(card(page, "Top callers")).to_contain_text("Some usage is missing")

    card(page, "Spend").get_by_role("img").press("ArrowLeft")
    expect(card(page, "Spend")).to_contain_text("unknown")


def test_spend_that_includes_an_estimate_says_so(site, page):
    def with_estimates(route):
        usage = route.fetch().json()
        route.fulfill(json=usage | {"usage": [row | {"estimated": 1} for row in usage["usage"]]})

    page.route("**/usage?*", with_estimates)
    visit(page, site.nginx, "overview?days=1")
    expect(page.locator(".tiles > :last-child")).to_contain_text("≈$0.17")
    expect(card(page, "Top callers").locator("tbody")).to_contain_text("≈$")


def test_spend_beside_calls_without_a_price_is_a_lower_bound(site, page):
    for model in ("acme/small", "plain/any"):
        send(site.nginx, path="/sums", model=model)

    visit(page, site.nginx, base="/sums/api")
    expect(page.locator(".tiles > :last-child")).to_contain_text("At least $0.006")
    expect(card(page, "Top callers").locator("tbody")).to_contain_text("≥ $0.006")
    expect(card(page, "Top models")).to_contain_text("At least $0.006 in 7 days")
