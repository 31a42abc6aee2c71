borax_add_sources(src/train/*.c)
borax_embed_text(borax_objects bxi_report_style src/train/report.css)
