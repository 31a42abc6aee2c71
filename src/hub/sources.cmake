borax_add_sources(src/hub/*.c)
borax_embed_text(borax_objects bxi_imagenet_label_text assets/imagenet_labels.txt)
borax_embed_text(borax_objects bxi_imagenet21k_label_text assets/imagenet21k_labels.txt)

borax_optional_library(NETTLE PACKAGE nettle-dev HEADER nettle/sha2.h LIBRARY nettle)
# Linking it would add milliseconds to every process's start.
borax_optional_library(CURL PACKAGE libcurl4-openssl-dev HEADER curl/curl.h LIBRARY curl LOAD_ON_USE)
