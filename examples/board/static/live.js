// Keeps the list of tickets up to date. Each event is one ticket, as HTML that the server escaped.

const list = document.getElementById("tickets");

function show(event) {
  const template = document.createElement("template");
  template.innerHTML = event.data;
  const ticket = template.content.firstElementChild;
  const id = Number(ticket.dataset.id);
  const next = [...list.children].find((other) => Number(other.dataset.id) <= id);
  list.insertBefore(ticket, next ?? null);
  if (next?.dataset.id === ticket.dataset.id) next.remove();
  list.dataset.version = event.lastEventId;
}

function connect() {
  const events = new EventSource(`/events?since=${list.dataset.version}`);
  events.addEventListener("ticket", show);
  // A browser reconnects by itself when the stream ends, but gives up after an error status.
  events.onerror = () => {
    if (events.readyState === EventSource.CLOSED) setTimeout(connect, 3000);
  };
}

connect();
