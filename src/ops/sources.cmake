borax_add_sources(src/ops/*.c src/ops/onnx/*.c)
