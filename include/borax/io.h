/*
 * Tensors in files: safetensors, PyTorch checkpoints, npy, CSV and IDX.
 *
 * Readers give tensors on the CPU, and writers take them from any device. A written file appears whole or not
 * at all. A file that cannot be opened or written is BX_ERROR_FILE, a damaged one BX_ERROR_FORMAT, and one
 * that needs a dtype or library that Borax lacks BX_ERROR_UNSUPPORTED.
 */
#ifndef BORAX_IO_H
#define BORAX_IO_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

/* ---- Lists of strings ---- */

/** Strings that a call hands over, such as column names or paths. No scope owns them. */
typedef struct bx_strings bx_strings;

/** 0 for NULL. */
BX_API size_t bx_strings_count(const bx_strings *strings);

/** Valid while the list lives. NULL if `index` is out of range. */
BX_API const char *bx_strings_at(const bx_strings *strings, size_t index);

/** NULL is ignored. */
BX_API void bx_strings_free(bx_strings *strings);

/* ---- Dictionaries ---- */

/**
 * Named tensors in the order they were added, and metadata strings. No scope owns a dictionary: free it with
 * bx_dict_free. Functions that make one give NULL on failure, with the reason in bx_last_error. Queries treat
 * NULL as empty. Many threads may read one dictionary while none changes it.
 */
typedef struct bx_dict bx_dict;

/** An empty dictionary. */
BX_API bx_dict *bx_dict_new(void);

/** NULL is ignored. Tensors taken from the dictionary stay valid. */
BX_API void bx_dict_free(bx_dict *dict);

/**
 * Adds or replaces a tensor; a replaced one keeps its place. The dictionary holds its own snapshot, which
 * shares memory with `value` and copies nothing. An error tensor is refused with its error.
 */
BX_API bx_status bx_dict_set(bx_dict *dict, const char *name, bx_tensor *value);

/** A fresh handle, owned like any op's result. A missing name gives an error tensor, BX_ERROR_INDEX. */
BX_API bx_tensor *bx_dict_get(const bx_dict *dict, const char *name);

/** Whether it has a tensor of that name, and how many it has. */
BX_API bool bx_dict_has(const bx_dict *dict, const char *name);
BX_API size_t bx_dict_count(const bx_dict *dict);

/** Valid while the dictionary lives. NULL if `index` is out of range. */
BX_API const char *bx_dict_name(const bx_dict *dict, size_t index);

/** Adds or replaces a metadata string. Both strings are copied. */
BX_API bx_status bx_dict_set_metadata(bx_dict *dict, const char *key, const char *value);

/** Valid until that key is set again or the dictionary is freed. NULL if the key is absent. */
BX_API const char *bx_dict_metadata(const bx_dict *dict, const char *key);

/** The number of metadata keys. */
BX_API size_t bx_dict_metadata_count(const bx_dict *dict);

/** Valid while the dictionary lives. NULL if `index` is out of range. */
BX_API const char *bx_dict_metadata_key(const bx_dict *dict, size_t index);

/* ---- safetensors ---- */

typedef struct bx_safetensors_opts {
    size_t size;
    /**
     * Reading: map the file instead of copying it. The file may then be deleted or replaced by a rename, as
     * Borax's writers do, but must not be rewritten in place while any of its tensors lives.
     */
    bool map;
} bx_safetensors_opts;

/** Every tensor of the file, in the order of their data, and its metadata. NULL on failure. */
BX_API bx_dict *bx_read_safetensors(const char *path, const bx_safetensors_opts *opts);

/** Names and metadata must be UTF-8. Wider dtypes are stored first, so that every tensor is aligned. */
BX_API bx_status bx_write_safetensors(const char *path, const bx_dict *dict, const bx_safetensors_opts *opts);

/* ---- Weights in any format ---- */

typedef struct bx_weights_opts {
    size_t size;
    bool map; /**< as in bx_safetensors_opts; a PyTorch file is always copied */
    /**
     * The part of a PyTorch checkpoint to read, such as "state_dict" or "optimizer.state"; "" is all of
     * it. By default it is the state dict, or its average if there is one, whether that is the whole file or
     * nested in it. For an .npz, the one array to read.
     */
    const char *entry;
} bx_weights_opts;

/**
 * Reads safetensors, NumPy's .npz, or what torch.save wrote in its zip or older form, told apart by content.
 * Nothing in the file is executed. Tensors in nested containers get dotted names and keep their strides.
 * Numbers and strings beside them, such as "epoch", become metadata. Any other object inside the part that is
 * read is refused by name, with BX_ERROR_UNSUPPORTED. NULL on failure.
 */
BX_API bx_dict *bx_read_weights(const char *path, const bx_weights_opts *opts);

/* ---- npy ---- */

/** No options yet. */
typedef struct bx_npy_opts {
    size_t size;
} bx_npy_opts;

/**
 * A NumPy array of any byte order, axis order and format version, as a row-major tensor. int16 and uint16
 * become i32, and uint32 becomes i64. uint64 becomes i64 and long double f64 if every value fits exactly.
 * Complex numbers, strings, dates, records and objects are refused by name. An .npz of one array is read too;
 * bx_read_weights reads one of several.
 */
BX_API bx_tensor *bx_read_npy(const char *path, const bx_npy_opts *opts);

/** NumPy has no bf16, which is written as f32. */
BX_API bx_status bx_write_npy(const char *path, bx_tensor *x, const bx_npy_opts *opts);

/* ---- CSV ---- */

typedef enum bx_csv_header {
    BX_CSV_HEADER_AUTO = 0,    /**< the line above the numbers is a header if it holds text */
    BX_CSV_HEADER_PRESENT = 1, /**< the table's first line is a header, even if it holds numbers */
    BX_CSV_HEADER_ABSENT = 2,
} bx_csv_header;

typedef struct bx_csv_opts {
    size_t size;
    char delimiter; /**< by default, reading finds a comma, semicolon, tab, bar or space; writing uses ',' */
    char decimal_mark;    /**< '.' or ','; by default, reading finds it and writing uses '.' */
    bx_csv_header header; /**< reading only */
    bool allow_missing;   /**< reading only: an empty cell or NA is NaN rather than an error */
    int64_t skip_lines;   /**< reading only: lines to pass over, for titles that could be taken for data */
    /** Reading only: columns that are text even if they hold numbers, by name, or by number from "1". */
    const char *const *text_columns;
    size_t text_column_count;
} bx_csv_opts;

/** A CSV file's values, with the names of its columns and of their classes. Free it with bx_table_free. */
typedef struct bx_table bx_table;

/**
 * Reads a table, whatever the program's locale. Blank lines, titles above the table, and an unnamed index
 * column such as pandas writes, are left out. What cannot be read exactly, or could mean two things, is an
 * error that names its line and column. NULL on failure.
 */
BX_API bx_table *bx_read_table(const char *path, const bx_csv_opts *opts);

/** NULL is ignored. */
BX_API void bx_table_free(bx_table *table);

/** f64 [rows, columns], as a fresh handle. A column of text holds indices into its classes. */
BX_API bx_tensor *bx_table_values(const bx_table *table);

/** The header's names, or an empty list without one. Valid while the table lives, as is the next. */
BX_API const bx_strings *bx_table_names(const bx_table *table);

/** The different texts of a column, sorted by bytes. NULL for a column of numbers, or one out of range. */
BX_API const bx_strings *bx_table_classes(const bx_table *table, size_t column);

/**
 * bx_read_table for its values alone. If `column_names` is not NULL, it receives the header's names for the
 * caller to free: an empty list without a header, and NULL on failure.
 */
BX_API bx_tensor *bx_read_csv(const char *path, bx_strings **column_names, const bx_csv_opts *opts);

/**
 * Writes [rows, columns], [rows] as one column, or a single value, with enough digits to read back exactly.
 * `column_names` is NULL, or holds one name per column.
 */
BX_API bx_status bx_write_csv(const char *path, bx_tensor *x, const char *const *column_names,
                              const bx_csv_opts *opts);

/* ---- IDX ---- */

/** No options yet. */
typedef struct bx_idx_opts {
    size_t size;
} bx_idx_opts;

/** An array in MNIST's format, gzipped or not, in the file's shape and dtype; 16-bit integers become i32. */
BX_API bx_tensor *bx_read_idx(const char *path, const bx_idx_opts *opts);

BX_END_DECLS

#endif
