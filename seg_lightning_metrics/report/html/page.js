// The table of cases, its pictures, and the buttons that copy. A row is a place in the columns of the data.

const FIRST_ROWS = 500;  // more would make each change of the table slow
const MOST_PRINTED_ROWS = 10000;  // unless more are on the screen
const MOST_CHOICES = 200;  // in a list. A filter with more takes typed text
const GALLERY_SIZE = 6;
const [CASE, CLASS, STATUS] = [0, 1, 2];

const byId = id => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const columns = data.columns.map(column => ({...column, cells: column.cells ? column.cells.split(" ") : []}));
const body = byId("cases").tBodies[0];
const filters = new Map();  // the input of each column of text

let order = columns[CASE].cells.map((_, row) => row);
let matching = order;
let limit = FIRST_ROWS;
let chosen = null;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function textAt(column, row) {
  const {words, cells} = columns[column];
  return words ? words[cells[row]] : cells[row];
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

// Rows

function rowElement(row) {
  const cells = columns.map(({words}, column) => element("td", words ? {className: "text"} : {}, textAt(column, row)));
  const line = element("tr", {tabIndex: -1}, ...cells);
  line.dataset.row = row;
  line.classList.toggle("has-picture", Boolean(data.pictures[row]?.url));
  cells[STATUS].classList.toggle("fault", data.faults.includes(textAt(STATUS, row)));
  return line;
}

function showRows(most = limit) {
  const lines = document.createDocumentFragment();
  for (const row of matching.slice(0, most)) lines.append(rowElement(row));
  body.replaceChildren(lines);
  markChosenRow();

  const set = [...filters].filter(([, input]) => input.value);
  const conditions = set.map(([column, input]) => `${columns[column].heading}: ${input.value}`).join(", ");
  const part = matching.length > most ? `The first ${most.toLocaleString("en")} of ` : "";
  byId("count").textContent = `${part}${counted(matching.length, "row")}${conditions && ` (${conditions})`}.`;
  byId("more").hidden = matching.length <= most;
}

function sortRows(column, sign) {
  const {words, cells} = columns[column];
  const ranks = words && (column === STATUS ? words.map((_, place) => place) : ranksOf(words));
  order = sortedBy(cells.map(cell => words ? ranks[cell] : numberIn(cell)), sign);
  filterRows();
}

// Filters

// A whole name matches only itself, so that "case1" does not bring "case10" with it.
function accepts(column, wanted) {
  const {words, cells} = columns[column];
  const isWhole = words.includes(wanted);
  const accepted = words.map(word => isWhole ? word === wanted : word.toLowerCase().includes(wanted.toLowerCase()));
  return row => accepted[cells[row]];
}

function filterRows() {
  matching = order;
  for (const [column, input] of filters) {
    if (input.value) matching = matching.filter(accepts(column, input.value));
  }
  limit = FIRST_ROWS;
  showRows();
  byId("cases").parentElement.scrollTop = 0;
}

function addFilter({heading, words}, column) {
  if (!words) return;
  const choices = column === CLASS || column === STATUS ? words : [...words].sort(collator.compare);
  const input = column === CASE || words.length > MOST_CHOICES
    ? element("input", {type: "search", placeholder: "all", size: 16})
    : element("select", {}, new Option("all", ""), ...choices.map(word => new Option(word, word)));
  input.name = heading;
  input.addEventListener("input", () => {
    filterRows();
    choose(matching[0]);
  });
  filters.set(column, input);
  byId("filters").append(element("label", {}, `${heading} `, input));
}

// A link in the highlights filters by class and status. It chooses the row of its case, or else the worst.
function follow(link) {
  for (const input of filters.values()) input.value = "";
  filters.get(CLASS).value = link.dataset.class;
  filters.get(STATUS).value = link.dataset.status;
  filterRows();
  const place = Math.max(matching.findIndex(row => textAt(CASE, row) === link.dataset.case), 0);
  limit = Math.max(limit, place + 1);
  showRows();
  choose(matching[place]);
  body.rows[place]?.scrollIntoView({block: "nearest"});
}

// Pictures

function pictureOf(row) {
  const picture = data.pictures[row];
  if (picture?.url) {
    return [element("img", {src: picture.url, alt: picture.caption}), element("figcaption", {}, picture.caption)];
  }
  const parts = [`There is no picture of ${textAt(CLASS, row)} in case ${textAt(CASE, row)}. `];
  if (picture) {
    parts.push("The report has one, but this page had no room. To see it, save a part of the report, made with ");
    parts.push(element("code", {}, "report.select(cases=…)"), ".");
  } else if (data.emptyStatuses.includes(textAt(STATUS, row))) {
    parts.push("Both masks are empty.");
  } else {
    parts.push("For a picture of every row, score again with ", element("code", {}, 'worst_cases="all"'));
    parts.push(", or with ", element("code", {}, "--worst-cases all"), " on the command line.");
  }
  return [element("figcaption", {className: "for-screen"}, ...parts)];
}

// The chosen row is the table's one stop for the Tab key. The arrow keys go on from there.
function markChosenRow() {
  for (const line of body.querySelectorAll("[tabindex='0']")) {
    line.tabIndex = -1;
    line.removeAttribute("aria-current");
  }
  const line = body.querySelector(`[data-row="${chosen}"]`);
  line?.setAttribute("aria-current", "true");
  (line ?? body.rows[0])?.setAttribute("tabindex", "0");
}

function choose(row) {
  chosen = row;
  markChosenRow();
  byId("picture").replaceChildren(...(row === undefined ? [] : pictureOf(row)));
}

function chooseLine(line) {
  if (!line) return;
  choose(Number(line.dataset.row));
  line.focus({preventScroll: true});
  line.scrollIntoView({block: "nearest"});
}

// The worst row of each of the first classes in the table.
function fillGallery() {
  const byClass = new Map();
  for (const row of order) {
    const isNew = !byClass.has(textAt(CLASS, row));
    if (isNew && data.pictures[row]?.url && byClass.size < GALLERY_SIZE) byClass.set(textAt(CLASS, row), row);
  }
  byId("gallery")?.append(...[...byClass.values()].map(row => element("figure", {}, ...pictureOf(row))));
}

// Copying

// A browser may refuse the clipboard, as on a page that is served without HTTPS. Then the text is shown, selected.
async function copy(button) {
  const text = data.copies[button.dataset.copy];
  const message = button.parentElement.querySelector("output");
  try {
    await navigator.clipboard.writeText(text);
    message.textContent = "Copied.";
  } catch {
    byId("to-copy")?.remove();
    button.parentElement.append(element("textarea", {id: "to-copy", readOnly: true, value: text}));
    byId("to-copy").select();
    message.textContent = "The browser did not allow it. Copy the selected text.";
  }
}

// Events

onSort(byId("cases"), sortRows);
body.addEventListener("click", event => {
  chooseLine(event.target.closest("tr"));
  byId("picture").scrollIntoView({block: "nearest"});
});
body.addEventListener("keydown", event => {
  const line = event.target;
  const next = {ArrowDown: line.nextElementSibling, ArrowUp: line.previousElementSibling, Enter: line}[event.key];
  if (next) event.preventDefault();
  chooseLine(next);
});
byId("more").addEventListener("click", () => {
  limit *= 4;
  showRows();
});
for (const link of document.querySelectorAll("#highlights a")) link.addEventListener("click", () => follow(link));
for (const button of document.querySelectorAll("[data-copy]")) button.addEventListener("click", () => copy(button));
addEventListener("beforeprint", () => showRows(Math.max(limit, MOST_PRINTED_ROWS)));
addEventListener("afterprint", () => showRows());

columns.forEach(addFilter);
showRows();
choose(order[0]);
fillGallery();
