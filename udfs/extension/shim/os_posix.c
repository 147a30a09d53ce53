/* Locks, threads and the worker process on Linux and macOS. A Pipe is one end of a socket pair. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shim.h"

#ifdef __APPLE__
#include <crt_externs.h>
#define environ (*_NSGetEnviron())
#define SOCKET_TYPE SOCK_STREAM
#define SEND_FLAGS 0 /* SO_NOSIGPIPE is set on the socket */
#else
#define SOCKET_TYPE (SOCK_STREAM | SOCK_CLOEXEC)
#define SEND_FLAGS MSG_NOSIGNAL
#endif

/* The worker receives its channels as consecutive descriptors, starting here. */
#define FIRST_CHANNEL_DESCRIPTOR 3
#define SOCKET_BUFFER_SIZE (1 << 20)

static pthread_mutex_t mutexes[] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_cond_t state_changed = PTHREAD_COND_INITIALIZER;
static _Atomic pid_t unreaped_pid;

void lock_mutex(Mutex mutex) {
    pthread_mutex_lock(&mutexes[mutex]);
}

void unlock_mutex(Mutex mutex) {
    pthread_mutex_unlock(&mutexes[mutex]);
}

void wait_for_state_change(void) {
    pthread_cond_wait(&state_changed, &mutexes[WORKER_MUTEX]);
}

void notify_state_change(void) {
    pthread_cond_broadcast(&state_changed);
}

static void prepare_fork(void) {
    lock_mutex(WORKER_MUTEX);
}

static void resume_parent(void) {
    unlock_mutex(WORKER_MUTEX);
}

static void resume_child(void) {
    mutexes[LOAD_MUTEX] = mutexes[WORKER_MUTEX] = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    state_changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    unreaped_pid = 0;
    reset_after_fork();
}

/* The worker also exits when its pipes close, but as an orphan, which a container's PID 1 may never reap.
 * This takes no lock, because exit() can be called from a signal handler. */
static void stop_worker_at_exit(void) {
    pid_t pid = atomic_exchange(&unreaped_pid, 0);
    if (!pid || kill(pid, SIGKILL)) return;
    while (waitpid(pid, NULL, 0) < 0 && errno == EINTR) continue;
}

__attribute__((constructor)) static void install_process_hooks(void) {
    pthread_atfork(prepare_fork, resume_parent, resume_child);
    atexit(stop_worker_at_exit);
}

/* The thread blocks all signals, so that the host's signals reach the host's own threads. */
bool start_thread(void *(*run)(void *), void *argument) {
    sigset_t all_signals, previous_mask;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &previous_mask);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &previous_mask, NULL);
    if (started) pthread_detach(thread);
    return started;
}

bool read_extension_file(void *buffer, size_t size, long distance_from_end) {
    Dl_info library;
    int file = dladdr(mutexes, &library) ? open(library.dli_fname, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0) return false;
    bool succeeded = lseek(file, -distance_from_end, SEEK_END) >= 0 && read(file, buffer, size) == (ssize_t)size;
    close(file);
    return succeeded;
}

/* Create a socket pair above the worker's descriptor range, so that no dup2 overwrites another one's source.
 * Return 0 or an errno value. */
static int create_socket_pair(Pipe *host_end, int *worker_end) {
    int sockets[2], moved[2], buffer_size = SOCKET_BUFFER_SIZE, error_number = 0;
    if (socketpair(AF_UNIX, SOCKET_TYPE, 0, sockets)) return errno;
    for (int index = 0; index < 2; index++) {
        setsockopt(sockets[index], SOL_SOCKET, SO_SNDBUF, &buffer_size, sizeof buffer_size);
#ifdef __APPLE__
        setsockopt(sockets[index], SOL_SOCKET, SO_RCVBUF, &buffer_size, sizeof buffer_size);
        setsockopt(sockets[index], SOL_SOCKET, SO_NOSIGPIPE, &(int){1}, sizeof(int));
#endif
        moved[index] = fcntl(sockets[index], F_DUPFD_CLOEXEC, FIRST_CHANNEL_DESCRIPTOR + CHANNEL_COUNT);
        if (moved[index] < 0) error_number = errno;
        close(sockets[index]);
    }
    *host_end = (Pipe){moved[0], moved[0]};
    *worker_end = moved[1];
    return error_number;
}

/* Return 0 or an errno value. */
static int spawn_python(pid_t *pid, const char *python_path, const int *worker_ends) {
    char channels[CHANNEL_COUNT * sizeof "99:99,"], *end = channels;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    for (int index = 0; index < CHANNEL_COUNT; index++) {
        int descriptor = FIRST_CHANNEL_DESCRIPTOR + index;
        posix_spawn_file_actions_adddup2(&actions, worker_ends[index], descriptor);
        end += snprintf(end, sizeof "99:99,", index ? ",%d:%d" : "%d:%d", descriptor, descriptor);
    }

    /* SIGINT stays blocked until the worker has installed its handler. */
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGINT);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &mask);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

    /* -E ignores PYTHONPATH and PYTHONHOME, and -P keeps the working directory out of sys.path. */
    char *arguments[] = {(char *)python_path, "-E", "-P", "-Xutf8", "-m", WORKER_MODULE, channels, NULL};
    int error_number = posix_spawn(pid, python_path, &actions, &attributes, arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error_number;
}

bool spawn_process(Process *process, const char *python_path, Error *error) {
    int worker_ends[CHANNEL_COUNT], error_number = 0;
    for (int index = 0; index < CHANNEL_COUNT; index++) {
        process->pipes[index] = (Pipe){-1, -1};
        worker_ends[index] = -1;
        if (!error_number) error_number = create_socket_pair(&process->pipes[index], &worker_ends[index]);
    }
    pid_t pid = 0;
    if (!error_number) error_number = spawn_python(&pid, python_path, worker_ends);
    for (int index = 0; index < CHANNEL_COUNT; index++) close(worker_ends[index]);
    if (!error_number) {
        process->handle = unreaped_pid = pid;
        return true;
    }
    close_pipes(process);
    if (error_number == ENOENT) return format_error(error, MOVED_ENVIRONMENT_FORMAT, python_path);
    return format_error(error, "cannot start %s: %s", python_path, strerror(error_number));
}

void kill_process(Process *process) {
    kill(process->handle, SIGKILL);
}

void wait_for_exit(Process *process) {
    siginfo_t info;
    while (waitid(P_PID, process->handle, &info, WEXITED | WNOWAIT) < 0 && errno == EINTR) continue;
}

int64_t reap_process(Process *process) {
    int status = 0; /* unchanged if the host has already reaped the process */
    unreaped_pid = 0;
    while (waitpid(process->handle, &status, 0) < 0 && errno == EINTR) continue;
    return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

void close_pipes(Process *process) {
    for (int index = 0; index < CHANNEL_COUNT; index++) close(process->pipes[index].reader);
}

size_t write_pipe(Pipe pipe, const char *data, size_t size) {
    ssize_t count;
    while ((count = send(pipe.writer, data, size, SEND_FLAGS)) < 0 && errno == EINTR) continue;
    return count < 0 ? 0 : count;
}

size_t read_pipe(Pipe pipe, char *data, size_t size) {
    ssize_t count;
    while ((count = recv(pipe.reader, data, size, MSG_WAITALL)) < 0 && errno == EINTR) continue;
    return count < 0 ? 0 : count;
}
