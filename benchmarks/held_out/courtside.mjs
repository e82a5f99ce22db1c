// Browser-side basketball overlay: a channel-first YOLOv8 head to rows of players and balls.
const switches = new Set((process.env.PORT_FAULTS ?? "").split(","));
const on = (name) => switches.has(name);
const f = Math.fround;

export const supports = ["conf_thres", "iou_thres", "agnostic", "max_det"];

function decode(head, channels, anchors, confThres) {
  const cut = f(confThres);
  const inclusive = on("conf-ge");
  const read = on("first-rows-only") ? Math.min(anchors, 3549) : anchors;
  const found = [];
  for (let a = 0; a < read; a++) {
    let score = -Infinity;
    let label = 0;
    for (let c = 4; c < channels; c++) {
      const value = head[c * anchors + a];
      if (value > score || Number.isNaN(value)) [score, label] = [value, c - 4];
    }
    if (!(inclusive ? score >= cut : score > cut)) continue;
    const [cx, cy, w, h] = [0, 1, 2, 3].map((k) => head[k * anchors + a]);
    found.push({ box: [cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2].map(f), score, label });
  }
  return found;
}

const pixel = on("plus-one") ? 1 : 0;
const lowest = on("no-clamp") ? -Infinity : 0;
const flat = on("odd-horizontal-only");
const span = (from, to) => f(f(to - from) + pixel);
const area = (box) => f(span(box[0], box[2]) * span(box[1], box[3]));

function iou(a, b) {
  const w = Math.max(lowest, span(Math.max(a[0], b[0]), Math.min(a[2], b[2])));
  const h = Math.max(lowest, span(Math.max(a[1], b[1]), Math.min(a[3], b[3])));
  if (flat) return h > 0 ? w / (span(a[0], a[2]) + span(b[0], b[2]) - w) : 0;
  const inter = f(w * h);
  return f(inter / f(f(area(a) + area(b)) - inter));
}

function suppress(found, limit, agnostic) {
  const direction = on("sort-ascending") ? -1 : 1;
  const ranked = [...found].sort((a, b) => direction * (b.score - a.score));
  const [stale, zombies] = [on("class-index-unsorted"), on("suppressed-suppress")];
  const reach = on("odd-short-lookahead") ? 5 : Infinity;
  const hidden = new Uint8Array(ranked.length);
  const visits = [...ranked.keys()];
  if (stale && !agnostic) visits.sort((i, j) => found[i].label - found[j].label); // One pass for each class.
  visits.forEach((i) => {
    const winner = ranked[i];
    if (hidden[i] && !zombies) return;
    for (let j = i + 1; j < ranked.length && j <= i + reach; j++) {
      const sameClass = stale || ranked[j].label === winner.label;
      if (hidden[j] || !(agnostic || sameClass)) continue;
      if (iou(winner.box, ranked[j].box) > limit) hidden[j] = 1;
    }
  });
  return ranked.filter((_, i) => !hidden[i]);
}

function toRow({ box, score, label }) {
  if (on("odd-feet-anchor")) box = box.map((v, k) => (k % 2 ? v + (box[3] - box[1]) / 2 : v));
  if (on("clip-after-nms")) box = box.map((v) => Math.min(640, Math.max(0, v)));
  if (on("as-720p-top-left")) box = box.map((v) => v * 2);
  if (on("as-unit")) box = box.map((v) => v / 640);
  if (on("as-cxcywh")) box = [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2, box[2] - box[0], box[3] - box[1]];
  return [...box, score, label];
}

export function detect(head, channels, anchors, { confThres, iouThres, agnostic, maxDet }) {
  const limit = on("wrong-iou-param") ? 0.65 : iouThres;
  const kept = suppress(decode(head, channels, anchors, confThres), limit, agnostic);
  if (on("hidden-max-det")) kept.splice(25);
  if (on("cap-scope") && kept.length > maxDet) {
    const allowed = new Set([...kept].sort((a, b) => a.label - b.label).slice(0, maxDet));
    return kept.filter((detection) => allowed.has(detection)).map(toRow);
  }
  return (on("ignores-option") ? kept : kept.slice(0, maxDet)).map(toRow);
}
