// Every page works without this. It adds dropping, progress and copying, keeps a form's state in the
// address as it is typed, and shows what the form will do.

const POLL_MILLISECONDS = 500;
const SLOWEST_POLL_MILLISECONDS = 3000;
const TYPING_MILLISECONDS = 300;
const LONGEST_QUERY = 6000;

function parse(html) {
  return new DOMParser().parseFromString(html, "text/html");
}

function post(url, fields, signal) {
  return fetch(url, { method: "POST", body: new URLSearchParams(fields), signal, headers: { Accept: "text/html" } });
}

function replacePage(page) {
  shownAddress = address();
  document.title = page.title;
  document.body.replaceWith(page.body);
  enhance();
}

// An upload replaces the page in place, so a refused file is still at hand to be read another way.
function upload(form, button) {
  const { files } = form.elements.file;
  const bar = form.querySelector("progress");
  const status = form.querySelector("[role=status]");
  const request = new XMLHttpRequest();
  request.upload.onprogress = ({ loaded, total }) => (bar.value = loaded / total);
  request.upload.onload = () => {
    bar.removeAttribute("value");
    status.textContent = "Reading the file…";
  };
  request.onload = () => show(request, files);
  request.onerror = () => {
    form.ariaBusy = null;
    bar.hidden = true;
    status.textContent = "The upload was cut off. Choose the file again, and check its size.";
  };
  form.ariaBusy = "true";
  bar.hidden = false;
  status.textContent = "Uploading…";
  request.open("POST", form.action);
  request.setRequestHeader("Accept", "text/html");
  const back = form.querySelector("[data-here]");
  if (back && location.search) back.value = back.value.split("?")[0] + location.search;
  request.send(new FormData(form, button));
}

function show(request, files) {
  const page = parse(request.responseText);
  // What has no `main` is a proxy's own error.
  if (!page.querySelector("main")) return request.onerror();
  // A refusal has no address of its own, but Back should still undo it.
  const chooser = page.querySelector("[data-again] [type=file]");
  history.pushState(null, "", chooser ? location.href : request.responseURL);
  refusedAt = chooser && location.href;
  replacePage(page);
  if (chooser) chooser.files = files;
  document.querySelector("main").focus();
  scrollTo(0, 0);
  chooser?.form.scrollIntoView({ block: "nearest" });
}

// A row that is tried is in no address, where a proxy would log it. Each entry of this tab's history
// holds its own row, which is posted again after Back and Reload.
function tryRow(form, button) {
  const row = `${new URLSearchParams(new FormData(form, button))}`;
  history.replaceState({ row: "", ...history.state }, "");
  history.pushState({ row }, "", button?.getAttribute("formaction") ?? form.action);
  showRow(row);
}

const rowKey = () => `row ${location.pathname}`;

async function showRow(row) {
  shownRow = row;
  document.getElementById("outcome").ariaBusy = "true";
  const reply = await post(location.pathname, row).catch(() => null);
  const page = parse((await reply?.text().catch(() => "")) ?? "");
  if (row !== shownRow) return;
  if (reply?.redirected) {
    // The session has ended. Signing in leads back here, to a new entry of the history.
    sessionStorage[rowKey()] = row;
    return location.assign(reply.url);
  }
  if (page.querySelector("main")) replacePage(page);
  else Object.assign(document.getElementById("outcome"), { ariaBusy: null, textContent: "The server did not answer. Try again." });
  const place = document.getElementById(location.hash.slice(1));
  place?.scrollIntoView();
  place?.focus({ preventScroll: true });
}

// Only the progress is replaced, so the focus stays where it is. The page reloads when the job ends.
async function follow(pause = POLL_MILLISECONDS) {
  await new Promise((resolve) => setTimeout(resolve, pause));
  const reply = await fetch(location.href).catch(() => null);
  // A restart or an outage passes, so it is waited out.
  if (reply && ![502, 503, 504].includes(reply.status)) {
    const fresh = parse(await reply.text()).querySelector("[data-live]");
    if (!fresh) return location.reload();
    const live = document.querySelector("[data-live]");
    if (live.innerHTML !== fresh.innerHTML) live.replaceChildren(...fresh.childNodes);
  }
  follow(Math.min(pause * 1.1, SLOWEST_POLL_MILLISECONDS));
}

function addCopyButton(snippet) {
  const button = Object.assign(document.createElement("button"), { textContent: "Copy" });
  button.className = "plain";
  button.onclick = async () => {
    await navigator.clipboard.writeText(snippet.querySelector("pre").textContent);
    button.textContent = "Copied";
  };
  button.onblur = () => (button.textContent = "Copy");
  snippet.querySelector("figcaption").append(button);
}

// The address holds what the form does, so Back and Reload lose nothing.
function keepInAddress(form, changed) {
  const [query, values] = [new URLSearchParams(location.search), new Map()];
  for (const [name, value] of new FormData(form)) values.set(name, [...(values.get(name) ?? []), value]);
  for (const { name, type } of form.querySelectorAll("[name]:not(button, [type=hidden], [name=consent])")) {
    const value = (values.get(name) ?? []).join(",");
    if (value || type === "checkbox" || name === changed || query.has(name)) query.set(name, value);
  }
  if (`${query}`.length <= LONGEST_QUERY) history.replaceState(history.state, "", `${form.action}?${query}`);
  shownAddress = address();
}

let refreshing;

// Asks for the page as the form now stands, and takes the parts that follow from the form.
async function refresh(form) {
  refreshing?.abort();
  const { signal } = (refreshing = new AbortController());
  const parts = [...form.querySelectorAll("[data-follows]")];
  for (const part of parts) part.ariaBusy = "true";
  await new Promise((resolve) => setTimeout(resolve, TYPING_MILLISECONDS));
  const fields = [...new FormData(form), ["show", "changes"]];
  const text = await post(form.action, fields, signal).then((reply) => reply.text()).catch(() => "");
  if (signal.aborted) return;
  const [page, focused] = [parse(text), document.activeElement.id];
  for (const part of parts) {
    const fresh = page.getElementById(part.id);
    if (fresh && fresh.innerHTML !== part.innerHTML) part.replaceChildren(...fresh.childNodes);
    part.ariaBusy = null;
  }
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

// The options and remedies of a refused file are not for the next one.
function forgetRefusal(form) {
  if (!form.hasAttribute("data-again")) return;
  form.removeAttribute("data-again");
  form.querySelectorAll("[role=alert], [name=refused]").forEach((part) => part.remove());
  for (const field of form.querySelectorAll("[data-reading] [name]")) {
    const sent = field.options ? field.querySelector("[selected]")?.value : field.defaultValue;
    if (field.value === sent) field.value = "";
  }
}

// A link to a list leads to the search, order and page that this tab last had there.
function rememberPlaces() {
  if (document.querySelector("[data-list]")) sessionStorage[location.pathname] = location.search;
  const up = document.querySelector("[data-place]");
  if (!up) return;
  up.search = sessionStorage[up.pathname] ?? "";
  for (const link of document.querySelectorAll("[data-deletes]")) link.href += encodeURIComponent(up.search);
}

function enhance() {
  document.documentElement.classList.add("has-script");
  if (document.querySelector("[data-live]")) follow();
  // A page that is not served over HTTPS, or from this machine, has no clipboard.
  if (navigator.clipboard) document.querySelectorAll(".snippet").forEach(addCopyButton);
  rememberPlaces();
}

document.addEventListener("input", ({ target }) => {
  const { form, name, dataset } = target;
  if (target.type === "file") return forgetRefusal(form);
  if ("all" in dataset) form.querySelectorAll("td [type=checkbox]").forEach((box) => (box.checked = target.checked));
  if (name === "threshold" || name === "quantiles") {
    for (const twin of document.getElementsByName(name)) if (twin !== target) twin.value = target.value;
  }
  if (!form?.matches("[data-keep]") || name === "consent") return;
  const implied = document.getElementById(dataset.ticks);
  if (implied) implied.checked = true;
  keepInAddress(form, name);
  refresh(form);
});

// The second click of a double click may land on a button of the next page.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.matches(".upload")) {
    event.preventDefault();
    if (!form.ariaBusy) upload(form, event.submitter);
  } else if (form.id === "trial") {
    event.preventDefault();
    tryRow(form, event.submitter);
  } else if (form.elements.once) {
    history.replaceState({ ...history.state, once: form.elements.once.value }, "");
  }
});

// Back leads to the same page, so sending its form again is a repeat. Reload gives a new one.
if (history.state?.once && performance.getEntriesByType("navigation")[0]?.type === "back_forward") {
  for (const token of document.getElementsByName("once")) token.value = history.state.once;
}

for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    const zone = event.target.closest?.(".drop");
    if (!zone) return;
    event.preventDefault();
    zone.classList.toggle("over", type === "dragover");
    if (type === "drop" && event.dataTransfer.files.length) {
      forgetRefusal(zone.closest("form"));
      zone.querySelector("[type=file]").files = event.dataTransfer.files;
      zone.closest("form").requestSubmit();
    }
  });
}

// Going back from a page that was put in place changes only the address and the state.
const address = () => location.pathname + location.search;
let shownAddress = address();
let shownRow = "";
let refusedAt;
addEventListener("popstate", ({ state }) => {
  const isOtherRow = (state?.row ?? shownRow) !== shownRow;
  if (address() !== shownAddress || location.href === refusedAt || isOtherRow) location.reload();
});

enhance();
if (sessionStorage[rowKey()]) history.replaceState({ row: sessionStorage[rowKey()] }, "", "#outcome");
delete sessionStorage[rowKey()];
if (history.state?.row && document.getElementById("trial")) showRow(history.state.row);
