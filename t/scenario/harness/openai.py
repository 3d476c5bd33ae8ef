"""Replies in the shape of OpenAI's chat completions, for the mock."""

from .mock import CUT, Gate, Reply
from .util import to_bytes

MODEL = "mock-model"
USAGE = (10, 5)


def sse(data, event=None, id=None):
    """One frame of an event stream; data is text or a value to send as JSON."""
    fields = {"id": id, "event": event, "data": to_bytes(data).decode()}
    lines = [f"{name}: {value}\n" for name, value in fields.items() if value is not None]
    return "".join([*lines, "\n"]).encode()


def _completion(kind, model, choices, usage=None):
    body = {"id": "chatcmpl-1", "object": kind, "created": 1, "model": model, "choices": choices}
    if isinstance(usage, tuple):
        names = ("prompt_tokens", "completion_tokens", "total_tokens")
        usage = dict(zip(names, (*usage, sum(usage)), strict=True))
    return body | {"usage": usage} if usage else body


def chat_chunk(text=None, model=MODEL, finish=None):
    delta = {} if text is None else {"content": text}
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return sse(_completion("chat.completion.chunk", model, [choice]))


def chat_json(text, model=MODEL, usage=USAGE, extra=None, **options):
    """usage is (prompt tokens, completion tokens), a whole object, or None."""
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return Reply(_completion("chat.completion", model, [choice], usage) | (extra or {}), **options)


def chat_sse(*pieces, model=MODEL, usage=USAGE, **options):
    """Each text is a token; bytes, gates and CUT go out as they are."""
    chunks = [chat_chunk(piece, model) if isinstance(piece, str) else piece for piece in pieces]
    chunks.append(chat_chunk(model=model, finish="stop"))
    if usage:
        chunks.append(sse(_completion("chat.completion.chunk", model, [], usage)))
    return Reply(type="text/event-stream", chunks=[*chunks, sse("[DONE]")], **options)


def chat(*pieces, **options):
    """Streams the pieces if the request asks for a stream, else joins them."""

    def handler(request):
        settings = {"model": request.json.get("model", MODEL)} | options
        if request.json.get("stream"):
            return chat_sse(*pieces, **settings)
        reply = chat_json("".join(piece for piece in pieces if isinstance(piece, str)), **settings)
        if stops := [piece for piece in pieces if piece is CUT or isinstance(piece, Gate)]:
            reply.chunks = [reply.body[:1], *stops, reply.body[1:]]
        return reply

    return handler


def echo(request):
    """Answers a chat with "echo: " and its last message; anything else gets 404."""
    if not request.path.endswith("/chat/completions"):
        return chat_error(404, "no such path")
    return chat("echo: ", str(request.json["messages"][-1]["content"]))


def chat_error(status, message="mock failure", type="server_error", code=None, **options):
    return Reply({"error": {"message": message, "type": type, "code": code}}, status, **options)
