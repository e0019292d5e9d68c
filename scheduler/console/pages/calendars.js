import { now, request, withQuery } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count } from '../lib/format.js';
import { seesAllGroups } from '../lib/session.js';
import { definitionsPage } from '../parts/definitions.js';
import { action, ask } from '../parts/dialogs.js';
import { faint } from '../parts/widgets.js';

const HOLIDAYS_SHOWN = 3;

/** @param {Fields} calendar */
function nextHolidays({ dates }) {
  const today = new Date(now()).toJSON().slice(0, 10);
  const ahead = dates.filter((/** @type {string} */ text) => text.slice(-10) >= today).sort();
  return ahead.slice(0, HOLIDAYS_SHOWN).join(', ') || faint('none');
}

function askToImport() {
  const submit = (/** @type {Fields} */ { name, file }) => {
    if (!/\.(ics|ical)$/i.test(file.name)) throw new Error('file: must be an .ics file');
    return request(`v1/${withQuery(['calendars', name])}`, { method: 'PUT', body: file });
  };
  ask('Import holidays', {
    intro: "The file's all-day events become the calendar's holidays, in place of any that it has.",
    fields: [
      { name: 'name', label: 'Calendar', required: true, wide: true },
      { name: 'file', label: 'File', kind: 'file', required: true, wide: true },
    ],
    verb: 'Import',
    submit,
  });
}

export const calendarsPage = () =>
  definitionsPage({
    title: 'Calendars',
    noun: 'calendar',
    purpose: 'Add one so that schedules skip holidays, or move to the business day before or after.',
    onDelete: 'It can be deleted only if no job uses it.',
    locked: !seesAllGroups(),
    otherWayToAdd: action('Import .ics', askToImport),
    defaults: { weekend: ['saturday', 'sunday'] },
    complete: (values) => ({ ...values, weekend: values.weekend ?? [] }),
    fields: [
      { name: 'name', label: 'Name' },
      { name: 'weekend', label: 'Weekend', kind: 'list', hint: 'Empty if no day of the week is closed' },
      {
        name: 'dates',
        label: 'Holidays',
        kind: 'lines',
        hint: '2027-01-01 or 2027-12-24/2027-12-26 on each line',
      },
    ],
    columns: [
      ['Weekend', ({ weekend }) => weekend.join(', ') || faint('none')],
      [
        'Holidays',
        ({ dates }) => h('details', {}, h('summary', {}, `${count(dates.length)} listed`), dates.join(', ')),
        'prose',
      ],
      ['Next', nextHolidays, 'prose'],
    ],
  });
