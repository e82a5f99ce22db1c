/* The rules in C99, for the yolov5 layout. Compile with -ffp-contract=off to get the reference's bits. */
#include "nms.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    float x1, y1, x2, y2, score;
    int cls;
    int position; /* Breaks ties, because qsort is not stable. */
} candidate;

static int best_first(const void *left, const void *right) {
    const candidate *a = (const candidate *)left, *b = (const candidate *)right;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    return a->position - b->position;
}

static float iou(const candidate *a, const candidate *b) {
    float width = fmaxf(fminf(a->x2, b->x2) - fmaxf(a->x1, b->x1), 0);
    float height = fmaxf(fminf(a->y2, b->y2) - fmaxf(a->y1, b->y1), 0);
    float shared = width * height;
    float areas = (a->x2 - a->x1) * (a->y2 - a->y1) + (b->x2 - b->x1) * (b->y2 - b->y1);
    return shared / (areas - shared);
}

/* Sorts the list, moves the candidates kept to its front, and returns how many they are. */
static int suppress(candidate *list, int count, double iou_thres, int agnostic, int max_det) {
    int kept = 0;
    qsort(list, count, sizeof *list, best_first);
    for (int next = 0; next < count && kept < max_det; next++) {
        int beaten = 0;
        for (int winner = 0; winner < kept && !beaten; winner++)
            beaten = (agnostic || list[winner].cls == list[next].cls) && iou(&list[winner], &list[next]) > iou_thres;
        if (!beaten) list[kept++] = list[next];
    }
    return kept;
}

int nms_detect(const float *image, int rows, int columns, const nms_options *options, float *detections) {
    int classes = columns - 5, count = 0;
    float conf = (float)options->conf_thres;
    candidate *list = (candidate *)malloc(((size_t)rows * (options->multi_label ? classes : 1) + 1) * sizeof *list);
    if (!list) return -1;

    for (const float *row = image; row < image + (size_t)rows * columns; row += columns) {
        if (!(row[4] > conf)) continue;
        int best = 0;
        for (int cls = 0; cls < classes; cls++) {
            float score = row[5 + cls] * row[4], best_score = row[5 + best] * row[4];
            if (score > best_score || isnan(score)) best = cls;
        }
        for (int cls = 0; cls < classes; cls++) {
            float score = row[5 + cls] * row[4], half_width = row[2] / 2, half_height = row[3] / 2;
            if ((options->multi_label || cls == best) && score > conf) {
                candidate found = {row[0] - half_width, row[1] - half_height, row[0] + half_width, row[1] + half_height,
                                   score, cls, count};
                list[count++] = found;
            }
        }
    }

    int kept = suppress(list, count, options->iou_thres, options->agnostic, options->max_det);
    for (const candidate *each = list; each < list + kept; each++) {
        float values[6] = {each->x1, each->y1, each->x2, each->y2, each->score, (float)each->cls};
        for (int column = 0; column < 6; column++) *detections++ = values[column];
    }
    free(list);
    return kept;
}

int nms_boxes(const float *boxes, const float *scores, int count, double iou_thres, int *kept) {
    int scored = 0;
    candidate *list = (candidate *)malloc(((size_t)count + 1) * sizeof *list);
    if (!list) return -1;
    for (int index = 0; index < count; index++) {
        const float *box = boxes + 4 * (size_t)index;
        candidate found = {box[0], box[1], box[2], box[3], scores[index], 0, index};
        if (!isnan(found.score)) list[scored++] = found;
    }
    int total = suppress(list, scored, iou_thres, 1, scored);
    for (int slot = 0; slot < total; slot++) kept[slot] = list[slot].position;
    free(list);
    return total;
}
