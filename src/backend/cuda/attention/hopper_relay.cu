// How the one-pass gradient adds up the queries' gradients in a fixed order.
//
// Each tile of keys has a term for each tile of queries that sees it. The sum passes from the first tile of
// keys to the last, as in a relay: the first stores its term, the next ones add theirs in the L2 cache, and
// the last fetches the sum, adds its own and rounds. A counter for each tile of queries says whose turn it
// is.
//
// Blocks take their units, a head's tile of keys, from one counter, and only ever wait for an earlier unit.
// So they cannot deadlock, however few of them are resident.

// Buffers that threads fill, rather than copies.
template <int STAGES, int STAGE_BYTES> struct Mailbox : Ring<STAGES, STAGE_BYTES> {
    // A whole warp has written its share, which products or copies will read.
    void post(u32 fill) const {
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncwarp();
        if (threadIdx.x % BXI_CUDA_WARP == 0) arrive(this->full(fill));
    }
};

template <class Element> Element *in_shared_memory(u32 address) {
    return (Element *)__cvta_shared_to_generic(address);
}

struct Unit {
    int head, tile;

    // Within a band of heads, all take their first tile, then all their second. So a unit starts well after
    // the one that it follows, yet while what both read is still cached.
    static Unit take(const Arguments &args) {
        const bxi_cuda_relay &relay = args.relay;
        u32 number = atomicAdd(relay.turns + relay.slots * relay.query_tiles, 1),
            per_band = relay.band * args.tiles;
        if (number >= (u32)args.units) return {-1, 0};
        u32 first = number / per_band * relay.band, rest = number % per_band;
        u32 heads = smaller<u32>(relay.band, relay.heads - first);
        return {(int)(first + rest % heads), (int)(rest / heads)};
    }

    bool exists() const {
        return head >= 0;
    }
};

// One unit's place in the sum for one tile of queries.
template <class Given> struct Leg {
    using Tile = Work<Given>;
    int number, count;

    Leg(const Tile &work, int row) : number(work.first / Tile::OWNED), count(work.args.tiles) {
        if (Given::CAUSAL) count = smaller(count, (row + Tile::STREAMED + Tile::OWNED - 1) / Tile::OWNED);
    }

    bool is_first() const {
        return number == 0;
    }
    bool is_last() const {
        return number == count - 1;
    }
};

// Where a warpgroup and the couriers hand each other its part of a term, or of a sum. The couriers take the
// steps in turn, so each has barriers of its own, but there is one buffer.
template <int PART_BYTES> struct Handover {
    static constexpr int COURIERS = 2;
    using Signals = Mailbox<COURIERS, 0>;
    static constexpr int BARRIER_BYTES = Signals::BARRIER_BYTES + sizeof(u64);
    Signals signals;
    u32 fetched; // the barrier for a sum that is on its way here

    Handover(u32 buffers, u32 barriers, int group) {
        signals.buffers = buffers + group * PART_BYTES;
        signals.barriers = barriers + group * BARRIER_BYTES;
        fetched = signals.barriers + Signals::BARRIER_BYTES;
    }

    void init() const {
        signals.init(1, WARPGROUP / BXI_CUDA_WARP);
        init_barrier(fetched, 1);
    }

    // Until the step before is done with the buffer.
    void await_room(u32 step) const {
        signals.await_empty(step + COURIERS - 1);
    }
};

// A thread that waits for the block's turn and moves its terms, so that the warpgroups do neither.
template <class Given, int PART_BYTES> struct Courier {
    u32 buffers, barriers;

    static void await_turn(const u32 *counter, u32 turn) {
        for (u32 seen = turn + 1; seen != turn;)
            asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
        asm volatile("fence.proxy.async.global;" ::: "memory");
    }

    static void pass_turn(u32 *counter, u32 turn) {
        asm volatile("cp.async.bulk.wait_group 0; fence.proxy.async.global;" ::: "memory");
        asm volatile("st.release.gpu.global.u32 [%0], %1;" ::"l"(counter), "r"(turn + 1) : "memory");
    }

    // Returns once the buffer has been read.
    static void send(char *sums, u32 buffer, bool adds) {
        if (adds)
            asm volatile(
                "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(sums),
                "r"(buffer), "n"(PART_BYTES)
                : "memory");
        else
            asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(sums),
                         "r"(buffer), "n"(PART_BYTES)
                         : "memory");
        asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
    }

    void serve(const Work<Given> &work, int row, u32 step) const {
        const bxi_cuda_relay &relay = work.args.relay;
        Leg<Given> leg(work, row);
        u32 place = (u32)work.head % relay.slots * relay.query_tiles + row / Given::STREAMED;
        u32 turn = (u32)work.head / relay.slots * leg.count + leg.number;
        char *sums = (char *)relay.sums + (u64)place * (BXI_HOPPER_GROUPS * PART_BYTES);
        bool is_shared = leg.count > 1;
        if (is_shared) await_turn(relay.turns + place, turn);
        EACH(group, BXI_HOPPER_GROUPS) {
            if (!is_shared || !leg.is_last()) break;
            Handover<PART_BYTES> handover(buffers, barriers, group);
            handover.await_room(step);
            arrive_expecting(handover.fetched, PART_BYTES);
            start_bulk_copy(handover.signals.buffers, sums + group * PART_BYTES, PART_BYTES,
                            handover.fetched);
        }
        EACH(group, BXI_HOPPER_GROUPS) {
            Handover<PART_BYTES> handover(buffers, barriers, group);
            u32 buffer = handover.signals.await(step);
            if (!leg.is_last()) send(sums + group * PART_BYTES, buffer, !leg.is_first());
            arrive(handover.signals.empty(step));
        }
        if (is_shared) pass_turn(relay.turns + place, turn);
    }
};
