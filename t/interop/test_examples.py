"""The programs in docs/clients.md, each with the SDK that it is written for."""

import pytest

from dialects import chunk, items
from harness import ROOT, chat, chat_error
from manual import blocks, moved, run

BUILD = ROOT / "build"
MANUAL = "docs/clients.md"
VERSIONS = ["1", "0.3"]

TSC = [
    BUILD / "lint/node_modules/.bin/tsc",
    *("--strict", "--target", "es2022", "--module", "nodenext", "--skipLibCheck"),
]


def python(directory, version, source):
    (directory / "example.py").write_text(source)
    return [BUILD / f"a2a-python-{version}/bin/python", directory / "example.py"]


def ts(directory, version, source):
    scope = directory / "node_modules/@a2a-js"
    scope.mkdir(parents=True)
    (scope / "sdk").symlink_to(BUILD / f"a2a-js/node_modules/a2a-js-{version}")
    (directory / "example.mts").write_text(source)

    checked = run(*TSC, directory / "example.mts")
    assert checked.returncode == 0, checked.stdout
    return ["node", directory / "example.mjs"]


@pytest.fixture(scope="module")
def agent(module_lab):
    gateway = module_lab.mock()
    settings = f"a2a_key me your-key; a2a_gateway {gateway.url}/v1; a2a_namespace one;"
    service = f"a2a_skill write {{ pass {gateway.url}; }} a2a_default_skill write;"
    locations = f"location /chat {{ a2a on; }} location /agent {{ a2a on; {service} }}"
    return module_lab.nginx(f"{settings} a2a on; {locations}"), gateway


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("prepare", [python, ts])
@pytest.mark.parametrize("page", [MANUAL, "t/interop/first_release.md"])
def test_an_example_prints_the_answer_or_the_failure(agent, tmp_path, page, prepare, version):
    nginx, gateway = agent
    source = blocks(page, prepare.__name__)[VERSIONS.index(version)]
    command = prepare(tmp_path, version, moved(source, {20128: nginx.port}))

    gateway.queue(chat("Hi ", "there"))
    answered = run(*command)
    assert (answered.returncode, answered.stdout.strip()) == (0, "Hi there"), answered.stderr

    if page != MANUAL:
        return

    # The other runs are also those of an agent in a location.
    program = command[-1]
    program.write_text(program.read_text().replace(nginx.url, f"{nginx.url}/agent/"))
    gateway.queue(items(chunk("Draft"), chunk("Fin"), chunk("al", append=True)))
    assert run(*command).stdout.strip() == "Final"

    program.write_text(program.read_text().replace("/agent/", "/chat/"))
    gateway.queue(chat_error(400, "No such model", "invalid_request_error"))
    failed = run(*command)
    assert failed.returncode == 1 and "API [400]: No such model" in failed.stderr, failed.stderr
