// Usage: sdk_server.cjs PROVIDER_URL KEY PORT
//
// An agent on the official JS SDK that checks a key, keeps its tasks in memory
// and asks a provider for each answer.

const http = require("node:http");
const { json } = require("node:stream/consumers");
const express = require("express");
const { AgentCard, Artifact, TaskState } = require("@a2a-js/sdk");
const { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } = require("@a2a-js/sdk/server");
const { UserBuilder, jsonRpcHandler } = require("@a2a-js/sdk/server/express");

const [providerUrl, key, port] = process.argv.slice(2);
const agent = new http.Agent({ keepAlive: true });

// node:http costs less than fetch().
function ask(content) {
  return new Promise((resolve, reject) => {
    const headers = { "Content-Type": "application/json" };
    http
      .request(providerUrl, { method: "POST", agent, headers }, (reply) => resolve(json(reply)))
      .on("error", reject)
      .end(JSON.stringify({ model: "auto", messages: [{ role: "user", content }] }));
  });
}

const executor = {
  async execute({ taskId, contextId, userMessage }, bus) {
    const status = { state: TaskState.TASK_STATE_WORKING };
    bus.publish(AgentEvent.task({ id: taskId, contextId, status, artifacts: [], history: [userMessage] }));

    const text = (await ask(userMessage.parts[0].content.value)).choices[0].message.content;
    const artifact = Artifact.fromJSON({ artifactId: "answer", parts: [{ text }] });

    bus.publish(AgentEvent.artifactUpdate({ taskId, contextId, artifact, lastChunk: true }));
    bus.publish(
      AgentEvent.statusUpdate({ taskId, contextId, status: { state: TaskState.TASK_STATE_COMPLETED } }),
    );
    bus.finished();
  },

  async cancelTask() {},
};

const card = AgentCard.fromJSON({
  name: "bench",
  capabilities: {},
  supportedInterfaces: [
    { url: `http://127.0.0.1:${port}/a2a`, protocolBinding: "JSONRPC", protocolVersion: "1.0" },
  ],
});
const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);

express()
  .use((request, response, next) =>
    request.headers.authorization === `Bearer ${key}` ? next() : response.sendStatus(401),
  )
  .use("/a2a", jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }))
  .listen(Number(port), "127.0.0.1");
