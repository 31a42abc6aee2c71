/* The models, optimisers and data that wrote tests/data/format1. Changing them would change what it means. */
#ifndef BORAX_TESTS_COMPAT_SUBJECTS_H
#define BORAX_TESTS_COMPAT_SUBJECTS_H

#include <borax/borax.h>

/* A loop of one's own, with every part that a checkpoint can hold. */
typedef struct own_loop {
    bx_module *model;
    bx_optimizer *optimizer;
    bx_loader *loader;
    bx_plateau *plateau;
    bx_tensor *plateau_state;
} own_loop;

#define PARTS_OF(loop)                                                                                       \
    BX_OPTS(training, (loop).model, (loop).optimizer, (loop).loader, {1, &(loop).plateau_state})

own_loop own_loop_new(uint64_t seed, bx_device device);
void own_loop_free(own_loop loop);

/* Gives the batch's loss. */
double own_loop_step(own_loop loop);

/* One step of a rule on the sum of w^4. */
void descend(bx_optimizer *optimizer, bx_tensor *w);

/* For 12 x 12 grey images of two classes. It has no values yet. */
bx_module *small_convnet(bx_device device);

/* Three epochs on a folder of such images, resuming if there is a checkpoint. */
bx_status train_small_convnet(bx_module *model, const char *images, const char *run,
                              bx_progress_callback progress);

#endif
