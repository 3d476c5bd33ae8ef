// Usage: provider.cjs PORT
// oidc-provider on loopback.  Each line of input gives it new keys, and it answers "ready".
// A client's id is the algorithm of its access tokens.

const { generateKeyPairSync, randomUUID } = require("node:crypto");
const http = require("node:http");
const readline = require("node:readline");
const { pathToFileURL } = require("node:url");

const port = Number(process.argv[2]);
const rsa = generateKeyPairSync("rsa", { modulusLength: 2048 });

/** @returns {object[]} */
function keys() {
  const pairs = [
    rsa,
    generateKeyPairSync("ec", { namedCurve: "P-256" }),
    generateKeyPairSync("ed25519"),
  ];
  return pairs.map((pair) => ({ ...pair.privateKey.export({ format: "jwk" }), kid: randomUUID() }));
}

/** @returns {object} */
function settings() {
  return {
    jwks: { keys: keys() },
    cookies: { keys: ["tests"] },
    pkce: { required: () => false },
    clients: ["RS256", "PS256", "ES256", "EdDSA"].map((id) => ({
      client_id: id,
      client_secret: "secret",
      grant_types: ["client_credentials", "authorization_code"],
      redirect_uris: [`http://127.0.0.1:${port}/signed-in`],
    })),
    features: {
      clientCredentials: { enabled: true },
      resourceIndicators: {
        useGrantedResource: () => true,
        /** @type {(context: unknown, resource: string, client: {clientId: string}) => object} */
        getResourceServerInfo: (_, resource, client) => ({
          audience: resource.replace(/^urn:/, ""),
          scope: "agents.use agents.audit",
          accessTokenFormat: "jwt",
          jwt: { sign: { alg: client.clientId } },
        }),
      },
    },
  };
}

async function main() {
  const { default: Provider } = await import(pathToFileURL(require.resolve("oidc-provider")).href);
  const server = http.createServer();
  const lines = readline.createInterface({ input: process.stdin });

  // Its notices would go to standard output.
  console.info = console.error;

  lines.on("line", () => {
    server.removeAllListeners("request");
    server.on("request", new Provider(`http://127.0.0.1:${port}`, settings()).callback());

    if (server.listening) console.log("ready");
    else server.listen(port, "127.0.0.1", () => console.log("ready"));
  });
  lines.on("close", () => process.exit());
}

main();
