/* The page of a run's worst mistakes. It holds the user's samples, so it stands apart from the report. */
#include "core/host.h"
#include "data/markup.h"
#include "train/run.h"

#include <inttypes.h>
#include <math.h>

enum {
    THUMBNAIL_SIDE = 192,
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

/* A sample that cannot be shown, as in a build without the encoder, keeps its caption. */
static void put_thumbnail(const bx_dataset *dataset, int64_t index, bxi_text *html) {
    bx_scope attempt = bxi_attempt_begin();
    bx_tensor *fields[2];
    bx_dataset_get(dataset, index, fields);
    bx_tensor *image = fields[0];
    double height = (double)bx_dim(image, 0), width = (double)bx_dim(image, 1), side = fmax(height, width);
    if (side > THUMBNAIL_SIDE)
        image = bx_resize_image(image, (int64_t)ceil(height * THUMBNAIL_SIDE / side),
                                (int64_t)ceil(width * THUMBNAIL_SIDE / side), NULL);
    bool is_tiny = side <= TINY_SIDE;
    bx_tensor *file =
        bx_encode_image(image, BX_OPTS(encode_image, is_tiny ? BX_IMAGE_PNG : BX_IMAGE_JPEG, 80));
    const uint8_t *bytes = bxi_read_elements(file);
    if (bytes) {
        PUT("<img alt=\"\"%s src=\"data:image/%s;base64,", is_tiny ? " class=\"tiny\"" : "",
            is_tiny ? "png" : "jpeg");
        put_base64(bytes, (size_t)bx_numel(file), html);
        PUT("\">");
    }
    bxi_attempt_end(attempt, NULL, 0);
}

void bxi_report_render_mistakes(const bxi_run *run, bxi_text *html) {
    const bxi_scorer *scorer = &run->scorer;
    bxi_report_begin_page("Worst mistakes", html);
    PUT("<h1>Worst mistakes</h1>\n<p>Of epoch %zu. This page shows your data and names its files.</p>\n",
        run->scored_epoch);
    PUT("<section><p>%s</p>\n<div class=\"mistakes\">\n",
        scorer->mistake_count
            ? "The samples whose true class the model found least likely. Wrong labels often turn up here."
            : "There are none.");
    for (size_t i = 0; i < scorer->mistake_count; i++) {
        const bxi_mistake *mistake = &scorer->mistakes[i];
        PUT("<figure>");
        if (run->opts.config) put_thumbnail(scorer->dataset, mistake->index, html);
        PUT("<figcaption><b>");
        bxi_report_put_class(run, scorer->verdicts[mistake->index].label, html);
        PUT("</b> taken for <b>");
        bxi_report_put_class(run, scorer->verdicts[mistake->index].predicted, html);
        PUT("</b> (%.0f%%)<small>", 100 * mistake->confidence);
        const char *file = bx_dataset_file(scorer->dataset, mistake->index);
        if (file)
            bxi_append_name(html, file, BXI_MARKUP_HTML);
        else
            PUT("sample %" PRId64, mistake->index);
        PUT("</small></figcaption></figure>\n");
    }
    PUT("</div></section>\n");
    bxi_report_end_page(html);
}
