"""Each provider's errors, replies and refused settings, and its block in docs/providers.md.

One nginx serves the tables.  Every case takes a provider of its own from it, whose breaker opens
at the first failure, so whatever a case holds back shows at once.
"""

import json
import re
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial

import pytest

from harness import Mock, Nginx, Reply
from harness.dns import Dns
from manual import blocks
from routing import Watch, ask, calls
from vendors import (
    EXTRA,
    INVALID,
    KEY,
    USAGE,
    VENDORS,
    anthropic_error,
    chunk,
    claude_message,
    claude_stream,
    completion,
    error,
    flat_error,
    gemini_error,
    llamacpp_error,
    openrouter_error,
    stream,
)

# The models that a failure of the model "m" may hold back.
NOTHING, MODEL, PROVIDER = [], ["m"], ["m", "n"]

PRICES = "input=1 output=10 cache_read=0.1 cache_write=2"
MODELS = ("m", "n", "old", "newest", "strict", "llama")
SPARES = 80

PNG = {"raw": "aGk=", "mediaType": "image/png"}
IMAGE = [{"text": "what?"}, PNG]
LINK = [{"text": "what?"}, {"url": "https://example.com/gone.png", "mediaType": "image/png"}]
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]

both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


def table(names, rows):
    """A row's name begins with its provider's."""
    cases = [pytest.param(name.split()[0], *row, id=name) for name, row in rows.items()]
    return pytest.mark.parametrize(f"vendor, {names}", cases)


def send(ng, streamed, *args, **options):
    return Watch(ng, *args, **options).end() if streamed else ask(ng, *args, **options)


@dataclass
class Provider:
    """The combo of its name has its model "m", and then a healthy provider."""

    ng: Nginx
    mock: Mock
    name: str

    def send(self, *args, streamed=False, model="m", **options):
        return send(self.ng, streamed, *args, model=f"{self.name}/{model}", **options)

    def first_of_two(self, *args, streamed=False, **options):
        return send(self.ng, streamed, *args, combo=self.name, **options)

    def bodies(self):
        return [request.json for request in calls(self.mock, self.name)]

    def held(self):
        """The models that a plain request no longer reaches."""
        return [model for model in PROVIDER if self.send(model=model).state != "completed"]


@pytest.fixture(scope="module")
def servers(module_lab):
    mock = module_lab.mock()
    models = "".join(f"model {model} {PRICES};" for model in MODELS)
    http = f"a2a_provider spare {{ url {mock.url}/spare; model m {PRICES}; }}\n"
    for kind, vendor in VENDORS.items():
        mock.on(f"/{kind}", vendor)
        for name in (f"{kind}{number}" for number in range(SPARES)):
            http += f"""
                a2a_provider {name} {{
                    url {mock.url}/{name}{vendor.base}; key {KEY}; {vendor.lines} {models}
                    breaker failures=1 open=1h; cooldown 1h; lockout 1h;
                }}
                a2a_combo {name} {name}/m spare/m;
            """
    server = """
        a2a on; a2a_require_key off;
        a2a_key ann ann-secret budget=100/day;
        a2a_skill brief { prompt "Be brief."; }
        a2a_default_skill smart-routing;
    """
    return module_lab.nginx(server, http), mock, Counter()


@pytest.fixture
def provider(servers, vendor):
    ng, mock, taken = servers
    mock.requests.clear()
    taken[vendor] += 1
    return Provider(ng, mock, f"{vendor}{taken[vendor] - 1}")


def first_step(task):
    return task.meta["resilience_trace"][0]


def assert_fell_back(task):
    assert (task.winner, task.text[:5]) == ("spare/m", "echo:")


NO_QUOTA = "You exceeded your current quota, please check your plan and billing details."
RATE = "rate_limit_exceeded"
TOO_LONG = "This model's maximum context length is 8192 tokens."
LOCATED = [{"type": "string_type", "loc": ["body", "messages", 0], "msg": "Input should be text"}]

# The reply; the outcome; what is held back; words of the provider's that the trace must have.
# fmt: off
FAILURES = {
    f"{name} bad key": (vendor.bad_key, "error", PROVIDER, "")
    for name, vendor in VENDORS.items() if vendor.bad_key
} | {
    "openai no quota": (error(429, NO_QUOTA, "insufficient_quota", "insufficient_quota"), "no_credit", MODEL, "quota"),
    "openai spend limit": (error(429, "Limit reached.", "project_spend_limit_exceeded", "insufficient_quota"), "no_credit", MODEL, "Limit"),
    "openai no balance": (error(429, "No credits remain.", "credit_balance_exhausted"), "no_credit", MODEL, "credits"),
    "openai rate limit": (error(429, "Rate limit reached for m", RATE, "requests"), "rate_limited", MODEL, "Rate limit"),
    "openai more than a minute's tokens": (error(429, "Request too large for m on tokens per min (TPM)", RATE, "tokens"), "caller_error", NOTHING, "too large"),
    "openai context": (error(400, TOO_LONG, "context_length_exceeded", param="messages"), "caller_error", NOTHING, "context length"),
    "openai unknown model": (error(404, "The model `omni-moderation-x` does not exist", "model_not_found"), "model_unavailable", MODEL, "does not exist"),
    "openai outage": (error(503, "The engine is overloaded", type="server_error"), "error", PROVIDER, "overloaded"),
    "openai error in a stream": (stream(chunk(""), {"error": {"message": "Sorry", "type": "server_error"}}), "error", PROVIDER, "Sorry"),
    "azure no deployment": (Reply({"error": {"code": "DeploymentNotFound", "message": "No such deployment"}}, 404), "model_unavailable", MODEL, "deployment"),
    "azure proxy's page": (Reply("<html>Bad Gateway</html>", 502, type="text/html"), "error", PROVIDER, "502"),
    "azure rate limit": (Reply({"error": {"code": "429", "message": "Rate limit is exceeded."}}, 429), "rate_limited", MODEL, "exceeded"),
    "anthropic low balance": (anthropic_error(400, "Your credit balance is too low to access the API."), "no_credit", MODEL, "balance"),
    "anthropic own spend limit": (anthropic_error(400, "You have reached your specified API usage limits."), "no_credit", MODEL, "usage limits"),
    "anthropic workspace spend limit": (anthropic_error(400, "You have reached your specified workspace API usage limits."), "no_credit", MODEL, "usage limits"),
    "anthropic tier spend limit": (anthropic_error(429, "You have reached your API usage limits", "rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}), "no_credit", MODEL, "usage limits"),
    "anthropic billing": (anthropic_error(402, "Check your payment details.", "billing_error"), "no_credit", MODEL, "payment"),
    "anthropic context": (anthropic_error(400, "prompt is too long: 210000 tokens > 200000 maximum"), "caller_error", NOTHING, "too long"),
    "anthropic large body": (anthropic_error(413, "Request exceeds the maximum size", "request_too_large"), "caller_error", NOTHING, "maximum size"),
    "anthropic unknown model": (anthropic_error(404, "model: m", "not_found_error"), "model_unavailable", MODEL, "model: m"),
    "anthropic overloaded": (anthropic_error(529, "Overloaded", "overloaded_error"), "error", PROVIDER, "Overloaded"),
    "anthropic overloaded in a stream": (claude_stream(ending=[{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}]), "error", PROVIDER, "Overloaded"),
    "anthropic no text": (Reply(claude_message()), "empty", NOTHING, "end_turn"),
    "anthropic only thinking": (claude_stream({"thinking": "hm"}, stop="max_tokens"), "empty", NOTHING, ""),
    "gemini expired key": (gemini_error(400, "API key expired. Please renew the API key."), "error", PROVIDER, "expired"),
    "gemini region": (gemini_error(400, "User location is not supported for the API use.", "FAILED_PRECONDITION"), "error", PROVIDER, "location"),
    "gemini rate limit in OpenAI's words": (gemini_error(429, NO_QUOTA, "RESOURCE_EXHAUSTED"), "rate_limited", MODEL, "quota"),
    "gemini context": (gemini_error(400, "The input token count exceeds the maximum number of tokens allowed"), "caller_error", NOTHING, "token count"),
    "gemini unknown model": (gemini_error(404, "models/m is not found for API version v1main", "NOT_FOUND"), "model_unavailable", MODEL, "not found"),
    "gemini overloaded": (gemini_error(503, "The model is overloaded.", "UNAVAILABLE"), "error", PROVIDER, "overloaded"),
    "gemini malformed call": (Reply(completion(None, "function_call_filter: MALFORMED_FUNCTION_CALL")), "empty", NOTHING, "MALFORMED_FUNCTION_CALL"),
    "gemini only thinking": (Reply(completion(None, "length")), "empty", NOTHING, "length"),
    "openrouter no credit": (openrouter_error(402, "Insufficient credits."), "no_credit", MODEL, "credits"),
    "openrouter key limit": (openrouter_error(403, "Key limit exceeded (total limit)."), "no_credit", MODEL, "Key limit"),
    "openrouter data policy": (openrouter_error(404, "No endpoints available matching your guardrail restrictions and data policy."), "model_unavailable", MODEL, "data policy"),
    "openrouter too little credit for this": (openrouter_error(402, "This request requires more credits, or fewer max_tokens."), "caller_error", NOTHING, "fewer"),
    "openrouter limited upstream": (openrouter_error(429, "Provider returned error", raw="m is rate-limited upstream.", provider_name="X"), "rate_limited", MODEL, "rate-limited upstream"),
    "openrouter refused upstream": (openrouter_error(400, "Provider returned error", raw=json.dumps({"error": {"message": TOO_LONG}})), "caller_error", NOTHING, "context length"),
    "openrouter bad prompt": (openrouter_error(400, "A message is empty", error_type="invalid_prompt"), "caller_error", NOTHING, "empty"),
    "openrouter error under 200": (Reply({"error": {"code": 502, "message": "Upstream is down"}}), "error", PROVIDER, "down"),
    "deepseek no balance": (error(402, "Insufficient Balance", INVALID, "unknown_error"), "no_credit", MODEL, "Balance"),
    "deepseek context": (error(400, TOO_LONG, INVALID), "caller_error", NOTHING, "context length"),
    "deepseek out of resources": (Reply(completion("Half an", "insufficient_system_resource")), "error", PROVIDER, "insufficient_system_resource"),
    "deepseek only reasoning": (Reply(completion("", "length", reasoning_content="hm")), "empty", NOTHING, "length"),
    "mistral rate limit": (flat_error(429, "Rate limit exceeded", "rate_limited", "1300"), "rate_limited", MODEL, "Rate limit"),
    "mistral capacity": (flat_error(429, "Service tier capacity exceeded for this model."), "rate_limited", MODEL, "capacity"),
    "mistral detail in an object": (flat_error(422, {"detail": LOCATED}), "caller_error", NOTHING, "should be text"),
    "mistral detail in an array": (flat_error(422, LOCATED, code=3001), "caller_error", NOTHING, "should be text"),
    "mistral detail in a string": (flat_error(422, json.dumps({"detail": LOCATED})), "caller_error", NOTHING, "should be text"),
    "mistral detail alone": (Reply({"detail": LOCATED}, 422), "caller_error", NOTHING, "should be text"),
    "groq more than a minute's tokens": (error(413, "Request too large for model `m`", RATE, "tokens", {"retry-after": "60"}), "caller_error", NOTHING, "too large"),
    "groq flex tier": (error(498, "Flex tier capacity exceeded", "capacity_exceeded"), "rate_limited", MODEL, "capacity"),
    "groq stream stopped": (stream(chunk("") | {"x_groq": {"error": "over capacity"}}, "[DONE]"), "error", PROVIDER, "over capacity"),
    "ollama model not pulled": (error(404, "model 'm' not found", type="not_found_error"), "model_unavailable", MODEL, "not found"),
    "ollama queue full": (error(503, "server busy, please try again", type="api_error"), "error", PROVIDER, "busy"),
    "ollama stream closed": (stream(chunk("")), "error", PROVIDER, ""),
    "vllm context": (error(400, TOO_LONG, 400, "BadRequestError"), "caller_error", NOTHING, "context length"),
    "vllm context, flat": (flat_error(400, TOO_LONG, "BadRequestError", 400), "caller_error", NOTHING, "context length"),
    "vllm context in a stream": (stream({"error": {"message": TOO_LONG, "code": 400}}, "[DONE]"), "caller_error", NOTHING, "context length"),
    "vllm unknown model": (error(404, "The model `m` does not exist.", 404, "NotFoundError"), "model_unavailable", MODEL, "does not exist"),
    "llamacpp context": (llamacpp_error(400, "the request exceeds the available context size", "exceed_context_size_error"), "caller_error", NOTHING, "context size"),
    "llamacpp loading": (llamacpp_error(503, "Loading model", "unavailable_error"), "error", PROVIDER, "Loading"),
    "llamacpp error field": (stream(b'error: {"code":500,"message":"no slot"}\n\n', "[DONE]"), "error", PROVIDER, "no slot"),
}
# fmt: on


@table("reply, outcome, held, words", FAILURES)
def test_a_failure_falls_back_and_holds_back_only_what_failed(
    provider, reply, outcome, held, words
):
    provider.mock.queue(reply)
    task = provider.first_of_two(streamed=reply.chunks is not None)
    assert_fell_back(task)
    assert first_step(task)["outcome"] == outcome
    assert words in first_step(task)["error"]
    assert provider.held() == held


@table(
    "reply",
    {
        "deepseek": [error(400, "Model Not Exist", INVALID)],
        "mistral": [flat_error(400, "Invalid model: m", "invalid_model", "1500")],
        "openrouter": [openrouter_error(400, "m is not a valid model ID")],
        "groq": [error(400, "The model `m` has been decommissioned", "model_decommissioned")],
    },
)
def test_a_400_for_an_unknown_model_falls_back_and_spares_its_sibling(provider, reply):
    provider.mock.queue(reply)
    assert_fell_back(provider.first_of_two())
    assert "n" not in provider.held()


@both_ways
@table(
    "content, settings",
    {
        "openai dead link": (LINK, {}),
        "openrouter image": (IMAGE, {}),
        "openrouter tools": ("hi", {"tools": TOOLS}),
        "deepseek image": (IMAGE, {}),
        "ollama image": (IMAGE, {}),
        "ollama link": (LINK, {}),
        "llamacpp image": (IMAGE, {}),
        "llamacpp tools": ("hi", {"tools": TOOLS}),
    },
)
def test_what_one_caller_sends_holds_nothing_back(provider, content, settings, streamed):
    assert_fell_back(provider.first_of_two(content, streamed=streamed, **settings))
    assert all(body.get("tools") == settings.get("tools") for body in provider.bodies())
    assert provider.held() == NOTHING


@pytest.mark.parametrize("vendor", ["llamacpp"])
def test_roles_that_a_template_refuses_hold_nothing_back(provider):
    messages = [{"role": "user", "content": text} for text in ("one", "two")]
    call = {"messages": messages, "metadata": {"combo": provider.name}}
    assert provider.ng.rpc("message/send", call).result["task"]["state"] == "completed"
    assert provider.held() == NOTHING


FILTERED = "Output blocked by content filtering policy"

# fmt: off
REFUSALS = {
    "openai flagged prompt": (error(400, "Invalid prompt: your prompt was flagged as potentially violating our usage policy.", "invalid_prompt"), "flagged"),
    "openai content policy": (error(400, "Rejected by the safety system.", "content_policy_violation"), "safety"),
    "openai bio policy": (error(400, "Flagged as a biological risk.", "bio_policy"), "biological"),
    "openai refusal member in a stream": (stream(chunk(refusal="I cannot "), chunk(refusal="help."), chunk(finish="stop"), "[DONE]"), "I cannot help."),
    "openrouter typed in a stream": (stream(chunk("", "error") | {"error": {"code": 403, "message": "Blocked", "metadata": {"error_type": "refusal"}}}, "[DONE]"), "Blocked"),
    "openai cyber policy": (error(400, "Flagged as a security risk.", "cyber_policy"), "security"),
    "openai refusal member": (Reply(completion(None, refusal="I cannot help.")), "cannot help"),
    "openai filtered": (stream(chunk(""), chunk(finish="content_filter"), "[DONE]"), "content_filter"),
    "azure prompt filter": (error(400, "The response was filtered.", "content_filter", None, param="prompt", innererror={"code": "ResponsibleAIPolicyViolation"}), "filtered"),
    "azure answer filter": (Reply(completion(None, "content_filter")), "content_filter"),
    "anthropic refusal": (Reply(claude_message(stop="refusal")), "refusal"),
    "anthropic refusal in a stream": (claude_stream(stop="refusal", stop_details={"type": "refusal", "category": "cyber"}), "refusal"),
    "anthropic output filter": (anthropic_error(400, FILTERED), FILTERED),
    "anthropic output filter in a stream": (claude_stream(ending=[{"type": "error", "error": {"type": INVALID, "message": FILTERED}}]), FILTERED),
    "gemini blocked prompt": (Reply({"choices": [{"index": 0, "finish_reason": "content_filter: PROHIBITED_CONTENT"}]}), "PROHIBITED_CONTENT"),
    "gemini own reason": (stream(chunk(finish="SAFETY"), "[DONE]"), "SAFETY"),
    "openrouter moderation": (openrouter_error(403, 'm requires moderation on X. Your input was flagged for "violence".', reasons=["violence"], flagged_input="hi"), "violence"),
    "openrouter typed": (openrouter_error(400, "Blocked upstream", error_type="content_policy_violation"), "Blocked"),
    "deepseek risk": (error(400, "Content Exists Risk", INVALID), "Risk"),
}
# fmt: on


@table("reply, words", REFUSALS)
def test_moderation_rejects_the_task_and_holds_nothing_back(provider, reply, words):
    provider.mock.queue(reply)
    task = provider.first_of_two(streamed=reply.chunks is not None)
    assert (task.state, task.trace) == ("rejected", [(provider.name, "refused")])
    assert words in task.cause
    assert provider.held() == NOTHING


def half(*ending):
    return stream(chunk("Half"), *ending)


# fmt: off
BROKEN_OFF = {
    "openai filter": (half(chunk(finish="content_filter"), "[DONE]"), "rejected"),
    "anthropic refusal": (claude_stream({"text": "Half"}, stop="refusal"), "rejected"),
    "anthropic error": (claude_stream({"text": "Half"}, ending=[{"type": "error", "error": {"type": "api_error"}}]), "failed"),
    "gemini recitation": (half(chunk(finish="content_filter: RECITATION"), "[DONE]"), "rejected"),
    "gemini malformed call": (half(chunk(finish="function_call_filter: MALFORMED_FUNCTION_CALL"), "[DONE]"), "failed"),
    "openrouter error": (half(chunk("", "error") | {"error": {"code": 502, "message": "lost"}}, "[DONE]"), "failed"),
    "deepseek resources": (half(chunk("", "insufficient_system_resource"), "[DONE]"), "failed"),
    "mistral error": (half(chunk("", "error"), "[DONE]"), "failed"),
    "ollama closed": (half(chunk("")), "failed"),
    "vllm abort": (half(chunk("", "abort"), "[DONE]"), "failed"),
    "vllm error": (half({"error": {"message": "engine dead", "code": 500}}, "[DONE]"), "failed"),
}
# fmt: on


@table("reply, state", BROKEN_OFF)
def test_an_answer_that_breaks_off_keeps_its_text_and_is_not_completed(provider, reply, state):
    provider.mock.queue(reply)
    task = provider.first_of_two(streamed=True)
    assert (task.state, task.text, len(task.trace)) == (state, "Half", 1)


def limited(headers):
    return error(429, "Rate limit reached", RATE, headers=headers)


GOOGLE = "type.googleapis.com/google.rpc."
DETAILS = [{"@type": f"{GOOGLE}Help"}, {"@type": f"{GOOGLE}RetryInfo", "retryDelay": "400.5s"}]

# fmt: off
WAITS = {
    "openai": (limited({"retry-after-ms": "400000", "x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "2h0m0s"}), 400),
    "azure": (limited({"Retry-After": "400", "x-ratelimit-remaining-tokens": "-1"}), 400),
    "anthropic": (anthropic_error(429, "Slow down", "rate_limit_error", {"retry-after": "400", "anthropic-ratelimit-tokens-remaining": "0", "anthropic-ratelimit-tokens-reset": "2099-01-01T00:00:00Z"}), 400),
    "openrouter": (lambda _: openrouter_error(429, "Rate limit exceeded", headers={"X-RateLimit-Reset": str(int(time.time() + 400) * 1000)}), 400),
    "groq in words": (error(429, "Rate limit reached. Please try again in 7m12.5s. Need more?", RATE), 432.5),
    "gemini": (gemini_error(429, NO_QUOTA, "RESOURCE_EXHAUSTED", details=DETAILS), 400.5),
    "groq": (limited({"retry-after": "432", "x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "23h59m1.5s"}), 432),
}
# fmt: on


@table("reply, seconds", WAITS)
def test_a_model_is_held_back_as_long_as_asked(provider, reply, seconds):
    provider.mock.queue(reply)
    assert_fell_back(provider.first_of_two())
    wait = first_step(provider.first_of_two())["retry_after_ms"] / 1000

    # A test may last 120 seconds.
    assert seconds - 120 < wait <= seconds
    assert provider.held() == MODEL


def counted(input=10, output=5, **cached):
    cached = {f"cache_{name}_tokens": count for name, count in cached.items()}
    return {"input_tokens": input, "output_tokens": output, "estimated": False} | cached


def fine(**usage):
    return Reply(completion("fine", usage=USAGE | usage))


def tokens(*events, finish="stop", usage=USAGE):
    return stream(*events, chunk(finish=finish), {"choices": [], "usage": usage}, "[DONE]")


FI, NE = chunk("fi"), chunk("ne")
THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}
FINE = {"type": "text", "text": "fine"}
CACHED = {"cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
FILTER_NOTE = {"choices": [{"index": 0, "finish_reason": None, "content_filter_results": {}}]}

# The reply, which says "fine"; its usage; and its cost in millionths of a dollar at PRICES.
# fmt: off
ANSWERS = {
    "openai stream": (tokens(chunk("", role="assistant", refusal=None) | {"usage": None, "obfuscation": "x"}, FI, NE), counted(), 60),
    "openai cache": (fine(prompt_tokens_details={"cached_tokens": 6, "cache_write_tokens": 2}), counted(read=6, write=2), 56.6),
    "openai nothing cached": (fine(prompt_tokens_details={"cached_tokens": 0}, completion_tokens_details={"reasoning_tokens": 3}), counted(), 60),
    "azure filter notes": (stream({"model": "", "choices": [], "prompt_filter_results": []}, FI, FILTER_NOTE, NE, chunk(finish="stop"), FILTER_NOTE, {"choices": [], "usage": USAGE}, "[DONE]"), counted(), 60),
    "anthropic thinking": (Reply(claude_message({"type": "thinking", "thinking": "hm", "signature": "x"}, {"type": "redacted_thinking", "data": "x"}, FINE)), counted(), 60),
    "anthropic cache": (Reply(claude_message(FINE, usage=CACHED)), counted(130, read=100, write=20), 110),
    "anthropic cache in a stream": (claude_stream({"thinking": "hm"}, {"text": "fine"}, usage=CACHED), counted(130, read=100, write=20), 110),
    "anthropic full context": (Reply(claude_message(FINE, stop="model_context_window_exceeded")), counted(), 60),
    "gemini thinking in the total": (fine(total_tokens=25), counted(output=15), 160),
    "gemini running totals": (stream(FI | {"usage": USAGE | {"completion_tokens": 1, "total_tokens": 11}}, chunk("ne", "stop") | {"usage": USAGE}, "[DONE]"), counted(), 60),
    "openrouter stream": (tokens(b": OPENROUTER PROCESSING\n\n", chunk("", reasoning="hm"), FI, NE, usage=USAGE | {"cost": 0.001}), counted(), 1000),
    "openrouter own credits": (fine(cost=0.001, is_byok=False, cost_details={"upstream_inference_cost": 0.001}), counted(), 1000),
    "openrouter own key": (fine(cost=0, is_byok=True, cost_details={"upstream_inference_cost": 0.02}), counted(), 20000),
    "openrouter own key and a fee": (fine(cost=0.001, is_byok=True, cost_details={"upstream_inference_cost": 0.02}), counted(), 21000),
    "deepseek blank lines first": (Reply(b"\n\n\n" + fine().body, type="application/json"), counted(), 60),
    "deepseek stream": (tokens(b": keep-alive\n\n", chunk(reasoning_content="hm"), FI, NE), counted(), 60),
    "deepseek cache": (fine(prompt_cache_hit_tokens=8, prompt_cache_miss_tokens=2), counted(read=8), 52.8),
    "deepseek cache told twice": (fine(prompt_cache_hit_tokens=8, prompt_tokens_details={"cached_tokens": 8}), counted(read=8), 52.8),
    "mistral thinking": (Reply(completion([THOUGHT, FINE], tool_calls=None)), counted(), 60),
    "mistral thinking in a stream": (stream(chunk([THOUGHT]), chunk([THOUGHT, {"type": "text", "text": "fi"}]), chunk("ne", "stop") | {"usage": USAGE}, "[DONE]"), counted(), 60),
    "mistral full context": (Reply(completion("fine", "model_length")), counted(), 60),
    "groq usage": (stream(chunk(reasoning="hm"), FI, NE, chunk(finish="stop") | {"x_groq": {"usage": USAGE}}, "[DONE]"), counted(), 60),
    "ollama stream": (tokens(chunk("", reasoning="hm"), FI, NE, finish="length"), counted(), 60),
    "vllm null members": (Reply(completion("fine", usage=USAGE | {"prompt_tokens_details": None}, refusal=None, tool_calls=[], reasoning=None)), counted(), 60),
    "llamacpp stream": (stream({"choices": [{"delta": {"role": "assistant", "content": None}}]}, FI, NE, chunk(finish="stop"), {"choices": [], "usage": USAGE, "timings": {}}, b"data: [DONE]\n"), counted(), 60),
}
# fmt: on


@table("reply, usage, cost", ANSWERS)
def test_an_answer_is_read_whole_and_priced(provider, reply, usage, cost):
    provider.mock.queue(reply)
    task = provider.send(streamed=reply.chunks is not None)
    assert (task.state, task.text) == ("completed", "fine")
    assert (task.meta["usage"], task.meta["response_model"]) == (usage, "m")
    assert task.cost == pytest.approx(cost / 1e6)


DRAWN = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}}]


@table(
    "reply, parts",
    {
        "openrouter whole": (Reply(completion("See", images=DRAWN)), [{"text": "See"}, PNG]),
        "openrouter no text": (Reply(completion("", images=DRAWN)), [PNG]),
        "openrouter stream": (
            tokens(chunk("See"), chunk("", images=DRAWN)),
            [{"text": "See"}, PNG],
        ),
    },
)
def test_a_generated_image_is_a_file_part(provider, reply, parts):
    provider.mock.queue(reply)
    task = provider.send(streamed=reply.chunks is not None)
    assert task.state == "completed"
    got = [part for artifact in task.json["artifacts"] for part in artifact["parts"]]
    assert [{"text": p["text"]} if "text" in p else p for p in got if p.get("text") != ""] == parts


def dropped(task):
    steps = task.meta["resilience_trace"]
    return {name for step in steps for name in re.findall(r"\w+", step.get("dropped", ""))}


# The model; what it does not support; and what it does.
# fmt: off
UNSUPPORTED = {
    "openai one": ("m", {"top_p": 0.5}, {"seed": 7}),
    "openai one at a time": ("m", {"top_k": 5, "presence_penalty": 1, "stop": ["x"]}, {"seed": 7}),
    "azure two at once": ("old", {"top_k": 5, "reasoning_effort": "low"}, {"top_p": 0.5}),
    "anthropic temperature": ("newest", {"temperature": 0.5}, {}),
    "anthropic all sampling": ("newest", {"temperature": 0.5, "top_k": 5}, {}),
    "gemini unknown names": ("m", {"seed": 7, "top_k": 5, "frequency_penalty": 1}, {"top_p": 0.5}),
    "gemini penalty": ("m", {"presence_penalty": 1}, {"temperature": 0.5}),
    "openrouter upstream": ("strict", {"top_p": 0.5}, {"seed": 7}),
    "mistral extra": ("m", {"seed": 7, "logit_bias": {"stop": 1}}, {"stop": ["x"]}),
    "groq property": ("m", {"top_k": 5}, {"top_p": 0.5}),
    "ollama thinking": ("m", {"reasoning_effort": "low"}, {"seed": 7}),
    "vllm forbidden extra": ("old", {"top_k": 5}, {"seed": 7}),
    "groq reasoning": ("llama", {"reasoning_effort": "none"}, {"seed": 7}),
}
# fmt: on


@both_ways
@table("model, refused, kept", UNSUPPORTED)
def test_an_unsupported_setting_is_dropped_and_remembered(provider, model, refused, kept, streamed):
    again = partial(provider.send, model=model, streamed=streamed, **refused, **kept)
    task = again()
    assert (task.state, task.text) == ("completed", "fine")
    assert dropped(task) - {"stream_options"} == refused.keys()

    count = len(provider.bodies())
    assert again().text == "fine"
    [body] = provider.bodies()[count:]
    assert kept.items() <= body.items()

    provider.send(model="n", **refused)
    assert refused.items() <= provider.bodies()[count + 1].items()


@table(
    "refused, taken",
    {
        "openai temperature": ({"temperature": 0.2}, {"temperature": 1}),
        "openai effort": ({"reasoning_effort": "minimal"}, {"reasoning_effort": "low"}),
        "anthropic pair, then one": ({"temperature": 0.5, "top_p": 0.5}, {"temperature": 0.5}),
        "anthropic pair, then the other": ({"temperature": 0.5, "top_p": 0.5}, {"top_p": 0.5}),
        "openai effort beside tools": (
            {"reasoning_effort": "low", "tools": TOOLS},
            {"reasoning_effort": "low"},
        ),
        "anthropic range": ({"top_k": -1}, {"top_k": 5}),
        "mistral greedy": ({"temperature": 0, "top_p": 0.5}, {"top_p": 0.5}),
        "deepseek range": ({"top_p": 0}, {"top_p": 0.5}),
        "mistral range": ({"temperature": 2}, {"temperature": 0.5}),
        "groq effort": ({"reasoning_effort": "high"}, {"reasoning_effort": "none"}),
    },
)
def test_a_refused_value_is_dropped_only_from_its_own_request(provider, refused, taken):
    assert provider.send(**refused).text == "fine"
    assert provider.send(**taken).text == "fine"
    assert taken.items() <= provider.bodies()[-1].items()


@table("model", {"azure": ["old"], "mistral": ["m"], "vllm": ["old"]})
def test_a_stream_goes_without_stream_options_where_they_are_refused(provider, model):
    task = provider.send(model=model, streamed=True)
    assert (task.text, dropped(task)) == ("fine", {"stream_options"})
    assert provider.send(model=model, streamed=True).text == "fine"
    assert ["stream_options" in body for body in provider.bodies()] == [True, False, False]


@table(
    "model, name",
    {
        "openai": ("m", "max_completion_tokens"),
        "azure": ("m", "max_completion_tokens"),
        "azure old": ("old", "max_tokens"),
        "mistral": ("m", "max_tokens"),
        "ollama": ("m", "max_tokens"),
    },
)
def test_a_token_limit_arrives_under_the_name_that_the_model_takes(provider, model, name):
    assert provider.send(model=model, key="ann-secret").text == "fine"
    assert provider.bodies()[-1][name] == 4096

    count = len(provider.bodies())
    assert provider.send(model=model, max_completion_tokens=50).text == "fine"
    assert [body[name] for body in provider.bodies()[count:]] == [50]


FORMAT = {"type": "json_object"}

# fmt: off
ESSENTIAL = {
    "openai limit": (error(400, "max_tokens is too large: 9000.", "invalid_value", param="max_tokens"), {"max_tokens": 9000}),
    "anthropic limit": (anthropic_error(400, "max_tokens: 9000 > 8192, which is the maximum allowed"), {"max_tokens": 9000}),
    "openai format": (error(400, "Invalid parameter: 'response_format' is not supported with this model.", param="response_format"), {"response_format": FORMAT}),
    "mistral tools": (flat_error(422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "tools"], "msg": EXTRA}]}), {"tools": TOOLS}),
    "ollama tools": (error(400, "m does not support tools"), {"tools": TOOLS}),
}
# fmt: on


@table("reply, setting", ESSENTIAL)
def test_a_limit_tools_and_a_format_are_never_dropped(provider, reply, setting):
    provider.mock.queue(reply)
    assert_fell_back(provider.first_of_two(**setting))
    assert [setting.items() <= r.json.items() for r in provider.mock.requests] == [True, True]
    assert provider.held() == NOTHING


@pytest.mark.parametrize("vendor", ["openai"])
def test_an_empty_list_of_tools_is_no_tools(provider):
    assert provider.send(tools=[], tool_choice="auto").text == "fine"


@pytest.mark.parametrize("vendor", ["anthropic"])
def test_anthropic_gets_a_response_format_in_its_own_form(provider):
    schema = {"type": "object", "properties": {}, "additionalProperties": False}
    format = {"type": "json_schema", "json_schema": {"name": "nothing", "schema": schema}}
    assert provider.send(response_format=format).text == "fine"
    [body] = provider.bodies()
    assert body["output_config"] == {"format": {"type": "json_schema", "schema": schema}}


@pytest.mark.parametrize("vendor", ["anthropic"])
@pytest.mark.parametrize("media_type", ["image/jpg", "IMAGE/JPEG; name=a.jpg"])
def test_an_image_has_the_type_that_anthropic_takes(provider, media_type):
    assert provider.send([PNG | {"mediaType": media_type}]).text == "fine"
    assert provider.bodies()[0]["messages"][0]["content"][0]["source"]["media_type"] == "image/jpeg"


@table(
    "first, reply",
    {
        "anthropic blank answer": ("hi", Reply(claude_message({"type": "text", "text": "\n\n"}))),
        "openai link that has died": (LINK, fine()),
        "llamacpp blank answer": ("hi", Reply(completion("\n"))),
    },
)
def test_a_conversation_goes_on_after_a_turn_that_would_be_refused(provider, first, reply):
    turn = partial(provider.send, context=provider.name, key="ann-secret")
    provider.mock.queue(reply)
    assert turn(first).state == "completed"
    assert [turn("two").text, turn("three").text] == ["fine", "fine"]
    assert [m["content"] for m in provider.bodies()[-1]["messages"][-3:]] == [
        "two",
        "fine",
        "three",
    ]


@pytest.mark.parametrize("vendor", ["llamacpp"])
def test_a_prompt_and_a_system_message_go_as_one(provider):
    messages = [{"role": "system", "content": "In French."}, {"role": "user", "content": "hi"}]
    call = {"skill": "brief", "messages": messages, "metadata": {"model": f"{provider.name}/m"}}
    assert provider.ng.rpc("message/send", call).result["task"]["state"] == "completed"
    assert provider.bodies()[0]["messages"][0]["content"].split() == "Be brief. In French.".split()


@pytest.fixture(scope="module")
def documented(module_lab):
    """The page's blocks, with only their hosts changed, and the model of each."""
    _, text = blocks("docs/providers.md", "nginx")
    models = dict(re.findall(r"a2a_provider (\w+) .*?model (\S+)", text, re.S))
    mock = module_lab.mock()
    for name, vendor in VENDORS.items():
        mock.on(f"/{name}/", vendor)

    # With a resolver, no host is looked up until it is called.
    with Dns() as dns:
        server = "a2a on; a2a_key ann ann-secret budget=1/day;"
        ng = module_lab.nginx(server, dns.directive + text, start=False)
        (ng.dir / "keys").mkdir()
        for name in models:
            (ng.dir / f"keys/{name}.key").write_text(f"{KEY}\n")
        passed, output = ng.test_config()
        assert passed and "[warn]" not in output, output

    text = re.sub(r"(\w+) {\s*url https?://[^/;]+", rf"\1 {{ url {mock.url}/\1", text)
    assert text.count("://") == text.count(mock.url) == len(VENDORS)
    ng.configure(http=text)
    ng.start()
    return ng, mock, models


@both_ways
@pytest.mark.parametrize("vendor", VENDORS)
def test_the_documented_block_gets_an_answer_under_a_budget(documented, vendor, streamed):
    ng, _, models = documented
    task = send(ng, streamed, model=f"{vendor}/{models[vendor]}", key="ann-secret")
    assert (task.state, task.text) == ("completed", "fine")
    assert (task.cost > 0) == (VENDORS[vendor].bad_key is not None)


def test_azures_older_url_keeps_its_query(lab):
    mock = lab.mock()
    path, query = "/openai/deployments/d", "?api-version=2024-10-21"
    http = f"a2a_provider azure {{ url {mock.url}{path}{query}; key {KEY}; key_header api-key; }}"
    ng = lab.nginx("a2a on; a2a_require_key off; a2a_default_model azure/d;", http)
    assert ask(ng).text == "echo: hi"

    [request] = mock.requests
    assert request.target == f"{path}/chat/completions{query}"
    assert (request.headers["api-key"], request.headers["Authorization"]) == (KEY, None)
