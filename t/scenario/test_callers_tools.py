"""A caller's own tools: calls come back in the metadata, and the caller sends their results."""

import uuid
from functools import partial

import pytest

from harness import CUT, Reply, sse
from routing import V1, Task, Watch, ask, params, providers, send
from test_allocations import MODULE, Faults, Refused, result
from tool_models import APIS, KINDS, SIGNING, Call, Model, Result, Say, calls, label, overloaded

PARAMETERS = {"type": "object", "properties": {"a": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": n, "parameters": PARAMETERS}} for n in "fg"]
F, G = Call("f", {"a": 1, "é": "\n🙂"}), Call("g")
SCRIPT = [calls(F, G, text="Wait."), calls(G), "Done."]
PNG = "data:image/png;base64,aGk="


@pytest.fixture(scope="module")
def servers(module_lab):
    mock = module_lab.mock()
    lines = "model m input=1 output=2; breaker failures=1000;"
    blocks = {f"{api}{n}": f"api {api}; {lines}" for api in APIS for n in (1, 2)}
    combos = [f"a2a_combo {a}-{b} {a}1/m {b}2/m;" for a in APIS for b in APIS]
    http = providers(mock, **blocks) + "".join(combos)
    return module_lab.nginx("a2a on; a2a_require_key off; a2a_default_model openai1/m;", http), mock


@pytest.fixture
def ng(servers):
    return servers[0]


@pytest.fixture
def serve(servers):
    mock = servers[1]
    mock.reset()

    def serve(api, like=None, script=SCRIPT, n=1):
        model = Model(api, script, like)
        model.name = f"{api}{n}/m"
        mock.on(f"/{api}{n}/", model)
        return model

    return serve


def chat(ng, messages, model, **settings):
    """OmniRoute's dialect; returns the reply's metadata."""
    metadata = {"tools": TOOLS, "model": model} | settings
    return ng.rpc("message/send", {"messages": messages, "metadata": metadata}).result["metadata"]


def answered(meta, text=None):
    """What such a caller adds to its messages."""
    kept = meta.keys() & {"tool_calls", "reasoning_content", "reasoning_details"}
    turn = {"role": "assistant", "content": text} | {name: meta[name] for name in kept}
    results = [(call["id"], "of " + call["function"]["name"]) for call in meta["tool_calls"]]
    return [turn, *({"role": "tool", "tool_call_id": id, "content": c} for id, c in results)]


def results(task):
    """The parts that a standard client answers with."""
    return [
        {"text": "of " + call["function"]["name"], "metadata": {"tool_call_id": call["id"]}}
        for call in task.meta["tool_calls"]
    ]


def turn(ng, stream, *args, **metadata):
    metadata |= {"tools": TOOLS}
    return Watch(ng, *args, **metadata).end() if stream else ask(ng, *args, **metadata)


def marked(ng, parts, context, marks, **metadata):
    call = params(parts, context, tools=TOOLS, **metadata)
    call["message"]["metadata"] = marks
    return Task(ng.rpc("SendMessage", call, headers=V1).result["task"])


def check_loop(history):
    first, second = history.rounds
    assert (history.question, first.text) == ("hi", "Wait.")
    assert first.results == [Result(F, "of f"), Result(G, "of g")]
    assert second.results == [Result(G, "of g")]


@pytest.mark.parametrize("kind", KINDS, ids=label)
def test_calls_in_the_chat_form_go_back_as_they_were_made(ng, serve, kind):
    model = serve(*kind)
    messages = [{"role": "user", "content": "hi"}]
    for text in ("Wait.", None):
        meta = chat(ng, messages, model.name)
        assert meta["finish_reason"] == "tool_calls"
        messages += answered(meta, text)
    assert "tool_calls" not in chat(ng, messages, model.name)
    check_loop(model.seen[-1])
    assert [round.signed for round in model.seen[-1].rounds] == [kind in SIGNING] * 2
    assert (model.refused, list(model.seen[0].tools)) == ([], ["f", "g"])


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("kind", KINDS, ids=label)
def test_a_standard_client_sends_results_in_the_same_context(ng, serve, kind, stream):
    model = serve(*kind)
    task = turn(ng, stream, model=model.name)
    assert (task.text, task.meta["finish_reason"]) == ("Wait.", "tool_calls")
    assert [c["function"]["arguments"] for c in task.meta["tool_calls"]][1:] == ["{}"]
    for _ in range(2):
        task = turn(ng, stream, results(task), task.json["contextId"], model=model.name)
    assert (task.text, model.refused) == ("Done.", [])
    check_loop(model.seen[-1])
    assert [round.signed for round in model.seen[-1].rounds] == [kind in SIGNING] * 2


@pytest.mark.parametrize("form", ["chat", "context"])
@pytest.mark.parametrize("kind", KINDS, ids=label)
def test_any_other_model_takes_the_calls_after_a_fallback(ng, serve, kind, form):
    for other in KINDS:
        first = serve(*kind, [SCRIPT[0], overloaded(), overloaded()])
        second = serve(*other, n=2)
        combo = f"{first.api}-{second.api}"
        if form == "chat":
            messages = [{"role": "user", "content": "hi"}]
            for text in ("Wait.", None):
                messages += answered(chat(ng, messages, combo), text)
            assert chat(ng, messages, combo)["dispatched_model"] == second.name
        else:
            task = turn(ng, False, model=combo)
            for _ in range(2):
                task = turn(ng, False, results(task), task.json["contextId"], model=combo)
            assert task.winner == second.name
            # A model that wants a stand-in says so once; the loop then stays with it.
            assert len(second.refused) == (other[1] in ("gemini", "deepseek")), other
            assert len(first.seen) == 2
            assert [round.signed for round in second.seen[-1].rounds] == [False, other in SIGNING]
        check_loop(second.seen[-1])


@pytest.mark.parametrize("api", APIS)
def test_the_ways_to_mark_a_result(ng, serve, api):
    model = serve(api, script=[calls(F), "Done."])

    def begun():
        task = turn(ng, False, model=model.name)
        return task.json["contextId"], task.meta["tool_calls"]

    context, [call] = begun()
    marked(ng, "no", context, {"tool_call_id": call["id"], "is_error": True}, model=model.name)
    assert model.seen[-1].results == [Result(F, "no", error=True)]

    context, [call] = begun()
    parts = [{"data": {"tool_call_id": call["id"], "content": {"sum": 2}}}]
    turn(ng, False, parts, context, model=model.name)
    assert model.seen[-1].results == [Result(F, '{"sum":2}')]

    context, [call] = begun()
    parts = [{"text": "see"}, {"raw": "aGk=", "mediaType": "image/png"}]
    marked(ng, parts, context, {"tool_call_id": call["id"]}, model=model.name)
    assert model.seen[-1].results == [Result(F, "see", images=[PNG])]

    _, made = begun()
    parts = [{"text": "hi"}, {"text": "2", "metadata": {"tool_call_id": made[0]["id"]}}]
    assert marked(ng, parts, None, {"tool_calls": made}, model=model.name).text == "Done."
    assert (model.seen[-1].question, model.seen[-1].results) == ("hi", [Result(F, "2")])
    assert model.seen[-1].rounds[0].signed == (api != "openai")
    assert not model.refused


@pytest.mark.parametrize("api", APIS)
def test_a_conversation_is_valid_whatever_was_answered(ng, serve, api):
    model = serve(api, script=lambda history: "ok")
    model.once(calls(F, G), "ok", calls(F))
    task = turn(ng, False, model=model.name)
    context = task.json["contextId"]
    turn(ng, False, results(task)[1:], context, model=model.name)
    assert model.seen[-1].results == [Result(F, "the call has no result", True), Result(G, "of g")]

    turn(ng, False, results(task)[:1], context, model=model.name)
    assert model.seen[-1].question == "A tool's result:\nof f"

    assert turn(ng, False, "never mind", context, model=model.name).text == "ok"
    assert [(t.text, t.calls) for t in model.seen[-1].turns[-2:]] == [
        ("[no text]", []),
        ("never mind", []),
    ]
    assert not model.refused


@pytest.mark.parametrize("api", APIS)
def test_an_untidy_history_is_made_acceptable(ng, serve, api):
    model = serve(api, script=lambda history: "ok")

    def call(id, name="f", arguments="{}"):
        return {"id": id, "function": {"name": name, "arguments": arguments}}

    def answer(id, content):
        return {"role": "tool", "tool_call_id": id, "content": content}

    odd = [
        call("a.b:0", "my tool!"),
        call("x" * 99, "", {"a": 1}),
        call(None),
        call("1"),
        call("1"),
    ]
    messages = [
        {"role": "user", "content": "hi"},
        {"role": "assistant", "tool_calls": odd},
        *(answer(c["id"], str(n)) for n, c in enumerate(odd)),
        {"role": "assistant", "tool_calls": [call("1", arguments='{"a'), call("2", arguments="")]},
        answer("2", ""),
        answer("1", "broken"),
    ]
    assert chat(ng, messages, model.name)["dispatched_model"] == model.name
    first, second = model.seen[-1].rounds
    assert [r.text for r in first.results] == list("01234")
    assert (first.calls[0].name, first.calls[1].arguments) == ("my_tool_", {"a": 1})
    assert [r.text for r in second.results] == ["broken", "[no output]"]


@pytest.mark.parametrize("api", APIS)
def test_calls_get_ids_of_their_own(ng, serve, api):
    model = serve(api, "plain", [calls(Call("f", id=""), *[Call("g", id="same")] * 2), "Done."])
    task = turn(ng, True, model=model.name)
    assert len({call["id"] for call in task.meta["tool_calls"] if call["id"]}) == 3
    task = turn(ng, True, results(task), task.json["contextId"], model=model.name)
    assert (task.text, model.refused) == ("Done.", [])


def test_a_history_has_a_limit_on_calls(ng, serve):
    model = serve("anthropic", script=lambda history: "ok")
    turn = {"role": "assistant", "tool_calls": [{"function": {"name": "f"}}] * 128}
    assert chat(ng, [turn] * 32, model.name)["dispatched_model"] == model.name
    call = {"messages": [turn] * 33, "metadata": {"model": model.name}}
    assert "more than 4096 tool calls" in ng.rpc("message/send", call).text
    assert len(model.seen) == 1


def test_a_message_with_many_results_is_sent_once(ng, serve):
    model = serve("openai", script=lambda history: "ok")
    made = [{"id": str(n), "function": {"name": "f"}} for n in range(128)]
    parts = [{"data": {"tool_call_id": call["id"]}} for call in made]
    messages = [
        {"role": "assistant", "tool_calls": made},
        {"role": "tool", "name": "n" * 1000, "parts": parts},
    ]
    chat(ng, messages, model.name)
    assert not any(result.error for result in model.seen[0].results)
    assert str(model.seen[0].body).count("n" * 1000) == 1


def test_arguments_may_nest_as_deeply_as_any_json(ng, serve):
    for depth in range(115, 128):
        deep = Call("f", '{"a":' + "[" * depth + "]" * depth + "}")
        model = serve("anthropic", script=[calls(deep), "Done."])
        task = turn(ng, True, model=model.name)
        task = turn(ng, True, results(task), task.json["contextId"], model=model.name)
        assert (task.text, len(model.seen[-1].results)) == ("Done.", 1), depth


def test_a_refused_signature_is_left_out_from_then_on(ng, serve):
    model = serve("anthropic")
    task = turn(ng, False, model=model.name)
    changed = {"tools": TOOLS[::-1], "model": model.name}
    task = ask(ng, results(task), task.json["contextId"], **changed)
    assert task.meta["resilience_trace"][1]["dropped"] == "signatures"
    assert ask(ng, results(task), task.json["contextId"], **changed).text == "Done."
    assert model.refused == ["Invalid `signature` in `thinking` block"]
    assert [round.signed for round in model.seen[-1].rounds] == [False, True]


def test_a_caller_cannot_add_items_of_other_kinds(ng, serve):
    model = serve("responses", script=[calls(F), "Done."])
    messages = [{"role": "user", "content": "hi"}]
    meta = chat(ng, messages, model.name)
    native = meta["tool_calls"][0]["extra_content"]["a2a_origin"]["native"]
    native.insert(0, {"type": "item_reference", "id": "msg_of_another"})
    chat(ng, messages + answered(meta), model.name)
    assert "msg_of_another" not in str(model.seen[-1].body)
    assert model.seen[-1].results == [Result(F, "of f")]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", APIS)
def test_calls_that_are_not_whole_are_not_passed_on(ng, serve, api, stream):
    model = serve(api)
    model.once(calls(F, stop="length"), calls(F, midway=CUT), calls(F, text="So", stop="length"))
    states = [turn(ng, stream, model=model.name) for _ in range(3)]
    assert [task.state for task in states] == ["failed", "failed", "completed"]
    assert not any("tool_calls" in task.meta for task in states)


def test_a_model_that_needs_the_responses_api_says_so(ng, serve):
    task = turn(ng, False, model=serve("openai", "newest").name)
    assert '"api responses"' in task.cause


def test_a_request_of_the_responses_api(ng, serve):
    model = serve("responses", script=lambda history: "ok")
    format = {"name": "n", "schema": PARAMETERS}
    parts = [{"text": "what?"}, {"raw": "aGk=", "mediaType": "image/png"}]
    context = str(uuid.uuid4())
    ask(ng, "one", context, model=model.name)
    assert model.seen[0].body == {
        "model": "m",
        "input": [{"role": "user", "content": "one"}],
        "store": False,
        "stream": False,
    }
    task = turn(
        ng,
        False,
        parts,
        context,
        model=model.name,
        max_tokens=5,
        temperature=1.5,
        seed=1,
        stop="x",
        reasoning_effort="low",
        parallel_tool_calls=False,
        tool_choice={"type": "function", "function": {"name": "f"}},
        response_format={"type": "json_schema", "json_schema": format},
    )
    assert (task.text, task.cost, task.meta["finish_reason"]) == ("ok", 0.00002, "stop")
    history = model.seen[1]
    assert [(t.text, t.images) for t in history.turns] == [
        ("one", []),
        ("ok", []),
        ("what?", [PNG]),
    ]
    expected = {
        "max_output_tokens": 16,
        "temperature": 1.5,
        "reasoning": {"effort": "low"},
        "parallel_tool_calls": False,
        "tool_choice": {"type": "function", "name": "f"},
        "text": {"format": {"type": "json_schema"} | format},
    }
    assert {name: history.body[name] for name in expected} == expected


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_the_endings_of_the_responses_api(ng, serve, stream):
    model = serve("responses")
    model.once(Say("No.", stop="refusal"), Say("Half", stop="length"), Say(stop="length"))
    refused, cut, empty = (turn(ng, stream, model=model.name) for _ in range(3))
    assert (refused.state, refused.text) == ("rejected", "") and "No." in refused.cause
    assert (cut.state, cut.text, cut.meta["finish_reason"]) == ("completed", "Half", "length")
    assert empty.trace == [("responses1", "empty")]


def test_a_model_that_cannot_encrypt_reasoning_is_not_asked_to(ng, serve, servers):
    model = serve("responses", "plain", n=2)
    error = {"message": "Encrypted content is not supported with this model.", "param": "include"}
    servers[1].queue(Reply({"error": error}, 400), model, model)
    assert turn(ng, False, model=model.name).meta["resilience_trace"][1]["dropped"] == "include"
    assert "include" not in model.seen[0].body


@pytest.fixture(scope="module")
def faulty(module_lab):
    """As in test_allocations.py."""
    mock, path = module_lab.mock(), module_lab.file("faults", b"")
    blocks = {api: f"api {api}; model m; breaker failures=1000000;" for api in APIS}
    ng = module_lab.nginx(
        "a2a on; a2a_require_key off; a2a_default_model openai/m;",
        providers(mock, **blocks),
        load_module=f'load_module "{MODULE}";',
        env={"A2A_FAULTS": str(path)},
    )
    ng.expect("out of memory")
    models = {api: Model(api, SCRIPT, "openrouter") for api in APIS}
    for api, model in models.items():
        mock.on(f"/{api}/", model)
    ask(ng)
    return ng, models, Faults(path)


def faulty_turn(faulty, api, *args):
    ng, _, faults = faulty
    with faults.armed():
        task = Task(result(send(ng, *args, tools=TOOLS, model=f"{api}/m"))["task"])
    if task.state == "failed":
        raise Refused(task)
    return task


def test_each_allocation_may_fail(faulty):
    """The second round goes to its own model, and then to another."""
    _, models, faults = faulty
    step = partial(faulty_turn, faulty)

    def flow(api, other):
        task = step(api)
        for next in (api, other):
            task = step(next, results(task), task.json["contextId"])
        # A turn that could not be remembered leaves a shorter history, which is valid
        # but for a signature that is bound to it.
        if not faults.fired:
            check_loop(models[other].seen[-1])

    pairs = zip(APIS, APIS[1:] + APIS[:1], strict=True)
    assert all([faults.exhaust(partial(flow, *pair), 1) for pair in pairs])
    refusals = {refusal for model in models.values() for refusal in model.refused}
    assert refusals <= {"Invalid `signature` in `thinking` block"}


def test_a_call_is_whole_whichever_allocation_fails(faulty):
    _, models, faults = faulty
    long = Call("g", {"a": list(range(200))})
    made = [{"index": 0, "function": {"name": c.name, "arguments": c.text}} for c in (F, long)]
    choice = {"delta": {"content": "So.", "tool_calls": made}, "finish_reason": "stop"}
    models["openai"].script = [Reply(type="text/event-stream", chunks=[sse({"choices": [choice]})])]

    def flow():
        got = faulty_turn(faulty, "openai").meta["tool_calls"]
        assert [call["function"] for call in got] == [call["function"] for call in made]

    faults.forget()
    assert faults.exhaust(flow, 1)
    models["openai"].script = SCRIPT
