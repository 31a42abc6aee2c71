# What `cmake --install` puts in place: both libraries, the headers, the command line, the manuals, and the
# files by which pkg-config and find_package discover them. The installed tree can be moved.
include(CMakePackageConfigHelpers)

# Libraries that were found outside the system's folders are still found after installing.
if(NOT BORAX_STATIC)
    borax_link_as_installed(borax INSTALL_RPATH_USE_LINK_PATH ON)
endif()

install(TARGETS borax EXPORT borax-shared)
install(TARGETS borax_static EXPORT borax-static)
install(DIRECTORY include/borax TYPE INCLUDE)
install(FILES README.md CHANGELOG.md TYPE DOC OPTIONAL)
install(FILES LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY docs TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/borax)
install(EXPORT borax-shared NAMESPACE borax:: DESTINATION ${package_folder})
install(EXPORT borax-static NAMESPACE borax:: DESTINATION ${package_folder})
write_basic_package_version_file(borax-config-version.cmake COMPATIBILITY SameMajorVersion)
configure_file(cmake/borax-config.cmake.in borax-config.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/borax-config.cmake ${PROJECT_BINARY_DIR}/borax-config-version.cmake
        DESTINATION ${package_folder})

# The linker flags that a user of the static library needs.
function(borax_private_flags result)
    set(flags "")
    foreach(library ${ARGN})
        if(library STREQUAL "Threads::Threads")
            list(APPEND flags -pthread)
        elseif(library STREQUAL "OpenMP::OpenMP_C")
            list(APPEND flags ${OpenMP_C_FLAGS})
        elseif(IS_ABSOLUTE ${library})
            cmake_path(GET library PARENT_PATH folder)
            if(NOT folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
                list(APPEND flags -L${folder} -Wl,-rpath,${folder})
            endif()
            string(REGEX REPLACE ".*/lib([^/]+)\\.(so|a)$" "-l\\1" flag ${library})
            list(APPEND flags ${flag})
        else()
            list(APPEND flags -l${library})
        endif()
    endforeach()
    list(JOIN flags " " flags)
    set(${result} ${flags} PARENT_SCOPE)
endfunction()

borax_private_flags(private_flags ${dependencies})
file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/borax.pc.in borax.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/borax.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(TARGET borax_cli AND NOT CMAKE_CROSSCOMPILING)
    add_custom_command(OUTPUT borax.1
                       COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:borax_cli> -DOUTPUT=borax.1
                               -DVERSION=${PROJECT_VERSION} -P ${CMAKE_CURRENT_LIST_DIR}/manual.cmake
                       DEPENDS borax_cli cmake/manual.cmake cmake/borax.1.in VERBATIM)
    add_custom_target(borax_manual ALL DEPENDS borax.1)
    add_dependencies(borax_programs borax_manual)
    install(FILES ${PROJECT_BINARY_DIR}/borax.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
    file(GLOB headers CONFIGURE_DEPENDS include/borax/*.h)
    add_custom_command(OUTPUT reference.html
                       COMMAND Python3::Interpreter ${PROJECT_SOURCE_DIR}/scripts/reference.py reference.html
                       DEPENDS ${headers} scripts/reference.py VERBATIM)
    add_custom_target(borax_reference ALL DEPENDS reference.html)
    add_dependencies(borax_programs borax_reference)
    install(FILES ${PROJECT_BINARY_DIR}/reference.html TYPE DOC)
endif()
