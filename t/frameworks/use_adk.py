"""Asks agents through Google ADK; test_frameworks.py describes the input and the output."""

import asyncio
import json
import sys

from google.adk.agents import LlmAgent, LoopAgent, SequentialAgent
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool
from google.genai.types import Content, Part


def reply(part):
    return LlmResponse(content=Content(role="model", parts=[part]))


class Caller(BaseLlm):
    """Hands the user's text to its tool, and repeats the result."""

    async def generate_content_async(self, llm_request, stream=False):
        [part] = llm_request.contents[-1].parts
        if part.function_response:
            yield reply(Part(text=part.function_response.response["result"]))
        else:
            yield reply(Part.from_function_call(name="remote", args={"request": part.text}))


class Reader(BaseLlm):
    """Repeats all that it is shown of the agents before it."""

    async def generate_content_async(self, llm_request, stream=False):
        shown = [part.text or "" for content in llm_request.contents for part in content.parts]
        said = [text.split("\n")[2:-1] for text in shown if text.startswith("[remote] said:")]
        yield reply(Part(text="".join(line for lines in said for line in lines)))


def alone(remote):
    return remote


def tool(remote):
    return LlmAgent(name="caller", model=Caller(model="caller"), tools=[AgentTool(remote)])


def sequence(remote):
    reader = LlmAgent(name="reader", model=Reader(model="reader"))
    return SequentialAgent(name="steps", sub_agents=[remote, reader])


def loop(remote):
    """In the second round the remote agent is sent only what the other one said."""
    other = LlmAgent(name="other", model=Reader(model="reader"))
    return LoopAgent(name="rounds", sub_agents=[remote, other], max_iterations=2)


def words(part):
    # ADK presents a question as a call that the user is to answer.
    if part.function_call and part.function_call.name.startswith("mock_"):
        return "".join(part.function_call.args.values())
    return "" if part.thought else part.text or ""


async def ask(way, url, prompts):
    remote = RemoteA2aAgent(name="remote", agent_card=f"{url}/.well-known/agent-card.json")
    root = {"alone": alone, "tool": tool, "sequence": sequence, "loop": loop}[way](remote)
    speaker = {"tool": "caller", "sequence": "reader"}.get(way, "remote")
    runner = InMemoryRunner(root)
    answers = []
    for prompt in prompts:
        events = await runner.run_debug(prompt, quiet=True)
        kept = [e for e in events if e.author == speaker and e.content and not e.partial]
        answers.append("".join(words(part) for event in kept for part in event.content.parts))
    await remote.cleanup()
    return answers


print(json.dumps([asyncio.run(ask(*case)) for case in json.loads(sys.argv[1])]))
