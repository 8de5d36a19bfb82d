// Builds and updates elements. Every value becomes a text node or an attribute: nothing here parses markup.

export const $ = (id) => document.getElementById(id);
export const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") element.onclick = value;
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

export const h = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Changes only what differs, so that focus, a selection and a half-made click all survive a refresh. */
export function update(parent, ...children) {
  const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const spare = [...parent.childNodes];
  const nodes = present(children).map((child) => {
    const fresh = child instanceof Node ? child : new Text(child);
    const index = spare.findIndex((old) => identity(old) === identity(fresh));
    return index < 0 ? fresh : copy(fresh, spare.splice(index, 1)[0]);
  });
  for (const node of spare) node.remove();
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

function copy(fresh, old) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  old.onclick = fresh.onclick;
  update(old, [...fresh.childNodes]);
  return old;
}
