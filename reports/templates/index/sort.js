const collator = new Intl.Collator(undefined, {numeric: true});

function readSortKey(row, columnIndex) {
  const text = row.cells[columnIndex].textContent;
  return {row, text, value: parseFloat(text.replace(/[,<>]/g, "").replace("−", "-"))};
}

function sortByColumn(header) {
  const direction = header.ariaSort === "ascending" ? -1 : 1;
  for (const cell of header.parentElement.cells) cell.ariaSort = null;
  header.ariaSort = direction > 0 ? "ascending" : "descending";

  const body = header.closest("table").tBodies[0];
  const keys = Array.from(body.rows, row => readSortKey(row, header.cellIndex));
  if (header.classList.contains("num")) {
    // Missing numbers sort last in either direction.
    keys.sort((a, b) => isNaN(a.value) - isNaN(b.value) || direction * (a.value - b.value));
  } else {
    keys.sort((a, b) => direction * collator.compare(a.text, b.text));
  }
  body.replaceChildren(...keys.map(key => key.row));
}

for (const header of document.querySelectorAll(".sortable thead th")) {
  header.addEventListener("click", () => sortByColumn(header));
}
