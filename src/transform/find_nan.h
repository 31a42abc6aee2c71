#ifndef BORAX_TRANSFORM_FIND_NAN_H
#define BORAX_TRANSFORM_FIND_NAN_H

/* The name of the op whose gradient this thread is computing, or NULL. */
extern _Thread_local const char *bxi_differentiated_op;

#endif
