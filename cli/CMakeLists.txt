file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(borax_cli_objects OBJECT ${sources})
target_link_libraries(borax_cli_objects PUBLIC borax m OpenMP::OpenMP_C ${BORAX_JANSSON_LIBRARY}
                                               ${BORAX_UTF8PROC_LIBRARY})
target_include_directories(borax_cli_objects SYSTEM PRIVATE ${BORAX_JANSSON_INCLUDE_DIR} ${BORAX_UTF8PROC_INCLUDE_DIR})

borax_add_program(borax_cli borax)
target_link_libraries(borax_cli PRIVATE borax_cli_objects)

if(BORAX_INSTALL AND BORAX_STATIC)
    install(TARGETS borax_cli)
elseif(BORAX_INSTALL)
    # The installed program finds libborax in another place, so it is linked a second time.
    add_executable(borax_cli_installed)
    target_link_libraries(borax_cli_installed PRIVATE borax_cli_objects)
    file(RELATIVE_PATH to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    borax_link_as_installed(borax_cli_installed OUTPUT_NAME borax INSTALL_RPATH $ORIGIN/${to_library})
    add_dependencies(borax_programs borax_cli_installed)
    install(TARGETS borax_cli_installed)
endif()
