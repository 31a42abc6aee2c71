/* The formats of boxes: which files under a folder are a format's, and where their images are. */
#ifndef BORAX_DATA_BOXES_FORMATS_H
#define BORAX_DATA_BOXES_FORMATS_H

#include "data/boxes/entries.h"
#include "data/survey.h"

/* Data being read. Every path is absolute. */
typedef struct bxi_box_site {
    char root[BX_MAX_PATH];
    char file[BX_MAX_PATH];     /* the one file that was named, or empty if the folder was */
    bxi_folder_listing listing; /* of the root, at any depth. Beside a file, it waits until it is needed */
    bool is_listed;
    bxi_box_entries entries;
    bool has_fractions;
    int64_t unlabelled; /* images that are left out for want of annotations */
} bxi_box_site;

typedef struct bxi_box_format {
    const char *extensions[3]; /* of a file that may be named in place of the folder */
    bool (*is_in)(const bxi_box_site *site);
    /* Adds the entries of one part, if there is such a part, and finds their images. */
    bx_status (*read_part)(bxi_box_site *site, bxi_part_role part);
    bool declares_classes; /* otherwise they are the names that the boxes use */
} bxi_box_format;

extern const bxi_box_format bxi_coco_format, bxi_yolo_format, bxi_voc_format;

/* ---- paths.c ---- */

bx_status bxi_list_site(bxi_box_site *site);

/* What follows the last slash, and the dot and extension of that, which may be empty. */
const char *bxi_base_name(const char *path);
const char *bxi_extension(const char *path);

static inline bool bxi_has_extension(const char *path, const char *extension) {
    return strcasecmp(bxi_extension(path), extension) == 0;
}

/* For paths that were written on Windows. */
void bxi_use_forward_slashes(char *path);

/* By the deepest name below the root that tells. `skips_file` leaves the file's own name out. */
bxi_part_role bxi_part_of_path(const bxi_box_site *site, const char *path, bool skips_file);

/* The start of a file as text, for the caller to free. NULL, raising nothing, if it has none. */
char *bxi_peek_text(const char *path, size_t limit);

/* The lines of a file that are not blank. */
bx_status bxi_read_lines(const char *path, bx_strings *lines);

/* Finds files by the names that annotations give them. Starts zeroed, but for the first two members. */
typedef struct bxi_file_finder {
    const bxi_box_site *site;
    const bx_strings *files;
    bxi_map last_by_stem;
    size_t *earlier; /* for each file, the one before it that has its stem, or SIZE_MAX */
    bool has_part[BXI_UNNAMED + 1];
} bxi_file_finder;

typedef struct bxi_wanted_file {
    const char *name;   /* its folders may be those of another machine */
    const char *origin; /* the file that names it */
    bxi_part_role part;
    bool takes_any_extension;
} bxi_wanted_file;

/* `*found` is borrowed, and NULL if no file fits. Several that fit equally well are an error. */
bx_status bxi_find_file(bxi_file_finder *finder, bxi_wanted_file wanted, const char **found);

/* Counts the site's images, other than masks, whose stem no file of the finder's has. */
bx_status bxi_count_images_without(bxi_file_finder *finder, int64_t *count);
void bxi_file_finder_clear(bxi_file_finder *finder);

bx_status bxi_refuse_missing_image(const bxi_box_site *site, const char *origin, const char *name);

#endif
