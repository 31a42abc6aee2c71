/* borax.hpp. tests/cpp/check builds and runs this with each compiler. It takes a folder to write in. */
#include <borax/borax.hpp>

#include <cmath>
#include <iostream>
#include <sstream>
#include <thread>

namespace bx = borax;
using bx::Tensor;
using bx::Tensors;

namespace {

std::string folder;

void require(bool holds, const char *text, int line) {
    if (!holds) throw std::logic_error("line " + std::to_string(line) + ": " + text);
}
#define REQUIRE(...) require((__VA_ARGS__), #__VA_ARGS__, __LINE__)

bool holds(const Tensor &x, const std::vector<double> &expected) {
    std::vector<double> found = x.to_vector<double>();
    return std::equal(found.begin(), found.end(), expected.begin(), expected.end(),
                      [](double a, double b) { return std::fabs(a - b) < 1e-5; });
}

template <class Body> bool fails(bx_status status, const char *part, const Body &body) {
    try {
        body();
    } catch (const bx::Error &error) {
        return error.status() == status && std::string(error.what()).find(part) != std::string::npos;
    }
    return false;
}

struct Own {
    int number;
};

template <class Body> bool throws_own(const Body &body) {
    try {
        body();
    } catch (const Own &own) {
        return own.number == 7;
    }
    return false;
}

void tensors_and_operators() {
    Tensor x = bx::tensor<float>({1, 2, 3, 4, 5, 6}, {2, -1});
    REQUIRE(x.shape() == bx::Shape{2, 3} && x.dtype() == BX_F32 && x.dim(-1) == 3);
    REQUIRE(holds(2 * x[1] - x[0] / 2 + 0.5, {8, 9.5, 11}));
    REQUIRE((x > 1 && !(x >= 4)).to_vector<bool>() ==
            std::vector<bool>{false, true, true, false, false, false});
    REQUIRE((bx::tensor<int64_t>({INT64_MAX - 1}) + 1).to_vector<int64_t>()[0] == INT64_MAX);
    REQUIRE(holds(bx::clamp(-x[0], nullptr, -2), {-2, -2, -3}));
    REQUIRE(holds(bx::concat({x[0], bx::tensor<float>({0})}, 0), {1, 2, 3, 0}));
    REQUIRE(bx::ones({}).rank() == 0 && bx::zeros({0}).numel() == 0 &&
            bx::tensor<bool>({true}).dtype() == BX_BOOL);
    REQUIRE(bx::tensor(std::vector<float>()).to_vector<float>().empty());
    REQUIRE(holds(bx::split(x, 1, 3)[2], {3, 6}) && holds(bx::top_k(x, 1, 1).second, {2, 2}));
    auto [q, r] = bx::qr(x);
    REQUIRE(holds(bx::matmul(q, r), {1, 2, 3, 4, 5, 6}) &&
            holds(bx::eigh(bx::diag(x[0], 0)).first, {1, 2, 3}));
    REQUIRE(holds(std::get<1>(bx::svd(bx::diag(x[0], 0))), {3, 2, 1}));
    std::ostringstream text;
    text << x.shape() << x;
    REQUIRE(text.str().find("[2, 3]f32") == 0 && text.str().find("6]") != std::string::npos);
}

void variables_are_shared_and_tensors_are_not() {
    Tensor plain = bx::ones({2}), plain_copy = plain, variable = bx::variable(plain),
           variable_copy = variable;
    plain += 1;
    variable *= 3;
    REQUIRE(holds(plain_copy, {1, 1}) && holds(plain, {2, 2}) && holds(variable_copy, {3, 3}));
    REQUIRE(fails(BX_ERROR_ARGUMENT, "variable", [&] { plain.assign(plain); }));
}

template <class T, class = void> constexpr bool takes_bare_axes = false;
template <class T> constexpr bool takes_bare_axes<T, std::void_t<decltype(bx::sum(T(), {0}))>> = true;
static_assert(!takes_bare_axes<Tensor>, "it would sum over every axis");

void options() {
    Tensor images = bx::ones({1, 2, 5, 5}), weight = bx::ones({2, 1, 3, 3});
    auto strided =
        bx::Options<bx_conv_opts>().with(&bx_conv_opts::stride, {2, 2}).with(&bx_conv_opts::groups, 2);
    REQUIRE(bx::conv(images, weight, nullptr, strided).shape() == bx::Shape{1, 2, 2, 2});
    bx_conv_opts without_size{};
    without_size.groups = 2;
    REQUIRE(bx::conv(images, weight, nullptr, without_size).dim(2) == 3);
    REQUIRE(holds(bx::var(bx::arange(0, 2, 1), bx::over({0}).with(&bx_reduce_opts::correction, 0)), {0.25}));
    REQUIRE(bx::resize(images, bx::Options<bx_resize_opts>().with(&bx_resize_opts::to, {3, 4})).dim(3) == 4);
    REQUIRE(bx::zeros({1}, bx::like(images.to(BX_F64))).dtype() == BX_F64);
    REQUIRE(fails(BX_ERROR_ARGUMENT, "at most 3", [&] {
        (void)strided.with(&bx_conv_opts::pad, {1, 1, 1, 1});
    }));
#if __cplusplus >= 202002L
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
    REQUIRE(bx::conv(images, weight, nullptr, {.stride = {2, 2}, .groups = 2}).dim(2) == 2);
#endif
    {
        bx::Precision half(BX_PRECISION_BF16);
        REQUIRE(bx::matmul(images, images).dtype() == BX_BF16);
    }
    REQUIRE(bx_get_precision() == BX_PRECISION_FULL);
}

void errors_are_exceptions_and_leave_no_trace() {
    bx_scope scope = bx_scope_begin();
    REQUIRE(fails(BX_ERROR_SHAPE, "[2] and [3]", [] { bx::ones({2}) + bx::ones({3}); }));
    REQUIRE(fails(BX_ERROR_SHAPE, "cannot become", [] { bx::tensor<float>({1, 2, 3}, {2, 2}); }));
    REQUIRE(fails(BX_ERROR_ARGUMENT, "null", [] { Tensor().shape(); }));
    REQUIRE(fails(BX_ERROR_ARGUMENT, "NULL", [] { bx::relu(Tensor()); }));
    REQUIRE(fails(BX_ERROR_FILE, "absent.npy", [] { bx::read_npy(folder + "/absent.npy"); }));
    REQUIRE(fails(BX_ERROR_ARGUMENT, "resnet19", [] { bx::model_new("resnet19"); }));
    REQUIRE(fails(BX_ERROR_ARGUMENT, "NULL", [] { bx::Module()(bx::ones({1})); }));
    Tensor survivor = bx::ones({1}) * 2;
    REQUIRE(bx_scope_end(scope) == BX_OK && holds(survivor, {2}));
}

void transforms() {
    Tensor x = bx::tensor<double>({1, 2});
    auto cubes = [](const Tensor &v) { return bx::sum(v * v * v); };
    REQUIRE(holds(bx::gradient(cubes, x), {3, 12}) && holds(bx::hessian(cubes, x), {6, 0, 0, 12}));
    REQUIRE(holds(bx::jvp(cubes, {x}, {x})[0], {27}) && holds(bx::vmap(cubes, {x})[0], {1, 8}));
    REQUIRE(holds(bx::vjp(bx::exp, {x * 0}, {x})[0], {1, 2}));
    bx::Tape tape({x});
    REQUIRE(holds(tape.backward(bx::checkpoint(cubes, {x})[0])[x], {3, 12}));
    REQUIRE(fails(BX_ERROR_ARGUMENT, "tape", [&] { tape.backward(cubes(x)); }));

    bx::Compiled both([](const Tensors &in) { return Tensors{in[0] + in[1], in[0] * in[1]}; }, 2);
    std::thread([&] { x = both.run({x, x})[1]; }).join();
    REQUIRE(holds(x, {1, 4}));
    REQUIRE(fails(BX_ERROR_ARGUMENT, "output_count", [&] {
        bx::vmap([](const Tensor &v) { return Tensors{v, v}; }, {x});
    }));
}

void exceptions_pass_through_callbacks() {
    Tensor x = bx::ones({2});
    auto throws = [](const Tensor &) -> Tensor { throw Own{7}; };
    REQUIRE(throws_own([&] { bx::gradient(throws, x); }));
    REQUIRE(throws_own([&] { bx::Compiled{throws}(x); }));
    REQUIRE(throws_own([&] { bx::vmap([&](const Tensor &v) { return bx::gradient(throws, v); }, {x}); }));
    REQUIRE(throws_own([&] { bx::nn::chain({bx::nn::identity(), bx::nn::function(throws)})(x); }));
    REQUIRE(throws_own([&] { bx::onnx_export_function(throws, {x}, 1, folder + "/never.onnx"); }));
    REQUIRE(fails(BX_ERROR_SHAPE, "broadcast",
                  [&] { bx::gradient([](const Tensor &v) { return v + bx::ones({3}); }, x); }));

    /* One that is caught within the callback is over. */
    auto recovers = [](const Tensor &v) {
        return fails(BX_ERROR_SHAPE, "", [&] { bx::reshape(v, {3}); }) ? bx::sum(v * 5) : v;
    };
    REQUIRE(holds(bx::gradient(recovers, x), {5, 5}));
}

bx::Module scaled_layer() {
    bx::Module layer = bx::nn::custom("Scaled", [](const bx::Module &self, const Tensor &x) {
        return self.child("inner")(x) * self.variable("gain");
    });
    layer.add("inner", bx::nn::dense(1, 1));
    layer.declare("gain", {1});
    return layer;
}

void modules_train_save_and_outlive_their_parts() {
    bx::Module model = bx::nn::chain({scaled_layer().named("first"), bx::nn::skip(bx::nn::identity())});
    model.init(1);
    Tensor gain = model.variable("first.gain"), x = bx::unsqueeze(bx::linspace(-1, 1, 8), 1);
    gain.assign(bx::ones({1}));
    bx::Loader loader(bx::dataset_from_tensors({x, 3 * x + 1}),
                      bx::Options<bx_loader_opts>().with(&bx_loader_opts::batch, 8));
    bx::Optimizer sgd(BX_RULE_SGD, model.parameters(), 0.03);
    bx::Compiled step([=](const Tensors &batch) {
        bx::Tape tape(model.parameters());
        Tensor loss = bx::mse_loss(model(batch[0]), batch[1]);
        sgd.step(tape.backward(loss));
        return loss;
    });
    for (int i = 0; i < 300; i++) step.run(loader.next());
    REQUIRE(holds(model(bx::tensor<float>({1}, {1, 1})), {4}));

    model.child("first").save(folder + "/layer.safetensors");
    bx::Module loaded = scaled_layer();
    loaded.load(folder + "/layer.safetensors");
    model.replace("first", bx::nn::identity());
    REQUIRE(holds(loaded.variable("gain") - gain, {0}));
    REQUIRE(fails(BX_ERROR_ARGUMENT, "'first.gain'", [&] { model.variable("first.gain"); }));
    REQUIRE(fails(BX_ERROR_SHAPE, "inner", [&] { loaded(bx::ones({1, 2})); }));
}

void prediction_and_other_objects() {
    bx_model_opts small{};
    small.classes = 3;
    small.height = small.width = 32;
    bx::Module model = bx::model_new("mobilenetv3_small_100", small);
    const char *labels[] = {"cat", "dog", "emu"};
    bx::call<bx_config_set_labels>(bx::call<bx_model_config>(model), labels, 3);
    bx::onnx_export(model, {bx::zeros({1, 3, 32, 32})}, folder + "/model.onnx");
    bx::Predictor own(model), shipped(folder + "/model.onnx");
    Tensor image = bx::full({40, 50, 3}, 99, bx::on(bx::cpu, BX_U8));
    REQUIRE(holds(shipped(image), own(image).to_vector<double>()) && shipped.label(2) == "emu");
    REQUIRE(shipped.task() == BX_TASK_CLASSIFY);

    auto dict = bx::make<bx_dict_new>();
    bx::call<bx_dict_set>(dict, "image", image);
    REQUIRE(bx::call<bx_dict_count>(dict) == 1 && bx::call<bx_dict_get>(dict, "image").dim(1) == 50);
}

size_t live_bytes() {
    bx_memory_info memory{};
    memory.size = sizeof memory;
    bx::call<bx_memory_describe>(bx::cpu, &memory);
    return memory.live_bytes;
}

} // namespace

int main(int count, char **arguments) {
    folder = count > 1 ? arguments[1] : ".";
    try {
        for (auto test :
             {tensors_and_operators, variables_are_shared_and_tensors_are_not, options,
              errors_are_exceptions_and_leave_no_trace, transforms, exceptions_pass_through_callbacks,
              modules_train_save_and_outlive_their_parts, prediction_and_other_objects}) {
            test();
            REQUIRE(live_bytes() == 0);
        }
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
