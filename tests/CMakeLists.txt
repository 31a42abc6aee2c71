find_path(CMOCKA_INCLUDE_DIR cmocka.h)
find_library(CMOCKA_LIBRARY cmocka)
if(NOT CMOCKA_INCLUDE_DIR OR NOT CMOCKA_LIBRARY)
    message(STATUS "Building without the tests: install libcmocka-dev to get them")
    return()
endif()

file(GLOB sources CONFIGURE_DEPENDS */*.c)
list(FILTER sources EXCLUDE REGEX "/tests/(data|fuzz|install|parity)/[^/]*$")
add_executable(borax-tests ${sources})
target_include_directories(borax-tests PRIVATE . ${CMOCKA_INCLUDE_DIR})
target_link_libraries(borax-tests PRIVATE borax_objects ${CMOCKA_LIBRARY})
target_compile_definitions(borax-tests PRIVATE TEST_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
if(CMAKE_CROSSCOMPILING_EMULATOR)
    list(JOIN CMAKE_CROSSCOMPILING_EMULATOR "\",\"" emulator)
    set_property(SOURCE support/spawn.c PROPERTY COMPILE_DEFINITIONS TEST_EMULATOR="${emulator}")
endif()
# faults/ledger.c counts the blocks that the library holds, and faults/file_system.c refuses its calls.
target_link_options(borax-tests PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=reallocarray,--wrap=free
                                        LINKER:--wrap=fsync,--wrap=flock)
# Tests wait for the device, not for their own code, so they are compiled quickly.
target_compile_options(borax-tests PRIVATE -O1)
set_target_properties(borax-tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_test(NAME borax COMMAND borax-tests)
