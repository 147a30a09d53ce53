/* The shim forwards DuckDB's scalar function calls to a Python worker process. It contains transport only. */
#pragma once

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "duckdb_api.h"

/* messages.py defines the same version and message types, and documents each type's fields. */
#define PROTOCOL_VERSION 1

typedef enum {
    MESSAGE_OK = 1,
    MESSAGE_ERROR = 2,
    MESSAGE_HANDSHAKE = 3,
    MESSAGE_LOAD = 4,
    MESSAGE_RUN_QUERY = 5,
    MESSAGE_CREATE_FUNCTION = 6,
    MESSAGE_CALL = 7,
    MESSAGE_RELEASE = 8,
} MessageType;

/* The maximum number of concurrent requests. Each channel has one thread in the worker. */
#define CHANNEL_COUNT 16
#define WORKER_MODULE "duckdb_cluster.udfs.extension.worker"
#define REINSTALL_HINT "Run `duckdb-cluster install` again, from the environment that has duckdb-cluster"
#define MOVED_ENVIRONMENT_FORMAT "the Python environment of %s was moved or deleted. " REINSTALL_HINT

/* ---- message.c ---- */

/* A function that takes an Error returns false or NULL on failure. The caller frees `text`. */
typedef struct {
    char *text;
} Error;

/* Both return false. format_error prefixes the text with the package name. */
bool set_error(Error *, const char *text);
bool format_error(Error *, const char *format, ...) __attribute__((format(printf, 2, 3)));
const char *get_error_text(const Error *);

typedef struct {
    uint64_t type, payload_size;
} Header;

/* `data` starts with a Header. A failed allocation or an out-of-bounds read sets `invalid`, which stays set. */
typedef struct {
    char *data;
    size_t size, capacity, read_position;
    bool invalid;
} Message;

void start_message(Message *, MessageType);
void *extend_message(Message *, size_t size);
MessageType get_message_type(const Message *);
void write_integer(Message *, uint64_t);
void write_bytes(Message *, const void *, size_t size);
void write_text(Message *, const char *);
uint64_t read_integer(Message *);
const void *read_bytes(Message *, size_t *size);
const char *read_text(Message *);

/* ---- arrow.c ---- */

void write_schema(Message *, const ArrowSchema *);
bool write_array(Message *, const ArrowSchema *, const ArrowArray *, Error *);
/* The array's buffers point into the message. Call free_array afterwards, also on failure. */
bool read_array(Message *, const ArrowSchema *, int64_t length, ArrowArray *);
void free_array(ArrowArray *);

/* ---- worker.c ---- */

typedef struct Channel Channel;

#define ANY_WORKER 0
/* Wait for an idle channel. ANY_WORKER starts a worker if none runs; any other ID fails if that worker has exited. */
Channel *acquire_channel(uint64_t worker_id, Error *);
void release_channel(Channel *);
uint64_t get_worker_id(const Channel *);
/* Start the next outgoing message in the channel's reusable buffer. */
Message *start_request(Channel *, MessageType);
/* Send that message and receive one. A MESSAGE_ERROR reply is a failure. The caller frees `reply->data`. */
bool exchange_messages(Channel *, Message *reply, Error *);
/* Kill a worker that violated the protocol. Returns false. */
bool reject_reply(Channel *, Error *);
/* Read the Python executable's path from the extension file. It applies to the next worker that starts. */
bool load_python_path(Error *);
/* Store a value from the worker, which the handshake passes to its replacements. */
void set_host_flags(uint64_t);
void reset_after_fork(void);

/* ---- os_posix.c, os_windows.c ---- */

/* File descriptors or Windows handles. */
typedef struct {
    intptr_t reader, writer;
} Pipe;

typedef struct {
    intptr_t handle;
    Pipe pipes[CHANNEL_COUNT];
} Process;

/* LOAD_MUTEX serializes LOAD statements. WORKER_MUTEX guards the state in worker.c, and has a condition variable. */
typedef enum { LOAD_MUTEX, WORKER_MUTEX } Mutex;

void lock_mutex(Mutex);
void unlock_mutex(Mutex);
void wait_for_state_change(void);
void notify_state_change(void);
bool start_thread(void *(*run)(void *), void *argument);
/* Read `size` bytes of the extension file, starting `distance_from_end` bytes before its end. */
bool read_extension_file(void *buffer, size_t size, long distance_from_end);
bool spawn_process(Process *, const char *python_path, Error *);
void kill_process(Process *);
/* Does not reap the process, so kill_process remains safe until reap_process. */
void wait_for_exit(Process *);
/* Return the exit code, or the negated number of the terminating signal. */
int64_t reap_process(Process *);
void close_pipes(Process *);
/* Transfer at most `size` bytes. Return the byte count, or 0 if the pipe is closed. */
size_t write_pipe(Pipe, const char *data, size_t size);
size_t read_pipe(Pipe, char *data, size_t size);
