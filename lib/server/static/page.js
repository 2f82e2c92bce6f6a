// Translates as the user types. Text reaches the page only as text nodes, so markup in it is never parsed.

const PAUSE_MS = 200;
const ALTERNATIVES = 3;
const MAX_CHARS_WITH_ALTERNATIVES = 500;

const byId = (id) => document.getElementById(id);
const languages = () => ({ ...byId("languages").selectedOptions[0].dataset });

let pause;
let textRequest = new AbortController();
let documentRequest = new AbortController();
let downloadUrl = "";

/** Returns the server's answer, or throws an error with its message. */
async function post(path, body, type, signal) {
  const key = byId("key")?.value.trim() ?? "";
  const headers = { "Content-Type": type, Authorization: `Bearer ${key}` };
  const response = await fetch(path, { method: "POST", body, headers, signal });
  if (!response.ok) {
    const answer = await response.json().catch(() => ({}));
    throw new Error(answer.error ?? `the server answered with the status ${response.status}`);
  }
  return response;
}

function show({ translatedText = "", alternatives = [], error = "" }) {
  const items = alternatives.map((text) => Object.assign(document.createElement("li"), { textContent: text, dir: "auto" }));
  byId("translation").textContent = translatedText;
  byId("translation").ariaBusy = "false";
  byId("translation").lang = byId("alternatives").lang = languages().target;
  byId("alternatives").replaceChildren(...items);
  byId("others").hidden = items.length === 0;
  byId("error").textContent = error && `Not translated: ${error}`;
}

/** Gives up any earlier request, so that a slow answer cannot replace a newer one. */
async function translateText() {
  textRequest.abort();
  textRequest = new AbortController();
  const { signal } = textRequest;
  const q = byId("source").value;
  if (!q.trim()) return show({});
  const alternatives = q.length <= MAX_CHARS_WITH_ALTERNATIVES ? ALTERNATIVES : 0;
  byId("translation").ariaBusy = "true";
  try {
    const body = JSON.stringify({ q, alternatives, ...languages() });
    const response = await post("translate", body, "application/json", signal);
    show(await response.json());
  } catch (error) {
    if (!signal.aborted) show({ error: error.message });
  }
}

function translateAfterPause() {
  clearTimeout(pause);
  pause = setTimeout(translateText, PAUSE_MS);
}

/** Sends a file, and offers its translation as a link: manual.html becomes manual.de.html. */
async function translateDocument(file) {
  documentRequest.abort();
  documentRequest = new AbortController();
  const { signal } = documentRequest;
  const chosen = languages();
  const status = byId("document-status");
  status.className = "";
  status.textContent = `Translating ${file.name}…`;
  try {
    const query = new URLSearchParams({ name: file.name, ...chosen });
    const response = await post(`document?${query}`, file, "application/octet-stream", signal);
    const translated = await response.blob();
    URL.revokeObjectURL(downloadUrl);
    downloadUrl = URL.createObjectURL(translated);
    const name = file.name.replace(/(\.[^.]*)?$/, `.${chosen.target}$&`);
    const link = { href: downloadUrl, download: name, textContent: `Save ${name}` };
    status.replaceChildren(Object.assign(document.createElement("a"), link));
  } catch (error) {
    if (signal.aborted) return;
    status.className = "failed";
    status.textContent = `Not translated: ${error.message}`;
  }
}

for (const id of ["source", "languages", "key"]) byId(id)?.addEventListener("input", translateAfterPause);

byId("file").addEventListener("change", ({ target }) => {
  if (target.files.length) translateDocument(target.files[0]);
  target.value = ""; // Choosing the same file again is then a change too.
});
document.addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dragging");
});
document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
document.addEventListener("drop", (event) => {
  document.body.classList.remove("dragging");
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  translateDocument(event.dataTransfer.files[0]);
});

translateText(); // A browser may have restored the text of an earlier visit.
