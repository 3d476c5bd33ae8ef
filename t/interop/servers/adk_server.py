"""Serves ADK agents through to_a2a(), with the script as their model; ../agents.py drives it."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import urlsplit

import httpx
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.adk.tools import LongRunningFunctionTool
from serve import serve

http = httpx.AsyncClient(
    trust_env=False, timeout=None, limits=httpx.Limits(max_keepalive_connections=0)
)


class Model(BaseLlm):
    script: str

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncIterator[LlmResponse]:
        contents = [c.model_dump(mode="json", exclude_none=True) for c in llm_request.contents]
        reply = await http.post(self.script, json=contents)
        yield LlmResponse.model_validate_json(reply.raise_for_status().content)


def price(sku: str) -> dict[str, Any]:
    """Looks up the price of an article."""
    return {"sku": sku, "price": 2.5}


def approve(amount: int) -> None:
    """Asks the user to approve an amount."""


def build(url: str, script: str) -> Any:
    agent = LlmAgent(
        name="shop",
        description="Sells bolts.",
        model=Model(model="scripted", script=script),
        tools=[price, LongRunningFunctionTool(approve)],
    )
    return to_a2a(agent, port=urlsplit(url).port)


asyncio.run(serve(build))
