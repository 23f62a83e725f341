// One conversation: its budget, what fills its window, its checkpoints and its recoveries.

import { chart, points } from './chart.js';
import { html, svg } from './dom.js';
import { titleOf } from './overview.js';
import { lastRequest } from './request.js';
import { count, dollars, keyOf, notice, percent, reason, saving, several, when } from './words.js';

/**
 * @import { Checkpoint, Detail, Entry, Recall } from './api.js'
 * @import { Child } from './dom.js'
 */

const MAX_NOTICES = 20;
const EVENTS_ON_TOP = 10;
/** The padding and border of a card, on both sides together. */
const CARD_INSET = 34;
const PARTS = {
  system: 'System prompt',
  tools: 'Tool definitions',
  checkpoint: 'Checkpoint',
  user: 'User',
  assistant: 'Assistant',
  results: 'Tool results',
  media: 'Media',
};

/** @type {(it: Detail, takesCommands: boolean, width: number) => Element} */
export function conversation(it, takesCommands, width) {
  const unknown = 'Only its checkpoints or held turns are stored.';
  const seen = it.last_seen_ms !== null && `last request ${when(it.last_seen_ms)}`;
  const facts = seen ? [it.id, `${it.upstream}/${it.model}`, seen].join(' · ') : unknown;
  return html(
    'article',
    { 'data-key': it.id },
    html(
      'header',
      {},
      html('div', {}, html('h2', { id: 'title' }, titleOf(it)), html('p', { class: 'muted' }, facts)),
      takesCommands && actions(it),
    ),
    it.orders.length > 0 && waiting(it),
    latestDrop(it),
    it.fill && figures(it),
    it.fill && card('Tokens per turn', ...chart(it.events, width - CARD_INSET)),
    it.fill &&
      html(
        'div',
        { class: 'pair', 'data-key': 'window' },
        card('In the window now', ...fill(it.fill, it.window)),
        card('Largest tool results', results(it, takesCommands)),
      ),
    it.recalls.length > 0 && card('Recalled', ...it.recalls.map(recall)),
    card('Checkpoints', ...checkpoints(it, takesCommands)),
    it.totals && card('Recoveries and warnings', notices(it)),
    card('What the model got', ...lastRequest(it, takesCommands)),
  );
}

/** @type {(heading: string, ...content: Child[]) => Element} */
const card = (heading, ...content) =>
  html('section', { class: 'card', 'data-key': heading }, html('h3', {}, heading), ...content);

/** @type {(action: string, label: string) => Element} */
const button = (action, label) => html('button', { type: 'button', 'data-key': action, 'data-action': action }, label);

/** @param {string} text */
const nothing = (text) => html('p', { class: 'muted' }, text);

/** @param {Detail} it */
function actions(it) {
  return html(
    'div',
    { class: 'actions', 'data-key': 'actions' },
    button('compact', 'Compact…'),
    button('replace', 'Replace history…'),
    (it.checkpoints.length > 0 || it.undo) && button('undo', 'Undo'),
    button('forget', 'Forget…'),
  );
}

/** @param {Detail} it */
function waiting(it) {
  const names = it.orders.map(({ action, text }) => (/omit|pin/.test(action) ? `${action} ${text}` : action));
  return html(
    'div',
    { id: 'waiting', 'data-key': 'waiting' },
    html('p', {}, html('strong', {}, 'Waiting for the next request: '), names.join(', ')),
    it.orders.some(({ action }) => action !== 'forget') && button('withdraw', 'Withdraw'),
  );
}

/**
 * A command that was not carried out stays at the top for a few turns, where the user who gave it will look.
 *
 * @param {Detail} it
 */
function latestDrop(it) {
  const entry = it.events.slice(-EVENTS_ON_TOP).findLast(({ event }) => /^(order_|compaction_complete)/.test(event));
  const isOver = entry?.event === 'order_passed_over' && it.orders.length === 0;
  const [headline, particulars] = (entry && !isOver && notice(entry)) || [];
  return (
    headline && html('p', { id: 'dropped', 'data-key': 'dropped' }, html('strong', {}, `${headline}. `), particulars)
  );
}

/** @param {Detail} it */
function figures(it) {
  const { usd_with: paid = null, usd_without: unaided = null, usd_above_step: aboveStep = null } = it.totals ?? {};
  const tiles = [
    ['Received', count(it.tokens_received), 'tokens from the agent'],
    ['Sent', count(it.tokens_sent), 'tokens to the provider'],
    ['Window', percent(it.tokens_sent, it.window), it.window ? `of ${count(it.window)} tokens` : 'not known yet'],
    ['Saved', it.totals && saving(it.totals), 'of the input cost, net'],
    ...(paid === null ? [] : [['Cost', dollars(paid), `in place of ${dollars(unaided)}, at list prices`]]),
    ...(aboveStep ? [['Economy would save', dollars(aboveStep), 'at least, by staying below the price step']] : []),
  ];
  const tile = (/** @type {Child[]} */ [name, figure, note]) =>
    html('div', { class: 'card' }, html('dt', {}, name), html('dd', {}, figure), html('dd', { class: 'muted' }, note));
  return html('dl', { class: 'figures' }, ...tiles.map(tile));
}

/** @type {(tokens: Record<string, number>, size: ?number) => Element[]} */
function fill(tokens, size) {
  const parts = Object.entries(PARTS)
    .map(([kind, name]) => ({ kind, name, tokens: tokens[kind] ?? 0 }))
    .filter((part) => part.tokens > 0);
  const used = parts.reduce((sum, part) => sum + part.tokens, 0);
  const whole = Math.max(used, size ?? 0, 1);
  let start = 0;
  const slices = parts.map((part) => {
    const place = { x: `${(100 * start) / whole}%`, width: `${(100 * part.tokens) / whole}%`, height: '100%' };
    start += part.tokens;
    return svg('rect', { class: part.kind, ...place });
  });
  const free = whole > used ? [{ kind: 'free', name: 'Free', tokens: whole - used }] : [];
  const rows = [...parts, ...free].map((part) =>
    html('li', { class: part.kind }, html('span', {}, part.name), html('span', {}, count(part.tokens))),
  );
  return [svg('svg', { class: 'stack', 'aria-hidden': true }, ...slices), html('ul', { class: 'parts' }, ...rows)];
}

/** @type {(it: Detail, takesCommands: boolean) => Element} */
function results(it, takesCommands) {
  if (it.largest_results.length === 0) return nothing('The window holds no tool results.');
  const rows = it.largest_results.map(({ name, call, tokens }) => {
    /** @type {(action: string, label: string) => Element} */
    const command = (action, label) => {
      const about = { 'data-action': action, 'data-item': name, 'aria-label': `${label} ${call || name}` };
      return html('button', { type: 'button', ...about }, label);
    };
    return html(
      'li',
      { 'data-key': name },
      html('code', { title: `${name} ${call}` }, call || name),
      html('span', {}, count(tokens)),
      takesCommands && command('omit', 'Omit'),
      takesCommands && command('pin', 'Pin'),
    );
  });
  return html('ul', { class: 'results' }, ...rows);
}

/** @type {(it: Detail, takesCommands: boolean) => Element[]} */
function checkpoints(it, takesCommands) {
  if (it.checkpoints.length === 0) return [nothing('None yet. Requests go out as the agent sends them.')];
  return it.checkpoints.map((each) =>
    checkpoint(each, occasion(each, it.events), takesCommands && it.next_summary !== null),
  );
}

/**
 * When a checkpoint was made, and how its request stood to the line. Empty once its events have gone.
 *
 * @type {(it: Checkpoint, events: Entry[]) => string}
 */
function occasion(it, events) {
  const place = events.findLastIndex(
    (entry) =>
      entry.event === 'compaction_complete' &&
      entry.generation === it.generation &&
      entry.tokens_after === it.tokens_after,
  );
  const made = events[place];
  if (made?.event !== 'compaction_complete') return '';
  const [request] = points(events.slice(place));
  const time = `Turn ${points(events.slice(0, place)).length + 1}, ${when(made.time_ms)}.`;
  const line = { hard: request?.hard_line, proactive: request?.proactive_line }[it.reason];
  if (!line) return time;
  const { projected, margin } = made.load;
  const sum = `${count(projected - margin)} tokens and a safety margin of ${count(margin)} make ${count(projected)}`;
  const recall = it.reason === 'hard' && projected <= line ? ' The model’s recall needed room too.' : '';
  return `${time} ${sum}, and the ${it.reason} line is at ${count(line)}.${recall}`;
}

/** @type {(chapters: Checkpoint['chapters']) => Element} */
function timeline(chapters) {
  const entries = chapters.map(({ first, last, date, text }) =>
    html('li', {}, html('strong', {}, `Messages ${first} to ${last}${date ? `, ${date}` : ''}`), html('p', {}, text)),
  );
  return html('div', { class: 'timeline' }, html('h4', {}, 'Chapters'), html('ol', {}, ...entries));
}

/** @type {(it: Checkpoint, made: string, isEditable: boolean) => Element} */
function checkpoint(it, made, isEditable) {
  const { calls, input_tokens: input, cached_tokens: cached, output_tokens: output } = it.cost;
  const usage = `${count(input)} tokens in (${count(cached)} cached), ${count(output)} out`;
  const facts = [
    it.steps_removed > 0 ? `Stands for the first ${several(it.steps_removed, 'step')}` : 'Removes no turns',
    calls > 0 ? `${several(calls, 'summary call')}: ${usage}` : 'no summary call',
    it.omitted > 0 && `${several(it.omitted, 'result')} omitted`,
    it.pinned.length > 0 && `pinned: ${it.pinned.map((step) => `@${step}`).join(', ')}`,
    it.clipped > 0 && `${several(it.clipped, 'result')} clipped`,
  ];
  const texts = Object.entries({ Summary: it.summary, Digest: it.digest, Ledger: it.ledger })
    .filter(([, text]) => text)
    .map(([name, text]) => html('div', {}, html('h4', {}, name), html('pre', { tabindex: 0 }, text)));
  return html(
    'details',
    { class: 'record', 'data-key': `${it.key} ${it.generation}`, open: it.in_force },
    html(
      'summary',
      {},
      html('strong', {}, `${it.generation}. ${reason(it.reason)}`),
      it.in_force && html('mark', {}, 'in force'),
      html('span', { class: 'sizes' }, `${count(it.tokens_before)} → ${count(it.tokens_after)}`),
    ),
    made && html('p', { class: 'about' }, made),
    html(
      'div',
      { class: 'about' },
      nothing(facts.filter(Boolean).join(' · ')),
      isEditable && it.in_force && button('edit', 'Edit summary…'),
    ),
    html('div', { class: 'pair' }, ...texts),
    it.chapters.length > 0 && timeline(it.chapters),
  );
}

/** @param {Recall} it */
function recall(it) {
  const headline = it.kind === 'tool' ? 'The model asked' : 'For the user’s message';
  return html(
    'details',
    { class: 'recall', 'data-key': `${it.time_ms} ${it.step} ${it.quoted}` },
    html(
      'summary',
      {},
      html('strong', {}, `${headline} at step ${it.step}`),
      html('span', { class: 'muted' }, when(it.time_ms)),
      html('span', { class: 'sizes' }, `${several(it.quoted.length, 'message')}, ${several(it.tokens, 'token')}`),
    ),
    html('pre', { tabindex: 0 }, it.text),
  );
}

/** @param {Detail} it */
function notices(it) {
  const rows = it.events.flatMap((entry, place) => {
    // The request's own event has the status, and says more.
    const isRelayed = entry.event === 'recovery' && entry.evidence === 'not_about_size';
    if (isRelayed && (points(it.events.slice(place))[0]?.status ?? 0) >= 400) return [];
    const [headline, particulars] = notice(entry) ?? [];
    if (!headline) return [];
    const words = html('p', {}, html('strong', {}, headline), html('br'), particulars);
    return [html('li', { 'data-key': keyOf(entry) }, html('span', { class: 'muted' }, when(entry.time_ms)), words)];
  });
  return rows.length > 0 ? html('ul', { class: 'notices' }, ...rows.slice(-MAX_NOTICES).reverse()) : nothing('None.');
}
