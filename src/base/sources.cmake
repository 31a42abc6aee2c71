borax_add_sources(src/base/*.c)

borax_required_library(XXHASH PACKAGE libxxhash-dev HEADER xxhash.h LIBRARY xxhash)
borax_required_library(UTF8PROC PACKAGE libutf8proc-dev HEADER utf8proc.h LIBRARY utf8proc)
