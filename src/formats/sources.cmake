borax_add_sources(src/formats/*.c src/formats/csv/*.c)

borax_required_library(JANSSON PACKAGE libjansson-dev HEADER jansson.h LIBRARY jansson)
borax_required_library(ZLIB PACKAGE zlib1g-dev HEADER zlib.h LIBRARY z)
borax_required_library(CSV PACKAGE libcsv-dev HEADER csv.h LIBRARY csv)
# It brings OpenSSL with it, so linking it would add a millisecond to every process's start.
borax_optional_library(ZIP PACKAGE libzip-dev HEADER zip.h LIBRARY zip LOAD_ON_USE)
