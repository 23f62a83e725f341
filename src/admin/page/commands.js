// The user's commands. Their dialog lies outside of what is refreshed, so an edit in progress is left alone.

import { ApiError, submit } from './api.js';
import { byId } from './dom.js';

/**
 * @import { Detail } from './api.js'
 * @typedef {{title: string, help: string, confirm: string, field?: string, rows?: number}} Question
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

byId('cancel', HTMLButtonElement).addEventListener('click', () => dialog.close());
text.addEventListener('keydown', (event) => {
  if (event.key === 'Enter' && (event.ctrlKey || event.metaKey)) confirm.click();
});

/**
 * Does what a button stands for, after asking if need be.
 *
 * @param {DOMStringMap} button
 * @param {Detail} it
 * @param {() => void} changed
 */
export function act({ action = '', result }, it, changed) {
  const current = it.checkpoints.find((checkpoint) => checkpoint.in_force);
  const generation = action === 'edit' || action === 'undo' ? current?.generation : undefined;
  /** @param {object} fields */
  const send = async (fields) => {
    say((await submit(it.id, action, fields)).message);
    changed();
  };
  const question = QUESTIONS[action];
  if (!question) {
    send({ result, generation }).catch((error) => say(`Not done: ${error.message}.`));
    return;
  }
  const draft = it.orders.findLast((waiting) => waiting.action === 'edit' || waiting.action === 'replace');
  ask(question, action === 'edit' ? (draft?.text ?? current?.summary ?? '') : '', generation, send);
}

/**
 * @param {Question} question
 * @param {string} initial
 * @param {number | undefined} seen The generation of the checkpoint that the text came from.
 * @param {(fields: object) => Promise<void>} send
 */
function ask(question, initial, seen, send) {
  let generation = seen;
  byId('dialog-title', HTMLElement).textContent = question.title;
  byId('dialog-help', HTMLElement).textContent = question.help;
  confirm.textContent = question.confirm;
  problem.textContent = '';
  Object.assign(text, { value: initial, hidden: !question.field, rows: question.rows ?? 1 });
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = 'true';
    try {
      await send(question.field ? { [question.field]: text.value, generation } : {});
      dialog.close();
    } catch (error) {
      problem.textContent = `Not done: ${error instanceof Error ? error.message : error}.`;
      if (error instanceof ApiError && error.code === 'stale') {
        problem.append(' Save again to put your text in place of the newer summary.');
        generation = undefined;
      }
    } finally {
      form.ariaBusy = null;
    }
  };
  dialog.showModal();
  text.setSelectionRange(0, 0);
  text.scrollTop = 0;
}

/** @param {string} message */
function say(message) {
  toast.textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), TOAST_MS);
}
