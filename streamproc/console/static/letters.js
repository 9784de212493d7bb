// Keeps ticks with their letters, and the answers to forms out of the history.

{
  // A browser cannot go Back to the answer to a form. Once it has an address, Back asks for that.
  const { address } = document.currentScript.dataset;
  if (address) history.replaceState(null, "", address);

  // The address holds the ticked ids, so Back, Reload and each refresh get them from the server. A browser
  // that restored them itself would go by position, and tick whichever letters had moved there.
  const tickBoxes = () => [...document.querySelectorAll("input[name=ids][type=checkbox]")];

  function saveTicks() {
    const url = new URL(location);
    url.searchParams.delete("ticked");
    for (const box of tickBoxes()) if (box.checked) url.searchParams.append("ticked", box.value);
    if (url.href !== location.href) history.replaceState(null, "", url);
  }

  // A refresh may have been asked for before the latest tick.
  function restoreTicks() {
    const ticked = new Set(new URL(location).searchParams.getAll("ticked"));
    const wrong = tickBoxes().filter((box) => box.checked !== ticked.has(box.value));
    for (const box of wrong) box.checked = !box.checked;
    wrong[0]?.dispatchEvent(new Event("change", { bubbles: true }));
  }

  const results = document.getElementById("results");
  if (results) {
    // On the window, so that "Select all" has had its turn.
    addEventListener("change", ({ target }) => results.contains(target) && saveTicks());
    addEventListener("pageshow", restoreTicks);
    new MutationObserver(restoreTicks).observe(results, { childList: true, subtree: true, attributeFilter: ["value"] });

    // A form that does not carry the ticks, such as a group's Retry, has to come back to them.
    results.addEventListener("formdata", ({ target, formData }) => {
      if (target.id === "letters") return;
      const back = new URL(formData.get("next"), location);
      for (const box of tickBoxes()) if (box.checked) back.searchParams.append("ticked", box.value);
      formData.set("next", back.pathname + back.search);
    }, true);
  }
}
