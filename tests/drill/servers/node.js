// Node's http server with a shutdown that loses nothing, less the step that its argument names.
"use strict";

const flaw = process.argv[2];
const DELAY_MS = 1500;
let draining = false;
let quiet;
let warm = flaw !== "ready-too-soon";

const server = require("node:http").createServer((request, response) => {
  const url = new URL(request.url, "http://localhost");
  if (url.pathname === "/readyz") {
    return response.writeHead(draining && flaw !== "always-ready" ? 503 : 200).end();
  }
  if (url.pathname === "/redy") return response.writeHead(404).end();
  quiet?.refresh();
  if (!warm) setTimeout(() => (warm = true), 300);
  if (flaw === "crashes") process.exit(3);
  if (!warm || (draining && flaw === "answers-503")) response.statusCode = 503;
  if (flaw === "cuts-responses") response.write("half");
  setTimeout(() => {
    if (draining && !response.headersSent && !flaw.startsWith("never-says-close")) {
      response.setHeader("Connection", "close");
    }
    response.end("done");
  }, Number(url.searchParams.get("ms")));
});

process.on(process.env.STOP_SIGNAL ?? "SIGTERM", () => {
  draining = true;
  switch (flaw) {
    case "closes-at-once":
      return server.close();
    case "never-exits":
    case "never-says-close-and-waits":
      return;
    case "raises-the-signal-again":
      return server.close(() => setTimeout(raiseAgain, 100));
    case "always-ready":
    case "exits-after-delay":
      return setTimeout(() => server.close(), DELAY_MS);
    case "exits-early":
    case "cuts-responses":
    case "never-says-close":
      return setTimeout(() => process.exit(), DELAY_MS);
    default:
      quiet = setTimeout(() => server.close(), DELAY_MS);
  }
});

function raiseAgain() {
  process.removeAllListeners("SIGTERM");
  process.kill(process.pid, "SIGTERM");
}

server.listen(process.env.PORT, "127.0.0.1");
