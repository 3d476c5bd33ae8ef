"""Each skill as an agent of its own, below the endpoint's /skills/."""

import json
import re
import uuid

import pytest

from dialects import (
    DIALECTS,
    Rpc10,
    chunk,
    echo,
    echo_agent,
    items,
    message,
    refusal,
    state,
    status,
    streamed_text,
    text,
)
from harness import Client, Gate

CARD = "/.well-known/agent-card.json"
V1 = {"A2A-Version": "1.0"}


@pytest.fixture(scope="module")
def servers(module_lab, store):
    service = module_lab.mock(echo)
    return module_lab.nginx(echo_agent(service), store=store, workers=2), service


@pytest.fixture
def service(servers):
    servers[1].reset()
    return servers[1]


def at(nginx, skill, dialect=Rpc10, key=None):
    client = Client(nginx.port)
    client.endpoint = f"/a2a/skills/{skill}" if skill else "/a2a"
    return dialect(client, key or str(uuid.uuid4()))


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
def test_every_operation_works_below_a_skills_url(servers, service, dialect):
    words = at(servers[0], "words", dialect)
    assert text(*words.send(message("a"))["task"]["artifacts"]) == "a"
    assert streamed_text(list(words.stream(message("b")))) == "b"

    service.queue(items(status("INPUT_REQUIRED", "Which?")), items(chunk("c"), Gate()))
    task = words.send(message("book"))["task"]["id"]
    assert state(words.get(task)) == "INPUT_REQUIRED"

    hook = {"id": "h", "url": f"{service.url}/hook"}
    assert words.set_hook(task, hook) == words.get_hook(task, "h") == hook
    assert words.list_hooks(task) == [hook]
    words.delete_hook(task, "h")

    words.send(message("red", taskId=task), wait=False)
    stream = words.subscribe(task)
    service.wait_request(4)
    assert state(words.cancel(task)) == "CANCELED"
    assert state(list(stream)[-1]["statusUpdate"]) == "CANCELED"
    assert [request.path for request in service.requests] == ["/words"] * 4


def test_omniroutes_dialect(servers, service):
    params = {"messages": [{"role": "user", "content": "a"}]}
    task = servers[0].rpc("message/send", params, path="/a2a/skills/words/").result["task"]
    got = servers[0].rpc("tasks/get", {"taskId": task["id"]}, path="/a2a/skills/words").result
    assert (got["task"]["skill"], service.wait_request().path) == ("words", "/words")


def test_a_send_may_name_only_that_skill(servers, service):
    words = at(servers[0], "words")
    error = refusal(words.send, message("a"), metadata={"skill": "echo"})
    assert error.code == -32602 and "only the skill words, and the send names echo" in error.message
    assert not service.requests
    assert state(words.send(message("a"), metadata={"skill": "words"})["task"]) == "COMPLETED"


def test_the_task_of_another_skill_is_missing(servers, service):
    whole = at(servers[0], None)
    own, other = (at(servers[0], skill, key=whole.key) for skill in ("echo", "words"))
    service.queue(items(status("INPUT_REQUIRED", "Which?")))
    task = whole.send(message("book"))["task"]["id"]

    for operation, argument in [
        (other.get, task),
        (other.cancel, task),
        (other.subscribe, task),
        (other.list_hooks, task),
        (other.send, message("red", taskId=task)),
    ]:
        assert refusal(operation, argument).code == -32001

    assert state(own.send(message("red", taskId=task))["task"]) == "COMPLETED"
    assert whole.get(task) == own.get(task)


@pytest.mark.parametrize(
    "filters", [{}, {"contextId": "c"}, {"statusTimestampAfter": "2020-01-01T00:00:00Z"}]
)
def test_a_list_has_that_skills_tasks(servers, service, filters):
    whole = at(servers[0], None)
    words = at(servers[0], "words", key=whole.key)

    # Its update comes after the others', so the two orders differ.
    service.queue(items(status("INPUT_REQUIRED", "Which?")))
    senders = [words, whole, whole, whole, whole, words, words, whole]
    ids = [sender.send(message("a", contextId="c"))["task"]["id"] for sender in senders]
    words.send(message("a", taskId=ids[0]))
    wanted = sorted(id for id, sender in zip(ids, senders, strict=True) if sender is words)

    for size in 1, 2, 50:
        seen, page = [], {"nextPageToken": None}
        while page["nextPageToken"] != "":
            page = words.list(**filters, pageSize=size, pageToken=page["nextPageToken"])
            seen += [task["id"] for task in page["tasks"]]
        assert sorted(seen) == wanted
    assert page["totalSize"] == 3 and whole.list()["totalSize"] == len(ids)


def test_a_key_repeats_a_send_only_at_the_same_url(servers, service):
    words = at(servers[0], "words")
    once = {"message": message("a"), "headers": {"Idempotency-Key": "k"}}
    assert words.send(**once)["task"]["id"] == words.send(**once)["task"]["id"]
    assert (
        "different request" in refusal(at(servers[0], "echo", key=words.key).send, **once).message
    )
    assert len(service.requests) == 1


@pytest.fixture(scope="module")
def site(module_lab):
    many = "".join(f"a2a_skill s{n} {{ pass /service; }}\n" for n in range(300))
    return module_lab.nginx(
        rf"""
        a2a_namespace site;
        a2a_builtin_skills off;
        a2a_key ann secret;
        a2a_skill quote {{
            name Quote;
            description "Prices an order";
            pass /service;
            body data;
            output_modes application/pdf;
        }}
        a2a_skill words {{ pass /service; body text; }}
        a2a on;
        location /desk {{
            a2a on;
            a2a_card {{ name Desk; version 2.1; provider Acme; url https://agents.example/desk/; }}
        }}
        location /many {{ a2a on; {many} }}
        location ~ /\. {{ return 403; }}
        """
    )


@pytest.mark.parametrize("name", ["agent-card.json", "agent.json"])
@pytest.mark.parametrize("headers", [V1, {}], ids=["pure", "dual"])
def test_the_card_is_the_agents_with_one_skill(site, name, headers):
    whole = site.get(f"/desk/.well-known/{name}", headers=headers)
    url = "https://agents.example/desk"
    expected = json.loads(whole.text.replace(f'"{url}"', f'"{url}/skills/words"')) | {
        "name": "words",
        "description": "words",
        "defaultInputModes": ["text/*"],
        "defaultOutputModes": ["text/plain", "application/json"],
        "skills": whole.json["skills"][1:],
    }
    reply = site.get(f"/desk/skills/words/.well-known/{name}", headers=headers)
    assert reply.json == expected
    assert reply.headers["Cache-Control"] == "public, max-age=3600"
    assert reply.headers["ETag"] != whole.headers["ETag"]


def test_the_url_follows_the_host(site):
    card = site.get(f"/a2a/skills/quote{CARD}", headers={"Host": "a.example"}).json
    assert (card["name"], card["description"]) == ("Quote", "Prices an order")
    assert card["url"] == "http://a.example/a2a/skills/quote"


def test_a_location_below_the_agents_keeps_its_paths(lab):
    nginx = lab.nginx(
        """
        a2a_namespace all;
        a2a_skill quote { pass /service; }
        location /desk { a2a on; }
        location /desk/skills/quote { a2a on; a2a_card { name Inner; } }
        location /till { a2a on; location /till/skills/quote/ { deny all; } }
        location /shop { a2a on; }
        location /shop/skills/ { deny all; }
        """
    )
    assert nginx.get(f"/desk/skills/quote{CARD}").json["name"] == "Inner"
    for agent in "till", "shop":
        assert nginx.get(f"/{agent}/skills/quote{CARD}").status == 403


def test_each_of_many_skills_has_its_own_card(site):
    for n in [*range(300), 0, 150]:
        assert [skill["id"] for skill in site.get(f"/many/skills/s{n}{CARD}").json["skills"]] == [
            f"s{n}"
        ]


@pytest.mark.parametrize("id", ["nope", "word", "wordsmith", "a2a-card"])
def test_an_unknown_id_is_a_404(site, id):
    path = f"/a2a/skills/{id}"
    for reply in site.get(path + CARD), site.rpc("SendMessage", {}, path=path, key="secret"):
        assert reply.status == 404 and reply.error.startswith(f"Unknown skill: {id};")


def test_the_page_links_the_skills_url(site):
    page = site.get("/a2a/skills/quote/SKILL.md").text
    url = f"{site.url}/a2a/skills/quote"
    assert f"at {url}, whose card is {url}{CARD}\n" in page


ADDRESS = {
    "type": "object",
    "required": ["zip", "country"],
    "properties": {
        "zip": {"type": "string", "minLength": 5, "maxLength": 5},
        "country": {"enum": ["NO", "SE"]},
        "floor": {"type": "integer"},
    },
}
NODE = {"required": ["next"], "properties": {"next": {"$ref": "#"}}}

EXAMPLES = [
    ({"type": "object"}, {}),
    ({"examples": [{"a": [1]}], "required": ["b"]}, {"a": [1]}),
    (
        {"properties": {'q"': {"type": ["null", "boolean"]}, "day": {"format": "date"}}},
        {'q"': True, "day": "2026-01-31"},
    ),
    (
        {
            "$defs": {"Address": ADDRESS},
            "required": ["to", "count", "share", "items", "note"],
            "properties": {
                "to": {"$ref": "#/$defs/Address"},
                "count": {"type": "integer", "minimum": 10},
                "share": {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
                "items": {"type": "array", "minItems": 2, "items": {"default": "```"}},
                "note": {"anyOf": [{"type": "null"}, {"type": "string"}]},
                "optional": {"type": "string"},
            },
        },
        {
            "to": {"zip": "textt", "country": "NO"},
            "count": 10,
            "share": 0.5,
            "items": ["```", "```"],
            "note": "text",
        },
    ),
]


def test_the_page_shows_the_schema_with_an_example_that_fits(lab):
    endless = [NODE, {"$ref": "#"}, {"type": "array", "minItems": 10**12, "items": {"$ref": "#"}}]
    schemas = [schema for schema, _ in EXAMPLES] + endless
    service = lab.mock(items(chunk("ok")))
    nginx = lab.nginx(
        "a2a on;"
        + "".join(
            f"a2a_skill s{n} {{ pass {service.url}; body data; "
            f"schema file:{lab.file(f'{n}.json', json.dumps(schema, indent=2))}; }}"
            for n, schema in enumerate(schemas)
        )
    )

    for n, schema in enumerate(schemas):
        page = nginx.get(f"/a2a/skills/s{n}/SKILL.md").text
        shown, call = map(json.loads, re.findall(r"^```json\n(.*)\n```$", page, re.MULTILINE))
        assert shown == schema and len(page) < 5000
        if n < len(EXAMPLES):
            assert state(nginx.post("/a2a", call, headers=V1).result["task"]) == "COMPLETED"
            assert service.requests[-1].json == EXAMPLES[n][1]
