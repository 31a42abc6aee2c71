// Resizing, and its transpose. Both are gathers: along each axis, a cell is a weighted sum over a run of
// cells. Positions are found in f64, once per axis; the short distances within a run need only the data's
// precision.

using Arguments = bxi_cuda_resize_arguments;

enum Filter {
    NEAREST_FLOOR,
    NEAREST_CENTRE,
    LINEAR,
    CUBIC,
    SMOOTH_LINEAR,
    SMOOTH_CUBIC
};

constexpr bool is_antialiased(int filter) {
    return filter >= SMOOTH_LINEAR;
}

constexpr int radius_of(int filter) {
    return filter == CUBIC || filter == SMOOTH_CUBIC ? 2 : 1;
}

template <int FILTER, class Real> Real filter_at(Real distance) {
    Real x = fabs(distance), a = is_antialiased(FILTER) ? -0.5 : -0.75;
    if (radius_of(FILTER) == 1) return larger<Real>(1 - x, 0);
    return x < 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

// The weight of an edge's cell, which also takes the taps beyond it, for a sample that far inside.
template <int FILTER, class Real> Real filter_at_edge(Real inside) {
    Real beyond = radius_of(FILTER) > 1 ? filter_at<FILTER>(1 + fabs(inside)) : 0;
    return inside < 0 ? 1 - beyond : filter_at<FILTER>(inside) + beyond;
}

// PyTorch rounds this product to f32, which decides the cell where it is nearly whole.
template <int FILTER, class Offset> Offset nearest_input(const Arguments &args, int axis, Offset output) {
    f64 at = output + (FILTER == NEAREST_CENTRE ? 0.5 : 0);
    return smaller((Offset)(f32)(at * (f32)args.axes[axis].step), (Offset)args.x.sizes[axis] - 1);
}

// The cells that one cell draws on along an axis: inputs, or with TRANSPOSED outputs.
template <class Real, class Offset, int FILTER, bool TRANSPOSED> struct Taps {
    Offset first = 0, count = 1;
    Offset own, last_input;
    Real distance, spacing; // from an input to a sample, for the first tap and for each further one
    Real squeeze, scale;

    void set_run(f64 low, f64 high, i64 size) {
        first = (Offset)clamp(floor(low) + 1, 0.0, (f64)size);
        count = (Offset)clamp(ceil(high), 0.0, (f64)size) - first;
    }

    void find_inputs(const bxi_cuda_sampling &sampling) {
        f64 at = own * sampling.step + sampling.shift, radius = radius_of(FILTER) * sampling.stretch;
        if (is_antialiased(FILTER)) {
            set_run(at - radius, at + radius, last_input + 1);
        } else {
            Offset below = (Offset)floor(at);
            first = clamp<Offset>(below - radius_of(FILTER) + 1, 0, last_input);
            count = clamp<Offset>(below + radius_of(FILTER), 0, last_input) - first + 1;
        }
        distance = (Real)(at - first);
        spacing = -1;
    }

    void find_outputs(const bxi_cuda_sampling &sampling, i64 outputs) {
        f64 centre = own - sampling.shift, radius = radius_of(FILTER) * sampling.stretch;
        set_run(own == 0 ? -1 : (centre - radius) * sampling.inverse_step,
                own == last_input ? outputs : (centre + radius) * sampling.inverse_step, outputs);
        distance = (Real)(first * sampling.step - centre);
        spacing = (Real)sampling.step;
    }

    // The first output whose nearest input is not below `input`.
    static Offset first_reader(const Arguments &args, int axis, Offset input) {
        Offset outputs = (Offset)args.y.sizes[axis];
        if (input >= args.x.sizes[axis]) return outputs;
        Offset output = (Offset)smaller(input * args.axes[axis].inverse_step, (f64)outputs);
        while (output > 0 && nearest_input<FILTER>(args, axis, output - 1) >= input) output--;
        while (output < outputs && nearest_input<FILTER>(args, axis, output) < input) output++;
        return output;
    }

    // What makes an antialiased sample's weights add up to one.
    Real scale_of(const bxi_cuda_sampling &sampling, Offset output) const {
        Taps<Real, Offset, FILTER, false> sample;
        sample.own = output;
        sample.last_input = last_input;
        sample.find_inputs(sampling);
        Real total = 0;
#pragma unroll 1
        for (Offset k = 0; k < sample.count; k++) total += filter_at<FILTER>((sample.distance - k) * squeeze);
        return total ? 1 / total : 1;
    }

    void find(const Arguments &args, int axis, Offset cell) {
        own = cell;
        last_input = (Offset)args.x.sizes[axis] - 1;
        if constexpr (FILTER < LINEAR) {
            first = first_reader(args, axis, cell);
            count = first_reader(args, axis, cell + 1) - first;
        } else if constexpr (TRANSPOSED) {
            find_outputs(args.axes[axis], args.y.sizes[axis]);
        } else {
            find_inputs(args.axes[axis]);
        }
        if (is_antialiased(FILTER)) squeeze = (Real)(1 / args.axes[axis].stretch);
        if (is_antialiased(FILTER) && !TRANSPOSED) scale = scale_of(args.axes[axis], cell);
    }

    // Zero beyond the run.
    Real weight(const Arguments &args, int axis, Offset k) const {
        if (k >= count) return 0;
        if (FILTER < LINEAR) return 1;
        Real apart = distance + k * spacing;
        if (is_antialiased(FILTER))
            return filter_at<FILTER>(apart * squeeze) *
                   (TRANSPOSED ? scale_of(args.axes[axis], first + k) : scale);
        Offset input = TRANSPOSED ? own : first + k;
        if (input > 0 && input < last_input) return filter_at<FILTER>(apart);
        return last_input ? filter_at_edge<FILTER>(input ? -apart : apart) : 1;
    }
};

#define FIND_TAPS(taps, TRANSPOSED)                                                                          \
    Taps<Wide<T>, Offset, FILTER, TRANSPOSED> taps[BXI_CUDA_IMAGE_RANK];                                     \
    EACH_SPATIAL(axis) if (is_used<SPATIAL>(axis)) taps[axis].find(args, axis, cell.at[axis]);               \
    auto weight = [&](int axis, Offset k) {                                                                  \
        return is_used<SPATIAL>(axis) ? taps[axis].weight(args, axis, k) : 1;                                \
    }

// Runs of any length, taken CHUNK taps of the last axis at a time.
template <class T, LAYOUT_PARAMETERS, int FILTER, int TRANSPOSED, int CHUNK>
__global__ void resize(const Arguments args) {
    using Real = Wide<T>;
    constexpr int ROWS = SPATIAL == 1 || WIDTH * CHUNK > 20 || is_antialiased(FILTER) ? 1 : 2;
    const bxi_cuda_images &source = TRANSPOSED ? args.y : args.x;
    FIND_CELL(cell);
    FIND_TAPS(taps, TRANSPOSED);
    Real sums[WIDTH] = {};
#pragma unroll 1
    for (Offset left = 0; left < taps[ACROSS].count; left += CHUNK) {
        Real across[CHUNK];
        EACH(k, CHUNK) across[k] = weight(ACROSS, left + k);
#pragma unroll 1
        for (Offset layer = 0; layer < taps[DEPTH].count; layer++)
#pragma unroll 1
            for (Offset top = 0; top < taps[HEIGHT].count; top += ROWS) {
                Real weights[ROWS][CHUNK];
                Pack<T, WIDTH> values[ROWS][CHUNK] = {};
                EACH(j, ROWS) {
                    Real down = weight(DEPTH, layer) * weight(HEIGHT, top + j);
                    EACH(k, CHUNK) {
                        weights[j][k] = down * across[k];
                        auto tap = cell.moved_to(taps[DEPTH].first + layer, taps[HEIGHT].first + top + j,
                                                 taps[ACROSS].first + left + k);
                        if (weights[j][k] != 0) values[j][k] = tap.template read<T, WIDTH, ACCESS>(source);
                    }
                }
                EACH(j, ROWS) EACH(k, CHUNK) EACH(v, WIDTH) sums[v] += weights[j][k] * values[j][k][v];
            }
    }
    cell.template write<ACCESS>(TRANSPOSED ? args.x : args.y, pack<T>(sums));
}

// The plain forward filters, whose few taps stay in registers while a thread goes through several cells.
template <class T, LAYOUT_PARAMETERS, int FILTER> __global__ void interpolate(const Arguments args) {
    constexpr int SIDE = 2 * radius_of(FILTER),
                  TAPS = SPATIAL == 1 ? SIDE : SIDE * SIDE * (SPATIAL == 2 ? 1 : SIDE);
    FIND_CELL(cell);
    FIND_TAPS(taps, false);
    Wide<T> weights[TAPS];
    const T *sources[TAPS];
    EACH(t, TAPS) {
        auto tap = cell;
        weights[t] = 1;
        for (int axis = ACROSS, rest = t; axis > ACROSS - SPATIAL; axis--, rest /= SIDE) {
            tap.at[axis] = smaller<Offset>(taps[axis].first + rest % SIDE, taps[axis].last_input);
            weights[t] *= weight(axis, rest % SIDE);
        }
        sources[t] = tap.template in<T>(args.x);
    }
    T *target = cell.template in<T>(args.y);
    Offset apart = (Offset)args.cells.axes[CHANNEL].size * WIDTH;
    Offset x_stride = (Offset)args.x.strides[CHANNEL], y_stride = (Offset)args.y.strides[CHANNEL];
#pragma unroll 1
    for (Offset part = 0; part < (Offset)args.parts; part++) {
        Pack<T, WIDTH> values[TAPS];
        EACH(t, TAPS) values[t] = load<WIDTH, ACCESS>(sources[t] + part * apart * x_stride, x_stride);
        Wide<T> sums[WIDTH] = {};
        EACH(t, TAPS)
        EACH(v, WIDTH) sums[v] = weights[t] != 0 ? sums[v] + weights[t] * values[t][v] : sums[v];
        store<ACCESS>(target + part * apart * y_stride, y_stride, pack<T>(sums));
    }
}

template <class T, LAYOUT_PARAMETERS, int FILTER> __global__ void resize_nearest(const Arguments args) {
    FIND_CELL(cell);
    auto source = cell;
    EACH_SPATIAL(axis)
    if (is_used<SPATIAL>(axis)) source.at[axis] = nearest_input<FILTER>(args, axis, cell.at[axis]);
    cell.template write<ACCESS>(args.y, source.template read<T, WIDTH, ACCESS>(args.x));
}
