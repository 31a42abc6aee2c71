#include "base/object.h"

void bxi_release(void *counted) {
    bxi_object *object = counted;
    if (!object || !object->destroy) return;
    /* The only holder needs no locked instruction: nobody else can be retaining it. */
    if (atomic_load_explicit(&object->references, memory_order_acquire) == 1 ||
        atomic_fetch_sub_explicit(&object->references, 1, memory_order_acq_rel) == 1)
        object->destroy(object);
}
