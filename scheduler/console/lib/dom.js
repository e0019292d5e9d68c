// Views are plain data, and `render` brings the page in line with them. Text never becomes markup.

const SVG = 'http://www.w3.org/2000/svg';

/** @type {WeakMap<Element, {shown: Tag | string, node: ChildNode}[]>} */
const rendered = new WeakMap();

/**
 * @param {string} selector A tag's name and any classes, as in `td.number`.
 * @param {Fields} props Attributes and `on...` handlers. An element follows its `key` among its siblings.
 * @param {View[]} children
 * @returns {Tag}
 */
export function h(selector, props = {}, ...children) {
  const [name, ...classes] = selector.split('.');
  const className = [...classes, props.class].filter(Boolean).join(' ') || null;
  return { name, props: { ...props, class: className }, children: flatten(children) };
}

/**
 * What is absent becomes empty text, so that its siblings keep their places, and with them their focus.
 * @param {View} view
 * @returns {(Tag | string)[]}
 */
function flatten(view) {
  if (Array.isArray(view)) return view.flatMap(flatten);
  if (view === null || view === undefined || view === false) return [''];
  return [typeof view === 'object' ? view : String(view)];
}

/** @param {Element} parent @param {View} view */
export function render(parent, view) {
  const before = rendered.get(parent) ?? [];
  const keyOf = (/** @type {Tag | string} */ shown) =>
    typeof shown === 'string' ? undefined : shown.props.key;
  const byKey = new Map(before.map((old) => [keyOf(old.shown), old]));
  const unused = new Set(before);
  const after = flatten(view).map((shown, index) => {
    const old = keyOf(shown) === undefined ? before.at(index) : byKey.get(keyOf(shown));
    const kept = old && isSame(old.shown, shown) && unused.delete(old) ? old : undefined;
    const node = kept?.node ?? create(parent, shown);
    if (typeof shown !== 'string')
      update(/** @type {Element} */ (node), /** @type {Tag=} */ (kept?.shown), shown);
    return { shown, node };
  });
  for (const { node } of unused) node.remove();
  // Only what is out of place is moved, since moving takes away the focus.
  let next = parent.firstChild;
  for (const { node } of after) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
  rendered.set(parent, after);
}

/** @param {Tag | string} old @param {Tag | string} shown */
function isSame(old, shown) {
  if (typeof old === 'string' || typeof shown === 'string') return old === shown;
  return old.name === shown.name && old.props.key === shown.props.key;
}

/** @param {Element} parent @param {Tag | string} shown */
function create(parent, shown) {
  if (typeof shown === 'string') return document.createTextNode(shown);
  const isSvg = shown.name === 'svg' || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, shown.name) : document.createElement(shown.name);
}

/** @param {Element} element @param {Tag | undefined} old @param {Tag} tag */
function update(element, old, tag) {
  for (const name of Object.keys({ ...old?.props, ...tag.props })) {
    const value = tag.props[name];
    if (name === 'key' || value === old?.props[name]) continue;
    if (name.startsWith('on')) Reflect.set(element, name, value ?? null);
    else if (value === null || value === undefined || value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? '' : value);
  }
  render(element, tag.children);
}

/** @param {string} selector @param {ParentNode} within @returns {HTMLElement[]} */
export function findAll(selector, within = document) {
  return [...within.querySelectorAll(selector)].filter((found) => found instanceof HTMLElement);
}
