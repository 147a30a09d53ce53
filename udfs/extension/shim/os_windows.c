/* Locks, threads and the worker process on Windows. A Pipe is a pair of anonymous pipes. */
#define WIN32_LEAN_AND_MEAN
#include <stdio.h>
#include <windows.h>

#include "shim.h"

#define PIPE_BUFFER_SIZE (1 << 20)
#define MAX_PATH_LENGTH 32768 /* also the limit of a command line */

/* The handles that the worker inherits: standard input and output, standard error, and two per channel. */
enum { NULL_DEVICE, STANDARD_ERROR, FIRST_CHANNEL, HANDLE_COUNT = FIRST_CHANNEL + 2 * CHANNEL_COUNT };

static SRWLOCK mutexes[] = {SRWLOCK_INIT, SRWLOCK_INIT};
static CONDITION_VARIABLE state_changed = CONDITION_VARIABLE_INIT;
static HINSTANCE library;

/* The DLL's entry point. The shim links directly to the system's C runtime, which needs no initialization. */
BOOL WINAPI DllMainCRTStartup(HINSTANCE instance, DWORD reason, void *reserved) {
    library = instance;
    return TRUE;
}

/* The system's C runtime exports only the common implementation of the printf family. */
int vsnprintf(char *buffer, size_t size, const char *format, va_list arguments) {
    return __stdio_common_vsprintf(_CRT_INTERNAL_PRINTF_STANDARD_SNPRINTF_BEHAVIOR, buffer, size, format, NULL, arguments);
}

void lock_mutex(Mutex mutex) {
    AcquireSRWLockExclusive(&mutexes[mutex]);
}

void unlock_mutex(Mutex mutex) {
    ReleaseSRWLockExclusive(&mutexes[mutex]);
}

void wait_for_state_change(void) {
    SleepConditionVariableSRW(&state_changed, &mutexes[WORKER_MUTEX], INFINITE, 0);
}

void notify_state_change(void) {
    WakeAllConditionVariable(&state_changed);
}

/* The cast is safe: 64-bit Windows has one calling convention, and the return value is unused. */
bool start_thread(void *(*run)(void *), void *argument) {
    HANDLE thread = CreateThread(NULL, 0, (LPTHREAD_START_ROUTINE)(void (*)(void))run, argument, 0, NULL);
    return thread && CloseHandle(thread);
}

bool read_extension_file(void *buffer, size_t size, long distance_from_end) {
    static wchar_t path[MAX_PATH_LENGTH]; /* guarded by WORKER_MUTEX */
    if (!GetModuleFileNameW(library, path, MAX_PATH_LENGTH)) return false;
    HANDLE file = CreateFileW(path, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, NULL, OPEN_EXISTING, 0, NULL);
    if (file == INVALID_HANDLE_VALUE) return false;
    DWORD count = 0;
    if (SetFilePointerEx(file, (LARGE_INTEGER){.QuadPart = -distance_from_end}, NULL, FILE_END))
        ReadFile(file, buffer, size, &count, NULL);
    CloseHandle(file);
    return count == size;
}

static bool create_handles(Process *process, HANDLE *handles) {
    HANDLE self = GetCurrentProcess(), standard_error = GetStdHandle(STD_ERROR_HANDLE);
    handles[NULL_DEVICE] =
        CreateFileW(L"NUL", GENERIC_READ | GENERIC_WRITE, FILE_SHARE_READ | FILE_SHARE_WRITE, NULL, OPEN_EXISTING, 0, NULL);
    if (!standard_error || standard_error == INVALID_HANDLE_VALUE) standard_error = handles[NULL_DEVICE];
    if (!DuplicateHandle(self, standard_error, self, &handles[STANDARD_ERROR], 0, TRUE, DUPLICATE_SAME_ACCESS) &&
        !DuplicateHandle(self, handles[NULL_DEVICE], self, &handles[STANDARD_ERROR], 0, TRUE, DUPLICATE_SAME_ACCESS))
        return false;
    for (int index = 0; index < CHANNEL_COUNT; index++) {
        HANDLE *worker_ends = &handles[FIRST_CHANNEL + 2 * index], host_reader, host_writer;
        if (!CreatePipe(&worker_ends[0], &host_writer, NULL, PIPE_BUFFER_SIZE)) return false;
        process->pipes[index].writer = (intptr_t)host_writer;
        if (!CreatePipe(&host_reader, &worker_ends[1], NULL, PIPE_BUFFER_SIZE)) return false;
        process->pipes[index].reader = (intptr_t)host_reader;
    }
    for (int index = 0; index < HANDLE_COUNT; index++)
        if (!SetHandleInformation(handles[index], HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT)) return false;
    return true;
}

__attribute__((format(printf, 2, 3))) static void append_text(char *command, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command + strlen(command), MAX_PATH_LENGTH - strlen(command), format, arguments);
    va_end(arguments);
}

static bool spawn_python(Process *process, const char *python_path, HANDLE *handles) {
    static char command[MAX_PATH_LENGTH]; /* these three are guarded by WORKER_MUTEX */
    static wchar_t wide_command[MAX_PATH_LENGTH], wide_path[MAX_PATH_LENGTH];
    /* -E ignores PYTHONPATH and PYTHONHOME, and -P keeps the working directory out of sys.path. */
    *command = 0;
    append_text(command, "\"%s\" -E -P -Xutf8 -m " WORKER_MODULE, python_path);
    for (int index = FIRST_CHANNEL; index < HANDLE_COUNT; index += 2)
        append_text(command, "%c%lld:%lld", index == FIRST_CHANNEL ? ' ' : ',', (long long)handles[index],
                    (long long)handles[index + 1]);
    if (!MultiByteToWideChar(CP_UTF8, 0, command, -1, wide_command, MAX_PATH_LENGTH) ||
        !MultiByteToWideChar(CP_UTF8, 0, python_path, -1, wide_path, MAX_PATH_LENGTH))
        return false;

    STARTUPINFOEXW startup = {.StartupInfo = {.cb = sizeof startup, .dwFlags = STARTF_USESTDHANDLES}};
    startup.StartupInfo.hStdInput = startup.StartupInfo.hStdOutput = handles[NULL_DEVICE];
    startup.StartupInfo.hStdError = handles[STANDARD_ERROR];
    uint64_t attribute_storage[32];
    SIZE_T storage_size = sizeof attribute_storage;
    startup.lpAttributeList = (LPPROC_THREAD_ATTRIBUTE_LIST)attribute_storage;
    if (!InitializeProcThreadAttributeList(startup.lpAttributeList, 1, 0, &storage_size)) return false;

    /* A new process group starts with Ctrl-C disabled. A host without a console must not open a console window. */
    DWORD flags = EXTENDED_STARTUPINFO_PRESENT | CREATE_NEW_PROCESS_GROUP | (GetConsoleCP() ? 0 : CREATE_NO_WINDOW);
    PROCESS_INFORMATION info;
    bool started = UpdateProcThreadAttribute(startup.lpAttributeList, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST, handles,
                                             HANDLE_COUNT * sizeof *handles, NULL, NULL) &&
                   CreateProcessW(wide_path, wide_command, NULL, NULL, TRUE, flags, NULL, NULL, &startup.StartupInfo, &info);
    DeleteProcThreadAttributeList(startup.lpAttributeList);
    if (!started) return false;
    CloseHandle(info.hThread);
    process->handle = (intptr_t)info.hProcess;
    return true;
}

bool spawn_process(Process *process, const char *python_path, Error *error) {
    HANDLE handles[HANDLE_COUNT] = {0};
    *process = (Process){0};
    bool started = create_handles(process, handles) && spawn_python(process, python_path, handles);
    DWORD error_code = GetLastError();
    for (int index = 0; index < HANDLE_COUNT; index++)
        if (handles[index]) CloseHandle(handles[index]);
    if (started) return true;
    close_pipes(process);
    if (error_code == ERROR_FILE_NOT_FOUND || error_code == ERROR_PATH_NOT_FOUND)
        return format_error(error, MOVED_ENVIRONMENT_FORMAT, python_path);
    return format_error(error, "cannot start %s: Windows error %lu", python_path, error_code);
}

void kill_process(Process *process) {
    TerminateProcess((HANDLE)process->handle, 1);
}

void wait_for_exit(Process *process) {
    WaitForSingleObject((HANDLE)process->handle, INFINITE);
}

int64_t reap_process(Process *process) {
    DWORD exit_code = 0;
    GetExitCodeProcess((HANDLE)process->handle, &exit_code);
    CloseHandle((HANDLE)process->handle);
    return exit_code;
}

void close_pipes(Process *process) {
    for (Pipe *pipe = process->pipes; pipe < process->pipes + CHANNEL_COUNT; pipe++) {
        if (pipe->reader) CloseHandle((HANDLE)pipe->reader);
        if (pipe->writer) CloseHandle((HANDLE)pipe->writer);
    }
}

size_t write_pipe(Pipe pipe, const char *data, size_t size) {
    DWORD count;
    return WriteFile((HANDLE)pipe.writer, data, size, &count, NULL) ? count : 0;
}

size_t read_pipe(Pipe pipe, char *data, size_t size) {
    DWORD count;
    return ReadFile((HANDLE)pipe.reader, data, size, &count, NULL) ? count : 0;
}
