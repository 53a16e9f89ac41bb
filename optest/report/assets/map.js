// The picture of where an array is wrong, with its indices along both sides.

// The index at which each block starts, and then the length.
const blockEdges = (length, count, step = 1) => [...Array.from({ length: count }, (_, block) => Math.floor(block * step)), length];

// Rows are the leading axes together, so a row's index has a number for each.
function rowIndex(row, leading) {
  if (leading.length < 2) return String(row);
  const index = [];
  for (const length of leading.toReversed()) {
    index.unshift(row % length);
    row = Math.floor(row / length);
  }
  return index.join(",");
}

// The blocks to label: where the errors start and stop, and then round places, as far as they stay `apart`.
function labelled(wrong, apart) {
  const count = wrong.length;
  const step = 2 ** Math.ceil(Math.log2(Math.max(apart, count / 8)));
  const round = Array.from({ length: Math.ceil(count / step) }, (_, multiple) => multiple * step);
  const chosen = [];
  for (const block of [wrong.indexOf(true), wrong.lastIndexOf(true) + 1, 0, count, ...round]) {
    if (block >= 0 && chosen.every((other) => Math.abs(other - block) >= apart)) chosen.push(block);
  }
  return chosen.sort((a, b) => a - b);
}

function axis(kind, blocks, count, label) {
  const tick = (block) => element("span", { style: `--at: ${(100 * block) / count}%` }, label(block));
  return element("div", { class: `axis ${kind}`, "aria-hidden": "true" }, blocks.map(tick));
}

const heatBlock = (digit) => element("span", digit ? { class: "wrong", style: `--heat: ${50 + 5 * digit}%` } : {});

function errorMap(map) {
  if (!map?.cells?.length) return null;
  const digits = map.cells.map((row) => Array.from(String(row), Number));
  const [height, width] = [digits.length, digits[0].length];
  const shape = (map.shape ?? [height, width]).map(Number);
  const leading = shape.slice(0, -1);
  const rows = blockEdges(leading.reduce((product, length) => product * length, 1), height, map.block?.[0]);
  const across = blockEdges(shape.at(-1) ?? 1, width, map.block?.[1]);

  const wrongRows = digits.map((row) => row.some(Boolean));
  const wrongColumns = digits[0].map((_, column) => digits.some((row) => row[column]));
  // On a phone, 32 blocks are as wide as about 40 digits.
  const apart = Math.ceil(((String(across.at(-1)).length + 1) * Math.max(width, 12)) / 36);
  const top = axis("across", labelled(wrongColumns, apart), width, (block) => String(across[block]));
  const starts = labelled(wrongRows, width > 16 ? 2 : 1).filter((block) => block < height && leading.length);
  const side = axis("down", starts, height, (block) => rowIndex(rows[block], leading));
  side.style.width = `${Math.max(0, ...Array.from(side.children, (tick) => tick.textContent.length)) + 1}ch`;

  const title = map.region && shape.length ? `wrong: ${map.region}` : "Where the errors lie";
  const wrong = digits.flat().filter(Boolean).length;
  const label = `${title}: ${wrong} of ${counted(height * width, "block")} beyond the tolerance`;
  const blocks = element("div", { class: "blocks", role: "img", "aria-label": label }, digits.flat().map(heatBlock));
  const picture = element("div", { class: "picture", style: `--columns: ${width}` }, top, side, blocks);

  const down = leading.length > 1 ? `axes 0 to ${leading.length - 1}, flattened together, run down` : "axis 0 runs down";
  const axes = shape.length ? `: axis ${leading.length} runs across${leading.length ? `, and ${down}` : ""}` : "";
  const [tall, wide] = (map.block ?? [1, 1]).map(Math.ceil);
  const size = tall * wide > 1 ? ` A block shows the worst of up to ${tall} × ${wide} elements.` : "";
  const key = [[0, "right"], [1, "up to 10 times the tolerance"], [9, "over 10⁸ times, NaN or infinite"]];
  const caption = element(
    "figcaption",
    {},
    element("strong", {}, title),
    element("p", { class: "quiet" }, `Shape (${shape.join(", ")})${axes}.${size}`),
    element("ul", { class: "key quiet" }, key.map(([digit, words]) => element("li", {}, heatBlock(digit), words))),
  );
  return element("figure", { class: "map" }, picture, caption);
}
