"use strict";
const STEP = 50;
const [label, kind, cell, count, more] = ["label", "kind", "cell", "count", "more"].map((id) => document.getElementById(id));
const mistakes = [...document.getElementById("list").children];
let pair = {}; // the matrix's cell that was chosen
let limit = STEP;

function matches(own) {
  const beside = own.beside ? own.beside.split(" ") : []; // the opposite mistakes of the same text, for multilabel
  const fits = (side) => !pair[side] || pair[side] === own[side] || (!own[side] && beside.includes(pair[side]));
  return (
    (!label.value || [own.gold, own.predicted].includes(label.value)) &&
    (!kind.value || kind.value === own.kind) &&
    (!pair.kind || (pair.kind === own.kind && !beside.length)) &&
    fits("gold") &&
    fits("predicted")
  );
}

function show() {
  const found = mistakes.filter((mistake) => matches(mistake.dataset));
  const visible = new Set(found.slice(0, limit));
  for (const mistake of mistakes) mistake.hidden = !visible.has(mistake);
  const counts = JSON.parse(label.selectedOptions[0].dataset.counts);
  const total = kind.value ? counts[kind.value] || 0 : Object.values(counts).reduce((a, b) => a + b);
  const leftOut = pair.about ? 0 : total - found.length;
  count.value = `${found.length.toLocaleString("en")} listed` + (leftOut ? `, ${leftOut.toLocaleString("en")} left out` : "");
  more.hidden = found.length <= limit;
  cell.hidden = !pair.about;
  cell.textContent = `${pair.about} ×`;
}

function filter(chosen) {
  pair = chosen;
  limit = STEP;
  show();
}

label.onchange = kind.onchange = cell.onclick = () => filter({});
more.onclick = () => {
  limit += 4 * STEP;
  show();
};
document.addEventListener("click", (event) => {
  const chosen = event.target.closest("[data-about], [data-label]");
  if (!chosen) return;
  label.value = chosen.dataset.label || "";
  kind.value = "";
  filter(chosen.dataset);
  document.getElementById("mistakes").scrollIntoView();
});
show();
