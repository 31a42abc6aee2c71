borax_add_sources(src/predict/*.c)
borax_embed_text(borax_objects bxi_font_text src/predict/font.txt)

# Only labels beyond ASCII need them.
borax_optional_library(FONTCONFIG PACKAGE libfontconfig-dev HEADER fontconfig/fontconfig.h LIBRARY fontconfig LOAD_ON_USE)
borax_optional_library(FREETYPE PACKAGE libfreetype-dev HEADER ft2build.h SUBFOLDERS freetype2 LIBRARY freetype
                       LOAD_ON_USE)
