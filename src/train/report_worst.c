/* The page of a run's worst mistakes. It holds the user's samples, so it stands apart from the report. */
#include "core/host.h"
#include "data/dataset.h"
#include "data/markup.h"
#include "train/run.h"

#include <inttypes.h>
#include <math.h>

enum {
    THUMBNAIL_SIDE = 192,
    PICTURE_SIDE = 640,
    JPEG_QUALITY = 80,
    TINY_SIDE = 64
};

#define PUT(...) bxi_text_printf(html, __VA_ARGS__)

static void put_base64(const uint8_t *bytes, size_t count, bxi_text *html) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t i = 0; i < count; i += 3) {
        size_t taken = count - i < 3 ? count - i : 3;
        uint32_t bits = 0;
        for (size_t k = 0; k < 3; k++) bits = bits << 8 | (k < taken ? bytes[i + k] : 0U);
        char group[4] = {'=', '=', '=', '='};
        for (size_t k = 0; k <= taken; k++) group[k] = digits[bits >> (18 - 6 * k) & 63U];
        bxi_text_append(html, group, sizeof group);
    }
}

static void put_picture(bx_tensor *image, double longest, const char *name, bxi_text *html) {
    double height = (double)bx_dim(image, 0), width = (double)bx_dim(image, 1), side = fmax(height, width);
    if (side > longest)
        image = bx_resize_image(image, (int64_t)ceil(height * longest / side),
                                (int64_t)ceil(width * longest / side), NULL);
    bool is_tiny = side <= TINY_SIDE;
    bx_tensor *file =
        bx_encode_image(image, BX_OPTS(encode_image, .format = is_tiny ? BX_IMAGE_PNG : BX_IMAGE_JPEG,
                                       .quality = JPEG_QUALITY));
    const uint8_t *bytes = bxi_read_elements(file);
    if (!bytes) return;
    PUT("<img alt=\"%s\"%s src=\"data:image/%s;base64,", name, is_tiny ? " class=\"tiny\"" : "",
        is_tiny ? "png" : "jpeg");
    put_base64(bytes, (size_t)bx_numel(file), html);
    PUT("\">");
}

/* With all the bits that the model sees. */
static bx_tensor *deep_image(const bx_dataset *dataset, int64_t index) {
    bxi_pixels view, copy;
    bxi_field fields[BX_MAX_FIELDS];
    bx_tensor *image = NULL;
    if (!bxi_dataset_read_image(dataset, index, 0, &view, fields) &&
        !bxi_pixels_convert(&view, view.channels, view.is_deep, &copy))
        (void)bxi_pixels_to_tensor(&copy, 3, &image);
    return image;
}

/* The model's answers for the worst cases, in the pixels of their images as the set gives them. */
static bx_status predict_worst(const bxi_scorer *scorer, bx_tensor **answers) {
    bx_shape sizes[BXI_MOST_WORST_CASES];
    for (size_t i = 0; i < scorer->scores.worst_count; i++) {
        bx_scope scope = bx_scope_begin();
        bxi_field fields[BX_MAX_FIELDS];
        if (bxi_dataset_read(scorer->dataset, scorer->scores.worst[i].index, 0, fields) == BX_OK)
            sizes[i] = BX_SHAPE(fields[0].shape.dims[0], fields[0].shape.dims[1]);
        BXI_TRY(bxi_scope_finish(scope));
    }
    return bxi_scorer_predict_worst(scorer, sizes, answers);
}

/* A sample that cannot be shown, as in a build without the encoder, keeps its caption. `answer` may be NULL.
 */
static void put_sample(const bxi_run *run, int64_t index, bx_tensor *answer, bxi_text *html) {
    const bxi_task *task = &run->scorer.task;
    const bx_dataset *dataset = run->scorer.dataset;
    bx_scope attempt = bxi_attempt_begin();
    bx_tensor *fields[BX_MAX_FIELDS];
    bx_dataset_get(dataset, index, fields);
    bx_tensor *image = run->preprocess.depth > 8 ? deep_image(dataset, index) : fields[0];
    if (answer && !bxi_failed()) {
        const bx_draw_opts *named = BX_OPTS(draw, .config = task->config);
        bx_tensor *truth = task->row->truth(task, (bx_list){bx_dataset_field_count(dataset), fields});
        put_picture(task->row->draw(image, truth, named), PICTURE_SIDE, "the labels", html);
        put_picture(task->row->draw(image, answer, named), PICTURE_SIDE, "the answer", html);
    } else {
        /* Drawing nothing brings a deep image into the range that shows. */
        if (bx_dtype_of(image) != BX_U8) image = bx_draw_boxes(image, bx_zeros(BX_SHAPE(0, 6), NULL), NULL);
        put_picture(image, THUMBNAIL_SIDE, "", html);
    }
    bxi_attempt_end(attempt, NULL, 0);
}

/* Drawing runs the model again, so it must have the weights that were scored. */
void bxi_report_render_worst(const bxi_run *run, bxi_text *html) {
    const bxi_scores *scores = &run->scorer.scores;
    const bxi_task_row *row = run->task.row;
    bool draws = row->draw && run->opts.config && scores->worst_count;
    bx_tensor *answers[BXI_MOST_WORST_CASES] = {0};
    if (draws && predict_worst(&run->scorer, answers)) return;
    bxi_report_begin_page("Worst mistakes", html);
    PUT("<h1>Worst mistakes</h1>\n<p>Of epoch %zu. This page shows your data and names its files.</p>\n",
        run->scored_epoch);
    PUT("<section><p>%s%s</p>\n<div class=\"mistakes%s\">\n",
        scores->worst_count ? row->worst_note : "There are none.",
        draws ? " The labels are on the left, and the model's answer on the right." : "",
        draws ? " pairs" : "");
    for (const bxi_worst_case *worst = scores->worst; worst < scores->worst + scores->worst_count; worst++) {
        PUT("<figure>");
        if (run->opts.config) put_sample(run, worst->index, answers[worst - scores->worst], html);
        PUT("<figcaption>");
        row->caption(&run->scorer.task, scores, worst, html);
        PUT("<small>");
        const char *file = bx_dataset_file(scores->dataset, worst->index);
        if (file)
            bxi_append_name(html, file, BXI_MARKUP_HTML);
        else
            PUT("sample %" PRId64, worst->index);
        PUT("</small></figcaption></figure>\n");
    }
    PUT("</div></section>\n");
    bxi_report_end_page(html);
}
