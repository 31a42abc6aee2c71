// A matmul or a convolution as tiles of one matrix, whose rows are pixels and whose columns are channels.
//
// A block stays on its multiprocessor and goes from tile to tile. Its warps have jobs of their own, and hand
// their work on through rings in shared memory:
//
//   loaders      have the copy engine bring each step's factors              product_loaders.cu
//   preparers    or else compute the left factor by a prologue              product_preparers.cu
//   multipliers  add up the steps on the tensor cores, and stage the sums    product_multipliers.cu
//   finishers    run the epilogue on staged sums, and store its outputs      product_finishers.cu
//
// So the tensor cores start on the next tile while this one is finished. The constants in capitals are those
// of kernel.h.

constexpr int PANEL_BYTES = PANEL * PANEL_ROW_BYTES, STEP_TERMS = PANEL_ROW_BYTES / sizeof(Factor);

// A tile that POOLS by two has two lines of pixels, from neighbouring rows of the image.
constexpr int LINES = 1 + POOLS, LINE_ROWS = TILE_ROWS / LINES, LINE_BYTES = LEFT_BYTES / LINES;

// Each block of a cluster gets a share of every line, and finishes the rows of the result that those make.
constexpr int LINE_SHARE = LINE_ROWS / SPLIT, SHARE = LINES * LINE_SHARE, OWN_ROWS = LINE_SHARE / LINES;

// Sums are staged rounded, with their bias, unless they are still to be added to other blocks'.
using Staged = Choose<SPLIT == 1, Link, Total>;
constexpr bool STAGES_HALVES = is_half<Staged>;

struct Shared {
    Ring<STAGES, RIGHT_BYTES> factors;
    u32 lefts;
    Ring<STAGING_BUFFERS, STAGING_BYTES> staging;
    u32 fetched, prologue_inputs;

    explicit Shared(u32 start) {
        factors.buffers = (start + PANEL_ALIGNMENT - 1) & -PANEL_ALIGNMENT;
        lefts = factors.buffers + factors.BYTES;
        staging.buffers = lefts + LEFT_BUFFERS * LEFT_BYTES;
        fetched = staging.buffers + staging.BYTES;
        prologue_inputs = fetched + FETCHED_BYTES;
        factors.barriers = prologue_inputs + PROLOGUE_INPUT_BYTES;
        staging.barriers = factors.barriers + factors.BARRIER_BYTES;
    }

    // The steps for the taps of one strip share a buffer.
    u32 left(u32 fill) const {
        return lefts + fill / STRIP_TAPS % LEFT_BUFFERS * LEFT_BYTES;
    }
};

inline u32 rank_in_cluster() {
    return blockIdx.x % SPLIT;
}

// One of this block's tiles, in the order in which all its warps visit them.
struct Tile {
    const Arguments &args;
    u32 number;
    int row, column, layer, first_step, steps;
    int part; // which of the tiles of its columns it is

    explicit Tile(const Arguments &arguments) : args(arguments), number(blockIdx.x / SPLIT) {
        locate();
    }

    bool exists() const {
        return number < (u32)args.tiles;
    }

    void advance() {
        number += gridDim.x / SPLIT;
        locate();
    }

    void locate() {
        u32 rest = number, minor = peel(rest, args.minor_tiles), major = peel(rest, args.major_tiles);
        int down = args.goes_down ? minor : major;
        layer = rest;
        part = layer * args.tiles_down + down;
        row = down * LINE_ROWS;
        column = (args.goes_down ? major : minor) * WIDTH;
        first_step = (IS_SLICED ? layer : rank_in_cluster()) * args.slice_steps;
        steps = IS_SLICED || SPLIT > 1 ? clamp(args.steps - first_step, 0, args.slice_steps) : args.steps;
    }
};
