"""The lists of tasks and of approvals."""

from playwright.sync_api import expect

from dashboard.rig import PHONE, card, go, refresh, select_text, selection, visit, waiting_task
from operated import Api, send, status_reply


def test_tasks_are_paged_filtered_and_opened_by_keyboard(stored, page):
    visit(page, stored.nginx, "tasks")
    rows = page.locator("tbody tr")

    expect(rows).to_have_count(25)
    page.get_by_role("button", name="Older").press("Enter")
    expect(rows).to_have_count(5)
    expect(page.get_by_text("30 tasks")).to_be_visible()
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


def test_tasks_are_found_by_id_context_and_caller(stored, page):
    [task] = Api(stored.nginx).get("/tasks?owner=key:bob")["tasks"]
    visit(page, stored.nginx, "tasks")
    search, links = page.get_by_role("searchbox"), page.locator("tbody a")

    for text in (f" {task['id'].upper()} ", task["contextId"], "key:bob", "Bob"):
        search.fill("")
        expect(links).to_have_count(25)
        search.fill(text)
        search.press("Enter")
        expect(links).to_have_text(["Fall back"])

    expect(page.get_by_text("1 task of key:bob")).to_be_visible()
    search.fill("nobody")
    search.press("Enter")
    expect(page.get_by_text("No task matches")).to_be_visible()


def test_a_list_keeps_the_readers_place_under_traffic(stored, page):
    def traffic(*texts):
        for text in texts:
            send(stored.nginx, path="/busy", text=text)
        refresh(page)

    traffic(*(f"old {n}" for n in range(27)))
    visit(page, stored.nginx, "tasks?state=completed", "/busy/api")
    links = page.locator("tbody a")
    link = page.get_by_role("link", name="old 3", exact=True)

    link.focus()
    select_text(link)
    page.evaluate("scrollTo(0, 0)")
    traffic("new 1")
    expect(links.first).to_have_text("new 1")

    # The next one would push that row off the page.
    traffic("new 2")
    expect(page.get_by_role("button", name="Show 1 newer task")).to_be_visible()
    expect(link).to_be_focused()
    assert selection(page) == "old 3"

    # Nor do rows move once the reader has scrolled.
    page.evaluate("getSelection().empty(); document.activeElement.blur(); scrollTo(0, 300)")
    top = link.bounding_box()["y"]
    traffic("new 3")
    expect(page.get_by_role("button", name="Show 2 newer tasks")).to_be_in_viewport()
    assert link.bounding_box()["y"] == top

    page.get_by_role("button", name="Older").click()
    older = ["old 2", "old 1", "old 0"]
    expect(links).to_have_text(older)
    traffic("new 4")
    expect(page.get_by_text("31 tasks")).to_be_visible()
    expect(links).to_have_text(older)

    for back in (page.go_back, page.get_by_role("link", name="All tasks").click):
        page.get_by_role("cell", name="smart-routing").last.click()
        expect(card(page, "Conversation")).to_contain_text("old 0")
        back()
        expect(links).to_have_text(older)
        expect(links.last).to_be_focused()
        expect(page.get_by_label("State")).to_have_value("completed")

    page.get_by_role("button", name="Newer").click()
    expect(links.first).to_have_text("new 4")


def test_a_preview_keeps_its_beginning_in_any_direction(site, page):
    for text in ("ראשון " + "שלום עולם " * 19, "Re: ראשון " + "שלום עולם " * 18):
        send(site.nginx, path="/play", text=text)
    page.set_viewport_size(PHONE)
    visit(page, site.nginx, "tasks", "/ops/play")

    for n in (0, 1):
        assert (
            page.locator("tbody a")
            .nth(n)
            .evaluate("""link => {
            const range = new Range(), start = link.textContent.indexOf("ראשון");
            range.setStart(link.firstChild, start);
            range.setEnd(link.firstChild, start + 5);
            const word = range.getBoundingClientRect(), cell = link.parentNode.getBoundingClientRect();
            return word.left >= cell.left && word.right <= cell.right + 1 && word.bottom <= cell.bottom;
        }""")
        )


def test_the_approvals_list_what_waits_for_one(stored, page):
    for order in (1, 2):
        waiting_task(stored, "/queue", ("refund", {"id": order}))
    stored.mock.queue(status_reply("INPUT_REQUIRED", "Which city?"))
    send(stored.nginx, path="/queue", skill="ask")

    visit(page, stored.nginx, "approvals", "/queue/api")
    links = page.locator("tbody a")
    expect(links).to_have_text(['refund {"id":1}', 'refund {"id":2}'])

    links.first.click()
    page.get_by_role("button", name="Approve").click()
    expect(card(page, "Steps")).to_contain_text("approved by key:ops")
    page.get_by_role("link", name="← Approvals").click()
    expect(links).to_have_text(['refund {"id":2}'])


def test_a_slow_search_does_not_take_the_place_of_a_later_one(site, page):
    visit(page, site.nginx, "tasks")
    search, held = page.get_by_role("searchbox"), []
    page.route("**/tasks/alice", lambda route: held.append(route))

    search.fill("alice")
    with page.expect_request("**/tasks/alice"):
        search.press("Enter")
    search.fill("bob")
    search.press("Enter")
    expect(page.get_by_text("1 task of key:bob")).to_be_visible()

    asked = []
    page.on("request", lambda request: asked.append(request.url))
    with page.expect_event("requestfinished", lambda request: request.url.endswith("/alice")):
        held[0].continue_()
    with page.expect_response("**/tasks?owner=*"):
        refresh(page)
    assert not [url for url in asked if "/history" in url]
