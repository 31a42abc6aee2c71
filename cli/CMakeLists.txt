file(GLOB sources CONFIGURE_DEPENDS *.c)
borax_add_program(borax_cli borax ${sources})
target_link_libraries(borax_cli PRIVATE OpenMP::OpenMP_C)
