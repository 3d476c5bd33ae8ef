"""Mocks of eleven providers: where each listens, what it refuses, and the form of its replies."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from harness import Reply, sse

KEY = "the-operators-key"
INVALID = "invalid_request_error"
EXTRA = "Extra inputs are not permitted"
USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}

COMMON = {"model", "messages", "stream", "temperature", "top_p", "stop", "max_tokens", "tools"}
COMMON |= {"tool_choice", "response_format", "reasoning_effort", "parallel_tool_calls"}
PENALTIES = {"presence_penalty", "frequency_penalty"}
OPENAI = COMMON | PENALTIES | {"seed", "logit_bias", "stream_options", "max_completion_tokens"}


def error(status, message, code=None, type=INVALID, headers=None, **more):
    body = {"message": message, "type": type, "param": None, "code": code} | more
    return Reply({"error": body}, status, headers)


def anthropic_error(status, message, type=INVALID, headers=None, **more):
    body = {"type": "error", "error": {"type": type, "message": message} | more}
    return Reply(body, status, headers)


def gemini_error(status, message, name="INVALID_ARGUMENT", **more):
    return Reply([{"error": {"code": status, "message": message, "status": name} | more}], status)


def openrouter_error(status, message, **metadata):
    body = {"message": message, "code": status} | ({"metadata": metadata} if metadata else {})
    return Reply({"error": body}, status)


def flat_error(status, message, type=INVALID, code=None, headers=None):
    """Mistral's, and that of older vLLM."""
    body = {"object": "error", "message": message, "type": type, "param": None, "code": code}
    return Reply(body, status, headers)


def llamacpp_error(status, message, type="server_error"):
    return Reply({"error": {"code": status, "message": message, "type": type}}, status)


def stream(*events):
    """Bytes go out as they are."""
    chunks = [event if isinstance(event, bytes) else sse(event) for event in events]
    return Reply(type="text/event-stream", chunks=chunks)


def chunk(content=None, finish=None, **delta):
    delta |= {} if content is None else {"content": content}
    return {"model": "m", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def completion(content, finish="stop", usage=USAGE, **message):
    message |= {"role": "assistant", "content": content}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {"model": "m", "choices": [choice], "usage": usage}


def claude_message(*blocks, stop="end_turn", usage=None, **more):
    usage = {"input_tokens": 10, "output_tokens": 5} | (usage or {})
    message = {"type": "message", "role": "assistant", "model": "m", "content": list(blocks)}
    return message | {"stop_reason": stop, "usage": usage} | more


def claude_stream(*deltas, stop="end_turn", usage=None, ending=None, **more):
    """One block for each delta.  The ending replaces the events that close the message."""
    start = claude_message(stop=None, usage={"output_tokens": 1} | (usage or {}))
    events = [{"type": "message_start", "message": start}, {"type": "ping"}]
    for index, delta in enumerate(deltas):
        [kind] = delta
        events += [
            {"type": "content_block_start", "index": index, "content_block": {"type": kind, kind: ""}},
            {"type": "content_block_delta", "index": index, "delta": {"type": f"{kind}_delta"} | delta},
            {"type": "content_block_stop", "index": index},
        ]  # fmt: skip
    counts = {"input_tokens": None, "cache_read_input_tokens": None, "output_tokens": 5}
    events += ending or [
        {"type": "message_delta", "delta": {"stop_reason": stop} | more, "usage": counts},
        {"type": "message_stop"},
    ]
    return stream(*(sse(event, event["type"]) for event in events))


def openai_answer(body):
    if not body.get("stream"):
        return Reply(completion("fine"))
    counted = [{"choices": [], "usage": USAGE}] if "stream_options" in body else []
    return stream(chunk("fi"), chunk("ne"), chunk(finish="stop"), *counted, "[DONE]")


def claude_answer(body):
    if body.get("stream"):
        return claude_stream({"text": "fi"}, {"text": "ne"})
    return Reply(claude_message({"type": "text", "text": "fine"}))


def blocks(body):
    contents = [message["content"] for message in body["messages"]]
    lists = [[{"type": "text", "text": c}] if isinstance(c, str) else c for c in contents]
    return [block for content in lists for block in content or []]


def image_urls(body):
    return [block["image_url"]["url"] for block in blocks(body) if block["type"] == "image_url"]


def unknown(body, known):
    return sorted(body.keys() - known)


def unrecognized(names):
    plural = "s" if len(names) > 1 else ""
    return error(400, f"Unrecognized request argument{plural} supplied: {', '.join(names)}")


def openai(body):
    """As a reasoning model, which names one fault at a time."""
    if names := unknown(body, OPENAI):
        text = f"Unknown parameter: '{names[0]}'."
        return error(400, text, "unknown_parameter", param=names[0])
    for name in sorted(body.keys() & (PENALTIES | {"max_tokens", "top_p", "stop", "logit_bias"})):
        text = f"Unsupported parameter: '{name}' is not supported with this model."
        text += " Use 'max_completion_tokens' instead." if name == "max_tokens" else ""
        return error(400, text, "unsupported_parameter", param=name)
    for name, values in {"temperature": [1], "reasoning_effort": ["low", "high"]}.items():
        if body.get(name, values[0]) not in values:
            text = f"Unsupported value: '{name}' does not support {body[name]} with this model."
            return error(400, text, "unsupported_value", param=name)
    if body.get("tools") == []:
        return error(400, "Invalid 'tools': empty array.", "empty_array", param="tools")
    for name in body.keys() & {"tool_choice", "parallel_tool_calls"} if "tools" not in body else ():
        return error(400, f"'{name}' is only allowed when 'tools' are specified.", param=name)
    if "tools" in body and "reasoning_effort" in body:
        text = (
            "Function tools with reasoning_effort are not supported for m in /v1/chat/completions."
        )
        return error(400, text, param="reasoning_effort")
    if any("/gone" in url for url in image_urls(body)):
        return error(400, "Timeout while downloading the image.", "invalid_image_url")


def azure(body):
    """The deployment "old" is on an early version of the API."""
    if body["model"] != "old":
        return openai(body)
    if names := unknown(body, COMMON - {"reasoning_effort"} | PENALTIES | {"seed"}):
        return unrecognized(names)


def anthropic(body):
    known = {"model", "messages", "system", "stream", "max_tokens", "stop_sequences", "tools"}
    sampling = {"temperature", "top_p", "top_k"}
    if names := unknown(body, known | sampling | {"tool_choice", "output_config"}):
        return anthropic_error(400, f"{names[0]}: {EXTRA}")
    if "max_tokens" not in body:
        return anthropic_error(400, "max_tokens: Field required")
    if body["model"] == "newest" and (names := sorted(body.keys() & sampling)):
        return anthropic_error(400, f"`{names[0]}` is deprecated for this model.")
    if {"temperature", "top_p"} <= body.keys():
        text = "`temperature` and `top_p` cannot both be specified for this model."
        return anthropic_error(400, text)
    if body.get("top_k", 0) < 0:
        return anthropic_error(400, "top_k: Input should be greater than or equal to 0")
    for block in blocks(body):
        if block["type"] == "text" and not block["text"].strip():
            return anthropic_error(400, "text content blocks must contain non-whitespace text")
        media_type = block.get("source", {}).get("media_type", "image/png")
        if media_type not in ("image/jpeg", "image/png", "image/gif", "image/webp"):
            return anthropic_error(400, "image.source.base64.media_type: Input should be …")


def gemini(body):
    names = unknown(body, OPENAI - {"seed", "logit_bias", "frequency_penalty"})
    lines = [
        f'Invalid JSON payload received. Unknown name "{n}": Cannot find field.' for n in names
    ]
    if lines:
        return gemini_error(400, "\n".join(lines))
    if "presence_penalty" in body:
        return gemini_error(400, f"Penalty is not enabled for models/{body['model']}")


def openrouter(body):
    """The model "strict" is at a provider whose refusals it passes on."""
    if image_urls(body):
        return openrouter_error(404, "No endpoints found that support image input")
    if "tools" in body:
        return openrouter_error(404, "No endpoints found that support tool use.")
    sampling = {name: body[name] for name in body.keys() & {"messages", "top_p"}}
    if body["model"] == "strict" and (refusal := openai(sampling)):
        raw = refusal.body.decode()
        return openrouter_error(400, "Provider returned error", raw=raw, provider_name="OpenAI")


def deepseek(body):
    if image_urls(body):
        text = "Failed to deserialize the JSON body into the target type: messages[0]: "
        return error(400, text + "unknown variant `image_url`, expected `text`", INVALID)
    if body.get("top_p") == 0:
        return error(400, "Invalid top_p value, the valid range of top_p is (0, 1.0]", INVALID)


def mistral(body):
    faults = [("extra_forbidden", name, EXTRA) for name in unknown(body, COMMON | PENALTIES)]
    if body.get("temperature", 0) > 1.5:
        faults.append(
            ("less_than_equal", "temperature", "Input should be less than or equal to 1.5")
        )
    detail = [{"type": t, "loc": ["body", n], "msg": msg, "input": body[n]} for t, n, msg in faults]
    if detail:
        return flat_error(422, {"detail": detail})
    if body.get("temperature") == 0 and body.get("top_p", 1) != 1:
        return flat_error(400, "top_p must be 1 when using greedy sampling.", code="3054")


def groq(body):
    if names := unknown(body, OPENAI):
        return error(400, f"property '{names[0]}' is unsupported")
    if "reasoning_effort" in body and body["model"] == "llama":
        return error(400, "`reasoning_effort` is not supported with this model")
    if body.get("reasoning_effort", "none") not in ("none", "default"):
        return error(400, "`reasoning_effort` must be one of `none` or `default`")


def ollama(body):
    if "reasoning_effort" in body:
        return error(400, f'"{body["model"]}" does not support thinking')
    urls = image_urls(body)
    if any(not url.startswith("data:") for url in urls):
        return error(400, "invalid image input")
    if urls:
        return error(500, "this model is missing data required for image input", type="api_error")


def vllm(body):
    """The model "old" is on a release that forbade unknown members."""
    names = unknown(body, OPENAI - {"stream_options", "max_completion_tokens"})
    if names and body["model"] == "old":
        faults = [{"type": "extra_forbidden", "loc": ("body", n), "msg": EXTRA} for n in names]
        return flat_error(400, repr(faults), "BadRequestError", 400)


def llamacpp(body):
    """Without a projector or --jinja, and with a template that wants the roles in turn."""
    if image_urls(body):
        return llamacpp_error(500, "image input is not supported - hint: provide the mmproj")
    if "tools" in body:
        return llamacpp_error(500, "tools param requires --jinja flag")
    roles = [message["role"] for message in body["messages"]]
    roles = roles[roles[0] == "system" :]
    if roles != ["user", "assistant"] * (len(roles) // 2) + ["user"]:
        return llamacpp_error(500, "Jinja Exception: conversation roles must alternate")


@dataclass
class Vendor:
    """A handler for the mock, below a first segment of the path that is the test's to choose."""

    base: str
    refusal: Callable
    bad_key: Reply | None = None
    key_header: str = "Authorization"
    lines: str = ""
    route: str = "/chat/completions"
    answer: Callable = openai_answer

    def __call__(self, request):
        if request.path[request.path.index("/", 1) :] != self.base + self.route:
            return Reply("404 page not found", 404)
        key = f"Bearer {KEY}" if self.key_header == "Authorization" else KEY
        if self.bad_key and request.headers.get_all(self.key_header) != [key]:
            return self.bad_key
        body = json.loads(request.body)
        if "stream_options" in body and not body.get("stream"):
            return error(400, "'stream_options' is only allowed when 'stream' is enabled.")
        return self.refusal(body) or self.answer(body)


VENDORS = {
    "openai": Vendor("/v1", openai, error(401, "Incorrect API key provided", "invalid_api_key")),
    "azure": Vendor(
        "/openai/v1",
        azure,
        Reply({"error": {"code": "401", "message": "Access denied: invalid key"}}, 401),
        "api-key",
        "key_header api-key;",
    ),
    "anthropic": Vendor(
        "/v1",
        anthropic,
        anthropic_error(401, "invalid x-api-key", "authentication_error"),
        "x-api-key",
        "api anthropic;",
        "/messages",
        claude_answer,
    ),
    "gemini": Vendor("/v1beta/openai", gemini, gemini_error(400, "API key not valid.")),
    "openrouter": Vendor("/api/v1", openrouter, openrouter_error(401, "User not found.")),
    "deepseek": Vendor(
        "", deepseek, error(401, "Authentication Fails", INVALID, "authentication_error")
    ),
    "mistral": Vendor("/v1", mistral, Reply({"detail": "Unauthorized"}, 401)),
    "groq": Vendor("/openai/v1", groq, error(401, "Invalid API Key", "invalid_api_key")),
    "ollama": Vendor("/v1", ollama),
    "vllm": Vendor("/v1", vllm),
    "llamacpp": Vendor("/v1", llamacpp),
}
