borax_add_sources(src/predict/*.c)
borax_embed_text(borax_objects bxi_font_text src/predict/font.txt)
