/* The subset of DuckDB's stable C API, and of Arrow's C data interface, that the shim uses. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* DuckDB only appends to the function table of a stable version, so the slots below hold in every later release. */
#define DUCKDB_API_VERSION "v1.5.6"
#define DUCKDB_TYPE_ANY 34

typedef struct ArrowSchema {
    const char *format, *name, *metadata;
    int64_t flags, n_children;
    struct ArrowSchema **children, *dictionary;
    void (*release)(struct ArrowSchema *);
    void *private_data;
} ArrowSchema;

typedef struct ArrowArray {
    int64_t length, null_count, offset, n_buffers, n_children;
    const void **buffers;
    struct ArrowArray **children, *dictionary;
    void (*release)(struct ArrowArray *);
    void *private_data;
} ArrowArray;

/* Opaque handles. */
typedef struct ArrowOptions *ArrowOptions;
typedef struct CallInfo *CallInfo;
typedef struct Chunk *Chunk;
typedef struct Config *Config;
typedef struct Connection *Connection;
typedef struct ConvertedSchema *ConvertedSchema;
typedef struct Database *Database;
typedef struct ErrorData *ErrorData;
typedef struct LoadInfo *LoadInfo;
typedef struct LogicalType *LogicalType;
typedef struct ScalarFunction *ScalarFunction;
typedef struct Vector *Vector;

typedef struct {
    uint64_t opaque[6];
} QueryResult;

typedef enum { DUCKDB_SUCCESS, DUCKDB_ERROR } Status;

/* The callbacks that DuckDB passes to an extension's entry point. */
typedef struct {
    void (*set_error)(LoadInfo, const char *message);
    Database *(*get_database)(LoadInfo);
    void *const *(*get_api)(LoadInfo, const char *version);
} ExtensionAccess;

/* Slot in the function table, return type, name without the `duckdb_` prefix, parameters. */
#define DUCKDB_FUNCTIONS(X)                                                                            \
    X(1, Status, open_ext, const char *path, Database *, Config, char **error)                         \
    X(2, void, close, Database *)                                                                      \
    X(3, Status, connect, Database, Connection *)                                                      \
    X(6, void, disconnect, Connection *)                                                               \
    X(8, Status, create_config, Config *)                                                              \
    X(11, Status, set_config, Config, const char *name, const char *value)                             \
    X(12, void, destroy_config, Config *)                                                              \
    X(13, Status, query, Connection, const char *sql, QueryResult *)                                   \
    X(14, void, destroy_result, QueryResult *)                                                         \
    X(18, LogicalType, column_logical_type, QueryResult *, uint64_t index)                             \
    X(21, const char *, result_error, QueryResult *)                                                   \
    X(156, LogicalType, create_logical_type, int type_id)                                              \
    X(184, void, destroy_logical_type, LogicalType *)                                                  \
    X(187, void, destroy_data_chunk, Chunk *)                                                          \
    X(189, uint64_t, data_chunk_get_column_count, Chunk)                                               \
    X(190, Vector, data_chunk_get_vector, Chunk, uint64_t index)                                       \
    X(191, uint64_t, data_chunk_get_size, Chunk)                                                       \
    X(193, LogicalType, vector_get_column_type, Vector)                                                \
    X(209, ScalarFunction, create_scalar_function, void)                                               \
    X(210, void, destroy_scalar_function, ScalarFunction *)                                            \
    X(211, void, scalar_function_set_name, ScalarFunction, const char *name)                           \
    X(213, void, scalar_function_set_special_handling, ScalarFunction)                                 \
    X(214, void, scalar_function_set_volatile, ScalarFunction)                                         \
    X(215, void, scalar_function_add_parameter, ScalarFunction, LogicalType)                           \
    X(216, void, scalar_function_set_return_type, ScalarFunction, LogicalType)                         \
    X(217, void, scalar_function_set_extra_info, ScalarFunction, void *, void (*destroy)(void *))      \
    X(218, void, scalar_function_set_function, ScalarFunction, void (*call)(CallInfo, Chunk, Vector))  \
    X(219, Status, register_scalar_function, Connection, ScalarFunction)                               \
    X(220, void *, scalar_function_get_extra_info, CallInfo)                                           \
    X(221, void, scalar_function_set_error, CallInfo, const char *message)                             \
    X(306, Chunk, fetch_chunk, QueryResult)                                                            \
    X(411, ErrorData, to_arrow_schema, ArrowOptions, LogicalType *, const char **names, uint64_t count, \
      ArrowSchema *)                                                                                   \
    X(412, ErrorData, data_chunk_to_arrow, ArrowOptions, Chunk, ArrowArray *)                          \
    X(413, ErrorData, schema_from_arrow, Connection, ArrowSchema *, ConvertedSchema *)                 \
    X(414, ErrorData, data_chunk_from_arrow, Connection, ArrowArray *, ConvertedSchema, Chunk *)       \
    X(415, void, destroy_arrow_converted_schema, ConvertedSchema *)                                    \
    X(469, void, destroy_error_data, ErrorData *)                                                      \
    X(471, const char *, error_data_message, ErrorData)                                                \
    X(504, void, connection_get_arrow_options, Connection, ArrowOptions *)                             \
    X(540, void, vector_reference_vector, Vector target, Vector source)

typedef struct {
#define DECLARE_FUNCTION(slot, return_type, name, ...) return_type (*name)(__VA_ARGS__);
    DUCKDB_FUNCTIONS(DECLARE_FUNCTION)
} Api;

/* The table must be copied, because DuckDB frees it after LOAD. */
static inline Api copy_api(void *const *table) {
#define COPY_FUNCTION(slot, return_type, name, ...) .name = (return_type(*)(__VA_ARGS__))table[slot],
    return (Api){DUCKDB_FUNCTIONS(COPY_FUNCTION)};
}
