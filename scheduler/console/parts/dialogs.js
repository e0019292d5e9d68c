// Dialogs, notices, and the buttons that change things.

import { refresh } from '../lib/address.js';
import { messageOf } from '../lib/api.js';
import { findAll, h, render } from '../lib/dom.js';

import { mayOperate, mayWrite } from '../lib/session.js';
import { form } from './form.js';

const SECOND_PRESS_MS = 600;

/** @param {string} title @param {(close: () => void) => View} content */
export function openDialog(title, content) {
  const dialog = document.body.appendChild(document.createElement('dialog'));
  dialog.ariaLabel = title;
  dialog.onclose = () => 'suspended' in dialog.dataset || dialog.remove();

  render(dialog, [h('h2', {}, title), content(() => dialog.close())]);
  dialog.showModal();
}

/** While the login is shown, with all that was typed into them. */
export function suspendDialogs() {
  for (const dialog of document.querySelectorAll('dialog')) {
    dialog.dataset.suspended = '';
    dialog.close();
  }
}

export function resumeDialogs() {
  for (const dialog of document.querySelectorAll('dialog')) {
    delete dialog.dataset.suspended;
    dialog.showModal();
  }
}

/**
 * Stays open, with the error beside its field, until `submit` succeeds.
 * @param {string} title @param {Omit<import('./form.js').Form, 'cancel'>} options
 */
export function ask(title, options) {
  openDialog(title, (close) => {
    const submit = async (/** @type {Fields} */ values) => {
      await options.submit(values);
      close();
      refresh();
    };
    return form({ ...options, submit, cancel: close, draft: title });
  });
}

/** @param {string} verb @param {string} question @param {View} consequence @param {() => Promise<unknown>} act */
export function confirm(verb, question, consequence, act) {
  ask(question, { intro: consequence, verb, grave: true, submit: act });
}

/** @param {string} text @param {'good' | 'bad'} tone */
export function notify(text, tone = 'good') {
  const notice = findAll('#notices')[0].appendChild(document.createElement('p'));
  Object.assign(notice, { textContent: text, className: tone, onclick: () => notice.remove() });
  setTimeout(() => notice.remove(), tone === 'bad' ? 15_000 : 4000);
}

/** For the answer to storing a definition. @param {Fields | null} stored */
export function notifyOfWarnings(stored) {
  for (const { code, message } of stored?.warnings ?? [])
    notify(`It is stored, but ${code === 'likelyMistake' ? 'check' : 'cannot start:'} ${message}.`, 'bad');
}

/**
 * A button that changes a definition, which only an admin sees.
 * @param {string} label @param {() => unknown} act @param {string} [className]
 */
export const action = (label, act, className) => mayWrite() && runAction(label, act, className);

/**
 * A button that acts on runs, which an operator sees too. Every control that writes is made here, so a guest sees none.
 * @param {string} label @param {() => unknown} act @param {string} [className]
 */
export function runAction(label, act, className) {
  const onclick = async (
    /** @type {MouseEvent & {currentTarget: HTMLElement}} */ { currentTarget: button, detail, timeStamp },
  ) => {
    // A key that is pressed twice, like a double click, must not undo what it has just done.
    const isSecondPress = detail === 0 && timeStamp - Number(button.dataset.pressedAt) < SECOND_PRESS_MS;
    if (button.ariaBusy || isSecondPress) return;
    button.dataset.pressedAt = String(timeStamp);
    button.ariaBusy = 'true';
    try {
      await act();
    } catch (error) {
      notify(messageOf(error), 'bad');
    }
    button.ariaBusy = null;
    refresh();
  };
  return mayOperate() && h('button', { type: 'button', class: className, onclick }, label);
}

/** @param {string} label @param {string} question @param {string} consequence @param {() => Promise<unknown>} act */
export function graveAction(label, question, consequence, act) {
  return mayWrite() && graveRunAction(label, question, consequence, act);
}

/** @param {string} label @param {string} question @param {string} consequence @param {() => Promise<unknown>} act */
export function graveRunAction(label, question, consequence, act) {
  return runAction(label, () => confirm(label, question, consequence, act), 'grave');
}
