"use strict";
// The filters live in the address: #label=PER&kind=missed, or #cell=LOC:PER.
const FIRST = 50;
const STEP = 200;
const byId = (id) => document.getElementById(id);
const [label, kind, cell, count, more, jump] = ["label", "kind", "cell", "count", "more", "jump"].map(byId);
const mistakes = [...byId("list").children];
const choices = [...document.querySelectorAll("[data-filter]")]; // the buttons of labels and cells
const names = new Map([...label.options, ...kind.options].map((option) => [option, option.text]));
const number = (value) => value.toLocaleString("en");
let limit = FIRST;

// How many mistakes have this label and kind, with those that the file leaves out.
function total(labelOption, kindOption) {
  const counts = JSON.parse(labelOption.dataset.counts);
  return kindOption.value ? counts[names.get(kindOption)] || 0 : Object.values(counts).reduce((a, b) => a + b);
}

// Sets the menus from the address. It returns the chosen cell's button, if there is one.
function readAddress() {
  const asked = Object.fromEntries(location.hash.slice(1).split("&").map((part) => part.split("=")));
  const chosen = choices.find((button) => button.dataset.filter === `cell=${asked.cell}`);
  for (const menu of [label, kind]) {
    menu.selectedIndex = chosen ? 0 : Math.max(0, [...menu.options].findIndex(({ value }) => value === asked[menu.id]));
  }
  return chosen;
}

function show() {
  const chosen = readAddress();
  const wanted = { label: label.value, kind: kind.value, cell: chosen?.dataset.filter.replace("cell=", "") };
  const filters = Object.entries(wanted).filter(([, value]) => value);
  const found = mistakes.filter(({ dataset }) => filters.every(([name, value]) => dataset[name].split(" ").includes(value)));
  const visible = new Set(found.slice(0, limit));
  for (const mistake of mistakes) mistake.hidden = !visible.has(mistake);

  const [ownLabel, ownKind] = [label.selectedOptions[0], kind.selectedOptions[0]];
  for (const option of label.options) option.text = `${names.get(option)} (${number(total(option, ownKind))})`;
  for (const option of kind.options) option.text = `${names.get(option)} (${number(total(ownLabel, option))})`;
  const all = chosen ? Number(chosen.dataset.times) : total(ownLabel, ownKind);
  const leftOut = all > found.length ? `; ${number(all - found.length)} left out of this file` : "";
  count.value = `Showing ${number(visible.size)} of ${number(all)}${leftOut}.`;
  more.hidden = found.length <= limit;
  more.textContent = `Show ${number(Math.min(STEP, found.length - visible.size))} more`;
  cell.hidden = !chosen;
  cell.textContent = chosen ? `${chosen.title} ×` : "";
  return found;
}

function filter(address) {
  history.pushState(null, "", `#${address || "mistakes"}`);
  limit = FIRST;
  show();
}

function jumpToMistakes() {
  jump.focus();
  byId("mistakes").scrollIntoView();
}

label.onchange = kind.onchange = () => {
  const menus = [label, kind].filter((menu) => menu.value);
  history.replaceState(null, "");
  filter(menus.map((menu) => `${menu.id}=${menu.value}`).join("&"));
};
cell.onclick = () => {
  filter("");
  jumpToMistakes();
};
more.onclick = () => {
  limit += STEP;
  const next = show()[limit - STEP];
  next.tabIndex = -1;
  next.focus();
};
document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-filter]");
  if (!button) return;
  history.replaceState({ leftBy: choices.indexOf(button) }, ""); // for Back to return to
  filter(button.dataset.filter);
  jumpToMistakes();
});
addEventListener("popstate", ({ state }) => {
  limit = FIRST;
  show();
  choices[state?.leftBy]?.focus();
});

// A matrix is one stop for the Tab key, and the arrow keys move between its red cells.
function neighbour(buttons, from, key) {
  const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[key];
  if (key === "ArrowLeft" || key === "ArrowRight") return buttons[buttons.indexOf(from) + step];
  const down = (button) => step * (button.closest("tr").rowIndex - from.closest("tr").rowIndex);
  const across = (button) => Math.abs(button.parentNode.cellIndex - from.parentNode.cellIndex);
  return buttons.filter((button) => down(button) > 0).sort((a, b) => down(a) - down(b) || across(a) - across(b))[0];
}

for (const matrix of document.querySelectorAll(".matrix")) {
  const buttons = [...matrix.querySelectorAll("button")];
  const stopAt = (stop) => buttons.forEach((button) => (button.tabIndex = button === stop ? 0 : -1));
  stopAt(buttons[0]);
  matrix.addEventListener("focusin", ({ target }) => stopAt(target));
  matrix.addEventListener("keydown", (event) => {
    if (!event.key.startsWith("Arrow") || event.altKey || event.metaKey) return;
    event.preventDefault();
    neighbour(buttons, event.target, event.key)?.focus();
  });
}

show();
if (location.hash.includes("=")) jumpToMistakes();
