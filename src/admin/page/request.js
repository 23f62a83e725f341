// The request that last went upstream, beside what the agent sent. Only one page of its turns is in the browser.

import { ApiError, turns, urlOf } from './api.js';
import { html } from './dom.js';
import { pager } from './overview.js';
import { count, several, when } from './words.js';

/**
 * @import { Detail, Row, Side, Turns } from './api.js'
 * @import { Child } from './dom.js'
 */

const PAGE = 40;
/** The filter that leaves out what was removed. The others are marks. */
const SENT = 'sent';

/** @type {Record<string, [string, string]>} */
const MARKS = {
  kept: ['Kept', ''],
  removed: ['Removed', 'Not sent as a turn. The checkpoint stands for it, and recall can bring it back.'],
  clipped: ['Clipped', ''],
  omitted: ['Omitted', ''],
  stripped: ['Thinking removed', ''],
  pinned: ['Pinned', ''],
  recalled: ['Recalled', ''],
  checkpoint: ['Checkpoint', ''],
  added: ['Carried or added', ''],
};

const view = { id: '', words: '', filter: '', offset: 0 };
/** @type {{asked: string, turns: Turns | string} | undefined} */
let loaded;
/** The rows that the user has had shown whole. */
let whole = /** @type {Map<number, Row>} */ (new Map());

/**
 * Loads the page that is being looked at, if the request or the view has changed.
 *
 * @param {Detail | undefined} it
 */
export async function follow(it) {
  if (it?.id !== view.id) Object.assign(view, { id: it?.id ?? '', words: '', filter: '', offset: 0 });
  const question = () => JSON.stringify([view, it?.request_ms]);
  const asked = question();
  if (asked === loaded?.asked) return;
  const filter = { [view.filter === SENT ? 'sent' : 'mark']: view.filter };
  const query = { q: view.words, offset: String(view.offset), limit: String(PAGE), ...filter };
  const reply = it?.request_ms ? await turns(view.id, query).catch(explain) : '';
  if (asked !== question()) return;
  loaded = { asked, turns: reply };
  whole = new Map([...whole].filter(([place, row]) => typeof reply === 'object' && isAlike(reply.rows, place, row)));
  // A request that has shrunk may have no such page.
  if (typeof reply === 'object' && reply.rows.length === 0 && view.offset > 0) {
    view.offset = 0;
    await follow(it);
  }
}

/** @param {unknown} error */
const explain = (error) => (error instanceof ApiError && error.code !== 'unreachable' ? '' : Promise.reject(error));

/** @type {(rows: Row[], place: number, before: Row) => boolean} */
const isAlike = (rows, place, { step, mark }) =>
  step !== null && rows.some((row) => row.row === place && row.step === step && row.mark === mark);

/** @param {string} words */
export function search(words) {
  Object.assign(view, { words, offset: 0 });
}

/**
 * Does what one of the card's buttons stands for.
 *
 * @param {DOMStringMap} button
 */
export async function browse({ offset, filter, row }) {
  if (offset) view.offset = Number(offset);
  if (filter !== undefined) Object.assign(view, { filter, offset: 0 });
  const found = row && (await turns(view.id, { row }).catch(() => undefined));
  for (const each of found ? found.rows : []) whole.set(each.row, each);
}

/** @type {(it: Detail, takesCommands: boolean) => Child[]} */
export function lastRequest(it, takesCommands) {
  const page = loaded?.turns;
  if (!it.request_ms || typeof page !== 'object') {
    const gone = `The request is no longer in this process’s memory, and is never written to disk. It will be shown
      again after the conversation’s next request.`;
    return [html('p', { class: 'muted' }, gone)];
  }
  const raw = { href: urlOf(`conversations/${it.id}/request`).href, target: '_blank' };
  const find = { type: 'search', id: 'turn-search', placeholder: 'Search the turns', 'aria-label': 'Search the turns' };
  return [
    html(
      'div',
      { class: 'about' },
      html('input', { ...find, value: view.words }),
      html('span', { class: 'muted' }, `Sent ${when(page.request_ms)} · `, html('a', raw, 'Raw body')),
    ),
    html('div', { class: 'filters' }, ...filters(page)),
    html('div', { class: 'sides heads' }, html('h4', {}, 'The agent sent'), html('h4', {}, 'The model got')),
    html('ol', { id: 'turns' }, ...page.rows.map((row) => turn(whole.get(row.row) ?? row, row, takesCommands))),
    page.total === 0 && html('p', { class: 'muted' }, 'No turn matches.'),
    html('div', { class: 'pager' }, ...pager(view.offset, PAGE, page.total)),
  ];
}

/** @param {Turns} page */
function filters({ marks }) {
  const sums = Object.values(marks);
  /** @type {(filter: string, label: string, tokens: number) => Element} */
  const button = (filter, label, tokens) => {
    const state = { 'data-key': filter, 'data-filter': filter, 'aria-pressed': String(filter === view.filter) };
    return html('button', { type: 'button', class: `mark-${filter}`, ...state }, `${label} ${count(tokens)}`);
  };
  /** @param {'received' | 'sent'} side */
  const all = (side) => sums.reduce((sum, each) => sum + each[side], 0);
  return [
    button('', 'All received', all('received')),
    button(SENT, 'All sent', all('sent')),
    ...Object.entries(marks).map(([mark, sum]) =>
      button(mark, MARKS[mark]?.[0] ?? mark, mark === 'removed' ? sum.received : sum.sent),
    ),
  ];
}

/**
 * `texts` may be the whole of what `row` has only in part.
 *
 * @type {(texts: Row, row: Row, takesCommands: boolean) => Element}
 */
function turn({ received, sent, is_excerpt: isExcerpt }, row, takesCommands) {
  const { step, mark, role, pinned } = row;
  const [label, absence] = MARKS[mark] ?? [mark, ''];
  /** @type {(action: string, text: string, name: string) => Element} */
  const command = (action, text, name) =>
    html('button', { type: 'button', 'data-key': `${action} ${name}`, 'data-action': action, 'data-item': name }, text);
  // A step may have other results, of which this row does not tell.
  const item = (row.results.length === 1 && mark === 'omitted' && row.results[0]) || `@${step}`;
  const omittable = takesCommands && sent && mark !== 'omitted' ? row.results : [];
  return html(
    'li',
    { class: `turn mark-${mark}`, 'data-key': row.row },
    html(
      'header',
      {},
      html('strong', {}, role),
      html('span', { class: 'muted' }, step !== null && `@${step}`),
      html('mark', {}, label),
      isExcerpt && html('button', { type: 'button', 'data-key': 'whole', 'data-row': row.row }, 'Show all'),
      ...omittable.map((name) => command('omit', omittable.length > 1 ? `Omit ${name}` : 'Omit', name)),
      takesCommands &&
        step !== null &&
        (pinned && mark !== 'omitted' ? command('unpin', 'Unpin', item) : command('pin', 'Pin', item)),
    ),
    html('div', { class: 'sides' }, side(received, 'Put in by Plimsoll.'), side(sent, absence)),
  );
}

/** @type {(it: ?Side, absence: string) => Element} */
function side(it, absence) {
  if (!it) return html('div', {}, html('p', { class: 'muted' }, absence));
  const size = html('p', { class: 'muted' }, several(it.tokens, 'token'));
  return html('div', {}, html('pre', { tabindex: 0 }, ...highlighted(it.text)), size);
}

/** @param {string} text */
function highlighted(text) {
  const words = view.words.split(/\s+/).filter(Boolean);
  if (words.length === 0) return [text];
  const pattern = new RegExp(`(${words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')).join('|')})`, 'i');
  return text.split(pattern).map((piece, place) => (place % 2 === 1 ? html('em', {}, piece) : piece));
}
