borax_add_program(borax-bench borax-bench main.c measure.c roofline.c workloads.c)
borax_add_program(borax_scaling borax-scaling scaling/main.c)
