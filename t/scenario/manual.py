"""Takes the examples out of the manual, so that tests run its very text."""

import os
import re
import subprocess

from harness import ROOT, TIMEOUT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```\n", re.M | re.S)

# The examples' addresses are on loopback, which no proxy of the machine can reach.
ENVIRONMENT = os.environ | {"no_proxy": "*", "NO_PROXY": "*"}


def blocks(page, language):
    return [text for name, text in FENCE.findall((ROOT / page).read_text()) if name == language]


def moved(text, ports):
    """Fails on an address of the example that is not moved to one of the test's servers."""
    return re.sub(r"(?<=127\.0\.0\.1:)\d+", lambda port: str(ports[int(port[0])]), text)


def replaced(text, changes):
    """Fails if the example no longer has something that is to be changed."""
    for old, new in changes.items():
        assert old in text, old
        text = text.replace(old, new)
    return text


def run(*command, **variables):
    options = {"capture_output": True, "encoding": "utf-8", "timeout": TIMEOUT}
    return subprocess.run(command, env=ENVIRONMENT | variables, **options)


def shell(script, **variables):
    done = run("sh", "-euc", script, **variables)
    assert done.returncode == 0, done.stderr
    return done.stdout
