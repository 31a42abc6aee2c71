borax_add_sources(src/image/*.c)

borax_optional_library(JPEG PACKAGE libjpeg-dev HEADER jpeglib.h LIBRARY jpeg)
borax_optional_library(PNG PACKAGE libpng-dev HEADER png.h LIBRARY png)
borax_optional_library(WEBP PACKAGE libwebp-dev HEADER webp/decode.h LIBRARY webp)
borax_optional_library(WEBPDEMUX PACKAGE libwebp-dev HEADER webp/demux.h LIBRARY webpdemux)
borax_optional_library(GIF PACKAGE libgif-dev HEADER gif_lib.h LIBRARY gif)
# Linking these would add milliseconds to every process's start.
borax_optional_library(HEIF PACKAGE libheif-dev HEADER libheif/heif.h LIBRARY heif LOAD_ON_USE)
borax_optional_library(TIFF PACKAGE libtiff-dev HEADER tiffio.h LIBRARY tiff LOAD_ON_USE)
