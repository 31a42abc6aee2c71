borax_add_sources(src/io/*.c)
borax_embed_text(borax_objects bxi_imagenet_label_text assets/imagenet_labels.txt)

borax_optional_library(JANSSON PACKAGE libjansson-dev HEADER jansson.h LIBRARY jansson)
borax_optional_library(ZLIB PACKAGE zlib1g-dev HEADER zlib.h LIBRARY z)
borax_optional_library(JPEG PACKAGE libjpeg-dev HEADER jpeglib.h LIBRARY jpeg)
borax_optional_library(PNG PACKAGE libpng-dev HEADER png.h LIBRARY png)
borax_optional_library(WEBP PACKAGE libwebp-dev HEADER webp/decode.h LIBRARY webp)
borax_optional_library(WEBPDEMUX PACKAGE libwebp-dev HEADER webp/demux.h LIBRARY webpdemux)
borax_optional_library(NETTLE PACKAGE nettle-dev HEADER nettle/sha2.h LIBRARY nettle)

# Linking these two would add about 9 ms to every process's start.
borax_optional_library(HEIF PACKAGE libheif-dev HEADER libheif/heif.h LIBRARY heif LOAD_ON_USE)
borax_optional_library(CURL PACKAGE libcurl4-openssl-dev HEADER curl/curl.h LIBRARY curl LOAD_ON_USE)
