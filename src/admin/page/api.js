// The admin API and the shapes of its replies.

/**
 * @typedef {object} Totals
 * @property {number} requests
 * @property {number} compactions
 * @property {number} recoveries
 * @property {number} waits
 * @property {number} cost_with
 * @property {number} cost_without
 * @property {?number} usd_with
 * @property {?number} usd_without
 * @property {?number} usd_above_step
 *
 * @typedef {object} Status
 * @property {boolean} observe
 * @property {boolean} run
 * @property {?string} config_error
 * @property {{upstream: string, base_url: string}[]} routes
 * @property {Totals} totals
 *
 * @typedef {object} Overview
 * @property {string} id
 * @property {boolean} live
 * @property {?string} title
 * @property {?string} upstream
 * @property {?string} model
 * @property {?number} first_seen_ms
 * @property {?number} last_seen_ms
 * @property {?number} tokens_received
 * @property {?number} tokens_sent
 * @property {?number} window
 * @property {?Totals} totals
 *
 * @typedef {{conversations: Overview[], total: number, store_error: ?string}} Listing
 *
 * @typedef {object} Checkpoint
 * @property {string} key
 * @property {number} generation
 * @property {boolean} in_force
 * @property {string} reason
 * @property {number} steps_removed
 * @property {string} summary
 * @property {{first: number, last: number, date?: string, text: string}[]} chapters
 * @property {string} digest
 * @property {string} ledger
 * @property {number} clipped
 * @property {number} omitted
 * @property {number[]} pinned
 * @property {number} tokens_before
 * @property {number} tokens_after
 * @property {{calls: number, input_tokens: number, cached_tokens: number, output_tokens: number}} cost
 *
 * @typedef {object} Turn
 * @property {'request'} event
 * @property {boolean} generates
 * @property {string} action
 * @property {number} status
 * @property {number} attempts
 * @property {number} tokens_received
 * @property {number} tokens_sent
 * @property {?number} window
 * @property {?number} proactive_line
 * @property {?number} hard_line
 *
 * @typedef {object} Recovery
 * @property {'recovery'} event
 * @property {number} attempt
 * @property {string} evidence
 * @property {string} remedy
 * @property {number} tokens
 * @property {?number} stated_limit
 * @property {?number} stated_input
 *
 * @typedef {{event: 'compaction_failed', problem: string}
 *   | {event: 'order_dropped', reason: string, cause?: string}
 *   | {event: 'compaction_complete', generation: number, tokens_after: number, load: {projected: number, margin: number}}
 *   | {event: 'order_passed_over', reason: string}
 *   | {event: 'would_compact', tokens_after: number, load: {projected: number}}
 *   | {event: 'over_budget', blame: string, tokens: number, hard: number}
 *   | {event: 'pins_dropped', pins: number}
 *   | {event: 'history_unstable'}
 *   | {event: 'interrupted', outcome: string, ms: number}
 *   | {event: 'refused', status: number, reason: string}
 *   | {event: 'summarizer_ignores', fields: string[]}
 *   | {event: 'summary_rejected', reason: string}
 *   | {event: 'truncated', sent: number, reported: number, window: number}
 *   | {event: 'checkpoint_missed', item: number}} Notice
 *
 * @typedef {object} Recall
 * @property {number} time_ms
 * @property {'automatic' | 'tool'} kind
 * @property {number} step
 * @property {number[]} quoted
 * @property {number} tokens
 * @property {string} text
 *
 * @typedef {{sequence: number, time_ms: number} & (Turn | Recovery | Notice)} Entry
 *
 * @typedef {object} Particulars
 * @property {?number} request_ms
 * @property {?{message: string, compacts_again: boolean}} undo
 * @property {?string} next_summary
 * @property {?Record<string, number>} fill
 * @property {{name: string, call: string, tokens: number}[]} largest_results
 * @property {Checkpoint[]} checkpoints
 * @property {{action: string, text: string}[]} orders
 * @property {Recall[]} recalls
 * @property {Entry[]} events
 *
 * @typedef {Overview & Particulars} Detail
 *
 * @typedef {{text: string, tokens: number}} Side
 *
 * @typedef {object} Row
 * @property {number} row
 * @property {string} role
 * @property {?number} step
 * @property {string} mark
 * @property {string[]} results
 * @property {boolean} pinned
 * @property {?Side} received
 * @property {?Side} sent
 * @property {boolean} is_excerpt
 *
 * @typedef {{rows: number, received: number, sent: number}} Sum
 * @typedef {{request_ms: number, marks: Record<string, Sum>, total: number, rows: Row[]}} Turns
 * @typedef {Record<string, string>} Query
 */

const PATIENCE_MS = 15_000;

/** What to do about an error whose own message does not say so. */
const ADVICE = /** @type {Record<string, string>} */ ({
  store: 'Check that Plimsoll can reach its store, then try again.',
  unauthorized: 'Then load the page again.',
  too_large: 'Shorten the text.',
});

/** Why something could not be done, as sentences that say what to do. */
export class ApiError extends Error {
  /** @param {{code: string, message: string}} error */
  constructor({ code, message }) {
    const sentence = `${message.charAt(0).toUpperCase()}${message.slice(1)}.`;
    super([sentence, ADVICE[code]].filter(Boolean).join(' '));
    this.code = code;
  }
}

/**
 * The page's own address may hold a password, which `fetch` refuses, or the token of the link that opened it.
 *
 * @param {string} path
 */
export function urlOf(path) {
  const url = new URL(`api/${path}`, location.origin + location.pathname);
  const token = new URLSearchParams(location.search).get('token');
  if (token) url.searchParams.set('token', token);
  return url;
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
async function call(path, options) {
  const response = await fetch(urlOf(path), { ...options, signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => null);
  const reply = await response?.json().catch(() => null);
  if (response?.ok && reply) return reply;
  const message = 'Plimsoll is not answering. Check that it is still running, then try again';
  throw new ApiError(reply?.error?.code ? reply.error : { code: 'unreachable', message });
}

/** @returns {Promise<Status>} */
export const status = () => call('status');

/** @type {(query: Query) => Promise<Listing>} */
export const conversations = (query) => call(`conversations?${new URLSearchParams(query)}`);

/** @type {(id: string, query: Query) => Promise<Turns>} */
export const turns = (id, query) => call(`conversations/${id}/turns?${new URLSearchParams(query)}`);

/** @type {(id: string) => Promise<Detail>} */
export const conversation = (id) => call(`conversations/${encodeURIComponent(id)}`);

/** @type {(id: string, action: string, fields: object) => Promise<{message: string}>} */
export const submit = (id, action, fields) =>
  call(`conversations/${id}/${action}`, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify(fields),
  });
