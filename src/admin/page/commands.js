// The user's commands. Their dialog lies outside of what is refreshed, so an edit in progress is left alone.

import { ApiError, submit } from './api.js';
import { byId } from './dom.js';
import { titleOf } from './overview.js';

/**
 * @import { Detail } from './api.js'
 * @typedef {{title: string, help: string, confirm: string, field?: string, rows?: number}} Question
 * @typedef {{text: string, generation: number | undefined}} Draft A text, and the checkpoint that it came from.
 */

const TOAST_MS = 6000;

/** @type {Record<string, Question>} */
const QUESTIONS = {
  compact: {
    title: 'Compact now',
    help: 'The next request waits for a summary of its older turns. You may say what that should keep.',
    confirm: 'Compact',
    field: 'instructions',
    rows: 4,
  },
  replace: {
    title: 'Replace the history',
    help: 'Your text takes the place of everything between the opening and the current user message.',
    confirm: 'Replace',
    field: 'summary',
    rows: 12,
  },
  edit: {
    title: 'Edit the summary',
    help: 'The model reads your version from the next request on. Later summaries build on it.',
    confirm: 'Save',
    field: 'summary',
    rows: 18,
  },
  forget: {
    title: 'Forget this conversation?',
    help: 'All that is stored of it is deleted for good. Its next request starts from the original history.',
    confirm: 'Forget',
  },
};

const dialog = byId('dialog', HTMLDialogElement);
const form = byId('form', HTMLFormElement);
const text = byId('dialog-text', HTMLTextAreaElement);
const confirm = byId('confirm', HTMLButtonElement);
const problem = byId('dialog-error', HTMLElement);
const toast = byId('toast', HTMLElement);
let toastTimer = 0;
/** A command is on its way, and the page does not show it yet. */
let isBusy = false;
/** What was typed and not sent, by conversation and action. */
const drafts = /** @type {Map<string, Draft>} */ (new Map());

addEventListener('beforeunload', (event) => {
  if (drafts.size > 0) event.preventDefault();
});
// The second click of a double click on a button of the page must not land on the dialog that the first has opened.
dialog.addEventListener('click', (event) => event.detail > 1 && event.target !== text && event.preventDefault(), true);
text.addEventListener('keydown', (event) => {
  if (event.key === 'Enter' && (event.ctrlKey || event.metaKey)) confirm.click();
});

/**
 * Does what a button stands for, after asking if need be.
 *
 * @param {DOMStringMap} button
 * @param {Detail} it
 * @param {() => Promise<void>} changed
 */
export function act({ action = '', item }, it, changed) {
  if (isBusy) return;
  const current = it.checkpoints.find((checkpoint) => checkpoint.in_force);
  const generation = action === 'edit' || action === 'undo' ? current?.generation : undefined;
  /** @param {object} fields */
  const send = async (fields) => {
    isBusy = true;
    try {
      say((await submit(it.id, action, fields)).message);
      if (action === 'forget') history.replaceState(null, '', location.pathname + location.search);
      await changed();
    } finally {
      isBusy = false;
    }
  };
  const warning = action === 'undo' && it.undo?.compacts_again && it.undo.message;
  const question = warning ? { title: 'Undo all the same?', help: warning, confirm: 'Undo' } : QUESTIONS[action];
  if (!question) {
    send(action === 'omit' ? { result: item } : { item, generation }).catch((error) => say(failure(error)));
    return;
  }
  byId('dialog-subject', HTMLElement).textContent = `${titleOf(it)} (${it.id})`;
  ask(question, `${it.id} ${action}`, { text: action === 'edit' ? (it.next_summary ?? '') : '', generation }, send);
}

/** Closes the dialog, whose conversation is no longer the one behind it. */
export const dismiss = () => dialog.close();

/**
 * A draft outlasts Escape, and goes only when it is sent or cancelled.
 *
 * @param {Question} question
 * @param {string} key
 * @param {Draft} initial
 * @param {(fields: object) => Promise<void>} send
 */
function ask(question, key, initial, send) {
  const { text: value, generation: origin } = drafts.get(key) ?? initial;
  let generation = origin;
  byId('dialog-title', HTMLElement).textContent = question.title;
  const restored = drafts.has(key) ? ' This is the draft that you left. Cancel discards it.' : '';
  byId('dialog-help', HTMLElement).textContent = question.help + restored;
  confirm.textContent = question.confirm;
  problem.textContent = '';
  Object.assign(text, { value, hidden: !question.field, rows: question.rows ?? 1 });
  text.oninput = () =>
    text.value === initial.text ? drafts.delete(key) : drafts.set(key, { text: text.value, generation: origin });
  const finish = () => {
    drafts.delete(key);
    dialog.close();
  };
  byId('cancel', HTMLButtonElement).onclick = (event) => event.defaultPrevented || finish();
  dialog.onclose = () => drafts.has(key) && say('Your draft is kept. Open the dialog again to go on with it.');
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (isBusy) return;
    try {
      await send(question.field ? { [question.field]: text.value, generation } : { generation });
      finish();
    } catch (error) {
      problem.textContent = failure(error);
      if (question.field && error instanceof ApiError && error.code === 'stale') {
        problem.append(' Save again to put your text in place of the newer summary.');
        generation = undefined;
      }
    }
  };
  dialog.showModal();
  text.setSelectionRange(0, 0);
  text.scrollTop = 0;
}

/** @param {unknown} error */
const failure = (error) => `Not done. ${error instanceof ApiError ? error.message : 'Reload the page and try again.'}`;

/** @param {string} message */
function say(message) {
  toast.textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), TOAST_MS);
}
