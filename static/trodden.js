// Behaviours that any page can enable with a data attribute.
const errorBanner = document.querySelector("#trouble");

function showError(message) {
  errorBanner.textContent = message;
  errorBanner.hidden = false;
}

// The server sends its own error messages as plain text.
function getErrorMessage(status, contentType, body) {
  return contentType?.startsWith("text/plain") ? body : `The server answered ${status}. Reload the page and try again.`;
}

document.addEventListener("htmx:after:request", ({ detail: { ctx } }) => {
  const { status, headers } = ctx.response;
  if (status >= 400) showError(getErrorMessage(status, headers.get("Content-Type"), ctx.text));
  else errorBanner.hidden = true;
});
document.addEventListener("htmx:error", () => showError("The server cannot be reached."));

document.addEventListener("click", async ({ target }) => {
  if (target === errorBanner) errorBanner.hidden = true;
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
  const toggleButton = target.closest("[data-unfold]");
  if (toggleButton) {
    const disclosures = [...document.querySelectorAll(toggleButton.dataset.unfold)];
    const open = disclosures.some((disclosure) => !disclosure.open);
    for (const disclosure of disclosures) disclosure.open = open;
  }
  const copyButton = target.closest("[data-copy]");
  if (copyButton) {
    const source = document.querySelector(copyButton.dataset.copy);
    try {
      await navigator.clipboard.writeText(source.textContent);
      copyButton.textContent = "Copied";
    } catch {
      showError("The browser does not let this page copy. Select the text and copy it yourself.");
    }
  }
});

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-select-all]")) {
    for (const box of target.closest("table").querySelectorAll("tbody [type=checkbox]")) box.checked = target.checked;
  }
  if (target.matches("[data-submit-on-change] select, [data-submit-on-change] [type=checkbox]")) target.form.requestSubmit();
});

function openLinkedStep() {
  const step = document.getElementById(location.hash.slice(1));
  if (step?.matches("details")) step.open = true;
}
addEventListener("hashchange", openLinkedStep);
openLinkedStep();
if (new URLSearchParams(location.search).has("step")) document.querySelector(".step[open]")?.scrollIntoView();
