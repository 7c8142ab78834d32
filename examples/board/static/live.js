// Keeps the list of tickets up to date. `src/live.rs` is the other end.

const SIGNED_OUT = 4001;
// The server sends a heartbeat every 5 s.
const SILENCE_MS = 12_000;

const list = document.getElementById("tickets");
const offline = document.getElementById("offline");

/**
 * Adds or replaces a ticket, and returns its element.
 * @param {string} html One ticket, which the server has escaped.
 * @returns {HTMLElement}
 */
export function show(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  const ticket = template.content.firstElementChild;
  const id = Number(ticket.dataset.id);
  const next = [...list.children].find((other) => Number(other.dataset.id) <= id);
  if (next?.dataset.id !== ticket.dataset.id) {
    if (belongsOnThisPage(ticket)) list.insertBefore(ticket, next ?? null);
  } else if (Number(next.dataset.version) < Number(ticket.dataset.version)) {
    const focused = next.querySelector(":focus");
    next.replaceWith(ticket);
    if (focused) ticket.querySelector(focused.localName).focus({ preventScroll: true });
  }
  return ticket;
}

/** @param {HTMLElement} ticket */
function belongsOnThisPage(ticket) {
  const { oldest = 0, before = Infinity, open } = list.dataset;
  const id = Number(ticket.dataset.id);
  const isFilteredOut = open !== undefined && ticket.classList.contains("closed");
  return Number(oldest) <= id && id < Number(before) && !isFilteredOut;
}

/**
 * Follows the board until the session ends.
 * @param {() => void} onSignedOut
 * @param {number} failures How many connections in a row have ended or failed.
 */
export function follow(onSignedOut, failures = 0) {
  const url = new URL(`/live?since=${list.dataset.version}`, location);
  url.protocol = location.protocol === "https:" ? "wss:" : "ws:";
  const socket = new WebSocket(url);
  let watchdog = setTimeout(reconnect, SILENCE_MS);

  // A deploy closes the socket once, so only a failed attempt after that means offline. Attempts
  // get ever slower, and the random part keeps all pages from coming back at once.
  function reconnect() {
    clearTimeout(watchdog);
    socket.onclose = null;
    socket.close();
    offline.hidden = failures === 0;
    const longest = Math.min(250 * 2 ** failures, 5000);
    setTimeout(follow, longest * Math.random(), onSignedOut, failures + 1);
  }

  socket.onopen = () => {
    failures = 0;
    offline.hidden = true;
  };
  socket.onmessage = ({ data }) => {
    clearTimeout(watchdog);
    watchdog = setTimeout(reconnect, SILENCE_MS);
    if (data) list.dataset.version = show(data).dataset.version;
  };
  socket.onclose = ({ code }) => {
    if (code !== SIGNED_OUT) return reconnect();
    clearTimeout(watchdog);
    onSignedOut();
  };
}
