/* The parameters of loop.cu. */
#ifndef BORAX_CUDA_LOOP_LOOP_SHARED_H
#define BORAX_CUDA_LOOP_LOOP_SHARED_H

/* A loop's axes, arrays and scalars follow this; see loop.cu. */
typedef struct bxi_cuda_loop_header {
    long long rows, row_length; /* counting packs along the fastest axis */
    long long splits;           /* the blocks that share a row */
    bxi_cuda_axis minor_blocks; /* along the faster of the two: rows or splits */
    long long *totals;          /* [reductions][rows], then partial results: [reductions][rows][splits] */
    long long *partials;
    int stores_rows;
    int stage_length;                     /* the elements of a staged array that a block has room for */
    long long row_elements, fastest_size; /* counting elements */
} bxi_cuda_loop_header;

/* Several loops with one kernel share a launch: the block after each one's last, then each one's arguments.
 */
enum {
    BXI_CUDA_MOST_MEMBERS = 32,
    BXI_CUDA_MEMBER_BYTES = 4096 - 4 * BXI_CUDA_MOST_MEMBERS, /* what a kernel's parameters have room for */
};

#endif
