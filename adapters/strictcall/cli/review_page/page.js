"use strict";
const records = [...document.querySelectorAll("article")];

function scrollToSource(link) {
  const start = document.getElementById(link.hash.slice(1));
  const text = start.closest(".text");
  text.scrollTop = start.offsetTop - text.clientHeight / 3;
}

function showSource(link) {
  document.querySelectorAll("mark.current").forEach((it) => it.classList.remove("current"));
  const marks = link.closest("article").querySelectorAll(`[data-of~="${link.hash.slice(1)}"]`);
  marks.forEach((it) => it.classList.add("current"));
  scrollToSource(link);
}

// A long text opens at its record's first source, when it comes into view.
const arriving = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((it) => it.isIntersecting)) {
    arriving.unobserve(target);
    const link = target.querySelector("a");
    if (link && !target.querySelector("mark.current")) scrollToSource(link);
  }
});
records.forEach((it) => arriving.observe(it));

document.addEventListener("focusin", ({ target }) => {
  if (target.matches("a")) showSource(target);
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link) return;
  // Following it would scroll the record out of view.
  event.preventDefault();
  showSource(link);
});

document.addEventListener("keydown", (event) => {
  const step = { j: 1, k: -1 }[event.key.toLowerCase()];
  if (!step || event.ctrlKey || event.metaKey || event.altKey) return;
  const at = records.indexOf(document.activeElement.closest("article"));
  const inView = () => records.find((it) => it.getBoundingClientRect().bottom > 0);
  const next = at < 0 ? inView() : records[at + step];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView();
});
