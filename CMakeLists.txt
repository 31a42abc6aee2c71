cmake_minimum_required(VERSION 3.22)
project(borax VERSION 1.0.0 DESCRIPTION "Deep learning in C, on CPUs and NVIDIA GPUs" LANGUAGES C)

option(BORAX_WERROR "Treat warnings as errors" OFF)
option(BORAX_BUILD_TESTS "Build the tests, if cmocka is installed" ${PROJECT_IS_TOP_LEVEL})
option(BORAX_BUILD_PROGRAMS "Build the command line, the benchmark and the examples" ${PROJECT_IS_TOP_LEVEL})
option(BORAX_INSTALL "Add the rules that install and package Borax" ${PROJECT_IS_TOP_LEVEL})
option(BORAX_ALL_PARTS "The default of each BORAX_WITH_ switch" ON)
option(BORAX_STATIC "Build no shared library, and link the programs statically" OFF)
option(BORAX_FUZZ "Build borax-fuzz, which needs Clang and BORAX_SANITIZE" OFF)
set(BORAX_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)

include(GNUInstallDirs)
include(cmake/helpers.cmake)
if(BORAX_STATIC)
    set(CMAKE_FIND_LIBRARY_SUFFIXES .a)
endif()
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS C)
find_package(PkgConfig)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wundef
                    -Wno-missing-field-initializers $<$<BOOL:${BORAX_WERROR}>:-Werror>)
# Outside the vector kernels a * b + c rounds twice on every processor, so that seeds and pixels agree across them.
add_compile_options(-ffp-contract=off)
# An enclosing project that names no build type still gets optimised kernels.
add_compile_options($<$<CONFIG:>:-O2>)
if(BORAX_SANITIZE)
    add_compile_options(-fsanitize=${BORAX_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${BORAX_SANITIZE})
endif()

# The library's objects. The tests link them directly, to reach internal functions.
add_library(borax_objects OBJECT)
target_include_directories(borax_objects PUBLIC include src)
target_include_directories(borax_objects SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)

# GCC copies and clears an array's descriptor with `rep movs` and `rep stos`, which are slow to start: about a
# twentieth of a small op. Calls to libc are quicker.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    target_compile_options(borax_objects PRIVATE -mstringop-strategy=libcall)
endif()
target_compile_options(borax_objects PRIVATE -fno-plt -fno-semantic-interposition)

if(BORAX_STATIC)
    # A project that looked for OpenMP itself would find its shared library.
    target_compile_options(borax_objects PUBLIC ${OpenMP_C_FLAGS})
    target_link_libraries(borax_objects PUBLIC Threads::Threads ${OpenMP_C_LIBRARIES} m ${CMAKE_DL_LIBS})
else()
    target_link_libraries(borax_objects PUBLIC Threads::Threads OpenMP::OpenMP_C m ${CMAKE_DL_LIBS})
endif()

# A folder with dependencies of its own has a sources.cmake; any other is compiled whole.
foreach(folder base core backend/cpu backend/cuda ops transform compile formats image hub nn dist data models onnx
               predict tasks train)
    if(EXISTS ${PROJECT_SOURCE_DIR}/src/${folder}/sources.cmake)
        include(src/${folder}/sources.cmake)
    else()
        borax_add_sources(src/${folder}/*.c)
    endif()
endforeach()
borax_write_parts()
set(BORAX_FOUND_CUDA ${BORAX_HAVE_CUDA} CACHE INTERNAL "Whether CUDA's headers were found; the scripts ask")

# Everything but the tests.
add_custom_target(borax_programs)

if(BORAX_STATIC OR BORAX_INSTALL)
    include(cmake/static.cmake)
endif()
if(BORAX_STATIC)
    add_library(borax INTERFACE)
    target_link_libraries(borax INTERFACE borax_static)
else()
    add_library(borax SHARED)
    target_link_libraries(borax PRIVATE borax_objects)
    target_include_directories(borax PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
    # Thread-exit hooks and OpenMP's pool outlive dlclose, so the code must stay mapped.
    target_link_options(borax PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
    set_target_properties(borax PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
    add_dependencies(borax_programs borax)
endif()
add_library(borax::borax ALIAS borax)

if(BORAX_BUILD_PROGRAMS)
    set(programs cli bench examples)
    if(BORAX_STATIC)
        set(programs cli)
    endif()
    foreach(folder ${programs})
        if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
            add_subdirectory(${folder})
        endif()
    endforeach()
endif()

if(SKBUILD)
    add_subdirectory(python)
endif()

if(BORAX_INSTALL)
    include(cmake/install.cmake)
endif()
if(BORAX_INSTALL AND NOT BORAX_STATIC)
    include(cmake/package.cmake)
endif()

if(BORAX_BUILD_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()

if(BORAX_FUZZ)
    add_subdirectory(tests/fuzz)
endif()
