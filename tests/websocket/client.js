// Talks to the echo server at the given URL, and logs each step until the server closes the socket.

const assert = require("node:assert");
const { randomBytes } = require("node:crypto");
const { once } = require("node:events");

async function main() {
  const socket = new WebSocket(process.argv[2]);
  socket.binaryType = "arraybuffer";
  await once(socket, "open");
  const echo = async (message) => {
    socket.send(message);
    return (await once(socket, "message"))[0].data;
  };
  assert.strictEqual(await echo("Zoë 🦆"), "Zoë 🦆");
  for (const length of [1, 126, 65536, 1000000]) {
    const bytes = randomBytes(length);
    assert(bytes.equals(Buffer.from(await echo(bytes))));
  }
  console.error("echoed");
  const [{ code, reason, wasClean }] = await once(socket, "close");
  console.error(`closed: ${code} ${wasClean} ${reason}`);
}

main();
