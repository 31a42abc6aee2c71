/* Training steps of dense layers: on a graph's nodes, on flat images, and a linear regression by hand. */
#include "kinds.h"

static void set_up_graph(subject *self) {
    int64_t nodes = sized(self, 169343, 211), edges = sized(self, 1166243, 1453), features = 128,
            classes = 40;
    adopt_model(self, layer_list(BX_MODULES(bx_nn_dense(features, features, NULL),
                                            bx_nn_dense(features, features, NULL),
                                            bx_nn_dense(features, classes, NULL))));
    add_floats(self, BX_SHAPE(nodes, features), BX_LAYOUT_ROW_MAJOR);
    add_integers(self, BX_SHAPE(nodes), classes);
    add_integers(self, BX_SHAPE(edges), nodes);
    add_integers(self, BX_SHAPE(edges), nodes);
}

static bx_tensor *graph_loss(const subject *self, bx_list inputs) {
    bx_tensor *h = inputs.items[0], *labels = inputs.items[1];
    bx_tensor *sources = inputs.items[2], *targets = inputs.items[3];
    for (size_t i = 0; i < 2; i++) {
        h = apply_layer(self, i, h);
        h = bx_index_add(h, targets, bx_take(h, sources, 0), 0);
        h = bx_relu(bx_mul_scalar(h, 0.1));
    }
    return bx_cross_entropy(apply_layer(self, 2, h), labels, NULL);
}

static void set_up_mlp(subject *self) {
    int64_t batch = sized(self, 128, 32);
    adopt_model(self, bx_nn_chain(BX_MODULES(bx_nn_dense(784, 256, NULL), bx_nn_activation(bx_relu),
                                             bx_nn_dense(256, 128, NULL), bx_nn_activation(bx_relu),
                                             bx_nn_dense(128, 10, NULL))));
    add_floats(self, BX_SHAPE(batch, 784), BX_LAYOUT_ROW_MAJOR);
    add_integers(self, BX_SHAPE(batch), 10);
}

static void set_up_housing(subject *self) {
    add_floats(self, BX_SHAPE(506, 13), BX_LAYOUT_ROW_MAJOR);
    add_floats(self, BX_SHAPE(506, 1), BX_LAYOUT_ROW_MAJOR);
    bx_tensor *w = bx_mul_scalar(random_floats(self, BX_SHAPE(13, 1), BX_LAYOUT_ROW_MAJOR), 0.1);
    self->model = bx_module_new("Line", NULL);
    bx_module_register(self->model, "w", w, BX_ROLE_PARAMETER);
    bx_module_register(self->model, "b", bx_zeros(BX_SHAPE(1), BX_LIKE(w)), BX_ROLE_PARAMETER);
}

static void run_housing(bx_list inputs, bx_tensor **outputs, void *context) {
    bx_list parameters = bx_module_parameters(((subject *)context)->model);
    bx_tensor *w = parameters.items[0], *b = parameters.items[1];
    bx_tape *tape = bx_record(parameters);
    outputs[0] = bx_mean(bx_square(bx_sub(inputs.items[1], bx_add(bx_matmul(inputs.items[0], w), b))), NULL);
    bx_grads *grads = bx_backward(tape, outputs[0]);
    bx_assign(w, bx_sub(w, bx_mul_scalar(bx_grad(grads, w), 0.1)));
    bx_assign(b, bx_sub(b, bx_mul_scalar(bx_grad(grads, b), 0.1)));
}

const workload_kind graph_training = {set_up_graph, .loss = graph_loss, .rule = &adamw};
const workload_kind mlp_training = {set_up_mlp, .loss = classification_loss, .rule = &adamw};
const workload_kind housing_step = {set_up_housing, .run = run_housing, .changes_state = true};
