/* LeNet-5: LeCun et al., "Gradient-Based Learning Applied to Document Recognition", with relu and max
 * pooling. */
#include "models/blocks.h"

enum {
    WINDOW = 5,
    FIRST_WIDTH = 6,
    SECOND_WIDTH = 16,
    FIRST_HIDDEN = 120,
    SECOND_HIDDEN = 84
};

static const bxi_variant rows[] = {
    {"lenet", NULL, 28, 1, BX_FILTER_BILINEAR, BXI_STATISTICS_HALF, .channels = 1, .classes = 10},
};

/* The paper pads its digits from 28 to 32. Here the first convolution does. */
static int64_t final_size(int64_t size) {
    return (size / 2 - (WINDOW - 1)) / 2;
}

/* Pooling commutes with relu, and going first leaves relu a quarter of the work. */
static void add_stage(bxi_net *net, int number, bx_module *convolution, int64_t channels) {
    bxi_net_add(net, convolution, "conv%d", number);
    bxi_net_add(net, bx_nn_max_pool(BX_SHAPE(2, 2), NULL), "pool%d", number);
    bxi_net_add(net, bx_nn_activation(bx_relu), "act%d", number);
    bxi_net_end_stage(net, channels);
}

static void build(bxi_net *net, const void *row) {
    (void)row;
    if (final_size(net->height) < 1 || final_size(net->width) < 1) {
        bx_module_fail(net->root, BX_ERROR_SHAPE, "lenet needs images of at least 12 x 12");
        return;
    }
    add_stage(net, 1, BXI_CONV(net->channels, FIRST_WIDTH, WINDOW, .bias = true), FIRST_WIDTH);
    add_stage(net, 2, bx_nn_conv(FIRST_WIDTH, SECOND_WIDTH, BX_SHAPE(WINDOW, WINDOW), NULL, NULL),
              SECOND_WIDTH);

    bxi_net_begin_head(net);
    const bx_nn_layer_opts *with_relu = BX_OPTS(nn_layer, .activation = bx_relu);
    int64_t features = SECOND_WIDTH * final_size(net->height) * final_size(net->width);
    bxi_net_add(net, bx_nn_flatten(), "flatten");
    bxi_net_add(net, bx_nn_dense(features, FIRST_HIDDEN, with_relu), "fc1");
    bxi_net_add(net, bx_nn_dense(FIRST_HIDDEN, SECOND_HIDDEN, with_relu), "fc2");
    if (net->dropout.value != 0) bxi_net_add(net, bx_nn_dropout(net->dropout.value, NULL), "head_drop");
    bxi_net_add_classifier(net, bx_nn_dense(SECOND_HIDDEN, net->classes, NULL), "fc3");
}

const bxi_family bxi_lenet_family = BXI_FAMILY("LeNet", build, rows);
