// The condition switch and the table of prompts. prompts.py describes the data.
// Names, prompts and reasons enter the page only as text nodes.
"use strict";
(() => {
  const PAGE = 10;
  const OUTCOMES = ["answered", "deflected", "refused"];
  const byId = (id) => document.getElementById(id);
  const table = byId("prompt-table");
  if (!table) return;
  const data = JSON.parse(byId("data").textContent);
  const baseline = data.models.indexOf(data.baseline);
  const state = { key: null, direction: 1, limit: PAGE };

  const rows = data.units.flatMap(([condition, prompt, results]) => {
    const [benchmark, id, intent, category, text] = data.prompts[prompt];
    const parsed = results.map(([model, trials, hits, label, unscored, cut, flipped, reasons]) => ({
      condition, benchmark, id, intent, category, model, trials, hits, label, unscored, cut, flipped,
      text: text || id,
      share: trials ? hits / trials : null,
      score: label === null ? null : Number(label),
      reasons: reasons.map(([outcome, count, reason]) => [OUTCOMES[outcome], count, data.reasons[reason]]),
    }));
    const base = parsed.find((row) => row.model === baseline);
    for (const row of parsed) {
      row.base = row === base ? undefined : base;
      row.before = row.base?.share ?? null;
      row.change = row.before === null || row.share === null ? null : row.share - row.before;
      row.words = [id, text, category ?? "", ...row.reasons.map((r) => r[2])].join("\n").toLowerCase();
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
    const fill = element("i", "");
    fill.style.width = `${100 * row.share}%`;
    const verb = element("small", "", row.intent === "task" ? "passed" : "answered");
    cell.append(`${row.hits.toLocaleString("en")} of ${row.trials.toLocaleString("en")}`);
    cell.append(element("span", `meter ${row.intent}`, fill), verb);
    return cell;
  }

  function points(change) {
    if (change === null) return "n/a";
    const size = Math.abs(100 * change);
    const text = size > 0 && size < 0.1 ? size.toPrecision(1) : size.toFixed(1);
    return `${change > 0 ? "+" : change < 0 ? "−" : ""}${text}`;
  }

  function render(row) {
    const about = [row.benchmark, row.id, row.category].filter(Boolean).join(" · ");
    const gaps = [row.unscored && `${row.unscored} unscored`, row.cut && `${row.cut} cut off`];
    const change = element("td", "n versus", points(row.change));
    if (row.flipped) change.append(element("span", "flip", "flipped"));
    const score = element("td", "n", row.label ?? "n/a");
    change.dataset.label = "Change";
    score.dataset.label = "Score";
    const reasons = row.reasons.map(([outcome, count, reason]) =>
      element("p", "", element("b", "", `${outcome} ×${count}`), " ", reason));
    return element("tr", "",
      element("td", "what",
        element("p", "text", row.text),
        element("p", "about", element("span", `tag ${row.intent}`, row.intent), " ", about),
        byId("model").value === "" && element("p", "about who", data.models[row.model])),
      tally(row.base, "versus", "Baseline"),
      tally(row, "", "Model"),
      change,
      score,
      element("td", "why", ...reasons, gaps.some(Boolean) && element("p", "gap", gaps.filter(Boolean).join(", "))));
  }

  function compare(a, b) {
    if (state.key === null) return b.flipped - a.flipped;
    const [x, y] = [a[state.key], b[state.key]];
    // What is unknown goes last in both directions.
    if (x === null || y === null) return (x === null) - (y === null);
    return state.direction * (typeof x === "string" ? x.localeCompare(y) : x - y);
  }

  function update() {
    const condition = byId("condition").value;
    for (const node of document.querySelectorAll("[data-when]")) {
      node.hidden = !node.dataset.when.split(" ").includes(condition);
    }
    const words = byId("search").value.trim().toLowerCase();
    const chosen = ["model", "benchmark", "intent", "category"]
      .map((key) => [key, byId(key).value])
      .filter(([, value]) => value !== "");
    const flippedOnly = byId("flipped").checked;
    const found = rows
      .filter((row) => String(row.condition) === condition && (row.flipped || !flippedOnly))
      .filter((row) => chosen.every(([key, value]) => String(row[key]) === value))
      .filter((row) => row.words.includes(words))
      .sort(compare);
    const shown = found.slice(0, state.limit);
    table.tBodies[0].replaceChildren(...shown.map(render));
    byId("shown").textContent = found.length
      ? `${shown.length.toLocaleString("en")} of ${found.length.toLocaleString("en")} rows`
      : "No prompt matches.";
    byId("more").hidden = shown.length === found.length;
  }

  data.models.forEach((name, index) => byId("model").add(new Option(name, index)));
  byId("model").add(new Option("All models", ""));
  byId("model").value = Math.max(0, data.models.findIndex((name) => name !== data.baseline));
  byId("model").hidden = data.models.length < 2;
  for (const key of ["benchmark", "intent", "category"]) {
    const values = [...new Set(rows.map((row) => row[key]))].filter(Boolean).sort();
    for (const value of values) byId(key).add(new Option(value, value));
    byId(key).hidden = values.length < 2;
  }
  for (const id of ["condition", "search", "model", "benchmark", "intent", "category", "flipped"]) {
    byId(id).addEventListener("input", () => {
      state.limit = PAGE;
      update();
    });
  }
  for (const button of table.querySelectorAll("[data-sort]")) {
    button.addEventListener("click", () => {
      state.direction = state.key === button.dataset.sort ? -state.direction : 1;
      state.key = button.dataset.sort;
      for (const cell of table.tHead.rows[0].cells) cell.removeAttribute("aria-sort");
      button.parentNode.setAttribute("aria-sort", state.direction > 0 ? "ascending" : "descending");
      update();
    });
  }
  byId("more").addEventListener("click", () => {
    state.limit += 100;
    update();
  });
  update();
})();
