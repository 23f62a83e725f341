// The admin API and the shapes of its replies.

/**
 * @typedef {object} Totals
 * @property {number} requests
 * @property {number} compactions
 * @property {number} recoveries
 * @property {number} waits
 * @property {number} cost_with
 * @property {number} cost_without
 *
 * @typedef {object} Status
 * @property {boolean} observe
 * @property {{upstream: string, base_url: string}[]} routes
 * @property {Totals} totals
 *
 * @typedef {object} Overview
 * @property {string} id
 * @property {boolean} live
 * @property {?string} title
 * @property {?string} upstream
 * @property {?string} model
 * @property {?number} last_seen_ms
 * @property {?number} tokens_received
 * @property {?number} tokens_sent
 * @property {?number} window
 * @property {?Totals} totals
 *
 * @typedef {{conversations: Overview[], store_error: ?string}} Listing
 *
 * @typedef {object} Checkpoint
 * @property {string} key
 * @property {number} generation
 * @property {boolean} in_force
 * @property {string} reason
 * @property {number} steps_removed
 * @property {string} summary
 * @property {string} digest
 * @property {string} ledger
 * @property {number} clipped
 * @property {number} omitted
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
 *   | {event: 'order_dropped', reason: string}
 *   | {event: 'would_compact', tokens_after: number, load: {projected: number}}
 *   | {event: 'over_budget', blame: string, tokens: number, hard: number}
 *   | {event: 'pins_dropped', pins: number}
 *   | {event: 'history_unstable'}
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
 * @property {?Record<string, number>} fill
 * @property {{name: string, call: string, tokens: number}[]} largest_results
 * @property {Checkpoint[]} checkpoints
 * @property {{action: string, text: string}[]} orders
 * @property {Recall[]} recalls
 * @property {Entry[]} events
 *
 * @typedef {Overview & Particulars} Detail
 */

const PATIENCE_MS = 15_000;

/** The API's own answer that something cannot be done. */
export class ApiError extends Error {
  /** @param {{code: string, message: string}} error */
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
async function call(path, options) {
  // The page's own address may hold credentials, which `fetch` refuses.
  const url = new URL(`api/${path}`, location.origin + location.pathname);
  const response = await fetch(url, { ...options, signal: AbortSignal.timeout(PATIENCE_MS) });
  const reply = await response.json();
  if (!response.ok) throw new ApiError(reply.error);
  return reply;
}

/** @returns {Promise<Status>} */
export const status = () => call('status');

/** @returns {Promise<Listing>} */
export const conversations = () => call('conversations');

/** @type {(id: string) => Promise<Detail>} */
export const conversation = (id) => call(`conversations/${encodeURIComponent(id)}`);

/** @type {(id: string, action: string, fields: object) => Promise<{message: string}>} */
export const submit = (id, action, fields) =>
  call(`conversations/${id}/${action}`, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify(fields),
  });
