/* Each rule over twelve steps, against PyTorch 2.10 or, for the last three, the paper's formula in Python. */
#include "support/tensors.h"

#include <math.h>

typedef struct rule_case {
    const char *name;
    bx_rule rule;
    double expected[3];
    bx_optimizer_opts opts;
} rule_case;

// clang-format off
static const rule_case cases[] = {
    {"sgd", BX_RULE_SGD, {0.987265597524467, -1.92993253499936, 0.502174687656116}},
    {"sgd_momentum", BX_RULE_SGD, {-0.608810914456612, -0.120380274778995, 0.135920938704569},
     {.lr = 0.05, .momentum = 0.9, .weight_decay = {true, 0.1}}},
    {"sgd_nesterov", BX_RULE_SGD, {-0.368649180387785, -0.0126972033509335, 0.275520024268257},
     {.lr = 0.05, .momentum = 0.9, .nesterov = true}},
    {"rmsprop", BX_RULE_RMSPROP, {0.665265673609121, -1.45883329528944, 0.567810481189267}},
    {"rmsprop_centered", BX_RULE_RMSPROP, {0.382572566220964, -1.02312024956514, 0.584337153508954},
     {.lr = 0.01, .momentum = 0.5, .centered = true}},
    {"rprop", BX_RULE_RPROP, {0.9423456, -1.6041949775872, 0.50272}},
    {"adam", BX_RULE_ADAM, {0.991272377873552, -1.9881596696624, 0.499639509288498}},
    {"adam_decay", BX_RULE_ADAM, {0.602971380169483, -1.42646626057097, 0.450887397513184},
     {.lr = 0.05, .epsilon = {true, 0.1}, .weight_decay = {true, 0.1}}},
    {"adamw", BX_RULE_ADAMW, {0.590183729994813, -1.40686173561166, 0.476533333247278},
     {.lr = 0.05}},
    {"amsgrad", BX_RULE_AMSGRAD, {0.664196313832143, -1.47613822467818, 0.488671529713183},
     {.lr = 0.05, .beta2 = {true, 0.5}}},
    {"adamax", BX_RULE_ADAMAX, {0.987438653359315, -1.98106419140244, 0.499864926263737}},
    {"nadam", BX_RULE_NADAM, {0.987695377678104, -1.98013632961087, 0.502484416312126}},
    {"radam", BX_RULE_RADAM, {0.59144724185764, -0.870516754691635, 0.390895184038838},
     {.lr = 0.05}},
    {"adagrad", BX_RULE_ADAGRAD, {0.962292722717454, -1.94342552378133, 0.506660477025887}},
    {"adadelta", BX_RULE_ADADELTA, {0.978229099687902, -1.95898693090799, 0.507123209247782}},
    {"oadam", BX_RULE_OADAM, {0.678572066129515, -1.37619230375459, 0.579956034604172},
     {.lr = 0.05}},
    {"adabelief", BX_RULE_ADABELIEF, {0.530479711348748, -1.19848960735714, 0.473924170511643},
     {.lr = 0.05}},
    {"lion", BX_RULE_LION, {0.651440191674709, -1.29947368297251, 0.472289121511053},
     {.lr = 0.05, .weight_decay = {true, 0.1}}},
};
// clang-format on

enum {
    STEPS = 12
};

typedef struct descent {
    bx_tensor *x, *curvature;
    bx_optimizer *optimizer;
} descent;

static descent start_descent(const rule_case *row, bx_dtype dtype, bx_device device) {
    bx_optimizer_opts opts = row->opts;
    opts.size = sizeof opts;
    descent self = {bx_variable(host_upload(HOST_VALUES(1, -2, 0.5), dtype, device)),
                    host_upload(HOST_VALUES(1, 3, -0.5), dtype, device)};
    self.optimizer = bx_optimizer_new(row->rule, BX_LIST(self.x), opts.lr > 0 ? &opts : NULL);
    return self;
}

static void take_step(bx_list noise, bx_tensor **outputs, void *context) {
    const descent *self = context;
    outputs[0] = bx_add(bx_mul(self->x, self->curvature), noise.items[0]);
    bx_optimizer_step(self->optimizer, bx_grads_new(BX_LIST(self->x), BX_LIST(outputs[0])));
}

static void descend(descent *self, int first, int end, bool compile) {
    bx_compiled *compiled = compile ? bx_compile(take_step, self, 1, NULL) : NULL;
    for (int step = first; step < end; step++) {
        bx_tensor *noise =
                      host_upload(HOST_VALUES(2 * sin(step)), bx_dtype_of(self->x), bx_device_of(self->x)),
                  *gradient;
        if (compile)
            bx_call(compiled, BX_LIST(noise), &gradient);
        else
            take_step(BX_LIST(noise), &gradient, self);
    }
    bx_compiled_free(compiled);
}

static void finish(descent *self, const rule_case *row, const char *how) {
    host_array expected = {BX_SHAPE(3), 3, (double *)row->expected};
    check_matches(__FILE__, __LINE__, how, self->x, expected, tolerance_of(bx_dtype_of(self->x)));
    bx_optimizer_free(self->optimizer);
    bx_free(self->x);
}

static void check_rule(bx_device device, const void *data) {
    descent self = start_descent(data, BX_F32, device);
    descend(&self, 0, STEPS, false);
    finish(&self, data, "f32");

    self = start_descent(data, BX_F64, device);
    descend(&self, 0, STEPS, true);
    finish(&self, data, "compiled");

    descent first = start_descent(data, BX_F64, BX_CPU);
    self = start_descent(data, BX_F64, device);
    descend(&first, 0, STEPS / 2, false);
    const char *path = test_temporary_path("checkpoint");
    assert_ok(bx_training_save(
        path, BX_OPTS(training, .optimizer = first.optimizer, .variables = BX_LIST(first.x))));
    assert_ok(
        bx_training_load(path, BX_OPTS(training, .optimizer = self.optimizer, .variables = BX_LIST(self.x))));
    descend(&first, STEPS / 2, STEPS, false);
    descend(&self, STEPS / 2, STEPS, false);
    finish(&first, data, "f64");
    finish(&self, data, "resumed");
}

__attribute__((constructor)) static void register_rules(void) {
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        test_register(__FILE__, cases[i].name, TEST_EACH_DEVICE, check_rule, &cases[i]);
}
