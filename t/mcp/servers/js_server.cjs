// Usage: js_server.cjs old|new
// Serves tools on the official TypeScript package for each line of input, and prints the port.

const http = require("node:http");
const readline = require("node:readline");
const { json } = require("node:stream/consumers");

globalThis.crypto ??= require("node:crypto").webcrypto;

const { z } = require("zod");

const old = process.argv[2] === "old";
const sdk = require(old ? "@modelcontextprotocol/sdk/server/mcp.js" : "@modelcontextprotocol/server");

/** @typedef {{json?: boolean, stateless?: boolean}} Options */

/** @param {string} words */
const text = (words) => ({ content: [{ type: "text", text: words }] });

/** @param {string[]} happened */
function tools(happened) {
  const server = new sdk.McpServer({ name: "wiki", version: "1" });

  /** @type {(name: string, input: object, run: (...all: any[]) => any, more?: object) => void} */
  const tool = (name, input, run, more) =>
    server.registerTool(name, { inputSchema: z.object(input), ...more }, run);

  tool(
    "add",
    { a: z.number().int(), b: z.number().int() },
    ({ a, b }) => ({ ...text(`{ "sum": ${a + b} }`), structuredContent: { sum: a + b } }),
    { description: "Adds.", outputSchema: z.object({ sum: z.number() }) },
  );
  tool("echo", { text: z.string().meta({ "x-mcp-header": "Text" }) }, (given) => text(given.text));
  tool("give", { result: z.looseObject({}) }, ({ result }) => result);
  tool("history", {}, () => text(`-${happened.join(" ")}`));
  tool("hang", {}, async (_, context) => {
    happened.push("began");
    await new Promise((stop) => (context.mcpReq ?? context).signal.addEventListener("abort", stop));
    happened.push("stopped");
    return text("");
  });

  if (old) {
    tool("session", {}, (_, context) => text(context.sessionId));
  } else {
    tool("greet", {}, (_, context) => {
      const form = z.object({ name: z.string() });
      const person = sdk.acceptedContent(context.mcpReq.inputResponses, "who", form);
      const who = sdk.inputRequired.elicit({ message: "Who?", requestedSchema: form });
      return person ? text(`Hello, ${person.name}`) : sdk.inputRequired({ inputRequests: { who } });
    });
  }
  return server;
}

/** @type {(options: Options, happened: string[]) => http.RequestListener} */
function legacy({ json: enableJsonResponse, stateless }, happened) {
  const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");
  const sessions = new Map();

  return async (request, response) => {
    const body = request.method === "POST" ? await json(request) : undefined;
    let transport = sessions.get(request.headers["mcp-session-id"]);

    // Without a known session, the package's own transport gives the refusal.
    if (!transport) {
      transport = new StreamableHTTPServerTransport({
        enableJsonResponse,
        sessionIdGenerator: stateless ? undefined : () => globalThis.crypto.randomUUID(),
        onsessioninitialized: (/** @type {string} */ id) => sessions.set(id, transport),
        onsessionclosed: (/** @type {string} */ id) => sessions.delete(id),
      });
      await tools(happened).connect(transport);
    }
    await transport.handleRequest(request, response, body);
  };
}

/** @type {(options: Options, happened: string[]) => http.RequestListener} */
function modern(options, happened) {
  const responseMode = options.json ? "json" : "sse";
  const handler = sdk.createMcpHandler(() => tools(happened), { legacy: "reject", responseMode });
  return require("@modelcontextprotocol/node").toNodeHandler(handler);
}

readline.createInterface({ input: process.stdin }).on("line", (line) => {
  const server = http.createServer((old ? legacy : modern)(JSON.parse(line), []));
  // A kept connection that the server closes could race with a request on it.
  server.keepAliveTimeout = 600_000;
  server.listen(0, "127.0.0.1", () => console.log(/** @type {any} */ (server.address()).port));
});
