/* The link of a build without CUDA, in which no tensor can be on a GPU. */
#include "dist/gpu.h"

bx_status bxi_gpu_link_choose(bx_dist *group, bx_device device, bool *is_direct) {
    (void)group;
    *is_direct = false;
    return bx_device_check(device);
}

bx_status bxi_gpu_link_post(bxi_gpu_link *self, const bxi_message *message) {
    (void)self, (void)message;
    return bx_device_check(BX_CUDA(0));
}

bx_status bxi_gpu_link_wait(bxi_gpu_link *self) {
    (void)self;
    return bx_device_check(BX_CUDA(0));
}

bx_status bxi_gpu_link_drain(bxi_gpu_link *self) {
    (void)self;
    return BX_OK;
}

void bxi_gpu_link_free(bxi_gpu_link *self) {
    (void)self;
}
