// Every page works without this. It keeps parts of a page up to date, and reads charts out.
"use strict";

const busy = new WeakSet();
const due = new WeakMap();

// The answer is a page too. Each part of it with an id takes the place of ours.
async function refresh(part, url) {
  busy.add(part);
  try {
    const answer = await fetch(url, {signal: AbortSignal.timeout(60_000)});
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    document.getElementById("offline").hidden = true;
    if (!answer.ok) return report(part, page.getElementById("error")?.textContent);
    if (part.dataset.live && part.dataset.live !== url && !part.querySelector("[data-load]")) return;
    for (const id of [part.id, "problem", ...(part.id === "status" ? ["members"] : [])]) {
      swap(document.getElementById(id), page.getElementById(id));
    }
  } catch {
    document.getElementById("offline").hidden = false;
  } finally {
    busy.delete(part);
  }
}

function swap(ours, theirs) {
  if (!ours || !theirs || ours.isEqualNode(theirs)) return;
  if (ours.contains(document.activeElement) && document.activeElement.matches("select, input")) return;
  if (!getSelection().isCollapsed && ours.contains(getSelection().anchorNode)) return;
  for (const [at, select] of ours.querySelectorAll("select").entries()) {
    theirs.querySelectorAll("select")[at]?.options[select.selectedIndex]?.setAttribute("selected", "");
  }
  ours.replaceWith(theirs);
}

function report(part, text) {
  if (!text) return;
  const notice = Object.assign(document.createElement("p"), {className: "notice bad", role: "alert", textContent: text});
  const waiting = part.querySelector("[data-load]");
  if (waiting) waiting.replaceWith(Object.assign(notice, {title: "It is tried again"}));
  else document.getElementById("problem").replaceChildren(notice);
  if (waiting) notice.dataset.load = waiting.dataset.load;
}

function keepUp() {
  if (document.hidden) return;
  for (const it of document.querySelectorAll("[data-live], [data-load]")) {
    const part = it.closest("[id]");
    const seconds = part.querySelector("[data-soon]") ? 0.5 : Number(part.dataset.every ?? 2);
    if (!due.has(part)) due.set(part, it.dataset.load ? 0 : Date.now() + 1000 * seconds);
    if (busy.has(part) || Date.now() < due.get(part)) continue;
    due.set(part, Date.now() + 1000 * seconds);
    refresh(part, it.dataset.load ?? it.dataset.live);
  }
}
keepUp();
setInterval(keepUp, 250);

for (const form of document.querySelectorAll("[data-filters]")) {
  const search = () => {
    const url = `/?${new URLSearchParams([...new FormData(form)].filter(([, value]) => value))}`;
    const list = document.getElementById(form.dataset.filters);
    history.replaceState(null, "", url);
    list.dataset.live = url;
    due.set(list, 0);
  };
  form.addEventListener("input", search);
  form.addEventListener("submit", (event) => event.preventDefault());
}

// The event nearest to the pointer: its share of the axis, its time, its text and its id.
function pointedAt(event) {
  const drawing = event.target.closest("[data-area]");
  if (!drawing) return [];
  const figure = drawing.closest("figure"), box = drawing.getBoundingClientRect();
  const [left, right] = JSON.parse(drawing.dataset.area);
  const share = ((event.clientX - box.left) / box.width - left) / (right - left);
  const nearer = (one, other) => (Math.abs(other[0] - share) < Math.abs(one[0] - share) ? other : one);
  return [figure, ...JSON.parse(figure.dataset.readouts).reduce(nearer).slice(1)];
}

document.addEventListener("mousemove", (event) => {
  const [figure, time, text] = pointedAt(event);
  for (const output of document.querySelectorAll("figure output")) output.textContent = "";
  if (!figure) return;
  const clock = time && new Date(time).toLocaleTimeString("en-GB", {timeZone: figure.dataset.zone});
  figure.querySelector("output").textContent = clock ? `${clock} · ${text}` : text;
});

document.addEventListener("click", (event) => {
  const [figure, time, , id] = pointedAt(event);
  if (!figure) return;
  event.preventDefault();
  location.assign(`${figure.dataset.lookup}&${new URLSearchParams({at: time ? new Date(time).toISOString() : "", id})}`);
});
