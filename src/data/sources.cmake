borax_add_sources(src/data/*.c src/data/boxes/*.c)

borax_optional_library(EXPAT PACKAGE libexpat1-dev HEADER expat.h LIBRARY expat)
borax_optional_library(YAML PACKAGE libyaml-dev HEADER yaml.h LIBRARY yaml)
