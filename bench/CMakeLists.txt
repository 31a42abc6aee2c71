file(GLOB sources CONFIGURE_DEPENDS *.c workloads/*.c)
borax_add_program(borax-bench borax-bench ${sources})
borax_add_program(borax_scaling borax-scaling scaling/main.c)
