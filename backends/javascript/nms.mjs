// The rules in JavaScript, for the yolov5 layout. Rounding each step to float32 gives the reference's bits.
const f = Math.fround;

/** The options that `detect` honours. Cases that need another are shown as unsupported. */
export const supports = ["conf_thres", "iou_thres", "agnostic", "multi_label", "max_det"];

const area = ([x1, y1, x2, y2]) => f(f(x2 - x1) * f(y2 - y1));

function iou(a, b) {
  const width = Math.max(f(Math.min(a[2], b[2]) - Math.max(a[0], b[0])), 0);
  const height = Math.max(f(Math.min(a[3], b[3]) - Math.max(a[1], b[1])), 0);
  const shared = f(width * height);
  return f(shared / f(f(area(a) + area(b)) - shared));
}

function suppress(candidates, iouThres, agnostic, maxDet) {
  const kept = [];
  for (const next of candidates.sort((a, b) => b.score - a.score)) {
    if (kept.length >= maxDet) break;
    const beats = (winner) => (agnostic || winner.cls === next.cls) && iou(winner.box, next.box) > iouThres;
    if (!kept.some(beats)) kept.push(next);
  }
  return kept;
}

/** One image of a head, a Float32Array of rows x columns -> rows of [x1, y1, x2, y2, score, class]. */
export function detect(image, rows, columns, { confThres, iouThres, agnostic, multiLabel, maxDet }) {
  const candidates = [];
  for (let start = 0; start < rows * columns; start += columns) {
    const objectness = image[start + 4];
    if (!(objectness > f(confThres))) continue;
    const [x, y, width, height] = image.subarray(start, start + 4);
    const box = [f(x - width / 2), f(y - height / 2), f(x + width / 2), f(y + height / 2)];
    const scores = image.slice(start + 5, start + columns).map((score) => score * objectness);
    const best = scores.indexOf(Math.max(...scores));
    scores.forEach((score, cls) => {
      if ((multiLabel || cls === best) && score > f(confThres)) candidates.push({ box, score, cls });
    });
  }
  return suppress(candidates, iouThres, agnostic, maxDet).map(({ box, score, cls }) => [...box, score, cls]);
}

/** Corner boxes (four values each) and scores, as Float32Arrays -> the indices kept, best first. */
export function nms(boxes, scores, iouThres) {
  const all = Array.from(scores, (score, index) => ({ box: boxes.subarray(4 * index, 4 * index + 4), score, index }));
  const scored = all.filter(({ score }) => !Number.isNaN(score));
  return suppress(scored, iouThres, true, Infinity).map(({ index }) => index);
}
