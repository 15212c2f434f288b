// What all tables share: sorting, names that stay in view, and printing. `data-names` counts the columns of names.

const UNDEFINED = "–";
const PRINTED_WIDTH = 104;  // characters of a table that fit across a sheet of paper
const CELL_PADDING = 2;
const collator = new Intl.Collator(undefined, {numeric: true});

function numberIn(text) {
  return parseFloat(text.replace("inf", "Infinity"));
}

// Each word's place in the sorted list, so that words can be sorted like numbers. A collator would put 0.9 before 0.75.
function ranksOf(words) {
  if (words.every(word => word === UNDEFINED || !isNaN(word))) return words.map(Number);
  const ranks = new Map([...new Set(words)].sort(collator.compare).map((word, rank) => [word, rank]));
  return words.map(word => word === UNDEFINED ? NaN : ranks.get(word));
}

// Rows without a value stay last, in both directions.
function sortedBy(keys, sign) {
  const order = (a, b) => isNaN(a) - isNaN(b) || sign * ((a > b) - (a < b));
  return keys.map((_, row) => row).sort((a, b) => order(keys[a], keys[b]));
}

function onSort(table, sort) {
  const headings = [...table.tHead.rows[0].cells];
  for (const heading of headings) {
    heading.addEventListener("click", () => {
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      sort(heading.cellIndex, sign);
    });
  }
}

function countNames(table) {
  return Number(table.dataset.names ?? 1);
}

function makeSortable(table) {
  const rows = [...table.tBodies[0].rows];
  onSort(table, (column, sign) => {
    const texts = rows.map(row => row.cells[column].textContent);
    const keys = column < countNames(table) ? ranksOf(texts) : texts.map(numberIn);
    table.tBodies[0].replaceChildren();
    for (const row of sortedBy(keys, sign)) table.tBodies[0].append(rows[row]);
  });
}

function keepNamesInView(table) {
  const first = table.rows[0].cells[0];
  const measure = () => table.style.setProperty("--first-width", `${first.getBoundingClientRect().width}px`);
  new ResizeObserver(measure).observe(first);
}

// The columns in groups that fit across a sheet. Each group starts with the names.
function groupsOfColumns(table) {
  const widths = [];
  for (const row of table.rows) {
    [...row.cells].forEach((cell, column) => {
      widths[column] = Math.max(widths[column] ?? 0, cell.textContent.length + CELL_PADDING);
    });
  }
  const names = [...Array(countNames(table)).keys()];
  const widthOf = columns => columns.reduce((sum, column) => sum + widths[column], 0);
  const room = Math.max(PRINTED_WIDTH - widthOf(names), PRINTED_WIDTH / 2);
  const groups = [[]];
  for (let column = names.length; column < widths.length; column++) {
    if (groups.at(-1).length && widthOf([...groups.at(-1), column]) > room) groups.push([]);
    groups.at(-1).push(column);
  }
  return groups.map(group => [...names, ...group]);
}

// Paper cannot scroll, so a wide table is printed in parts, one below the other.
function splitForPrint(table) {
  const groups = groupsOfColumns(table);
  if (groups.length === 1) return;
  for (const group of groups) {
    const part = table.cloneNode(true);
    part.removeAttribute("id");
    part.className = "for-print";
    for (const row of part.querySelectorAll("tr")) row.replaceChildren(...group.map(column => row.cells[column]));
    table.before(part);
  }
}

function removePrintedParts() {
  for (const part of document.querySelectorAll(".for-print")) part.remove();
}

// This waits for the page's own script, which adds rows to a table and has more to add before printing.
addEventListener("DOMContentLoaded", () => {
  const tables = document.querySelectorAll("table");
  document.querySelectorAll("table.sortable").forEach(makeSortable);
  document.querySelectorAll("table[data-names='2']").forEach(keepNamesInView);
  addEventListener("beforeprint", () => {
    removePrintedParts();
    tables.forEach(splitForPrint);
  });
  addEventListener("afterprint", removePrintedParts);
});
