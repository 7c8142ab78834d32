// Sends the board's forms without leaving the page, so that no failure costs what was typed.

import { follow, show } from "./live.js";

const form = document.getElementById("new");
const { title, urgent, attachment, idempotency_key: key } = form.elements;
const list = document.getElementById("tickets");
const message = document.getElementById("message");
const problem = document.getElementById("problem");

// The draft stays in this tab's storage, so it also outlives a reload and a new sign-in.
function draft() {
  const file = attachment.files[0]?.name;
  return JSON.stringify({ title: title.value, urgent: urgent.checked, file, key: key.value });
}

function restoreDraft() {
  const saved = JSON.parse(sessionStorage.getItem("draft")) ?? {};
  key.value = saved.key ?? crypto.randomUUID();
  title.value ||= saved.title ?? "";
  urgent.checked ||= saved.urgent ?? false;
  if (saved.file && !attachment.value) tell(`Choose the attachment ${saved.file} again.`, true);
}

function saveDraft() {
  sessionStorage.setItem("draft", draft());
}

/**
 * @param {string} text
 * @param {boolean} isProblem
 */
function tell(text, isProblem = false) {
  message.textContent = text;
  message.classList.toggle("problem", isProblem);
}

// Someone who is writing a ticket stays on the page, but no longer sees the board.
function signedOut() {
  if (!title.value && !attachment.value) return location.replace("/sign-in");
  list.replaceChildren();
  list.hidden = true;
  document.getElementById("sign-in-again").hidden = false;
  tell("Your session has ended, so this ticket is not saved yet. Your text is kept.", true);
}

/** The request may or may not have taken effect. */
class Unconfirmed extends Error {}

/**
 * Returns the server's answer, or throws an error whose message is for the user.
 * @param {string} url
 * @param {FormData} [body]
 * @returns {Promise<string>}
 */
async function post(url, body) {
  // An upload gets the time that it needs at 10 kB a second.
  const signal = AbortSignal.timeout(30_000 + Math.ceil((body?.get("attachment").size ?? 0) / 10));
  const headers = { "x-requested-with": "fetch" };
  let response, text;
  try {
    response = await fetch(url, { method: "POST", body, headers, signal });
    text = await response.text();
  } catch {
    throw new Unconfirmed("The server did not answer. It is safe to try again.");
  }
  if (response.ok) return text;
  if (response.status === 403) {
    signedOut();
    throw new Error("Your session has ended. Your text is kept.");
  }
  // The board's own errors are plain text, and a proxy's are often whole pages.
  const isPlain = response.headers.get("content-type")?.startsWith("text/plain");
  const reason = isPlain ? text : `The server answered ${response.status}.`;
  if (response.status < 500) throw new Error(reason);
  throw new Unconfirmed(`The server answered ${response.status}. It is safe to try again.`);
}

async function add() {
  const [file] = attachment.files;
  if (file?.size > Number(attachment.dataset.limit)) throw new Error(attachment.title);
  const body = new FormData(form);
  // The server compares only a file's name, so the key tells it when the content has changed.
  if (file) body.set(key.name, `${key.value}-${file.lastModified}`);
  const sent = draft();
  tell("Saving…");
  const ticket = show(await post(form.action, body));
  // Whatever was typed in the meantime is not part of that ticket, so it stays.
  if (draft() === sent) form.reset();
  key.value = crypto.randomUUID();
  saveDraft();
  tell(`Added #${ticket.dataset.id}.`);
  // The member has signed in again in another tab.
  if (list.hidden) location.reload();
}

/** @param {HTMLFormElement} target */
async function submit(target) {
  if (target === form) return add();
  const answer = await post(target.action);
  if (target.id !== "sign-out") return show(answer);
  form.reset();
  sessionStorage.removeItem("draft");
  signedOut();
}

document.addEventListener("submit", async (event) => {
  const target = event.target;
  event.preventDefault();
  if (target.hasAttribute("aria-busy")) return;
  target.setAttribute("aria-busy", "true");
  problem.textContent = "";
  try {
    await submit(target);
  } catch (error) {
    const doubt = error instanceof Unconfirmed ? ", unless it shows in the list" : "";
    if (target === form) tell(`The ticket was not saved${doubt}. ${error.message}`, true);
    else problem.textContent = `“${target.textContent}” failed. ${error.message}`;
  }
  target.removeAttribute("aria-busy");
});

// Reopen takes the place of Close, so the second half of a double click would undo the first.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.matches("form > button")) event.preventDefault();
});

form.addEventListener("input", saveDraft);
restoreDraft();
follow(signedOut);
