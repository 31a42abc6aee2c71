/* The one way from a classifier's outputs to probabilities. */
#include "base/scope.h"
#include "core/shape.h"
#include "core/tensor.h"
#include "hub/config.h"
#include "predict/ports.h"

#include <borax/activation.h>
#include <borax/elementwise.h>
#include <borax/models.h>
#include <borax/predict.h>
#include <borax/shape.h>

#include <float.h>
#include <math.h>
#include <string.h>

/* A sigmoid that was quantised, or averaged in half precision, may pass 1 by this much. */
#define MOST_PROBABILITY 1.01

/* A probability that has rounded to zero still gives a finite loss. */
static bx_tensor *finite_log(bx_tensor *probability) {
    return bx_log(bx_maximum(probability, bx_scalar(FLT_MIN)));
}

static bx_tensor *undo_activation(bx_tensor *scores, bx_onnx_scores kind) {
    if (kind == BX_ONNX_RAW) return scores;
    if (bx_dtype_of(scores) != BX_F64) scores = bx_cast(scores, BX_F32);
    if (kind == BX_ONNX_SOFTMAX && bx_dim(scores, 1) > 1) return finite_log(scores);
    bx_tensor *logits = bx_sub(finite_log(scores), finite_log(bx_sub(bx_scalar(1), scores)));
    return bx_where(bx_greater(scores, bx_scalar(MOST_PROBABILITY)), bx_scalar(NAN), logits);
}

bx_tensor *bx_class_logits(bx_module *model, bx_tensor *inputs) {
    bx_scope scope = bx_scope_begin();
    if (bx_module_check(model)) return bx_scope_return(scope, NULL);
    bx_tensor *scores = bxi_run_for_rows(model, inputs);
    if (!bxi_failed() && !bx_dtype_is_float(bx_dtype_of(scores)))
        bxi_raise(
            BX_ERROR_DTYPE,
            "the model gives %s, where a classifier gives floats: export it with its scores as an output",
            bx_dtype_name(bx_dtype_of(scores)));
    return bx_scope_return(
        scope, undo_activation(scores, bx_onnx_output_scores(model, bxi_find_scores_port(model))));
}

bx_tensor *bx_class_log_probabilities(const bx_module *model, const bx_config *config, bx_tensor *logits) {
    bx_scope scope = bxi_enter("class_log_probabilities", BX_LIST(logits));
    if (bxi_failed() || bx_module_check(model)) return bx_scope_return(scope, NULL);
    const char *problem = bx_config_text(config ? config : bx_model_config(model), BXI_PROBLEM_KEY);
    bool stand_alone = bx_dim(logits, -1) == 1 || (problem && strcmp(problem, BXI_MULTI_LABEL) == 0) ||
                       bx_onnx_output_scores(model, bxi_find_scores_port(model)) == BX_ONNX_SIGMOID;
    return bx_scope_return(scope, stand_alone ? bx_logsigmoid(logits) : bx_log_softmax(logits, -1));
}
