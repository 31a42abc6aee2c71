// One thread loads the left factors and another the right, so that weights need not wait for activations.

inline void prefetch_map(const bxi_cuda_tensor_map &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

inline void start_matrix_copy(u32 to, const bxi_cuda_tensor_map &map, int column, int row, int layer,
                              u32 barrier) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
                 "l"(&map), "r"(column), "r"(row), "r"(layer), "r"(barrier)
                 : "memory");
}

// A pixel of the result, as its image and its place along each axis.
struct Pixel {
    u32 image;
    int at[BXI_TILE_SPATIAL];

    Pixel(const Arguments &args, u32 number) : image(number) {
        EACH(axis, SPATIAL) at[axis] = peel(image, args.pixels[axis]);
    }
};

// A step within its pair of factors. The taps of a strip come first, then the chunks, then the other taps.
struct Step {
    const bxi_tile_pair &pair;
    int chunk, taps[BXI_TILE_SPATIAL];

    Step(const bxi_tile_pair &owner, u32 number) : pair(owner) {
        constexpr bool CHUNKS_FIRST = RIGHT_FORM == BXI_FACTOR_PATCHES;
        if (CHUNKS_FIRST) chunk = peel(number, pair.chunks);
        EACH(axis, SPATIAL) {
            taps[axis] = peel(number, pair.taps[axis]);
            if (axis == 0 && !CHUNKS_FIRST) chunk = peel(number, pair.chunks);
        }
        if (SPATIAL == 0) chunk = number;
    }

    static Step of_sum(const Arguments &args, int number) {
        bool is_second = PAIRS > 1 && number >= args.pairs[0].steps;
        return Step(args.pairs[is_second], number - (is_second ? args.pairs[0].steps : 0));
    }

    int layer_of_weights() const {
        int layer = pair.first_layer;
        EACH(axis, SPATIAL) layer += taps[axis] * pair.layer_steps[axis];
        return layer;
    }

    // Brings this step's channels and tap for a run of pixels.
    void start_patch_copy(u32 to, const bxi_cuda_tensor_map &map, const Pixel &first, u32 barrier,
                          int line = 0) const {
        int channel = chunk * STEP_TERMS, at[BXI_TILE_SPATIAL];
        unsigned short shift[BXI_TILE_SPATIAL];
        EACH(axis, SPATIAL) {
            at[axis] = first.at[axis] * pair.stride[axis] + pair.lower[axis];
            shift[axis] = taps[axis] * pair.tap_step[axis] + (axis == 1 ? line * pair.line_step : 0);
        }
#define PATCH_COPY(rank)                                                                                     \
    "cp.async.bulk.tensor." rank ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
#define PATCH_OPERANDS                                                                                       \
    "r"(to), "l"(&map), "r"(barrier), "r"(channel), "r"(first.image), "r"(at[0]), "h"(shift[0])
        if constexpr (SPATIAL == 1)
            asm volatile(PATCH_COPY("3d") " [%0], [%1, {%3, %5, %4}], [%2], {%6};" ::PATCH_OPERANDS
                         : "memory");
        if constexpr (SPATIAL == 2)
            asm volatile(PATCH_COPY("4d") " [%0], [%1, {%3, %5, %7, %4}], [%2], {%6, %8};" ::PATCH_OPERANDS,
                         "r"(at[1]), "h"(shift[1])
                         : "memory");
        if constexpr (SPATIAL == 3)
            asm volatile(
                PATCH_COPY("5d") " [%0], [%1, {%3, %5, %7, %9, %4}], [%2], {%6, %8, %10};" ::PATCH_OPERANDS,
                "r"(at[1]), "h"(shift[1]), "r"(at[2]), "h"(shift[2])
                : "memory");
    }
};

// `first` is the tile's first row or column, and COUNT how many it has.
template <int FORM, int COUNT>
void start_matrices(u32 to, const bxi_cuda_tensor_map &map, int first, int chunk, int layer, u32 barrier) {
    if constexpr (FORM == BXI_FACTOR_ALONG_TERMS) {
        start_matrix_copy(to, map, chunk * STEP_TERMS, first, layer, barrier);
    } else {
        EACH(panel, (COUNT + PANEL - 1) / PANEL)
        start_matrix_copy(to + panel * PANEL_BYTES, map, first + panel * PANEL, chunk * STEP_TERMS, layer,
                          barrier);
    }
}

inline void load_left_factors(const Arguments &args, const Shared &shared) {
    EACH(i, PAIRS) if (args.pairs[i].steps) prefetch_map(args.pairs[i].left);
    Tile tile(args);
    await_earlier_kernels();
    for (u32 fill = 0; tile.exists(); tile.advance()) {
        const Pixel first(args, tile.row);
#pragma unroll 1
        for (int number = tile.first_step; number < tile.first_step + tile.steps; number++, fill++) {
            const Step step = Step::of_sum(args, number);
            bool loads = fill % STRIP_TAPS == 0;
            u32 to = shared.left(fill), barrier = shared.factors.full(fill);
            shared.factors.start_filling(fill,
                                         loads ? (TILE_ROWS + LINES * STRIP_REACH) * PANEL_ROW_BYTES : 0);
            if constexpr (LEFT_FORM == BXI_FACTOR_PATCHES) {
                if (loads) EACH(line, LINES)
                step.start_patch_copy(to + line * LINE_BYTES, step.pair.left, first, barrier, line);
            } else {
                int chunk = RIGHT_FORM == BXI_FACTOR_PATCHES ? number : step.chunk;
                start_matrices<LEFT_FORM, TILE_ROWS>(to, step.pair.left, tile.row, chunk,
                                                     tile.layer * args.left_layer_step, barrier);
            }
        }
    }
}

// In a weight's gradient the terms are pixels, and each panel of columns is one chunk at one tap.
inline void start_panels_of_patches(const Arguments &args, const Tile &tile, int step, u32 to, u32 barrier) {
    const Pixel first(args, step * STEP_TERMS);
    EACH(panel, WIDTH / PANEL) {
        int column = smaller(tile.column + panel * PANEL, args.columns - PANEL);
        Step(args.pairs[0], column / PANEL)
            .start_patch_copy(to + panel * PANEL_BYTES, args.pairs[0].right, first, barrier);
    }
}

// Into a buffer that is free.
inline void start_right_factor(const Shared &shared, const Tile &tile, int number, u32 fill) {
    const Arguments &args = tile.args;
    const Step step = Step::of_sum(args, number);
    u32 to = shared.factors.buffer(fill), barrier = shared.factors.full(fill);
    arrive_expecting(barrier, RIGHT_BYTES);
    if constexpr (RIGHT_FORM == BXI_FACTOR_PATCHES)
        start_panels_of_patches(args, tile, number, to, barrier);
    else
        start_matrices<RIGHT_FORM, WIDTH>(to, step.pair.right, tile.column, step.chunk,
                                          step.layer_of_weights() + tile.layer * args.right_layer_step,
                                          barrier);
}

inline void load_right_factors(const Arguments &args, const Shared &shared) {
    EACH(i, PAIRS) if (args.pairs[i].steps) prefetch_map(args.pairs[i].right);
    Tile tile(args);
    if (!args.has_settled_right) await_earlier_kernels();
    for (u32 fill = 0; tile.exists(); tile.advance()) {
#pragma unroll 1
        for (int number = tile.first_step; number < tile.first_step + tile.steps; number++, fill++) {
            shared.factors.await_empty(fill);
            start_right_factor(shared, tile, number, fill);
        }
    }
}
