// Runs the dead letters' tick boxes. The address holds the ticked ids, so Back, Reload and each refresh get them
// from the server. A browser that restored them itself would go by position, and tick whichever letters had moved there.

const results = document.getElementById("results");
const boxes = () => [...document.querySelectorAll("input[name=ids][type=checkbox]")];

function showTicks() {
  const ticked = boxes().filter((box) => box.checked).length;
  for (const button of document.querySelectorAll("[data-needs-ticks]")) button.disabled = !ticked;
  const all = document.querySelector("[data-tick-all]");
  if (all) {
    all.checked = ticked > 0 && ticked === boxes().length;
    all.indeterminate = ticked > 0 && !all.checked;
  }
}

function withTicks(address) {
  const url = new URL(address, location);
  url.searchParams.delete("ticked");
  for (const box of boxes()) if (box.checked) url.searchParams.append("ticked", box.value);
  return url.pathname + url.search;
}

// A refresh may have been asked for before the latest tick.
function restoreTicks() {
  const ticked = new Set(new URL(location).searchParams.getAll("ticked"));
  for (const box of boxes()) box.checked = ticked.has(box.value);
  showTicks();
}

if (results) {
  results.addEventListener("change", ({ target }) => {
    if (target.matches("[data-tick-all]")) for (const box of boxes()) box.checked = target.checked;
    history.replaceState(null, "", withTicks(location));
    showTicks();
  });
  restoreTicks();
  addEventListener("pageshow", restoreTicks);
  new MutationObserver(restoreTicks).observe(results, { childList: true });

  // A form that does not carry the ticks, such as a group's Retry, has to come back to them.
  results.addEventListener("formdata", ({ target, formData }) => {
    if (target.id !== "letters") formData.set("next", withTicks(formData.get("next")));
  }, true);
}
