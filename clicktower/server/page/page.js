import { FEATURES, WORDS } from "./words.js";

const MODES = ["bm25", "dense", "hybrid"];
const INPUTS = ["q", "user", "filter"];
const PAUSE_MS = 200;
const FEATURES_SHOWN = 7;
const $ = (id) => document.getElementById(id);

let chinese = (localStorage.getItem("language") ?? navigator.language).startsWith("zh");
let about = null;
let shown = null; // the search on the screen: its query, its parameters and each mode's results
let explained = null;
let searching = new AbortController();
let explaining = new AbortController();
let pause;

const say = (word, ...values) => WORDS[word][+chinese].replace(/\{(\d)\}/g, (_, n) => values[n]);
const signed = (value) => (value < 0 ? "−" : "+") + Math.abs(value).toFixed(2);

// Strings become text nodes, so no title or query is ever read as markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

function notify(text, failed = false) {
  Object.assign($("notice"), { textContent: text, className: failed ? "failed" : "" });
}

function complain(error) {
  if (error.name !== "AbortError") notify(error instanceof TypeError ? say("unreachable") : error.message, true);
}

async function ask(path, { body, signal } = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal });
  if (response.status === 401) {
    $("unlock").hidden = false;
    $("token").focus();
    throw new Error(token ? say("wrongToken") : "");
  }
  if (response.ok) return response.json();
  throw new Error(await response.json().then((refusal) => refusal.detail, () => response.statusText));
}

// Searching

async function search() {
  clearTimeout(pause);
  searching.abort();
  const { signal } = (searching = new AbortController());
  const [query, user, filters] = INPUTS.map((id) => $(id).value.trim());
  const typed = INPUTS.map((id) => [id, $(id).value]).filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(typed)}`);

  const parameters = new URLSearchParams({ q: query });
  if (user) parameters.set("user", user);
  for (const filter of filters.replaceAll("＝", "=").split(/[;；]/)) {
    if (filter.trim()) parameters.append("filter", filter.trim());
  }
  try {
    const pages = query && (await Promise.all(MODES.map((mode) => ask(`search?${parameters}&mode=${mode}`, { signal }))));
    shown = pages ? { query, parameters, pages } : null;
    notify("");
    if (pages && pages[0].release !== about?.release) learnAbout().catch(complain);
  } catch (error) {
    if (signal.aborted) return;
    shown = null;
    complain(error);
  }
  closeExplanation();
  drawResults();
}

function drawResults() {
  MODES.forEach((mode, column) => {
    const rows = shown?.pages[column].results.map((result, place) => resultRow(result, place, mode)) ?? [];
    const none = shown && !rows.length ? [make("li", { className: "nothing" }, say("nothing"))] : [];
    $(mode).querySelector("ol").replaceChildren(...rows, ...none);
  });
  mark("chosen", explained?.item_id);
}

function resultRow(result, place, mode) {
  const id = result.item_id;
  const row = make(
    "li",
    { onmouseenter: () => mark("same", id), onmouseleave: () => mark("same") },
    make("span", { className: "rank" }, `${place + 1}`),
    make("button", { className: "title", title: result.title, onclick: () => explain(id) }, make("span", {}, result.title)),
    make(
      "div",
      { className: "facts" },
      make("span", { className: "id" }, id),
      make("span", {}, result.score.toFixed(3)),
      mode === "hybrid" && movement(id, place),
      about?.labelling && make("span", { className: "verdicts" }, verdictButton(id, "good"), verdictButton(id, "bad")),
    ),
  );
  row.dataset.item = id;
  return row;
}

function movement(id, place) {
  const before = shown.pages[0].results.findIndex((result) => result.item_id === id);
  if (before === place) return null;
  const text = before < 0 ? say("notInBm25") : `${before > place ? "↑" : "↓"}${Math.abs(before - place)}`;
  return make("span", { className: before < 0 || before > place ? "up" : "down", title: say("moved") }, text);
}

function mark(name, id) {
  for (const row of document.querySelectorAll("li[data-item]")) row.classList.toggle(name, row.dataset.item === id);
}

// Labelling. The tab remembers its own labels, since results show them only after the next run.

function verdictButton(id, verdict) {
  const { query } = shown;
  const key = JSON.stringify([query, id]);
  const button = make("button", { className: verdict, ariaPressed: sessionStorage.getItem(key) === verdict }, say(verdict));
  button.dataset.key = key;
  button.onclick = async () => {
    const given = sessionStorage.getItem(key) === verdict ? "withdraw" : verdict;
    button.ariaBusy = true;
    try {
      await ask("label", { body: { q: query, item_id: id, verdict: given } });
      sessionStorage.setItem(key, given);
      notify(say(given === "withdraw" ? "withdrawn" : "recorded"));
    } catch (error) {
      complain(error);
    }
    button.ariaBusy = false;
    for (const each of document.querySelectorAll(".verdicts button")) {
      each.ariaPressed = sessionStorage.getItem(each.dataset.key) === each.className;
    }
  };
  return button;
}

// Explaining

async function explain(id) {
  explaining.abort();
  const { signal } = (explaining = new AbortController());
  try {
    explained = await ask(`explain?${shown.parameters}&${new URLSearchParams({ item_id: id })}`, { signal });
    drawExplanation();
    $("why").scrollIntoView({ block: "nearest" });
  } catch (error) {
    complain(error);
  }
}

function closeExplanation() {
  explaining.abort();
  explained = null;
  drawExplanation();
}

function drawExplanation() {
  mark("chosen", explained?.item_id);
  $("why").hidden = !explained;
  if (!explained) return;
  const { sources, blend } = explained;
  const { towers } = sources;
  const heading = (word) => make("h3", {}, say(word));
  const note = (...sentences) => make("p", { className: "note" }, sentences.filter(Boolean).join(" "));
  const row = (name, ...cells) => make("tr", {}, make("th", {}, name), ...cells.map((cell) => make("td", {}, cell)));
  const source = (word, score, rank) => row(say(word), score.toFixed(3), rank ? say("rank", rank) : say("unproposed"));
  const term = ({ term, in_item, items }) =>
    make("span", { className: in_item ? "held" : "lacking", title: say(in_item ? "inItem" : "lacking", items) }, term);
  const effect = ({ name, effect }) => {
    const bar = make("span", { className: `bar ${effect < 0 ? "down" : "up"}` });
    bar.style.width = `${(100 * Math.abs(effect)) / (Math.abs(blend.features[0].effect) || 1)}%`;
    return row(FEATURES[name]?.[+chinese] ?? name, bar, signed(effect));
  };
  $("why").replaceChildren(
    make("button", { className: "close", ariaLabel: say("close"), onclick: closeExplanation }, "×"),
    make("h2", {}, say(explained.outcome, explained.rank, explained.shown_instead)),
    make("p", { className: "item" }, explained.title),
    note([explained.item_id, ...Object.entries(explained.fields).map((field) => field.join("="))].join(" · ")),
    heading("terms"),
    make("p", { className: "terms" }, ...explained.terms.map(term)),
    note(explained.read_as !== explained.query && say("readAs", explained.read_as)),
    heading("sources"),
    make(
      "table",
      {},
      source("bm25", sources.bm25.score, sources.bm25.rank),
      source("dense", towers.score, towers.rank),
      source("memory", sources.memory.clicks, sources.memory.rank),
    ),
    note(
      towers.head && say("head", towers.head, towers.heads.length),
      towers.personal_lift !== null && say("lift", signed(towers.personal_lift)),
    ),
    heading("effects"),
    make("table", { className: "effects" }, ...blend.features.slice(0, FEATURES_SHOWN).map(effect)),
    note(
      blend.relevance === null ? say("clicked") : say("relevance", blend.relevance.toFixed(2), blend.cutoff.toFixed(2)),
      blend.exact && say("exact"),
      blend.near_miss && say("nearMiss"),
    ),
  );
}

// The frame

function draw() {
  document.documentElement.lang = chinese ? "zh-Hans" : "en";
  for (const element of document.querySelectorAll("[data-word]")) element.textContent = say(element.dataset.word);
  $("q").placeholder = say("queryHint");
  $("filter").placeholder = say("filterHint");
  $("user").disabled = about?.personalised === false;
  $("user").placeholder = say($("user").disabled ? "notPersonalised" : "anonymous");
  $("about").textContent = about ? say("about", about.release, about.items.toLocaleString("en")) : "";
  $("users").replaceChildren(...(about?.users ?? []).map((value) => make("option", { value })));
  $("fields").replaceChildren(...(about?.fields ?? []).map((field) => make("option", { value: `${field}=` })));
  drawResults();
  drawExplanation();
}

async function learnAbout() {
  about = await ask("about");
  $("unlock").hidden = true;
  draw();
}

function start() {
  const saved = new URLSearchParams(location.hash.slice(1) || location.search);
  for (const id of INPUTS) $(id).value = saved.get(id) ?? "";
  draw();
  learnAbout().then(search, complain);
}

// While an input method composes, the box holds pinyin that is not the query yet.
let composing = false;
function searchSoon() {
  clearTimeout(pause);
  if (!composing) pause = setTimeout(search, PAUSE_MS);
}
for (const [event, now] of [["compositionstart", true], ["compositionend", false]]) {
  $("q").addEventListener(event, () => {
    composing = now;
    searchSoon();
  });
}
$("q").oninput = searchSoon;
$("user").oninput = searchSoon;
$("search").onsubmit = (event) => {
  event.preventDefault();
  if (!composing) search();
};
$("unlock").onsubmit = (event) => {
  event.preventDefault();
  // A header cannot hold other characters, and no token has any.
  sessionStorage.setItem("token", $("token").value.trim().replace(/[^!-~]/g, "?"));
  learnAbout().then(search, complain);
};
$("language").onclick = () => {
  chinese = !chinese;
  localStorage.setItem("language", chinese ? "zh" : "en");
  notify("");
  draw();
};
document.onkeydown = (event) => {
  if (event.key === "Escape" && !event.isComposing) closeExplanation();
};
window.onhashchange = start;
start();
