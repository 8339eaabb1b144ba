// Makes Swagger UI's Execute send the file that its chooser shows, or say that there is none.
//
// Swagger UI keeps its own record of the choice. Reset replaces that record and leaves the chooser
// as it was, and a missing file stops the request without a word.

const MESSAGE_CLASS = "missing-file";

function clearMessage(operation) {
  operation?.querySelector(`.${MESSAGE_CLASS}`)?.remove();
}

function showMessage(chooser) {
  const message = document.createElement("div");
  message.className = MESSAGE_CLASS;
  message.setAttribute("role", "alert");
  message.style.cssText = "margin: 8px 0; color: #c62828; font: bold 14px sans-serif";
  message.textContent = "Choose a file first, then press Execute.";
  chooser.after(message);
  chooser.scrollIntoView({ block: "center" });
  chooser.focus();
}

function beforeExecute(event) {
  const operation = event.target.closest("button.execute")?.closest(".opblock");
  const chooser = operation?.querySelector("input[type=file]");
  if (!chooser) return;
  clearMessage(operation);
  if (chooser.files.length) {
    chooser.dispatchEvent(new Event("change", { bubbles: true }));
  } else {
    event.stopPropagation();
    showMessage(chooser);
  }
}

// Listening in the capture phase puts this before Swagger UI's own handler.
document.addEventListener("click", beforeExecute, { capture: true });
document.addEventListener("change", (event) => clearMessage(event.target.closest(".opblock")));
