// Keeps a page up to date. Every page works without it.

const REFRESH_MS = 2000;
const TEXT_BOXES = "textarea, input:not([type=hidden], [type=checkbox])";
const SUBJECTS = "[type=hidden]:is([name=node], [name=name], [name=ids], [name=error_type])";
let pressing = false;

// Replacing a part would take away what the reader has ticked, marked, typed or is about to click.
function isInUse(part) {
  const selection = getSelection();
  const marked = !selection.isCollapsed && selection.containsNode(part, true);
  const typed = [...part.querySelectorAll(TEXT_BOXES)].some(
    (box) => box === document.activeElement || box.value !== box.defaultValue,
  );
  return pressing || marked || typed || part.querySelector("input:checked");
}

// What a control does, and to what. The focus goes only to one that does the same.
function purposeOf(control) {
  const href = control.getAttribute("href");
  if (href) return href;
  const subjects = control.matches("button") ? (control.form?.querySelectorAll(SUBJECTS) ?? []) : [];
  const action = control.getAttribute("formaction") ?? control.form?.getAttribute("action");
  return JSON.stringify([control.tagName, action, control.name, control.value, [...subjects].map((each) => each.value)]);
}

function replace(part, next) {
  const purpose = part.contains(document.activeElement) && purposeOf(document.activeElement);
  const alike = () => [...part.querySelectorAll("a, button, input, summary")].filter((each) => purposeOf(each) === purpose);
  const place = purpose ? alike().indexOf(document.activeElement) : -1;
  const { scrollLeft, scrollTop } = part;
  part.replaceChildren(...next.childNodes);
  part.scrollTo(scrollLeft, scrollTop);
  if (place >= 0) alike()[place]?.focus({ preventScroll: true });
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(20000) });
  if (response.redirected) return location.reload(); // The session has ended.
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  let state = "live";
  for (const part of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(part.id);
    if (!next || next.innerHTML === part.innerHTML) continue;
    if (isInUse(part)) {
      state = "frozen";
      continue;
    }
    replace(part, next);
  }
  return state;
}

async function keepFresh(pulse) {
  pulse.hidden = false;
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (document.hidden) continue;
    pulse.textContent = pulse.dataset.state = await refresh().catch(() => "offline");
  }
}

document.addEventListener("change", ({ target }) => {
  if (target.matches(".filters select")) target.form.requestSubmit();
});
document.addEventListener("pointerdown", () => (pressing = true));
for (const name of ["pointerup", "pointercancel", "contextmenu"]) {
  document.addEventListener(name, () => (pressing = false));
}

// A browser cannot go Back to the answer to a form. Once it has an address, Back asks for that.
if (document.body.dataset.address) history.replaceState(null, "", document.body.dataset.address);
if ("refresh" in document.body.dataset) keepFresh(document.getElementById("pulse"));
