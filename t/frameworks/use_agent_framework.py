"""Asks agents through Agent Framework; test_frameworks.py describes the input and the output."""

import asyncio
import json
import sys

import httpx
from a2a.client import A2ACardResolver
from agent_framework_a2a import A2AAgent


async def ask(way, url, prompts):
    async with httpx.AsyncClient() as http:
        card = await A2ACardResolver(http, url).get_agent_card()

    answers = []
    async with A2AAgent(agent_card=card) as remote:
        session = remote.create_session()
        for prompt in prompts:
            if way == "streamed":
                updates = remote.run(prompt, session=session, stream=True)
                answers.append("".join([update.text async for update in updates]))
            else:
                answers.append((await remote.run(prompt, session=session)).text)
    return answers


print(json.dumps([asyncio.run(ask(*case)) for case in json.loads(sys.argv[1])]))
