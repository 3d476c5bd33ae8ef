"""The official SDKs verify our signed cards, with each kind of key, text and scheme."""

import json
import os
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
BUILD = HERE.parents[1] / "build"

VERIFIERS = {
    "python-0.3": [BUILD / "a2a-python-0.3/bin/python", HERE / "verify_card.py"],
    "python-1": [BUILD / "a2a-python-1/bin/python", HERE / "verify_card.py"],
    "js-1": ["node", HERE / "verify_card.cjs"],
}

KEYS = {
    "es256": "-algorithm ec -pkeyopt ec_paramgen_curve:P-256",
    "rs256": "-algorithm rsa",
    "eddsa": "-algorithm ed25519",
}

CARDS = {
    "plain": "",
    "odd": "name 'Zoë \"a/b\" \x1f\x7f\u2028 😀'; security bearer;",
    "full": "provider Acme; icon https://a.example/i; documentation https://a.example/d;"
    "security basic; extended on;",
    "mtls": "security mtls;",
}


@pytest.fixture(scope="module")
def urls(module_lab):
    server = "a2a_namespace signed; a2a_gateway http://127.0.0.1:1/v1; a2a_key ann secret;"
    paths = []
    for kind, options in KEYS.items():
        key = module_lab.dir / f"{kind}.pem"
        subprocess.run(["openssl", "genpkey", "-out", key, *options.split()], check=True)
        for name, lines in CARDS.items():
            paths.append(path := f"/{kind}-{name}")
            card = f"{lines or 'security none;'} url http://127.0.0.1:@PORT@{path}; sign {key} partial;"
            server += f"location {path} {{ a2a on; a2a_card {{ {card} }} }}\n"
    paths.append("/sso")
    server += f"""location /sso {{
        a2a on; a2a_card {{ url http://127.0.0.1:@PORT@/sso; sign {key} partial; }}
        a2a_jwt {{ issuer http://127.0.0.1:1/staff; audience agents; allow scope=chat; }}
        a2a_jwt {{ issuer http://127.0.0.1:1/guests; audience agents; allow any; }}
    }}"""
    card = f"url http://127.0.0.1:@PORT@/strict; sign {key};"
    nginx = module_lab.nginx(server + f"location /strict {{ a2a on; a2a_card {{ {card} }} }}")
    return [nginx.url + path for path in [*paths, "/strict"]]


@pytest.mark.parametrize("sdk", VERIFIERS)
def test_the_card_verifies_and_a_forgery_does_not(urls, sdk):
    environment = os.environ | {"NODE_PATH": str(BUILD / "a2a-js/node_modules")}
    output = subprocess.check_output([*VERIFIERS[sdk], *urls], env=environment)
    verdicts = dict(zip(urls, map(json.loads, output.splitlines()), strict=True))
    # Without "partial" there is no signature for what JavaScript's resolver makes of a card.
    strict = {urls[-1]: [sdk != "js-1", False]}
    assert verdicts == {url: [True, False] for url in urls} | strict
