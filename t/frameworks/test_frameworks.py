"""Real agent frameworks, with their default settings, get each kind of answer whole and once.

Each use_*.py takes a JSON list of [way, URL, prompts], and prints the answers to each one's
prompts. They are slow to start, so one process asks everything.
"""

import json
import subprocess
from functools import cache
from pathlib import Path

import pytest

from agents import OFFLINE
from dialects import chunk, items, status
from harness import ROOT, Reply, chat
from manual import ENVIRONMENT, blocks, moved

HERE = Path(__file__).parent

PIECES = ["Grü", "ße,\u2028", " world"]
TEXT = "".join(PIECES)
PRICE = {"sku": "bolt", "price": 2.5}

# The prompts and the answers.
SKILLS = {
    "llm": (["Hello"], [TEXT]),
    "text": (["Hello"], [TEXT]),
    "items": (["Hello"], [TEXT]),
    "json": (['{"sku": "bolt"}'], [PRICE]),
    "chat": (["one", "two"], ["Heard one", "Heard one, Heard one, two"]),
    "ask": (["Book", "Köln"], ["Which city?", "Booked Köln"]),
}
ONE_TURN = ["llm", "text", "items", "json"]

# The framework, the way in which it is used, the agent (by its card's "streaming"), the skill, and
# how many turns.
CASES = [
    *(("adk", "alone", on, skill, 2) for on in ("on", "off") for skill in SKILLS),
    *(
        ("adk", way, on, skill, 1)
        for way in ("tool", "sequence")
        for on in ("on", "off")
        for skill in ONE_TURN
    ),
    ("adk", "loop", "on", "text", 1),
    # Strands sends no ids, so it has no second turn.
    *(("strands", "blocks", "on", skill, 1) for skill in [*ONE_TURN, "ask"]),
    *(("strands", "printed", "off", skill, 1) for skill in [*ONE_TURN, "ask"]),
    *(("agent-framework", way, "on", skill, 2) for way in ("run", "streamed") for skill in SKILLS),
    # One agent has all the skills, and the URL chooses.
    *(
        (framework, way, "all/skills", skill, 1)
        for framework, way in [("adk", "alone"), ("strands", "blocks"), ("agent-framework", "run")]
        for skill in ("json", "ask")
    ),
]


def run(framework, *arguments):
    command = [ROOT / f"build/{framework}/bin/python", *arguments]
    done = subprocess.run(command, env=ENVIRONMENT | OFFLINE, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


def model(request):
    said = [message["content"] for message in request.json["messages"][1:]]
    return chat(*(PIECES if said in ([], ["Hello"]) else ["Heard ", ", ".join(said)]))


def booking(request):
    if not request.json["history"]:
        return items(status("INPUT_REQUIRED", "Which city?"))
    return items(chunk("Booked "), chunk(request.json["message"]["parts"][0]["text"], append=True))


@pytest.fixture(scope="module")
def nginx(module_lab):
    mock = module_lab.mock(model)
    mock.on("/text", Reply(chunks=PIECES))
    mock.on("/items", items(*(chunk(piece, append=True) for piece in PIECES)))
    mock.on("/json", lambda request: Reply(request.json | {"price": 2.5}))
    mock.on("/ask", booking)

    lines = {
        "llm": "prompt Answer.",
        "chat": "prompt Answer.",
        "text": f"pass {mock.url}/text; body text",
        "items": f"pass {mock.url}/items",
        "json": f"pass {mock.url}/json; body data",
        "ask": f"pass {mock.url}/ask",
    }
    locations = "".join(
        f"""location /{on}/{skill} {{
            a2a on;
            a2a_require_key off;
            a2a_card {{ streaming {on}; }}
            a2a_skill {skill} {{ {line}; }}
            a2a_default_skill {skill};
        }}"""
        for on in ("on", "off")
        for skill, line in lines.items()
    )
    skills = "".join(f"a2a_skill {skill} {{ {line}; }}" for skill, line in lines.items())
    locations += f"location /all {{ a2a on; a2a_require_key off; {skills} }}"
    return module_lab.nginx(
        f"a2a on; a2a_namespace one; a2a_key me your-key; a2a_default_model p/m; {locations}",
        f"a2a_provider p {{ url {mock.url}/v1; model m; }}",
    )


@pytest.fixture(scope="module")
def answers(nginx):
    @cache
    def of(framework):
        cases = [case for case in CASES if case[0] == framework]
        asked = [
            (way, f"{nginx.url}/{on}/{skill}", SKILLS[skill][0][:turns])
            for _, way, on, skill, turns in cases
        ]
        program = HERE / f"use_{framework.replace('-', '_')}.py"
        output = run(framework, program, json.dumps(asked))
        return dict(zip(cases, json.loads(output), strict=True))

    return of


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(case[:-1]))
def test_the_answer_arrives_whole_and_once(answers, case):
    framework, way, _, skill, turns = case
    got = answers(framework)[case]
    expected = [TEXT + TEXT] if way == "loop" else SKILLS[skill][1][:turns]
    assert ([*map(json.loads, got)] if skill == "json" else got) == expected


@pytest.mark.parametrize(
    "framework, module",
    [("adk", "google.adk"), ("strands", "strands"), ("agent-framework", "agent_framework")],
)
def test_the_manuals_example_prints_the_answer(nginx, framework, module):
    [source] = [text for text in blocks("docs/clients.md", "python") if f"from {module}" in text]
    assert run(framework, "-c", moved(source, {20128: nginx.port})) == TEXT + "\n"
