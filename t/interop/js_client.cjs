// Runs calls through @a2a-js/sdk, in the version that the argument names.
//
// Each line of input is a call.  Its results, as the SDK has understood them,
// go out one a line, and then {"end": true} or {"error": ...}.

const readline = require("node:readline");
const load = require("./load_sdk.cjs");

const v1 = process.argv[2] === "1";
let sdk, clients;

const HOOK = "TaskPushNotificationConfig";

// The 0.3 method, the 1.x method, and the 1.x types of argument and result.
const OPERATIONS = {
  send: ["sendMessage", "sendMessage", "SendMessageRequest"],
  stream: ["sendMessageStream", "sendMessageStream", "SendMessageRequest", "StreamResponse"],
  get: ["getTask", "getTask", "GetTaskRequest", "Task"],
  list: [null, "listTasks", "ListTasksRequest", "ListTasksResponse"],
  cancel: ["cancelTask", "cancelTask", "CancelTaskRequest", "Task"],
  subscribe: ["resubscribeTask", "resubscribeTask", "SubscribeToTaskRequest", "StreamResponse"],
  set_hook: [`set${HOOK}`, `create${HOOK}`, HOOK, HOOK],
  get_hook: [`get${HOOK}`, `get${HOOK}`, `Get${HOOK}Request`, HOOK],
  list_hooks: [`list${HOOK}`, `list${HOOK}`, `List${HOOK}sRequest`, `List${HOOK}sResponse`],
  delete_hook: [`delete${HOOK}`, `delete${HOOK}`, `Delete${HOOK}Request`],
};

// The SDK logs too, and the output is for results alone.
globalThis.console = new console.Console(process.stderr);

function say(line) {
  process.stdout.write(JSON.stringify(line) + "\n");
}

function plain(value, type) {
  if (!v1 || value == null) {
    return value ?? null;
  }
  if (type) {
    return sdk[type].toJSON(value);
  }
  return value.messageId
    ? { message: sdk.Message.toJSON(value) }
    : { task: sdk.Task.toJSON(value) };
}

async function run({ url, key, binding, operation, params }) {
  const Transport =
    binding === "JSONRPC" ? clients.JsonRpcTransportFactory : clients.RestTransportFactory;
  const client = await new clients.ClientFactory({
    transports: [new Transport()],
  }).createFromUrl(url);
  const options = { serviceParameters: { Authorization: `Bearer ${key}` } };

  if (operation === "discover") {
    const card = client.agentCard;
    if (params.keys) {
      await sdk.verifyAgentCardSignature((kid) => params.keys.find((k) => k.kid === kid))(card);
    }
    say({ result: card });
    return;
  }

  const [old, method, argument, type] = OPERATIONS[operation];
  const results = v1
    ? client[method](sdk[argument].fromJSON(params), options)
    : client[old](params, options);
  for await (const result of results[Symbol.asyncIterator] ? results : [results]) {
    say({ result: plain(result, type) });
  }
}

async function main() {
  sdk = await load(`a2a-js-${process.argv[2]}`);
  clients = await load(`a2a-js-${process.argv[2]}/client`);

  for await (const line of readline.createInterface({ input: process.stdin })) {
    try {
      await run(JSON.parse(line));
      say({ end: true });
    } catch (error) {
      const causes = [error, error.cause].filter(Boolean);
      say({ error: causes.map((each) => `${each.constructor.name}: ${each.message}`).join("; ") });
    }
  }
}

main();
