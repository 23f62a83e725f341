// Keeps the page in step with the proxy, and handles the theme and the keyboard.

import * as api from './api.js';
import { act, dismiss } from './commands.js';
import { conversation } from './conversation.js';
import { byId, html, patch } from './dom.js';
import { awaited, list, pager, totals, welcome } from './overview.js';
import * as request from './request.js';

const REFRESH_MS = 1500;
/** A search starts once typing has paused for this long. */
const TYPING_MS = 150;
const PAGE = 50;

const main = byId('main', HTMLElement);
const nav = byId('list', HTMLElement);
const banner = byId('banner', HTMLElement);
const search = byId('search', HTMLInputElement);
const sort = byId('sort', HTMLSelectElement);
const pages = byId('pager', HTMLElement);
const theme = byId('theme', HTMLButtonElement);

/** @type {{status: api.Status, listing: api.Listing, detail: api.Detail | string | undefined} | undefined} */
let shown;
/** The listed ids. A conversation keeps its place, so that the list does not move under the pointer. */
let places = /** @type {string[]} */ ([]);
/** Counts refreshes, so that a slow one cannot overwrite a later one. */
let round = 0;
let timer = 0;
let offset = 0;

async function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  try {
    const loaded = await load();
    if (mine !== round) return;
    shown = loaded;
    draw();
    const { status, listing } = loaded;
    const unreadable = listing.store_error && `The store cannot be read: ${listing.store_error}.`;
    const unloaded =
      status.config_error && `The config was not reloaded, and the old one stays: ${status.config_error}`;
    const observing = status.observe && 'Observing: Plimsoll reports what it would do, and changes nothing.';
    patch(banner, unreadable || unloaded || observing);
  } catch (error) {
    if (mine !== round) return;
    patch(banner, error instanceof api.ApiError ? error.message : 'The page could not be drawn. Reload it.');
  }
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

/** The detail is the reason why there is none, if the API refuses it. */
async function load() {
  const query = { q: search.value, sort: sort.value, offset: String(offset), limit: String(PAGE) };
  const [status, listing] = await Promise.all([api.status(), api.conversations(query)]);
  if (offset > 0 && offset >= listing.total) turnTo(offset - PAGE);
  const ids = listing.conversations.map(({ id }) => id);
  if (sort.value !== 'recent') places = [];
  places = [...ids.filter((id) => !places.includes(id)), ...places.filter((id) => ids.includes(id))];
  listing.conversations.sort((a, b) => places.indexOf(a.id) - places.indexOf(b.id));
  // A run's page must not open the conversation of another run, and take commands for it.
  const first = listing.conversations.find(({ live }) => live || !status.run);
  if (!location.hash && first) history.replaceState(null, '', `#${first.id}`);
  const id = location.hash.slice(1);
  /** @param {api.ApiError} error */
  const explain = (error) => (error.code === 'unreachable' ? Promise.reject(error) : error.message);
  const isEmpty = listing.total === 0 && !query.q;
  const detail = id && !isEmpty ? await api.conversation(id).catch(explain) : undefined;
  await request.follow(typeof detail === 'object' ? detail : undefined);
  return { status, listing, detail };
}

/** @param {number} pause */
function refreshAfter(pause) {
  clearTimeout(timer);
  round++;
  timer = setTimeout(refresh, pause);
}

/**
 * @param {number} first The place of the first conversation to list.
 * @param {number} pause
 */
function turnTo(first, pause = 0) {
  offset = Math.max(0, first);
  places = [];
  nav.scrollTop = 0;
  refreshAfter(pause);
}

function draw() {
  if (!shown) return;
  const { status, listing, detail } = shown;
  patch(byId('totals', HTMLElement), ...totals(status.totals));
  patch(nav, ...list(listing.conversations, typeof detail === 'object' ? detail.id : undefined, sort.value));
  patch(pages, ...pager(offset, PAGE, listing.total));
  byId('finder', HTMLElement).hidden = listing.total === 0 && !search.value;
  if (typeof detail === 'object') patch(main, conversation(detail, !status.observe, main.clientWidth));
  else if (detail) patch(main, html('p', { class: 'card muted' }, `${detail} Choose one from the list.`));
  else patch(main, status.run ? awaited() : welcome(status));
}

/** @param {?string} chosen `light` or `dark`, or null for the system's. */
function applyTheme(chosen) {
  const dark = chosen ? chosen === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches;
  if (chosen) document.documentElement.dataset.theme = chosen;
  theme.value = dark ? 'light' : 'dark';
  theme.textContent = dark ? 'Light theme' : 'Dark theme';
}

theme.addEventListener('click', () => {
  localStorage.setItem('theme', theme.value);
  applyTheme(theme.value);
});

main.addEventListener('click', async ({ target, detail: clicks }) => {
  const button = target instanceof Element && target.closest('button');
  if (!button || typeof shown?.detail !== 'object') return;
  if (!button.dataset.action) await request.browse(button.dataset).then(refresh);
  else if (clicks < 2) act(button.dataset, shown.detail, refresh);
});

main.addEventListener('input', ({ target }) => {
  if (!(target instanceof HTMLInputElement)) return;
  request.search(target.value);
  refreshAfter(TYPING_MS);
});

search.addEventListener('input', () => turnTo(0, TYPING_MS));
sort.addEventListener('change', () => turnTo(0));
pages.addEventListener('click', ({ target }) => {
  if (target instanceof HTMLButtonElement) turnTo(Number(target.dataset.offset));
});

nav.addEventListener('keydown', (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const links = [...nav.querySelectorAll('a')];
  const next = step && links[links.findIndex((link) => link.matches(':focus')) + step];
  if (!next) return;
  event.preventDefault();
  next.focus();
  next.click();
});

addEventListener('hashchange', () => {
  dismiss();
  refresh();
});
addEventListener('resize', draw);
document.addEventListener('visibilitychange', refresh);
refresh();
applyTheme(localStorage.getItem('theme'));
