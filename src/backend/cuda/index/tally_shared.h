/* The parameters of tally.cu. */
#ifndef BORAX_CUDA_INDEX_TALLY_SHARED_H
#define BORAX_CUDA_INDEX_TALLY_SHARED_H

/* The points' arrays. A cell of the table has the offset of its element of the result. */
enum {
    BXI_TALLY_BASE,
    BXI_TALLY_INDICES,
    BXI_TALLY_UPDATES,
    BXI_TALLY_RESULT,
};

enum {
    BXI_TALLY_MOST_ROUNDS = 16,
    BXI_TALLY_MOST_SURVEYS = 1024,
};

/* What the blocks of a grid tell each other. */
typedef struct bxi_cuda_tally_board {
    unsigned arrivals;                          /* at barriers */
    unsigned findings[BXI_TALLY_MOST_ROUNDS];   /* of each round */
    unsigned exponents[BXI_TALLY_MOST_SURVEYS]; /* the highest that each block of the survey met */
} bxi_cuda_tally_board;

typedef struct bxi_cuda_tally_arguments {
    bxi_cuda_points updates, cells; /* or, where a block takes each line, the lines in `updates` */
    bxi_cuda_bounds bounds;
    long long length; /* of a line of indices */
    int digit_bits;   /* so few that a line's digits cannot overflow a cell */
    int copies;       /* of the table, among which blocks spread their updates */
    int surveys;
    void *table; /* [planes][copies][cells] */
    bxi_cuda_tally_board *board;
} bxi_cuda_tally_arguments;

#endif
