# The extension, and what a wheel holds beside it: the library and the command line.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB sources CONFIGURE_DEPENDS src/*.c)
file(GLOB table_inputs CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/borax/*.h ${PROJECT_SOURCE_DIR}/scripts/bindings/*.py)
set(table ${CMAKE_CURRENT_BINARY_DIR}/table.c)
add_custom_command(OUTPUT ${table} COMMAND Python::Interpreter -B -m scripts.bindings --python-table ${table}
                   WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} DEPENDS ${table_inputs} VERBATIM)
# The table's functions only pass their arguments on, and there are hundreds.
set_source_files_properties(${table} PROPERTIES COMPILE_OPTIONS "-O1;-fno-strict-aliasing")

Python_add_library(borax_python MODULE ${sources} ${table})
target_include_directories(borax_python PRIVATE src)
target_link_libraries(borax_python PRIVATE borax)
# Python's stable ABI of 3.11, so that one wheel serves every later version.
target_compile_definitions(borax_python PRIVATE Py_LIMITED_API=0x030B0000)
borax_link_as_installed(borax_python OUTPUT_NAME _c SUFFIX .abi3.so INSTALL_RPATH $ORIGIN)
add_dependencies(borax_python borax_cli)

install(TARGETS borax_python DESTINATION borax COMPONENT python)
install(PROGRAMS $<TARGET_FILE:borax_cli> DESTINATION borax COMPONENT python)
# A wheel cannot hold links, so each library has the name that it is loaded by.
foreach(library borax borax_dist)
    if(TARGET ${library})
        install(FILES $<TARGET_FILE:${library}> RENAME $<TARGET_SONAME_FILE_NAME:${library}> DESTINATION borax
                COMPONENT python)
    endif()
endforeach()
