#include "base/releases.h"

#include "base/error.h"
#include "base/memory.h"

struct bxi_releases {
    bxi_object object;
    bxi_releases *older;
    void (*release)(void *context);
    void *context;
};

static void destroy(void *object) {
    bxi_releases *self = object;
    self->release(self->context);
    bxi_release(self->older);
    free(self);
}

bx_status bxi_releases_add(bxi_releases **list, void (*release)(void *context), void *context) {
    if (!release) return bxi_fail(BX_ERROR_ARGUMENT, "on_free: the release function is NULL");
    bxi_releases *newest = list ? bxi_malloc(sizeof *newest) : NULL;
    if (!newest) {
        release(context);
        return list ? BX_ERROR_MEMORY : bxi_fail(BX_ERROR_ARGUMENT, "on_free: the object is NULL or failed");
    }
    *newest = (bxi_releases){.older = *list, .release = release, .context = context};
    bxi_object_init(&newest->object, destroy);
    *list = newest;
    return BX_OK;
}
