// One unit of a recurrent cell, for one sample: a step, and a step's gradient. GATES is 4 for an LSTM, 3 for
// a GRU and 1 for a plain RNN, which RECTIFIES or else takes the tanh.

using Recurrence = bxi_cuda_recurrence_arguments;

template <class T, int GATES, bool RECTIFIES> struct Unit {
    using Real = Wide<T>;
    static constexpr int TRACE_PARTS = GATES + (GATES > 1);

    const Recurrence &args;
    i64 sample, cell, unit, length;
    Real hidden, memory; // or their gradients

    Unit(const Recurrence &given, i64 its_sample, i64 its_cell, i64 its_unit)
        : args(given), sample(its_sample), cell(its_cell), unit(its_unit) {
        length = at<i64>(args.lengths);
    }

    template <class Element = T>
    Element &at(const bxi_cuda_sequence &array, i64 time = 0, int part = 0) const {
        i64 feature = part * args.units + unit;
        return ((Element *)array.data)[time * array.time + sample * array.sample + cell * array.cell +
                                       feature * array.feature];
    }

    // An exact division has a branch, which would keep the gates from being computed side by side.
    static Real sigmoid(Real x) {
        if constexpr (is_half<T>)
            return __fdividef(1, 1 + __expf(-x));
        else
            return 1 / (1 + exp(-x));
    }

    i64 time_of(i64 step) const {
        return args.is_reversed[cell & 1] ? args.step_count - 1 - step : step;
    }

    void load_state(bool is_first) {
        hidden = at<Real>(is_first ? args.hidden : args.end_hidden);
        memory = at<Real>(is_first ? args.memory : args.end_memory);
    }

    void store_state() const {
        at<Real>(args.end_hidden) = hidden;
        at<Real>(args.end_memory) = memory;
    }

    // ---- Forward. Reading, computing and writing are apart, so that a kernel can overlap them with its
    // waits ----

    struct Input {
        T gates[GATES];
    };
    struct Output {
        Real result, before, trace[TRACE_PARTS];
    };

    Input read(i64 time) const {
        Input input;
        EACH(gate, GATES) input.gates[gate] = at(args.steps, time, gate);
        return input;
    }

    Output advance(i64 time, const Input &input, const Real (&shares)[GATES]) {
        Output output = {0, hidden, {}};
        if (time >= length) return output;
        Real(&sums)[TRACE_PARTS] = output.trace;
        EACH(gate, GATES) sums[gate] = widen(input.gates[gate]) + shares[gate];
        if constexpr (GATES == 4) {
            sums[4] = memory;
            memory = sigmoid(sums[1]) * memory + sigmoid(sums[0]) * tanh(sums[2]);
            hidden = sigmoid(sums[3]) * tanh(memory);
        } else if constexpr (GATES == 3) {
            sums[3] = shares[2] + memory;
            sums[2] = widen(input.gates[2]) + sigmoid(sums[0]) * sums[3];
            Real candidate = tanh(sums[2]);
            hidden = candidate + sigmoid(sums[1]) * (hidden - candidate);
        } else {
            hidden = RECTIFIES ? Maximum::fold(sums[0], (Real)0) : tanh(sums[0]);
        }
        output.result = hidden;
        return output;
    }

    void write(i64 time, const Output &output) const {
        at(args.result, time) = narrow<T>(output.result);
        if (!args.trace.data) return;
        at(args.before, time) = narrow<T>(output.before);
        EACH(part, TRACE_PARTS) at(args.trace, time, part) = narrow<T>(output.trace[part]);
    }

    // ---- Backward. `hidden` is left without the part that comes through the weight ----

    struct Saved {
        T trace[TRACE_PARTS], result_grad, before;
    };
    struct Gradients {
        Real of_input[GATES], of_share[GATES];
    };

    Saved recall(i64 time) const {
        Saved saved = {};
        EACH(part, TRACE_PARTS) saved.trace[part] = at(args.steps, time, part);
        saved.result_grad = at(args.result_grad, time);
        if constexpr (GATES == 3) saved.before = at(args.saved_before, time);
        return saved;
    }

    Gradients retreat(i64 time, const Saved &saved) {
        Gradients result = {};
        if (time >= length) return result;
        Real(&d)[GATES] = result.of_input;
        Real sums[TRACE_PARTS], dh = hidden + widen(saved.result_grad);
        EACH(part, TRACE_PARTS) sums[part] = widen(saved.trace[part]);
        hidden = 0;
        if constexpr (GATES == 4) {
            Real admit = sigmoid(sums[0]), retain = sigmoid(sums[1]), candidate = tanh(sums[2]);
            Real reveal = sigmoid(sums[3]), squashed = tanh(retain * sums[4] + admit * candidate);
            Real dc = memory + dh * (reveal * (1 - squashed * squashed));
            d[0] = dc * (candidate * admit * (1 - admit));
            d[1] = dc * (sums[4] * retain * (1 - retain));
            d[2] = dc * (admit * (1 - candidate * candidate));
            d[3] = dh * (squashed * reveal * (1 - reveal));
            memory = dc * retain;
            EACH(gate, GATES) result.of_share[gate] = d[gate];
        } else if constexpr (GATES == 3) {
            Real reset = sigmoid(sums[0]), update = sigmoid(sums[1]), candidate = tanh(sums[2]);
            d[2] = dh * ((1 - update) * (1 - candidate * candidate));
            result.of_share[0] = d[0] = d[2] * (sums[3] * reset * (1 - reset));
            result.of_share[1] = d[1] = dh * ((widen(saved.before) - candidate) * update * (1 - update));
            result.of_share[2] = d[2] * reset;
            memory += result.of_share[2];
            hidden = dh * update;
        } else if constexpr (RECTIFIES) {
            result.of_share[0] = d[0] = sums[0] > 0 ? dh : 0;
        } else {
            Real squashed = tanh(sums[0]);
            result.of_share[0] = d[0] = dh * (1 - squashed * squashed);
        }
        return result;
    }

    void write(i64 time, const Gradients &gradients) const {
        EACH(gate, GATES) {
            at(args.result, time, gate) = narrow<T>(gradients.of_input[gate]);
            if constexpr (GATES == 3) at(args.share_grad, time, gate) = narrow<T>(gradients.of_share[gate]);
        }
    }
};
