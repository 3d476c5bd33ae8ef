"""Keeps docs/directives.md in step with the module's tables."""

import re

import pytest

from harness.util import ROOT

PAGE = (ROOT / "docs/directives.md").read_text()
SECTIONS = dict(re.findall(r"^### (\w+)\n(.*?)(?=^##)", PAGE, re.M | re.S))
CONTEXTS = {"MAIN": "http", "SRV": "server", "LOC": "location"}
INTERNAL = {"a2a_call_server"}


def source(pattern):
    return "".join(path.read_text() for path in ROOT.glob(pattern))


def row(name, label):
    return re.search(rf"^\| {label} \| (.+) \|$", SECTIONS[name], re.M)[1]


def test_every_directive_has_its_syntax_and_context():
    table = source("ngx_http_a2a_module.c")
    directives = {
        name: [CONTEXTS[level] for level in re.findall(r"NGX_HTTP_(\w+)_CONF", flags)]
        for name, flags in re.findall(r'ngx_string\("(a2a\w*)"\),\s+([\w|]+)', table)
        if name not in INTERNAL
    } | {name: [*CONTEXTS.values()] for name in re.findall(r'_command\("(a2a\w*)"', table)}

    assert {name: re.findall(r"\w+", row(name, "Context")) for name in SECTIONS} == directives
    for name in SECTIONS:
        assert row(name, "Syntax").startswith(f"`{name} ")


def test_the_defaults_are_valid_configuration(lab):
    defaults = [row(name, "Default").strip("`") for name in SECTIONS]
    defaults = [default for default in defaults if default != "none"]
    assert len(defaults) > 10
    lab.config_ok("a2a on; a2a_gateway http://127.0.0.1:1/v1;", "\n".join(defaults))


@pytest.mark.parametrize("block", ["card", "skill", "provider", "jwt", "mcp_server"])
def test_every_line_of_a_block_is_described(block):
    table = re.search(rf"ngx_http_a2a_{block}_commands\[\] = (.*?)}};", source("src/**/*.c"), re.S)
    described = re.findall(r"^\| `(\w+)[ ;]", SECTIONS[f"a2a_{block}"], re.M)
    assert sorted(described) == sorted(re.findall(r'"(\w+)"', table[1]))


def test_every_variable_is_described():
    described = re.findall(r"^\| `\$a2a_(\w+)`", PAGE, re.M)
    members = re.search(r"{([^{]*)} ngx_http_a2a_vars_t;", source("src/base/*.h"))[1]
    assert described == re.findall(r"ngx_str_t (\w+);", members)
