"""A mock OmniRoute: 3.7 as release 3.7.9 was seen to behave, and 3.8 as its source reads.

Its providers answer "Hel", "lo", and count 1,000 tokens in and 500 out.
"""

import json
import re
from collections import Counter, defaultdict

from harness import Reply, sse

# Providers that the operator added get generated ids; callers know them by a prefix.
ACME = "openai-compatible-chat-11111111-2222-4333-8444-555555555555"
FLAKY = "openai-compatible-chat-66666666-7777-4888-8999-000000000000"
PREFIXES = {"acme": ACME, "flaky": FLAKY, "cc": "claude", "claude": "claude", "groq": "groq"}

MODELS = {"acme": ["m1", "m2"], "flaky": ["m1"], "cc": ["sonnet"], "groq": ["llama"]}
COMBOS = {"auto": ["acme/m1"], "safe": ["flaky/m1", "acme/m1"]}
PRICES = {
    ACME: {"m1": {"input": 10, "output": 30}},
    FLAKY: {"m1": {"input": 1, "output": 1}},
    "cc": {"sonnet": {"input": 3, "output": 15}},
    "groq": {"llama": {"input": 0, "output": 0}},
}
ACCOUNTS = [
    (ACME, "acme main", "apikey"),
    (FLAKY, "flaky main", "apikey"),
    ("claude", "ann@example.com", "oauth"),
    ("groq", "work", "apikey"),
    ("groq", "home", "apikey"),
]

# Each key, and whether it has the scope "manage", which only 3.8 knows.
KEYS = {"app-secret": False, "bob-secret": False, "ops-secret": True, "gateway-secret": True}
SESSION = "auth_token=signed"

# What it adds to every count of input tokens in a body.
PADDING = 2000

# Its own count for a stream whose provider's count it did not get, which is the usual case.
ESTIMATE = (PADDING + 67, 2)


def refusal(status, message, code):
    return Reply({"error": {"code": code, "message": message}}, status)


def chunk(model, delta, finish=None, **more):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return sse({"object": "chat.completion.chunk", "model": model, "choices": [choice], **more})


def usage(tokens_in, tokens_out):
    total = tokens_in + tokens_out
    return {"prompt_tokens": tokens_in, "completion_tokens": tokens_out, "total_tokens": total}


def cost(provider, model, tokens):
    price = (PRICES.get(provider) or PRICES["cc"]).get(model, {"input": 0, "output": 0})
    return (price["input"] * tokens[0] + price["output"] * tokens[1]) / 1e6


def figures(provider, model, tokens, hit=False):
    return {
        "x-omniroute-cache-hit": json.dumps(hit),
        "x-omniroute-response-cost": f"{cost(provider, model, tokens):.10f}",
        "x-omniroute-tokens-in": tokens[0],
        "x-omniroute-tokens-out": tokens[1],
        "x-omniroute-model": model,
        "x-omniroute-provider": provider,
    }


class OmniRoute:
    def __init__(self, lab, version="3.7"):
        self.new = version == "3.8"
        self.require_login = True
        self.sse_comments = not self.new

        # How a provider's stream ends: "whole", "early" (in good order) or "cut".
        self.ending = "whole"
        self.slow = False
        self.token_status = "valid"
        self.waiting = set()  # providers whose accounts wait out a 429

        self.prompts = []  # as the providers got them
        self.breakers = {}
        self.books = defaultdict(Counter)
        self._memory = defaultdict(list)
        self._cache = set()

        self.mock = lab.mock(self._serve)
        self.url = self.mock.url

    def _serve(self, request):
        key = request.headers.get("Authorization", "").removeprefix("Bearer ")

        if request.path.startswith("/v1/") and key and key not in KEYS:
            return refusal(401, "Invalid API key", "AUTH_002")
        if request.path == "/v1/chat/completions":
            return self._chat(request, key)
        if request.path == "/v1/models":
            return Reply({"object": "list", "data": list(self._models())})

        manages = SESSION in request.headers.get("Cookie", "") or (self.new and KEYS.get(key))

        if request.path == "/api/monitoring/health":
            brief = {"status": "healthy", "setupComplete": True}
            return Reply(brief | self._health() if manages or not self.new else brief)
        if self.require_login and not manages:
            if key:
                return refusal(403, "Invalid management token", "AUTH_001")
            return refusal(401, "Authentication required", "AUTH_001")

        pages = self._pages()
        return Reply(pages[request.path]) if request.path in pages else Reply("Not found", 404)

    def _chat(self, request, key):
        body = request.json
        messages = self._remember(request, key, body["messages"])

        for target in COMBOS.get(body["model"], [body["model"]]):
            prefix, _, model = target.partition("/")
            provider = PREFIXES.get(prefix, prefix)

            # A breaker is made for any name, and a combo's has the prefix for its name.
            breaker = self.breakers.setdefault(
                prefix if body["model"] in COMBOS else provider, {"state": "CLOSED", "failures": 0}
            )
            if prefix not in PREFIXES:
                return refusal(400, f"No credentials for provider: {prefix}", "bad_request")
            if provider != FLAKY:
                return self._answer(body, messages, provider, model)

            breaker["failures"] += 1
            self._book(provider, model, (0, 0))

        error = {"message": f"[{FLAKY}/{model}] [500]: boom (reset after 3s)"}
        return Reply({"error": error}, 500, {"Retry-After": "3"})

    def _remember(self, request, key, messages):
        if not key or (self.new and request.headers["x-omniroute-no-memory"] == "true"):
            return messages
        known = list(self._memory[key])
        self._memory[key] += re.findall(r"I prefer (\w+)", str(messages[-1]["content"]))
        context = {"role": "system", "content": "Memory context: " + "\n".join(known)}
        return [context, *messages] if known else messages

    def _answer(self, body, messages, provider, model):
        signature = json.dumps([model, messages]) if body.get("temperature") == 0 else None

        # A hit is JSON even for a stream, has a cost from the padded count, and is not booked.
        if signature in self._cache:
            return self._whole(model, figures(provider, model, (1000 + PADDING, 500), hit=True))
        if signature:
            self._cache.add(signature)

        self.prompts.append(messages)

        if body["stream"]:
            return self._stream(provider, model)

        self._book(provider, model, (1000, 500))
        return self._whole(model, figures(provider, model, (1000, 500)))

    def _whole(self, model, headers):
        choice = {"message": {"role": "assistant", "content": "Hello"}, "finish_reason": "stop"}
        body = {"model": model, "choices": [choice], "usage": usage(1000 + PADDING, 500)}
        return Reply(body, headers=headers)

    def _stream(self, provider, model):
        # From Anthropic's API it takes the output's count, and loses the input's.
        tokens, told = ESTIMATE, usage(*ESTIMATE) | {"estimated": True}
        if provider == "claude":
            tokens, told = (0, 500), usage(PADDING, 500)

        headers = figures(provider, model, (0, 0))
        chunks = [chunk(model, {"content": "Hel"})]

        if self.slow and self.new:
            headers = {}
            chunks.insert(0, chunk("keepalive", {}, id="chatcmpl-keepalive", created=0))

        if self.ending == "whole":
            chunks += [chunk(model, {"content": "lo"}), chunk(model, {}, "stop", usage=told)]

        if self.ending == "cut":
            error = {"message": "terminated", "type": "upstream_error", "code": 500}
            chunks.append(chunk(model, {}, "error", error=error))
            tokens = (0, 0)
        elif self.sse_comments:
            chunks += [f": {k}={v}\n" for k, v in figures(provider, model, tokens).items()]

        self._book(provider, model, tokens)
        return Reply(type="text/event-stream", headers=headers, chunks=[*chunks, sse("[DONE]")])

    def _book(self, provider, model, tokens):
        self.books[provider, model].update(
            requests=1, totalTokens=sum(tokens), cost=cost(provider, model, tokens)
        )

    def _models(self):
        for name in COMBOS:
            yield {"id": name, "owned_by": "combo", "root": name, "parent": None}
        for prefix, models in MODELS.items():
            for model in models:
                owner = PREFIXES[prefix]
                item = {"id": f"{prefix}/{model}", "owned_by": owner, "root": model, "parent": None}
                if self.new and (price := (PRICES.get(owner) or PRICES[prefix]).get(model)):
                    item["pricing"] = price
                yield item
                if prefix == "cc":
                    yield item | {"id": f"{owner}/{model}", "parent": item["id"]}

    def _health(self):
        count = len({provider for provider, *_ in ACCOUNTS})
        rest = {"lastFailure": None, "retryAfterMs": 0}
        health = {
            "providerHealth": {name: rest | breaker for name, breaker in self.breakers.items()},
            "providerSummary": {"configuredCount": count, "activeCount": count},
            "rateLimitStatus": {f"{p}:{n}": {"queued": 0, "running": 0} for p, n, _ in ACCOUNTS},
            "lockouts": [],
        }
        if self.new:
            wait = {"coolingDown": 1, "total": 1, "soonestRetryAfterMs": 2500}
            health["connectionHealth"] = dict.fromkeys(self.waiting, wait)
        return health

    def _analytics(self):
        total, providers = Counter(requests=0, totalTokens=0, cost=0), defaultdict(Counter)
        for (provider, _), row in self.books.items():
            total.update(row)
            providers[provider].update(row)
        return {
            "summary": {
                "totalRequests": total["requests"],
                "totalTokens": total["totalTokens"],
                "totalCost": total["cost"],
                "fallbackRatePct": 0,
            },
            "byProvider": [{"provider": provider, **row} for provider, row in providers.items()],
            "byModel": [{"provider": p, "model": m, **row} for (p, m), row in self.books.items()],
        }

    def _pages(self):
        quotas = [
            {
                "name": name,
                "provider": provider,
                "quotaUsed": 100 if provider in self.waiting else 0,
                "quotaTotal": 100 if provider in self.waiting else None,
                "tokenStatus": self.token_status if auth == "oauth" else "valid",
            }
            for provider, name, auth in ACCOUNTS
        ]
        accounts = [
            {"provider": provider, "name": name, "authType": auth, "isActive": True}
            for provider, name, auth in ACCOUNTS
        ]
        pages = {
            "/api/settings": {"requireLogin": self.require_login},
            "/api/combos": {"combos": [{"name": name} for name in COMBOS]},
            "/api/pricing": PRICES,
            "/api/providers": {"connections": accounts},
            "/api/telemetry/summary": {"count": len(self.prompts)},
            "/api/usage/analytics": self._analytics(),
            "/api/usage/quota": {"providers": quotas},
        }
        if self.new:
            pages["/api/free-models"] = {
                "models": [
                    {"provider": "claude", "modelId": "sonnet", "freeType": "recurring-daily"},
                    {"provider": "flaky", "modelId": "m1", "freeType": "discontinued"},
                ]
            }
        return pages
