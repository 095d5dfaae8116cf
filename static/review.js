// A finding, or a line of the note, jumps to its step in the run beside it.
document.addEventListener("click", async (event) => {
  const link = event.target.closest("[data-jump], #note .cite");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const number = new URL(link.href).searchParams.get("step");
  if (!document.getElementById(`step-${number}`)) {
    const address = `${link.closest("[data-steps]").dataset.steps}?step=${number}`;
    await htmx.ajax("get", address, { source: link, target: "#steps", swap: "outerHTML" });
  }
  const step = document.getElementById(`step-${number}`);
  if (!step) return;
  for (const other of document.querySelectorAll(".step")) other.classList.toggle("lit", other === step);
  step.open = true;
  step.scrollIntoView();
  step.querySelector("summary").focus({ preventScroll: true });
});
