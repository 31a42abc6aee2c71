/* Bilinear upsampling once more, as your own op: a CUDA kernel, the same on the CPU, and a gradient. */
#include <borax/borax.h>

#include <math.h>

/*
 * The gradient is the transpose, so one function does both directions. Each result gathers its own terms,
 * which needs no atomics and so repeats bit for bit. A macro lets this one text be both C and CUDA source.
 */
// clang-format off
#define BOTH_LANGUAGES(...) static const char shared_source[] = #__VA_ARGS__; __VA_ARGS__
#define DEVICE static

BOTH_LANGUAGES(
typedef struct { long long planes, height, width, scale_y, scale_x, transposed; } geometry;

DEVICE float weight(long long small, long long large, long long scale, long long size) {
    float position = fminf(fmaxf(((float)large + 0.5F) / (float)scale - 0.5F, 0), (float)(size - 1));
    return fmaxf(1 - fabsf(position - (float)small), 0);
}

DEVICE float gather(const float *in, geometry g, long long index) {
    long long up_y = g.transposed ? 1 : g.scale_y, down_y = g.scale_y / up_y;
    long long up_x = g.transposed ? 1 : g.scale_x, down_x = g.scale_x / up_x;
    long long x = index % (g.width * up_x), y = index / (g.width * up_x) % (g.height * up_y);
    long long plane = index / (g.width * up_x * g.height * up_y);
    float sum = 0;
    for (long long i = (y / up_y - 1) * down_y; i < (y / up_y + 2) * down_y; i++)
        for (long long j = (x / up_x - 1) * down_x; j < (x / up_x + 2) * down_x; j++)
            if (i >= 0 && i < g.height * down_y && j >= 0 && j < g.width * down_x)
                sum += in[(plane * g.height * down_y + i) * g.width * down_x + j] *
                       weight(g.transposed ? y : i, g.transposed ? i : y, g.scale_y, g.height) *
                       weight(g.transposed ? x : j, g.transposed ? j : x, g.scale_x, g.width);
    return sum;
}
)
// clang-format on

static const char kernel_source[] =
    "\nextern \"C\" __global__ void upsample(const float *in, float *out, geometry g, long long count) {\n"
    "    long long index = blockIdx.x * (long long)blockDim.x + threadIdx.x;\n"
    "    if (index < count) out[index] = gather(in, g, index);\n"
    "}\n";

typedef struct upsampler {
    bx_op *op;
    bx_cuda_kernel *kernel;
} upsampler;

static long long result_count(geometry g) {
    return g.planes * g.height * g.width * (g.transposed ? 1 : g.scale_y * g.scale_x);
}

static void describe(const bx_op_call *call, bx_shape *shapes, bx_dtype *dtypes) {
    const geometry *g = call->attrs;
    if (dtypes[0] != BX_F32) bx_raise(BX_ERROR_DTYPE, "it takes f32");
    shapes[0] = bx_shape_of(call->inputs.items[0]);
    shapes[0].dims[2] = g->height * (g->transposed ? 1 : g->scale_y);
    shapes[0].dims[3] = g->width * (g->transposed ? 1 : g->scale_x);
}

static bx_status run_on_cpu(const bx_op_call *call, const bx_buffer *const *in, const bx_buffer *const *out) {
    const geometry *g = call->attrs;
    for (long long i = 0; i < result_count(*g); i++) ((float *)out[0]->data)[i] = gather(in[0]->data, *g, i);
    return BX_OK;
}

static bx_status run_on_gpu(const bx_op_call *call, const bx_buffer *const *in, const bx_buffer *const *out) {
    geometry g = *(const geometry *)call->attrs;
    long long count = result_count(g);
    void *source = in[0]->data, *target = out[0]->data;
    return bx_cuda_launch(((const upsampler *)call->context)->kernel, out[0]->device,
                          (void *[]){&source, &target, &g, &count},
                          BX_OPTS(cuda_launch, .grid = {(uint32_t)((count + 255) / 256)}, .block = {256}));
}

/* A rule is ordinary ops, here this very op, so it can be differentiated again. */
static void vjp(const bx_op_call *call, bx_list upstream, bx_tensor **grads) {
    geometry opposite = *(const geometry *)call->attrs;
    opposite.transposed = !opposite.transposed;
    bx_op_apply(((const upsampler *)call->context)->op, &opposite, upstream, grads);
}

static void upsample(bx_list inputs, bx_tensor **outputs, void *context) {
    bx_tensor *x = inputs.items[0];
    geometry g = {bx_dim(x, 0) * bx_dim(x, 1), bx_dim(x, 2), bx_dim(x, 3), .scale_y = 2, .scale_x = 3};
    bx_op_apply(((const upsampler *)context)->op, &g, inputs, outputs);
}

/* A mistake in the source is reported with its line. */
static void compile_kernel(upsampler *self) {
    char source[sizeof shared_source + sizeof kernel_source];
    (void)snprintf(source, sizeof source, "%s%s", shared_source, kernel_source);
    const char *flags[] = {"-DDEVICE=__device__"};
    self->kernel =
        bx_cuda_compile(source, "upsample", BX_OPTS(cuda_compile, .flags = flags, .flag_count = 1));
}

int main(void) {
    bx_device device = bx_device_best();
    bx_scope scope = bx_scope_begin();
    upsampler self = {NULL, NULL};
    if (device.kind == BX_DEVICE_CUDA) compile_kernel(&self);
    self.op = bx_op_new("my_upsample",
                        BX_OPTS(op, .attrs_size = sizeof(geometry), .context = &self, .describe = describe,
                                .cpu = run_on_cpu, .cuda = run_on_gpu, .vjp = vjp));

    bx_tensor *x = bx_reshape(bx_arange(0, 8, 1, BX_OPTS(tensor, .device = device)), BX_SHAPE(1, 2, 2, 2));
    bx_tensor *y, *gradient;
    bx_vjp(upsample, &self, BX_LIST(x), BX_LIST(bx_scalar(1)), &y, &gradient);
    bx_tensor *built_in = bx_resize(x, BX_OPTS(resize, .scale = {2, 3}, .mode = BX_INTERPOLATION_LINEAR));
    printf("it %s bx_resize\n",
           bx_item(bx_vector_norm(bx_sub(y, built_in), NULL)) < 1e-5 ? "matches" : "differs from");
    bx_print(gradient, stdout, NULL);

    /* The op has no jvp rule, so forward mode says just that. */
    if (bx_scope_status() == BX_OK && bx_jvp(upsample, &self, BX_LIST(x), BX_LIST(x), NULL, &y, 1) != BX_OK) {
        puts(bx_last_error());
        bx_clear_error();
    }

    bx_op_free(self.op);
    bx_cuda_kernel_free(self.kernel);
    if (bx_scope_end(scope) == BX_OK) return 0;
    (void)fprintf(stderr, "%s\n", bx_last_error());
    return 1;
}
