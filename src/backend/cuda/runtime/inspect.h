/* What the backend shows to people and to NVIDIA's profilers. */
#ifndef BORAX_CUDA_RUNTIME_INSPECT_H
#define BORAX_CUDA_RUNTIME_INSPECT_H

/* An NVTX range, which costs nothing without a profiler. `name` may be NULL. */
void bxi_cuda_range_begin(const char *name);
void bxi_cuda_range_end(void);

/* Writes a kernel's source to the folder that BORAX_KERNEL_DUMP names, if any. A failure goes to the log. */
void bxi_cuda_dump_source(const char *source, const char *entry);

#endif
