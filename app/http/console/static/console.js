// Every page works without this. It adds dropping, the progress of uploads and jobs, and copying.

const POLL_MILLISECONDS = 500;
const SLOWEST_POLL_MILLISECONDS = 3000;

function parse(html) {
  return new DOMParser().parseFromString(html, "text/html");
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
  request.send(new FormData(form, button));
}

function show(request, files) {
  const page = parse(request.responseText);
  // What has no `main` is a proxy's own error.
  if (!page.querySelector("main")) return request.onerror();
  history.pushState(null, "", request.responseURL);
  shownAddress = address();
  document.title = page.title;
  document.body.replaceWith(page.body);
  const chooser = document.querySelector("[data-again] [type=file]");
  if (chooser) chooser.files = files;
  document.querySelector("main").focus();
  scrollTo(0, 0);
  enhance();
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

function enhance() {
  if (document.querySelector("[data-live]")) follow();
  // A page that is not served over HTTPS, or from this machine, has no clipboard.
  if (navigator.clipboard) document.querySelectorAll(".snippet").forEach(addCopyButton);
}

document.addEventListener("submit", (event) => {
  if (!event.target.matches(".upload")) return;
  event.preventDefault();
  if (!event.target.ariaBusy) upload(event.target, event.submitter);
});

for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    const zone = event.target.closest?.(".drop");
    if (!zone) return;
    event.preventDefault();
    zone.classList.toggle("over", type === "dragover");
    if (type === "drop" && event.dataTransfer.files.length) {
      zone.querySelector("[type=file]").files = event.dataTransfer.files;
      zone.closest("form").requestSubmit();
    }
  });
}

// Going back from a page that an upload put in place changes only the address.
const address = () => location.pathname + location.search;
let shownAddress = address();
addEventListener("popstate", () => address() !== shownAddress && location.reload());

enhance();
