/* A small model, and what goes with it, for the tests of faults to work on. */
#ifndef BORAX_TESTS_FAULTS_RIG_H
#define BORAX_TESTS_FAULTS_RIG_H

#include "support/tensors.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define IS_SANITIZED true
#elif defined(__has_feature)
#define IS_SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define IS_SANITIZED false
#endif

/* Whatever is not NULL belongs to the rig, but for tensors, which belong to a scope. */
typedef struct rig {
    bx_device device;
    const char *path;
    bx_module *model;
    bx_optimizer *optimizer;
    bx_compiled *compiled;
    bx_dataset *dataset;
    bx_loader *loader;
    bx_plateau *plateau;
    bx_dict *dict;
    bx_tensor *variable;
    bx_tensor *images, *labels;
    bx_tensor *results[2];
} rig;

void rig_clear(rig *self);

/* A convolution, batch norm, dropout and a classifier, with no values yet. */
bx_module *small_classifier(void);

/* Gives it that model, initialised on its device, and a batch. */
void rig_for_inference(rig *self);

/* Likewise, in BX_MODE_TRAIN and with Adam. */
void rig_for_training(rig *self);

/* A bx_function on a rig: from images and labels, it takes a step and gives the loss. */
void training_step(bx_list inputs, bx_tensor **outputs, void *context);

/* BORAX_TEST_THOROUGH asks for the long form of a test. */
bool is_thorough(void);

#endif
