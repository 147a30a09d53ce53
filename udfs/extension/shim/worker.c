/* The worker's lifecycle and its channels. One worker serves every database and DuckDB library in the process. */
#include "shim.h"

/* The extension file ends with the NUL-padded Python path (see library.py), followed by DuckDB's footer. */
#define PYTHON_PATH_SIZE 4096
#define FOOTER_SIZE 512
#define MAX_PAYLOAD_SIZE ((uint64_t)1 << 40)
#define MAX_TRANSFER_SIZE (1 << 30) /* macOS and Windows limit one transfer to 32 bits */
#define MAX_RETAINED_BUFFER_SIZE (4 << 20)

typedef struct Worker Worker;

struct Channel {
    Worker *worker;
    Pipe pipe;
    Message request;
    bool busy;
};

struct Worker {
    uint64_t id;
    Process process;
    Channel channels[CHANNEL_COUNT];
    int reference_count; /* the monitor thread, and each busy channel */
    bool ready, exited;
    int64_t exit_status;
};

/* All guarded by WORKER_MUTEX. */
static Worker *current_worker;
static uint64_t last_worker_id, host_flags;
static char python_path[PYTHON_PATH_SIZE];
/* Channels are granted in arrival order, so that polling queries cannot starve other queries. */
static uint64_t next_ticket, served_ticket;

bool load_python_path(Error *error) {
    char *path = calloc(1, PYTHON_PATH_SIZE);
    lock_mutex(WORKER_MUTEX);
    if (path && read_extension_file(path, PYTHON_PATH_SIZE - 1, PYTHON_PATH_SIZE + FOOTER_SIZE))
        memcpy(python_path, path, PYTHON_PATH_SIZE);
    bool found = *python_path;
    unlock_mutex(WORKER_MUTEX);
    free(path);
    return found || format_error(error, "the extension file contains no Python path. " REINSTALL_HINT);
}

void set_host_flags(uint64_t flags) {
    lock_mutex(WORKER_MUTEX);
    host_flags = flags;
    unlock_mutex(WORKER_MUTEX);
}

/* The child must not use the parent's worker, or keep it alive by holding its pipes. */
void reset_after_fork(void) {
    if (current_worker) close_pipes(&current_worker->process);
    current_worker = NULL;
    served_ticket = next_ticket;
}

static void drop_reference(Worker *worker) {
    if (--worker->reference_count) return;
    close_pipes(&worker->process);
    for (int index = 0; index < CHANNEL_COUNT; index++) free(worker->channels[index].request.data);
    free(worker);
}

/* Reap the worker as soon as it exits, so that it leaves no zombie and the next request starts a new one. */
static void *monitor_worker(void *argument) {
    Worker *worker = argument;
    wait_for_exit(&worker->process);
    lock_mutex(WORKER_MUTEX);
    worker->exit_status = reap_process(&worker->process);
    worker->exited = true;
    current_worker = NULL;
    drop_reference(worker);
    notify_state_change();
    unlock_mutex(WORKER_MUTEX);
    return NULL;
}

static void stop_worker(Worker *worker) {
    lock_mutex(WORKER_MUTEX);
    if (!worker->exited) kill_process(&worker->process);
    while (!worker->exited) wait_for_state_change();
    unlock_mutex(WORKER_MUTEX);
}

bool reject_reply(Channel *channel, Error *error) {
    stop_worker(channel->worker);
    return format_error(error, "the worker process sent a malformed reply and was stopped. " REINSTALL_HINT);
}

static bool report_exit(Worker *worker, Error *error) {
    stop_worker(worker);
    const char *cause = worker->exit_status < 0 ? "signal" : "exit code";
    long long number = worker->exit_status < 0 ? -worker->exit_status : worker->exit_status;
    if (worker->ready)
        return format_error(error, "the worker process terminated (%s %lld), possibly for lack of memory. "
                            "The next query starts a new one", cause, number);
    lock_mutex(WORKER_MUTEX);
    format_error(error, "%s cannot run " WORKER_MODULE " (%s %lld; the cause is on standard error). " REINSTALL_HINT,
                 python_path, cause, number);
    unlock_mutex(WORKER_MUTEX);
    return false;
}

static bool transfer_all(Pipe pipe, char *data, size_t size, bool is_write) {
    for (size_t count; size; data += count, size -= count) {
        count = size < MAX_TRANSFER_SIZE ? size : MAX_TRANSFER_SIZE;
        if (!(count = is_write ? write_pipe(pipe, data, count) : read_pipe(pipe, data, count))) return false;
    }
    return true;
}

Message *start_request(Channel *channel, MessageType type) {
    start_message(&channel->request, type);
    return &channel->request;
}

bool exchange_messages(Channel *channel, Message *reply, Error *error) {
    Message *request = &channel->request;
    if (request->invalid) return format_error(error, "out of memory for a request to the worker process");
    ((Header *)request->data)->payload_size = request->size - sizeof(Header);
    Header header;
    if (!transfer_all(channel->pipe, request->data, request->size, true) ||
        !transfer_all(channel->pipe, (char *)&header, sizeof header, false))
        return report_exit(channel->worker, error);
    if (header.payload_size % 8 || header.payload_size > MAX_PAYLOAD_SIZE) return reject_reply(channel, error);

    start_message(reply, header.type);
    char *payload = extend_message(reply, header.payload_size);
    if (!payload) {
        stop_worker(channel->worker); /* the unread payload makes the channel unusable */
        return format_error(error, "out of memory for a reply of %llu bytes", (unsigned long long)header.payload_size);
    }
    if (!transfer_all(channel->pipe, payload, header.payload_size, false)) return report_exit(channel->worker, error);
    if (header.type != MESSAGE_ERROR) return true;
    const char *text = read_text(reply);
    return reply->invalid ? reject_reply(channel, error) : set_error(error, text);
}

static bool start_worker(Error *error) {
    Worker *worker = calloc(1, sizeof *worker);
    if (!worker || !spawn_process(&worker->process, python_path, error)) {
        free(worker);
        return false;
    }
    worker->id = ++last_worker_id;
    worker->reference_count = 1;
    for (int index = 0; index < CHANNEL_COUNT; index++)
        worker->channels[index] = (Channel){.worker = worker, .pipe = worker->process.pipes[index]};
    if (!start_thread(monitor_worker, worker)) {
        kill_process(&worker->process);
        reap_process(&worker->process);
        drop_reference(worker);
        return format_error(error, "cannot start the thread that monitors the worker process");
    }
    current_worker = worker;
    return true;
}

static bool perform_handshake(Channel *channel, uint64_t flags, Error *error) {
    Message *request = start_request(channel, MESSAGE_HANDSHAKE), reply = {0};
    write_integer(request, PROTOCOL_VERSION);
    write_integer(request, flags);
    bool accepted = exchange_messages(channel, &reply, error) &&
                    (get_message_type(&reply) == MESSAGE_OK || reject_reply(channel, error));
    free(reply.data);
    if (!accepted) stop_worker(channel->worker);
    return channel->worker->ready = accepted;
}

static Channel *wait_for_idle_channel(uint64_t worker_id, Error *error) {
    for (;; wait_for_state_change()) {
        if (worker_id != ANY_WORKER && !(current_worker && current_worker->id == worker_id)) return NULL;
        if (!current_worker && !start_worker(error)) return NULL;
        for (Channel *channel = current_worker->channels; channel < current_worker->channels + CHANNEL_COUNT; channel++)
            if (!channel->busy) {
                channel->busy = true;
                current_worker->reference_count++;
                return channel;
            }
    }
}

Channel *acquire_channel(uint64_t worker_id, Error *error) {
    lock_mutex(WORKER_MUTEX);
    for (uint64_t ticket = next_ticket++; ticket != served_ticket;) wait_for_state_change();
    Channel *channel = wait_for_idle_channel(worker_id, error);
    if (channel && !channel->worker->ready) { /* later tickets wait until the handshake ends */
        uint64_t flags = host_flags;
        unlock_mutex(WORKER_MUTEX);
        if (!perform_handshake(channel, flags, error)) {
            release_channel(channel);
            channel = NULL;
        }
        lock_mutex(WORKER_MUTEX);
    }
    served_ticket++;
    notify_state_change();
    unlock_mutex(WORKER_MUTEX);
    return channel;
}

void release_channel(Channel *channel) {
    if (channel->request.capacity > MAX_RETAINED_BUFFER_SIZE) {
        free(channel->request.data);
        channel->request = (Message){0};
    }
    lock_mutex(WORKER_MUTEX);
    channel->busy = false;
    drop_reference(channel->worker);
    notify_state_change();
    unlock_mutex(WORKER_MUTEX);
}

uint64_t get_worker_id(const Channel *channel) {
    return channel->worker->id;
}
