if(NOT CMAKE_C_COMPILER_ID STREQUAL "Clang")
    message(FATAL_ERROR "BORAX_FUZZ needs Clang: configure a new build folder with CC=clang")
endif()

if(NOT BORAX_HAVE_ONNX)
    message(FATAL_ERROR "BORAX_FUZZ needs the ONNX importer")
endif()

# Coverage of the kernels would only distract the fuzzer.
set(patterns formats/* formats/csv/* image/* hub/* onnx/* onnx/operators/* data/split_file models/load train/checkpoint train/optimizer_state
             models/keys models/transformers nn/keys train/recipe train/run_folder train/trainer)
list(TRANSFORM patterns REPLACE ".+" ${PROJECT_SOURCE_DIR}/src/\\0.c)
file(GLOB parsers ${patterns})
set_source_files_properties(${parsers} TARGET_DIRECTORY borax_objects
                            PROPERTIES COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
if(NOT BORAX_SANITIZE)
    message(FATAL_ERROR "BORAX_FUZZ needs a sanitizer: add -DBORAX_SANITIZE=address,undefined")
endif()

add_executable(borax-fuzz fuzz.c folders.c keys.c mutate.c onnx_model.c ../io/readers.c)
target_include_directories(borax-fuzz PRIVATE ..)
target_link_libraries(borax-fuzz PRIVATE borax_objects)
target_link_options(borax-fuzz PRIVATE -fsanitize=fuzzer)
set_target_properties(borax-fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
