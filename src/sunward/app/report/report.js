// A header sorts its table: figures from the largest, names from A, and again the other way.
function sortBy(header) {
  const isFigure = header.classList.contains("figure");
  const before = header.getAttribute("aria-sort");
  const descending = before === null ? isFigure : before === "ascending";
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const cellOf = (row) => row.cells[header.cellIndex];
  const order = isFigure
    ? (a, b) => (cellOf(a).dataset.value ?? -1) - (cellOf(b).dataset.value ?? -1)
    : (a, b) => cellOf(a).textContent.localeCompare(cellOf(b).textContent, "en", { numeric: true });
  const body = header.closest("table").tBodies[0];
  const rows = [...body.rows].sort((a, b) => (descending ? order(b, a) : order(a, b)));
  for (const row of rows) body.append(row);
}

for (const header of document.querySelectorAll("th")) {
  header.addEventListener("click", () => sortBy(header));
  header.addEventListener("keydown", (event) => event.key === "Enter" && sortBy(header));
}
