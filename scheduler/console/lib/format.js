// Numbers and times as people read them.

/** @param {number} number */
export const count = (number) => number.toLocaleString('en', { maximumFractionDigits: 2 });

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? '' : 's'}`;

/** @param {number} megabytes */
export function memory(megabytes) {
  return megabytes < 1024 ? `${count(megabytes)} MiB` : `${count(Math.round(megabytes / 102.4) / 10)} GiB`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${count(Math.max(ms, 0))} ms`;
  if (ms < 10_000) return `${count(Math.floor(ms / 100) / 10)} s`;
  const seconds = Math.floor(ms / 1000);
  const amounts = [seconds / 86_400, (seconds / 3600) % 24, (seconds / 60) % 60, seconds % 60].map(
    Math.floor,
  );
  const first = amounts.findIndex(Boolean);
  const parts = amounts.map((amount, index) => amount && `${amount} ${['d', 'h', 'min', 's'][index]}`);
  return parts
    .slice(first, first + 2)
    .filter(Boolean)
    .join(' ');
}

/** @param {number} msAhead */
export function relative(msAhead) {
  const seconds = Math.round(Math.abs(msAhead) / 1000);
  if (seconds === 0) return 'now';
  const span = duration(1000 * (seconds < 60 ? seconds : seconds - (seconds % 60)));
  return msAhead > 0 ? `in ${span}` : `${span} ago`;
}

// Swedish writes dates as ISO 8601 does.
const LOCAL = new Intl.DateTimeFormat('sv', { dateStyle: 'short', timeStyle: 'medium' });

export const localZone = LOCAL.resolvedOptions().timeZone;

/** @param {string} time */
export const localTime = (time) => LOCAL.format(new Date(time));

/** Turns `timedOut` into `timed out`. @param {string} name */
export const words = (name) =>
  name
    .replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`)
    .replace(/\b(cpu|dst|http)\b/, (word) => word.toUpperCase());

/** @param {Fields | null | undefined} values @param {string} between */
export function pairs(values, between = ', ') {
  return Object.entries(values ?? {})
    .map(([name, value]) => `${name}=${value}`)
    .join(between);
}
