"use strict";
// Users' text enters the page through textContent and values alone, never as HTML.

const PAGE_SIZE = 60;
const DOUBTFUL = 0.6;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const photos = data.photos.map((photo, number) => ({ ...photo, number, id: `${photo.checksum} ${photo.name}` }));
// Work belongs to these classes, and to each photo's content.
const storageKey = `fslib review ${JSON.stringify(data.classes)}`;
// JupyterLab shows and serves a page in a sandbox, which may block downloads without a word.
const isSandboxed = window.top !== window || (location.protocol !== "file:" && window.origin === "null");

// ---- the user's work: a label for each photo that was confirmed or corrected

let work = new Map();
let isKept = true;
const history = [];

function restore() {
  try {
    const stored = new Map(JSON.parse(localStorage.getItem(storageKey)));
    work = new Map();
    for (const photo of photos) {
      const { label, file } = stored.get(photo.id) ?? {};
      // What an earlier round's page saved has since been read as a support.
      if (label && (file === data.file || !photo.given)) work.set(photo.id, label);
    }
  } catch {
    isKept = false;
  }
}

function keep() {
  try {
    const stored = new Map(JSON.parse(localStorage.getItem(storageKey))); // it has the work on other photos too
    for (const { id } of photos) {
      if (work.has(id)) stored.set(id, { label: work.get(id), file: data.file });
      else stored.delete(id);
    }
    localStorage.setItem(storageKey, JSON.stringify([...stored]));
  } catch {
    isKept = false;
  }
}

const labelOf = (photo) => work.get(photo.id) ?? photo.label;
const isChecked = (photo) => work.has(photo.id) || photo.given;
const classes = () => [...new Set([...data.classes, ...work.values()])];

/** Give the photos a class. Without one, confirm what they have. */
function setLabels(chosen, label) {
  chosen = chosen.filter((photo) => label || labelOf(photo));
  if (!chosen.length) return;
  history.push(chosen.map((photo) => [photo.id, work.get(photo.id)]));
  for (const photo of chosen) {
    work.set(photo.id, label || labelOf(photo));
    selected.delete(photo);
  }
  keep();
  refresh();
}

function undo() {
  for (const [id, label] of history.pop() ?? []) {
    if (label === undefined) work.delete(id);
    else work.set(id, label);
  }
  keep();
  refresh();
}

function clearWork() {
  history.push([...work]);
  work.clear();
  keep();
  refresh();
  say("Your work on this page is cleared. Undo brings it back.");
}

/** The class that a typed name means: a known one in any case, or else a new one. */
function typedClass(text) {
  const name = (text ?? "").trim().replace(/\s+/g, " ");
  const known = classes();
  return known.includes(name) ? name : (known.find((each) => each.toLowerCase() === name.toLowerCase()) ?? name);
}

function save() {
  const rows = photos.filter((photo) => work.has(photo.id));
  if (!rows.length) return say("Confirm or correct a photo first.");
  // The apostrophe keeps a spreadsheet from running a cell as a formula.
  const cell = (text) => `"${text.replace(/^(?='*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;
  const lines = rows.map((photo) => [photo.path, labelOf(photo), photo.checksum].map(cell).join(","));
  const text = (byId("csv").textContent = ["path,label,checksum", ...lines, ""].join("\n"));
  byId("copy").hidden = false;
  if (isSandboxed) {
    byId("copy").open = true;
    say(`Nothing was saved: this page can't save from here. Copy the text below into a file ${data.file}.`);
  } else {
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    link.download = data.file;
    link.click();
    say(`Asked your browser to download ${rows.length} labels as ${data.file}.`);
  }
  byId("next").scrollIntoView();
}

// ---- one page of cards at a time, so that many photos cost nothing

let shown = photos;
let page = 0;
let current = 0; // the card that keys act on
let listedClasses = "";
const selected = new Set();
const cards = () => [...byId("photos").children];
const onPage = () => shown.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
const say = (text) => (byId("status").textContent = text);
const classOptions = () => classes().map((name) => new Option(name, `=${name}`));

function makeCard(photo, place) {
  const card = byId("card").content.firstElementChild.cloneNode(true);
  const [image, menu, box, button] = card.querySelectorAll("img, select, input, button");
  image.src = `data:image/webp;base64,${data.thumbnails[photo.number]}`;
  image.alt = card.querySelector(".name").textContent = photo.name;
  card.addEventListener("focusin", () => (current = place));
  image.onclick = box.onclick = (event) => select(place, event.shiftKey);
  button.onclick = () => setLabels([photo]);
  menu.onchange = () => {
    if (menu.value !== "new") return setLabels([photo], menu.value.slice(1));
    selected.clear();
    select(place);
    byId("class").focus();
  };
  return card;
}

function caption(photo) {
  if (work.has(photo.id)) return labelOf(photo) === photo.label ? "✓ confirmed" : "✓ labelled by you";
  return photo.given ? "✓ labelled by you" : photo.caption;
}

function listClasses() {
  const filter = byId("filter").value || "all";
  const fixed = [new Option("all photos", "all"), new Option("still to check", "open"), new Option("checked", "done")];
  byId("filter").replaceChildren(...fixed, ...classOptions());
  byId("filter").value = filter;
  byId("classes").replaceChildren(...classes().map((name) => new Option(name)));
  byId("digits").textContent = classes().slice(0, 9).map((name, number) => `${number + 1}: ${name}`).join(" · ");
  for (const card of cards()) {
    const options = [new Option("", "="), ...classOptions(), new Option("New class…", "new")];
    options[0].hidden = true;
    card.querySelector("select").replaceChildren(...options);
  }
  listedClasses = JSON.stringify(classes());
}

function refresh() {
  if (listedClasses !== JSON.stringify(classes())) listClasses();
  const visible = onPage();
  cards().forEach((card, place) => {
    const photo = visible[place];
    card.classList.toggle("checked", isChecked(photo));
    card.classList.toggle("doubtful", photo.probability < DOUBTFUL);
    card.querySelector(".guess").textContent = caption(photo);
    card.querySelector("select").value = `=${labelOf(photo)}`;
    card.querySelector("input").checked = selected.has(photo);
    card.querySelector("button").disabled = !labelOf(photo);
  });
  byId("undo").disabled = !history.length;
  byId("clear").disabled = !work.size;
  const warning = isKept ? "" : " This browser can't keep your work, so save before you leave.";
  say(`${photos.filter(isChecked).length} of ${photos.length} checked, ${selected.size} selected.${warning}`);
}

function showPage(number) {
  const pages = Math.max(1, Math.ceil(shown.length / PAGE_SIZE));
  page = Math.min(Math.max(number, 0), pages - 1);
  selected.clear();
  current = anchor = 0;
  byId("photos").replaceChildren(...onPage().map(makeCard));
  byId("place").textContent = `Page ${page + 1} of ${pages}`;
  for (const button of document.querySelectorAll("[data-step]")) {
    button.disabled = button.dataset.step < 0 ? page === 0 : page === pages - 1;
  }
  listClasses();
  refresh();
}

function applyFilter() {
  const value = byId("filter").value;
  const tests = { all: () => true, open: (photo) => !isChecked(photo), done: isChecked };
  shown = photos.filter(tests[value] ?? ((photo) => `=${labelOf(photo)}` === value));
  showPage(0);
}

// ---- mouse and keys

let anchor = 0; // where a range starts

function select(place, isRange) {
  const visible = onPage();
  if (isRange) visible.slice(Math.min(anchor, place), Math.max(anchor, place) + 1).forEach((each) => selected.add(each));
  else if (!selected.delete(visible[place])) selected.add(visible[place]);
  anchor = place;
  refresh();
}

function selectPage() {
  if (selected.size === onPage().length) selected.clear();
  else onPage().forEach((photo) => selected.add(photo));
  refresh();
}

function move(steps) {
  const last = shown.length - 1;
  const target = Math.max(0, Math.min(page * PAGE_SIZE + current + steps, last));
  if (Math.floor(target / PAGE_SIZE) !== page) showPage(Math.floor(target / PAGE_SIZE));
  cards()[target % PAGE_SIZE]?.focus();
}

/** Whether the card that keys act on has the focus and can be seen. */
function isAtCard() {
  const box = cards()[current]?.getBoundingClientRect();
  return cards()[current]?.contains(document.activeElement) && box.bottom > 0 && box.top < innerHeight;
}

/** Label the selected photos, or else the current one, and go on to the next. */
function act(label) {
  const hadSelection = selected.size > 0;
  if (!hadSelection && !isAtCard()) return say("Select some photos first.");
  setLabels(hadSelection ? [...selected] : onPage().slice(current, current + 1), label);
  move(hadSelection ? 0 : 1);
}

function onKey(event) {
  const isTyping = event.target.matches("#class, select");
  const isPressing = event.target.matches("button, summary, input") && [" ", "Enter"].includes(event.key);
  if (event.key === "Escape") return move(0);
  if (isTyping || isPressing || event.ctrlKey || event.metaKey || event.altKey || !shown.length) return;
  const columns = getComputedStyle(byId("photos")).gridTemplateColumns.split(" ").length;
  const actions = {
    arrowleft: () => move(-1),
    arrowright: () => move(1),
    arrowup: () => move(-columns),
    arrowdown: () => move(columns),
    enter: () => act(),
    " ": () => select(current, event.shiftKey),
    a: selectPage,
    c: () => {
      if (!selected.size && isAtCard()) select(current);
      byId("class").focus();
    },
    u: undo,
    s: save,
  };
  classes().slice(0, 9).forEach((name, number) => (actions[number + 1] = () => act(name)));
  const action = actions[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action();
}

document.addEventListener("keydown", onKey);
byId("all").onclick = selectPage;
byId("confirm").onclick = () => (selected.size ? act() : say("Select some photos first."));
byId("clear").onclick = clearWork;
byId("undo").onclick = undo;
byId("save").onclick = save;
byId("filter").onchange = applyFilter;
byId("assign").onsubmit = (event) => {
  event.preventDefault();
  const label = typedClass(byId("class").value);
  if (!label) return say("Type a class first.");
  if (!selected.size) return say("Select some photos first.");
  byId("class").value = "";
  act(label);
};
for (const button of document.querySelectorAll("[data-step]")) {
  button.onclick = () => {
    showPage(page + Number(button.dataset.step));
    move(0);
  };
}
addEventListener("storage", () => {
  restore(); // the page is open in another tab too
  refresh();
});

const part = photos.length < data.total ? `The ${photos.length} least certain of ` : "";
byId("title").textContent = `${part}${data.total} photos from ${data.folder}`;
byId("opening").textContent = photos.some((photo) => photo.label)
  ? "The least certain come first. Confirm or correct as many as you like, save the CSV, and label again with it."
  : "Give each photo a class, save the CSV, and label the whole folder with it.";
byId("advice").textContent = data.command
  ? `Save the CSV, move ${data.file} to the folder where you ran fslib, and run:`
  : `Save the CSV, and add the path of ${data.file} to the notebook's parameter support. Then run it again.`;
byId("command").textContent = data.command;
byId("command").hidden = !data.command;
byId("elsewhere").hidden = !isSandboxed;
window.history.scrollRestoration = "manual"; // the first card has the focus, so it should be in sight
restore();
showPage(0);
cards()[0]?.focus({ preventScroll: true });
