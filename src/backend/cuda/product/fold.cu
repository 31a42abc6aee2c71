// Folds neighbouring cells into channels; see fold.c.

// A thread makes a pack in each of ROWS rows.
template <class Given, TYPE(T), TYPE(Offset), NUMBER(SPATIAL), NUMBER(WIDTH), NUMBER(ROWS)>
__global__ void fold(const bxi_cuda_fold_arguments args) {
    constexpr bool CHANNELS_LAST = true;
    FIND_CELL(cell);
    cell.at[HEIGHT] *= ROWS;
    // Cells in the padding load the first element and ignore it, so that no load waits behind a branch.
    T loaded[ROWS][WIDTH];
    bool exists[ROWS][WIDTH];
    EACH(v, WIDTH) {
        Unsigned<Offset> rest = cell.at[CHANNEL] + v;
        auto source = cell;
        source.at[CHANNEL] = (Offset)peel(rest, args.factors[CHANNEL]);
        EACH(i, SPATIAL) {
            const bxi_cuda_window &window = args.windows[ACROSS - i];
            Offset start = cell.at[ACROSS - i] * (Offset)window.stride - (Offset)window.pad_lo;
            source.at[ACROSS - i] = start + (Offset)peel(rest, args.factors[ACROSS - i]);
        }
        EACH(row, ROWS) {
            exists[row][v] = !rest & source.is_within(args.plain);
            loaded[row][v] = ((const T *)args.plain.data)[exists[row][v] ? source.offset_in(args.plain) : 0];
            source.at[HEIGHT] += (Offset)args.windows[HEIGHT].stride;
        }
    }
    EACH(row, ROWS) {
        Pack<T, WIDTH> values;
        EACH(v, WIDTH) values.set(v, exists[row][v] ? loaded[row][v] : T());
        if (cell.at[HEIGHT] < args.folded.sizes[HEIGHT])
            cell.template write<BXI_ACCESS_PACKED>(args.folded, values);
        cell.at[HEIGHT]++;
    }
}

// The reverse, for weights, whose folded cells neither overlap nor start in padding.
template <class Given, TYPE(T), TYPE(Offset), NUMBER(SPATIAL), NUMBER(WIDTH), NUMBER(ROWS)>
__global__ void unfold(const bxi_cuda_fold_arguments args) {
    constexpr bool CHANNELS_LAST = true;
    FIND_CELL(cell);
    auto source = cell;
    Offset scale = (Offset)args.factors[CHANNEL].size;
    EACH(i, SPATIAL) {
        int axis = ACROSS - i;
        Unsigned<Offset> position = cell.at[axis];
        source.at[CHANNEL] += scale * (Offset)peel(position, args.factors[axis]);
        source.at[axis] = (Offset)position;
        scale *= (Offset)args.factors[axis].size;
    }
    *cell.template in<T>(args.plain) = *source.template in<T>(args.folded);
}
