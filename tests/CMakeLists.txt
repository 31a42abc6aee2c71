set(CMAKE_FIND_LIBRARY_SUFFIXES .so .a) # even in a static build
find_path(CMOCKA_INCLUDE_DIR cmocka.h)
find_library(CMOCKA_LIBRARY cmocka)
if(NOT CMOCKA_INCLUDE_DIR OR NOT CMOCKA_LIBRARY)
    message(STATUS "Building without the tests: install libcmocka-dev to get them")
    return()
endif()

file(GLOB sources CONFIGURE_DEPENDS */*.c)
list(FILTER sources EXCLUDE REGEX "/tests/(data|fuzz|install|parity)/[^/]*$")
# bench/checks.c plants faults in workloads of its own, for borax-bench's check to find.
foreach(part check measure roofline subject update_rules workloads/kinds)
    list(APPEND sources ${PROJECT_SOURCE_DIR}/bench/${part}.c)
endforeach()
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
if(BORAX_SANITIZE OR CMAKE_CROSSCOMPILING_EMULATOR)
    set_property(SOURCE io/made.c PROPERTY COMPILE_DEFINITIONS TEST_IS_SLOWED)
endif()
# Tests wait for the device, not for their own code, so they are compiled quickly.
target_compile_options(borax-tests PRIVATE -O1)
set_target_properties(borax-tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_test(NAME borax COMMAND borax-tests)
