// Serves agents with @a2a-js/sdk, in the version that the argument names;
// ../agents.py drives it.

const { once } = require("node:events");
const http = require("node:http");
const readline = require("node:readline");
const express = require("express");
const load = require("../load_sdk.cjs");

const v1 = process.argv[2] === "1";
let sdk, server, handlers;

// The SDK logs too, and the output is for ports alone.
globalThis.console = new console.Console(process.stderr);

/** @param {object} item */
function parse(item) {
  if (!v1) {
    return item;
  }
  const { $case, value } = sdk.StreamResponse.fromJSON(item).payload;
  return server.AgentEvent[$case](value);
}

/** @param {object | undefined} value @param {string} type */
function plain(value, type) {
  return (v1 && value ? sdk[type].toJSON(value) : value) ?? null;
}

/** @param {string} url @param {object} turn @param {{publish: Function}} bus */
async function follow(url, turn, bus) {
  const request = http.request(url, { method: "POST", agent: false }).end(JSON.stringify(turn));
  const [reply] = await once(request, "response");
  let rest = "";
  for await (const text of reply.setEncoding("utf8")) {
    const lines = (rest + text).split("\n");
    rest = lines.pop();
    lines.forEach((line) => bus.publish(parse(JSON.parse(line))));
  }
}

/** @param {string} script */
function executor(script) {
  const contexts = new Map();
  return {
    execute({ taskId, contextId, task, userMessage, request, context }, bus) {
      const extensions = context?.requestedExtensions ?? [];
      extensions.forEach((uri) => context.addActivatedExtension(uri));
      contexts.set(taskId, contextId);
      const turn = {
        taskId,
        contextId,
        extensions,
        task: plain(task, "Task"),
        message: plain(userMessage, "Message"),
        metadata: request?.metadata ?? {},
      };
      return follow(`${script}/execute`, turn, bus);
    },

    cancelTask(taskId, bus) {
      return follow(`${script}/cancel`, { taskId, contextId: contexts.get(taskId) }, bus);
    },
  };
}

/** @param {{binding: string, card: object, script: string}} agent */
function build({ binding, card, script }) {
  const requestHandler = new server.DefaultRequestHandler(
    v1 ? sdk.AgentCard.fromJSON(card) : card,
    new server.InMemoryTaskStore(),
    executor(script),
  );
  const options = { requestHandler, userBuilder: handlers.UserBuilder.noAuthentication };
  const cardHandler = handlers.agentCardHandler({ agentCardProvider: requestHandler });
  const app = express().use("/.well-known/agent-card.json", cardHandler);
  return binding === "JSONRPC"
    ? app.use("/rpc", handlers.jsonRpcHandler(options))
    : app.use("/rest", handlers.restHandler(options));
}

async function main() {
  const name = `a2a-js-${process.argv[2]}`;
  sdk = await load(name);
  server = await load(`${name}/server`);
  handlers = await load(`${name}/server/express`);

  for await (const line of readline.createInterface({ input: process.stdin })) {
    const listener = build(JSON.parse(line)).listen(0, "127.0.0.1");
    // A kept connection that the server closes could race with a request on it.
    listener.keepAliveTimeout = 0;
    await once(listener, "listening");
    process.stdout.write(`${listener.address().port}\n`);
  }
  process.exit();
}

main();
