/* The DuckDB side of the shim: the entry point of `LOAD cluster`, registration, and the scalar function callback. */
#include "shim.h"

#define MAX_COLUMN_COUNT 32
#define MAX_LIBRARY_COUNT 4

/* One per DuckDB library in the process. Arrow conversion needs a connection, and a connection to the user's
 * database would keep that database open, so each library has a private in-memory database. */
typedef struct {
    Api api;
    Connection connection;
    ArrowOptions arrow_options;
} Library;

typedef struct {
    const Library *library;
    LogicalType return_type;
    ArrowSchema result_schema; /* a record batch with one column of return_type */
    ConvertedSchema converted_schema;
    char signature[]; /* identifies the function to the worker */
} Function;

/* The owner of a call's reply, which DuckDB's vectors reference without a copy. */
typedef struct {
    Message reply;
    uint64_t worker_id, resource_id;
} CallResult;

/* Appended to under LOAD_MUTEX. An entry never changes afterwards. */
static Library libraries[MAX_LIBRARY_COUNT];
static int library_count;

static bool check_error_data(const Api *api, ErrorData data, Error *error) {
    if (!data) return true;
    set_error(error, api->error_data_message(data));
    api->destroy_error_data(&data);
    return false;
}

/* The caller destroys `result`, also on failure. */
static bool run_query(const Api *api, Connection connection, const char *sql, QueryResult *result, Error *error) {
    if (api->query(connection, sql, result) == DUCKDB_SUCCESS) return true;
    return set_error(error, api->result_error(result) ? api->result_error(result) : "the query failed");
}

static bool open_private_database(Library *library, Error *error) {
    const Api *api = &library->api;
    Config config = NULL;
    Database database = NULL;
    QueryResult result = {0};
    bool opened = api->create_config(&config) == DUCKDB_SUCCESS &&
                  api->set_config(config, "threads", "1") == DUCKDB_SUCCESS &&
                  api->set_config(config, "enable_external_access", "false") == DUCKDB_SUCCESS &&
                  api->open_ext(NULL, &database, config, NULL) == DUCKDB_SUCCESS &&
                  api->connect(database, &library->connection) == DUCKDB_SUCCESS;
    if (!opened) format_error(error, "cannot open an in-memory database for Arrow conversion");
    /* Converting a GEOMETRY type looks up its CRS in the catalog, which requires an active transaction. */
    opened = opened && run_query(api, library->connection, "BEGIN", &result, error);
    if (opened) api->connection_get_arrow_options(library->connection, &library->arrow_options);
    else api->disconnect(&library->connection);
    api->destroy_result(&result);
    api->destroy_config(&config);
    api->close(&database); /* the connection keeps the database open */
    return opened;
}

static const Library *get_library(void *const *function_table, Error *error) {
    Api api = copy_api(function_table);
    for (int index = 0; index < library_count; index++)
        if (libraries[index].api.open_ext == api.open_ext) return &libraries[index];
    if (library_count == MAX_LIBRARY_COUNT) {
        format_error(error, "at most %d DuckDB libraries in one process can load the extension", MAX_LIBRARY_COUNT);
        return NULL;
    }
    libraries[library_count] = (Library){.api = api};
    return open_private_database(&libraries[library_count], error) ? &libraries[library_count++] : NULL;
}

static bool export_schema(const Library *library, LogicalType *types, uint64_t count, ArrowSchema *schema,
                          Error *error) {
    const char *names[MAX_COLUMN_COUNT + 1];
    for (uint64_t index = 0; index < count; index++) names[index] = "value";
    ErrorData data = library->api.to_arrow_schema(library->arrow_options, types, names, count, schema);
    return check_error_data(&library->api, data, error);
}

/* Write the schema with a size prefix, so that the worker can use it as a cache key without parsing it. */
static void write_sized_schema(Message *message, const ArrowSchema *schema) {
    write_integer(message, 0);
    size_t start = message->size;
    write_schema(message, schema);
    if (!message->invalid) ((uint64_t *)(message->data + start))[-1] = message->size - start;
}

/* Write the chunk's schema and columns. A non-NULL `return_type` is appended to the schema as a last field. */
static bool write_chunk(Message *message, const Library *library, Chunk chunk, LogicalType return_type, Error *error) {
    const Api *api = &library->api;
    uint64_t count = api->data_chunk_get_column_count(chunk);
    if (count > MAX_COLUMN_COUNT) return format_error(error, "cannot send more than %d columns", MAX_COLUMN_COUNT);
    LogicalType types[MAX_COLUMN_COUNT + 1];
    for (uint64_t index = 0; index < count; index++)
        types[index] = api->vector_get_column_type(api->data_chunk_get_vector(chunk, index));
    types[count] = return_type;

    ArrowSchema schema = {0};
    ArrowArray batch = {0};
    bool written = export_schema(library, types, count + (return_type != NULL), &schema, error) &&
                   check_error_data(api, api->data_chunk_to_arrow(library->arrow_options, chunk, &batch), error);
    if (written) write_sized_schema(message, &schema);
    for (uint64_t index = 0; index < count; index++) {
        written = written && write_array(message, schema.children[index], batch.children[index], error);
        api->destroy_logical_type(&types[index]);
    }
    if (batch.release) batch.release(&batch);
    if (schema.release) schema.release(&schema);
    return written;
}

/* DuckDB calls this when no vector references the result any more. For a resource, that is the end of the query. */
static void release_result(ArrowArray *batch) {
    CallResult *result = batch->private_data;
    Error ignored = {0};
    Channel *channel = result->resource_id ? acquire_channel(result->worker_id, &ignored) : NULL;
    if (channel) {
        write_integer(start_request(channel, MESSAGE_RELEASE), result->resource_id);
        exchange_messages(channel, &result->reply, &ignored);
        release_channel(channel);
    }
    free(ignored.text);
    free(result->reply.data);
    free(result);
    free_array(batch);
    batch->release = NULL;
}

/* Call the function in the worker. The caller releases `batch` if its callback is set, also on failure. */
static bool request_result(const Function *function, Chunk input, ArrowArray *batch, Error *error) {
    CallResult *result = calloc(1, sizeof *result);
    Channel *channel = result ? acquire_channel(ANY_WORKER, error) : NULL;
    if (!channel) {
        free(result);
        return false;
    }
    Message *request = start_request(channel, MESSAGE_CALL), *reply = &result->reply;
    write_text(request, function->signature);
    bool received = write_chunk(request, function->library, input, function->return_type, error) &&
                    exchange_messages(channel, reply, error);
    if (received) {
        uint64_t row_count = function->library->api.data_chunk_get_size(input);
        result->worker_id = get_worker_id(channel);
        result->resource_id = read_integer(reply);
        if (get_message_type(reply) != MESSAGE_OK || read_integer(reply) != row_count ||
            !read_array(reply, &function->result_schema, row_count, batch) || reply->read_position != reply->size)
            received = reject_reply(channel, error);
    }
    release_channel(channel);
    batch->private_data = result;
    batch->release = release_result;
    return received;
}

static void call_function(const Library *library, CallInfo info, Chunk input, Vector output) {
    const Api *api = &library->api;
    const Function *function = api->scalar_function_get_extra_info(info);
    Error error = {0};
    ArrowArray batch = {0};
    Chunk chunk = NULL;
    bool succeeded = request_result(function, input, &batch, &error);
    if (succeeded) {
        ErrorData data = api->data_chunk_from_arrow(library->connection, &batch, function->converted_schema, &chunk);
        succeeded = check_error_data(api, data, &error);
    }
    if (succeeded) api->vector_reference_vector(output, api->data_chunk_get_vector(chunk, 0));
    else api->scalar_function_set_error(info, get_error_text(&error));
    api->destroy_data_chunk(&chunk);
    if (batch.release) batch.release(&batch); /* DuckDB did not take ownership */
    free(error.text);
}

/* Only the calling library can read a CallInfo, so each library needs a callback with its own address. */
#define DEFINE_CALLBACK(index)                                                      \
    static void call_in_library_##index(CallInfo info, Chunk input, Vector output) { \
        call_function(&libraries[index], info, input, output);                      \
    }
DEFINE_CALLBACK(0)
DEFINE_CALLBACK(1)
DEFINE_CALLBACK(2)
DEFINE_CALLBACK(3)
static void (*const CALLBACKS[MAX_LIBRARY_COUNT])(CallInfo, Chunk, Vector) = {
    call_in_library_0, call_in_library_1, call_in_library_2, call_in_library_3,
};

static void destroy_function(void *argument) {
    Function *function = argument;
    function->library->api.destroy_arrow_converted_schema(&function->converted_schema);
    function->library->api.destroy_logical_type(&function->return_type);
    if (function->result_schema.release) function->result_schema.release(&function->result_schema);
    free(function);
}

/* Set the function's return type to the type of the first column of `type_query`. */
static bool resolve_return_type(Function *function, Connection connection, const char *type_query, Error *error) {
    const Library *library = function->library;
    const Api *api = &library->api;
    QueryResult result = {0};
    if (run_query(api, connection, type_query, &result, error))
        function->return_type = api->column_logical_type(&result, 0);
    api->destroy_result(&result);
    if (!function->return_type || !export_schema(library, &function->return_type, 1, &function->result_schema, error))
        return false;
    ErrorData data = api->schema_from_arrow(library->connection, &function->result_schema, &function->converted_schema);
    return check_error_data(api, data, error);
}

static bool handle_create_function(const Library *library, Connection connection, Message *command, Error *error) {
    const Api *api = &library->api;
    const char *name = read_text(command), *signature = read_text(command), *type_query = read_text(command);
    uint64_t arity = read_integer(command), is_volatile = read_integer(command);
    if (command->invalid || arity > MAX_COLUMN_COUNT) return format_error(error, "invalid declaration of '%s'", name);
    Function *function = calloc(1, sizeof *function + strlen(signature) + 1);
    if (!function) return false;
    function->library = library;
    memcpy(function->signature, signature, strlen(signature));

    ScalarFunction handle = api->create_scalar_function();
    api->scalar_function_set_extra_info(handle, function, destroy_function);
    bool created = resolve_return_type(function, connection, type_query, error);
    if (created) {
        LogicalType any_type = api->create_logical_type(DUCKDB_TYPE_ANY);
        while (arity--) api->scalar_function_add_parameter(handle, any_type);
        api->destroy_logical_type(&any_type);
        api->scalar_function_set_name(handle, name);
        api->scalar_function_set_return_type(handle, function->return_type);
        api->scalar_function_set_special_handling(handle); /* pass NULL arguments to the function */
        if (is_volatile) api->scalar_function_set_volatile(handle);
        api->scalar_function_set_function(handle, CALLBACKS[library - libraries]);
        created = api->register_scalar_function(connection, handle) == DUCKDB_SUCCESS ||
                  format_error(error, "cannot register the function %s", name);
    }
    api->destroy_scalar_function(&handle);
    return created;
}

static bool handle_run_query(const Library *library, Connection connection, Message *command, Message *response,
                             Error *error) {
    const Api *api = &library->api;
    QueryResult result = {0};
    bool succeeded = run_query(api, connection, read_text(command), &result, error);
    for (Chunk chunk; succeeded && (chunk = api->fetch_chunk(result)); api->destroy_data_chunk(&chunk))
        succeeded = write_chunk(response, library, chunk, NULL, error);
    api->destroy_result(&result);
    return succeeded;
}

/* The worker drives registration: execute its commands on `connection` until it replies with OK or ERROR. */
static bool register_functions(const Library *library, Connection connection, Error *error) {
    Channel *channel = acquire_channel(ANY_WORKER, error);
    if (!channel) return false;
    Message command = {0};
    bool succeeded;
    start_request(channel, MESSAGE_LOAD);
    while ((succeeded = exchange_messages(channel, &command, error)) && get_message_type(&command) != MESSAGE_OK) {
        Message *response = start_request(channel, MESSAGE_OK);
        bool handled;
        if (get_message_type(&command) == MESSAGE_RUN_QUERY) {
            handled = handle_run_query(library, connection, &command, response, error);
        } else if (get_message_type(&command) == MESSAGE_CREATE_FUNCTION) {
            handled = handle_create_function(library, connection, &command, error);
        } else {
            succeeded = reject_reply(channel, error);
            break;
        }
        if (!handled || response->invalid) write_text(start_request(channel, MESSAGE_ERROR), get_error_text(error));
    }
    if (succeeded) set_host_flags(read_integer(&command));
    release_channel(channel);
    free(command.data);
    return succeeded;
}

#ifdef _WIN32
__declspec(dllexport)
#else
__attribute__((visibility("default")))
#endif
bool cluster_init_c_api(LoadInfo info, const ExtensionAccess *access) {
    void *const *function_table = access->get_api(info, DUCKDB_API_VERSION);
    Database *database = function_table ? access->get_database(info) : NULL;
    if (!database) return false; /* DuckDB has recorded the error */

    Error error = {0};
    Connection connection = NULL;
    lock_mutex(LOAD_MUTEX);
    const Library *library = load_python_path(&error) ? get_library(function_table, &error) : NULL;
    if (library && library->api.connect(*database, &connection) != DUCKDB_SUCCESS)
        format_error(&error, "cannot connect to the database");
    bool loaded = connection && register_functions(library, connection, &error);
    if (connection) library->api.disconnect(&connection);
    unlock_mutex(LOAD_MUTEX);
    if (!loaded) access->set_error(info, get_error_text(&error));
    free(error.text);
    return loaded;
}
