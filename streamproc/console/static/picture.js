// Zooms and pans the topology. Without it, the picture fits its card.

const picture = document.getElementById("picture");
const STEP = 1.5;
const LARGEST = 2;
const drawing = () => picture.querySelector("svg");
const naturalWidth = () => drawing().viewBox.baseVal.width;
let fittedWidth = 0;

// The width is kept on the frame, which outlives a refresh. The point at x, y stays where it is.
function zoomTo(width, x, y) {
  const before = drawing().getBoundingClientRect();
  if (!picture.classList.contains("zoomed")) fittedWidth = before.width;
  width = Math.min(width, naturalWidth() * LARGEST);
  picture.classList.toggle("zoomed", width > fittedWidth + 1);
  picture.style.setProperty("--width", `${width}px`);
  const after = drawing().getBoundingClientRect();
  const scale = after.width / before.width;
  picture.scrollBy(after.left + (x - before.left) * scale - x, after.top + (y - before.top) * scale - y);
}

const zoomBy = (factor, x, y) => zoomTo(drawing().getBoundingClientRect().width * factor, x, y);

for (const button of document.querySelectorAll("[data-zoom]")) {
  button.parentElement.hidden = false;
  button.addEventListener("click", () => {
    const frame = picture.getBoundingClientRect();
    const factor = { in: STEP, out: 1 / STEP, fit: 0 }[button.dataset.zoom];
    zoomBy(factor, frame.left + frame.width / 2, frame.top + frame.height / 2);
  });
}
picture.addEventListener("click", (event) => {
  const isSmall = drawing().getBoundingClientRect().width < naturalWidth() * 0.8;
  if (isSmall && !picture.classList.contains("zoomed") && !event.target.closest("a")) {
    zoomTo(naturalWidth(), event.clientX, event.clientY);
    picture.scrollIntoView({ block: "nearest" }); // The frame has grown, perhaps past the window's edge.
  }
});
picture.addEventListener("wheel", (event) => {
  if (!event.ctrlKey) return; // A pinch on a touchpad comes as this too.
  event.preventDefault();
  zoomBy(Math.exp(-event.deltaY / 200), event.clientX, event.clientY);
}, { passive: false });
picture.addEventListener("pointermove", (event) => {
  if (event.pointerType === "mouse" && event.buttons === 1) picture.scrollBy(-event.movementX, -event.movementY);
});
