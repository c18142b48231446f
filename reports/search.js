// Finds a user or an account. Each cluster's names are in a script, since a page from file:// may load nothing else.
const search = document.querySelector(".search"), box = search.querySelector("input"), found = search.querySelector("ul");
const MOST_FOUND = 12, known = [];
let awaited = null, isEnterKept = false;

// Each file of names calls this.
function addNames(cluster, entries) {
  const folder = document.currentScript.src.replace(/[^/]*$/, "");
  for (const [name, about, path] of entries) {
    known.push({ name, key: name.toLowerCase(), about: search.dataset.folders ? `${cluster}: ${about}` : about, href: folder + path });
  }
}

function list() {
  const [word, ...others] = box.value.toLowerCase().trim().split(/[\s@]+/), whole = box.value.toLowerCase().trim();
  found.replaceChildren();
  if (!whole) return;
  if (awaited === null) load();
  const matches = known.filter(({ key, about }) =>
    key.includes(whole) || key.includes(word) && others.every(other => about.toLowerCase().includes(other)));
  const rank = ({ key }) => key === whole ? 0 : key === word ? 1 : key.startsWith(word) ? 2 : 3;
  const collator = new Intl.Collator("en", { numeric: true });
  matches.sort((a, b) => rank(a) - rank(b) || collator.compare(a.name, b.name));
  // A user can have any number of associations, and all of them are shown.
  const shown = matches.filter((match, place) => place < MOST_FOUND || rank(match) === 0);
  for (const { name, about, href } of shown) {
    const link = make("a", make("li", found), { href });
    make("strong", link, { textContent: name });
    link.append(" " + about);
  }
  const more = matches.length - shown.length;
  const remark = awaited ? "Searching…" : more ? `And ${more} more.` : shown.length ? "" : "No user or account of that name is in the tree.";
  if (remark) make("li", found, { className: "aside", textContent: remark });
  if (isEnterKept && !awaited) {
    isEnterKept = false;
    found.querySelector("a")?.click();
  }
}

function load() {
  const folders = search.dataset.folders?.split(" ").map(folder => folder + "/") ?? [""];
  awaited = folders.length;
  for (const folder of folders) {
    make("script", document.head, {
      onload: () => { awaited -= 1; list(); },
      onerror: () => found.replaceChildren(`${folder}names.js is missing from the report.`),
      src: folder + "names.js",
    });
  }
}

box.oninput = () => { isEnterKept = false; list(); };
addEventListener("pageshow", () => setTimeout(list));
search.onkeydown = event => {
  const stops = [box, ...found.querySelectorAll("a")], step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  // The names may still be on their way.
  if (event.key === "Enter" && event.target === box) { isEnterKept = true; list(); }
  if (!step) return;
  event.preventDefault();
  stops[stops.indexOf(event.target) + step]?.focus();
};
