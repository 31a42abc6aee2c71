# Calling the library: a context for each task, ownership, errors and callbacks.

"A failure in the library for which Julia has no exception of its own."
struct BoraxError <: Exception
    status::bx_status
    message::String
end

Base.showerror(io::IO, error::BoraxError) = print(io, "BoraxError: ", error.message)

"An object of the library's, which the collector frees."
mutable struct Owned{T}
    const pointer::Ptr{T}
    Owned(pointer::Ptr{T}) where {T} = finalizer(free, new{T}(pointer))
end

const Tensor = Owned{bx_tensor}

# Freeing needs no particular context and no Julia lock, so any thread may run it.
free(object::Owned) = LibBorax.release(object.pointer)
Base.unsafe_convert(::Type{Ptr{T}}, object::Owned{T}) where {T} = object.pointer
Base.deepcopy_internal(object::Owned, ::IdDict) = object

struct TensorList
    tensors::Vector{Tensor}
    pointers::Vector{Ptr{bx_tensor}}
end

Base.cconvert(::Type{bx_list}, tensors::Vector{Tensor}) = TensorList(tensors, [tensor.pointer for tensor in tensors])
Base.unsafe_convert(::Type{bx_list}, list::TensorList) = bx_list(length(list.pointers), pointer(list.pointers))
Base.cconvert(::Type{Ptr{T}}, options::T) where {T<:LibBorax.Sized} = Ref(options)

"A struct of options with the given members, and zero, which means the default, for the rest."
function options(T::Type; members...)
    @nospecialize
    bytes = zeros(UInt8, sizeof(T))
    GC.@preserve bytes begin
        unsafe_store!(Ptr{Csize_t}(pointer(bytes)), sizeof(T))
        for name in keys(members)
            index = Base.fieldindex(T, name)
            unsafe_store!(Ptr{fieldtype(T, index)}(pointer(bytes) + fieldoffset(T, index)), members[name])
        end
        unsafe_load(Ptr{T}(pointer(bytes)))
    end
end

some(number) = bx_optional(true, number)

function new_context()
    pointer = bx_context_new(C_NULL)
    pointer == C_NULL && throw(OutOfMemoryError())
    Owned(pointer)
end

task_context() = get!(new_context, task_local_storage(), :borax_context)::Owned{bx_context}

"Runs `f` in a context of its own, where no tape or trace of this task's sees it."
outside_transforms(f) = task_local_storage(f, :borax_context, new_context())

"Calls a C function in the task's context. Failures are thrown, and what the caller must free comes back `Owned`."
function call(f, arguments...)
    @nospecialize
    context = task_context()
    # Nothing between these two may yield, since the thread must be the same at both.
    bx_context_enter(context)
    result = try
        accept(f, f(arguments...))
    finally
        bx_context_leave(context)
    end
    result isa Tensor && note_allocation(result)
    result
end

function accept(@nospecialize(f), @nospecialize(result))
    if result isa bx_status
        result == BX_OK || throw_error(result, bx_last_error())
    elseif result isa Ptr && LibBorax.gives_ownership(f)
        result == C_NULL && throw_error(bx_last_status(), bx_last_error())
        return own(result)
    end
    result
end

own(pointer::Ptr) = Owned(pointer)

function own(pointer::Ptr{bx_tensor})
    tensor = Owned(bx_keep(pointer)) # inside a callback, a scope would free it
    status = bx_status_of(tensor)
    status == BX_OK || GC.@preserve tensor throw_error(status, bx_error_of(tensor))
    tensor
end

function own(pointer::Ptr{bx_module})
    object = Owned(pointer)
    status = bx_module_check(object)
    status == BX_OK ? object : throw_error(status, bx_last_error())
end

function throw_error(status::bx_status, text)
    message = unsafe_string(text)
    bx_clear_error()
    status == BX_ERROR_SHAPE && throw(DimensionMismatch("$message (the library lists sizes last first, and counts axes from 0)"))
    throw(status == BX_ERROR_ARGUMENT ? ArgumentError(message) : BoraxError(status, message))
end

"Calls a function whose last argument is an array that it fills with `count` tensors."
function call_for_tensors(f, count::Int, arguments...)
    @nospecialize f arguments
    pointers = fill(Ptr{bx_tensor}(C_NULL), count)
    try
        call(f, arguments..., pointers)
    catch
        foreach(bx_free, pointers)
        rethrow()
    end
    tensors = Tensor[Owned(bx_keep(pointer)) for pointer in pointers]
    foreach(note_allocation, tensors)
    tensors
end

# ---- Callbacks ----

"A function from tensors to tensors that the library calls. An exception waits here while the C frames return."
mutable struct Callback
    body::Any
    exception::Union{Nothing,Some}
end

Callback(body) = Callback(body, nothing)
Base.unsafe_convert(::Type{Ptr{Cvoid}}, callback::Callback) = pointer_from_objref(callback)

function run_callback(inputs::bx_list, outputs::Ptr{Ptr{bx_tensor}}, address::Ptr{Cvoid})
    callback = unsafe_pointer_to_objref(address)::Callback
    task, context = current_task(), task_context()
    # The body may yield, but the C frames below it belong to this thread.
    was_sticky, task.sticky = task.sticky, true
    bx_context_leave(context)
    try
        results = callback.body(Tensor[call(bx_share, unsafe_load(inputs.items, i)) for i in 1:inputs.count])
        bx_context_enter(context)
        for (i, result) in enumerate(results::Vector{Tensor})
            unsafe_store!(outputs, bx_share(result), i)
        end
    catch exception
        callback.exception = Some(exception)
        bx_context_enter(context)
        bx_raise(BX_ERROR_CANCELED, "a Julia function threw an exception")
    end
    task.sticky = was_sticky
    nothing
end

function run_unary_callback(input::Ptr{bx_tensor}, address::Ptr{Cvoid})
    slots = [input, Ptr{bx_tensor}(C_NULL)]
    GC.@preserve slots run_callback(bx_list(1, pointer(slots)), pointer(slots, 2), address)
    slots[2]
end

function_pointer() = @cfunction(run_callback, Cvoid, (bx_list, Ptr{Ptr{bx_tensor}}, Ptr{Cvoid}))
unary_function_pointer() = @cfunction(run_unary_callback, Ptr{bx_tensor}, (Ptr{bx_tensor}, Ptr{Cvoid}))

"Runs `f`, which hands `callback` to the library, and throws the callback's own exception if it had one."
function rethrowing(f, callback::Callback)
    try
        GC.@preserve callback f()
    catch
        exception, callback.exception = callback.exception, nothing
        isnothing(exception) ? rethrow() : rethrow(something(exception))
    end
end

"A function of tensors that the library has compiled."
struct Plan
    compiled::Owned{bx_compiled}
    callback::Callback
    output_count::Int
    lock::ReentrantLock # a task that waited inside the library for another's trace would block its whole thread
end

function Plan(@nospecialize(body), output_count::Int)
    callback = Callback(body)
    Plan(call(bx_compile, function_pointer(), callback, output_count, C_NULL), callback, output_count, ReentrantLock())
end

function (plan::Plan)(inputs::Vector{Tensor})
    @lock plan.lock rethrowing(() -> call_for_tensors(bx_call, plan.output_count, plan.compiled, inputs), plan.callback)
end

# ---- The transforms in force ----

"One run of a function under `compile`, and the objects that its plan needs kept alive."
struct Trace
    id::Int
    kept::Vector{Any}
end

Base.@kwdef mutable struct Mode
    differentiating::Bool = false
    symbolic::Bool = false # values cannot be read, as under `compile` and `mapslices`
    trace::Union{Nothing,Trace} = nothing
end

# Tasks inherit it. So a result from a task started inside `gradient` stays a tensor, and the tape notices it.
const MODE = ScopedValue(Mode())

mode() = MODE[]::Mode
is_transforming() = mode().differentiating || mode().symbolic

function with_mode(f; differentiating = mode().differentiating, symbolic = mode().symbolic, trace = mode().trace)
    @nospecialize f
    inner = Mode(; differentiating, symbolic, trace)
    try
        with(f, MODE => inner)
    finally
        inner.differentiating, inner.symbolic, inner.trace = false, false, nothing # for tasks that outlive it
    end
end

"Changes whenever the task draws from Julia's generator, which a function that is run only once must not do."
random_state() = current_task().rngState0
