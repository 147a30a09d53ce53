/* Error texts, and the encoding of message fields: 64-bit integers, and size-prefixed bytes padded to 8. */
#include <stdarg.h>
#include <stdio.h>

#include "shim.h"

#define MAX_FORMATTED_SIZE 8192
#define ERROR_PREFIX "duckdb_cluster: "

bool set_error(Error *error, const char *text) {
    free(error->text);
    if ((error->text = malloc(strlen(text) + 1))) memcpy(error->text, text, strlen(text) + 1);
    return false;
}

bool format_error(Error *error, const char *format, ...) {
    free(error->text);
    if (!(error->text = malloc(MAX_FORMATTED_SIZE))) return false;
    size_t prefix_size = strlen(ERROR_PREFIX);
    memcpy(error->text, ERROR_PREFIX, prefix_size);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text + prefix_size, MAX_FORMATTED_SIZE - prefix_size, format, arguments);
    va_end(arguments);
    return false;
}

const char *get_error_text(const Error *error) {
    return error->text ? error->text : ERROR_PREFIX "out of memory";
}

static size_t add_padding(size_t size) {
    return (size + 7) & ~(size_t)7;
}

/* Append `size` uninitialized bytes, and return their address. */
void *extend_message(Message *message, size_t size) {
    if (!message->invalid && size > message->capacity - message->size) {
        size_t capacity = 2 * message->capacity + size;
        char *data = realloc(message->data, capacity);
        if (data) message->data = data, message->capacity = capacity;
        message->invalid = !data;
    }
    if (message->invalid) return NULL;
    message->size += size;
    return message->data + message->size - size;
}

void start_message(Message *message, MessageType type) {
    *message = (Message){.data = message->data, .capacity = message->capacity, .read_position = sizeof(Header)};
    Header *header = extend_message(message, sizeof(Header));
    if (header) header->type = type;
}

MessageType get_message_type(const Message *message) {
    return ((const Header *)message->data)->type;
}

void write_integer(Message *message, uint64_t value) {
    uint64_t *field = extend_message(message, sizeof value);
    if (field) *field = value;
}

void write_bytes(Message *message, const void *bytes, size_t size) {
    write_integer(message, size);
    char *field = extend_message(message, add_padding(size));
    if (!field || !size) return;
    memcpy(field, bytes, size);
    memset(field + size, 0, add_padding(size) - size);
}

void write_text(Message *message, const char *text) {
    write_bytes(message, text, strlen(text) + 1);
}

/* The message's size is a multiple of 8, so a field that fits also fits with its padding. */
static const void *consume_bytes(Message *message, size_t size) {
    if (size > message->size - message->read_position) message->invalid = true;
    if (message->invalid) return NULL;
    message->read_position += add_padding(size);
    return message->data + message->read_position - add_padding(size);
}

uint64_t read_integer(Message *message) {
    const uint64_t *field = consume_bytes(message, sizeof *field);
    return field ? *field : 0;
}

const void *read_bytes(Message *message, size_t *size) {
    *size = read_integer(message);
    const void *bytes = consume_bytes(message, *size);
    if (!bytes) *size = 0;
    return bytes;
}

const char *read_text(Message *message) {
    size_t size;
    const char *text = read_bytes(message, &size);
    if (!size || text[size - 1]) message->invalid = true;
    return message->invalid ? "" : text;
}
