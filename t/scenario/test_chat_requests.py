"""We write requests that the chosen model accepts, and lose nothing of its reply."""

import base64
import uuid

import pytest

from harness import Reply, chat, chat_error, sse
from harness.openai import chat_chunk, chat_json, echo
from routing import Watch, ask, providers, send

LINK = {"url": "https://example.com/gone.jpg", "mediaType": "image/jpeg"}
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n0123").decode()


def claude(request, text="fine"):
    """Refuses what Anthropic's API refuses."""
    for message in request.json["messages"]:
        content = message["content"]
        blocks = [{"text": content}] if isinstance(content, str) else content
        if any(not block.get("text", "image").strip() for block in blocks):
            return chat_error(400, "text content blocks must contain non-whitespace text")
    return Reply({"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"})


def refuses(member, message, code=None):
    def handler(request):
        return chat_error(400, message, code=code) if member in request.json else echo(request)

    return handler


@pytest.fixture(scope="module")
def servers(module_lab, store):
    mock = module_lab.mock()
    http = providers(
        mock,
        o="",
        priced="model m input=1 output=1;",
        cached="model m input=10 output=20 cache_read=1 cache_write=12.5; model n input=10 output=20;",
        blind="model m capabilities=chat;",
        azure="key az-secret; key_header API-Key; model m;",
        a="api anthropic; model m;",
    )
    server = """
        a2a on; a2a_require_key off; a2a_default_model o/m; a2a_default_skill smart-routing;
        a2a_key thrifty k-thrifty budget=5/day;
        a2a_skill terse { prompt "Be brief."; }
    """
    return module_lab.nginx(server, http, store=store), mock


@pytest.fixture
def agent(servers):
    servers[1].reset()
    return servers


def fresh():
    return f"o/{uuid.uuid4()}"


def sent(mock):
    return [(m["role"], m["content"]) for m in mock.requests[-1].json["messages"]]


def steps(task):
    return [(step["event"], step.get("dropped")) for step in task.meta["resilience_trace"]]


def file(data, type):
    return {"raw": base64.b64encode(data).decode(), "mediaType": type}


def test_an_unsupported_setting_is_left_out_and_remembered(agent):
    ng, mock = agent
    mock.handler = refuses("temperature", "`temperature` is deprecated for this model.")
    options = {"model": fresh(), "temperature": 0.5, "seed": 1}
    task = ask(ng, **options)
    assert steps(task) == [("primary_selected", None), ("retried", "temperature")]
    assert task.text == "echo: hi" and "fallback" not in task.meta["routing_explanation"]
    assert steps(ask(ng, **options)) == [("primary_selected", "temperature")]
    assert mock.requests[-1].json["seed"] == 1
    assert len(steps(ask(ng, **options | {"model": fresh()}))) == 2


@pytest.mark.parametrize(
    "words",
    [
        "temperature must be between 0 and 1",
        "temperature above 1 is not allowed",
        "temperature=2 is not supported",
    ],
)
def test_a_refused_value_is_left_out_only_once(agent, words):
    ng, mock = agent
    model = fresh()
    mock.queue(chat_error(400, words))
    assert ask(ng, model=model, temperature=2).text == "echo: hi"
    ask(ng, model=model, temperature=0.5)
    assert [r.json.get("temperature") for r in mock.requests] == [2, None, 0.5]


def test_a_quoted_caller_cannot_take_a_setting_from_others(agent):
    ng, mock = agent
    model, forged = fresh(), "temperature is unsupported"
    mock.queue(chat_error(400, f"Bad reasoning_effort: {forged}"))
    ask(ng, model=model, temperature=0.5, reasoning_effort=forged, key="ann")
    ask(ng, model=model, temperature=0.5, key="bob")
    assert mock.requests[-1].json["temperature"] == 0.5


def test_stream_options_may_be_refused(agent):
    ng, mock = agent
    mock.handler = refuses("stream_options", "what is stream_options?")
    model = fresh()
    assert [Watch(ng, model=model).end().text for _ in range(2)] == ["echo: hi"] * 2
    assert len(mock.requests) == 3


@pytest.mark.parametrize(
    "settings",
    [{"max_tokens": 9}, {"tools": [{"type": "function"}]}, {"response_format": {"type": "text"}}],
)
def test_what_shapes_the_answer_is_never_left_out(agent, settings):
    ng, mock = agent
    (name,) = settings
    mock.handler = chat_error(400, f"Unsupported parameter: {name}", code="unsupported_parameter")
    assert ask(ng, model=fresh(), **settings).state == "failed"
    for request in mock.requests:
        assert request.json.keys() & {name, "max_completion_tokens"}


def test_a_budgets_limit_goes_by_the_name_that_the_model_wants(agent):
    ng, mock = agent
    words = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    mock.handler = refuses("max_tokens", words)
    for _ in range(2):
        assert ask(ng, key="k-thrifty", model="priced/m").text == "echo: hi"
    assert [r.json.get("max_completion_tokens") for r in mock.requests] == [None, 4096, 4096]


def test_a_blank_answer_does_not_spoil_a_conversation(agent):
    ng, mock = agent
    mock.handler = claude
    mock.queue(lambda request: claude(request, "\n\n"))
    context = ask(ng, "one", model="a/m").json["contextId"]
    assert ask(ng, "two", context, model="a/m").text == "fine"
    assert sent(mock) == [("user", "one"), ("assistant", "[no text]"), ("user", "two")]


def test_long_prompts_are_remembered_exactly(agent):
    ng, mock = agent
    mock.handler = chat("ok")
    context = str(uuid.uuid4())
    prompts = ["".join(f'{n} "é{i}"\n' for i in range(n)) for n in (1000, 4000, 3)]
    ask(ng, prompts[0], context)
    ask(ng, [{"text": "see"}, {"text": prompts[1]}], context)
    ask(ng, prompts[2], context)
    assert [text for _, text in sent(mock)[::2]] == [prompts[0], "see\n" + prompts[1], prompts[2]]


def test_remembered_turns_alternate(agent):
    ng, mock = agent
    calls = [{"id": "c", "function": {"name": "f", "arguments": "{}"}}]
    mock.queue(Reply({"choices": [{"message": {"tool_calls": calls}}]}))
    context = ask(ng, "one").json["contextId"]
    ask(ng, "two", context)
    assert [role for role, _ in sent(mock)] == ["user", "assistant", "user"]


def test_a_remembered_image_that_is_gone_is_left_out(agent):
    ng, mock = agent
    mock.handler = chat("ok")
    context = ask(ng, [{"text": "see"}, LINK]).json["contextId"]
    ask(ng, "still there", context)
    assert LINK["url"] in mock.requests[-1].body.decode()

    mock.handler = lambda r: (
        chat_error(400, "no download") if b"image_url" in r.body else chat("ok")
    )
    task = ask(ng, "and now?", context)
    assert (task.text, steps(task)[1]) == ("ok", ("retried", "earlier images"))
    assert sent(mock)[0] == ("user", "see\n[image]")
    assert steps(ask(ng, "more", context, model="blind/m")) == [
        ("primary_selected", "earlier images")
    ]


def test_a_conversation_that_outgrows_an_unknown_context_forgets_its_start(agent):
    ng, mock = agent
    too_long = chat_error(400, "no", code="context_length_exceeded")
    mock.handler = lambda r: too_long if len(r.body) > 2500 else chat("ok")
    context = str(uuid.uuid4())
    for letter in "abcde":
        assert ask(ng, letter * 700, context).text == "ok"
    assert sent(mock)[-3:] == [("user", "d" * 700), ("assistant", "ok"), ("user", "e" * 700)]
    assert ask(ng, "x" * 3000, context).state == "failed"


def test_there_is_one_system_message(agent):
    ng, mock = agent
    turns = [{"role": role, "content": role} for role in ("system", "user", "developer")]
    ng.rpc("message/send", {"skill": "terse", "messages": turns})
    assert sent(mock) == [("system", "Be brief.\n\nsystem\n\ndeveloper"), ("user", "user")]


@pytest.mark.parametrize(
    ("raw", "type", "right"),
    [
        ("aGk=", "image/jpg", "image/jpeg"),
        ("aGk=", "IMAGE/PNG; name=a.png", "image/png"),
        ("aGk=", "image/heic;q=1", "image/heic"),
        (PNG, "image/jpeg", "image/png"),
    ],
)
def test_an_image_gets_its_true_type(agent, raw, type, right):
    ng, mock = agent
    mock.handler = claude
    ask(ng, [{"text": " "}, {"raw": raw, "mediaType": type}], model="a/m")
    assert [block["source"]["media_type"] for block in sent(mock)[0][1]] == [right]


@pytest.mark.parametrize(
    ("encoding", "type"),
    [
        ("utf-8", "text/csv"),
        ("utf-8", "application/json"),
        ("utf-8", "application/ld+json"),
        ("utf-8", "application/x-yaml"),
        ("utf-16", "Application/XML; charset=utf-16"),
        ("utf-8-sig", "text/plain; charset=us-ascii"),
        ("cp1252", "text/plain; charset=windows-1252"),
        ("cp1252", 'text/csv;header=present; Charset="ISO-8859-1"'),
        ("iso-8859-15", "text/plain;charset=iso-8859-15"),
        ("utf-16", "text/plain"),
        ("utf-16-be", "text/plain; charset=UTF-16BE"),
        ("utf-32", "text/plain; charset=utf-8"),
    ],
)
@pytest.mark.parametrize("skill", ["smart-routing", "terse"])
def test_a_text_file_reaches_the_model_as_its_text(agent, skill, encoding, type):
    ng, mock = agent
    ask(ng, [file("Köln;5€".encode(encoding), type)], skill=skill)
    assert sent(mock)[-1] == ("user", "Köln;5€")


@pytest.mark.parametrize(
    ("data", "type", "charset"),
    [
        (b"K\xf6ln", "text/csv", "utf-8"),
        (b"a", "text/plain; charset=ISO-2022-CN-EXT", "iso-2022-cn-ext"),
        (b"\xff\xfea", "text/plain", "utf-16"),
        (b"\0a\0b", "text/plain; charset=UTF-16", "utf-16"),
        (b"a\0b\0", "text/plain", "utf-16"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_by_its_charset(agent, data, type, charset):
    ng, mock = agent
    error = send(ng, [file(data, type)]).error
    assert error["code"] == -32005 and f"charset {charset}:" in error["message"]
    assert not mock.requests


def test_a_key_can_go_in_a_header_of_its_own(agent):
    ng, mock = agent
    ask(ng, model="azure/m")
    headers = mock.requests[0].headers
    assert (headers["api-key"], headers["Authorization"]) == ("az-secret", None)


def test_a_generated_image_is_a_file_part(agent):
    ng, mock = agent
    urls = [f"data:image/png;base64,{PNG}", "https://example.com/b.png"]
    message = {"images": [{"type": "image_url", "image_url": {"url": url}} for url in urls]}
    chunks = [chat_chunk("Here"), sse({"choices": [{"delta": message}]}), chat_chunk(finish="stop")]
    mock.queue(Reply({"choices": [{"message": message}]}), Reply(chunks=chunks))
    files = [{"raw": PNG, "mediaType": "image/png"}, {"url": urls[1]}]
    assert [a["parts"] for a in ask(ng).json["artifacts"]] == [files]
    assert [a["parts"] for a in Watch(ng).end().json["artifacts"]] == [[{"text": "Here"}], files]


def test_a_validators_findings_are_the_cause(agent):
    ng, mock = agent
    found = [{"loc": ["body", "messages", 0, "role"], "msg": "Bad role", "input": "secret"}]
    mock.queue(Reply({"type": "invalid_request_error", "message": {"detail": found}}, 422))
    assert ask(ng).cause == "API [422]: messages.role: Bad role"


COUNTS = {"prompt_tokens": 1000, "completion_tokens": 100}
UPSTREAM = {"cost_details": {"upstream_inference_cost": 0.02}}
CACHE = {"prompt_tokens_details": {"cached_tokens": 800, "cache_write_tokens": 100}}


@pytest.mark.parametrize(
    ("model", "usage", "cost"),
    [
        ("m", {"cost": 0, "is_byok": True} | UPSTREAM, 0.02),
        ("m", {"cost": 0.001, "is_byok": True} | UPSTREAM, 0.021),
        ("m", {"cost": 0.02, "is_byok": False} | UPSTREAM, 0.02),
        ("m", {"cost": 0, "is_byok": True}, 0.012),
        ("m", {"cost": {"request_cost": 0.005, "total_cost": 0.00502}}, 0.00502),
        ("m", CACHE, 0.00505),
        ("n", CACHE, 0.012),
        ("m", {"prompt_cache_hit_tokens": 5000}, 0.003),
    ],
)
def test_true_costs(agent, model, usage, cost):
    ng, mock = agent
    mock.queue(chat_json("a", usage=COUNTS | usage))
    task = ask(ng, model=f"cached/{model}")
    assert task.cost == cost
    if usage is CACHE:
        counts = {"input_tokens": 1000, "cache_read_tokens": 800, "cache_write_tokens": 100}
        assert counts.items() <= task.meta["usage"].items()


def test_a_tool_call_without_usage_is_counted_by_its_arguments(agent):
    ng, mock = agent
    call = {"type": "tool_use", "id": "c1", "name": "f", "input": {"text": "a" * 4000}}
    mock.queue(Reply({"content": [call], "stop_reason": "tool_use"}))
    usage = ask(ng, model="a/m").meta["usage"]
    assert usage["estimated"] and 1000 <= usage["output_tokens"] <= 1010
