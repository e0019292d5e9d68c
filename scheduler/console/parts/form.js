// Forms. The scheduler checks the values, and its answer is shown beside the field that it names.
import { messageOf } from '../lib/api.js';
import { findAll, h } from '../lib/dom.js';
import { draftOf, keepDraft } from '../lib/drafts.js';
import { control, MASK } from './control.js';
import { fits, textOf, valueOf } from './field-kinds.js';

/**
 * @typedef {object} Form
 * @property {string} verb
 * @property {(values: Fields) => Promise<unknown>} submit
 * @property {() => void} [cancel]
 * @property {string} [draft] The name under which its typing is kept until it is saved or cancelled.
 * @property {Field[]} [fields]
 * @property {Fields} [values] Those that no control can hold are edited as JSON.
 * @property {boolean} [takesMore] Offers the JSON even when it is empty.
 * @property {(control: (name: string) => View) => View} [arrange]
 * @property {View} [intro]
 * @property {boolean} [grave]
 */

/** @type {Field} */
const OTHERS = {
  name: 'others',
  label: 'Any other field of the API, as JSON',
  kind: 'command',
  placeholder: '{}',
};

/** @param {Form} options */
export function form({ verb, submit, cancel, draft, takesMore, arrange, intro, grave, ...given }) {
  const { fields, values } = withoutMasks(given.fields ?? [], given.values ?? {});
  const held = fields.filter((field) => fits(field, values[field.name]));
  const rest = Object.entries(values).filter(
    ([name, value]) => value !== null && !held.some((field) => field.name === name),
  );
  /** @type {Record<string, string>} */
  const stored = Object.fromEntries([
    ...held.map((field) => [field.name, textOf(field, values[field.name])]),
    [OTHERS.name, rest.length > 0 ? JSON.stringify(Object.fromEntries(rest), null, 2) : ''],
  ]);
  const restored = draftOf(draft);
  const show = (/** @type {Field} */ field) => {
    const [now, own] = [stored[field.name], restored[field.name]];
    return control(
      field,
      own?.typed ?? now,
      own && own.was !== now ? `Someone has since changed this to: ${now}` : undefined,
    );
  };
  const showNamed = (/** @type {string} */ name) => held.filter((field) => field.name === name).map(show);

  const oninput = (/** @type {{currentTarget: HTMLFormElement}} */ { currentTarget }) => {
    const kept = [...held, OTHERS].filter(({ kind }) => kind !== 'password' && kind !== 'file');
    const entered = new FormData(currentTarget);
    const texts = kept.map(({ name }) => ({ name, was: stored[name], typed: textIn(entered, name) }));
    const changed = texts.filter(({ was, typed }) => typed !== was && !(was === 'false' && typed === ''));
    keepDraft(draft, Object.fromEntries(changed.map(({ name, ...own }) => [name, own])));
  };
  const onsubmit = async (/** @type {SubmitEvent & {target: HTMLFormElement}} */ event) => {
    event.preventDefault();
    const element = event.target;
    if (element.ariaBusy) return;
    element.ariaBusy = 'true';
    clearErrors(element);
    try {
      await submit(readValues(element, held));
      keepDraft(draft);
    } catch (error) {
      showError(element, messageOf(error));
    }
    element.ariaBusy = null;
  };
  const discard = () => {
    keepDraft(draft);
    cancel?.();
  };

  const hasOthers = rest.length > 0 || OTHERS.name in restored;
  return h(
    'form',
    { onsubmit, oninput, novalidate: true },
    intro && h('p', {}, intro),
    Object.keys(restored).length > 0 &&
      h('p.banner.warn', {}, 'This is what you had typed and not saved. Cancel discards it.'),
    arrange ? arrange(showNamed) : h('div.fields', {}, held.map(show)),
    (takesMore || hasOthers) &&
      h('details', { open: hasOthers }, h('summary', {}, 'Other fields'), show(OTHERS)),
    h('p.error', { id: 'form-error', role: 'alert' }),
    h(
      'div.actions',
      {},
      cancel && h('button', { type: 'button', onclick: discard }, grave ? 'Go back' : 'Cancel'),
      h('button.primary', { class: grave && 'grave' }, verb),
    ),
  );
}

/** A stored password is an empty control, and stays as it is unless one is typed. @param {Field[]} fields @param {Fields} values */
function withoutMasks(fields, values) {
  const masked = fields.filter(({ kind, name }) => kind === 'password' && values[name] === MASK);
  return {
    fields: fields.map((field) =>
      masked.includes(field) ? { ...field, required: false, placeholder: 'unchanged' } : field,
    ),
    values: { ...values, ...Object.fromEntries(masked.map(({ name }) => [name, null])) },
  };
}

/** @param {FormData} entered @param {string} name */
const textIn = (entered, name) => String(entered.get(name) ?? '').replaceAll('\r\n', '\n');

/** @param {HTMLFormElement} element @param {Field[]} fields @returns {Fields} */
function readValues(element, fields) {
  const entered = new FormData(element);
  const values = readOthers(textIn(entered, OTHERS.name));
  for (const field of fields) {
    const file = entered.get(field.name);
    const value =
      file instanceof File ? valueOf(field, file.name) && file : valueOf(field, textIn(entered, field.name));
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
    throw new Error(`${OTHERS.name}: ${messageOf(error)}`, { cause: error });
  }
}

/** @param {HTMLFormElement} element */
function clearErrors(element) {
  for (const error of findAll('.error', element)) error.textContent = '';
  for (const input of findAll('[aria-invalid]', element)) input.ariaInvalid = null;
}

/** @param {HTMLFormElement} element @param {string} message Such as `retry.delay: is too long`. */
function showError(element, message) {
  const [, name = '', within = '', problem] = /^(\w+)([^\s:]*): (.*)$/s.exec(message) ?? [];
  const named = (/** @type {string} */ wanted) =>
    findAll('[name]', element).find((input) => input.getAttribute('name') === wanted);
  const isOther = textIn(new FormData(element), OTHERS.name).includes(`"${name}"`);
  const exact = named(name + within);
  const input = exact ?? named(name) ?? (isOther ? named(OTHERS.name) : undefined);
  const [place] = findAll(`#${CSS.escape(input?.id ?? 'form')}-error`, element);
  place.textContent = exact ? problem[0].toUpperCase() + problem.slice(1) : message;
  if (input) {
    input.ariaInvalid = 'true';
    input.closest('details')?.setAttribute('open', '');
    input.focus({ preventScroll: true });
  }
  place.scrollIntoView({ block: 'center' });
}
