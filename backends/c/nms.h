/* The two functions that serve.c calls. Put your own code behind either one. */
#ifndef NMS_H
#define NMS_H

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    double conf_thres;
    double iou_thres;
    int agnostic;
    int multi_label;
    int max_det;
} nms_options;

/* The fields of nms_options that nms_detect honours. Cases that need another are shown as unsupported. */
#ifndef NMS_SUPPORTS
#define NMS_SUPPORTS "conf_thres iou_thres agnostic multi_label max_det"
#endif

/* One image of a head, rows x columns -> rows of x1, y1, x2, y2, score, class in `detections`.
 * There is room for max_det + rows * columns of them. Returns how many were written, or -1 if memory ran out. */
int nms_detect(const float *image, int rows, int columns, const nms_options *options, float *detections);

/* `count` corner boxes and their scores -> indices in `kept`, best first. Returns how many, or -1. */
int nms_boxes(const float *boxes, const float *scores, int count, double iou_thres, int *kept);

#ifdef __cplusplus
}
#endif

#endif
