# Elementwise expressions, and running one as a single loop.

"An op on other nodes or, where `op` is `nothing`, an array or a number."
mutable struct Node
    const op::Any
    const type::DataType
    const operands::Vector{Node}
    const value::Any
end

leaf(@nospecialize(value)) = Node(nothing, eltype(value), Node[], value)
is_constant(node::Node) = node.value isa Number
apply(@nospecialize(op), type::DataType, operands::Node...) = Node(op, type, Node[operands...], nothing)

function converted(node::Node, type::DataType)
    node.type == type ? node : is_constant(node) ? leaf(convert(type, node.value)) : apply(bx_cast, type, node)
end

function choose(condition::Node, yes::Node, no::Node)
    yes === no && return yes
    yes.value === true && no.value === false && return condition
    type = promote_type(yes.type, no.type)
    apply(bx_where, type, condition, converted(yes, type), converted(no, type))
end

"An op on the results of earlier steps or, where `op` is `nothing`, the input whose number is its one operand."
struct Step
    op::Any
    type::DataType
    operands::Vector{Int}
end

Base.:(==)(a::Step, b::Step) = a.op === b.op && a.type === b.type && a.operands == b.operands
Base.hash(step::Step, seed::UInt) = hash(step.operands, hash(objectid(step.op), hash(objectid(step.type), seed)))

"An expression as steps, with what it repeats done once. Numbers are inputs, so that one loop serves all their values."
struct Program
    steps::Vector{Step}
    inputs::Vector{Any}
end

function Program(root::Node)
    program = Program(Step[], [])
    place!(program, root, IdDict{Node,Int}())
    program
end

function place!(program::Program, node::Node, places::IdDict{Node,Int})::Int
    haskey(places, node) && return places[node]
    operands = Int[place!(program, operand, places) for operand in node.operands]
    if isnothing(node.op)
        known = findfirst(input -> input === node.value, program.inputs)
        push!(operands, isnothing(known) ? length(push!(program.inputs, node.value)) : known)
    end
    step = Step(node.op, node.type, operands)
    known = findfirst(==(step), program.steps)
    places[node] = isnothing(known) ? length(push!(program.steps, step)) : known
end

function run_steps(steps::Vector{Step}, inputs::Vector{Tensor})
    results = Tensor[]
    for step in steps
        result = isnothing(step.op) ? inputs[only(step.operands)] :
                 step.op === bx_cast ? results[only(step.operands)] : call(step.op, results[step.operands]...)
        push!(results, cast(result, step.type))
    end
    last(results)
end

const MOST_LOOPS = 512
const loops = Dict{Vector{Step},Plan}()
const loops_lock = ReentrantLock()

function evaluate(root::Node, device::bx_device)::Tensor
    (; steps, inputs) = Program(root)
    tensors = Tensor[tensor(input, device) for input in inputs]
    # A transform sees each op anyway, and `compile` fuses them itself.
    (is_transforming() || count(step -> !isnothing(step.op), steps) <= 1) && return run_steps(steps, tensors)
    loop = @lock loops_lock begin
        length(loops) > MOST_LOOPS && empty!(loops)
        get!(() -> Plan(symbols -> Tensor[run_steps(steps, symbols)], 1), loops, steps)
    end
    only(loop(map(snapshot, tensors)))
end
