# Only NVIDIA's headers are needed here. Its libraries are opened at run time, so that one build starts anywhere.
option(BORAX_WITH_CUDA "Use CUDA and cuDNN if their headers are installed" ${BORAX_ALL_PARTS})
set(BORAX_CUDA_ROOTS "" CACHE STRING "Prefixes that hold NVIDIA's include and lib folders, or its pip wheels")

set(cuda_prefixes "")
foreach(root ${BORAX_CUDA_ROOTS} $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda /opt/cuda)
    file(GLOB wheels ${root}/*/include ${root}/nvidia/*/include)
    list(TRANSFORM wheels REPLACE "/include$" "")
    list(APPEND cuda_prefixes ${root} ${wheels})
endforeach()

set(cuda_includes "")
set(cuda_missing "")
if(BORAX_WITH_CUDA)
    foreach(header cuda.h cuda_runtime_api.h crt/host_defines.h nv/target nvrtc.h cublasLt.h cudnn_graph.h)
        string(MAKE_C_IDENTIFIER BORAX_CUDA_${header} found)
        if(NOT EXISTS "${${found}}/${header}")
            unset(${found} CACHE) # the toolkit was removed, or upgraded
        endif()
        find_path(${found} ${header} HINTS ${cuda_prefixes} PATH_SUFFIXES include)
        mark_as_advanced(${found})
        if(${found})
            list(APPEND cuda_includes ${${found}})
        else()
            list(APPEND cuda_missing ${header})
        endif()
    endforeach()
endif()

if(NOT BORAX_WITH_CUDA OR cuda_missing)
    if(cuda_missing)
        list(JOIN cuda_missing ", " cuda_missing)
        message(STATUS "Building without CUDA (no ${cuda_missing}): install CUDA 12 or 13 and cuDNN 9 to get it")
    endif()
    set(BORAX_HAVE_CUDA 0)
    borax_add_sources(src/backend/cuda/absent.c)
else()
    set(BORAX_HAVE_CUDA 1)
    list(REMOVE_DUPLICATES cuda_includes)
    target_include_directories(borax_objects SYSTEM PUBLIC ${cuda_includes})

    list(TRANSFORM cuda_includes REPLACE "/include/?$" "" OUTPUT_VARIABLE cuda_roots)
    list(PREPEND cuda_roots ${BORAX_CUDA_ROOTS})
    list(JOIN cuda_roots ":" cuda_roots)
    set_source_files_properties(src/backend/cuda/runtime/libraries.c PROPERTIES
                                COMPILE_DEFINITIONS BXI_CUDA_ROOTS="${cuda_roots}")

    borax_add_sources(src/backend/cuda/backend.c src/backend/cuda/dispatch.c src/backend/cuda/*/*.c)

    # NVRTC compiles these at run time. NAME.cu or NAME.h becomes the string bxi_cuda_NAME_text.
    file(GLOB kernel_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_LIST_DIR}/*/*.cu
         ${CMAKE_CURRENT_LIST_DIR}/*/*_shared.h)
    set(declarations "")
    foreach(source ${kernel_sources})
        cmake_path(GET source STEM name)
        borax_embed_text(borax_objects bxi_cuda_${name}_text ${source})
        string(APPEND declarations "extern const char bxi_cuda_${name}_text[];\n")
    endforeach()
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/cuda_texts.h
         CONTENT "/* The kernels' sources. Written by CMake. */\n${declarations}")
endif()
borax_record_part(CUDA ${BORAX_HAVE_CUDA})
