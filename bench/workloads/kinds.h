/* The kinds of workload, and what their set-ups share. Each mirrors the one of its name in bench/peers/. */
#ifndef BORAX_BENCH_KINDS_H
#define BORAX_BENCH_KINDS_H

#include "../bench.h"

extern const workload_kind zoo_inference, zoo_training, onnx_inference;
extern const workload_kind gpt2_training, bert_training, lstm_training;
extern const workload_kind unet_training, diffusion_training, autoencoder_training, volume_training;
extern const workload_kind graph_training, mlp_training, housing_step;
extern const workload_kind upsample_forward, upsample_gradient, strided_conv, mapslices_gradient,
    warp_gradient;
extern const workload_kind attention_forward, attention_gradient, stable_argsort, top_fifty, running_sum;

/* Moves past the word, if the text starts with it. */
bool skip_word(const char **text, const char *word);

/* `full`, or `small` under --small. */
int64_t sized(const subject *self, int64_t full, int64_t small);

/* Unit normals in the workload's dtype. The reference gets the very same numbers, as f32. */
bx_tensor *random_floats(subject *self, bx_shape shape, bx_layout layout);

/* These append to the subject's inputs. */
void add_input(subject *self, bx_tensor *x);
void add_floats(subject *self, bx_shape shape, bx_layout layout);
void add_integers(subject *self, bx_shape shape, int64_t count);

/* A module that only holds these layers, for a loss that calls them one by one. */
bx_module *layer_list(bx_modules layers);

/* Makes `model` the subject's, with starting values on its device. */
void adopt_model(subject *self, bx_module *model);

/* Fresh models start some scales and heads at zero, which would hide errors in the layers before them. */
void replace_zero_parameters(subject *self);

/* The subject's layer at a position, on `x`. */
bx_tensor *apply_layer(const subject *self, size_t position, bx_tensor *x);

/* The cross-entropy of the whole model on input 0, with input 1 as the labels. */
bx_tensor *classification_loss(const subject *self, bx_list inputs);

#endif
