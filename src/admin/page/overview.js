// The list of conversations, the totals, and what is shown before there are any.

import { html, svg } from './dom.js';
import { count, dollars, percent, saving, several, short, when } from './words.js';

/** @import { Overview, Status, Totals } from './api.js' */

/** @param {Overview} conversation */
export const titleOf = (conversation) => conversation.title || `Conversation ${conversation.id}`;

/** @param {Totals} all */
export function totals(all) {
  if (all.requests === 0) return [];
  const parts = [
    several(all.requests, 'request'),
    several(all.compactions, 'checkpoint'),
    several(all.recoveries, 'recovery', 'recoveries'),
    `${saving(all)} saved`,
    all.usd_with !== null && `${dollars(all.usd_with)} in place of ${dollars(all.usd_without)}`,
    Boolean(all.usd_above_step) && `economy would save ${dollars(all.usd_above_step)} more`,
  ];
  return parts.filter(Boolean).map((part) => html('span', {}, part));
}

/**
 * What a row shows in place of its usual figure, when the list is sorted by it.
 *
 * @type {Record<string, (conversation: Overview) => string>}
 */
const SORTED = {
  oldest: ({ first_seen_ms: first }) => (first === null ? '' : `began ${when(first)}`),
  tokens: ({ tokens_received: tokens }) => `${count(tokens)} tokens`,
  requests: ({ totals: all }) => several(all?.requests ?? 0, 'request'),
  saved: ({ totals: all }) => `${all ? saving(all) : '–'} saved`,
};

/** @type {(conversations: Overview[], selected: string | undefined, order: string) => Element[]} */
export function list(conversations, selected, order) {
  if (conversations.length === 0) return [html('p', { class: 'muted' }, 'No conversation has these words.')];
  return [html('ul', {}, ...conversations.map((member) => row(member, member.id === selected, order)))];
}

/**
 * Each button names the `offset` that it leads to.
 *
 * @type {(offset: number, size: number, total: number) => Element[]}
 */
export function pager(offset, size, total) {
  if (total <= size) return [];
  const last = Math.floor((total - 1) / size) * size;
  /** @type {(sign: string, label: string, to: number) => Element} */
  const button = (sign, label, to) => {
    const place = { 'data-offset': to, 'aria-label': label, title: label, disabled: to === offset };
    return html('button', { type: 'button', 'data-key': label, ...place }, sign);
  };
  return [
    button('«', 'First page', 0),
    button('‹', 'Previous page', Math.max(0, offset - size)),
    html(
      'span',
      { class: 'muted' },
      `${count(offset + 1)}–${count(Math.min(offset + size, total))} of ${count(total)}`,
    ),
    button('›', 'Next page', Math.min(last, offset + size)),
    button('»', 'Last page', last),
  ];
}

/** @type {(conversation: Overview, selected: boolean, order: string) => Element} */
function row(conversation, selected, order) {
  const { id, last_seen_ms: time, tokens_sent: sent, window: size } = conversation;
  const known = sent !== null && size !== null;
  const figure = SORTED[order]?.(conversation) ?? (known ? `${short(sent)} of ${short(size)}` : 'window unknown');
  const link = html(
    'a',
    { href: `#${id}`, 'aria-current': selected && 'page' },
    html('span', { class: 'name' }, conversation.live && html('mark', {}, 'live'), titleOf(conversation)),
    time !== null && html('span', { class: 'facts muted' }, html('span', {}, when(time)), html('span', {}, figure)),
    known &&
      svg('svg', { class: 'meter', 'aria-hidden': true }, svg('rect', { width: percent(sent, size), height: '100%' })),
  );
  return html('li', { 'data-key': id }, link);
}

/** @param {Status} status */
export function welcome({ routes }) {
  const lines = routes.flatMap(({ upstream, base_url: url }) => {
    const [openai, anthropic] = [`OPENAI_BASE_URL=${url}v1`, `ANTHROPIC_BASE_URL=${url.slice(0, -1)}`];
    const known = { openai: [openai], anthropic: [anthropic], default: [openai, anthropic] };
    const found = Object.entries(known).find(([name]) => name === upstream)?.[1];
    return found?.map((line) => `export ${line}`) ?? [`# ${upstream}: ${url}`];
  });
  return html(
    'section',
    { class: 'card welcome', 'data-key': 'welcome' },
    html('h2', {}, 'No conversations yet'),
    html('p', {}, 'Point an agent at Plimsoll by changing its base URL. It keeps its own key.'),
    html('pre', { tabindex: 0 }, lines.join('\n')),
    html('p', {}, 'A conversation appears here with its second request. To look around without an agent:'),
    html('pre', { tabindex: 0 }, 'plimsoll demo --dashboard --admin-listen 127.0.0.1:0'),
  );
}

export const awaited = () =>
  html(
    'section',
    { class: 'card welcome', 'data-key': 'awaited' },
    html('h2', {}, 'No conversation in this run yet'),
    html('p', {}, 'It appears here with the agent’s second request. Any others in the list belong to other runs.'),
  );
