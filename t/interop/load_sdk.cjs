// Loads a version of @a2a-js/sdk from NODE_PATH, also on Debian 12's Node.js 18,
// which has no global "crypto" and cannot require() the SDK's dependencies.

const { pathToFileURL } = require("node:url");

globalThis.crypto ??= require("node:crypto").webcrypto;

module.exports = (name) => import(pathToFileURL(require.resolve(name).replace(/\.cjs$/, ".js")));
