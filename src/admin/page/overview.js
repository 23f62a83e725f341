// The list of conversations, the totals, and what is shown before there are any.

import { html, svg } from './dom.js';
import { percent, saving, several, short } from './words.js';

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
  ];
  return parts.map((part) => html('span', {}, part));
}

/** @type {(conversations: Overview[], selected: string | undefined) => Element[]} */
export function list(conversations, selected) {
  const groups = {
    Conversations: conversations.filter((conversation) => conversation.live),
    'Only in the store': conversations.filter((conversation) => !conversation.live),
  };
  return Object.entries(groups)
    .filter(([, members]) => members.length > 0)
    .flatMap(([name, members]) => [
      html('h2', { 'data-key': name }, name),
      html('ul', { 'data-key': name }, ...members.map((member) => row(member, member.id === selected))),
    ]);
}

/** @type {(conversation: Overview, selected: boolean) => Element} */
function row(conversation, selected) {
  const { id, live, upstream, tokens_sent: sent, window: size } = conversation;
  const known = sent !== null && size !== null;
  const figure = known ? `${short(sent)} of ${short(size)}` : 'window unknown';
  const link = html(
    'a',
    { href: `#${id}`, 'aria-current': selected && 'page' },
    html('span', { class: 'name' }, titleOf(conversation)),
    live && html('span', { class: 'facts muted' }, html('span', {}, upstream), html('span', {}, figure)),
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
