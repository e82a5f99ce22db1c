// Allocation-shy JavaScript: typed arrays, index loops, and a list of the slots selected so far.
const env = (process.env.PORT_FAULTS || "").split(",");
const IGNORE_CLASS = env.includes("class-agnostic");
const CLASS_SCORE = env.includes("score-cls-only");
const SEPARATE = env.includes("separate-thresholds");
const ALL_LABELS = env.includes("forced-multi-label");
const REORDER_CORNERS = env.includes("flipped-normalised");
const INSIDE_ONLY = env.includes("drop-out-of-frame");
const CAP_EACH_CLASS = env.includes("cap-scope");
const PADDED = env.includes("padding-leak");
const CLASS_OFFSET = env.includes("offset-collision");
const MULTIPLY = env.includes("threshold-precision");
const PIXEL = env.includes("plus-one-intersection") ? 1 : 0;
const MAX_CANDIDATES = env.includes("cap-before-sort") ? 3000 : Infinity;
const TOP_K = env.includes("topk-before-nms") ? 1000 : Infinity;
const MAX_RESULTS = env.includes("hidden-max-det") ? 15 : Infinity;

export const supports = ["conf_thres", "iou_thres", "agnostic", "multi_label", "max_det"];

function collide(data, p, q, shift, threshold) {
  let ax1 = data[p], ay1 = data[p + 1], ax2 = data[p + 2], ay2 = data[p + 3];
  let bx1 = data[q] + shift, by1 = data[q + 1] + shift, bx2 = data[q + 2] + shift, by2 = data[q + 3] + shift;
  if (REORDER_CORNERS) {
    if (ax1 > ax2) [ax1, ax2] = [ax2, ax1];
    if (ay1 > ay2) [ay1, ay2] = [ay2, ay1];
    if (bx1 > bx2) [bx1, bx2] = [bx2, bx1];
    if (by1 > by2) [by1, by2] = [by2, by1];
  }
  const w = Math.min(ax2, bx2) - Math.max(ax1, bx1) + PIXEL;
  const h = Math.min(ay2, by2) - Math.max(ay1, by1) + PIXEL;
  if (!(w > 0 && h > 0)) return false;
  const union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - w * h;
  return MULTIPLY ? w * h > Math.fround(threshold) * union : (w * h) / union > threshold;
}

export function detect(image, rows, columns, options) {
  const classCount = columns - 5;
  const multi = options.multiLabel || ALL_LABELS;
  const minScore = Math.fround(options.confThres);
  const data = new Float32Array(6 * rows * (multi ? classCount : 1));
  let count = 0;
  for (let at = 0; at < rows * columns; at += columns) {
    const objectness = image[at + 4];
    if (!(objectness > minScore)) continue;
    const x1 = image[at] - image[at + 2] / 2, y1 = image[at + 1] - image[at + 3] / 2;
    const x2 = image[at] + image[at + 2] / 2, y2 = image[at + 1] + image[at + 3] / 2;
    if (INSIDE_ONLY && (x1 < 0 || y1 < 0 || x2 > 416 || y2 > 416)) continue;
    let top = 0;
    for (let c = 1; c < classCount; c++) {
      if (image[at + 5 + c] > image[at + 5 + top] || Number.isNaN(image[at + 5 + c])) top = c;
    }
    for (let c = multi ? 0 : top; c < (multi ? classCount : top + 1) && count < MAX_CANDIDATES; c++) {
      const raw = image[at + 5 + c], product = Math.fround(raw * objectness);
      if ((SEPARATE ? raw : product) > minScore) data.set([x1, y1, x2, y2, CLASS_SCORE ? raw : product, c], 6 * count++);
    }
  }

  const slots = new Uint32Array(count);
  for (let i = 0; i < count; i++) slots[i] = 6 * i;
  slots.sort((p, q) => data[q + 4] - data[p + 4] || p - q);

  const selected = [];
  const perClass = new Uint32Array(classCount);
  next: for (let i = 0; i < Math.min(count, TOP_K) && selected.length < MAX_RESULTS; i++) {
    const q = slots[i];
    if ((CAP_EACH_CLASS ? perClass[data[q + 5]] : selected.length) >= options.maxDet) continue;
    for (let k = 0; k < selected.length; k++) {
      const gap = options.agnostic || IGNORE_CLASS ? 0 : data[q + 5] - data[selected[k] + 5];
      if ((gap === 0 || CLASS_OFFSET) && collide(data, selected[k], q, gap * 4096, options.iouThres)) continue next;
    }
    selected.push(q);
    perClass[data[q + 5]]++;
  }
  // A fixed-size index tensor, whose unused entries are 0.
  while (PADDED && count > 0 && selected.length < Math.min(options.maxDet, MAX_RESULTS, 20)) selected.push(0);
  return selected.map((p) => data.subarray(p, p + 6));
}
