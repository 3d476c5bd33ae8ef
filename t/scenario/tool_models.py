"""Scripted models that call tools, in each of the three APIs, and as strict as the real ones.

    model = Model("anthropic", [calls(Call("add", {"a": 1})), "It is 1."])
    mock.on("/p/", model)      # a2a_provider p { url {mock.url}/p; {model.conf} model m; }

A script is a list of steps, or a function from the request's History to a step.  In a list, the
step is chosen by the number of rounds since the user last spoke, so a repeated request gets the
same answer.  A step is a text, a Say, a Reply (such as `overloaded()`), or again such a function.
"""

import hashlib
import json
import re
import uuid
from collections import deque
from dataclasses import dataclass, field

from harness import Reply, sse
from harness.mock import CUT, Gate

APIS = ("openai", "anthropic", "responses")
PATHS = {"openai": "/chat/completions", "anthropic": "/messages", "responses": "/responses"}
STAND_IN = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="
IMAGES_FOLLOW = "The images in the results above"
NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")

# Pairs of an API and whose it is: those that want their reasoning back, and all.
SIGNING = [
    *(("openai", like) for like in ("gemini", "deepseek", "openrouter", "litellm")),
    ("anthropic", None),
    ("responses", None),
]
KINDS = [*SIGNING, ("openai", None), ("openai", "mistral")]


def label(kind):
    return kind[1] or kind[0]


@dataclass
class Call:
    """Arguments given as a string go out as they are; an id of "" is left out."""

    name: str
    arguments: dict | str = field(default_factory=dict)
    id: str | None = field(default=None, compare=False)

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Say:
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    stop: str | None = None  # "length", "refusal" or, in Anthropic's API, "pause"
    usage: tuple[int, int] = (10, 5)
    wait: Gate | None = None  # before the reply
    midway: object = None  # a Gate or CUT, before the events that end a stream


def calls(*each, **more):
    return Say(calls=list(each), **more)


def overloaded(status=503):
    return Reply({"error": {"type": "overloaded_error", "message": "Overloaded"}}, status)


@dataclass
class Result:
    call: Call
    text: str
    error: bool = False
    images: list[str] = field(default_factory=list)  # URLs


@dataclass
class Turn:
    """A message; an assistant's comes with its calls and their results."""

    role: str
    text: str
    calls: list[Call] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    signed: bool = False  # it came back with this model's own reasoning, intact


@dataclass
class History:
    """A request that was accepted, whatever its API."""

    body: dict
    system: str = ""
    turns: list[Turn] = field(default_factory=list)
    tools: dict[str, dict] = field(default_factory=dict)  # description and parameters, by name
    schema: dict | None = None

    @property
    def question(self):
        return [turn.text for turn in self.turns if turn.role == "user"][-1]

    @property
    def rounds(self):
        """The assistant's turns since the user last spoke."""
        users = [n for n, turn in enumerate(self.turns) if turn.role == "user"]
        return self.turns[max(users, default=-1) + 1 :]

    @property
    def results(self):
        """Those of the last round."""
        return self.rounds[-1].results if self.rounds else []


class Refusal(Exception):
    pass


def need(condition, message):
    if not condition:
        raise Refusal(message)


def only(value, known, where):
    for name in value.keys() - set(known.split()):
        raise Refusal(f"{where}.{name}: Extra inputs are not permitted")


def halves(text):
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


def parsed(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def subschemas(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for value in [*inner, *schema.get("anyOf", []), schema.get("items")]:
        if isinstance(value, dict):
            yield from subschemas(value)


def content_of(content, text_type, image):
    """The text and the images' URLs."""
    if not isinstance(content, list):
        return content or "", []
    texts = [block["text"] for block in content if block["type"] == text_type]
    return "\n".join(texts), [image(block) for block in content if block["type"] != text_type]


def in_words(call, text, images=()):
    error = text.startswith("Error:")
    return Result(call, text.removeprefix("Error:").lstrip() if error else text, error, [*images])


class Model:
    """A handler for a Mock.

    `like` picks whose chat API it is: "openai", "newest" (no tools), "gemini", "deepseek",
    "openrouter", "litellm", "mistral", "groq" (no schema beside tools) or "llama.cpp".  The other
    two APIs reason before each call unless it is "plain".

    "llama.cpp" is as its build 9222 was seen to be: in the chat API a schema allows no call, so the
    model makes an answer up, and in the other two a schema is ignored.
    """

    def __init__(self, api, script=(), like=None):
        self.api, self.script, self.like = api, script, like
        self.conf = f"api {api};"
        self.secret = uuid.uuid4().hex
        self.seen: list[History] = []
        self.refused: list[str] = []
        self._once = deque()

    def once(self, *steps):
        """Answers the next accepted requests, one each, in place of the script."""
        self._once.extend(steps)

    def __call__(self, request):
        if not request.path.endswith(PATHS[self.api]):
            return Reply("404 page not found", 404)
        history = History(request.json)
        try:
            getattr(self, f"_read_{self.api}")(history, history.body)
            for turn in history.turns:
                need(len(turn.results) == len(turn.calls), "tool_calls must each have a result")
        except Refusal as refusal:
            self.refused.append(str(refusal))
            return Reply({"error": {"type": "invalid_request_error", "message": str(refusal)}}, 400)
        self.seen.append(history)

        step = self._once.popleft() if self._once else self.script
        if isinstance(step, list | tuple):
            step = step[len(history.rounds)]
        while callable(step):
            step = step(history)
        if isinstance(step, str):
            step = Say(step)
        if not isinstance(step, Say):
            return step
        if self.like == "llama.cpp" and history.schema and step.calls:
            step = Say(json.dumps(dict.fromkeys(history.schema["properties"], 0)))

        whole, events, ending = getattr(self, f"_write_{self.api}")(history.body, step)
        if not history.body.get("stream"):
            half = [json.dumps(whole)[:20], CUT] if step.midway is CUT else None
            return Reply(whole, chunks=half, hold=step.wait)
        chunks = [*events, *([step.midway] if step.midway else []), *ending]
        return Reply(type="text/event-stream", chunks=chunks, hold=step.wait)

    def _sign(self, *values):
        text = json.dumps([self.secret, *values], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()

    def _id(self, call, prefix):
        return call.id if call.id is not None else prefix + uuid.uuid4().hex[:20]

    def _tool(self, history, tool, schema):
        need(NAME.fullmatch(tool.get("name", "")), "tools: invalid name")
        need(tool["name"] not in history.tools, "tools: names must be unique")
        need(schema.get("type") == "object", "tools: the schema must have the type 'object'")
        need(not schema.keys() & {"oneOf", "anyOf", "allOf"}, "tools: a choice at the top level")
        if self.api != "anthropic":
            need("properties" in schema, "tools: object schema missing properties")
            for inner in subschemas(schema):
                need(inner.get("type") != "array" or "items" in inner, "array schema missing items")
        if tool.get("strict", self.api == "responses"):
            self._strict(schema, "tools")
        history.tools[tool["name"]] = {"description": tool.get("description"), "parameters": schema}

    def _strict(self, schema, where):
        for inner in subschemas(schema):
            banned = {"oneOf", "not", "minLength", "maxLength"}
            banned |= {"minimum", "maximum"} if self.api == "anthropic" else set()
            need(not inner.keys() & banned, f"{where}: a keyword is not supported")
            if inner.get("type") == "object":
                need(inner.get("additionalProperties") is False, f"{where}: additionalProperties")
                missing = inner["properties"].keys() - set(inner.get("required", []))
                need(self.api == "anthropic" or not missing, f"{where}: 'required' lacks a key")

    def _format(self, history, format, where):
        if self.like == "llama.cpp" and self.api != "openai":
            return
        history.schema = format["schema"]
        need(history.schema.get("type") == "object", f"{where}: the schema must be an object's")
        need(self.api == "anthropic" or NAME.fullmatch(format.get("name", "")), f"{where}: name")
        if format.get("strict", self.api == "anthropic"):
            self._strict(history.schema, where)

    @staticmethod
    def _answered(history, id):
        turn = history.turns[-1] if history.turns else Turn("user", "")
        done = [result.call.id for result in turn.results]
        waiting = [call for call in turn.calls if call.id == id and id not in done]
        need(waiting, f"no preceding tool call has the call_id {id!r}")
        return waiting[0]

    # OpenAI's chat completions

    def _read_openai(self, history, body):
        if body.get("tools") and self.like == "newest":
            raise Refusal(
                "Function tools with reasoning_effort are not supported for m in "
                "/v1/chat/completions. To use function tools, use /v1/responses or set "
                "reasoning_effort to 'none'."
            )
        need(body.get("tools") != [], "Invalid 'tools': empty array.")
        for tool in body.get("tools", []):
            need(tool["type"] == "function", "tools: unknown type")
            schema = tool["function"].get("parameters", {"type": "object", "properties": {}})
            self._tool(history, tool["function"], schema)
        if format := body.get("response_format", {}).get("json_schema"):
            alone = self.like != "groq" or not history.tools
            need(alone, "json mode cannot be combined with tool/function calling")
            self._format(history, format, "response_format")

        for n, message in enumerate(body["messages"]):
            role, content = message["role"], message.get("content")
            text, images = content_of(content, "text", lambda block: block["image_url"]["url"])
            if role == "system":
                need(n == 0, "the system message must be the first")
                history.system = text
            elif role == "tool":
                only(message, "role content tool_call_id name", "messages")
                need(not images, "image URLs are only allowed for messages with role 'user'")
                call = self._answered(history, message.get("tool_call_id"))
                history.turns[-1].results.append(in_words(call, text))
            elif role == "assistant":
                history.turns.append(self._read_openai_turn(message, text))
            elif text.startswith(IMAGES_FOLLOW):
                need(self.like != "mistral", "Unexpected role 'user' after role 'tool'")
                for result in history.turns[-1].results:
                    result.images = [images.pop(0) for _ in range(result.text.count("[image]"))]
                    result.text = result.text.replace("[image]", "").strip()
            else:
                history.turns.append(Turn(role, text, images=images))

    def _read_openai_turn(self, message, text):
        extra = {"deepseek": "reasoning_content", "openrouter": "reasoning reasoning_details"}
        only(message, "role content name tool_calls " + extra.get(self.like, ""), "messages")
        need(message.get("tool_calls") != [], "Invalid 'tool_calls': empty array.")
        turn = Turn("assistant", text)
        ids = {"mistral": "[a-zA-Z0-9]{9}", "litellm": ".+"}.get(self.like, ".{1,40}")
        for call in message.get("tool_calls", []):
            known = "id type function" + " extra_content" * (self.like == "gemini")
            only(call, known, "messages.tool_calls")
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            need(re.fullmatch(ids, call.get("id") or ""), "Invalid 'tool_calls.id'")
            need(call["id"] not in [c.id for c in turn.calls], "Duplicate id in tool_calls")
            need(NAME.fullmatch(name), "Invalid 'tool_calls.function.name'")
            need(isinstance(arguments, str), "Invalid type for 'tool_calls.function.arguments'")
            turn.calls.append(Call(name, parsed(arguments), call["id"]))
        if not turn.calls:
            return turn

        first = message["tool_calls"][0]
        signature = self._sign(first["function"])
        if self.like == "gemini":
            got = first.get("extra_content", {}).get("google", {}).get("thought_signature")
            need(got, "Function call is missing a thought_signature in functionCall parts.")
            need(got in (signature, STAND_IN), "Corrupted thought signature.")
            turn.signed = got == signature
        elif self.like == "deepseek":
            got = message.get("reasoning_content")
            need(
                got, "The `reasoning_content` in the thinking mode must be passed back to the API."
            )
            turn.signed = got == signature
        elif self.like == "openrouter":
            turn.signed = "reasoning_details" in message
            intact = not turn.signed or message["reasoning_details"] == self._details(signature)
            need(intact, "Invalid `signature` in `thinking` block")
        elif self.like == "litellm":
            turn.signed = first["id"][20:] == (signature * 15)[:917]
        return turn

    @staticmethod
    def _details(signature):
        return [
            {"type": "reasoning.text", "index": 0, "text": "Let me see.", "signature": signature},
            {"type": "reasoning.encrypted", "index": 0, "data": signature},
        ]

    def _write_openai(self, body, say):
        made = []
        for call in say.calls:
            function = {"name": call.name, "arguments": call.text}
            id = self._id(call, "call_")
            if self.like == "mistral":
                id = id[-9:]
            elif self.like == "litellm":
                id = id[-20:] + (self._sign(function) * 15)[:917]
            made.append({"type": "function", "function": function} | ({"id": id} if id else {}))

        message, deltas = {"role": "assistant", "content": say.text or None}, []
        signature = self._sign(made[0]["function"]) if made else None
        if made and self.like == "gemini":
            made[0]["extra_content"] = {"google": {"thought_signature": signature}}
        elif made and self.like == "deepseek":
            message["reasoning_content"] = signature
            deltas += [{"reasoning_content": piece} for piece in halves(signature)]
        elif made and self.like == "openrouter":
            text, encrypted = message["reasoning_details"] = self._details(signature)
            pieces = [text | {"text": piece, "signature": None} for piece in halves(text["text"])]
            deltas += [
                {"reasoning_details": [d]} for d in (*pieces, text | {"text": ""}, encrypted)
            ]

        key = "refusal" if say.stop == "refusal" else "content"
        message |= {"content": None, key: say.text or None} | ({"tool_calls": made} if made else {})
        deltas += [{key: piece} for piece in halves(say.text)]
        for index, call in enumerate(made):
            if self.like == "gemini":
                deltas.append({"tool_calls": [call]})
                continue
            start = call | {"index": index, "function": call["function"] | {"arguments": ""}}
            again = {"index": index} | ({"id": call["id"]} if self.like == "litellm" else {})
            pieces = halves(call["function"]["arguments"])
            deltas.append({"tool_calls": [start]})
            deltas += [{"tool_calls": [again | {"function": {"arguments": p}}]} for p in pieces]

        finish = "tool_calls" if made and self.like != "gemini" else "stop"
        finish = "length" if say.stop == "length" else finish
        usage = {"prompt_tokens": say.usage[0], "completion_tokens": say.usage[1]}

        def reply(finish=None, **choice):
            return {"model": "m", "choices": [{"index": 0, "finish_reason": finish} | choice]}

        counted = [{"choices": [], "usage": usage}] if "stream_options" in body else []
        return (
            reply(finish, message=message) | {"usage": usage},
            [sse(reply(delta=delta)) for delta in [{"role": "assistant"}, *deltas]],
            [sse(event) for event in (reply(finish, delta={}), *counted, "[DONE]")],
        )

    # Anthropic's messages

    def _thinking(self, body, before, blocks):
        """Signed over the prompt, the tools, the earlier messages and the calls."""
        uses = [block for block in blocks if block["type"] == "tool_use"]
        signature = self._sign(body.get("system"), body.get("tools"), before, uses)
        return [
            {"type": "thinking", "thinking": "Let me see.", "signature": signature},
            {"type": "redacted_thinking", "data": signature[::-1]},
        ]

    def _read_anthropic(self, history, body):
        known = "model messages system stream max_tokens stop_sequences tools tool_choice"
        only(body, known + " output_config temperature top_p top_k", "body")
        need("max_tokens" in body, "max_tokens: Field required")
        history.system = body.get("system", "")
        for tool in body.get("tools", []):
            only(tool, "name description input_schema strict", "tools")
            self._tool(history, tool, tool["input_schema"])
        if "output_config" in body:
            self._format(history, body["output_config"]["format"], "output_config.format")

        def image(block):
            source = block["source"]
            return source.get("url") or f"data:{source['media_type']};base64,{source['data']}"

        ids = set()
        for n, message in enumerate(body["messages"]):
            only(message, "role content", "messages")
            need(message["role"] in ("user", "assistant"), "messages: unexpected role")
            blocks = message["content"]
            need(blocks, "messages: content must not be empty")
            blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
            kinds = [block["type"] for block in blocks]
            for block in blocks:
                need(block.get("text", "x").strip(), "text blocks must not be blank")
            said = [block for block in blocks if block["type"] in ("text", "image")]
            text, images = content_of(said, "text", image)

            if message["role"] == "user":
                count = kinds.count("tool_result")
                waiting = history.turns[-1] if history.turns else Turn("user", "")
                whole = count == len(waiting.calls) - len(waiting.results)
                need(whole, "`tool_use` ids need `tool_result` blocks immediately after")
                need(kinds[:count] == ["tool_result"] * count, "`tool_result` blocks come first")
                for block in blocks[:count]:
                    call = self._answered(history, block["tool_use_id"])
                    words, shown = content_of(block.get("content"), "text", image)
                    need(words or shown or not block.get("is_error"), "an error needs content")
                    waiting.results.append(Result(call, words, block.get("is_error", False), shown))
                if said:
                    history.turns.append(Turn("user", text, images=images))
                continue

            turn = Turn("assistant", text)
            for block in (block for block in blocks if block["type"] == "tool_use"):
                only(block, "type id name input", "tool_use")
                need(re.fullmatch("[a-zA-Z0-9_-]{1,64}", block["id"]), "tool_use.id: bad pattern")
                need(block["id"] not in ids, "`tool_use` ids must be unique")
                need(0 < len(block["name"]) <= 200, "tool_use.name: bad length")
                need(isinstance(block["input"], dict), "tool_use.input: must be a dictionary")
                ids.add(block["id"])
                turn.calls.append(Call(block["name"], block["input"], block["id"]))
            turn.signed = any("thinking" in kind for kind in kinds)
            if turn.signed:
                expected = self._thinking(body, body["messages"][:n], blocks)
                need(blocks[:2] == expected, "Invalid `signature` in `thinking` block")
            elif self.like != "plain":
                own = any(call.id.startswith("toolu_" + self.secret[:4]) for call in turn.calls)
                need(not own, "Expected `thinking` or `redacted_thinking`, but found `tool_use`")
            history.turns.append(turn)

    def _write_anthropic(self, body, say):
        blocks = [{"type": "text", "text": say.text}] if say.text else []
        for call in say.calls:
            input = parsed(call.text)
            use = {"type": "tool_use", "id": self._id(call, "toolu_" + self.secret[:4])}
            blocks.append(use | {"name": call.name, "input": input if type(input) is dict else {}})
        if (say.calls or say.stop == "pause") and self.like != "plain":
            blocks[:0] = self._thinking(body, body["messages"], blocks)

        stop = {"length": "max_tokens", "pause": "pause_turn", "refusal": "refusal"}.get(say.stop)
        end = {"stop_reason": stop or ("tool_use" if say.calls else "end_turn")}
        usage = {"input_tokens": say.usage[0], "output_tokens": say.usage[1]}
        message = {"type": "message", "role": "assistant", "model": "m", "usage": usage}

        events = [{"type": "message_start", "message": message | {"content": []}}]
        arguments = iter(call.text for call in say.calls)
        for index, block in enumerate(blocks):
            texts = [key for key in ("text", "thinking", "signature") if key in block]
            start = block | dict.fromkeys(texts, "") | ({"input": {}} if "input" in block else {})
            deltas = [
                {"type": f"{key}_delta", key: piece}
                for key in texts
                for piece in ([block[key]] if key == "signature" else halves(block[key]))
            ]
            if "input" in block:
                text = next(arguments)
                pieces = ["", *halves(text if text != "{}" else "")]
                deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            events += [
                {"type": "content_block_start", "index": index, "content_block": start},
                *({"type": "content_block_delta", "index": index, "delta": d} for d in deltas),
                {"type": "content_block_stop", "index": index},
            ]
        ending = [{"type": "message_delta", "delta": end, "usage": usage}, {"type": "message_stop"}]
        framed = ([sse(event, event["type"]) for event in part] for part in (events, ending))
        return message | end | {"content": blocks}, *framed

    # OpenAI's responses

    def _read_responses(self, history, body):
        known = "model input instructions stream store include max_output_tokens tools tool_choice"
        only(body, known + " parallel_tool_calls text reasoning temperature top_p", "body")
        need(body.get("store") is False, "this mock keeps nothing, so store must be false")
        need(body.get("max_output_tokens", 16) >= 16, "max_output_tokens is below the minimum")
        history.system = body.get("instructions", "")
        for tool in body.get("tools", []):
            only(tool, "type name description parameters strict", "tools")
            self._tool(history, tool, tool["parameters"])
        if "schema" in (format := body.get("text", {}).get("format", {})):
            self._format(history, format, "text.format")

        def assistant():
            if not history.turns or history.turns[-1].role == "user" or history.turns[-1].results:
                history.turns.append(Turn("assistant", ""))
            return history.turns[-1]

        def image(block):
            need(block["type"] == "input_image", f"Invalid value: '{block['type']}'")
            return block["image_url"]

        for n, item in enumerate(body["input"]):
            kind = item.get("type", "message")
            if kind == "reasoning":
                need(item.get("encrypted_content"), f"Item with id '{item['id']}' not found.")
                intact = item["encrypted_content"] == self._sign(item["id"]) and "summary" in item
                need(intact, "The encrypted_content could not be verified.")
                followed = body["input"][n + 1 :] and "id" in body["input"][n + 1]
                need(followed, "A 'reasoning' item was provided without its following item.")
                assistant().signed = True
            elif kind == "function_call":
                only(item, "type id call_id name arguments status", "input")
                turn = assistant()
                need(0 < len(item["call_id"]) <= 64, "Invalid 'input.call_id': bad length")
                need(item["call_id"] not in [c.id for c in turn.calls], "Duplicate call_id")
                need(NAME.fullmatch(item["name"]), "Invalid 'input.name': bad pattern")
                reasoned = "id" not in item or turn.signed or self.like == "plain"
                need(reasoned, "A 'function_call' was provided without its 'reasoning' item.")
                turn.calls.append(Call(item["name"], parsed(item["arguments"]), item["call_id"]))
            elif kind == "function_call_output":
                call = self._answered(history, item["call_id"])
                result = in_words(call, *content_of(item["output"], "input_text", image))
                history.turns[-1].results.append(result)
            elif item["role"] == "assistant":
                assistant().text += content_of(item["content"], "output_text", image)[0]
            else:
                text, images = content_of(item["content"], "input_text", image)
                history.turns.append(Turn(item["role"], text, images=images))

    def _write_responses(self, body, say):
        items, events = [], [{"type": "response.created", "response": {"status": "in_progress"}}]

        def add(item, start, kind, text):
            at = {"output_index": len(items)}
            items.append(item)
            events.append({"type": "response.output_item.added", "item": item | start} | at)
            events.extend({"type": f"response.{kind}.delta", "delta": p} | at for p in halves(text))
            events.append({"type": "response.output_item.done", "item": item} | at)

        if say.calls and self.like != "plain":
            id = "rs_" + uuid.uuid4().hex
            wanted = "reasoning.encrypted_content" in body.get("include", [])
            item = {"type": "reasoning", "id": id, "summary": []}
            item |= {"encrypted_content": self._sign(id)} if wanted else {}
            add(item, {"encrypted_content": "partial"}, "reasoning_summary_text", "")
        if say.text:
            part = {"type": "output_text", "text": say.text, "annotations": []}
            part = {"type": "refusal", "refusal": say.text} if say.stop == "refusal" else part
            item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
            add(item | {"content": [part]}, {"content": []}, part["type"], say.text)
        for call in say.calls:
            item = {"type": "function_call", "id": "fc_" + uuid.uuid4().hex, "status": "completed"}
            item |= {"call_id": self._id(call, "call_"), "name": call.name, "arguments": call.text}
            add(item, {"arguments": ""}, "function_call_arguments", call.text)

        cut = say.stop == "length"
        response = {
            "object": "response",
            "model": "m",
            "status": "incomplete" if cut else "completed",
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": items,
            "usage": {"input_tokens": say.usage[0], "output_tokens": say.usage[1]},
        }
        ending = [{"type": f"response.{response['status']}", "response": response}]
        framed = ([sse(event, event["type"]) for event in part] for part in (events, ending))
        return response, *framed
