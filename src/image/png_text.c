/* libpng would unpack every text chunk, to any total. Only three are wanted, and only the start of each. */
#include "base/memory.h"
#include "image/codecs.h"

#include <string.h>
#include <zlib.h>

enum {
    SIGNATURE_BYTES = 8,
    CHUNK_HEAD = 8, /* its length and its type */
    CHUNK_CHECKSUM = 4,
    MAX_TEXT = 1 << 20,
    PROFILE_HEAD_LINES = 3
};

typedef struct bytes {
    const uint8_t *data;
    size_t size;
} bytes;

static bytes after(bytes text, char separator) {
    const uint8_t *found = memchr(text.data, separator, text.size);
    size_t skipped = found ? (size_t)(found - text.data) + 1 : text.size;
    return (bytes){text.data + skipped, text.size - skipped};
}

/* Copies the text that follows a chunk's keyword into `text`, as far as there is room and no damage. */
static bx_status unpack(const char *type, bytes rest, uint8_t *text, size_t *size) {
    bool is_packed = *type == 'z' || (*type == 'i' && rest.size && *rest.data);
    size_t flags = *type == 'i' ? 2 : *type == 'z';
    rest = rest.size < flags ? (bytes){rest.data} : (bytes){rest.data + flags, rest.size - flags};
    if (*type == 'i') rest = after(after(rest, '\0'), '\0');
    uLongf length = is_packed || rest.size > MAX_TEXT ? MAX_TEXT : rest.size;
    if (!is_packed) memcpy(text, rest.data, length);
    if (is_packed && uncompress(text, &length, rest.data, rest.size) == Z_MEM_ERROR)
        return bxi_fail(BX_ERROR_MEMORY, "out of memory for a PNG");
    *size = length;
    return BX_OK;
}

/* ImageMagick's form of EXIF: a name and a length on lines of their own, then hexadecimal digits. */
static int profile_orientation(uint8_t *text, size_t size) {
    bytes digits = {text, size};
    for (int line = 0; line < PROFILE_HEAD_LINES; line++) digits = after(digits, '\n');
    size_t count = 0;
    for (size_t i = 0; i < digits.size; i++) {
        static const char hexadecimal[] = "0123456789abcdef";
        const char *digit = digits.data[i] > ' ' ? strchr(hexadecimal, digits.data[i] | ' ') : NULL;
        if (!digit) continue;
        text[count / 2] = (uint8_t)((count % 2 ? text[count / 2] << 4 : 0) | (int)(digit - hexadecimal));
        count++;
    }
    return bxi_exif_orientation(text, count / 2);
}

typedef enum keyword {
    XMP,
    PROFILE,
    EXIF,
    KEYWORD_COUNT
} keyword;

static const char *const keywords[] = {
    [XMP] = "XML:com.adobe.xmp", [PROFILE] = "Raw profile type exif", [EXIF] = "exif"};

static bx_status read_chunk(bxi_decoding *job, const char *type, bytes chunk, keyword which) {
    uint8_t *text = bxi_malloc(MAX_TEXT);
    size_t size = 0;
    bx_status status = text ? unpack(type, after(chunk, '\0'), text, &size) : BX_ERROR_MEMORY;
    if (status == BX_OK && which == XMP) job->xmp_orientation = bxi_xmp_orientation(text, size);
    if (status == BX_OK && which != XMP && !job->orientation)
        job->orientation =
            which == PROFILE ? profile_orientation(text, size) : bxi_exif_orientation(text, size);
    free(text);
    return status;
}

bx_status bxi_read_png_text(bxi_decoding *job) {
    bool was_read[KEYWORD_COUNT] = {false};
    const bxi_input *file = job->input;
    for (size_t at = SIGNATURE_BYTES; at + CHUNK_HEAD <= file->size;) {
        const char *type = (const char *)file->data + at + 4;
        bytes chunk = {file->data + at + CHUNK_HEAD, bxi_load_unsigned(file->data + at, 4, true)};
        at += CHUNK_HEAD + chunk.size + CHUNK_CHECKSUM;
        if (at > file->size) break;
        if (memcmp(type, "tEXt", 4) != 0 && memcmp(type, "zTXt", 4) != 0 && memcmp(type, "iTXt", 4) != 0)
            continue;
        for (keyword which = 0; which < KEYWORD_COUNT; which++) {
            size_t length = strlen(keywords[which]) + 1;
            if (was_read[which] || chunk.size < length || memcmp(chunk.data, keywords[which], length) != 0)
                continue;
            was_read[which] = true;
            BXI_TRY(read_chunk(job, type, chunk, which));
        }
    }
    return BX_OK;
}
