/*
 * Embeds a product's epilogue in a kernel. The kernel gains the function
 *
 *     template <class Offset, class Sum, int N>
 *     void finish_sums(Sum (&sums)[N], const bxi_cuda_epilogue_arguments &args,
 *                      const Offset (&at)[BXI_CUDA_EPILOGUE_RANK]);
 *
 * which replaces N sums by the values at the epilogue's cut. They are neighbours along one axis of the
 * result, from the element at `at` on. They must all lie inside it if EPILOGUE_READS_INPUTS.
 */
#ifndef BORAX_CUDA_JIT_EPILOGUE_H
#define BORAX_CUDA_JIT_EPILOGUE_H

#include "backend/cuda/jit/launcher.h"
#include "core/fusion.h"

/* All that its source depends on. Zeroed, it adds nothing to a kernel. */
typedef struct bxi_embedded_epilogue {
    uint32_t zero_scalars;
    uint8_t is_present, pack_axis;
    struct {
        uint8_t axes;   /* a bit for each along which the input varies */
        uint8_t access; /* bxi_cuda_access */
    } inputs[BXI_CUDA_EPILOGUE_INPUTS];
    bxi_program program; /* empty if the sums stay as they are */
} bxi_embedded_epilogue;

/* The last cut up to which a kernel can embed the epilogue, which may be absent. */
int bxi_cuda_embeddable_cut(const bxi_stage *epilogue);

/* Each call will take `width` sums along `pack_axis`. True if the inputs' offsets need 64 bits. */
bool bxi_cuda_embed_epilogue(bxi_embedded_epilogue *embedded, bxi_cuda_epilogue_arguments *arguments,
                             const bxi_stage *epilogue, int cut, int pack_axis, int width);

void bxi_cuda_write_epilogue(bxi_text *source, const bxi_embedded_epilogue *embedded);

#endif
