/* Modules that pass from one thread to another. */
#include "nn/modules.h"

#include <pthread.h>

static void *build(void *result) {
    *(bx_module **)result = bx_nn_chain(BX_MODULES(bx_nn_dense(2, 2, NULL), bx_nn_dense(2, 1, NULL)));
    return NULL;
}

TEST(a_listing_follows_an_edit_on_another_thread) {
    bx_module *head = bx_nn_dense(2, 5, NULL), *model;
    pthread_t thread;
    require(!pthread_create(&thread, NULL, build, &model) && !pthread_join(thread, NULL));
    bx_module_add(scoped(model), "spare", bx_nn_chain(BX_NO_MODULES));
    assert_int_equal(bx_module_parameter_count(model), 9);
    bx_module_add(bx_module_child(model, "spare"), NULL, head);
    assert_int_equal(bx_module_parameter_count(model), 24);
}
