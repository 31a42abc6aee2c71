borax_add_sources(src/backend/cpu/*.c src/backend/cpu/loop/*.c src/backend/cpu/product/*.c src/backend/cpu/image/*.c
                  src/backend/cpu/index/*.c src/backend/cpu/recurrent/*.c src/backend/cpu/vector/primitives.c
                  src/backend/cpu/vector/narrow_primitives.c)
borax_add_sources(src/backend/cpu/linalg/*.c src/backend/cpu/fft/fft.c src/backend/cpu/fft/lines.c
                  src/backend/cpu/fft/plan.c)

borax_optional_library(ONEDNN PACKAGE libdnnl-dev HEADER oneapi/dnnl/dnnl.h LIBRARY dnnl LOAD_ON_USE
                       DECLARES dnnl_primitive_attr_set_fpmath_mode)
if(BORAX_HAVE_ONEDNN)
    borax_add_sources(src/backend/cpu/vendor/onednn_plan.c src/backend/cpu/vendor/onednn.c
                      src/backend/cpu/vendor/onednn_library.c)
else()
    borax_add_sources(src/backend/cpu/vendor/onednn_absent.c)
endif()

# The pthread build of OpenBLAS would start a second thread pool. Debian keeps the OpenMP one in a folder of its
# own, and Fedora names it libopenblaso.
if(PKG_CONFIG_FOUND AND NOT CMAKE_CROSSCOMPILING)
    pkg_check_modules(openblas QUIET openblas)
endif()
borax_optional_library(OPENBLAS PACKAGE libopenblas-openmp-dev HEADER openblas_config.h LIBRARY openblaso openblas
                       SUBFOLDERS openblas LOAD_ON_USE
                       HINTS /usr/include/${CMAKE_LIBRARY_ARCHITECTURE}/openblas-openmp
                             /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/openblas-openmp
                             ${openblas_INCLUDE_DIRS} ${openblas_LIBRARY_DIRS})

# Most of libmvec's functions, this one among them, came with glibc 2.35.
include(CheckLibraryExists)
check_library_exists(mvec _ZGVdN8v_erff "" BORAX_LIBMVEC_FOUND)
option(BORAX_WITH_LIBMVEC "Use glibc's vector maths library if it is installed" ${BORAX_ALL_PARTS})
set(has_libmvec 0)
if(BORAX_WITH_LIBMVEC AND BORAX_LIBMVEC_FOUND)
    set(has_libmvec 1)
    target_link_libraries(borax_objects PUBLIC mvec)
endif()

# The vector primitives, once for each instruction set. Without errno and traps, sqrt and floor vectorise.
function(borax_add_vector_primitives isa)
    set(folder ${PROJECT_SOURCE_DIR}/src/backend/cpu/vector)
    set(source ${folder}/${isa}.c ${folder}/packed_${isa}.c ${PROJECT_SOURCE_DIR}/src/backend/cpu/fft/${isa}.c)
    target_sources(borax_objects PRIVATE ${source})
    # Not in parts.h, or every switch would recompile this slow file.
    set_property(SOURCE ${folder}/${isa}.c PROPERTY COMPILE_DEFINITIONS BORAX_USE_LIBMVEC=${has_libmvec})
    # Clang keeps a block of sums in registers only at -O3.
    set(level $<IF:$<C_COMPILER_ID:Clang>,-O3,-O2>)
    set_property(SOURCE ${source} PROPERTY COMPILE_OPTIONS -fno-math-errno -fno-trapping-math ${ARGN}
                                                           -ffp-contract=$<IF:$<C_COMPILER_ID:Clang>,on,fast>
                                                           $<$<NOT:$<CONFIG:Debug>>:${level}>)
    # Some rows of the opcode table call libm, so their loops stay scalar.
    set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS $<$<C_COMPILER_ID:Clang>:-Wno-pass-failed>)
    if(BORAX_SANITIZE)
        set_property(SOURCE ${PROJECT_SOURCE_DIR}/src/backend/cpu/fft/${isa}.c APPEND PROPERTY COMPILE_DEFINITIONS
                                                                                              BORAX_COMPACT_LOOPS)
    endif()
    # Instrumenting the unrolled convolutions takes minutes, so sanitizers check one rolled-up copy of them.
    if(BORAX_SANITIZE AND isa STREQUAL portable)
        set_property(SOURCE ${folder}/packed_${isa}.c APPEND PROPERTY COMPILE_DEFINITIONS BORAX_COMPACT_LOOPS)
    elseif(BORAX_SANITIZE)
        set_property(SOURCE ${folder}/packed_${isa}.c APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=all)
    endif()
endfunction()

# One file of inner loops, with the flags of its instruction set.
function(borax_add_vector_file name)
    set(source ${PROJECT_SOURCE_DIR}/src/backend/cpu/vector/${name}.c)
    target_sources(borax_objects PRIVATE ${source})
    set_property(SOURCE ${source} PROPERTY COMPILE_OPTIONS -fno-trapping-math ${ARGN}
                                                           -ffp-contract=$<IF:$<C_COMPILER_ID:Clang>,on,fast>
                                                           $<$<NOT:$<CONFIG:Debug>>:$<IF:$<C_COMPILER_ID:Clang>,-O3,-O2>>)
    if(BORAX_SANITIZE AND name MATCHES portable)
        set_property(SOURCE ${source} APPEND PROPERTY COMPILE_DEFINITIONS BORAX_COMPACT_LOOPS)
    elseif(BORAX_SANITIZE)
        set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=all)
    endif()
endfunction()

borax_add_vector_primitives(portable)
borax_add_vector_file(narrow_portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    # From version 13, GCC would leave some running sums unfused, and two methods for one product would round apart.
    set(always_fuse "")
    if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_C_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
        set(always_fuse --param=avoid-fma-max-bits=0)
    endif()
    set(avx2 -mavx2 -mfma ${always_fuse})
    set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
    foreach(isa avx2 avx512)
        borax_add_vector_primitives(${isa} ${${isa}})
        borax_add_vector_file(chain_${isa} ${${isa}})
        borax_add_vector_file(narrow_${isa} ${${isa}})
    endforeach()
    borax_add_vector_file(narrow_avx_vnni ${avx2} -mavxvnni)
    borax_add_vector_file(narrow_avx512_vnni ${avx512} -mavx512vnni)
    borax_add_vector_file(narrow_avx512_bf16 ${avx512} -mavx512bf16)
    borax_add_vector_file(narrow_amx ${avx512} -mamx-tile -mamx-int8 -mamx-bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    borax_add_vector_file(narrow_arm_dot -march=armv8.2-a+dotprod)
endif()
