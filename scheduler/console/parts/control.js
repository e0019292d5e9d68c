// One field of a form: its label, its control, its hint and the place for its error.
import { h } from '../lib/dom.js';

/** What the API shows in place of a secret. It keeps the secret only if it is sent back whole. */
export const MASK = '******';

/** Typing or deleting at a mask takes all of it, as if it had been selected. @param {InputEvent & {target: HTMLInputElement}} event */
function replaceMask(event) {
  const { target, inputType } = event;
  const [start, end] = [target.selectionStart ?? 0, target.selectionEnd ?? 0];
  const at = target.value.indexOf(MASK, start - MASK.length);
  const deletesMask =
    inputType.startsWith('delete') &&
    (start < end || (inputType.endsWith('Backward') ? start > at : end < at + MASK.length));
  const data = deletesMask ? '' : event.data;
  if (data === null || data.startsWith('\n') || at < 0 || at > end || !target.defaultValue.includes(MASK))
    return;
  event.preventDefault();
  target.setRangeText(data, Math.min(start, at), Math.max(end, at + MASK.length), 'end');
  target.dispatchEvent(new Event('input', { bubbles: true }));
}

/** @param {Field} field @param {string} text @param {string} [note] Shown where its error would be. */
export function control(field, text, note) {
  const { name, label, kind, options, suggestions, placeholder, hint } = field;
  const id = `field-${name}`;
  const common = {
    id,
    name,
    placeholder,
    readonly: field.fixed,
    spellcheck: 'false',
    'aria-describedby': `${id}-error`,
  };
  const isLong = ['pairs', 'amounts', 'lines', 'command'].includes(kind ?? '');
  const isCheckbox = kind === 'flag' || kind === 'switch';
  let input;
  if (isCheckbox) {
    input = h('input', { ...common, type: 'checkbox', value: 'true', checked: text === 'true' });
  } else if (kind === 'file') {
    input = h('input', { ...common, type: 'file' });
  } else if (options) {
    const choices = options.map((option) =>
      h('option', { value: option, selected: option === text }, option || placeholder),
    );
    input = h('select', common, choices);
  } else if (isLong) {
    input = h(
      'textarea',
      { ...common, rows: Math.min(text.split('\n').length + 1, 12), onbeforeinput: replaceMask },
      text,
    );
  } else {
    input = h('input', {
      ...common,
      type: kind === 'password' ? kind : 'text',
      value: text,
      autocomplete: { username: 'username', password: 'current-password' }[name] ?? 'off',
      list: suggestions && `${id}-list`,
      onbeforeinput: replaceMask,
    });
  }
  return h(
    'div.field',
    { class: isCheckbox ? 'flag' : (isLong || field.wide) && 'wide' },
    h('label', { for: id }, label),
    input,
    suggestions &&
      h(
        'datalist',
        { id: `${id}-list` },
        suggestions.map((value) => h('option', { value })),
      ),
    hint && h('p.hint', {}, hint),
    h('p.error', { id: `${id}-error`, role: 'alert' }, note),
  );
}
