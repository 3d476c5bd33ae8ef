// Usage: mcp_client.cjs URL ISSUER
// The official MCP clients of both generations, with no token: each signs in and calls a tool.

const [url, expectedIssuer] = process.argv.slice(2);

const generations = [
  {
    ...require("@modelcontextprotocol/sdk/client/index.js"),
    ...require("@modelcontextprotocol/sdk/client/streamableHttp.js"),
    ...require("@modelcontextprotocol/sdk/client/auth-extensions.js"),
  },
  require("@modelcontextprotocol/client"),
];

/** @param {Record<string, any>} sdk */
async function call(sdk) {
  const authProvider = new sdk.ClientCredentialsProvider({
    clientId: "ES256",
    clientSecret: "secret",
    scope: "agents.use",
    expectedIssuer,
  });
  const client = new sdk.Client({ name: "tests", version: "1" });

  await client.connect(new sdk.StreamableHTTPClientTransport(new URL(url), { authProvider }));
  const result = await client.callTool({ name: "support", arguments: { message: "Hello" } });
  await client.close();

  return result.content[0].text;
}

Promise.all(generations.map(call)).then((answers) => console.log(JSON.stringify(answers)));
