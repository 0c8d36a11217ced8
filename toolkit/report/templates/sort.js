// Sorts a table by the heading that is clicked: numbers by value, and empty cells last.
for (const table of document.querySelectorAll("table.sortable")) {
  const [head, ...rows] = table.rows;
  for (const heading of head.cells) {
    heading.onclick = () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      for (const other of head.cells) other.ariaSort = null;
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      const text = (row) => row.cells[heading.cellIndex].textContent;
      rows.sort((a, b) => {
        const [x, y] = [text(a), text(b)];
        const gap = parseFloat(x) - parseFloat(y);
        return !x - !y || sign * (Number.isNaN(gap) ? x.localeCompare(y) : gap);
      });
      head.parentNode.append(...rows);
    };
  }
}
