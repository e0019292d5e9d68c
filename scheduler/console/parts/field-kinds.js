// How each kind of field turns a value into a control's text, and back. An empty control leaves its field out.

import { pairs } from '../lib/format.js';

/** @param {string} text */
function readPairs(text) {
  const lines = text.split('\n').filter((line) => line.trim());
  const bad = lines.find((line) => !line.includes('='));
  if (bad) throw new Error(`write NAME=value on each line, not "${bad}"`);
  return Object.fromEntries(
    lines.map((line) => line.split(/=(.*)/s)).map(([name, value]) => [name.trim(), value]),
  );
}

/** A shell line may begin with `[` too, but is then not JSON. @param {string} text */
function readCommand(text) {
  try {
    return text.startsWith('[') ? JSON.parse(text) : text;
  } catch {
    return text;
  }
}

/** @param {string} text */
function readNumber(text) {
  if (!Number.isFinite(Number(text))) throw new Error('must be a number');
  return Number(text);
}

/** @param {string} text */
const readAmounts = (text) =>
  Object.fromEntries(Object.entries(readPairs(text)).map(([name, amount]) => [name, readNumber(amount)]));

/** @param {unknown} value */
const oneLine = (value) => String(value).replace(/[\r\n]/g, '');

/** @type {Record<NonNullable<Field['kind']>, {show: (value: any) => string, read: (text: string) => unknown}>} */
const KINDS = {
  text: { show: oneLine, read: String },
  password: { show: oneLine, read: String },
  // The form takes the file itself from its control.
  file: { show: String, read: String },
  number: { show: String, read: readNumber },
  flag: { show: String, read: (text) => text === 'true' },
  // An object whose presence turns something on. One that holds settings does not fit, and is edited as JSON.
  switch: { show: () => 'true', read: () => ({}) },
  amounts: { show: (values) => pairs(values, '\n'), read: readAmounts },
  numbers: {
    show: (items) => items.join(', '),
    read: (text) =>
      text
        .split(/[\s,]+/)
        .filter(Boolean)
        .map(readNumber),
  },
  list: {
    show: (items) => items.join(', '),
    read: (text) =>
      text
        .split(',')
        .map((item) => item.trim())
        .filter(Boolean),
  },
  lines: {
    show: (items) => items.join('\n'),
    read: (text) =>
      text
        .split('\n')
        .map((line) => line.trim())
        .filter(Boolean),
  },
  pairs: { show: (values) => pairs(values, '\n'), read: readPairs },
  command: { show: (value) => (Array.isArray(value) ? JSON.stringify(value) : value), read: readCommand },
};

/** @param {Field} field @param {unknown} value */
export const textOf = ({ kind = 'text' }, value) =>
  value === null || value === undefined ? '' : KINDS[kind].show(value);

/** @param {Field} field @param {string} typed */
export function valueOf({ name, kind = 'text', required, placeholder = '' }, typed) {
  // Whoever types a placeholder such as "none" or "all" means what it says, not a thing of that name.
  const isDefault =
    kind !== 'password' && /^[a-z' ]+$/.test(placeholder) && typed.trim().toLowerCase() === placeholder;
  const text = isDefault ? '' : typed;
  try {
    if (text === '' && required) throw new Error('is required');
    return text === '' ? undefined : KINDS[kind].read(text);
  } catch (error) {
    throw new Error(`${name}: ${/** @type {Error} */ (error).message}`, { cause: error });
  }
}

/**
 * Whether the control can hold this value without changing it, which a line cannot do for a text of two.
 * @param {Field} field @param {unknown} value
 */
export function fits(field, value) {
  const text = textOf(field, value);
  if (text === '') return true;
  if (text.includes('\r') || (field.options && !field.options.includes(text))) return false;
  try {
    return JSON.stringify(valueOf(field, text)) === JSON.stringify(value);
  } catch {
    return false;
  }
}
