# Julia's collector sees a few bytes for each tensor, so it is told when dead ones may have piled up.

const POLL_BYTES = 8 << 20
const LEAST_HEADROOM = 64 << 20

"A device's live bytes after the latest collection, and after the latest full one."
mutable struct Watermarks
    quick::Int
    full::Int
end

const unpolled_bytes = Threads.Atomic{Int}(0)
const watermarks = Dict{bx_device,Watermarks}()
const watermarks_lock = ReentrantLock()

function note_allocation(tensor::Tensor)
    bytes = Int(bx_numel(tensor)) * Int(bx_dtype_size(bx_dtype_of(tensor)))
    Threads.atomic_add!(unpolled_bytes, bytes) + bytes < POLL_BYTES && return
    unpolled_bytes[] = 0
    @lock watermarks_lock relieve_pressure(bx_device_of(tensor))
    nothing
end

function live_bytes(device::bx_device)
    info = Ref(options(bx_memory_info)::bx_memory_info)
    call(bx_memory_describe, device, info)
    Int(info[].live_bytes)
end

ceiling_above(bytes) = bytes + max(LEAST_HEADROOM, bytes ÷ 2)

function relieve_pressure(device::bx_device)
    marks = get!(() -> Watermarks(0, 0), watermarks, device)
    live = live_bytes(device)
    marks.quick, marks.full = min(marks.quick, live), min(marks.full, live)
    live > ceiling_above(marks.quick) || return
    GC.gc(false)
    marks.quick = live_bytes(device)
    marks.quick > ceiling_above(marks.full) || return
    GC.gc(true)
    marks.quick = marks.full = live_bytes(device)
end

function collect_for_allocation(::bx_device, ::Csize_t, attempt::Cint, ::Ptr{Cvoid})
    GC.gc(attempt > 0)
    true
end

function install_memory_hook()
    bx_set_memory_hook(@cfunction(collect_for_allocation, Bool, (bx_device, Csize_t, Cint, Ptr{Cvoid})), C_NULL)
end
