// Tokens per turn, as received and as sent, against the two lines.

import { html, svg } from './dom.js';
import { count, keyOf, short, when } from './words.js';

/**
 * @import { Entry, Turn } from './api.js'
 * @typedef {Turn & {sequence: number, time_ms: number, recovered: boolean}} Point
 */

const MAX_TURNS = 200;
const HEIGHT = 250;
const MARGIN = { top: 12, right: 10, bottom: 24, left: 42 };
/** What was received grows without end. Above this many windows it leaves the chart, so that the rest stays legible. */
const CEILING = 2;
const LEGEND = {
  received: 'Received',
  sent: 'Sent',
  proactive: 'Proactive line',
  hard: 'Hard line',
  compaction: 'Checkpoint',
  recovery: 'Recovery',
};

/**
 * @param {Entry[]} events
 * @param {number} width In pixels, so that text is never scaled.
 */
export function chart(events, width) {
  const all = points(events);
  const shown = all.slice(-MAX_TURNS);
  const keys = Object.entries(LEGEND).map(([kind, name]) => html('li', { class: kind }, name));
  const first = all.length - shown.length + 1;
  return [
    html('ul', { class: 'legend' }, ...keys),
    plot(shown, first, width),
    html('details', {}, html('summary', { class: 'muted' }, 'As a table'), table(shown, first)),
  ];
}

/**
 * The turns, whose numbers start from one.
 *
 * @param {Entry[]} events
 */
export function points(events) {
  /** @type {Point[]} */
  const found = [];
  let recovered = false;
  for (const entry of events) {
    if (entry.event === 'recovery') recovered ||= entry.remedy !== 'relay';
    if (entry.event === 'request' && entry.generates) {
      found.push({ ...entry, recovered });
      recovered = false;
    }
  }
  return found;
}

/** @type {(turns: Point[], first: number, width: number) => Element} */
function plot(turns, first, width) {
  const needed = Math.max(1, ...turns.flatMap((turn) => [turn.tokens_sent, turn.window ?? 0]));
  const received = Math.max(...turns.map((turn) => turn.tokens_received));
  const top = Math.max(needed * 1.05, Math.min(received * 1.05, needed * CEILING));
  const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const pitch = (right - left) / Math.max(1, turns.length - 1);
  const x = (/** @type {number} */ index) => Math.round((left + index * pitch) * 10) / 10;
  const y = (/** @type {number} */ tokens) => Math.round((bottom - (tokens / top) * (bottom - MARGIN.top)) * 10) / 10;
  /** @param {(turn: Point) => ?number} pick */
  const path = (pick) => {
    const places = turns.flatMap((turn, index) => (pick(turn) === null ? [] : `${x(index)} ${y(pick(turn) ?? 0)}`));
    return places.length > 0 ? `M${places.join('L')}${turns.length === 1 ? `H${right}` : ''}` : '';
  };
  const sent = path((turn) => turn.tokens_sent);
  const marks = turns.flatMap((turn, index) => [
    turn.action === 'compact' && svg('circle', { class: 'compaction', cx: x(index), cy: y(turn.tokens_sent), r: 4.5 }),
    turn.recovered && svg('path', { class: 'recovery', d: `M${x(index)} ${y(turn.tokens_sent) + 8}l6 10h-12z` }),
  ]);
  const hovers = turns.map((turn, index) => {
    const text = `Turn ${first + index}: ${count(turn.tokens_received)} received, ${count(turn.tokens_sent)} sent`;
    const place = { x: x(index - 0.5), y: 0, width: pitch, height: bottom };
    return svg('rect', { class: 'hover', ...place }, svg('title', {}, text));
  });
  const rows = ticks(top, 5).flatMap((tokens) => [
    svg('path', { class: 'grid', d: `M${left} ${y(tokens)}H${right}` }),
    svg('text', { x: left - 8, y: y(tokens) + 4, 'text-anchor': 'end' }, short(tokens)),
  ]);
  const columns = ticks(first + turns.length - 1, (width / 60) * (1 + first / turns.length))
    .filter((turn) => turn >= first)
    .map((turn) => svg('text', { x: x(turn - first), y: HEIGHT - 6, 'text-anchor': 'middle' }, String(turn)));
  const latest = turns.at(-1)?.tokens_received ?? 0;
  const beyond = { x: right, y: MARGIN.top + 6, 'text-anchor': 'end' };
  const label = `Tokens in the last ${turns.length} turns. The table below has the figures.`;
  return svg(
    'svg',
    { class: 'chart', viewBox: `0 0 ${width} ${HEIGHT}`, role: 'img', 'aria-label': label },
    svg('g', {}, ...rows, ...columns),
    sent && svg('path', { class: 'area', d: `${sent}V${bottom}H${left}z` }),
    svg('path', { class: 'line proactive', d: path((turn) => turn.proactive_line) }),
    svg('path', { class: 'line hard', d: path((turn) => turn.hard_line) }),
    svg('path', { class: 'line received', d: path((turn) => turn.tokens_received) }),
    svg('path', { class: 'line sent', d: sent }),
    svg('g', {}, ...marks),
    svg('g', {}, ...hovers),
    latest > top && svg('text', beyond, `↑ ${short(latest)} received`),
  );
}

/**
 * About `wanted` round numbers from zero to `most`.
 *
 * @type {(most: number, wanted: number) => number[]}
 */
function ticks(most, wanted) {
  const rough = Math.max(1, most / wanted);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * ([1, 2, 5].find((factor) => factor * unit >= rough) ?? 10);
  return Array.from({ length: Math.floor(most / step) + 1 }, (_, index) => index * step);
}

/** @type {(turns: Point[], first: number) => Element} */
function table(turns, first) {
  const heads = ['Turn', 'Time', 'Action', 'Received', 'Sent', 'Attempts', 'Status'];
  const rows = turns.map((turn, index) => {
    const figures = [turn.tokens_received, turn.tokens_sent, turn.attempts, turn.status].map(count);
    const cells = [String(first + index), when(turn.time_ms), turn.action, ...figures];
    return html('tr', { 'data-key': keyOf(turn) }, ...cells.map((cell) => html('td', {}, cell)));
  });
  const head = html('thead', {}, html('tr', {}, ...heads.map((name) => html('th', { scope: 'col' }, name))));
  return html('div', { class: 'scroll', tabindex: 0 }, html('table', {}, head, html('tbody', {}, ...rows.reverse())));
}
