"""What LLM skills send: prompts, images, tools and earlier turns, in both APIs."""

import base64
import uuid

import pytest

from harness import Reply, chat, chat_error, sse, wait_for
from harness.openai import chat_json
from routing import Watch, ask, providers, send

PNG = {"raw": "aGk=", "mediaType": "image/png"}
LINK = {"url": "https://example.com/a.jpg", "mediaType": "image/jpeg"}
TOOL = {"name": "add", "description": "Adds.", "parameters": {"type": "object"}}
CALL = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a":1}'}}
USE = {"type": "tool_use", "id": "c1", "name": "add", "input": {"a": 1}}


def claude(*blocks):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 5}
    body = {"type": "message", "model": "c-1", "stop_reason": "end_turn", "usage": usage}
    return Reply(body | {"content": list(blocks)})


@pytest.fixture(scope="module")
def servers(module_lab, store):
    mock = module_lab.mock()
    http = providers(
        mock,
        o="model m; max_tokens_field max_completion_tokens;",
        small="model m context=1000;",
        a="api anthropic; key a-secret; model m input=3 output=15;",
    )
    server = """
        a2a on; a2a_require_key off; a2a_default_model o/m;
        a2a_skill poet { name Poet; description Rhymes.; prompt "Rhyme."; model a/m; }
        a2a_skill terse { name Terse; description Brief.; prompt "Be brief."; }
    """
    return module_lab.nginx(server, http, store=store), mock


@pytest.fixture
def agent(servers):
    servers[1].reset()
    return servers


def sent(mock):
    return [(m["role"], m["content"]) for m in mock.requests[-1].json["messages"]]


def test_a_prompt_skill(agent):
    ng, mock = agent
    assert ask(ng, skill="terse", max_tokens=9).text == "echo: hi"
    assert sent(mock) == [("system", "Be brief."), ("user", "hi")]
    assert mock.requests[0].json["max_completion_tokens"] == 9


def test_anthropic(agent):
    ng, mock = agent
    mock.queue(claude({"type": "text", "text": "sky"}))
    task = ask(ng, skill="poet", model="o/m", temperature=1.5, stop="x", seed=1)
    assert (task.text, task.cost, task.meta["response_model"]) == ("sky", 0.000375, "c-1")

    (request,) = mock.requests
    assert request.path == "/a/v1/messages"
    assert request.headers["x-api-key"] == "a-secret" and "Authorization" not in request.headers
    assert request.headers["anthropic-version"] == "2023-06-01"
    assert request.json == {
        "model": "m",
        "system": "Rhyme.",
        "messages": [{"role": "user", "content": "hi"}],
        "max_tokens": 4096,
        "stream": False,
        "temperature": 1,
        "stop_sequences": ["x"],
    }


def test_anthropics_stream(agent):
    ng, mock = agent
    events = [
        {"type": "message_start", "message": {"usage": {"input_tokens": 100}}},
        {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "sky"}},
        {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    ]
    mock.queue(Reply(type="text/event-stream", chunks=[sse(e, e["type"]) for e in events]))
    task = Watch(ng, model="a/m").end()
    assert (task.state, task.text, task.cost) == ("completed", "sky", 0.000375)


def test_images_reach_both_apis(agent):
    ng, mock = agent
    parts = [{"text": "what?"}, PNG, LINK]
    ask(ng, parts)
    assert sent(mock)[0][1] == [
        {"type": "text", "text": "what?"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}},
        {"type": "image_url", "image_url": {"url": LINK["url"]}},
    ]
    mock.queue(claude())
    ask(ng, parts, model="a/m")
    assert sent(mock)[0][1][1:] == [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}},
        {"type": "image", "source": {"type": "url", "url": LINK["url"]}},
    ]


def test_an_image_is_no_instruction(agent):
    ng, mock = agent
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}}
    messages = [{"role": "system", "content": [image]}, {"role": "user", "content": "hi"}]
    reply = ng.rpc("message/send", {"messages": messages, "metadata": {"model": "a/m"}})
    assert "system message" in reply.error["message"]
    assert not mock.requests


def test_other_parts_are_text_or_refused(agent):
    ng, mock = agent
    note = {"raw": base64.b64encode("né\0".encode()).decode(), "mediaType": "text/plain"}
    ask(ng, [{"text": "🙂"}, {"data": {"a": 19.99}}, note])
    assert sent(mock) == [("user", '🙂\n{"a":19.99}\nné\0')]

    for part in (
        {"raw": "aGk=", "mediaType": "application/pdf"},
        {"raw": "aGk="},
        {"url": "https://example.com/a.txt", "mediaType": "text/plain"},
        {"url": "file:///tmp/a.png", "mediaType": "image/png"},
    ):
        assert send(ng, [part]).error["code"] == -32005, part
    assert len(mock.requests) == 1


def test_tool_calls_go_there_and_back(agent):
    ng, mock = agent
    messages = [
        {"role": "system", "content": "Count."},
        {"role": "user", "content": "1+1"},
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "content": "2", "tool_call_id": "c1"},
    ]
    tools = {"tools": [{"type": "function", "function": TOOL}], "tool_choice": "required"}
    mock.queue(Reply({"choices": [{"message": {"tool_calls": [CALL]}}]}), claude(USE))
    for model in ("o/m", "a/m"):
        call = {"messages": messages, "metadata": tools | {"model": model}}
        assert ng.rpc("message/send", call).result["metadata"]["tool_calls"] == [CALL]

    openai, anthropic = (request.json for request in mock.requests)
    assert openai == {"model": "m", "messages": messages, "stream": False} | tools
    assert (anthropic["system"], anthropic["tool_choice"]) == ("Count.", {"type": "any"})
    assert anthropic["tools"][0]["input_schema"] == TOOL["parameters"]
    assert sent(mock)[1:] == [
        ("assistant", [USE]),
        ("user", [{"type": "tool_result", "tool_use_id": "c1", "content": "2"}]),
    ]


def test_a_context_is_remembered_for_its_caller_alone(agent):
    ng, mock = agent
    context = ask(ng, "one", key="ann").json["contextId"]
    mock.queue(chat_error(400))
    ask(ng, "lost", context, key="ann")
    Watch(ng, "two", context, key="ann").end()
    ask(ng, "three", context, key="ann", skill="terse")
    assert sent(mock) == [
        ("system", "Be brief."),
        ("user", "one"),
        ("assistant", "echo: one"),
        ("user", "two"),
        ("assistant", "echo: two"),
        ("user", "three"),
    ]
    for key in ("bob", None):
        ask(ng, "mine", context, key=key)
        assert sent(mock) == [("user", "mine")]


def test_nobody_needs_a_long_context_id(agent):
    ng, mock = agent
    for context, key, count in (("c1", None, 1), ("c1", "ann", 3), (str(uuid.uuid4()), None, 3)):
        ask(ng, "one", context, key=key)
        ask(ng, "two", context, key=key)
        assert len(sent(mock)) == count


def test_memory_is_capped(agent):
    ng, mock = agent
    mock.handler = chat_json("ok")
    for turn in range(53):
        ask(ng, str(turn), "long", key="ann")
    assert (len(sent(mock)), sent(mock)[0]) == (101, ("user", "2"))

    ask(ng, [{"text": "see"}, PNG | {"raw": "A" * 400_000}], "large", key="ann")
    ask(ng, "and?", "large", key="ann")
    assert sent(mock) == [("user", "see\n[image]"), ("assistant", "ok"), ("user", "and?")]


def test_the_oldest_turns_make_room_in_a_small_context(agent):
    ng, mock = agent
    mock.handler = chat_json("ok")
    for letter in "abcd":
        assert ask(ng, letter * 800, "tight", key="ann", model="small/m").text == "ok"
    assert sent(mock) == [("user", "c" * 800), ("assistant", "ok"), ("user", "d" * 800)]
    ask(ng, "all", "tight", key="ann")
    assert len(sent(mock)) == 9


def test_an_idle_context_is_forgotten(lab, store):
    mock = lab.mock()
    server = f"a2a on; a2a_gateway {mock.url}/v1; a2a_context_ttl 300ms;"
    ng = lab.nginx(server, store=store)
    mock.handler = chat_error(400)

    def messages_in(context):
        # A failed turn is not remembered, so it does not keep the context alive.
        ask(ng, "x", context)
        return len(sent(mock))

    def remembered_context():
        mock.queue(chat("ok"))
        context = ask(ng).json["contextId"]
        return context if messages_in(context) == 3 else None

    # On a busy machine a context may be gone before it is seen; then another is made.
    context = wait_for(remembered_context, "a turn to be remembered")
    wait_for(lambda: messages_in(context) == 1, "the context to go")
