"""A tool loop in each API: what a model gets back, fallback in its middle, schemas and budgets."""

import base64
import json
import threading
import uuid

import pytest

from harness import CUT, Gate, Reply, sse, wait_for
from routing import Watch, ask, ledger, providers
from tool_models import APIS, KINDS, SIGNING, Call, Model, Result, Say, calls, label, overloaded

PNG = b"\x89PNG\r\n\x1a\n" + bytes(30)
PNG_URL = "data:image/png;base64," + base64.b64encode(PNG).decode()
OK, BAD, EMPTY, PHOTO = (Call("get", {"id": id}) for id in ("é", "bad", "empty", "photo"))
SCRIPT = [calls(OK, BAD, text="Wait."), calls(EMPTY), "Done."]

OBJECT = {"type": "object", "properties": {"n": {"type": "integer"}}}
STRICT = OBJECT | {"required": ["n"], "additionalProperties": False}
SCHEMAS = {
    "strict": STRICT,
    "bounded": STRICT | {"properties": {"n": {"type": "integer", "minimum": 0}}},
    "loose": OBJECT,
    "list": {"type": "array"},
}
UNTIDY = {"anyOf": [{"required": ["tags"]}], "properties": {"tags": {"type": "array"}}}

streams = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def service(request):
    replies = {"/bad": Reply("no such thing", 404), "/empty": Reply("")}
    return (replies | {"/photo": Reply(PNG, type="image/png")}).get(request.path, Reply("found"))


@pytest.fixture(scope="module")
def servers(module_lab):
    mock, tools = module_lab.mock(), module_lab.mock(service)
    # A token costs a tenth of a cent.
    lines = "model m input=1000 output=1000; model blind capabilities=tools; breaker failures=1000;"
    blocks = {f"{api}{n}": f"api {api}; {lines}" for api in APIS for n in (1, 2)}
    http = providers(mock, **blocks, paid="model m input=0 output=1000;")
    http += "".join(f"a2a_combo {a}-{b} {a}1/m {b}2/m;" for a in APIS for b in APIS)
    http += "a2a_combo turns strategy=round-robin openai1/m openai2/m;"
    server = f"""
        a2a on; a2a_require_key off; a2a_default_skill loop; a2a_default_model openai1/m;
        a2a_key boss boss scope=manage;
        a2a_gateway {mock.url}/gateway;
        a2a_skill loop   {{ prompt Help.; tools get tag; }}
        a2a_skill get    {{ pass "{tools.url}/{{id}}"; method GET; }}
        a2a_skill tag    {{ pass {tools.url}/tag; schema '{json.dumps(UNTIDY)}'; }}
        a2a_skill team   {{ prompt Lead.; tools expert; }}
        a2a_skill expert {{ prompt Know.; model paid/m; }}
    """
    for name, schema in SCHEMAS.items():
        lines = f"prompt A.; output_schema '{json.dumps(schema)}';"
        server += f"a2a_skill {name} {{ {lines} tools get; }} a2a_skill {name}-alone {{ {lines} }}"
    return module_lab.nginx(server, http), mock, tools


@pytest.fixture
def ng(servers):
    return servers[0]


@pytest.fixture
def tools(servers):
    servers[2].reset()
    return servers[2]


@pytest.fixture
def serve(servers):
    mock = servers[1]
    mock.reset()

    def serve(api, like=None, script=SCRIPT, n=1, provider=None):
        model = Model(api, script, like)
        provider = provider or f"{api}{n}"
        model.name = f"{provider}/m"
        mock.on(f"/{provider}/", model)
        return model

    return serve


def run(ng, stream=False, **metadata):
    return Watch(ng, **metadata).end() if stream else ask(ng, **metadata)


def check_rounds(history):
    first, second = history.rounds
    assert (history.system, history.question, first.text) == ("Help.", "hi", "Wait.")
    assert first.results[0] == Result(OK, "found")
    assert (first.results[1].call, first.results[1].error) == (BAD, True)
    assert "no such thing" in first.results[1].text
    assert (second.calls, second.results[0].error) == ([EMPTY], False)
    assert second.results[0].text.strip()


@streams
@pytest.mark.parametrize("kind", KINDS, ids=label)
def test_rounds_go_back_to_their_model_as_it_made_them(ng, serve, kind, stream):
    model = serve(*kind)
    task = run(ng, stream, model=model.name)
    assert (task.text, task.cost, model.refused) == ("Wait.\n\nDone.", 0.045, [])
    check_rounds(model.seen[-1])
    assert [round.signed for round in model.seen[-1].rounds] == [kind in SIGNING] * 2
    assert not task.meta.keys() & {"tool_calls", "reasoning_content", "reasoning_details"}
    assert task.trace == [(model.name[:-2], "success")] * 3


@streams
@pytest.mark.parametrize("kind", KINDS, ids=label)
def test_any_other_model_goes_on_after_a_fallback(ng, serve, tools, kind, stream):
    for other in KINDS:
        first, second = serve(*kind, [SCRIPT[0], overloaded()]), serve(*other, n=2)
        tools.reset()
        task = run(ng, stream, model=f"{first.api}-{second.api}")
        assert (task.winner, task.text) == (second.name, "Wait.\n\nDone."), other
        check_rounds(second.seen[-1])
        assert [round.signed for round in second.seen[-1].rounds] == [False, other in SIGNING]
        assert (len(first.seen), len(tools.requests)) == (2, 3)
        # A model that wants a stand-in for the missing reasoning says so once.
        assert len(second.refused) == (other[1] in ("gemini", "deepseek"))


@pytest.mark.parametrize("kind", SIGNING, ids=label)
def test_signatures_hold_after_another_models_round(ng, serve, kind):
    first = serve(*kind, [SCRIPT[0], overloaded(), "Done."])
    second = serve("anthropic", None, [None, SCRIPT[1], overloaded()], n=2)
    assert run(ng, model=f"{first.api}-anthropic").winner == first.name
    check_rounds(first.seen[-1])
    assert [round.signed for round in first.seen[-1].rounds] == [True, False]
    assert not second.refused


def test_a_loop_keeps_its_model_and_takes_one_turn(ng, serve):
    models = [serve("openai", None, [calls(OK), "Done."], n) for n in (1, 2)]
    tasks = [run(ng, model="turns") for _ in models]
    assert [len(model.seen) for model in models] == [2, 2]
    assert [len({provider for provider, _ in task.trace}) for task in tasks] == [1, 1]


@streams
@pytest.mark.parametrize("api", APIS)
def test_untidy_calls_suit_any_model(ng, serve, api, stream):
    odd = [Call("no.such tool"), Call("get", '{"id'), Call("get", ""), Call("", id="a:" * 99)]
    odd += [Call("get", {"id": n}, id) for n, id in enumerate(["", "same", "same"])]
    for other in APIS:
        serve(api, "plain", [calls(*odd, text="So."), overloaded()])
        second = serve(other, None, [None, "Done."], n=2)
        assert run(ng, stream, model=f"{api}-{other}").winner == second.name
        assert [result.error for result in second.seen[-1].results] == [True] * 4 + [False] * 3
        assert not second.refused


@pytest.mark.parametrize("api", APIS)
def test_a_model_that_refuses_its_own_call_gets_the_neutral_form(ng, serve, api):
    model = serve(api, None, [calls(Call("get", id="a:" * 99)), calls(OK), "Done."])
    assert run(ng, model=model.name).text == "Done."
    assert len(model.refused) == 1


@streams
@pytest.mark.parametrize("api", APIS)
def test_no_tool_runs_from_an_answer_that_is_not_whole(ng, serve, tools, api, stream):
    serve("openai", None, ["Other."], n=2)
    for say, outcome, state in (
        (calls(OK, stop="length"), "empty", "completed"),
        (calls(OK, text="So", stop="length"), "empty", "failed" if stream else "completed"),
        (calls(OK, midway=CUT), "error", "completed"),
        (calls(OK, text="No", stop="refusal"), "refused", "rejected"),
        (calls(*[OK] * 129), "caller_error", "completed"),
    ):
        serve(api, None, [say])
        task = run(ng, stream, model=f"{api}-openai")
        assert (task.trace[0][1], task.state) == (outcome, state)
    assert not tools.requests


@pytest.mark.parametrize("api", APIS)
def test_a_streamed_call_without_arguments_has_an_empty_object(ng, serve, tools, api):
    model = serve(api, None, [calls(Call("tag", "")), "Done."])
    assert run(ng, True, model=model.name).text == "Done."
    assert [request.json for request in tools.requests] == [{}]
    assert (model.seen[-1].results[0].text, model.refused) == ("found", [])


def events(*each):
    return Reply(type="text/event-stream", chunks=[sse(event) for event in each])


def piece(arguments="", name=None, id=None, index=0):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}


def deltas(*pieces, text=None):
    each = [{"content": text}, *({"tool_calls": [piece]} for piece in pieces)]
    end = {"delta": {}, "finish_reason": "stop"}
    return events(*({"choices": [c]} for c in [*({"delta": d} for d in each), end]), "[DONE]")


def item(call, id):
    return {"type": "function_call", "call_id": id, "name": call.name, "arguments": call.text}


def items(done, output):
    each = [{"type": "response.output_item.done", "item": item} for item in done]
    return events(*each, {"type": "response.completed", "response": {"output": output}})


THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"}
SAID = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "So."}]}
BOTH = [item(OK, "a"), item(EMPTY, "b")]
WHOLE = [piece(OK.text, "get", "a"), piece(EMPTY.text, "get", "a")]
UNTIDY_REPLIES = {
    "one index and id": ("openai", deltas(*WHOLE, text="So.")),
    "repeated": ("openai", deltas(*[WHOLE[0]] * 2, WHOLE[1] | {"id": "b"}, text="So.")),
    "placeholders": ("openai", deltas(piece(index=7), *WHOLE, piece(id="", index=-1), text="So.")),
    "empty object first": (
        "openai",
        deltas(piece("{}", "get", "a"), piece(OK.text), WHOLE[1] | {"index": 2**70}, text="So."),
    ),
    "not streamed": (
        "openai",
        Reply({"choices": [{"message": {"content": "So.", "tool_calls": WHOLE}}]}),
    ),
    "reasoning only at the end": ("responses", items([SAID, *BOTH], [THOUGHT, SAID, *BOTH])),
    "text only at the end": ("responses", items(BOTH, [SAID, *BOTH])),
    "a call only at the end": ("responses", items([THOUGHT, SAID, BOTH[0]], [SAID, *BOTH])),
}


@pytest.mark.parametrize("name", UNTIDY_REPLIES)
def test_each_call_of_an_untidy_reply_runs_once(ng, serve, tools, name):
    api, reply = UNTIDY_REPLIES[name]
    model = serve(api, "plain", [reply, "Done."])
    task = run(ng, True, model=model.name)
    assert (task.text, len(tools.requests)) == ("So.\n\nDone.", 2)
    assert [(r.call, r.error) for r in model.seen[-1].results] == [(OK, False), (EMPTY, False)]


@pytest.mark.parametrize("skill", ["loop", "smart-routing"])
def test_a_placeholder_is_no_call(ng, serve, skill):
    model = serve("openai", None, [deltas(piece(), None, text="Done.")])
    task = run(ng, True, skill=skill, model=model.name)
    assert (task.text, task.meta["finish_reason"], len(model.seen)) == ("Done.", "stop", 1)
    assert "tool_calls" not in task.meta


@pytest.mark.parametrize("ending", ["failed", "incomplete"])
def test_a_bare_ending_of_the_responses_api_runs_no_tool(ng, serve, tools, ending):
    done = {"type": "response.output_item.done", "item": BOTH[0]}
    model = serve("responses", "plain", [events(done, {"type": f"response.{ending}"}), "Done."])
    assert (run(ng, True, model=model.name).state, tools.requests) == ("failed", [])


def test_arguments_may_nest_as_deeply_as_any_json(ng, serve):
    deep = Call("get", '{"id":"x","a":' + "[" * 127 + "]" * 127 + "}")
    model = serve("anthropic", "plain", [calls(deep), "Done."])
    assert run(ng, True, model=model.name).text == "Done."


@streams
def test_a_paused_turn_goes_on(ng, serve, stream):
    model = serve("anthropic", None, [Say("Hm.", stop="pause"), "Done."])
    assert (run(ng, stream, model=model.name).text, model.refused) == ("Hm.\n\nDone.", [])
    assert model.seen[-1].rounds[0].signed

    for api in APIS:
        model.script[1:] = [overloaded()]
        second = serve(api, None, lambda history: history.question, n=2)
        assert run(ng, stream, model=f"anthropic-{api}").text == "Hm.\n\nContinue."
        assert not second.refused


@pytest.mark.parametrize("api", APIS)
def test_an_image_goes_to_a_model_that_can_see(ng, serve, api):
    model = serve(api, None, [calls(PHOTO, OK), "Done."])
    run(ng, model=model.name)
    assert [result.images for result in model.seen[-1].results] == [[PNG_URL], []]
    run(ng, model=f"{api}1/blind")
    result = model.seen[-1].results[0]
    assert result.text.endswith("[image]") and not result.images
    assert not model.refused


def test_an_image_that_is_refused_stays_out(ng, serve):
    model = serve("openai", "mistral", [calls(PHOTO), calls(OK), "Done."])
    assert (run(ng, model=model.name).text, len(model.refused)) == ("Done.", 1)


@pytest.mark.parametrize("api", APIS)
def test_parameters_are_made_acceptable(ng, serve, api):
    model = serve(api, None, ["Done."])
    assert run(ng, model=model.name).text == "Done."
    assert model.seen[0].tools["tag"]["parameters"] == {
        "type": "object",
        "properties": {"tags": {"type": "array", "items": {}}},
        "description": 'The arguments must also match {"anyOf":[{"required":["tags"]}]}',
    }


def data(task):
    return task.json["artifacts"][0]["parts"][0]["data"]


def asks_for(history, name):
    return json.dumps(SCHEMAS[name]).replace(" ", "") in history.system


@pytest.mark.parametrize("name", SCHEMAS)
@pytest.mark.parametrize("api", APIS)
def test_a_schema_is_asked_for_and_sent_where_it_is_taken(ng, serve, api, name):
    value = [1] if name == "list" else {"n": 1}
    model = serve(api, None, [calls(OK), f"```json\n{json.dumps(value)}\n```"])
    task = run(ng, skill=name, model=model.name, response_format={"type": "text"})
    assert (data(task), model.refused) == (value, [])

    model.script = [json.dumps(value)]
    assert data(run(ng, skill=f"{name}-alone", model=model.name)) == value

    schema = SCHEMAS[name] if name == "strict" or (name != "list" and api != "anthropic") else None
    beside_tools = None if api == "openai" else schema
    assert [history.schema for history in model.seen] == [beside_tools, beside_tools, schema]
    assert all(asks_for(history, name) for history in model.seen)
    if api != "anthropic" and schema:
        assert ("'strict': True" in str(model.seen[-1].body)) == (name != "loose")


@pytest.mark.parametrize("api", APIS)
def test_a_schema_keeps_no_model_from_its_tools(ng, serve, tools, api):
    def answer(history):
        return '{"n":1}' if asks_for(history, "strict") else "One."

    model = serve(api, "llama.cpp", [calls(OK), calls(EMPTY), answer])
    assert (data(run(ng, skill="strict", model=model.name)), len(tools.requests)) == ({"n": 1}, 2)


@pytest.mark.parametrize("said", ["One.", '{"n":"one"}'])
def test_an_answer_that_does_not_fit_is_asked_for_once_more(ng, serve, said):
    model = serve("openai", None, [calls(OK), lambda h: '{"n":1}' if h.schema else said])
    task = run(ng, skill="strict", model=model.name)
    assert (data(task), task.cost, task.meta["usage"]["output_tokens"]) == ({"n": 1}, 0.045, 15)
    assert task.meta["resilience_trace"][2]["event"] == "retried"

    model = serve("openai", None, [said])
    task = run(ng, skill="strict", model=model.name)
    assert (task.state, task.text, len(model.seen)) == ("failed", said, 2)

    model = serve("openai", None, [Say(said, usage=(1, 900))], provider="paid")
    task = run(ng, skill="strict", model=model.name, budget=1)
    assert (task.cost, task.meta["usage"]["output_tokens"], len(model.seen)) == (0.9, 900, 1)
    assert "does not fit the output schema" in task.cause


def test_a_schema_that_is_refused_beside_tools_is_asked_for(ng, serve):
    model = serve("openai", "groq", [calls(OK), '{"n":1}'])
    model.once(calls(OK), "One.")
    task = run(ng, skill="strict", model=model.name)
    assert (task.state, len(model.refused)) == ("completed", 1)
    assert task.meta["resilience_trace"][-1]["dropped"] == "output_schema"
    assert all(asks_for(history, "strict") for history in model.seen)


def test_a_model_that_needs_the_responses_api_says_so(ng, serve):
    assert '"api responses"' in run(ng, model=serve("openai", "newest").name).cause


def test_a_budget_covers_all_rounds(ng, serve):
    model = serve("openai", None, lambda _: calls(OK, usage=(0, 300)), provider="paid")
    before = sum(row["cost"] for row in ledger(ng, "paid", "boss"))
    task = run(ng, model=model.name, budget=1)
    assert (task.state, task.cost) == ("failed", 0.9) and "exceeds budget $0.1" in task.cause
    assert [history.body["max_tokens"] for history in model.seen] == [1000, 700, 400]

    def booked():
        return round(sum(row["cost"] for row in ledger(ng, "paid", "boss")) - before, 6)

    wait_for(lambda: booked() == 0.9, "each round in the ledger")


def test_results_count_in_a_budget(ng, serve, tools):
    model = serve("openai", None, [calls(OK), "Done."])
    assert run(ng, model=model.name, budget=2).state == "completed"
    tools.handler = Reply("word " * 2000)
    task = run(ng, model=model.name, budget=2)
    assert (task.state, len(model.seen)) == ("failed", 3)


def test_a_gateway_without_prices_stops_once_the_budget_is_spent(ng, serve):
    def costly(history):
        call = {"id": uuid.uuid4().hex, "function": {"name": "get", "arguments": OK.text}}
        return Reply({"choices": [{"message": {"tool_calls": [call]}}], "usage": {"cost": 0.4}})

    serve("openai", None, costly, provider="gateway")
    task = run(ng, model="any", budget=1)
    assert (task.state, task.cost) == ("failed", 1.2) and "is spent" in task.cause


def team(serve, n, expert):
    """A model that writes no tokens asks n experts at once."""
    asks = calls(*[Call("expert", {"message": "?"})] * n, usage=(1, 0))
    lead = serve("openai", None, [asks, Say("Done.", usage=(1, 0))])
    return lead, serve("openai", None, expert, provider="paid")


def test_nested_skills_run_together_while_the_budget_has_room(ng, serve):
    together = threading.Barrier(3, timeout=10)

    def expert(history):
        together.wait()
        return Say("!", usage=(1, 100))

    team(serve, 3, expert)
    task = run(ng, skill="team", budget=20)
    assert (task.text, task.cost) == ("Done.", 0.302)
    assert task.meta["usage"] == {"input_tokens": 5, "output_tokens": 300, "estimated": False}


def test_nested_skills_wait_for_room_and_never_pass_the_budget(ng, serve):
    lead, expert = team(serve, 5, lambda _: Say("!", usage=(1, 900)))
    task = run(ng, skill="team", budget=2.8)
    assert task.cost == 2.701
    assert [history.body["max_tokens"] for history in expert.seen] == [2799, 1899, 999]
    assert [step["outcome"] for step in task.meta["steps"]] == ["completed"] * 3 + ["failed"] * 2
    assert len(lead.seen) == 1


def test_a_cancel_ends_those_that_wait_for_room(ng, serve):
    gate = Gate()
    _, expert = team(serve, 3, [Say("!", wait=gate)])
    watch = Watch(ng, skill="team", budget=2)
    gate.wait_reached()
    assert watch.call("CancelTask").state == watch.end().state == "canceled"
    assert len(expert.seen) == 1


def test_a_failed_call_leaves_its_room_to_those_that_wait(ng, serve):
    lead, expert = team(serve, 3, [Say("!", usage=(1, 100))])
    expert.once(overloaded(), Say("!", midway=CUT))
    task = run(ng, skill="team", budget=6)
    assert sorted(step["outcome"] for step in task.meta["steps"]) == ["completed", *["failed"] * 2]
    assert (task.text, len(expert.seen)) == ("Done.", 3) and task.cost <= 6
