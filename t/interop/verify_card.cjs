// Prints, for each agent's URL, whether @a2a-js/sdk verifies its card (as its
// resolver gives it, and as plain JSON), and a forgery of it.

const load = require("./load_sdk.cjs");

// The SDK reports each signature that does not match.
console.debug = () => {};

async function findKey(kid, jku) {
  const { keys } = await (await fetch(jku)).json();
  return keys.find((key) => key.kid === kid);
}

async function verifies(card) {
  const { verifyAgentCardSignature } = await load("a2a-js-1");
  return verifyAgentCardSignature(findKey)(card).then(
    () => true,
    () => false,
  );
}

async function main() {
  const { DefaultAgentCardResolver } = await load("a2a-js-1/client");

  for (const url of process.argv.slice(2)) {
    const card = await new DefaultAgentCardResolver().resolve(`${url}/`);
    const plain = await (await fetch(`${url}/.well-known/agent-card.json`)).json();
    const genuine = (await verifies(card)) && (await verifies(plain));
    card.skills[0].description = "forged";
    console.log(JSON.stringify([genuine, await verifies(card)]));
  }
}

main();
