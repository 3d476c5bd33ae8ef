"""What nginx -t says about mistakes: the file, the line, the cause and the cure."""

import re
import subprocess

import pytest

PROVIDER = "a2a_provider p { url http://127.0.0.1:1/v1; model m; }\n"
KEYED_PROVIDER = PROVIDER.replace("model m;", "model m; key hunter2;")
GATEWAY = "a2a_gateway http://127.0.0.1:1/v1;"
SERVICE = "pass http://127.0.0.1:1/;"
SKILL = f"a2a_skill s {{ {SERVICE} }}\n"
UNGUARDED = 'add "a2a_key", "a2a_jwt" or "a2a_identity", or say "a2a_require_key off"'

# The server's text, what the message says, and optionally the http block's text.
# "#!" marks the line to blame, if there are several.
ERRORS = [
    ("a2a yes;", 'must be "on" or "off"'),
    ("a2a on;\na2a off; #!", "is duplicate"),
    ("location = /x { a2a on; }", "needs a server or a prefix location"),
    ("location ~ /x { a2a on; }", "needs a server or a prefix location"),
    ("location @x { a2a on; }", "needs a server or a prefix location"),
    ("location /x {\na2a on; #!\nproxy_pass http://127.0.0.1:1; }", "a location of its own"),
    ("location /x { proxy_pass http://127.0.0.1:1;\na2a on; #!\n}", "a location of its own"),
    ("a2a on; #!\nlocation = /a2a { }", 'needs the path "/a2a", which is taken at'),
    ("location /api/a2a/ { }\na2a on; #!", 'needs the path "/api/a2a/"'),
    ("a2a on; #!\nlocation /x { a2a on; a2a_namespace x; }", 'needs an "a2a_namespace"'),
    (
        "a2a_namespace n; a2a_management /m; location /x { a2a on; }\nlocation /y { a2a on; } #!",
        '"a2a_management" path of its own',
    ),
    ("a2a_management admin;", 'such as "/admin/a2a"'),
    ("a2a_management /;", 'such as "/admin/a2a"'),
    ("a2a on;\na2a_management /a2a/; #!", "would hide the endpoint"),
    ("a2a_namespace 'a}b';", 'invalid namespace "a}b": use up to 64 letters'),
    ("a2a_store memory;", "not allowed here"),
    ("a2a_task_ttl soon;", 'invalid time "soon"'),
    ("a2a_heartbeat 0;", "above zero"),
    ("a2a_task_max_size 0;", "between 1k and 256m"),
    ("a2a_max_tasks many;", 'invalid number "many"'),
    ("a2a_max_tasks 5 percaller=1;", "expected per_caller="),
    ("a2a_log on;", "the path of a file"),
    ("a2a_log logs/$host;", "without variables"),
    ("a2a_log stdout;", "/dev/stdout"),
    ("a2a_log syslog:tag=a2a;", "no syslog server"),
    ("a2a_skill s {\nprompt file:missing.txt; #!\n}", r'missing.txt" \(2: No such file'),
    # keys and identities
    ("a2a_key a env:NO_SUCH_KEY;", 'variable "NO_SUCH_KEY" is not set; set it where nginx is'),
    ("a2a_key hunter2;", "invalid number of arguments"),
    ("a2a_key hunter2 scope=read;", "a name and then a secret"),
    ("a2a_key a Bearer hunter2;", "expected scope=, budget=, models=, rate= or skills="),
    ("a2a_key a 'Bearer hunter2';", 'without "Bearer"'),
    ("a2a_key a '';", "is empty"),
    ("a2a_key '' hunter2;", "name must be one line"),
    ("a2a_key a file:missing.key;", r'missing.key" \(2: No such file'),
    ("a2a_key a sha256:abc;", "64 hexadecimal digits"),
    (f"a2a_key a sha256:{'g' * 64};", "64 hexadecimal digits"),
    ("a2a_key a hunter2 scope=admin;", "use invoke, read or manage"),
    ("a2a_key a hunter2 budget=5;", "budget=2.50/day"),
    ("a2a_key a hunter2 budget=5/week;", "budget=2.50/day"),
    ("a2a_key a hunter2 budget=-1/day;", "budget=2.50/day"),
    ("a2a_key a hunter2 models=;", "names no model"),
    ("a2a_key a hunter2;\na2a_key b hunter2; #!", '"b" has the same secret as the key "a"'),
    ("a2a on;\na2a_key a hunter2 models=p/m,p/n; #!", 'unknown model "p/n"', PROVIDER),
    ("a2a_identity remote_user;", "needs a variable"),
    ("a2a_identity $remote_user scope=root;", "use invoke, read or manage"),
    ("a2a_identity $remote_user manage;", "expected scope="),
    # stored credentials that anyone could spend
    ("a2a on;", UNGUARDED, KEYED_PROVIDER),
    ("a2a on; a2a_gateway http://127.0.0.1:1/v1 key=hunter2;", UNGUARDED),
    (f"a2a on; a2a_skill s {{ {SERVICE} key hunter2; }}", UNGUARDED),
    ("a2a on; a2a_conductor http://127.0.0.1:1 token=hunter2;", UNGUARDED),
    # skills and models
    ("a2a_skill s { #!\nname S;\n}", 'give it "pass" to call a service, or "prompt"'),
    (f"a2a_skill s {{ {SERVICE} prompt p; }}", "keep one kind"),
    ("a2a_skill s { prompt p; key hunter2; }", 'has no "pass"'),
    (f"a2a_skill s {{ {SERVICE} body json; }}", "use task, text or data"),
    (f"a2a_skill s {{ {SERVICE} input_modes text; }}", "not a media type"),
    (f"a2a_skill s {{ {SERVICE} {SERVICE} }}", "duplicate"),
    ("a2a_skill s { pass /x retries=2; }", "expected timeout= or ca="),
    ("a2a_skill s {\nname Two words; #!\n}", "quote text that has spaces"),
    ("a2a_skill s {\nproxy_pass /x; #!\n}", 'unknown directive "proxy_pass" in the "a2a_skill"'),
    (f"a2a_skill 'a b' {{ {SERVICE} }}", "invalid skill id"),
    (f"a2a_skill conductor-x {{ {SERVICE} }}", "reserved for Conductor"),
    (f"{SKILL}{SKILL.strip()} #!", 'duplicate skill "s"'),
    ("a2a on;\na2a_skill s { prompt p; } #!", 'add "a2a_gateway" or "a2a_provider"'),
    ("a2a on;\na2a_skill s { prompt p; model chep; } #!", 'unknown model "chep"', PROVIDER),
    ("a2a on;\na2a_default_model chep; #!", '"chep"', PROVIDER),
    ("a2a on;\na2a_models p/m chep; #!", '"chep"', PROVIDER),
    (
        "a2a on; a2a_gateway /v1; a2a_models a;\na2a_skill s { prompt p; model b; } #!",
        'does not permit the model "b"',
    ),
    ("a2a on;\na2a_skill s { prompt p; model p/*; } #!", r'unknown model "p/\*"', PROVIDER),
    ("a2a_builtin_skills helth-report;", '"helth-report"; choose from .*health-report'),
    (f"a2a on; {SKILL}a2a_default_skill z; #!", r'no skill "z".*\[s, .*list-capabilities\]'),
    ("a2a on;\na2a_default_skill smart-routing; #!", "add the gateway or provider"),
    # the card
    ("a2a_card { name a; name b; }", '"name" is duplicate'),
    ("a2a_card { name ' '; }", "is blank"),
    ("a2a_card { url agent.example/a2a; }", "absolute http:// or https:// URL"),
    ("a2a_card { icon https://$host/a.png; }", "without spaces, variables"),
    ("a2a_card { url agent.example$uri; }", "absolute http"),
    ("a2a_card { url https://me:hunter2@agent.example; }", "credentials"),
    ("a2a_card { url https://agent.example/?a; }", "query"),
    ("a2a_card { provider Acme Inc; }", "absolute http:// or https:// URL"),
    ("a2a_card { format 0.3; }", "use dual or 1.0"),
    ("a2a_card { sign missing.pem; }", r'missing.pem" \(2: No such file'),
    ("a2a_card { sign nginx.conf; }", "not an unencrypted PEM private key"),
]

WARNINGS = [
    ("a2a_identity $http_x_user;", "the client chooses"),
    ("a2a on;", 'nothing to answer messages with; add "a2a_gateway"'),
    ("a2a on; a2a_gateway /v1;", "calls a local URI"),
    ("a2a on; a2a_skill s { pass /service; }", "calls a local URI"),
    (f"a2a on; {SKILL.strip()} a2a_require_key on;", "refuses every caller"),
    ("a2a on; a2a_builtin_skills smart-routing;", '"smart-routing" is left out'),
    (f"a2a on; {GATEWAY} a2a_models a;", 'default model "auto" cannot be used'),
    (f"a2a on; {GATEWAY} a2a_models a; a2a_default_model b;", 'default model "b" cannot be used'),
    ("a2a on;", 'default model "auto" cannot be used', PROVIDER.replace("model m;", "")),
    ("a2a on; a2a_skill poet { prompt p; }", 'choose with "a2a_default_skill poet"', PROVIDER),
    (f"a2a on; {GATEWAY} {SKILL.strip()}", 'choose with "a2a_default_skill s"'),
]

SOUND = [
    (f"a2a on; {SKILL}a2a_key a hunter2 budget=$5/day;", ""),
    ("a2a on; a2a_skill poet { prompt p; } a2a_default_skill smart-routing;", PROVIDER),
    ("a2a on; a2a_skill poet { prompt p; } a2a_builtin_skills health-report;", PROVIDER),
    ("a2a on; a2a_skill poet { prompt p; } a2a_skill smart-routing { prompt q; }", PROVIDER),
    ("a2a on; a2a_gateway http://127.0.0.1:1/v1;", ""),
    ("a2a on; a2a_gateway /v1; a2a_require_key off;", ""),
    (f"a2a on; {GATEWAY} a2a_models a*; a2a_default_model ab;", ""),
    ("a2a on; a2a_models p/m;", PROVIDER),
    ("a2a on;", PROVIDER.replace("model m;", "model m capabilities=Tools capabilities=vision;")),
    ("a2a on; a2a_require_key off;", KEYED_PROVIDER),
    ("a2a on; a2a_identity $remote_user;", KEYED_PROVIDER),
    (f"a2a on; a2a_builtin_skills off; {SKILL}", KEYED_PROVIDER),
    ("a2a off; a2a_skill s { prompt p; model gone; }", KEYED_PROVIDER),
    (
        "a2a on; a2a_key a b budget=0.5/month models=p/m;",
        f"{PROVIDER}a2a_store redis://127.0.0.1:1;",
    ),
    ("a2a on; a2a_gateway /v1; a2a_key a b models=whatever; a2a_default_model any;", ""),
]


def check(lab, level, server, cause, http=""):
    if "#!" not in server:
        server += " #!"
    nginx = lab.nginx(server, http, start=False)
    passed, output = nginx.test_config()
    path = nginx.dir / "nginx.conf"
    line = path.read_text().partition("#!")[0].count("\n") + 1

    assert passed == (level == "warn"), output
    assert re.search(rf"\[{level}\] .*({cause}).* in {re.escape(str(path))}:{line}$", output, re.M)
    assert "hunter2" not in output.replace(str(lab.dir), "")


@pytest.mark.parametrize("case", ERRORS, ids=lambda case: case[0][-50:])
def test_error(lab, case):
    check(lab, "emerg", *case)


@pytest.mark.parametrize("case", WARNINGS, ids=lambda case: case[0][-50:])
def test_warning(lab, case):
    check(lab, "warn", *case)


@pytest.mark.parametrize("server, http", SOUND)
def test_sound_configuration_is_quiet(lab, server, http):
    assert "[warn]" not in lab.config_ok(server, http)


def test_a_late_mistake_names_the_included_file(lab):
    included = lab.file("agent.conf", "\n\na2a_default_skill gone;\n")
    assert f"in {included}:3\n" in lab.config_error(f"include {included}; a2a on;")


def test_signing_needs_a_url(lab):
    _, key = lab.ca.issue()
    check(lab, "emerg", f"a2a on; a2a_card {{\nsign {key}; #!\n}}", '"sign" needs "url"')


@pytest.mark.parametrize(
    "options",
    [
        "-algorithm rsa -pkeyopt rsa_keygen_bits:1024",
        "-algorithm ec -pkeyopt ec_paramgen_curve:P-384",
        "-algorithm x25519",
        "-algorithm ed25519 -aes128 -pass pass:secret",
    ],
)
def test_unsuitable_signing_key(lab, options):
    key = lab.dir / "card.pem"
    subprocess.run(["openssl", "genpkey", "-out", key, *options.split()], check=True)
    check(lab, "emerg", f"a2a_card {{ sign {key}; }}", "make one with")
