"""The browser, the nginx and the gestures that the dashboard's tests share."""

import functools
import shutil
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import Gate, chat
from operated import KEYS, notes, plan, prompt, providers, send, shop
from tokens import Issuer

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>&amp;"
PHONE = {"width": 360, "height": 740}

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
    page = browser.new_page(viewport={"width": 1280, "height": 800}, has_touch=True)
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


def start_site(lab, store):
    """Tests add no tasks to the agent at the top, so that its figures stay as they are."""
    mock, issuer = lab.mock(), Issuer()
    nginx = lab.nginx(
        rf"""
        a2a on; a2a_namespace main; a2a_task_retention 1h; {KEYS} {notes(mock)}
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
        location /sso {{ a2a on; a2a_namespace sso; {issuer.block(lab, "allow any scope=manage;")} }}
        location /busy {{ a2a on; a2a_namespace busy; }}
        location /queue {{ a2a on; a2a_namespace queue; {shop(mock, "refund by=manage")}
            a2a_skill ask {{ pass {mock.url}/ask; }}
        }}
        location /quiet {{
            a2a on; a2a_namespace quiet; a2a_card {{ streaming off; }}
        }}
        location /fresh {{ a2a on; a2a_namespace fresh; }}
        location /sums {{ a2a on; a2a_namespace sums; }}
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
        http=providers(mock)
        + f"a2a_provider lab {{ url {mock.url}/lab/v1; model m input=0.0375 output=2.125; }}",
        store=store,
        workers=2,
    )
    for n in range(27):
        send(nginx, text=f"question {n}")
    send(nginx, key="bob-secret", text="Fall back", model="sturdy")
    send(nginx, text="Fail", model="flaky/big")
    send(nginx, text="How are things?", skill="take-notes")
    return SimpleNamespace(nginx=nginx, mock=mock, issuer=issuer)


@pytest.fixture(scope="module")
def sites(module_lab):
    return functools.cache(lambda store: start_site(module_lab, store))


@pytest.fixture
def site(sites):
    """For what happens in the page alone."""
    return sites("memory")


@pytest.fixture
def stored(sites, store):
    """For what depends on the store, on each."""
    return sites(store)


def visit(page, nginx, section="", base="/api/a2a", key="ops-secret"):
    page.goto(f"{nginx.url}{base}/dashboard#{section}")
    if section == "playground":
        expect(page.get_by_label("Skill")).not_to_have_value("")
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


def waiting_task(site, path, *calls):
    return send(site.nginx, path=path, text=plan(*calls), model="any", skill="support")


def refresh(page):
    """Starts the refresh that would come within seconds."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def running(site, *chunks, path="/play"):
    """Starts a task of Bob's whose model sends these chunks, and returns its id."""
    site.mock.queue(chat(*chunks))
    stream = site.nginx.rpc_stream(
        "message/stream", prompt(model="lab/m"), key="bob-secret", path=path
    )
    task = stream.next().json["params"]["task"]["id"]
    next(chunk for chunk in chunks if isinstance(chunk, Gate)).wait_reached()
    return task


def select_text(locator):
    locator.evaluate("node => getSelection().selectAllChildren(node)")


def selection(page):
    return page.evaluate("getSelection().toString()").strip()


def posts_of(page, ending):
    """The bodies that the page posts from now on to URLs with this ending."""
    posts = []
    page.on("request", lambda sent: sent.url.endswith(ending) and posts.append(sent.post_data_json))
    return posts
