// Numbers and the API's terms, put into words.

/** @import { Entry, Recovery, Totals } from './api.js' */

/** @type {Record<string, string>} */
const REASONS = {
  proactive: 'Proactive line crossed',
  hard: 'Hard line crossed',
  repair: 'Summary replaced a digest',
  overflow: 'Provider reported overflow',
  output_budget: 'No room for output',
  too_large: 'Body too large',
  length_stop: 'Reply ran into the window',
  rejected: 'Provider rejected the rewrite',
  requested: 'Compacted on request',
  replaced: 'History replaced',
  edited: 'Summary edited',
  omitted: 'Result omitted',
  pinned: 'Pinned',
  unpinned: 'Unpinned',
  undone: 'Undone',
  forgotten: 'Forgotten',
};

/** @type {Record<string, string>} */
const EVIDENCE = {
  overflowed_again: 'The same request overflowed twice',
  count_near_line: 'Overflow, with the count near the line',
  limit_implausible: 'Overflow, with an implausible limit',
  numbers_prove_it: 'Overflow, proved by the provider’s numbers',
  uncorroborated: 'Overflow, with no other evidence',
  input_fits: 'The input fits, but not with the output asked for',
  no_room_for_output: 'Too little room for output',
  body_too_large: 'The request had too many bytes, images or messages',
  length_stop_near_window: 'The reply stopped short near the window',
  rewrite_rejected: 'The provider rejected the rewrite',
  not_about_size: 'An error that is not about size',
  attempts_used_up: 'No attempts were left',
  retry_rate_exceeded: 'Too many retries',
};

/** @type {Record<string, string>} */
const REMEDIES = {
  compact: 'Compacted and retried',
  resend: 'Retried unchanged',
  lower_output: 'Lowered the output limit',
  strip_thinking: 'Stripped thinking and retried',
  relay: 'Passed the error on',
};

/** What the user gave, by the reason of the checkpoint that it would have made. */
const COMMANDS = /** @type {Record<string, string>} */ ({
  requested: 'The compaction',
  replaced: 'The new history',
  edited: 'The edit',
  omitted: 'The omission',
  pinned: 'The pin',
  unpinned: 'The unpinning',
  undone: 'The undo',
});

/** @type {Record<string, string>} */
const DROP_CAUSES = {
  rewound: 'The agent went back to an earlier turn. Give the command again if it still applies.',
  not_found: 'The request had nothing for it to act on. Look at its turns, and give the command again.',
  no_room: 'It is too large to keep in the window. Shorten the text, or unpin something else.',
  too_short: 'There is too little to remove: the request would not get smaller. Compact it once it has grown.',
};

/** @type {Record<string, string>} */
const INTERRUPTIONS = {
  client_gave_up: 'The agent gave up before any reply',
  client_left: 'The agent left during the reply',
  upstream_broke: 'The provider’s reply broke off',
  upstream_silent: 'The provider went silent during the reply',
};

/** @type {Record<number, string>} */
const STATUSES = {
  401: 'It did not accept the agent’s key.',
  403: 'The agent’s key does not allow this request.',
  429: 'The agent has reached a rate limit or a quota.',
};

const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'short' });
const SHORT = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

/** @param {?number} number */
export const count = (number) => number?.toLocaleString('en') ?? '–';

/** @param {number} number */
export const short = (number) => SHORT.format(number).replace('K', 'k');

/** @type {(number: number, one: string, many?: string) => string} */
export const several = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

/** @param {number} ms */
export const when = (ms) => WHEN.format(ms);

/** @param {?number} amount */
export const dollars = (amount) => (amount === null ? '–' : `$${amount.toFixed(amount > 0 && amount < 0.1 ? 4 : 2)}`);

/**
 * Each process numbers its events from one.
 *
 * @param {{sequence: number, time_ms: number}} entry
 */
export const keyOf = (entry) => `${entry.time_ms} ${entry.sequence}`;

/** @param {string} name */
export const reason = (name) => REASONS[name] ?? name;

/** @type {(part: ?number, whole: ?number) => string} */
export const percent = (part, whole) => (part !== null && whole ? `${Math.round((100 * part) / whole)}%` : '–');

/**
 * The share of the input cost that was saved. It is negative until a summary has paid for itself.
 *
 * @param {Totals} totals
 */
export const saving = ({ usd_with: paid, usd_without: unaided, cost_with: cost, cost_without: whole }) =>
  paid === null || unaided === null ? percent(whole - cost, whole) : percent(unaided - paid, unaided);

/**
 * A headline and its particulars, for the events that need the user's attention.
 *
 * @param {Entry} entry
 * @returns {[string, string] | undefined}
 */
export function notice(entry) {
  switch (entry.event) {
    case 'recovery':
      return [REMEDIES[entry.remedy] ?? entry.remedy, evidence(entry)];
    case 'request':
      return entry.status < 400
        ? undefined
        : [`The provider answered ${entry.status}`, STATUSES[entry.status] ?? 'The agent got this error.'];
    case 'compaction_failed':
      return ['A summary failed', entry.problem];
    case 'order_dropped': {
      const cause = entry.cause ?? (entry.reason === 'requested' ? 'too_short' : 'not_found');
      return [`${COMMANDS[entry.reason] ?? 'A command'} was dropped`, DROP_CAUSES[cause] ?? cause];
    }
    case 'order_passed_over':
      return [
        `${COMMANDS[entry.reason] ?? 'A command'} was not applied`,
        'The request came from another branch of the conversation. Unless its own returns soon, it is dropped.',
      ];
    case 'would_compact':
      return ['Would compact', `From ${count(entry.load.projected)} to about ${count(entry.tokens_after)} tokens.`];
    case 'over_budget':
      return [`Sent above the hard line of ${count(entry.hard)}`, `Too large: ${entry.blame.replaceAll('_', ' ')}.`];
    case 'pins_dropped':
      return [`${several(entry.pins, 'pin')} left out`, 'The pinned text does not all fit the window.'];
    case 'summary_rejected':
      return ['A reply was no summary', `Reason: ${entry.reason.replaceAll('_', ' ')}.`];
    case 'truncated':
      return ['The server cut a request', `It read ${count(entry.reported)} of ${count(entry.sent)} tokens.`];
    case 'history_unstable':
      return ['No summaries are bought', 'The client changes earlier messages on every request. Digests stand in.'];
    case 'interrupted':
      return [INTERRUPTIONS[entry.outcome] ?? entry.outcome, `After ${(entry.ms / 1000).toFixed(1)} seconds.`];
    case 'refused':
      return [`Plimsoll answered ${entry.status}`, entry.reason];
    case 'summarizer_ignores':
      return ['The summarizer is at another upstream', `It does not honour ${entry.fields.join(', ')}.`];
    case 'checkpoint_missed':
      return ['A checkpoint did not match', `The agent changed its history at item ${entry.item}.`];
    default:
      return undefined;
  }
}

/** @param {Recovery} recovery */
function evidence(recovery) {
  const figures = [
    `Attempt ${recovery.attempt} counted ${count(recovery.tokens)} tokens`,
    recovery.stated_input !== null && `the provider counted ${count(recovery.stated_input)}`,
    recovery.stated_limit !== null && `its stated limit was ${count(recovery.stated_limit)}`,
  ];
  return `${EVIDENCE[recovery.evidence] ?? recovery.evidence}. ${figures.filter(Boolean).join('; ')}.`;
}
