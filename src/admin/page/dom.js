// Builds elements, and brings the page up to date without replacing what the user is working with.
// A string always becomes a text node: nothing here parses markup.

/**
 * @typedef {Node | string | false | null | undefined} Child
 * @typedef {Record<string, string | number | boolean>} Attributes
 * @typedef {(tag: string, attributes?: Attributes, ...children: Child[]) => Element} Builder
 */

/** @type {Builder} */
export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

/** @type {Builder} */
export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} kind
 */
export function byId(id, kind) {
  const element = document.getElementById(id);
  if (element instanceof kind) return element;
  throw new Error(`the page has no #${id}`);
}

/**
 * Gives `parent` these children. A node that is already there is kept, and with it its focus, selection, scroll
 * position and whether it is unfolded. Nodes are matched by tag and `data-key`, and otherwise in order.
 *
 * @param {Element} parent
 * @param {Child[]} children
 */
export function patch(parent, ...children) {
  const unused = [...parent.childNodes];
  const nodes = nodesOf(children).map((wanted) => {
    const place = unused.findIndex((node) => identity(node) === identity(wanted));
    const [kept] = place < 0 ? [] : unused.splice(place, 1);
    if (kept) update(kept, wanted);
    return kept ?? wanted;
  });
  for (const node of unused) node.remove();
  nodes.forEach((node, place) => {
    const present = parent.childNodes[place] ?? null;
    if (present !== node) parent.insertBefore(node, present);
  });
}

/** @type {(kept: Node, wanted: Node) => void} */
function update(kept, wanted) {
  if (!(kept instanceof Element && wanted instanceof Element)) {
    if (kept.nodeValue !== wanted.nodeValue) kept.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of new Set([...kept.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === 'open' || value === kept.getAttribute(name)) continue;
    if (value === null) kept.removeAttribute(name);
    else kept.setAttribute(name, value);
  }
  patch(kept, ...wanted.childNodes);
}

/** @param {Node} node */
const identity = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute('data-key') : ''}`;

/** @param {Child[]} children */
const nodesOf = (children) =>
  children.flatMap((child) => (child ? [typeof child === 'string' ? new Text(child) : child] : []));

/** @type {(element: Element, attributes: Attributes, children: Child[]) => Element} */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) element.setAttribute(name, String(value));
  }
  element.append(...nodesOf(children));
  return element;
}
