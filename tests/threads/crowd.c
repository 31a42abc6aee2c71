#include "threads/crowd.h"

#include <pthread.h>
#include <stdio.h>

typedef struct place {
    crowd_member *member;
    void *context;
    int index;
    pthread_barrier_t *start;
    char error[512];
} place;

static void *take_place(void *argument) {
    place *self = argument;
    pthread_barrier_wait(self->start);
    bx_scope scope = bx_scope_begin();
    self->member(self->index, self->context);
    if (bx_scope_end(scope) != BX_OK) (void)snprintf(self->error, sizeof self->error, "%s", bx_last_error());
    return NULL;
}

void run_crowd(crowd_member *member, void *context) {
    pthread_barrier_t start;
    pthread_t threads[CROWD];
    place places[CROWD];
    require(!pthread_barrier_init(&start, NULL, CROWD));
    for (int i = 0; i < CROWD; i++) {
        places[i] = (place){member, context, i, &start};
        require(!pthread_create(&threads[i], NULL, take_place, &places[i]));
    }
    for (int i = 0; i < CROWD; i++) require(!pthread_join(threads[i], NULL));
    pthread_barrier_destroy(&start);
    for (int i = 0; i < CROWD; i++)
        if (places[i].error[0]) test_fail("thread %d: %s", i, places[i].error);
}

static double largest(bx_tensor *x) {
    return bx_item(bx_max(bx_abs(x), NULL));
}

void raise_unless_near(bx_tensor *x, bx_tensor *expected, double share) {
    expected = bx_cast(expected, BX_F32);
    double error = largest(bx_sub(bx_cast(x, BX_F32), expected)), size = largest(expected);
    if (size > 0 && error <= share * size) return;
    char message[128];
    (void)snprintf(message, sizeof message, "a result is off by %g, in values up to %g", error, size);
    bx_raise(BX_ERROR_ARGUMENT, message);
}
