// Sorts a table by the heading that is clicked, and filters it by the box above it.
for (const grid of document.querySelectorAll(".grid")) {
  const body = grid.querySelector("tbody");
  const rows = [...body.rows];
  const headings = [...grid.querySelectorAll("th")];
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const numeric = heading.classList.contains("n");
    // Numbers go largest first and names from A; a third click restores the tree's order.
    const cycle = numeric ? [null, "descending", "ascending"] : [null, "ascending", "descending"];
    const order = cycle[(cycle.indexOf(heading.getAttribute("aria-sort")) + 1) % 3];
    headings.forEach(other => other.removeAttribute("aria-sort"));
    const sorted = [...rows];
    if (order) {
      heading.setAttribute("aria-sort", order);
      const sign = order === "ascending" ? 1 : -1;
      const collator = new Intl.Collator("en", { numeric: true });
      // Among numbers, a word such as "parent" goes last with the blanks.
      const isBlank = cell => numeric ? !cell.dataset.value : cell.textContent === "";
      sorted.sort((a, b) => {
        const [x, y] = [a.cells[column], b.cells[column]];
        const blanks = isBlank(x) - isBlank(y);
        if (blanks) return blanks;
        return sign * (x.dataset.value && y.dataset.value ? x.dataset.value - y.dataset.value || 0 : collator.compare(x.textContent, y.textContent));
      });
    }
    body.classList.toggle("sorted", Boolean(order));
    body.append(...sorted);
  }));
  const box = grid.querySelector("input");
  const filter = () => {
    const words = box.value.toLowerCase().split(/\s+/);
    for (const row of rows) {
      const text = [...row.cells].map(cell => cell.textContent).join(" ").toLowerCase();
      row.hidden = !words.every(word => text.includes(word));
    }
  };
  box?.addEventListener("input", filter);
  // After Back, the browser puts the text into the box again, and says nothing.
  addEventListener("pageshow", () => setTimeout(() => box?.value && filter()));
}
