/* YOLOv5 post-processing for a footfall counter above a shop door. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "nms.h"

#define NET_SIDE 640.0f
#define MAX_ANCHORS 6300
#define MAX_PROPOSALS 384
#define PRESENCE_FLOOR 0.2f

typedef struct {
    float x1, y1, x2, y2, score;
    int label, serial, dead;
} blob;

static int has(const char *name) {
    const char *list = getenv("PORT_FAULTS");
    size_t length = strlen(name);
    while (list && *list) {
        size_t word = strcspn(list, ",");
        if (word == length && !strncmp(list, name, length)) return 1;
        list += word + (list[word] == ',');
    }
    return 0;
}

static float lesser(float a, float b) { return a < b ? a : b; }
static float greater(float a, float b) { return a > b ? a : b; }

static int by_score(const void *left, const void *right) {
    const blob *a = left, *b = right;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    return a->serial - b->serial;
}

static blob anchored_at_centre(blob b) {
    float dx = (b.x2 - b.x1) / 2, dy = (b.y2 - b.y1) / 2;
    b.x1 += dx, b.x2 += dx, b.y1 += dy, b.y2 += dy;
    return b;
}

static float overlap(blob a, blob b, int over_hull) {
    float w = greater(lesser(a.x2, b.x2) - greater(a.x1, b.x1), 0);
    float h = greater(lesser(a.y2, b.y2) - greater(a.y1, b.y1), 0);
    float inter = w * h, total = (a.x2 - a.x1) * (a.y2 - a.y1) + (b.x2 - b.x1) * (b.y2 - b.y1) - inter;
    if (over_hull) total = (greater(a.x2, b.x2) - lesser(a.x1, b.x1)) * (greater(a.y2, b.y2) - lesser(a.y1, b.y1));
    return inter / total;
}

/* Sorts the blobs and marks the losers. */
static void suppress(blob *blobs, int count, double limit, int agnostic) {
    int centred = has("centre-as-corner"), hull = has("odd-over-hull"), mixed = agnostic || has("class-agnostic");
    qsort(blobs, count, sizeof *blobs, by_score);
    for (int i = 0; i < count; i++) {
        if (blobs[i].dead) continue;
        blob winner = centred ? anchored_at_centre(blobs[i]) : blobs[i];
        for (int j = i + 1; j < count; j++) {
            if (blobs[j].dead || (!mixed && blobs[j].label != winner.label)) continue;
            blobs[j].dead = overlap(winner, centred ? anchored_at_centre(blobs[j]) : blobs[j], hull) > limit;
        }
    }
}

static void write_row(blob b, float *row) {
    float box[4] = {b.x1, b.y1, b.x2, b.y2};
    if (has("as-door-camera")) /* 600 x 800, stretched and clipped */
        for (int k = 0; k < 4; k++) box[k] = lesser(greater(box[k], 0), NET_SIDE) * (k % 2 ? 600 : 800) / NET_SIDE;
    if (has("as-xywh")) box[2] -= box[0], box[3] -= box[1];
    if (has("as-half-pixels"))
        for (int k = 0; k < 4; k++) box[k] = roundf(box[k] * 2) / 2;
    memcpy(row, box, sizeof box);
    row[4] = b.score;
    row[5] = (float)(b.label + has("odd-one-based-labels"));
}

int nms_detect(const float *image, int rows, int columns, const nms_options *options, float *detections) {
    int classes = columns - 5, count = 0, written = 0;
    int class_only = has("score-cls-only"), separate = has("separate-thresholds"), floored = has("objectness-floor");
    int slides = has("clamp-slides"), whole = has("int-truncate"), bounded = has("cap-before-sort");
    int step = has("odd-every-other-row") ? 2 : 1;
    float cut = (float)options->conf_thres;
    if (classes < 1) return 0;
    if (has("quantised-threshold")) cut = floorf(cut * 255) / 255;
    if (has("first-rows-only") && rows > MAX_ANCHORS) rows = MAX_ANCHORS;
    blob *blobs = malloc(((size_t)rows * (options->multi_label ? classes : 1) + 1) * sizeof *blobs);
    if (!blobs) return -1;

    for (int r = 0; r < rows; r += step) {
        const float *row = image + (size_t)r * columns, *prob = row + 5;
        if (!(row[4] > cut) || (floored && row[4] < PRESENCE_FLOOR)) continue;
        float weight = class_only ? 1 : row[4];
        int first = 0, last = classes - 1;
        if (!options->multi_label) {
            for (int c = 1; c < classes; c++)
                if (isnan(prob[c] * weight) || prob[c] * weight > prob[first] * weight) first = c;
            last = first;
        }
        blob b = {row[0] - row[2] / 2, row[1] - row[3] / 2, row[0] + row[2] / 2, row[1] + row[3] / 2, 0, 0, 0, 0};
        if (slides && b.x1 < 0) b.x1 = 0, b.x2 = row[2];
        if (slides && b.y1 < 0) b.y1 = 0, b.y2 = row[3];
        if (whole) b.x1 = truncf(b.x1), b.y1 = truncf(b.y1), b.x2 = truncf(b.x2), b.y2 = truncf(b.y2);
        for (int c = first; c <= last && !(bounded && count == MAX_PROPOSALS); c++) {
            b.score = prob[c] * weight, b.label = c, b.serial = count;
            if ((separate ? prob[c] : b.score) > cut) blobs[count++] = b;
        }
    }

    suppress(blobs, count, options->iou_thres, options->agnostic && !has("ignores-option"));
    for (int i = 0; i < count && written < options->max_det; i++)
        if (!blobs[i].dead) write_row(blobs[i], detections + 6 * written++);
    free(blobs);
    return written;
}

int nms_boxes(const float *boxes, const float *scores, int count, double iou_thres, int *kept) {
    int usable = 0, total = 0;
    blob *blobs = malloc((count + 1) * sizeof *blobs);
    if (!blobs) return -1;
    for (int i = 0; i < count; i++, boxes += 4)
        if (!isnan(scores[i])) blobs[usable++] = (blob){boxes[0], boxes[1], boxes[2], boxes[3], scores[i], 0, i, 0};
    suppress(blobs, usable, iou_thres, 1);
    for (int i = 0; i < usable; i++)
        if (!blobs[i].dead) kept[total++] = blobs[i].serial;
    free(blobs);
    return total;
}
