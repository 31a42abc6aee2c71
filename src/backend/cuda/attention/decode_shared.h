/* The parameters of decode.cu. Its points are queries, and its arrays are numbered as in core/decode.h. */
#ifndef BORAX_CUDA_ATTENTION_DECODE_SHARED_H
#define BORAX_CUDA_ATTENTION_DECODE_SHARED_H

enum {
    BXI_DECODING_QUERY,
    BXI_DECODING_KEY,
    BXI_DECODING_VALUE,
    BXI_DECODING_COUNTS,
    BXI_DECODING_RESULT,
};

typedef struct bxi_cuda_decode_arguments {
    bxi_cuda_points queries; /* the step of keys and values is from one key to the next */
    bxi_cuda_axis parts;     /* among which a query's keys are shared */
    void *partials;          /* [queries][parts][values + 2]: the sums, then their peak and total */
    double scale;
} bxi_cuda_decode_arguments;

#endif
