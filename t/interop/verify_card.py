"""Prints, for each agent's URL, whether a2a-sdk verifies its card, and a forgery of it."""

import asyncio
import json
import sys

import httpx
import jwt
from a2a.client import A2ACardResolver
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier

KEYS = httpx.Client(trust_env=False)


def public_key(kid, jku):
    return jwt.PyJWKSet.from_dict(KEYS.get(jku).json())[kid]


def verifies(card):
    try:
        create_signature_verifier(public_key, ["ES256", "RS256", "EdDSA"])(card)
    except InvalidSignaturesError:
        return False
    return True


async def main():
    async with httpx.AsyncClient(trust_env=False) as http:
        for url in sys.argv[1:]:
            card = await A2ACardResolver(http, url).get_agent_card()
            genuine = verifies(card)
            card.skills[0].description = "forged"
            print(json.dumps([genuine, verifies(card)]))


asyncio.run(main())
