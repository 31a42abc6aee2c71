borax_add_sources(src/formats/*.c)

borax_optional_library(JANSSON PACKAGE libjansson-dev HEADER jansson.h LIBRARY jansson)
borax_optional_library(ZLIB PACKAGE zlib1g-dev HEADER zlib.h LIBRARY z)
