"""Asks agents through Strands; test_frameworks.py describes the input and the output."""

import json
import sys

from strands.agent.a2a_agent import A2AAgent


def ask(way, url, prompts):
    results = map(A2AAgent(f"{url}/"), prompts)
    if way == "printed":
        return [str(result).removesuffix("\n") for result in results]
    return ["".join(block["text"] for block in result.message["content"]) for result in results]


print(json.dumps([ask(*case) for case in json.loads(sys.argv[1])]))
