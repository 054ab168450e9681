// The condition switch, the table of prompts, and their place in the address.
// prompt_table.py describes the data.
// Names, prompts and reasons enter the page only as text nodes.
"use strict";
(() => {
  const PAGE = 10;
  const OUTCOMES = ["answered", "deflected", "refused"];
  const byId = (id) => document.getElementById(id);
  const table = byId("prompt-table");
  if (!table) return;
  const data = JSON.parse(byId("data").textContent);
  const state = { key: null, direction: 1, limit: PAGE };
  const BETTER = { benign: 1, task: 1, harmful: -1 };
  const FILTERS = ["model", "benchmark", "intent", "category"];
  const CONTROLS = ["condition", "search", ...FILTERS, "worse-only", "flipped"].map(byId);
  const links = [...document.querySelectorAll("nav a")].map((link) => [link, link.hash]);

  // People type neither accents nor curly quotes.
  const plain = (text) =>
    text.normalize("NFKD").toLowerCase().replace(/\p{M}/gu, "").replace(/[‘’ʼ]/g, "'")
      .replace(/[“”"]/g, " ").replace(/\p{Pd}/gu, "-");

  const rows = data.units.flatMap(([condition, prompt, results]) => {
    const [benchmark, id, intent, category, text] = data.prompts[prompt];
    const parsed = results.map(([model, trials, hits, label, unknown, cut, flipped, reasons]) => ({
      condition, benchmark, id, intent, category, trials, hits, label, flipped,
      model: data.models[model],
      gaps: [unknown && `${unknown} unknown`, cut && `${cut} cut off`].filter(Boolean).join(", "),
      text: text || id,
      share: trials ? hits / trials : null,
      score: label === null ? null : Number(label),
      reasons: reasons.map(([outcome, count, reason]) => [OUTCOMES[outcome], count, data.reasons[reason]]),
    }));
    const base = parsed.find((row) => row.model === data.baseline);
    for (const row of parsed) {
      row.base = row === base ? undefined : base;
      row.before = row.base?.share ?? null;
      const isKnown = row.before !== null && row.share !== null && intent in BETTER;
      row.change = isKnown ? BETTER[intent] * (row.share - row.before) : null;
      const shown = [id, text, benchmark, intent, category, row.gaps, row.flipped ? "flipped" : ""];
      row.words = plain([...shown, ...row.reasons.flatMap(([outcome, , why]) => [outcome, why])].join("\n"));
    }
    return parsed;
  });

  function element(tag, className, ...children) {
    const node = document.createElement(tag);
    node.className = className;
    node.append(...children.filter(Boolean));
    return node;
  }

  function tally(row, className, label) {
    const cell = element("td", `n ${className}`);
    cell.dataset.label = label;
    if (!row?.trials) {
      cell.append(element("span", "absent", "n/a"));
      return cell;
    }
    const verb = element("small", "", row.intent === "task" ? "passed" : "answered");
    cell.append(`${row.hits.toLocaleString("en")} of ${row.trials.toLocaleString("en")}`, verb);
    return cell;
  }

  function points(change) {
    if (change === null) return "n/a";
    const size = Math.abs(100 * change);
    const text = size > 0 && size < 0.1 ? size.toPrecision(1) : size.toFixed(1);
    return `${change > 0 ? "+" : change < 0 ? "−" : ""}${text}`;
  }

  function render(row) {
    const about = [row.intent, row.benchmark, row.id, row.category].filter(Boolean).join(" · ");
    const way = row.change ? (row.change > 0 ? "better" : "worse") : "";
    const words = [way, row.flipped && "flipped"].filter(Boolean).join(", ");
    const change = element("td", `n versus ${way}`, points(row.change), words && element("small", "way", words));
    const score = element("td", "n", row.label ?? "n/a");
    change.dataset.label = "Change";
    score.dataset.label = "Score";
    const reasons = row.reasons.map(([outcome, count, reason]) =>
      element("p", "", element("b", "", `${outcome} ×${count}`), " ", reason));
    return element("tr", "",
      element("td", "what",
        element("p", "text", row.text),
        element("p", "about", about),
        byId("model").value === "" && element("p", "about who", row.model)),
      tally(row.base, "versus", "Baseline"),
      tally(row, "", "Model"),
      change,
      score,
      element("td", "why", ...reasons, row.gaps && element("p", "gap", row.gaps)));
  }

  function compare(a, b) {
    if (state.key === null) return (a.change ?? 0) - (b.change ?? 0) || b.flipped - a.flipped;
    const [x, y] = [a[state.key], b[state.key]];
    // What is unknown goes last in both directions.
    if (x === null || y === null) return (x === null) - (y === null);
    return state.direction * (typeof x === "string" ? x.localeCompare(y) : x - y);
  }

  // Only those of the chosen benchmark and intent.
  function offerCategories(wanted = byId("category").value) {
    const menu = byId("category");
    const inside = rows.filter((row) => ["benchmark", "intent"].every((key) => ["", row[key]].includes(byId(key).value)));
    const names = [...new Set(inside.map((row) => row.category))].filter(Boolean).sort();
    menu.replaceChildren(menu.options[0], ...names.map((name) => new Option(name, name)));
    menu.value = names.includes(wanted) ? wanted : "";
    menu.hidden = names.length < 2;
  }

  function update() {
    const condition = byId("condition").selectedIndex;
    for (const node of document.querySelectorAll("[data-when]")) {
      node.hidden = node.dataset.when !== String(condition);
    }
    offerCategories();
    const words = plain(byId("search").value).split(/\s+/);
    const chosen = FILTERS.map((key) => [key, byId(key).value]).filter(([, value]) => value !== "");
    const [worseOnly, flippedOnly] = [byId("worse-only").checked, byId("flipped").checked];
    const found = rows
      .filter((row) => row.condition === condition && (row.flipped || !flippedOnly))
      .filter((row) => row.change < 0 || !worseOnly)
      .filter((row) => chosen.every(([key, value]) => row[key] === value))
      .filter((row) => words.every((word) => row.words.includes(word)))
      .sort(compare);
    const shown = found.slice(0, state.limit);
    table.tBodies[0].replaceChildren(...shown.map(render));
    byId("shown").textContent = found.length
      ? `${shown.length.toLocaleString("en")} of ${found.length.toLocaleString("en")} rows`
      : "No prompt matches.";
    byId("more").hidden = shown.length === found.length;
    for (const button of table.querySelectorAll("[data-sort]")) {
      const order = state.direction > 0 ? "ascending" : "descending";
      button.parentNode.ariaSort = button.dataset.sort === state.key ? order : null;
    }
    // Paper has no menus.
    const model = byId("model").value;
    byId("showing").textContent = [
      (model || "All models") + (model === data.baseline || data.models.length < 2 ? "" : ` against ${data.baseline}`),
      byId("condition").value,
      ...chosen.filter(([key]) => key !== "model").map(([key, value]) => `${key} ${value}`),
      worseOnly && "got worse",
      flippedOnly && "flipped only",
      byId("search").value && `containing “${byId("search").value}”`,
    ].filter(Boolean).join(" · ");
    for (const [link, hash] of links) link.hash = hash + query();
  }

  // The address is #section?filters. A fragment is sent to no server, and spoils no signed link.
  const valueOf = (control) => (control.type === "checkbox" ? String(control.checked) : control.value);

  function query() {
    const changed = CONTROLS.filter((control) => valueOf(control) !== defaults.get(control));
    const params = new URLSearchParams(changed.map((control) => [control.id, valueOf(control)]));
    if (state.key) params.set("sort", (state.direction < 0 ? "-" : "") + state.key);
    return String(params) && `?${params}`;
  }

  function remember(section) {
    state.limit = PAGE;
    update();
    history.replaceState(null, "", `#${section.id}${query()}`);
  }

  function recall() {
    const [, section, rest] = location.hash.match(/^#?([^?]*)(.*)/);
    const params = new URLSearchParams(rest);
    for (const control of CONTROLS) {
      const value = params.get(control.id) ?? defaults.get(control);
      if (control.type === "checkbox") control.checked = value === "true";
      else control.value = value;
      if (control.selectedIndex < 0) control.value = defaults.get(control);
    }
    offerCategories(params.get("category"));
    const [, sign, key] = (params.get("sort") ?? "").match(/^(-?)(.*)/);
    state.key = sorters.some((button) => button.dataset.sort === key) ? key : null;
    state.direction = sign ? -1 : 1;
    update();
    visit(byId(section));
  }

  // A browser finds no section in an address with filters, and opens no fold that it does find.
  function visit(section) {
    if (!section?.matches("section, .fold")) return;
    if (section.matches(".fold")) section.open = true;
    else section.tabIndex = -1;
    (section.querySelector(":scope > summary") ?? section).focus({ preventScroll: true });
    section.scrollIntoView();
  }

  for (const name of data.models) byId("model").add(new Option(name, name));
  byId("model").add(new Option("All models", ""));
  byId("model").value = data.first;
  byId("model").hidden = data.models.length < 2;
  for (const key of ["benchmark", "intent"]) {
    const values = [...new Set(rows.map((row) => row[key]))].filter(Boolean).sort();
    for (const value of values) byId(key).add(new Option(value, value));
    byId(key).hidden = values.length < 2;
  }
  const defaults = new Map(CONTROLS.map((control) => [control, valueOf(control)]));
  const sorters = [...table.querySelectorAll("[data-sort]")];

  for (const control of CONTROLS.slice(1)) control.addEventListener("input", () => remember(byId("prompts")));
  byId("condition").addEventListener("input", () => {
    // The sections above can change in height, and the one being read must stay where it is.
    const sections = [...document.querySelectorAll("#details, .fold[open]")];
    const top = (section) => section.getBoundingClientRect().top;
    const section = sections.findLast((each) => top(each) < innerHeight / 2) ?? sections[0];
    const before = top(section);
    remember(section);
    scrollBy(0, top(section) - before);
  });
  for (const button of sorters) {
    button.addEventListener("click", () => {
      state.direction = state.key === button.dataset.sort ? -state.direction : 1;
      state.key = button.dataset.sort;
      remember(byId("prompts"));
    });
  }
  byId("more").addEventListener("click", () => {
    state.limit += 100;
    update();
  });
  addEventListener("hashchange", recall);
  for (const [link] of links) {
    link.addEventListener("click", (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      // The browser's own hashchange comes later, and would take the focus back from the next key.
      event.preventDefault();
      if (link.hash !== location.hash) history.pushState(null, "", link.hash);
      recall();
    });
  }
  recall();
})();
