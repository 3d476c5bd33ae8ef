// Runs commands through the official TypeScript clients, as python_client.py does.

const readline = require("node:readline");

/** @typedef {Record<string, any>} Json */

/** @type {Json[]} */
let answers = [];
/** @type {Json[]} */
let forms = [];
/** @type {any} */
let client;
let old = false;

/** @param {Json} command */
async function connect({ url, key, elicits, mode }) {
  await client?.close();
  old = mode === "old";

  const sdk = old
    ? {
        ...require("@modelcontextprotocol/sdk/client/index.js"),
        ...require("@modelcontextprotocol/sdk/client/streamableHttp.js"),
        ...require("@modelcontextprotocol/sdk/types.js"),
      }
    : require("@modelcontextprotocol/client");

  client = new sdk.Client(
    { name: "tests", version: "1" },
    {
      capabilities: elicits ? { elicitation: { form: {} } } : {},
      ...(mode === "modern" && { versionNegotiation: { mode: "auto" } }),
    },
  );

  if (elicits) {
    client.setRequestHandler(
      old ? sdk.ElicitRequestSchema : "elicitation/create",
      (/** @type {Json} */ request) => {
        forms.push(request.params);
        return answers.shift();
      },
    );
  }

  const transport = new sdk.StreamableHTTPClientTransport(new URL(url), {
    requestInit: { headers: { Authorization: `Bearer ${key}` } },
  });
  await client.connect(transport);

  return { revision: transport.protocolVersion };
}

/** @param {Json} command */
async function call(command) {
  /** @type {Json[]} */
  const progress = [];
  const abort = new AbortController();
  const params = { name: command.name, arguments: command.arguments };
  const options = {
    signal: abort.signal,
    onprogress(/** @type {Json} */ { progress: count, message }) {
      progress.push({ progress: count, message: message ?? null });
      if (message && message === command.cancelAt) abort.abort();
    },
  };

  answers = command.answers;
  forms = [];

  try {
    const result = await client.callTool(params, ...(old ? [undefined, options] : [options]));
    return { result, progress, forms };
  } catch (error) {
    if (abort.signal.aborted) return { canceled: true };
    throw error;
  }
}

/** @param {Json} command */
async function run(command) {
  if (command.url) return connect(command);
  return command.name ? call(command) : client.listTools();
}

async function main() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const outcome = await run(JSON.parse(line)).catch((error) => ({
      code: error.code,
      error: String(error),
    }));
    console.log(JSON.stringify(outcome));
  }
  await client?.close();
}

main();
