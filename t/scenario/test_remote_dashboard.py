"""The dashboard in front of a remote agent, in Chromium."""

from playwright.sync_api import expect

import test_dashboard
from test_dashboard import HOSTILE, say
from test_remote_card import CARD, Remote, card, front

browser, page = test_dashboard.browser, test_dashboard.page


def test_the_playground_offers_the_remotes_skills_as_text(lab, page):
    skill = dict.fromkeys(("id", "name", "description"), HOSTILE)
    remote = Remote(lab, card(name=HOSTILE, skills=[skill, {"id": "other"}]))
    nginx = front(lab, remote.url)
    assert nginx.get(CARD).json["name"] == HOSTILE

    page.goto(f"{nginx.url}/api/a2a/dashboard#playground")
    expect(page.get_by_label("Skill")).to_have_value(HOSTILE)
    say(page, "Hello")
    expect(page.locator(".answer pre")).to_have_text("done")
    assert remote.seen("POST")[0].json["params"]["metadata"]["skill"] == HOSTILE
    expect(page.locator("img")).to_have_count(0)
