"""The dashboard, in Chromium."""

import json
import re
import shutil
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import Gate, Reply, chat, chat_error, wait_for
from operated import KEYS, Api, notes, plan, prompt, providers, refunds, send, shop, status_reply

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>&amp;"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=[
                "--disable-background-networking",
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            ],
        )


@pytest.fixture
def page(browser):
    """A tab that fails its test on an exception, a dialog or a breach of the page's policy."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    faults = []

    def on_console(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    page.on("console", on_console)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    yield page
    page.context.close()
    assert not faults


@pytest.fixture(scope="module")
def site(module_lab):
    mock = module_lab.mock()
    nginx = module_lab.nginx(
        rf"""
        a2a on; a2a_namespace main; {KEYS} {notes(mock)}
        a2a_key accented clé-secrète scope=read;
        a2a_default_model acme/small;

        location /play {{
            a2a on; a2a_namespace play; a2a_management /ops/play;
            a2a_skill ask {{ name Asker; pass {mock.url}/ask; }}
        }}
        location /login {{
            a2a on; a2a_namespace login; a2a_identity $cookie_user scope=$cookie_scope;
        }}
        location /shop {{ a2a on; a2a_namespace shop; a2a_require_login off; {shop(mock)} }}
        location /strict {{ a2a on; a2a_namespace strict; {shop(mock, "refund by=manage")} }}
        location /fresh {{ a2a on; a2a_namespace fresh; }}
        location /hostile {{
            a2a on; a2a_namespace hostile; a2a_gateway {mock.url}/v1;
            a2a_card {{ name "{HOSTILE}"; }}
            a2a_skill odd {{
                name "{HOSTILE}"; description "{HOSTILE}"; example "{HOSTILE}"; pass {mock.url}/odd;
            }}
        }}
        location /outer/ {{ proxy_pass http://127.0.0.1:@PORT@/; }}
        location ~ \.(js|css)$ {{ return 404; }}
        """,
        http=providers(mock),
        workers=2,
    )
    for n in range(27):
        send(nginx, text=f"question {n}")
    send(nginx, text="Fall back", model="sturdy")
    send(nginx, text="Fail", model="flaky/big")
    send(nginx, text="How are things?", skill="take-notes")
    return SimpleNamespace(nginx=nginx, mock=mock)


def visit(page, nginx, section="", base="/api/a2a", key="ops-secret"):
    page.goto(f"{nginx.url}{base}/dashboard#{section}")
    if section == "playground":
        page.get_by_role("button", name="Use a key").click()
    enter_key(page, key)


def enter_key(page, key):
    field = page.get_by_label("Key", exact=True)
    field.fill(key)
    field.press("Enter")


def go(page, section):
    page.get_by_role("navigation").get_by_role("link", name=section).click()


def card(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def say(page, text):
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Control+Enter")


def assert_fits(page):
    expect(page.get_by_text("Loading…")).to_have_count(0)
    root = page.locator("html")
    assert root.evaluate("root => root.scrollWidth - root.clientWidth") == 0, page.url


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
    expect(page.get_by_text("That key is not valid.")).to_be_visible()
    enter_key(page, "alice-secret")
    expect(page.get_by_text("This page needs scope read or manage.")).to_be_visible()
    enter_key(page, "  Bearer clé-secrète ")
    expect(card(page, "Traffic")).to_be_visible()

    page.reload()
    page.get_by_label("Keep it until").check()
    enter_key(page, "ops-secret")
    expect(card(page, "Traffic")).to_be_visible()
    page.reload()
    expect(card(page, "Traffic")).to_be_visible()

    page.get_by_role("button", name="Forget key").click()
    expect(page.get_by_role("heading", name="Enter a key")).to_be_visible()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0
    assert all(url.startswith(site.nginx.url) and "secret" not in url for url in urls)


def test_the_overview_and_providers_show_the_figures(site, page):
    visit(page, site.nginx)

    expect(page.locator(".figure")).to_have_text(["0", "0", "29", "1", "$0.17"])
    expect(card(page, "Providers").locator(".badge")).to_have_text(["healthy", "down", "unknown"])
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
    expect(card(page, "acme")).to_contain_text("972 of 1,000 requests left")
    expect(card(page, "flaky")).to_contain_text("Breakeropen")
    expect(card(page, "plain").get_by_role("cell", name="unknown")).to_have_count(2)


def test_tasks_are_paged_filtered_and_opened_by_keyboard(site, page):
    visit(page, site.nginx, "tasks")
    rows = page.locator("tbody tr")

    expect(rows).to_have_count(25)
    page.get_by_role("button", name="Older").press("Enter")
    expect(page.get_by_text("26–30 of 30")).to_be_visible()
    expect(page.get_by_role("button", name="Older")).to_be_disabled()

    page.get_by_label("State").select_option("failed")
    expect(rows.get_by_role("link")).to_have_text(["Fail"])
    page.get_by_label("Skill").select_option("take-notes")
    expect(page.get_by_text("No task matches")).to_be_visible()
    page.get_by_label("State").select_option("")
    expect(rows.get_by_role("link")).to_have_text(["How are things?"])

    page.get_by_label("Skill").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(card(page, "Conversation")).to_contain_text("Noted.")
    page.go_back()
    expect(page.get_by_label("Skill")).to_have_value("take-notes")

    go(page, "Tasks")
    page.get_by_role("link", name="Fall back").click()
    expect(card(page, "Timeline").locator("strong")).to_have_text(
        ["submitted", "working", "completed"]
    )
    expect(card(page, "Routing").locator("li.bad strong")).to_have_text(["flaky/big"])
    expect(card(page, "Routing").locator("li.good strong")).to_have_text(["acme/small"])
    expect(page.get_by_role("button", name="Cancel task")).to_be_hidden()


def test_a_task_is_cancelled_only_with_the_right_key(site, page):
    gate = Gate()
    site.mock.queue(chat("So far", gate))
    stream = site.nginx.rpc_stream("message/stream", prompt(), key="bob-secret", path="/play")
    task = stream.next().json["params"]["task"]["id"]
    gate.wait_reached()

    visit(page, site.nginx, f"tasks/{task}", "/ops/play", "viewer-secret")
    page.get_by_role("button", name="Cancel task").click()
    expect(page.get_by_text("Not cancelled.")).to_be_visible()

    page.get_by_role("button", name="Forget key").click()
    enter_key(page, "ops-secret")
    page.get_by_role("button", name="Cancel task").click()
    expect(page.locator("#view .badge")).to_have_text("cancelled")
    site.mock.requests[-1].wait_closed()


def test_a_login_needs_no_key(site, page):
    login = {"user": "someone", "scope": "manage"}
    page.context.add_cookies(
        [{"name": n, "value": v, "url": site.nginx.url} for n, v in login.items()]
    )
    page.goto(f"{site.nginx.url}/login/api/dashboard#playground")
    expect(page.get_by_label("Skill")).to_have_value("smart-routing")
    site.mock.queue(chat("Endless", Gate()))

    say(page, "Go on")
    expect(page.locator(".answer pre")).to_have_text("Endless")
    go(page, "Tasks")
    page.get_by_role("link", name="Go on").click()
    page.get_by_role("button", name="Cancel task").click()
    expect(page.locator("#view .badge")).to_have_text("cancelled")


def test_the_playground_streams_behind_a_prefix(site, page):
    page.goto(f"{site.nginx.url}/outer/ops/play/dashboard#playground")
    answer = page.locator(".answer").last

    say(page, "Kept for later")
    enter_key(page, "alice-secret")
    expect(page.get_by_label("Message")).to_have_value("Kept for later")

    gate = Gate()
    site.mock.queue(chat("Héllo ", gate, "🌍", usage=(1000, 500)))
    page.get_by_label("Skill").select_option("smart-routing")
    with page.expect_request(f"{site.nginx.url}/outer/play"):
        say(page, "Greet me")
    expect(answer.locator("pre")).to_have_text("Héllo")
    gate.open()
    expect(answer).to_contain_text("Héllo 🌍completed")
    expect(answer).to_contain_text("$0.006")

    site.mock.queue(chat("Endless", Gate()))
    say(page, "Go on")
    expect(answer.locator("pre")).to_have_text("Endless")
    turns = [message["content"] for message in site.mock.requests[-1].json["messages"]]
    assert turns == ["Greet me", "Héllo 🌍", "Go on"]
    page.get_by_role("button", name="Stop").click()
    expect(answer.locator(".badge")).to_have_text("cancelled")

    page.get_by_label("Metadata").fill("{budget: 1}")
    say(page, "Not sent")
    expect(answer).to_contain_text("The metadata is not JSON")


def test_the_playground_waits_for_an_agent_that_does_not_stream(lab, page):
    skill = f"a2a_skill hello {{ pass {lab.mock(Reply('Good day')).url}; }}"
    nginx = lab.nginx(f"a2a on; a2a_card {{ streaming off; }} a2a_default_skill hello; {skill}")
    page.goto(f"{nginx.url}/api/a2a/dashboard#playground")
    say(page, "Hi")
    expect(page.locator(".answer")).to_contain_text("Good daycompleted")


def test_the_playground_answers_a_question(site, page):
    site.mock.queue(status_reply("INPUT_REQUIRED", "Which city?"), Reply({"degrees": 21}))
    visit(page, site.nginx, "playground", "/ops/play")
    page.get_by_label("Skill").select_option("ask")

    say(page, "Weather?")
    expect(page.locator(".answer")).to_contain_text("Which city?input-required")
    say(page, "Oslo")
    expect(page.locator(".answer").last).to_contain_text('"degrees": 21')

    first, second = site.mock.requests[-2:]
    assert first.json["taskId"] == second.json["taskId"]


def waiting_task(site, path, *calls):
    return send(site.nginx, path=path, text=plan(*calls), model="any", skill="support")


def test_steps_are_shown_as_text_and_each_approval_is_decided_once(site, page):
    first = {"id": 12345678901234567891, "to": "\u202eevil"}
    nested = ("clerk", {"message": plan(("order", {"item": HOSTILE}))})
    task = waiting_task(site, "/strict", nested, ("refund", first), ("refund", {"id": 2}))
    question, steps = card(page, "Waiting for approval"), card(page, "Steps")
    approve = page.get_by_role("button", name="Approve")
    paid = len(refunds(site.mock))

    visit(page, site.nginx, f"tasks/{task}", "/strict/api", "viewer-secret")
    expect(steps.locator("li li")).to_contain_text(f"Found: {HOSTILE}")
    expect(question).to_contain_text('"id": 12345678901234567891, "to": "\\u202eevil"')
    approve.click()
    expect(page.get_by_text("Not decided.")).to_be_visible()
    expect(approve).to_be_enabled()

    page.get_by_role("button", name="Forget key").click()
    enter_key(page, "ops-secret")
    posts = []
    page.on("request", lambda sent: sent.method == "POST" and posts.append(sent.post_data_json))
    expect(approve).to_be_enabled()

    # An impatient operator clicks twice, and again just as the next question appears.
    approve.evaluate("""button => {
        const click = () => document.querySelector("fieldset button")?.click();
        new MutationObserver(click).observe(document.body, { childList: true, subtree: true });
        click();
        click();
    }""")
    expect(question).to_contain_text('"id": 2')
    page.get_by_role("button", name="Decline").click()
    expect(steps.locator(".badge")).to_have_text(["completed"] * 3 + ["declined"])
    expect(steps).to_contain_text(re.compile("approved by key:ops.*declined by key:ops", re.S))
    expect(question).to_have_count(0)

    assert [(post["approved"], len(post["ids"])) for post in posts] == [(True, 1), (False, 1)]
    assert refunds(site.mock)[paid:] == [first]
    page.set_viewport_size({"width": 360, "height": 740})
    assert_fits(page)


def test_a_question_that_looks_like_an_approval_has_no_buttons(site, page):
    request = {"type": "tool_approval_request", "tools": [{"id": "1", "name": "pay", "args": {}}]}
    message = {"role": "ROLE_AGENT", "parts": [{"text": "May I?"}, {"data": request}]}
    update = {"status": {"state": "TASK_STATE_INPUT_REQUIRED", "message": message}}
    site.mock.queue(Reply({"statusUpdate": update}, type="application/a2a+json"))
    task = send(site.nginx, path="/play", skill="ask")

    visit(page, site.nginx, f"tasks/{task}", "/ops/play")
    expect(card(page, "Timeline")).to_contain_text("May I?")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)


def test_the_playground_answers_an_approval_as_the_caller(site, page):
    answer = page.locator(".answer").last
    paid = len(refunds(site.mock))
    visit(page, site.nginx, "playground", "/shop/api", "alice-secret")

    say(page, plan(("refund", {"id": 1}), ("refund", {"id": 2}), ("refund", {"id": 3})))
    expect(answer).to_contain_text('"id": 1')
    page.get_by_label("Message").fill("A draft")
    page.get_by_role("button", name="Decline").click()
    expect(answer).to_contain_text('"id": 2')
    page.get_by_role("button", name="Approve").click()
    expect(answer).to_contain_text('"id": 3')
    expect(page.get_by_label("Message")).to_have_value("A draft")
    say(page, "yes")
    expect(answer).to_contain_text("Done.")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    assert refunds(site.mock)[paid:] == [{"id": 2}, {"id": 3}]

    answer.get_by_role("link", name="Open task").click()
    steps = card(page, "Steps")
    expect(steps.locator(".badge")).to_have_text(["declined", "completed", "completed"])
    expect(steps.locator("pre")).to_have_count(0)


def test_the_playground_sends_no_answer_to_a_question_that_was_settled_elsewhere(site, page):
    answer, api = page.locator(".answer").last, Api(site.nginx, "/shop/api")
    paid = len(refunds(site.mock))
    visit(page, site.nginx, "playground", "/shop/api", "alice-secret")

    say(page, plan(("refund", {"id": 1}), ("refund", {"id": 2})))
    task = "/" + answer.get_by_role("link", name="Open task").get_attribute("href")[1:]
    answer.get_by_role("link", name="Open task").click()
    expect(card(page, "Steps")).to_contain_text("Deciding here needs scope manage")
    go(page, "Playground")

    api.post(f"{task}/approve", body={"approved": False})
    wait_for(lambda: "approval" in api.get(task))
    say(page, "yes")
    expect(answer).to_contain_text(re.compile('Not sent.*"id": 2', re.S))

    api.post(f"{task}/cancel")
    say(page, "yes")
    expect(answer).to_contain_text(re.compile("Not sent.*cancelled", re.S))
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)

    say(page, plan())
    expect(answer).to_contain_text("Done.")
    assert len(refunds(site.mock)) == paid


def test_the_playground_leaves_an_approval_by_management_to_it(site, page):
    visit(page, site.nginx, "playground", "/strict/api")
    say(page, plan(("refund", {"id": 9})))
    expect(page.locator(".answer")).to_contain_text('"id": 9')
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)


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
    page.set_viewport_size({"width": 360, "height": 740})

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
        ("tasks", HOSTILE),
        ("providers", "gateway"),
        ("playground", HOSTILE),
    ):
        page.evaluate(f"location.hash = {json.dumps(fragment)}")
        check(text)

    page.get_by_label("Skill").select_option("odd")
    say(page, wide)
    expect(page.locator(".answer pre")).to_have_text(HOSTILE)
    check("completed")


def test_empty_states_in_dark_mode(site, page):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    visit(page, site.nginx, base="/fresh/api")
    expect(page.get_by_text("No tasks yet")).to_be_visible()
    expect(card(page, "Spend").locator("text", has_text="$")).to_have_text(["$0.00"])
    expect(card(page, "Spend")).to_contain_text("No known cost in this period")
    expect(page.get_by_text("No model calls in this period")).to_be_visible()

    light = background()
    page.emulate_media(color_scheme="dark")
    assert max(map(int, re.findall(r"\d+", background()))) < 40 and background() != light


def test_outages_are_named_and_recovered_from(lab, page):
    nginx = lab.nginx("a2a on;", store="redis")
    page.clock.install()
    page.goto(f"{nginx.url}/api/a2a/dashboard")
    health, problem = page.locator("#health"), page.locator("#problem")
    expect(card(page, "Traffic")).to_be_visible()

    nginx.redis.stop()
    page.clock.fast_forward(5000)
    expect(health).to_have_text("store down")
    expect(problem).to_contain_text("store")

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
