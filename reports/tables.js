// Sorts a table by the heading that is clicked, and filters it by the box above it.
for (const [place, grid] of document.querySelectorAll(".grid").entries()) {
  const body = grid.querySelector("tbody");
  const rows = [...body.rows];
  const headings = [...grid.querySelectorAll("th")];
  const sort = (column, order) => {
    headings.forEach(other => other.removeAttribute("aria-sort"));
    const sorted = [...rows];
    if (order) {
      headings[column].setAttribute("aria-sort", order);
      const sign = order === "ascending" ? 1 : -1;
      const collator = new Intl.Collator("en", { numeric: true });
      // Whichever the order, numbers come before words such as "parent", and blanks come last.
      const kind = cell => cell.dataset.value ? 0 : cell.textContent ? 1 : 2;
      sorted.sort((a, b) => {
        const [x, y] = [a.cells[column], b.cells[column]];
        return kind(x) - kind(y) || sign * (kind(x) ? collator.compare(x.textContent, y.textContent) : x.dataset.value - y.dataset.value);
      });
    }
    body.classList.toggle("sorted", Boolean(order));
    body.append(...sorted);
  };
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    // Numbers go largest first and names from A; a third click restores the tree's order.
    const cycle = heading.matches(".n") ? [null, "descending", "ascending"] : [null, "ascending", "descending"];
    const order = cycle[(cycle.indexOf(heading.getAttribute("aria-sort")) + 1) % 3];
    sort(column, order);
    // The browser gives this back after Back.
    history.replaceState({ ...history.state, [place]: [column, order] }, "");
  }));
  if (headings[history.state?.[place]?.[0]]) sort(...history.state[place]);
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
