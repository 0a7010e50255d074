"use strict";
const PAGE = 50, FAULT = 2, ERROR = 3;
const { faults, rows } = JSON.parse(document.getElementById("data").textContent);
const headings = [...document.querySelectorAll("#inputs th")];
const [previous, next] = ["previous", "next"].map((id) => document.getElementById(id));
let first = 0;

function shown(value, column) {
  if (column === FAULT) return faults[value] ?? "";
  if (column === ERROR) return value === null ? "no bound" : value.toExponential();
  return value === null ? "" : value === true ? "yes" : value === false ? "no" : String(value);
}

function draw() {
  const body = document.createElement("tbody");
  for (const row of rows.slice(first, first + PAGE)) {
    const line = body.insertRow();
    row.forEach((value, column) => (line.insertCell().textContent = shown(value, column)));
  }
  document.querySelector("#inputs tbody").replaceWith(body);
  document.getElementById("place").textContent = `${first + 1} to ${Math.min(first + PAGE, rows.length)} of ${rows.length}`;
  previous.disabled = first === 0;
  next.disabled = first + PAGE >= rows.length;
}

function sortBy(column) {
  const sign = headings[column].ariaSort === "descending" ? 1 : -1;
  const key = (row) => (column === 0 || column === ERROR ? row[column] ?? Infinity : shown(row[column], column));
  rows.sort((a, b) => sign * ((key(a) > key(b)) - (key(a) < key(b))) || a[0] - b[0]);
  headings.forEach((heading, at) => (heading.ariaSort = at !== column ? null : sign > 0 ? "ascending" : "descending"));
  first = 0;
  draw();
}

headings.forEach((heading, column) => heading.addEventListener("click", () => sortBy(column)));
previous.addEventListener("click", () => ((first -= PAGE), draw()));
next.addEventListener("click", () => ((first += PAGE), draw()));
sortBy(ERROR);
