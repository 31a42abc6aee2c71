// What follows each step's product, or in the gradient comes before it. A thread has one unit of one sample.

// A thread finds its place, which takes long divisions, and only then waits for the product before it.
struct Place {
    i64 sample, cell, unit;
    bool exists;

    Place(const Recurrence &args) {
        i64 number = (i64)thread_number<i64>(), row = number / args.units;
        sample = row / args.cells;
        cell = row % args.cells;
        unit = number % args.units;
        exists = sample < args.samples;
        asm volatile("" : "+l"(sample), "+l"(cell), "+l"(unit));
        await_predecessor();
    }
};

template <class Given, TYPE(T), NUMBER(GATES), NUMBER(RECTIFIES)>
__global__ void recurrent_step(const IN_PLACE Recurrence args) {
    const Place place(args);
    if (!place.exists) return;
    Unit<T, GATES, RECTIFIES != 0> own(args, place.sample, place.cell, place.unit);
    i64 time = own.time_of(args.step);
    Wide<T> shares[GATES];
    EACH(gate, GATES) shares[gate] = widen(own.at(args.product, 0, gate));
    own.load_state(args.step == 0);
    own.write(time, own.advance(time, own.read(time), shares));
    own.store_state();
    own.at(args.factor) = narrow<T>(own.hidden);
}

// It runs once more than there are steps, to add the last product.
template <class Given, TYPE(T), NUMBER(GATES), NUMBER(RECTIFIES)>
__global__ void recurrent_step_grad(const IN_PLACE Recurrence args) {
    const Place place(args);
    if (!place.exists) return;
    Unit<T, GATES, RECTIFIES != 0> own(args, place.sample, place.cell, place.unit);
    own.load_state(args.step == 0);
    if (args.step > 0) own.hidden += widen(own.at(args.product));
    if (args.step < args.step_count) {
        i64 time = own.time_of(args.step);
        auto gradients = own.retreat(time, own.recall(time));
        own.write(time, gradients);
        EACH(gate, GATES) own.at(args.factor, 0, gate) = narrow<T>(gradients.of_share[gate]);
    }
    own.store_state();
}
