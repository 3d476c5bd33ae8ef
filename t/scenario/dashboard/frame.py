"""The page as a whole: its policy, keys, outages and hostile text."""

import json
import re

from playwright.sync_api import expect

from dashboard.rig import (
    HOSTILE,
    PHONE,
    assert_fits,
    card,
    enter_key,
    go,
    say,
    visit,
)
from harness import Gate, Reply, chat, chat_error
from operated import send, status_reply


def test_the_page_is_public_under_a_strict_policy(site):
    reply = site.nginx.get("/api/a2a/dashboard")
    policy = reply.headers["Content-Security-Policy"]

    assert policy.startswith("default-src 'none';") and "frame-ancestors 'none'" in policy
    assert not re.search(r"unsafe|\*|http", policy)
    assert site.nginx.get("/api/a2a/dashboard/").headers["Location"] == "../dashboard"


def test_it_asks_for_a_key_and_keeps_it_only_if_told(site, page):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(f"{site.nginx.url}/api/a2a/dashboard/")
    expect(page.get_by_label("Key", exact=True)).to_be_focused()

    enter_key(page, "wrong")
    expect(page.get_by_role("alert").locator(".bad")).to_contain_text("That key is not valid.")
    expect(page.get_by_label("Key", exact=True)).to_have_attribute("aria-invalid", "true")
    enter_key(page, "x" * 9000)
    expect(page.get_by_text("That key is too long.")).to_be_visible()
    enter_key(page, "alice-secret")
    expect(page.get_by_text("This page needs scope read or manage.")).to_be_visible()
    expect(page.locator("#caller")).to_have_text("key aliceinvoke")
    enter_key(page, " Authorization: Bearer clé-secrète ")
    expect(page.locator("#caller")).to_have_text("key accentedread")
    expect(card(page, "Traffic")).to_be_visible()

    page.reload()
    page.get_by_label("Keep it until").check()
    enter_key(page, "ops-secret")
    expect(card(page, "Traffic")).to_be_visible()
    page.reload()
    expect(card(page, "Traffic")).to_be_visible()

    page.get_by_role("button", name="Forget key").click()
    expect(page.get_by_role("heading", name="Enter a key")).to_be_visible()
    expect(page.locator("#caller")).to_have_text("No key")
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0
    assert all(url.startswith(site.nginx.url) and "secret" not in url for url in urls)


def test_a_token_that_expires_is_replaced_and_the_page_carries_on(site, page):
    groups = [f"group-{n}" for n in range(300)]
    token, renewed = (site.issuer.token(sub="support", groups=groups, jti=n) for n in "12")
    expired = {"authorization": f"Bearer {site.issuer.token(sub='support', exp=1000)}"}
    wrapped = " ".join(re.findall(".{1,76}", token))

    visit(page, site.nginx, "playground", "/sso/api", wrapped)
    expect(page.locator("#caller")).to_contain_text("token supportmanageuntil")
    say(page, "Hello")
    expect(page.locator(".answer")).to_contain_text("Four.completed")

    # From now on nginx gets what the token will have become in an hour.
    page.route("**/sso**", lambda route: route.continue_(headers=route.request.headers | expired))
    say(page, "A draft")
    expect(page.locator("#key-reason")).to_contain_text("no longer valid. The token has expired")
    expect(page.locator("#caller")).to_have_text("key refused")

    page.unroute_all()
    enter_key(page, renewed)
    expect(page.locator(".answer").first).to_contain_text("Four.")
    expect(page.get_by_label("Message")).to_have_value("A draft")

    go(page, "Tasks")
    page.get_by_role("searchbox").fill("support")
    page.keyboard.press("Enter")
    expect(page.get_by_text(f"1 task of {site.issuer.owner('support')}")).to_be_visible()
    expect(page.get_by_role("cell", name="jwt:support")).to_be_visible()


def test_a_login_needs_no_key(site, page):
    login = {"user": "someone", "scope": "manage"}
    page.context.add_cookies(
        [{"name": n, "value": v, "url": site.nginx.url} for n, v in login.items()]
    )
    page.goto(f"{site.nginx.url}/login/api/dashboard#playground")
    expect(page.get_by_label("Skill")).to_have_value("smart-routing")
    expect(page.locator("#caller")).to_have_text("identity someonemanage")
    page.get_by_label("Model or combo").fill("lab/m")
    site.mock.queue(chat("Endless", Gate()))

    say(page, "Go on")
    expect(page.locator(".answer .output")).to_have_text("Endless")
    go(page, "Tasks")
    page.get_by_role("link", name="Go on").click()
    page.get_by_role("button", name="Cancel task").click()
    expect(page.locator("#view .badge")).to_have_text("cancelled")


def test_an_update_keeps_what_the_reader_holds_however_it_moves(site, page):
    page.goto(f"{site.nginx.url}/api/a2a/dashboard")
    held = page.evaluate("""async () => {
        const { el, fill, keyed } = await import("./dashboard/dom");
        const box = document.body.appendChild(el("div", {}));
        const draw = (keys, text) =>
            fill(box, [...keys].map((key) => keyed(key, el("a", { href: "#", id: key }, text))));
        const seen = () => [
            [...box.children].map(({ id }) => id).join(""),
            document.activeElement === box ? "box" : document.activeElement.id,
            String(getSelection()),
        ];

        draw("abc", "1 kept 1");
        const { firstChild, parentNode } = box.lastChild;
        parentNode.lastChild.focus();
        getSelection().setBaseAndExtent(firstChild, 2, firstChild, 6);
        return ["cdba", "abc", "ab"].map((keys) => (draw(keys, `${keys} kept ${keys}`), seen()));
    }""")
    assert held == [["cdba", "c", "kept"], ["abc", "c", "kept"], ["ab", "box", ""]]


def test_hostile_text_stays_text_at_phone_width(site, page):
    wide = HOSTILE + "W" * 30_000
    lies = {"X-OmniRoute-Provider": "<i>p</i>"}
    trap = {"toString": None, "valueOf": HOSTILE}
    metadata = {
        "routing_explanation": trap,
        "cost_envelope": HOSTILE,
        "policy_verdict": 7,
        "resilience_trace": [None, 3, {"provider": trap, "outcome": HOSTILE, "timestamp": trap}],
    }
    site.mock.queue(
        chat(wide, headers=lies),
        chat_error(400, HOSTILE, "invalid_request_error"),
        status_reply("COMPLETED", HOSTILE, metadata=metadata),
        Reply(HOSTILE, type="text/html"),
    )
    tasks = [
        send(site.nginx, path="/hostile", text=wide, model="<i>x</i>", skill=skill)
        for skill in ("smart-routing", "smart-routing", "odd")
    ]
    page.set_viewport_size(PHONE)

    def check(text):
        expect(page.locator("#view")).to_contain_text(text)
        expect(page.locator("body img, body script, body i")).to_have_count(0)
        expect(page.locator("#problem")).to_be_empty()
        assert_fits(page)

    visit(page, site.nginx, base="/hostile/api")
    check(HOSTILE)
    expect(page.locator("#agent")).to_have_text(HOSTILE)
    expect(card(page, "Top models")).to_contain_text("<i>p</i>/<i>x</i>")

    for fragment, text in (
        *((f"tasks/{task}", task) for task in tasks),
        ("tasks/<i>x", "No such task"),
        ("tasks?skill=<i>x", "No task matches"),
        ("tasks?q=<i>x%20%26?/..", "No task matches"),
        ("tasks/history", "No such task"),
        ("approvals", "Nothing waits"),
        ("tasks", HOSTILE),
        ("providers", "gateway"),
        ("playground", HOSTILE),
    ):
        page.evaluate(f"location.hash = {json.dumps(fragment)}")
        check(text)

    page.get_by_label("Skill").select_option("odd")
    say(page, wide)
    expect(page.locator(".answer .output")).to_have_text(HOSTILE)
    check("completed")


def test_outages_are_named_and_recovered_from(lab, page):
    nginx = lab.nginx("a2a on;", store="redis")
    page.clock.install()
    page.goto(f"{nginx.url}/api/a2a/dashboard")
    health, problem = page.locator("#health"), page.locator("#problem")
    expect(card(page, "Traffic")).to_be_visible()

    page.set_viewport_size(PHONE)
    nginx.redis.stop()
    page.clock.fast_forward(5000)
    expect(health).to_have_text("store down")
    expect(problem).to_contain_text("store")
    card(page, "Latest tasks").scroll_into_view_if_needed()
    expect(problem).to_be_in_viewport(ratio=1)

    nginx.reload(server="a2a off;")
    page.clock.fast_forward(5000)
    expect(page.get_by_text("This agent is disabled")).to_be_visible()
    expect(problem).to_be_empty()

    nginx.stop()
    page.clock.fast_forward(5000)
    expect(health).to_have_text("unreachable")
    expect(problem).to_contain_text("nginx did not answer.")


def test_a_degraded_store_is_named_and_the_page_still_works(lab, page):
    redis = lab.redis(config="maxmemory-policy allkeys-lru")
    nginx = lab.nginx("a2a on;", store=redis)
    page.clock.install()
    page.goto(f"{nginx.url}/api/a2a/dashboard")
    health, problem = page.locator("#health"), page.locator("#problem")

    expect(card(page, "Traffic")).to_be_visible()
    expect(health).to_have_text("degraded")
    expect(problem).to_contain_text("maxmemory-policy is allkeys-lru")

    redis.call("CONFIG", "SET", "maxmemory-policy", "noeviction")
    page.clock.fast_forward(5000)
    expect(health).to_have_text("online")
    expect(problem).to_be_empty()


def test_a_visitor_to_an_agent_without_keys_is_told_to_add_one(page, lab):
    page.set_extra_http_headers({"X-Forwarded-For": "192.0.2.1"})
    page.goto(f"{lab.nginx('a2a on;', graceful=False).url}/api/a2a/dashboard")
    expect(page.get_by_text("This agent has no keys yet. Add an a2a_key")).to_be_visible()
