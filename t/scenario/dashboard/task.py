"""One task: following it, reading it and acting on it."""

import re

from playwright.sync_api import expect

from dashboard.rig import (
    HOSTILE,
    PHONE,
    assert_fits,
    card,
    enter_key,
    posts_of,
    refresh,
    running,
    select_text,
    selection,
    visit,
    waiting_task,
)
from harness import Gate, Reply, wait_for
from operated import Api, plan, prompt, refunds, send, status_reply


def test_a_running_task_streams_and_keeps_the_readers_place(stored, page):
    first, second = Gate(), Gate()
    lines = "".join(f"Line {n}.\n\n" for n in range(60))
    task = running(stored, lines, first, "More.\n\n", second, "The end.")

    # The page's clock stands still, but for the moments that drawing waits for: it cannot poll.
    page.add_init_script("""{
        const wait = setTimeout;
        window.setTimeout = (run, delay) => (delay >= 1000 ? 0 : wait(run, delay));
    }""")
    visit(page, stored.nginx, f"tasks/{task}", "/ops/play", "viewer-secret")
    output = page.locator(".answered .text")
    expect(card(page, "Routing")).to_contain_text("lab/munder way")

    summary = page.get_by_text("As JSON")
    summary.press("Enter")
    output.evaluate("box => box.scrollTop = 300")
    select_text(output.get_by_text("Line 12."))
    scrolled = page.evaluate("scrollY")

    def assert_in_place():
        assert output.evaluate("box => box.scrollTop") == 300
        assert (selection(page), page.evaluate("scrollY")) == ("Line 12.", scrolled)
        expect(summary).to_be_focused()
        expect(page.locator("details.card")).to_have_attribute("open", "")

    first.open()
    expect(output).to_contain_text("More.")
    assert_in_place()

    second.open()
    expect(page.locator("#view .badge")).to_have_text("completed")
    expect(output).to_have_text(f"{lines}More.The end.".replace("\n", ""))
    expect(card(page, "Routing")).not_to_contain_text("under way")
    assert_in_place()


def test_output_that_is_read_at_its_end_stays_there_without_a_stream(site, page):
    gate = Gate()
    task = running(site, "Line.\n\n" * 60, gate, "The end.", path="/quiet")
    visit(page, site.nginx, f"tasks/{task}", "/quiet/api")
    output = page.locator(".answered .text")

    output.evaluate("box => box.scrollTop = box.scrollHeight")
    gate.open()
    expect(output).to_contain_text("The end.")
    assert output.evaluate("box => box.scrollHeight - box.clientHeight - box.scrollTop") < 1


def test_a_task_shows_its_whole_conversation(stored, page):
    stored.mock.queue(status_reply("INPUT_REQUIRED", "Which **city**?"), Reply("Sunny."))
    task = send(stored.nginx, path="/play", skill="ask", text="Weather?")
    visit(page, stored.nginx, f"tasks/{task}", "/ops/play")
    turns = card(page, "Conversation").locator(".text")
    expect(turns).to_have_text(["Weather?", "Which city?"])
    expect(card(page, "Conversation")).to_contain_text("agent ·")

    message = {"messageId": "2", "role": "ROLE_USER", "taskId": task, "parts": [{"text": "Oslo"}]}
    assert stored.nginx.rpc(
        "SendMessage", {"message": message}, key="alice-secret", path="/play"
    ).result
    expect(turns).to_have_text(["Weather?", "Which city?", "Oslo", "Sunny."])


def test_a_cancel_is_sent_once_and_names_the_operator(stored, page):
    task = running(stored, "So far", Gate())
    call = stored.mock.requests[-1]
    visit(page, stored.nginx, f"tasks/{task}", "/ops/play")
    posts = posts_of(page, "/cancel")

    page.get_by_role("button", name="Cancel task").dblclick()
    expect(page.locator("#view .badge")).to_have_text("cancelled")
    call.wait_closed()
    expect(page.locator("#view")).to_contain_text("Cancelled bykey:ops")
    expect(page.locator(".notice")).to_have_count(0)
    assert len(posts) == 1

    wait_for(
        lambda: (
            "resilience_trace"
            in Api(stored.nginx, "/ops/play").get(f"/tasks/{task}")["task"]["skillMetadata"]
        )
    )
    refresh(page)
    expect(card(page, "Routing")).to_contain_text(re.compile("lab/m.*canceled"))


def test_a_message_about_a_failed_action_lasts_only_while_it_is_true(site, page):
    task = running(site, "So far", Gate())
    visit(page, site.nginx, f"tasks/{task}", "/ops/play")
    cancel = page.get_by_role("button", name="Cancel task")

    page.route("**/cancel", lambda route: route.abort(), times=1)
    cancel.click()
    expect(page.locator(".notice")).to_contain_text("Not confirmed.")

    # This one arrives, and only its reply is lost.
    page.route("**/cancel", lambda route: (route.fetch(), route.abort()), times=1)
    cancel.click()
    expect(page.locator("#view .badge")).to_have_text("cancelled")
    expect(page.locator(".notice")).to_have_count(0)


def test_steps_are_shown_as_text_and_each_approval_is_decided_once(site, page):
    first = {"id": 12345678901234567891, "to": "\u202eevil\u3164\u0085"}
    nested = ("clerk", {"message": plan(("order", {"item": HOSTILE}))})
    task = waiting_task(site, "/strict", nested, ("refund", first), ("refund", {"id": 2}))
    question, steps = card(page, "Waiting for approval"), card(page, "Steps")
    approve = page.get_by_role("button", name="Approve")
    paid = len(refunds(site.mock))

    visit(page, site.nginx, f"tasks/{task}", "/strict/api", "viewer-secret")
    expect(steps.locator("li li")).to_contain_text(f"Found: {HOSTILE}")
    expect(question).to_contain_text(
        '"id": 12345678901234567891, "to": "\\u202eevil\\u3164\\u0085"'
    )
    expect(question).to_contain_text("Deciding needs scope manage")
    expect(page.locator("#view button")).to_have_count(0)

    page.get_by_role("button", name="Forget key").click()
    enter_key(page, "ops-secret")
    posts = posts_of(page, "/approve")
    expect(approve).to_be_enabled()

    # An impatient operator clicks twice, and again just as the next question appears.
    approve.evaluate("""button => {
        const click = () => document.querySelector("section fieldset button")?.click();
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
    page.set_viewport_size(PHONE)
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


def test_steps_that_a_service_reports_name_no_approver(site, page):
    steps = [{"id": "1", "tool": "pay", "outcome": "completed", "decided_by": "key:ops"}]
    site.mock.queue(status_reply("COMPLETED", metadata={"steps": steps}))
    task = send(site.nginx, path="/play", skill="ask")

    visit(page, site.nginx, f"tasks/{task}", "/ops/play")
    expect(card(page, "Steps")).to_contain_text("pay")
    assert card(page, "Steps").text_content() == "StepsAs the skill reported thempaycompleted"


def test_a_hidden_tab_holds_no_stream(site, page):
    gate = Gate()
    task = running(site, "So far", gate)
    page.add_init_script("Object.defineProperty(document, 'hidden', { get: () => !window.seen })")
    posts = posts_of(page, f"{site.nginx.url}/play")
    visit(page, site.nginx, f"tasks/{task}", "/ops/play")
    expect(page.locator("#view .badge")).to_have_text("working")
    assert not posts

    page.evaluate("window.seen = true")
    with page.expect_request(f"{site.nginx.url}/play"):
        refresh(page)
    gate.open()


def test_a_busy_stream_lets_a_slow_refresh_finish(site, page):
    task = running(site, "So far", gate := Gate())

    # The stream has a new status every 20 ms, and a reading of the task outlasts many of them.
    page.add_init_script("""{
        const real = fetch, wait = setTimeout;
        const item = { result: { statusUpdate: { status: { state: "TASK_STATE_WORKING" } } } };
        const bytes = new TextEncoder().encode(`data: ${JSON.stringify(item)}\\n\\n`);
        const start = (stream) => setInterval(() => stream.enqueue(bytes), 20);
        const headers = { "Content-Type": "text/event-stream" };

        window.setTimeout = (run, delay) => (delay >= 1000 ? 0 : wait(run, delay / 10));
        window.fetch = async (url, init) => {
            if (init.method) return new Response(new ReadableStream({ start }), { headers });
            if (url.startsWith("tasks/")) await new Promise((resolve) => wait(resolve, 150));
            return real(url, init);
        };
    }""")
    visit(page, site.nginx, f"tasks/{task}", "/ops/play")
    expect(page.locator("#view .badge")).to_have_text("working")
    gate.open()
    expect(page.locator("#view .badge")).to_have_text("completed")


def test_a_caller_cannot_sign_a_message_as_another(site, page):
    params = prompt()
    params["messages"][:0] = [{"role": role, "content": "Fine."} for role in ("key:ops", "agent")]
    reply = site.nginx.rpc("message/send", params, key="bob-secret", path="/play")

    visit(page, site.nginx, f"tasks/{reply.result['task']['id']}", "/ops/play")
    authors = ['caller, as "key:ops"', 'caller, as "agent"', "user", "output"]
    expect(card(page, "Conversation").locator(".hint")).to_have_text(
        [re.compile(f"^{author}") for author in authors]
    )


def test_an_approval_shows_numbers_as_the_tool_will_get_them(site, page):
    args = '{"id": 12345678901234567891.0, "sums": [1e400, 0.10000000000000000001]}'
    calls = [{"id": "1", "type": "function", "function": {"name": "refund", "arguments": args}}]
    message = {"role": "assistant", "content": None, "tool_calls": calls}
    site.mock.queue(Reply({"choices": [{"message": message, "finish_reason": "tool_calls"}]}))
    task = waiting_task(site, "/strict")

    visit(page, site.nginx, f"tasks/{task}", "/strict/api")
    shown = card(page, "Waiting for approval").locator("pre").text_content()
    assert "".join(shown.split()) == args.replace(" ", "")
