# Each file is a program: examples/vgg19.c becomes example-vgg19.
file(GLOB sources CONFIGURE_DEPENDS *.c)
foreach(source ${sources})
    cmake_path(GET source STEM name)
    borax_add_program(example-${name} example-${name} ${source})
    target_link_libraries(example-${name} PRIVATE Threads::Threads)
endforeach()
