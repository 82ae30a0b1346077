// Only a page of rows is ever in the document, so that a large run opens quickly.
const PAGE_ROWS = 200;
const PRINTED_ROWS = 1000;

const byId = (id) => document.getElementById(id);
const { rows, warnings } = JSON.parse(byId("rows").textContent);
const headings = [...byId("cases").tHead.rows[0].cells];
const body = byId("cases").tBodies[0];
const collator = new Intl.Collator("en", { numeric: true });

for (const row of rows) {
  const remarks = (row.warnings ?? []).map((number) => `Warning: ${warnings[number]}.`);
  if (row.remark) remarks.unshift(row.remark);
  if (row.carried_from) remarks.push(`Carried over from ${row.carried_from}.`);
  if (remarks.length) row.remarks = remarks.join("\n");
  if (row.inputs) row.shapes = `${row.inputs}\n\u2192 ${row.outputs}`;
}

let sorted = rows;
let matching = rows;

function cellText(value) {
  if (typeof value !== "number") return value ?? "";
  if (Number.isInteger(value) && value < 1e10) return String(value);
  const isPlain = value >= 0.001 && value < 1000;
  return isPlain ? value.toPrecision(3) : value.toExponential(2);
}

function show(count) {
  const lines = document.createDocumentFragment();
  for (const row of matching.slice(0, count)) {
    const line = lines.appendChild(document.createElement("tr"));
    for (const heading of headings) {
      const key = heading.dataset.key;
      const cell = line.insertCell();
      cell.dataset.key = key;
      cell.className = key === "status" ? row.status : heading.className;
      cell.textContent = cellText(row[key]);
    }
  }
  body.replaceChildren(lines);
  const isCut = count < matching.length;
  byId("shown").textContent = `${matching.length} of ${rows.length} cases`;
  byId("cut").textContent = isCut ? `(the first ${count} are shown; cases.csv has all)` : "";
  byId("more").hidden = !isCut;
}

function searchText(row) {
  row.text ??= headings.map((heading) => cellText(row[heading.dataset.key])).join(" ").toLowerCase();
  return row.text;
}

function filter() {
  const words = byId("words").value.toLowerCase().split(/\s+/).filter(Boolean);
  const status = byId("status").value;
  matching = sorted.filter(
    (row) => (!status || row.status === status) && words.every((word) => searchText(row).includes(word))
  );
  show(PAGE_ROWS);
}

function compareFigures(first, second) {
  // JSON has no NaN or infinity, so those come as text. They are worse than any number.
  const size = (value) => (typeof value === "number" ? value : Number.MAX_VALUE);
  return size(first) - size(second);
}

function sortBy(heading) {
  const key = heading.dataset.sort ?? heading.dataset.key;
  const isErrorFigure = heading.classList.contains("number");
  const compare = isErrorFigure || heading.dataset.sort ? compareFigures : collator.compare;
  // The first click on a column of errors brings the largest to the top.
  const before = heading.getAttribute("aria-sort");
  const descends = before ? before === "ascending" : isErrorFigure;
  for (const other of headings) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descends ? "descending" : "ascending");

  // Rows that have nothing in this column stay at the end either way.
  const filled = rows.filter((row) => key in row);
  const empty = rows.filter((row) => !(key in row));
  const sign = descends ? -1 : 1;
  filled.sort((first, second) => sign * compare(first[key], second[key]));
  sorted = filled.concat(empty);
  filter();
}

// Paper has no buttons, so it gets more rows, and every diagnosis unfolded.
addEventListener("beforeprint", () => {
  const rowsOnScreen = body.rows.length;
  const folded = [...document.querySelectorAll("details:not([open])")];
  for (const details of folded) details.open = true;
  show(Math.max(rowsOnScreen, PRINTED_ROWS));
  const restore = () => {
    for (const details of folded) details.open = false;
    show(rowsOnScreen);
  };
  addEventListener("afterprint", restore, { once: true });
});

for (const heading of headings) heading.onclick = () => sortBy(heading);
byId("words").oninput = filter;
byId("status").onchange = filter;
byId("more").onclick = () => show(body.rows.length + PAGE_ROWS);
filter();
