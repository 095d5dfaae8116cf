// Keys are declared in the markup:
//   data-key="a", "g p" or "mod+Enter"  clicks the element, or focuses it if it takes text
//   data-key-label="…"                  its line in the list that ? opens; by default, its text
//   data-row                            j and k move between these; x ticks the row's box
const TEXT_INPUTS = "textarea, select, input:not([type=checkbox], [type=radio], [type=file])";
let prefix = "";

const queryEnabled = (selector) =>
  [...document.querySelectorAll(selector)].filter((element) => !element.disabled && element.checkVisibility());
const getFocusedRow = () => document.activeElement.closest("[data-row]");

function moveRowFocus(offset) {
  const rows = queryEnabled("[data-row]");
  const row = rows[rows.indexOf(getFocusedRow()) + offset];
  (row?.querySelector("a") ?? row)?.focus();
}

const ROW_KEYS = {
  j: ["Next row", () => moveRowFocus(1)],
  k: ["Previous row", () => moveRowFocus(-1)],
  x: ["Select the row", () => getFocusedRow()?.querySelector("[type=checkbox]")?.click()],
};

function handleKey(key) {
  const declared = queryEnabled("[data-key]");
  const element = declared.find((candidate) => candidate.dataset.key === key);
  if (element) {
    element.focus();
    if (!element.matches(TEXT_INPUTS)) element.click();
  } else if (declared.some((candidate) => candidate.dataset.key.startsWith(`${key} `))) {
    prefix = `${key} `;
  } else if (Object.hasOwn(ROW_KEYS, key) && queryEnabled("[data-row]").length) {
    ROW_KEYS[key][1]();
  } else {
    return false;
  }
  return true;
}

function showKeys() {
  const getLabel = (element) => element.dataset.keyLabel ?? element.firstChild.textContent.trim();
  const rows = queryEnabled("[data-row]").length ? Object.entries(ROW_KEYS).map(([key, [label]]) => [key, label]) : [];
  const declared = [...queryEnabled("main [data-key]"), ...queryEnabled("header [data-key]")];
  const list = document.querySelector("#keys dl");
  list.replaceChildren();
  for (const [key, label] of new Map([...rows, ...declared.map((element) => [element.dataset.key, getLabel(element)])])) {
    const term = list.appendChild(document.createElement("dt"));
    for (const part of key.split(" ")) {
      term.appendChild(document.createElement("kbd")).textContent = part.replace("mod+", "Ctrl/⌘ ");
    }
    list.appendChild(document.createElement("dd")).textContent = label;
  }
  document.querySelector("#keys").showModal();
}

document.addEventListener("click", (event) => event.target.closest("[data-show-keys]") && showKeys());

document.addEventListener("keydown", (event) => {
  if (event.key === "Shift" || event.isComposing || document.querySelector("dialog[open]")) return;
  // AltGr, which some layouts need for [ and ], reports itself as Ctrl and Alt.
  const modified = (event.ctrlKey || event.metaKey) && !event.altKey;
  const key = modified ? `mod+${event.key}` : prefix + event.key;
  prefix = "";
  if (event.altKey && !event.ctrlKey) return;
  if (event.target.matches(TEXT_INPUTS) && !modified) {
    if (key === "Escape") event.target.blur();
    return;
  }
  // Auto-repeat must not approve or reject runs that were never displayed.
  if (event.repeat && !["j", "k"].includes(key)) return;
  // During a request, a key would act on elements that are about to be replaced.
  if (!document.querySelector(".htmx-request:not([data-background])") && handleKey(key)) event.preventDefault();
});
