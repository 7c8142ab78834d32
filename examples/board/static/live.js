// Keeps the list of tickets up to date. Each message is one ticket, as HTML that the server escaped.

const list = document.getElementById("tickets");

function show(event) {
  const template = document.createElement("template");
  template.innerHTML = event.data;
  const ticket = template.content.firstElementChild;
  const id = Number(ticket.dataset.id);
  const next = [...list.children].find((other) => Number(other.dataset.id) <= id);
  list.insertBefore(ticket, next ?? null);
  if (next?.dataset.id === ticket.dataset.id) next.remove();
  list.dataset.version = ticket.dataset.version;
}

// The server closes the socket when it is replaced. Failures are retried ever more slowly, and the
// random part keeps all pages from coming back at once.
function connect(failures) {
  const url = new URL(`/live?since=${list.dataset.version}`, location);
  url.protocol = location.protocol === "https:" ? "wss:" : "ws:";
  const socket = new WebSocket(url);
  socket.onmessage = show;
  socket.onopen = () => (failures = 0);
  socket.onclose = () => {
    const longest = Math.min(250 * 2 ** failures, 15000);
    setTimeout(connect, longest * Math.random(), failures + 1);
  };
}

connect(0);
