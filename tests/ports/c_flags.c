/* Desktop C: an array of structs, qsort, and an array of "removed" flags. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "nms.h"

typedef struct {
    float x1, y1, x2, y2, score;
    int label, arrival;
} Object;

static int agnostic_always, conf_ge, iou_ge, unstable, truncated, fixed_shape, hidden_cap, obj_only, plus_one, no_clamp,
    dead_suppress, early_cap, float_threshold, last_class, below_only;

static int listed(const char *id) {
    const char *list = getenv("PORT_FAULTS");
    while (list && *list) {
        size_t length = strcspn(list, ",");
        if (length == strlen(id) && !strncmp(list, id, length)) return 1;
        list += length + (list[length] == ',');
    }
    return 0;
}

__attribute__((constructor)) static void configure(void) {
    agnostic_always = listed("class-agnostic");
    conf_ge = listed("conf-ge");
    iou_ge = listed("iou-ge");
    unstable = listed("tie-unstable");
    truncated = listed("int-truncate");
    fixed_shape = listed("hardcoded-shape");
    hidden_cap = listed("hidden-max-det");
    obj_only = listed("threshold-obj-only");
    plus_one = listed("plus-one");
    no_clamp = listed("no-clamp");
    dead_suppress = listed("suppressed-suppress");
    early_cap = listed("cap-before-sort");
    float_threshold = listed("threshold-precision");
    last_class = listed("class-tie");
    below_only = listed("nan-suppresses");
}

static int by_score(const void *left, const void *right) {
    const Object *a = left, *b = right;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    return a->arrival - b->arrival;
}

static void exchange_sort(Object *objects, int count) {
    for (int i = 0; i < count; i++)
        for (int j = i + 1; j < count; j++)
            if (objects[j].score > objects[i].score) {
                Object held = objects[i];
                objects[i] = objects[j];
                objects[j] = held;
            }
}

static float area(const Object *o) { return (o->x2 - o->x1 + plus_one) * (o->y2 - o->y1 + plus_one); }

static int overlaps(const Object *a, const Object *b, double threshold) {
    float w = (a->x2 < b->x2 ? a->x2 : b->x2) - (a->x1 > b->x1 ? a->x1 : b->x1) + plus_one;
    float h = (a->y2 < b->y2 ? a->y2 : b->y2) - (a->y1 > b->y1 ? a->y1 : b->y1) + plus_one;
    float inter = no_clamp || (w > 0 && h > 0) ? w * h : 0;
    float iou = inter / (area(a) + area(b) - inter);
    if (float_threshold) threshold = (float)threshold;
    if (below_only) return !(iou_ge ? iou < threshold : iou <= threshold);
    return iou_ge ? iou >= threshold : iou > threshold;
}

static int confident(float value, float threshold) { return conf_ge ? value >= threshold : value > threshold; }

int nms_detect(const float *image, int rows, int columns, const nms_options *options, float *detections) {
    size_t size = (size_t)rows * columns;
    Object *objects = malloc((size + 1) * sizeof *objects);
    char *removed = calloc(size + 1, 1);
    int count = 0, written = 0;
    if (!objects || !removed) {
        free(objects);
        free(removed);
        return -1;
    }
    if (fixed_shape) { /* 25200 x 85, stopping at the end of the buffer */
        columns = 85;
        rows = size / 85 < 25200 ? (int)(size / 85) : 25200;
    }

    for (int r = 0; r < rows; r++) {
        const float *p = image + (size_t)r * columns;
        if (!confident(p[4], options->conf_thres)) continue;
        int first = 5, last = columns - 1;
        if (!options->multi_label) {
            for (int c = 6; c < columns; c++)
                if (isnan(p[c]) || p[c] > p[first] || (last_class && p[c] == p[first])) first = c;
            last = first;
        }
        for (int c = first; c <= last; c++) {
            float score = p[4] * p[c];
            if (obj_only ? isnan(score) : !confident(score, options->conf_thres)) continue;
            if (early_cap && count == 512) break;
            Object o = {p[0] - p[2] / 2, p[1] - p[3] / 2, p[0] + p[2] / 2, p[1] + p[3] / 2, score, c - 5, count};
            if (truncated) {
                int cx = (int)p[0], cy = (int)p[1], w = (int)p[2], h = (int)p[3];
                o.x1 = (float)cx - w / 2;
                o.y1 = (float)cy - h / 2;
                o.x2 = o.x1 + w;
                o.y2 = o.y1 + h;
            }
            objects[count++] = o;
        }
    }
    if (unstable)
        exchange_sort(objects, count);
    else
        qsort(objects, count, sizeof *objects, by_score);

    for (int i = 0; i < count && written < options->max_det && !(hidden_cap && written == 100); i++) {
        const Object *o = &objects[i];
        if (!removed[i]) {
            float row[6] = {o->x1, o->y1, o->x2, o->y2, o->score, (float)o->label};
            memcpy(detections + 6 * written++, row, sizeof row);
        } else if (!dead_suppress) {
            continue;
        }
        for (int j = i + 1; j < count; j++)
            if (!removed[j] && (agnostic_always || options->agnostic || objects[j].label == o->label))
                removed[j] = overlaps(o, &objects[j], options->iou_thres);
    }
    free(objects);
    free(removed);
    return written;
}

int nms_boxes(const float *boxes, const float *scores, int count, double iou_thres, int *kept) {
    (void)boxes, (void)scores, (void)count, (void)iou_thres, (void)kept;
    return -1; /* head level only */
}
