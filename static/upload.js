// Uploads files one at a time, each with its own row for progress and result.
const uploadForm = document.querySelector("#upload");
const fileInput = uploadForm.querySelector("[type=file]");
const uploads = document.querySelector("#uploads");
let uploadQueue = Promise.resolve();

function uploadFile(file, row) {
  const [bar, status] = [row.querySelector("progress"), row.querySelector("div")];
  const showFailure = (text) => Object.assign(status, { textContent: text, className: "grow bad" });
  if (file.size > uploadForm.dataset.limit) {
    bar.remove();
    return showFailure(`Over ${Math.round(uploadForm.dataset.limit / 2 ** 20)} MB. Import it with manage.py ingest, which takes any size.`);
  }
  const body = new FormData(uploadForm);
  body.append("file", file);
  const request = new XMLHttpRequest();
  request.upload.onprogress = ({ loaded, total }) => {
    bar.value = loaded / total;
    status.textContent = loaded < total ? "Sending" : "Reading";
  };
  request.onerror = () => showFailure("It could not be sent. For a directory, drop the files in it.");
  request.onload = () => {
    if (request.getResponseHeader("HX-Refresh")) showFailure("Sign in again first.");
    else if (request.status === 200) status.innerHTML = request.responseText;
    else showFailure(getErrorMessage(request.status, request.getResponseHeader("Content-Type"), request.responseText));
    htmx.trigger(document.body, "imported");
  };
  request.open("POST", uploadForm.action);
  request.setRequestHeader("HX-Request", "true");
  request.send(body);
  return new Promise((resolve) => (request.onloadend = () => resolve(bar.remove())));
}

function enqueueFiles(files) {
  for (const file of files) {
    const row = document.querySelector("#upload-row").content.firstElementChild.cloneNode(true);
    row.querySelector("b").textContent = file.name;
    uploads.append(row);
    uploads.hidden = false;
    uploadQueue = uploadQueue.then(() => uploadFile(file, row));
  }
}

uploadForm.querySelector("button").addEventListener("click", () => fileInput.click());
fileInput.addEventListener("change", () => {
  enqueueFiles([...fileInput.files]);
  fileInput.value = "";
});
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", name === "dragover");
    if (name === "drop") enqueueFiles([...event.dataTransfer.files]);
  });
}

// Refreshes the status of pending runs, unless that would discard a selection or the focus.
setInterval(() => {
  if (!document.hidden && document.querySelector("#runs[data-pending]:not(:focus-within, :has(:checked))")) {
    htmx.trigger(document.body, "imported");
  }
}, 2000);
