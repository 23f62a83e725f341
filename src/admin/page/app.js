// Keeps the page in step with the proxy, and handles the theme and the keyboard.

import * as api from './api.js';
import { act } from './commands.js';
import { conversation } from './conversation.js';
import { byId, html, patch } from './dom.js';
import { list, totals, welcome } from './overview.js';

const REFRESH_MS = 1500;

const main = byId('main', HTMLElement);
const nav = byId('list', HTMLElement);
const banner = byId('banner', HTMLElement);
const theme = byId('theme', HTMLButtonElement);

/** @type {{status: api.Status, listing: api.Listing, detail: api.Detail | string | undefined} | undefined} */
let shown;
/** The listed ids. A conversation keeps its place, so that the list does not move under the pointer. */
let places = /** @type {string[]} */ ([]);
/** Counts refreshes, so that a slow one cannot overwrite a later one. */
let round = 0;
let timer = 0;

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
    patch(
      banner,
      unreadable || (status.observe && 'Observing: Plimsoll reports what it would do, and changes nothing.'),
    );
  } catch (error) {
    if (mine !== round) return;
    patch(banner, error instanceof api.ApiError ? error.message : 'Plimsoll is not answering. Trying again…');
  }
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

/** The detail is the reason why there is none, if the API refuses it. */
async function load() {
  const [status, listing] = await Promise.all([api.status(), api.conversations()]);
  const ids = listing.conversations.map(({ id }) => id);
  places = [...ids.filter((id) => !places.includes(id)), ...places.filter((id) => ids.includes(id))];
  listing.conversations.sort((a, b) => places.indexOf(a.id) - places.indexOf(b.id));
  if (!location.hash && places[0]) history.replaceState(null, '', `#${places[0]}`);
  const id = location.hash.slice(1);
  /** @param {unknown} error */
  const explain = (error) => (error instanceof api.ApiError ? error.message : Promise.reject(error));
  return { status, listing, detail: id && ids.length > 0 ? await api.conversation(id).catch(explain) : undefined };
}

function draw() {
  if (!shown) return;
  const { status, listing, detail } = shown;
  patch(byId('totals', HTMLElement), ...totals(status.totals));
  patch(nav, ...list(listing.conversations, typeof detail === 'object' ? detail.id : undefined));
  if (typeof detail === 'object') patch(main, conversation(detail, !status.observe, main.clientWidth));
  else if (detail) patch(main, html('p', { class: 'card muted' }, `Choose a conversation: ${detail}.`));
  else patch(main, welcome(status));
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

main.addEventListener('click', ({ target }) => {
  const button = target instanceof Element && target.closest('button');
  if (button && typeof shown?.detail === 'object') act(button.dataset, shown.detail, refresh);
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

addEventListener('hashchange', refresh);
addEventListener('resize', draw);
document.addEventListener('visibilitychange', refresh);
refresh();
applyTheme(localStorage.getItem('theme'));
