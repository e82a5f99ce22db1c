/* The loop that speaks to `nmsref check --cmd` (docs/protocol.md), on a little-endian machine.
 * It serves nms_detect, or nms_boxes if started with the argument "boxes". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "nms.h"

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#include <windows.h>

/* Text streams would change the bytes 10 and 13, and end the input at a byte 26. */
static void use_binary_streams(void) {
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
}

/* Here clock() counts milliseconds, which is too coarse to time an NMS. */
static double now(void) {
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return (double)ticks.QuadPart / (double)per_second.QuadPart;
}
#else
static void use_binary_streams(void) {}

static double now(void) { return (double)clock() / CLOCKS_PER_SEC; }
#endif

static void fail(const char *cause) {
    fprintf(stderr, "%s\n", cause);
    exit(1);
}

static void *allocate(size_t items) {
    void *memory = malloc((items + 1) * 4);
    if (!memory) fail("out of memory");
    return memory;
}

static float *receive(size_t count) {
    float *values = (float *)allocate(count);
    if (fread(values, 4, count, stdin) != count) fail("the input ended early");
    return values;
}

static void reply(const float *values, int count, int width, double seconds) {
    if (count < 0) fail("the NMS function failed");
    printf("%d %.9f\n", count, seconds);
    fwrite(values, 4, (size_t)count * width, stdout);
}

static void serve_head(const char *line) {
    int images, rows, columns;
    nms_options options;
    if (sscanf(line, "head %d %d %d %lf %lf %d %d %d", &images, &rows, &columns, &options.conf_thres,
               &options.iou_thres, &options.agnostic, &options.multi_label, &options.max_det) != 8)
        fail("bad request");
    size_t size = (size_t)rows * columns;
    float *batch = receive(images * size), *detections = (float *)allocate(6 * (options.max_det + size));
    for (int image = 0; image < images; image++) {
        double start = now();
        int count = nms_detect(batch + image * size, rows, columns, &options, detections);
        reply(detections, count, 6, now() - start);
    }
    free(batch);
    free(detections);
}

static void serve_boxes(const char *line) {
    int count;
    double iou_thres;
    if (sscanf(line, "boxes %d %lf", &count, &iou_thres) != 2) fail("bad request");
    float *values = receive(5 * (size_t)count);
    int *kept = (int *)allocate(count);
    double start = now();
    int total = nms_boxes(values, values + 4 * (size_t)count, count, iou_thres, kept);
    double seconds = now() - start;
    for (int slot = 0; slot < total; slot++) values[slot] = (float)kept[slot];
    reply(values, total, 1, seconds);
    free(values);
    free(kept);
}

int main(int argc, char **argv) {
    int boxes = argc > 1 && strcmp(argv[1], "boxes") == 0;
    char line[256];
    use_binary_streams();
    puts(boxes ? "nmsref 1 boxes iou_thres" : "nmsref 1 head batch " NMS_SUPPORTS);
    while (fflush(stdout) == 0 && fgets(line, sizeof line, stdin)) (boxes ? serve_boxes : serve_head)(line);
    return 0;
}
