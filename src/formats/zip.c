#include "formats/zip.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/optional_library.h"
#include "parts.h"

#if BORAX_HAVE_ZIP

#include <pthread.h>
#include <zip.h>

// clang-format off
#define FUNCTIONS(X) \
    X(source_function_create) X(source_free) X(source_seek_compute_offset) X(open_from_source) X(discard) \
    X(get_num_entries) X(get_name) X(name_locate) X(stat_index) X(fopen_index) X(fread) X(fclose) \
    X(get_error) X(file_get_error) X(error_init) X(error_fini) X(error_set) X(error_to_data) X(error_code_zip)
// clang-format on
#define MEMBER(name) __typeof__(zip_##name) *(name);
#define IMPORT(name) {"zip_" #name, &libzip.name},

enum {
    /* libzip also reads the archive's last 64 KiB, to find the directory. */
    MAX_BYTES_TO_OPEN = (16 << 20) + (1 << 17),
    MAX_FILES = 1 << 17,
    BEST_DEFLATE_RATIO = 1032,
    MAX_RATIO = 100,
    BYTES_PER_READ = 1 << 20 /* so that the checksum finds them in the cache */
};
#define ALWAYS_UNPACKED ((size_t)4 << 30)

static struct {
    FUNCTIONS(MEMBER)
    bool is_loaded;
} libzip;

struct bxi_zip {
    const bxi_input *input;
    zip_t *archive;
    /* The input, as libzip reads it. */
    size_t position, bytes_read;
    zip_error_t error;
    int read_error;
    /* The selected file. */
    zip_stat_t about;
    zip_file_t *file;
    size_t file_position;
};

static void load_libzip(void) {
    static const bxi_import imports[] = {FUNCTIONS(IMPORT)};
    libzip.is_loaded = bxi_import_library(BORAX_ZIP_SONAME, imports, BXI_COUNT(imports));
}

/* ---- The archive ---- */

static bool has_too_large_a_directory(const bxi_zip *zip) {
    return !zip->archive && zip->bytes_read > MAX_BYTES_TO_OPEN;
}

static zip_int64_t serve_bytes(bxi_zip *zip, void *data, size_t bytes) {
    if (bytes > zip->input->size - zip->position) bytes = zip->input->size - zip->position;
    zip->bytes_read += bytes;
    zip->read_error =
        has_too_large_a_directory(zip) ? EFBIG : bxi_input_try_read(zip->input, zip->position, data, bytes);
    if (zip->read_error) {
        libzip.error_set(&zip->error, ZIP_ER_READ, zip->read_error);
        return -1;
    }
    zip->position += bytes;
    return (zip_int64_t)bytes;
}

static zip_int64_t serve(void *context, void *data, zip_uint64_t bytes, zip_source_cmd_t command) {
    bxi_zip *zip = context;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_READ: return serve_bytes(zip, data, bytes);
    case ZIP_SOURCE_TELL: return (zip_int64_t)zip->position;
    case ZIP_SOURCE_ERROR: return libzip.error_to_data(&zip->error, data, bytes);
    case ZIP_SOURCE_STAT:
        ((zip_stat_t *)data)->size = zip->input->size;
        ((zip_stat_t *)data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
    case ZIP_SOURCE_SEEK: {
        zip_int64_t position =
            libzip.source_seek_compute_offset(zip->position, zip->input->size, data, bytes, &zip->error);
        if (position >= 0) zip->position = (size_t)position;
        return position < 0 ? -1 : 0;
    }
    default: return 0;
    }
}

static bx_status refuse(const bxi_zip *zip, int code) {
    const bxi_input *input = zip->input;
    if (has_too_large_a_directory(zip))
        return bxi_unsupported(input, "its zip directory is over the limit of 16 MiB");
    if (zip->read_error) return bxi_file_fail("read", input->name, zip->read_error);
    switch (code) {
    case ZIP_ER_MEMORY: return bxi_fail(BX_ERROR_MEMORY, "out of memory reading %s", input->name);
    case ZIP_ER_NOZIP:
        return bxi_damaged(input, "the file is cut short or damaged: its zip directory is missing");
    case ZIP_ER_CRC:
        return bxi_damaged(input, "it is damaged: \"%s\" does not match its checksum", zip->about.name);
    case ZIP_ER_NOPASSWD:
    case ZIP_ER_ENCRNOTSUPP: return bxi_unsupported(input, "it is encrypted: repack it without a password");
    case ZIP_ER_COMPNOTSUPP:
        return bxi_unsupported(input, "libzip lacks its method of compression: repack it with zip");
    default: return bxi_damaged(input, "its zip directory is damaged, or a file in it is");
    }
}

/* Files that overlap, or that claim more than deflate can give, could ask for any amount of memory. */
static bx_status check_sizes(const bxi_zip *zip) {
    size_t count = (size_t)libzip.get_num_entries(zip->archive, 0), room = zip->input->size, unpacked = 0;
    if (count > MAX_FILES)
        return bxi_unsupported(zip->input, "it holds %zu files, and the limit is %d", count, MAX_FILES);
    for (size_t i = 0; i < count; i++) {
        zip_stat_t about;
        if (libzip.stat_index(zip->archive, i, ZIP_FL_ENC_RAW, &about) != 0 || about.comp_size > room ||
            (about.comp_method == ZIP_CM_STORE && about.size > about.comp_size))
            return refuse(zip, ZIP_ER_INCONS);
        if (about.size / BEST_DEFLATE_RATIO > about.comp_size)
            return bxi_unsupported(zip->input,
                                   "\"%s\" in it is compressed by more than the limit of %d times",
                                   about.name, BEST_DEFLATE_RATIO);
        room -= about.comp_size;
        unpacked += about.size;
    }
    if (unpacked <= ALWAYS_UNPACKED || unpacked / MAX_RATIO <= zip->input->size) return BX_OK;
    return bxi_unsupported(
        zip->input, "it unpacks to %zu bytes, over the limit of %d times its size: repack it with zip -0",
        unpacked, MAX_RATIO);
}

bx_status bxi_zip_open(const bxi_input *input, bxi_zip **opened) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, load_libzip);
    if (!libzip.is_loaded)
        return bxi_unsupported(input, "reading it needs " BORAX_ZIP_SONAME ": install libzip");
    bxi_zip *zip = *opened = bxi_calloc(1, sizeof *zip);
    if (!zip) return BX_ERROR_MEMORY;
    zip->input = input;
    libzip.error_init(&zip->error);
    zip_source_t *source = libzip.source_function_create(serve, zip, &zip->error);
    if (source) zip->archive = libzip.open_from_source(source, ZIP_RDONLY, &zip->error);
    if (zip->archive) return check_sizes(zip);
    int code = libzip.error_code_zip(&zip->error);
    libzip.source_free(source);
    return refuse(zip, code);
}

static void close_file(bxi_zip *zip) {
    if (zip->file) (void)libzip.fclose(zip->file);
    zip->file = NULL;
}

void bxi_zip_close(bxi_zip *zip) {
    if (!zip) return;
    close_file(zip);
    if (zip->archive) libzip.discard(zip->archive);
    libzip.error_fini(&zip->error);
    free(zip);
}

const char *bxi_zip_name(const bxi_zip *zip, size_t index) {
    bool is_inside = index < (size_t)libzip.get_num_entries(zip->archive, 0);
    return is_inside ? libzip.get_name(zip->archive, index, 0) : NULL;
}

bool bxi_zip_has(const bxi_zip *zip, const char *name) {
    return libzip.name_locate(zip->archive, name, 0) >= 0;
}

/* ---- One file ---- */

/* These give ZIP_ER_OK or one of libzip's errors. */

static int rewind_file(bxi_zip *zip) {
    close_file(zip);
    zip->file_position = 0;
    zip->file = libzip.fopen_index(zip->archive, zip->about.index, 0);
    return zip->file ? ZIP_ER_OK : libzip.error_code_zip(libzip.get_error(zip->archive));
}

/* With NULL for `data`, the bytes are passed over. */
static int advance(bxi_zip *zip, uint8_t *data, size_t bytes) {
    uint8_t unwanted[1 << 14];
    for (size_t done = 0, most = data ? BYTES_PER_READ : sizeof unwanted; done < bytes;) {
        zip_int64_t count =
            libzip.fread(zip->file, data ? data + done : unwanted, bytes - done < most ? bytes - done : most);
        if (count <= 0) return count ? libzip.error_code_zip(libzip.file_get_error(zip->file)) : ZIP_ER_EOF;
        done += (size_t)count;
        zip->file_position += (size_t)count;
    }
    return ZIP_ER_OK;
}

static int read_selected(void *context, size_t offset, void *data, size_t bytes) {
    bxi_zip *zip = context;
    int code = offset < zip->file_position || !zip->file ? rewind_file(zip) : ZIP_ER_OK;
    if (code == ZIP_ER_OK) code = advance(zip, NULL, offset - zip->file_position);
    if (code == ZIP_ER_OK) code = advance(zip, data, bytes);
    return code == ZIP_ER_OK       ? 0
           : zip->read_error       ? zip->read_error
           : code == ZIP_ER_MEMORY ? ENOMEM
                                   : EILSEQ;
}

bx_status bxi_zip_select(bxi_zip *zip, const char *name, bxi_input *file) {
    zip_int64_t index = libzip.name_locate(zip->archive, name, 0);
    if (index < 0 || libzip.stat_index(zip->archive, (zip_uint64_t)index, 0, &zip->about) != 0)
        return bxi_damaged(zip->input, "\"%s\" is missing from it", name);
    *file =
        (bxi_input){.name = zip->input->name, .size = zip->about.size, .read = read_selected, .source = zip};
    int code = rewind_file(zip);
    return code == ZIP_ER_OK ? BX_OK : refuse(zip, code);
}

bx_status bxi_zip_verify(bxi_zip *zip) {
    /* A writer that was told to skip checksums leaves zeros. */
    if (!zip->about.crc) return BX_OK;
    int code = advance(zip, NULL, zip->about.size - zip->file_position);
    /* libzip compares the checksum when it meets the end. */
    if (code == ZIP_ER_OK) code = advance(zip, NULL, 1);
    return code == ZIP_ER_EOF && zip->file_position == zip->about.size ? BX_OK : refuse(zip, code);
}

#endif
