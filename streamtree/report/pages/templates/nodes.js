// Sorts the tables of nodes, and shows the one for the protocol that is chosen here or beside the map.
(() => {
  const inOrder = new Intl.Collator("en", { numeric: true }).compare;

  // A blank comes last, whichever way the column is sorted.
  function compare(one, other, sign) {
    const [a, b] = [one.dataset.value, other.dataset.value];
    if (a === undefined) return sign * inOrder(one.textContent, other.textContent);
    return (a === "") - (b === "") || sign * (a - b);
  }

  function sortBy(heading) {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    const column = heading.cellIndex;
    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    body.append(...[...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column], sign)));
  }

  for (const button of document.querySelectorAll(".sortable button")) button.onclick = () => sortBy(button.parentNode);

  const select = document.getElementById("nodes-protocol");
  const radios = document.querySelectorAll("#player [name=protocol]");
  select.onchange = () => radios[select.selectedIndex].click();
  radios.forEach((radio, chosen) =>
    radio.addEventListener("change", () => {
      select.selectedIndex = chosen;
      document.querySelectorAll(".nodes").forEach((table, index) => (table.hidden = index !== chosen));
    }),
  );
})();
