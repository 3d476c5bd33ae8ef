// Updates the page in place. A view builds its content anew, and fill() changes only what differs,
// so the nodes that hold the reader's scroll position, open sections, focus and selection remain.
//
// - A node is matched by its data-key, or else by its tag and first class, in order.
// - A matched node keeps its listeners, so its key must name whatever they depend on.
// - A node with data-keep manages itself, and is left alone while its key stays.
// - A box of the class "follow" that is scrolled to its end stays there as it grows.

/** @param {Node} node */
const kindOf = (node) =>
  node instanceof Element
    ? `${node.nodeName} ${node.getAttribute("data-key") ?? node.classList[0]}`
    : node.nodeName;

/** @param {Node} node */
function hasSelection(node) {
  const selection = getSelection();
  if (!selection || selection.isCollapsed) return false;
  return node.contains(selection.anchorNode) || node.contains(selection.focusNode);
}

/**
 * Whether the reader's focus or selection is in it.
 * @param {Node} node
 */
export const inUse = (node) => node.contains(document.activeElement) || hasSelection(node);

/**
 * A selection survives in the text that is not replaced. One in the rest is looked for again.
 * @param {Text} node
 * @param {string} text
 */
function patchText(node, text) {
  const old = node.data;
  const shorter = Math.min(old.length, text.length);
  let start = 0;
  let end = 0;

  while (start < shorter && old[start] === text[start]) start++;
  while (start + end < shorter && old.at(-1 - end) === text.at(-1 - end)) end++;

  const selection = getSelection();
  const range = selection?.anchorNode === node && selection.focusNode === node && selection.getRangeAt(0);
  const from = range ? range.startOffset : 0;
  const selected = String(range || "");

  node.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
  if (!range || String(range) === selected) return;

  const at = text.indexOf(selected, from - Math.max(old.length - text.length, 0));
  if (at >= 0) selection.setBaseAndExtent(node, at, node, at + selected.length);
}

/**
 * @param {Element} node
 * @param {Element} model
 */
function patchAttributes(node, model) {
  for (const name of node.getAttributeNames()) {
    if (name !== "open" && name !== "tabindex" && !model.hasAttribute(name)) node.removeAttribute(name);
  }

  for (const { name, value } of model.attributes) {
    if (name === "open" || node.getAttribute(name) === value) continue;

    // The page's policy forbids the attribute, but not the property.
    if (name === "style") /** @type {HTMLElement} */ (node).style.cssText = value;
    else node.setAttribute(name, value);
  }
}

/**
 * @param {Node} node
 * @param {Node} model of the same kind
 */
function patchNode(node, model) {
  if (node.isEqualNode(model)) return;
  if (node instanceof Text) patchText(node, model.nodeValue ?? "");

  if (node instanceof Element && model instanceof Element && !node.hasAttribute("data-keep")) {
    patchAttributes(node, model);
    patchChildren(node, model);
  }
}

/**
 * @param {Element} parent
 * @param {Node} model
 */
function patchChildren(parent, model) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();

  for (let node = parent.lastChild; node; node = node.previousSibling) {
    const kind = kindOf(node);
    if (!spare.get(kind)?.push(node)) spare.set(kind, [node]);
  }

  const wanted = [...model.childNodes].map((fresh) => {
    const node = spare.get(kindOf(fresh))?.pop();
    if (node) patchNode(node, fresh);
    return node ?? fresh;
  });

  for (const nodes of spare.values()) nodes.forEach((node) => node.remove());

  // To move a node resets it, so the others move around the one that is in use.
  let next = parent.firstChild;

  for (const node of wanted) {
    if (node === next || (node.parentNode === parent && inUse(node))) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * The focused element and those around it, innermost first.
 * @param {Element} root
 */
function focusPath(root) {
  const path = [];
  for (let node = document.activeElement; node && root.contains(node); node = node.parentElement) {
    if (node instanceof HTMLElement) path.push(node);
  }
  return path;
}

/** @param {Element} box */
const isAtEnd = (box) => box.scrollHeight - box.clientHeight - box.scrollTop < 4;

/**
 * The scroll position at which what ends the box now is near its top.
 * @param {Element} box
 */
function furthestScroll(box) {
  const end = (box.lastElementChild ?? box).getBoundingClientRect().bottom;
  return box.scrollTop + end - box.getBoundingClientRect().top - box.clientHeight / 4;
}

/**
 * Gives the parent the children of the model, which is used up.
 * @param {Element} parent
 * @param {Node} model
 */
export function patch(parent, model) {
  const boxes = [parent.closest(".follow") ?? [], ...parent.querySelectorAll(".follow")].flat();
  const following = boxes.filter((box) => isAtEnd(box) && !hasSelection(box));
  const limits = following.map((box) => Math.max(furthestScroll(box), box.scrollTop));
  const [focused, ...around] = focusPath(parent);

  patchChildren(parent, model);

  // More than a boxful at once is read from its beginning.
  following.forEach((box, i) => (box.scrollTop = limits[i]));

  // If what had the focus is gone, the Tab key goes on from where it was.
  const heir = focused && !focused.isConnected && around.find((node) => node.isConnected);
  if (heir) {
    heir.tabIndex = -1;
    heir.focus({ preventScroll: true });
  }
}

/**
 * For a view that is about to leave the screen, which resets these things.
 * @param {Element} root
 * @returns {() => void} puts the reader back
 */
export function savePlace(root) {
  const page = scrollY;
  const [focused] = focusPath(root);
  const boxes = [...root.querySelectorAll(".text, .follow")].map((box) => ({ box, top: box.scrollTop }));

  return () => {
    for (const { box, top } of boxes) box.scrollTop = top;
    focused?.focus({ preventScroll: true });
    scrollTo(0, page);
  };
}

/**
 * Draws at most every 50 ms, and leaves most of the time free however long drawing takes.
 * @param {() => void} draw
 */
export function throttled(draw) {
  let timer = 0;
  let earliest = 0;

  return () => {
    timer ||= setTimeout(() => {
      const start = performance.now();
      timer = 0;
      draw();
      earliest = performance.now() + Math.max(50, 4 * (performance.now() - start));
    }, earliest - performance.now());
  };
}
