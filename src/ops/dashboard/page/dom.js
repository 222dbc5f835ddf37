// Builds elements, and brings the document in line with them. Strings only ever become text nodes and attribute
// values, so nothing that the hub says is parsed as markup.

/**
 * @param {string} tag With any classes after dots, as in `td.cell.good`.
 * @param {Record<string, string | number | boolean | null | undefined>} attributes
 * @param {(Child | Child[])[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const [name = "div", ...classes] = tag.split(".");
  const element = document.createElement(name);
  if (classes.length > 0) element.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes)) {
    if (value !== false && value != null) element.setAttribute(key, String(value));
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/**
 * Changes only what differs, so that focus, selection and scroll positions outlive a refresh.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function render(parent, children) {
  patchChildren(parent, h("div", {}, children));
}

/**
 * @param {Element} live
 * @param {Element} wanted
 */
function patchChildren(live, wanted) {
  const fresh = [...wanted.childNodes];
  // A child with a key stays the same element when others come or go before it, and so keeps the focus.
  const keys = new Set(fresh.map(keyOf));
  for (const gone of [...live.childNodes]) if (keyOf(gone) && !keys.has(keyOf(gone))) gone.remove();
  for (const [index, node] of fresh.entries()) {
    const current = live.childNodes[index];
    if (!current || keyOf(current) !== keyOf(node)) live.insertBefore(node, current ?? null);
    else if (!current.isEqualNode(node)) patch(current, node);
  }
  for (const extra of [...live.childNodes].slice(fresh.length)) extra.remove();
}

/** @param {ChildNode} node */
function keyOf(node) {
  return node instanceof Element ? node.getAttribute("data-key") : null;
}

/**
 * @param {ChildNode} live
 * @param {ChildNode} wanted
 */
function patch(live, wanted) {
  if (!(live instanceof Element && wanted instanceof Element && live.tagName === wanted.tagName)) {
    live.replaceWith(wanted);
    return;
  }
  for (const name of live.getAttributeNames()) if (!wanted.hasAttribute(name)) live.removeAttribute(name);
  for (const { name, value } of wanted.attributes)
    if (live.getAttribute(name) !== value) live.setAttribute(name, value);
  patchChildren(live, wanted);
}
