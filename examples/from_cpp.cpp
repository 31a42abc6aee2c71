/* From C++: trains a small network with a compiled step, exports it, and runs the file. */
#include <borax/borax.hpp>

#include <iostream>

namespace bx = borax;

static void run(const std::string &path) {
    bx_device device = bx::device_best();
    bx::Tensor x = bx::unsqueeze(bx::linspace(-3, 3, 256, bx::on(device)), 1), y = bx::sin(x);

    bx::Module model =
        bx::nn::chain({bx::nn::dense(1, 32), bx::nn::activation(bx_gelu), bx::nn::dense(32, 1)});
    model.move_to(device);
    model.init(1);
    bx::Optimizer adam(BX_RULE_ADAM, model.parameters(), 0.02);

    bx::Compiled step([&](const bx::Tensors &batch) {
        bx::Tape tape(model.parameters());
        bx::Tensor loss = bx::mean(bx::square(model(batch[0]) - batch[1]));
        adam.step(tape.backward(loss));
        return loss;
    });
    for (int i = 0; i <= 600; i++) {
        bx::Tensor loss = step(x, y);
        if (i % 200 == 0) std::cout << "step " << i << ": loss " << loss.item() << '\n';
    }

    bx::onnx_export(model, {x}, path);
    bx::Module shipped = bx::onnx_load(path);
    std::cout << "sin(1) is about " << shipped(bx::tensor<float>({1}, {1, 1})).item() << '\n';
}

int main(int count, char **arguments) {
    try {
        run(count > 1 ? arguments[1] : "sine.onnx");
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
