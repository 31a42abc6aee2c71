target_compile_definitions(borax_objects PUBLIC BORAX_HAVE_CUDA=0)
borax_add_sources(src/backend/cuda/absent.c)
