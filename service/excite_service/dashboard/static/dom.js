// Building and updating elements. Strings only ever become text nodes, so a name can never be markup.

const SVG = "http://www.w3.org/2000/svg";

const shown = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));

function fill(element, attributes, children) {
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") element.addEventListener(key.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(key, value === true ? "" : value);
  }
  element.append(...shown(children));
  return element;
}

/** `h("a.link", {href, onclick}, "text")`: a tag with its classes, then attributes or null, then children. */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), { class: classes.join(" ") || null, ...attributes }, children);
}

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(SVG, tag), attributes, children);

export const replace = (parent, ...children) => parent.replaceChildren(...shown(children));

/**
 * Like `replace`, but keeps the nodes that have not changed, and with them focus, selection and clicks under way.
 * A kept node keeps its old listeners, so one that acts on an item needs that item's id in an attribute.
 */
export function update(parent, ...children) {
  const fresh = shown(children);
  const old = [...parent.childNodes];
  fresh.forEach((node, index) => {
    const was = old[index];
    if (!was) parent.append(node);
    else if (was.cloneNode().isEqualNode(node.cloneNode())) {
      if (was instanceof Element && was !== node) update(was, ...node.childNodes);
    } else was.replaceWith(node);
  });
  for (const node of old.slice(fresh.length)) node.remove();
}
