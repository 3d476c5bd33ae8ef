"""The playground."""

import re

from playwright.sync_api import expect

from dashboard.rig import HOSTILE, card, enter_key, go, refresh, say, visit
from harness import Gate, Reply, chat, wait_for
from operated import Api, plan, refunds, status_reply
from test_remote_card import CARD, Remote, front
from test_remote_card import card as remote_card


def test_the_playground_streams_behind_a_prefix(site, page):
    page.goto(f"{site.nginx.url}/outer/ops/play/dashboard#playground")
    answer = page.locator(".answer").last

    expect(page.get_by_label("Skill")).not_to_have_value("")
    say(page, "Kept for later")
    enter_key(page, "alice-secret")
    expect(page.get_by_label("Message")).to_have_value("Kept for later")

    gate = Gate()
    site.mock.queue(chat("Héllo ", gate, "🌍", usage=(1000, 500)))
    page.get_by_label("Skill").select_option("smart-routing")
    with page.expect_request(f"{site.nginx.url}/outer/play"):
        say(page, "Greet me")
    expect(answer.locator(".output")).to_have_text("Héllo")
    gate.open()
    expect(answer).to_contain_text("Héllo 🌍completed")
    expect(answer).to_contain_text("$0.006")

    site.mock.queue(chat("Endless", Gate()))
    say(page, "Go on")
    expect(answer.locator(".output")).to_have_text("Endless")
    turns = [message["content"] for message in site.mock.requests[-1].json["messages"]]
    assert turns == ["Greet me", "Héllo 🌍", "Go on"]
    page.get_by_role("button", name="Stop").click()
    expect(answer.locator(".badge")).to_have_text("cancelled")

    page.get_by_label("Metadata").fill("{budget: 1}")
    say(page, "Not sent")
    expect(answer).to_contain_text("The metadata is not JSON")
    expect(page.get_by_label("Message")).to_have_value("Not sent")


def test_the_playground_follows_and_stops_a_task_without_a_stream(site, page):
    answer = page.locator(".answer").last
    visit(page, site.nginx, "playground", "/quiet/api")
    say(page, "Hi")
    expect(answer).to_contain_text("Four.completed")

    site.mock.queue(chat(Gate()))
    say(page, "Go on")
    page.get_by_role("button", name="Stop").click()
    expect(answer.locator(".badge")).to_have_text("cancelled")


def test_a_question_is_answered_only_by_a_message_for_its_skill(site, page):
    answer, skill = page.locator(".answer").last, page.get_by_label("Skill")
    site.mock.queue(status_reply("INPUT_REQUIRED", "Book it?"))
    visit(page, site.nginx, "playground", "/ops/play")
    skill.select_option("ask")
    say(page, "A table for two")
    expect(answer).to_contain_text("Book it?input-required")
    first = site.mock.requests[-1]

    skill.select_option("smart-routing")
    page.get_by_label("Model or combo").fill("sturdy")
    say(page, "2+2?")
    expect(answer).to_contain_text("Four.completedacme/small, as a fallback from flaky/big")
    expect(page.locator(".answer").first.locator(".badge")).to_have_text("input-required")

    site.mock.queue(Reply({"table": 21}))
    skill.select_option("ask")
    say(page, "yes")
    expect(answer).to_contain_text('"table": 21')
    assert site.mock.requests[-1].json["taskId"] == first.json["taskId"]
    expect(page.locator(".answer .badge")).to_have_text(["completed"] * 2)


def test_a_waiting_task_can_be_stopped_and_one_that_is_gone_blocks_nothing(lab, page):
    mock = lab.mock(status_reply("INPUT_REQUIRED", "Book it?"))
    nginx = lab.nginx(
        f"a2a on; a2a_default_skill ask; a2a_skill ask {{ pass {mock.url}; }}", store="redis"
    )
    answer = page.locator(".answer").last
    page.goto(f"{nginx.url}/api/a2a/dashboard#playground")

    say(page, "A table")
    expect(answer).to_contain_text("input-required")
    page.get_by_role("button", name="Stop").dblclick()
    expect(answer.locator(".badge")).to_have_text("cancelled")
    expect(page.locator(".notice")).to_have_count(0)

    say(page, "Another")
    expect(answer).to_contain_text("input-required")
    page.get_by_label("Message").fill("yes")
    nginx.redis.call("FLUSHALL")
    say(page, "yes")
    expect(answer).to_contain_text("Not sent. The task that asked is gone.")
    expect(page.get_by_label("Message")).to_have_value("yes")
    say(page, "A third")
    expect(answer).to_contain_text("Book it?")

    # Once the page has said so, a new message is no answer.
    nginx.redis.call("FLUSHALL")
    refresh(page)
    expect(answer).to_contain_text("This task is gone.")
    say(page, "A fourth")
    expect(answer.locator(".badge")).to_have_text("input-required")
    assert len({request.json["taskId"] for request in mock.requests}) == len(mock.requests) == 4


def test_a_broken_stream_leaves_a_task_that_can_be_stopped(site, page):
    def cut_short(route):
        request = route.request.post_data_json | {"method": "SendMessage"}
        request["params"]["configuration"] = {"returnImmediately": True}
        first = route.fetch(post_data=request).text()
        route.fulfill(content_type="text/event-stream", body=f"data: {first}\n\n")

    answer = page.locator(".answer")
    site.mock.queue(chat(Gate()))
    visit(page, site.nginx, "playground", "/ops/play")
    page.route("**/play", cut_short, times=1)

    say(page, "Go on")
    expect(answer).to_contain_text("The stream broke.")
    page.get_by_role("button", name="Stop").click()
    expect(answer.locator(".badge")).to_have_text("cancelled")
    expect(page.locator(".notice")).to_have_count(0)


def test_a_send_is_made_once_and_erases_no_typing(site, page):
    answer, message = page.locator(".answer").last, page.get_by_label("Message")
    visit(page, site.nginx, "playground", "/ops/play")
    calls = len(site.mock.requests)

    page.route("**/play", lambda route: (route.fetch(), route.abort()), times=1)
    say(page, "Once")
    expect(answer).to_contain_text("Not confirmed.")
    expect(message).to_have_value("Once")

    held = []
    page.route("**/play", lambda route: held.append(route), times=1)
    with page.expect_request("**/play"):
        page.get_by_role("button", name="Send").dblclick()
    message.fill("The next one")
    wait_for(lambda: page.evaluate("true") and held)[0].continue_()

    expect(answer).to_contain_text("Four.completed")
    expect(message).to_have_value("The next one")
    assert len(site.mock.requests) == calls + 1


def test_a_key_that_only_reads_cannot_send(site, page):
    visit(page, site.nginx, "playground", key="viewer-secret")
    expect(page.get_by_text("Sending needs scope invoke or manage")).to_be_visible()
    expect(page.get_by_role("button", name="Send")).to_be_disabled()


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


def test_the_playground_offers_the_remotes_skills_as_text(lab, page):
    skill = dict.fromkeys(("id", "name", "description"), HOSTILE)
    remote = Remote(lab, remote_card(name=HOSTILE, skills=[skill, {"id": "other"}]))
    nginx = front(lab, remote.url)
    assert nginx.get(CARD).json["name"] == HOSTILE

    page.goto(f"{nginx.url}/api/a2a/dashboard#playground")
    expect(page.get_by_label("Skill")).to_have_value(HOSTILE)
    say(page, "Hello")
    expect(page.locator(".answer .output")).to_have_text("done")
    assert remote.seen("POST")[0].json["params"]["metadata"]["skill"] == HOSTILE
    expect(page.locator("img")).to_have_count(0)
