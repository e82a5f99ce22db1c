// Browser-demo JavaScript: objects, sort, and filter until nothing is left.
const faults = new Set((process.env.PORT_FAULTS ?? "").split(","));
const on = (id) => faults.has(id);

export const supports = ["conf_thres", "iou_thres", "agnostic"];

const area = ([x1, y1, x2, y2]) => (x2 - x1) * (y2 - y1);

function iou(a, b) {
  const sides = [0, 1].map((k) => Math.min(a[k + 2], b[k + 2]) - Math.max(a[k], b[k]));
  const [w, h] = on("no-clamp") ? sides : sides.map((side) => Math.max(0, side));
  return (w * h) / (area(a) + area(b) - w * h);
}

function toObject(row, index) {
  const [xc, yc, w, h, objectness, ...classScores] = row;
  const top = Math.max(...classScores);
  const label = on("class-tie") ? classScores.lastIndexOf(top) : classScores.indexOf(top);
  let box = [xc - w / 2, yc - h / 2, xc + w / 2, yc + h / 2];
  if (on("int-truncate")) box = box.map(Math.trunc);
  const prob = on("score-obj-only") ? objectness : objectness * top;
  return { index, box, label, objectness, prob, product: objectness * top };
}

export function detect(image, rows, columns, { confThres, iouThres, agnostic }) {
  const likely = (value) => (on("conf-ge") ? value >= confThres : value > confThres);
  const threshold = on("wrong-iou-param") ? 0.7 : iouThres;
  const rivals = (a, b) => agnostic || on("class-agnostic") || a.label === b.label;
  const clear = (overlap) => {
    if (Number.isNaN(overlap)) return !on("nan-suppresses");
    return on("iou-ge") ? overlap < threshold : overlap <= threshold;
  };

  let objects = Array.from({ length: rows }, (_, r) => toObject(image.subarray(r * columns, (r + 1) * columns), r))
    .filter(({ objectness }) => likely(objectness))
    .filter(({ product }) => on("threshold-obj-only") || likely(product))
    .filter(({ box }) => !on("drop-tiny") || (box[2] - box[0] >= 1 && box[3] - box[1] >= 1));
  if (on("sort-ascending")) objects.sort((a, b) => a.prob - b.prob);
  else if (on("tie-last-wins")) objects.sort((a, b) => a.prob - b.prob).reverse();
  else objects.sort((a, b) => b.prob - a.prob);

  const result = [];
  const total = objects.length;
  while (objects.length > 0 && result.length < total) {
    const best = on("zero-area-repeat") ? objects[0] : objects.shift();
    result.push(best);
    objects = objects.filter((other) => !rivals(best, other) || clear(iou(best.box, other.box)));
  }
  if (on("unsorted-output")) result.sort((a, b) => a.index - b.index);
  return result.map(({ box, prob, label }) => [...box, prob, label]);
}
