if(NOT CMAKE_C_COMPILER_ID STREQUAL "Clang")
    message(FATAL_ERROR "BORAX_FUZZ needs Clang: configure a new build folder with CC=clang")
endif()

# Coverage of the kernels would only distract the fuzzer.
file(GLOB parsers ${PROJECT_SOURCE_DIR}/src/io/*.c ${PROJECT_SOURCE_DIR}/src/onnx/*.c
     ${PROJECT_SOURCE_DIR}/src/onnx/operators/*.c)
set_source_files_properties(${parsers} TARGET_DIRECTORY borax_objects
                            PROPERTIES COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
if(NOT BORAX_SANITIZE)
    message(FATAL_ERROR "BORAX_FUZZ needs a sanitizer: add -DBORAX_SANITIZE=address,undefined")
endif()

add_executable(borax-fuzz fuzz.c ../io/readers.c)
target_include_directories(borax-fuzz PRIVATE ..)
target_link_libraries(borax-fuzz PRIVATE borax_objects)
target_link_options(borax-fuzz PRIVATE -fsanitize=fuzzer)
set_target_properties(borax-fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Starts corpus/<format> with the generated fixtures that match the patterns.
function(borax_seed_corpus format)
    list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/tests/data/)
    file(GLOB seeds ${ARGN})
    file(COPY ${seeds} DESTINATION ${PROJECT_BINARY_DIR}/corpus/${format})
endfunction()

borax_seed_corpus(safetensors weights/*.safetensors)
borax_seed_corpus(torch weights/*.pt weights/*.pth)
borax_seed_corpus(onnx onnx/*.onnx)
borax_seed_corpus(npy tables/*.npy)
borax_seed_corpus(idx tables/*.idx*)
borax_seed_corpus(csv tables/*.csv)
borax_seed_corpus(config tables/*.json)
borax_seed_corpus(exif images/*.exif)
borax_seed_corpus(image images/*.jpg images/*.png images/*.webp)
