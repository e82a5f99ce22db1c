// The loop that speaks to `nmsref check --cmd` (docs/protocol.md): `node serve.mjs YOUR_MODULE.mjs [boxes]`.
// It serves the module's `detect`, or its `nms` if "boxes" is given. nms.mjs shows both.
import { readSync, writeSync } from "node:fs";
import { pathToFileURL } from "node:url";

console.log = console.error; // Standard output carries the protocol.
const port = await import(pathToFileURL(process.argv[2]));

function receive(size) {
  const bytes = new Uint8Array(size);
  for (let done = 0, read; done < size; done += read) {
    read = readSync(0, bytes, done, size - done);
    if (read === 0) process.exit(0);
  }
  return bytes;
}

function send(bytes) {
  for (let done = 0; done < bytes.length; ) done += writeSync(1, bytes, done);
}

function receiveLine() {
  let line = "";
  while (!line.endsWith("\n")) line += String.fromCharCode(receive(1)[0]);
  return line.trim().split(" ").slice(1).map(Number);
}

const receiveFloats = (count) => new Float32Array(receive(4 * count).buffer);

async function reply(call) {
  const start = performance.now();
  const rows = Array.from(await call());
  send(Buffer.from(`${rows.length} ${(performance.now() - start) / 1000}\n`));
  send(new Uint8Array(Float32Array.from(rows.flatMap((row) => (row.length ? [...row] : row))).buffer));
}

if (process.argv[3] === "boxes") {
  send(Buffer.from("nmsref 1 boxes iou_thres\n"));
  for (;;) {
    const [count, iouThres] = receiveLine();
    const [boxes, scores] = [receiveFloats(4 * count), receiveFloats(count)];
    await reply(() => port.nms(boxes, scores, iouThres));
  }
}

send(Buffer.from(`nmsref 1 head batch ${(port.supports ?? ["conf_thres", "iou_thres"]).join(" ")}\n`));
for (;;) {
  const [images, rows, columns, confThres, iouThres, agnostic, multiLabel, maxDet] = receiveLine();
  const options = { confThres, iouThres, agnostic: agnostic === 1, multiLabel: multiLabel === 1, maxDet };
  for (const image of Array.from({ length: images }, () => receiveFloats(rows * columns))) {
    await reply(() => port.detect(image, rows, columns, options));
  }
}
