"""Markdown, as elements."""

import re

from playwright.sync_api import expect

from dashboard.rig import PHONE, assert_fits, say, visit
from operated import send

SAMPLES = {
    "a *b* **c** ***d*** ~~e~~ _f_": "<p>a <em>b</em> <strong>c</strong> <em><strong>d</strong></em> <del>e</del> <em>f</em></p>",
    "**a *b***": "<p><strong>a <em>b</em></strong></p>",
    "snake_case_name, 2*3*4, a * b, **open": "<p>snake_case_name, 2*3*4, a * b, **open</p>",
    "`a*b*` ``c`d`` \\*e\\* `f": "<p><code>a*b*</code> <code>c`d</code> *e* `f</p>",
    "# One\r\ntwo\r\nthree\n\n---": "<h3>One</h3><p>two\nthree</p><hr>",
    "```c\n# *a*\n\n```\n~~~\nopen": "<pre><code># *a*\n</code></pre><pre><code>open</code></pre>",
    "- a\n  - b\n\n- c\n3. d": '<ul><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ul><ol start="3"><li><p>d</p></li></ol>',
    "> a\n> > b": "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote>",
    "| a | b |\n|---|--:|\n| x\\|y | |": "<div><table><thead><tr><th>a</th><th>b</th></tr></thead><tbody><tr><td>x|y</td><td></td></tr></tbody></table></div>",
    "[*a*](https://x.test/a_(b)) (http://x.test/c_d_).": '<p><a href="https://x.test/a_(b)"><span><em>a</em></span></a> (<a href="http://x.test/c_d">http://x.test/c_d</a>_).</p>',
    "![a](https://x.test/a.png)": '<p><a href="https://x.test/a.png"><span>Image: a</span></a></p>',
    "[a](javascript:alert(1)) [b](data:,x) [c](//x.test) [d](#tasks)": "<p>[a](javascript:alert(1)) [b](data:,x) [c](//x.test) [d](#tasks)</p>",
    "<b>a</b> &lt;": "<p>&lt;b&gt;a&lt;/b&gt; &amp;lt;</p>",
}

# Each is repeated to 200 kB, twice what the page renders.
ODD = [
    "*a ",
    "[",
    "[a](",
    '[a](x "',
    "`a``",
    "> ",
    "- ",
    " ",
    "|",
    "|-\n",
    "#",
    "[http://a",
    "_",
    "**a*",
    "\\",
]


def render(page, site, script, argument):
    page.goto(f"{site.nginx.url}/api/a2a/dashboard")
    return page.evaluate(
        f"async (given) => {{ const {{ markdown }} = await import('./dashboard/markdown'); return {script}; }}",
        argument,
    )


def test_markdown_becomes_elements(site, page):
    pages = render(page, site, "given.map(text => markdown(text).innerHTML)", list(SAMPLES))
    bare = [re.sub(r' (dir|class|title|target|rel|data-host)="[^"]*"', "", html) for html in pages]
    assert dict(zip(SAMPLES, bare, strict=True)) == SAMPLES


def test_odd_markdown_stays_shallow_and_ends(site, page):
    script = """given.map(unit => {
        const root = markdown("a|b\\n-|-\\n\\n" + unit.repeat(2e5 / unit.length) + "end");
        return [root.textContent.endsWith("end"), root.querySelector(":scope" + " > *".repeat(40))];
    })"""
    assert render(page, site, script, ODD) == [[True, None]] * len(ODD)


def test_a_report_is_read_as_tables(site, page):
    def check(place):
        expect(page.locator(f"{place} strong")).to_have_text("Cost analysis (1d)")
        expect(page.locator(f"{place} th").first).to_have_text("Provider")
        assert_fits(page)

    send(site.nginx, path="/play")
    visit(page, site.nginx, "playground", "/ops/play")
    page.set_viewport_size(PHONE)
    page.get_by_label("Skill").select_option("cost-analysis")
    say(page, "Today?")

    # It is longer than its box, and is shown from its beginning.
    expect(page.locator(".answer .badge")).to_have_text("completed")
    expect(page.locator(".answer strong")).to_be_in_viewport()
    assert page.locator(".own").evaluate("node => node.scrollHeight == node.clientHeight")
    check(".answer")

    page.get_by_role("link", name="Open task").click()
    check(".answered")


def test_a_link_names_its_host_unless_its_text_does(site, page):
    hosts = {
        "[https://bank.test](https://x.test/a)": "x.test",
        "https://bank.test@x.test/": "x.test",
        "[Approve](mailto:a@x.test)": "mailto:a@x.test",
        "https://x.test/a": None,
    }
    script = "given.map(text => markdown(text).querySelector('a').getAttribute('data-host'))"
    assert render(page, site, script, list(hosts)) == list(hosts.values())
