/* Serialization of Arrow schemas and arrays, depth first. arrow_codec.py is the counterpart. */
#include "shim.h"

typedef enum { UNSUPPORTED, NULLS, FIXED_WIDTH, BINARY, LIST, FIXED_SIZE_LIST, STRUCT, SPARSE_UNION } LayoutKind;

typedef struct {
    LayoutKind kind;
    int64_t width; /* bits per value (FIXED_WIDTH) or per offset (BINARY, LIST), or items per list (FIXED_SIZE_LIST) */
} Layout;

static const int BUFFER_COUNTS[] = {
    [NULLS] = 0, [FIXED_WIDTH] = 2, [BINARY] = 3, [LIST] = 2, [FIXED_SIZE_LIST] = 1, [STRUCT] = 1, [SPARSE_UNION] = 1,
};
#define MAX_BUFFER_COUNT 3

/* The formats that DuckDB produces with default settings, by prefix. The first match applies. */
static const struct {
    const char *prefix;
    Layout layout;
} LAYOUTS[] = {
    {"g", {FIXED_WIDTH, 64}},    {"f", {FIXED_WIDTH, 32}},   {"b", {FIXED_WIDTH, 1}},    {"n", {NULLS, 0}},
    {"l", {FIXED_WIDTH, 64}},    {"i", {FIXED_WIDTH, 32}},   {"s", {FIXED_WIDTH, 16}},   {"c", {FIXED_WIDTH, 8}},
    {"L", {FIXED_WIDTH, 64}},    {"I", {FIXED_WIDTH, 32}},   {"S", {FIXED_WIDTH, 16}},   {"C", {FIXED_WIDTH, 8}},
    {"u", {BINARY, 32}},         {"z", {BINARY, 32}},        {"U", {BINARY, 64}},        {"Z", {BINARY, 64}},
    {"+s", {STRUCT, 0}},         {"+l", {LIST, 32}},         {"+m", {LIST, 32}},         {"+L", {LIST, 64}},
    {"+us:", {SPARSE_UNION, 0}}, {"tdD", {FIXED_WIDTH, 32}}, {"tts", {FIXED_WIDTH, 32}}, {"ttm", {FIXED_WIDTH, 32}},
    {"tin", {FIXED_WIDTH, 128}}, {"tt", {FIXED_WIDTH, 64}},  {"ts", {FIXED_WIDTH, 64}},  {"tD", {FIXED_WIDTH, 64}},
};

static bool has_prefix(const char *text, const char *prefix) {
    while (*prefix && *prefix == *text) prefix++, text++;
    return !*prefix;
}

static Layout get_layout(const char *format) {
    for (size_t index = 0; index < sizeof LAYOUTS / sizeof *LAYOUTS; index++)
        if (has_prefix(format, LAYOUTS[index].prefix)) return LAYOUTS[index].layout;
    if (has_prefix(format, "w:")) return (Layout){FIXED_WIDTH, 8 * atoi(format + 2)};
    if (has_prefix(format, "+w:")) return (Layout){FIXED_SIZE_LIST, atoi(format + 3)};
    if (has_prefix(format, "d:")) { /* d:precision,scale[,bits] */
        const char *bits = strchr(strchr(format, ',') + 1, ',');
        return (Layout){FIXED_WIDTH, bits ? atoi(bits + 1) : 128};
    }
    return (Layout){UNSUPPORTED, 0};
}

/* The number of bytes (BINARY) or child items (LIST) that the array's offsets span. */
static int64_t get_end_offset(Layout layout, const ArrowArray *array) {
    if (!array->length) return 0;
    const void *offsets = array->buffers[1];
    return layout.width == 32 ? ((const int32_t *)offsets)[array->length] : ((const int64_t *)offsets)[array->length];
}

/* The C data interface does not carry buffer sizes. This reads only the buffers before `index`. */
static size_t get_buffer_size(Layout layout, const ArrowArray *array, int index) {
    if (layout.kind == SPARSE_UNION || !array->length) return array->length;
    if (index == 0) return array->null_count && array->buffers[0] ? (array->length + 7) / 8 : 0;
    if (layout.kind == FIXED_WIDTH) return (array->length * layout.width + 7) / 8;
    return index == 1 ? (array->length + 1) * layout.width / 8 : get_end_offset(layout, array);
}

/* Metadata is an int32 pair count, followed by each key and value with an int32 size. */
static size_t get_metadata_size(const char *metadata) {
    if (!metadata) return 0;
    int32_t pair_count, text_size;
    memcpy(&pair_count, metadata, sizeof pair_count);
    size_t size = sizeof pair_count;
    for (int32_t index = 0; index < 2 * pair_count; index++) {
        memcpy(&text_size, metadata + size, sizeof text_size);
        size += sizeof text_size + text_size;
    }
    return size;
}

void write_schema(Message *message, const ArrowSchema *schema) {
    write_text(message, schema->format);
    write_text(message, schema->name ? schema->name : "");
    write_bytes(message, schema->metadata, get_metadata_size(schema->metadata));
    write_integer(message, schema->flags);
    write_integer(message, schema->n_children);
    for (int64_t index = 0; index < schema->n_children; index++) write_schema(message, schema->children[index]);
    write_integer(message, schema->dictionary != NULL);
    if (schema->dictionary) write_schema(message, schema->dictionary);
}

bool write_array(Message *message, const ArrowSchema *schema, const ArrowArray *array, Error *error) {
    Layout layout = get_layout(schema->format);
    if (layout.kind == UNSUPPORTED || array->offset || array->n_buffers < BUFFER_COUNTS[layout.kind])
        return format_error(error, "cannot send a column with Arrow format '%s'. Exclude or cast it", schema->format);
    write_integer(message, array->length);
    for (int index = 0; index < BUFFER_COUNTS[layout.kind]; index++)
        write_bytes(message, array->buffers[index], get_buffer_size(layout, array, index));
    for (int64_t index = 0; index < array->n_children; index++)
        if (!write_array(message, schema->children[index], array->children[index], error)) return false;
    return !schema->dictionary || write_array(message, schema->dictionary, array->dictionary, error);
}

static void mark_released(ArrowArray *array) {
    array->release = NULL;
}

/* A reply contains only buffers. Lengths follow from the row count, and each buffer's size is checked against them. */
bool read_array(Message *message, const ArrowSchema *schema, int64_t length, ArrowArray *array) {
    static const int64_t EMPTY_BUFFER[1];
    Layout layout = get_layout(schema->format);
    *array = (ArrowArray){.length = length, .n_buffers = BUFFER_COUNTS[layout.kind], .release = mark_released};
    if (layout.kind == UNSUPPORTED || layout.kind == SPARSE_UNION || schema->dictionary || length < 0) return false;
    array->buffers = calloc(MAX_BUFFER_COUNT, sizeof *array->buffers);
    array->children = calloc(schema->n_children + 1, sizeof *array->children);
    if (!array->buffers || !array->children) return false;

    for (int index = 0; index < array->n_buffers; index++) {
        size_t size;
        const void *buffer = read_bytes(message, &size);
        array->buffers[index] = size ? buffer : index ? EMPTY_BUFFER : NULL;
        if (index == 0 && size) array->null_count = -1; /* not computed */
        if (message->invalid || size < get_buffer_size(layout, array, index)) return false;
    }
    if (layout.kind == LIST) length = get_end_offset(layout, array);
    if (layout.kind == FIXED_SIZE_LIST) length *= layout.width;
    while (array->n_children < schema->n_children) {
        ArrowArray *child = array->children[array->n_children] = malloc(sizeof *child);
        if (!child || !read_array(message, schema->children[array->n_children++], length, child)) return false;
    }
    return true;
}

void free_array(ArrowArray *array) {
    for (int64_t index = 0; index < array->n_children; index++) {
        free_array(array->children[index]);
        free(array->children[index]);
    }
    free(array->children);
    free(array->buffers);
}
