borax_add_sources(src/compile/*.c src/compile/*/*.c)
