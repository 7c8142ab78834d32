// A server of HTTP/1.1, HTTP/2 or events, as its first argument says. Its shutdown loses nothing,
// less the step that its second argument names. It speaks TLS if CERT and KEY name PEM files.
"use strict";

const { readFileSync } = require("node:fs");

const [protocol, flaw] = process.argv.slice(2);
const { CERT, KEY, PORT } = process.env;
const QUIET_MS = 1000;
const sessions = new Set();
const streams = new Set();
let draining = false;
let quiet;

function handle(request, response) {
  const url = new URL(request.url, "http://localhost");
  if (url.pathname === "/readyz") return response.writeHead(draining ? 503 : 200).end();
  if (url.pathname === "/events") return sendEvents(request, response);
  if (url.pathname === "/words") return sendWords(response);
  let length = 0;
  request.on("data", (data) => (length += data.length));
  request.on("end", () => {
    response.statusCode = length === Number(url.searchParams.get("length")) ? 200 : 400;
    setTimeout(() => {
      if (draining && protocol !== "http2") response.setHeader("Connection", "close");
      response.end(Buffer.alloc(length));
    }, Number(url.searchParams.get("ms")));
  });
}

// A finite stream. With the flaw, a drain ends it early, and yet properly.
function sendWords(response) {
  response.setHeader("Content-Type", "text/event-stream");
  if (draining && protocol !== "http2") response.setHeader("Connection", "close");
  response.write("data: one\n\n");
  const rest = "data: two\n\ndata: three\n\ndata: [DONE]\n\n";
  setTimeout(() => response.end(draining && flaw === "ends-early" ? "" : rest), 100);
}

function sendEvents(request, response) {
  const last = request.headers["last-event-id"];
  let id = Number(last ?? 0) + (last && flaw === "skips-events" ? 5 : 0);
  const send = () => response.write(`id: ${++id}\ndata: tick\n\n`);
  const timer = setInterval(send, 50);
  const end = (lastBytes) => (clearInterval(timer), response.end(lastBytes));
  response.writeHead(200, { "Content-Type": "text/event-stream; charset=utf-8" });
  response.on("close", () => (clearInterval(timer), streams.delete(end)));
  streams.add(end);
  send();
}

const tls = CERT && { cert: readFileSync(CERT), key: readFileSync(KEY) };
const server =
  protocol === "http2"
    ? require("node:http2")[tls ? "createSecureServer" : "createServer"](tls ?? {}, handle)
    : require(tls ? "node:https" : "node:http").createServer(tls ?? {}, handle);
server.on("connection", () => quiet?.refresh());
server.on("session", (session) => {
  sessions.add(session);
  session.on("close", () => sessions.delete(session));
});

process.on("SIGTERM", () => {
  draining = true;
  quiet = setTimeout(() => {
    if (flaw === "exits-early") process.exit();
    for (const session of sessions) session.close();
    for (const end of streams) end(flaw === "ends-inside-an-event" ? "data: ti" : "");
    server.close();
  }, QUIET_MS);
});

server.listen(PORT, "127.0.0.1");
