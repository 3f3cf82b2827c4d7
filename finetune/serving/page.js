const byId = (id) => document.getElementById(id);
const form = document.querySelector("form");
let latest = 0; // so that a slow answer never replaces a newer one

function verdict(record) {
  if (record.error) return record.error;
  if (record.abstained) return `No answer: the certainty is only ${record.certainty.toFixed(2)}.`;
  if ("labels" in record) return record.labels.join(", ") || "No labels.";
  if ("label" in record) return "score" in record ? `${record.label} (${record.score.toFixed(2)})` : `${record.label}`;
  if ("spans" in record) return record.spans.length ? "" : "No spans.";
  return "No answer.";
}

function mark(span) {
  const element = document.createElement("mark");
  element.dataset.label = span.label;
  element.title = span.score?.toFixed(2) ?? "";
  element.style.setProperty("--hue", [...span.label].reduce((hue, char) => (hue * 31 + char.codePointAt(0)) % 360, 0));
  return element;
}

function highlighted(text, spans) {
  const chars = [...text]; // offsets count code points, and a string's indices do not
  const open = [{ element: document.createDocumentFragment(), end: chars.length }];
  let at = 0;
  const writeTo = (end) => {
    open.at(-1).element.append(chars.slice(at, end).join(""));
    at = end;
  };
  const closeTo = (place) => {
    while (open.length > 1 && open.at(-1).end <= place) {
      writeTo(open.at(-1).end);
      open.pop();
    }
    writeTo(place);
  };
  for (const span of spans.toSorted((a, b) => a.start - b.start || b.end - a.end)) {
    closeTo(span.start);
    const outer = open.at(-1);
    open.push({ element: outer.element.appendChild(mark(span)), end: Math.min(span.end, outer.end) });
  }
  closeTo(chars.length);
  return open[0].element;
}

async function predict() {
  const inputs = { text: byId("text").value };
  const pair = byId("pair");
  if (pair.value || "needed" in pair.parentElement.dataset) inputs.text_pair = pair.value;
  const headers = { "Content-Type": "application/json" };
  if (byId("token").value) headers.Authorization = `Bearer ${byId("token").value.trim()}`;
  try {
    const response = await fetch("predict", { method: "POST", headers, body: JSON.stringify({ inputs }) });
    return await response.json();
  } catch (error) {
    return { error: `The server did not answer: ${error.message}` };
  }
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const number = ++latest;
  const record = await predict();
  if (number !== latest) return;
  byId("verdict").textContent = verdict(record);
  byId("spans").replaceChildren(record.spans ? highlighted(record.text, record.spans) : "");
  byId("record").textContent = JSON.stringify(record, null, 2);
  byId("result").hidden = false;
});

form.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
