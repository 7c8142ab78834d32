// A server on one host. It takes its socket from a supervisor or a predecessor if there is one,
// and hands it to a successor on SIGUSR2. Its argument is how long it takes to start, in ms.
"use strict";

const { spawn } = require("node:child_process");

let draining = false;
const server = require("node:http").createServer((_request, response) => {
  if (draining) response.setHeader("Connection", "close");
  response.end("done");
});

function leave() {
  draining = true;
  // Unlike the close of `http`, this one leaves kept-alive connections to end with a response.
  require("node:net").Server.prototype.close.call(server, () => process.exit());
  setInterval(() => server.closeIdleConnections(), 1000);
}

process.on("SIGTERM", leave);
process.on("SIGUSR2", () => {
  const stdio = ["ignore", "inherit", "inherit", server._handle.fd, "ipc"];
  const env = { ...process.env, HANDED_OVER: "1" };
  spawn(process.execPath, process.argv.slice(1), { stdio, env }).on("message", leave);
});
process.on("SIGWINCH", () => {});

const activated = process.env.LISTEN_FDS === "1" && process.env.LISTEN_PID === `${process.pid}`;
const inherited = activated || process.env.HANDED_OVER;
const address = inherited ? { fd: 3 } : { port: process.env.PORT, host: "127.0.0.1" };
setTimeout(() => server.listen(address, () => process.send?.("ready")), Number(process.argv[2]));
