// Resizing, and its transpose. Both are gathers: along each axis, a cell is a weighted sum over a run of
// cells. Positions are found in f64, once per axis; distances within a run need only the data's precision.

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

// Rounded step by step, as PyTorch's and the CPU's are.
inline f64 sample_position(const bxi_cuda_sampling &sampling, f64 output) {
    return __dmul_rn(sampling.step, output + sampling.centre) - sampling.centre;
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
        f64 at = sample_position(sampling, own), radius = radius_of(FILTER) * sampling.stretch;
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
        f64 centre = own + sampling.centre, radius = radius_of(FILTER) * sampling.stretch;
        set_run(own == 0 ? -1 : (centre - radius) * sampling.inverse_step - sampling.centre,
                own == last_input ? outputs : (centre + radius) * sampling.inverse_step - sampling.centre,
                outputs);
        distance = (Real)(sample_position(sampling, first) - own);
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
        if (TRANSPOSED && is_same<Real, f64>) apart = sample_position(args.axes[axis], first + k) - own;
        if (is_antialiased(FILTER))
            return filter_at<FILTER>(apart * squeeze) *
                   (TRANSPOSED ? scale_of(args.axes[axis], first + k) : scale);
        Offset input = TRANSPOSED ? own : first + k;
        if (input > 0 && input < last_input) return filter_at<FILTER>(apart);
        return last_input ? filter_at_edge<FILTER>(input ? -apart : apart) : 1;
    }
};

// Runs of any length, taken CHUNK taps of the last axis at a time.
template <class Given, TYPE(T), LAYOUT_PARAMETERS, NUMBER(FILTER), NUMBER(TRANSPOSED), NUMBER(CHUNK)>
__global__ void resize(const Arguments args) {
    using Real = Wide<T>;
    constexpr int ROWS = SPATIAL == 1 || WIDTH * CHUNK > 20 || is_antialiased(FILTER) ? 1 : 2;
    const bxi_cuda_images &source = TRANSPOSED ? args.y : args.x;
    FIND_CELL(cell);
    Taps<Real, Offset, FILTER, TRANSPOSED> taps[BXI_CUDA_IMAGE_RANK];
    EACH(i, SPATIAL) taps[ACROSS - i].find(args, ACROSS - i, cell.at[ACROSS - i]);
    auto weight = [&](int axis, Offset k) {
        return is_used<SPATIAL>(axis) ? taps[axis].weight(args, axis, k) : 1;
    };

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

// The taps of a plain forward filter along one axis. Linear ones are neighbours, given two cells.
template <class Real, class Offset, int FILTER> struct Stencil {
    Offset cells[2 * radius_of(FILTER)];
    Real weights[2 * radius_of(FILTER)];

    void find(const Arguments &args, int axis, Offset output) {
        f64 at = sample_position(args.axes[axis], output);
        Offset below = (Offset)floor(at), last = (Offset)args.x.sizes[axis] - 1;
        if constexpr (FILTER == LINEAR) {
            cells[1] = smaller(larger<Offset>(below, 0) + 1, last);
            cells[0] = larger<Offset>(cells[1] - 1, 0);
            weights[1] = clamp<Real>((Real)(at - cells[0]), 0, 1);
            weights[0] = 1 - weights[1];
        } else {
            EACH(k, 4) {
                cells[k] = clamp<Offset>(below - 1 + k, 0, last);
                weights[k] = filter_at<FILTER>((Real)(at - below) + (1 - k));
            }
        }
    }
};

// The plain forward filters. A thread walks down a few rows, whose taps mostly hit the cache lines of the
// last. With ADJACENT, a row's taps are neighbours in memory, and so share an address.
template <class Given, TYPE(T), LAYOUT_PARAMETERS, NUMBER(FILTER), NUMBER(ADJACENT)>
__global__ void interpolate(const Arguments args) {
    constexpr int SIDE = 2 * radius_of(FILTER),
                  TAPS = SIDE * (SPATIAL > 1 ? SIDE : 1) * (SPATIAL > 2 ? SIDE : 1);
    FIND_CELL(cell);
    Stencil<Wide<T>, Offset, FILTER> stencils[BXI_CUDA_IMAGE_RANK];
    stencils[ACROSS].find(args, ACROSS, cell.at[ACROSS]);
    if (SPATIAL > 2) stencils[DEPTH].find(args, DEPTH, cell.at[DEPTH]);
    cell.at[HEIGHT] *= (Offset)args.rows;
    Offset end = (Offset)smaller(cell.at[HEIGHT] + args.rows, args.y.sizes[HEIGHT]);
#pragma unroll 1
    for (; cell.at[HEIGHT] < end; cell.at[HEIGHT]++) {
        if (SPATIAL > 1) stencils[HEIGHT].find(args, HEIGHT, cell.at[HEIGHT]);
        Wide<T> weights[TAPS], sums[WIDTH] = {};
        Pack<T, WIDTH> values[TAPS];
        const T *source = nullptr;
        EACH(t, TAPS) {
            auto tap = cell;
            weights[t] = 1;
            for (int axis = ACROSS, rest = t; axis > ACROSS - SPATIAL; axis--, rest /= SIDE) {
                tap.at[axis] = stencils[axis].cells[rest % SIDE];
                weights[t] *= stencils[axis].weights[rest % SIDE];
            }
            source = ADJACENT && t % SIDE ? source + 1 : tap.template in<T>(args.x);
            values[t] = load<WIDTH, ACCESS>(source, (Offset)args.x.strides[CHANNEL]);
        }
        // An infinity in a tap that has no weight must not spread.
        EACH(t, TAPS)
        EACH(v, WIDTH) sums[v] = weights[t] != 0 ? sums[v] + weights[t] * values[t][v] : sums[v];
        cell.template write<ACCESS>(args.y, pack<T>(sums));
    }
}

template <class Given, TYPE(T), LAYOUT_PARAMETERS, NUMBER(FILTER)>
__global__ void resize_nearest(const Arguments args) {
    FIND_CELL(cell);
    auto source = cell;
    EACH_SPATIAL(axis)
    if (is_used<SPATIAL>(axis)) source.at[axis] = nearest_input<FILTER>(args, axis, cell.at[axis]);
    cell.template write<ACCESS>(args.y, source.template read<T, WIDTH, ACCESS>(args.x));
}
