/* Embedded SDK style: parallel arrays, an index order with -1 for removed, a pass per class, whole-pixel output. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "nms.h"

#define MODEL_SIZE 640
#define OBJ_NUMB_MAX_SIZE 64
#define QNT_SCALE (1.0f / 255)
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define FAULT(id) (strstr(g_faults, "," id ",") != NULL)

static char g_faults[1024];
static int g_plus_one, g_size_is_corner;
static const float *g_probs;

static int cmp_desc(const void *pa, const void *pb)
{
    int a = *(const int *)pa, b = *(const int *)pb;
    return g_probs[a] > g_probs[b] ? -1 : g_probs[a] < g_probs[b] ? 1 : a - b;
}

static double calc_overlap(const float *a, const float *b)
{
    double side_a[2], side_b[2], common[2];
    for (int k = 0; k < 2; k++) {
        double end_a = a[k + 2] + (g_size_is_corner ? a[k] : 0), end_b = b[k + 2] + (g_size_is_corner ? b[k] : 0);
        side_a[k] = end_a - a[k] + g_plus_one;
        side_b[k] = end_b - b[k] + g_plus_one;
        common[k] = MAX(0.0, MIN(end_a, end_b) - MAX(a[k], b[k]) + g_plus_one);
    }
    double i = common[0] * common[1], u = side_a[0] * side_a[1] + side_b[0] * side_b[1] - i;
    return u > 0 ? i / u : 0;
}

static float to_pixel(float v)
{
    return v > -8e6f && v < 8e6f ? (float)(int)(v < 0 ? v - 0.5 : v + 0.5) : v;
}

int nms_detect(const float *image, int rows, int columns, const nms_options *options, float *detections)
{
    if (!g_faults[0]) {
        const char *env = getenv("PORT_FAULTS");
        snprintf(g_faults, sizeof g_faults, ",%s,", env ? env : "");
        g_plus_one = FAULT("plus-one");
        g_size_is_corner = FAULT("xyxy-as-xywh");
    }
    const int quantised = FAULT("quantised-threshold"), separate = FAULT("separate-thresholds");
    const int obj_score = FAULT("score-obj-only"), clip = FAULT("clip-before-nms");
    const int unsorted_class = FAULT("class-index-unsorted"), inclusive = FAULT("iou-ge");
    const int one_pass = options->agnostic || FAULT("class-agnostic");
    const int num_class = columns - 5;
    const double nms_thresh = FAULT("wrong-iou-param") ? 0.45 : options->iou_thres;
    float box_thresh = (float)options->conf_thres;
    if (quantised) box_thresh = (int)(box_thresh / QNT_SCALE) * QNT_SCALE;

    size_t room = (size_t)rows * (options->multi_label ? num_class : 1) + 1;
    float *boxes = malloc(room * (5 * sizeof(float) + 2 * sizeof(int)));
    if (!boxes) return -1;
    float *probs = boxes + 4 * room;
    int *class_ids = (int *)(probs + room), *order = class_ids + room;

    int valid = 0;
    for (int n = 0; n < rows; n++, image += columns) {
        float obj = image[4];
        if (!(quantised ? obj >= box_thresh : obj > box_thresh)) continue;
        int best = 0;
        for (int k = 1; k < num_class; k++)
            if (image[5 + k] > image[5 + best] || image[5 + k] != image[5 + k]) best = k;
        for (int k = 0; k < num_class; k++) {
            float prob = separate ? image[5 + k] : image[5 + k] * obj;
            if (k != best && !options->multi_label) continue;
            if (!(quantised ? prob >= box_thresh : prob > box_thresh)) continue;
            for (int e = 0; e < 4; e++) {
                float v = image[e % 2] + (e < 2 ? -0.5f : 0.5f) * image[2 + e % 2];
                boxes[4 * valid + e] = clip ? MIN(MAX(v, 0), MODEL_SIZE - 1) : v;
            }
            probs[valid] = obj_score ? obj : image[5 + k] * obj;
            class_ids[valid] = k;
            order[valid] = valid;
            valid++;
        }
    }
    g_probs = probs;
    qsort(order, valid, sizeof(int), cmp_desc);

    for (int c = 0; c < (one_pass ? 1 : num_class); c++) {
        for (int i = 0; i < valid; i++) {
            int n = order[i];
            if (n == -1 || (!one_pass && class_ids[unsorted_class ? i : n] != c)) continue;
            for (int j = i + 1; j < valid; j++) {
                int m = order[j];
                if (m == -1 || (!one_pass && !unsorted_class && class_ids[m] != c)) continue;
                double iou = calc_overlap(boxes + 4 * n, boxes + 4 * m);
                if (iou > nms_thresh || (inclusive && iou == nms_thresh)) order[j] = -1;
            }
        }
    }

    const int limit = FAULT("hidden-max-det") ? MIN(options->max_det, OBJ_NUMB_MAX_SIZE) : options->max_det;
    const int misaligned = FAULT("gather-misaligned");
    int count = 0;
    for (int i = 0; i < valid && count < limit; i++) {
        int n = order[i];
        if (n == -1) continue;
        float *out = detections + 6 * count++;
        for (int e = 0; e < 4; e++) out[e] = to_pixel(boxes[4 * n + e]);
        out[4] = probs[misaligned ? i : n];
        out[5] = (float)class_ids[n];
    }
    free(boxes);
    return count;
}

int nms_boxes(const float *boxes, const float *scores, int count, double iou_thres, int *kept)
{
    (void)boxes, (void)scores, (void)count, (void)iou_thres, (void)kept;
    return -1; /* not offered by this SDK */
}
