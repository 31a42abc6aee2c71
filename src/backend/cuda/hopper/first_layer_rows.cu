// The input of a first layer of stride two on up to four channels, as the tensor cores read it.
//
// A row of x lies in shared memory with four channels in each cell, so the windows of neighbouring pixels
// start 16 bytes apart. The tensor cores take lines that are just so far apart, and so read the windows where
// they lie, overlapping. A block goes down a segment of the image, with the latest rows in a ring.

constexpr int STRIDE = 2, CELL_CHANNELS = 4, PAIR_BYTES = 16; // a pair is two cells
constexpr int PAIRS_ACROSS = (TAPS_ACROSS + 1) / 2;

// Going FORWARDS, a row has up to three parts: its pairs; the same without their second cells, for a window's
// odd last tap; and zeros, for an odd last pair. A zero weight would not do, since it makes NaN of an
// infinity outside the window. The gradient instead has the ring twice over, so that a window's rows never
// wrap.
constexpr bool HAS_HALF_PAIRS = FORWARDS && TAPS_ACROSS % 2, HAS_ZEROS = FORWARDS && PAIRS_ACROSS % 2;
constexpr int PART_BYTES = (SPAN + PAIRS_ACROSS - 1) * PAIR_BYTES,
              ROW_BYTES = (1 + HAS_HALF_PAIRS + HAS_ZEROS) * PART_BYTES;
constexpr int RING_ROWS = TAPS_DOWN + STRIDE; // the next rows arrive while these are read

// A factor without a swizzle, made of blocks of eight lines of 16 bytes. Those of its next terms lie `along`
// bytes on, and those of its next columns `across`.
inline u64 describe_blocks(u32 address, u32 along, u32 across) {
    return address >> 4 | (u64)(along >> 4) << 16 | (u64)(across >> 4) << 32;
}

// Brings the rows of one segment of an image to the ring. Each thread has one pair of every row.
struct RowLoader {
    struct Pair {
        Link cells[2][CHANNELS];
    };

    const bxi_first_layer_arguments &args;
    const u32 ring;
    const Link *corner;
    bool has_cell[2];
    int next_row, next_slot;
    Pair coming[STRIDE];

    RowLoader(const bxi_first_layer_arguments &arguments, u32 address)
        : args(arguments), ring(address), next_slot(0) {
    }

    Pair read() {
        Pair pair;
        const Link *first = corner + next_row * (Offset)args.x_strides[2];
        bool has_row = (u32)next_row++ < (u32)args.height;
        EACH(cell, 2)
        EACH(channel, CHANNELS)
        pair.cells[cell][channel] =
            has_row && has_cell[cell]
                ? first[cell * (Offset)args.x_strides[3] + channel * (Offset)args.x_strides[1]]
                : Link();
        return pair;
    }

    void write(const Pair &pair) {
        Pack<Link, 2 * CELL_CHANNELS> cells;
        EACH(cell, 2)
        EACH(channel, CELL_CHANNELS)
        cells.set(cell * CELL_CHANNELS + channel,
                  channel < CHANNELS ? pair.cells[cell][channel % CHANNELS] : Link());
        u32 to = ring + next_slot * ROW_BYTES + threadIdx.x * PAIR_BYTES;
        if (++next_slot == RING_ROWS) next_slot = 0;
        if (threadIdx.x >= PART_BYTES / PAIR_BYTES) return;
        in_shared<decltype(cells)>(to) = cells;
        if (!FORWARDS) in_shared<decltype(cells)>(to + RING_ROWS * ROW_BYTES) = cells;
        cells.words[2] = cells.words[3] = 0;
        if (HAS_HALF_PAIRS) in_shared<decltype(cells)>(to + PART_BYTES) = cells;
        if (HAS_ZEROS) in_shared<decltype(cells)>(to + ROW_BYTES - PART_BYTES) = {};
    }

    // Loads the rows for the sums that start at that place.
    void start(u32 image, int row, int column) {
        column = (column + threadIdx.x) * STRIDE - args.pad_left;
        corner = (const Link *)args.x +
                 ((Offset)image * (Offset)args.x_strides[0] + column * (Offset)args.x_strides[3]);
        EACH(cell, 2)
        has_cell[cell] = threadIdx.x < PART_BYTES / PAIR_BYTES && (u32)(column + cell) < (u32)args.width;
        next_row = row * STRIDE - args.pad_top;
        Pair first[TAPS_DOWN];
        EACH(i, TAPS_DOWN) first[i] = read();
        __syncthreads();
        EACH(i, TAPS_DOWN) write(first[i]);
        publish_shared();
        EACH(i, STRIDE) coming[i] = read();
    }

    // Where the latest windows start.
    int first_slot() const {
        return next_slot + STRIDE < RING_ROWS ? next_slot + STRIDE : next_slot + STRIDE - RING_ROWS;
    }

    // Completes the windows of the row below.
    void advance() {
        EACH(i, STRIDE) write(coming[i]);
        publish_shared();
        EACH(i, STRIDE) coming[i] = read();
    }
};
