// Hovering over or focusing a binding highlights all its uses and its origin in the source run.
// A click pins the highlight, which also serves touch screens.
const caption = document.querySelector("#origin");
const defaultCaption = caption?.textContent;
let pinnedSlot = "";

const getSlotName = (element) => element?.closest?.(".memory [data-slot]")?.dataset.slot.split(" ")[0] ?? "";

function scrollToOrigin(origin) {
  const pane = origin.closest(".passages");
  const bounds = (origin.querySelector("pre mark.lit") ?? origin).getBoundingClientRect();
  const { top, bottom } = pane.getBoundingClientRect();
  const visibleBottom = Math.min(bottom, innerHeight);
  if (bounds.top < top || bounds.bottom > visibleBottom) pane.scrollTop += bounds.top - top - (visibleBottom - top) / 3;
}

function highlightSlot(name, scroll) {
  for (const element of document.querySelectorAll("[data-slot], [data-origin-of]")) {
    const names = (element.dataset.slot ?? element.dataset.originOf).split(" ");
    element.classList.toggle("lit", Boolean(name) && names.includes(name));
  }
  const origin = document.querySelector(".passages li.lit");
  const description = origin ? `came from ${origin.dataset.place}` : "was not copied from anywhere in this run";
  const text = name ? `${name} ${description}.` : defaultCaption;
  // Assigning the same text would make a screen reader repeat it.
  if (caption.textContent !== text) caption.textContent = text;
  if (origin && scroll) scrollToOrigin(origin);
}

// Scrolling the run under the pointer would change the hovered element.
const handleHover = ({ target }) => highlightSlot(getSlotName(target) || pinnedSlot, getSlotName(target) && !target.closest("#source"));

function pinSlot(name) {
  pinnedSlot = name;
  for (const button of document.querySelectorAll(".bindings button")) button.ariaPressed = button.dataset.slot === pinnedSlot;
  highlightSlot(pinnedSlot, true);
}

if (caption) {
  document.addEventListener("pointerover", handleHover);
  document.addEventListener("focusin", handleHover);
  document.addEventListener("click", ({ target }) => target.closest("#source") || pinSlot(getSlotName(target) === pinnedSlot ? "" : getSlotName(target)));
  document.addEventListener("keydown", ({ key }) => key === "Escape" && pinSlot(""));
}

// An accidental shortcut would otherwise discard unsaved edits.
const editor = document.querySelector(".editor");
const warnOfUnsavedEdits = (event) => editor.querySelector(".diff, .error") && event.preventDefault();
if (editor) {
  addEventListener("beforeunload", warnOfUnsavedEdits);
  editor.addEventListener("submit", () => removeEventListener("beforeunload", warnOfUnsavedEdits));
}
