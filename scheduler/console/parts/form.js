// Forms. The scheduler checks the values, and its answer is shown beside the field that it names.

import { messageOf } from '../lib/api.js';
import { findAll, h } from '../lib/dom.js';
import { fits, textOf, valueOf } from './field-kinds.js';

/**
 * @typedef {object} Form
 * @property {string} verb
 * @property {(values: Fields) => Promise<unknown>} submit
 * @property {() => void} [cancel]
 * @property {Field[]} [fields]
 * @property {Fields} [values] Those that no control can hold are edited as JSON.
 * @property {boolean} [takesMore] Offers the JSON even when it is empty.
 * @property {(control: (name: string) => View) => View} [arrange]
 * @property {View} [intro]
 * @property {boolean} [grave]
 */

const OTHERS = 'others';

/** @param {Form} options */
export function form({ verb, submit, cancel, fields = [], values = {}, takesMore, arrange, intro, grave }) {
  const held = fields.filter((field) => fits(field, values[field.name]));
  const rest = Object.entries(values).filter(
    ([name, value]) => value !== null && !held.some((field) => field.name === name),
  );
  const controlNamed = (/** @type {string} */ name) =>
    held.filter((field) => field.name === name).map((field) => control(field, textOf(field, values[name])));
  const onsubmit = async (/** @type {SubmitEvent & {target: HTMLFormElement}} */ event) => {
    event.preventDefault();
    const element = event.target;
    if (element.ariaBusy) return;
    element.ariaBusy = 'true';
    clearErrors(element);
    try {
      await submit(readValues(element, held));
    } catch (error) {
      showError(element, messageOf(error));
    }
    element.ariaBusy = null;
  };
  return h(
    'form',
    { onsubmit, novalidate: true },
    intro && h('p', {}, intro),
    arrange
      ? arrange(controlNamed)
      : h(
          'div.fields',
          {},
          held.map((field) => controlNamed(field.name)),
        ),
    (takesMore || rest.length > 0) && others(Object.fromEntries(rest)),
    h('p.error', { id: 'form-error', role: 'alert' }),
    h(
      'div.actions',
      {},
      cancel && h('button', { type: 'button', onclick: cancel }, grave ? 'Go back' : 'Cancel'),
      h('button.primary', { class: grave && 'grave' }, verb),
    ),
  );
}

/** @param {Field} field @param {string} text */
function control(field, text) {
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
  } else if (options) {
    const choices = options.map((option) =>
      h('option', { value: option, selected: option === text }, option || placeholder),
    );
    input = h('select', common, choices);
  } else if (isLong) {
    input = h('textarea', { ...common, rows: Math.min(text.split('\n').length + 1, 12) }, text);
  } else {
    const autocomplete = { username: 'username', password: 'current-password' }[name] ?? 'off';
    input = h('input', {
      ...common,
      type: kind === 'password' ? kind : 'text',
      value: text,
      autocomplete,
      list: suggestions && `${id}-list`,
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
    h('p.error', { id: `${id}-error`, role: 'alert' }),
  );
}

/** @param {Fields} values */
function others(values) {
  const isEmpty = Object.keys(values).length === 0;
  const field = { name: OTHERS, label: 'Any other field of the API, as JSON', placeholder: '{}' };
  const editor = control({ ...field, kind: 'command' }, isEmpty ? '' : JSON.stringify(values, null, 2));
  return h('details', { open: !isEmpty }, h('summary', {}, 'Other fields'), editor);
}

/** @param {HTMLFormElement} element @param {Field[]} fields @returns {Fields} */
function readValues(element, fields) {
  const entered = new FormData(element);
  const text = (/** @type {string} */ name) => String(entered.get(name) ?? '').replaceAll('\r\n', '\n');
  const values = readOthers(text(OTHERS));
  for (const field of fields) {
    const value = valueOf(field, text(field.name));
    if (value !== undefined && field.name in values)
      throw new Error(`${field.name}: is also among the other fields`);
    values[field.name] ??= field.kind === 'flag' ? (value ?? false) : value;
  }
  return values;
}

/** @param {string} text @returns {Fields} */
export function readOthers(text) {
  try {
    const values = JSON.parse(text.trim() || '{}');
    if (values?.constructor !== Object) throw new Error('must be an object');
    return values;
  } catch (error) {
    throw new Error(`${OTHERS}: ${messageOf(error)}`, { cause: error });
  }
}

/** @param {HTMLFormElement} element */
function clearErrors(element) {
  for (const error of findAll('.error', element)) error.textContent = '';
  for (const input of findAll('[aria-invalid]', element)) input.ariaInvalid = null;
}

/** @param {HTMLFormElement} element @param {string} message Such as `retry.delay: is too long`. */
function showError(element, message) {
  const [, name = '', within, problem] = /^(\w+)([^\s:]*): (.*)$/s.exec(message) ?? [];
  const inputs = findAll('[name]', element);
  const named = (/** @type {string} */ wanted) =>
    inputs.find((input) => input.getAttribute('name') === wanted);
  const isOther = String(new FormData(element).get(OTHERS)).includes(`"${name}"`);
  const input = named(name) ?? (isOther ? named(OTHERS) : undefined);
  const [place] = findAll(input ? `#${input.id}-error` : '#form-error', element);
  place.textContent = named(name) && !within ? problem[0].toUpperCase() + problem.slice(1) : message;
  if (!input) return;
  input.ariaInvalid = 'true';
  input.closest('details')?.setAttribute('open', '');
  input.focus();
}
