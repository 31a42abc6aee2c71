/* Checkpoints as dictionaries, to which the trainer adds entries of its own. */
#ifndef BORAX_TRAIN_CHECKPOINT_H
#define BORAX_TRAIN_CHECKPOINT_H

#include <borax/train.h>

/* Both give a dictionary for the caller to free, or NULL. Reading checks the version. */
bx_dict *bxi_checkpoint_take(const bx_training_opts *parts);
bx_dict *bxi_checkpoint_read(const char *path);

/* On failure nothing has changed. The caller checks that the loader is the one whose position was saved. */
bx_status bxi_checkpoint_restore(const bx_dict *saved, const bx_training_opts *parts);

#define BXI_POSITION_KEY "loader.position"
#define BXI_VARIABLE_PREFIX "variable."

/* An entry that must have this dtype and shape, in which -1 is any size. NULL on failure. */
bx_tensor *bxi_checkpoint_entry(const bx_dict *saved, const char *name, bx_dtype dtype, bx_shape shape);

#endif
