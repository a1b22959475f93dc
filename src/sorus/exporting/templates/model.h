/* @NAME@, exported by Sorus. Link @NAME@.o with -lpthread -lm, and ship @NAME@.weights.
 *
@SUMMARY@
 */
#ifndef SORUS_MODEL_@NAME@_H
#define SORUS_MODEL_@NAME@_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* All exports share these types, so that several can be used together. */
#ifndef SORUS_INTERFACE_VERSION
#define SORUS_INTERFACE_VERSION 1
#define SORUS_MAX_RANK 32
#define SORUS_BORROWED (-1)

typedef int32_t sorus_status;
enum {
@STATUSES@
};

enum {
@DTYPES@
};

/* Elements in row-major order, aligned to their size. A bool is one byte. */
typedef struct sorus_tensor {
    void *data;
    int32_t dtype;
    int32_t rank;
    int64_t shape[SORUS_MAX_RANK];
    /* For an output: the bytes that `data` has room for, or SORUS_BORROWED. */
    int64_t capacity;
} sorus_tensor;

enum {
    /* An input that the program writes to. */
    SORUS_IN_PLACE = 1,
    /* An integer input that shapes depend on, so that `measure` reads it. */
    SORUS_DECIDES_SHAPES = 2,
    /* An output whose shape, or an entry point whose workspace, only a run can tell. */
    SORUS_DEPENDS_ON_DATA = 4
};

typedef struct sorus_tensor_info {
    const char *name;
    /* For people, such as "float32[batch, 3]". */
    const char *type;
    /* A negative size varies. Those that are equal among an entry point's inputs vary together. */
    const int64_t *shape;
    int32_t dtype;
    int32_t itemsize;
    int32_t rank;
    int32_t flags;
} sorus_tensor_info;

typedef struct sorus_entry_info {
    const char *name;
    const sorus_tensor_info *inputs;
    const sorus_tensor_info *outputs;
    int32_t input_count;
    int32_t output_count;
    int32_t flags;
} sorus_entry_info;

typedef struct sorus_model_info {
    /* The SORUS_INTERFACE_VERSION of the object file. */
    int32_t version;
    int32_t entry_count;
    int32_t state_count;
    const sorus_entry_info *entries;
    const sorus_tensor_info *state;
} sorus_model_info;

#elif SORUS_INTERFACE_VERSION != 1
#error "this header and an earlier one have different versions of Sorus's interface"
#endif

/* An instance has its own state, workspace and threads. One thread at a time may use it. */
typedef struct @NAME@_model @NAME@_model;

/* The entry points and the state. Strings are UTF-8, and all of it lasts for ever. */
const sorus_model_info *@NAME@_info(void);

/* Check the CPU and the weights file, map the file, and start the threads. `threads` is the most
 * that a run uses, and 0 means all that the process may. On failure `*model` is NULL, and for
 * SORUS_FILE_ERROR errno says why. While it is in use, replace the file only by renaming. */
sorus_status @NAME@_create(const char *path, int32_t threads, @NAME@_model **model);

/* The same from the file's bytes. If they are aligned to 64 bytes, they are used where they are and
 * must outlast the instance. Otherwise they are copied. They are never written to. */
sorus_status @NAME@_create_from_memory(const void *weights, int64_t size, int32_t threads,
    @NAME@_model **model);

/* Stop the threads and free everything. NULL is allowed. */
void @NAME@_destroy(@NAME@_model *model);

/* Run an entry point, or the first one for NULL. Each output gets its dtype, rank and shape.
 *
 * An output goes to its `data`, which has room for `capacity` bytes. If `data` is NULL or
 * `capacity` is SORUS_BORROWED, `data` is set to memory of the instance, which lasts until the next
 * run, reserve or destroy and can't be an input.
 *
 * Bad arguments change nothing. After SORUS_CHECK_FAILED or SORUS_RAISED, the writes to the state
 * that come before the failure may have been made. If an output whose shape depends on data gives
 * SORUS_OUTPUT_TOO_SMALL, the run is complete, and the output has its shape but no elements. */
sorus_status @NAME@_run(@NAME@_model *model, const char *entry,
    const sorus_tensor *inputs, int32_t input_count, sorus_tensor *outputs, int32_t output_count);

/* Without running, give each output its dtype, rank and shape, with -1 for a size that only a run
 * can tell. `*workspace`, unless NULL, gets the bytes that the run needs from the instance,
 * borrowed outputs included. The inputs need no data. */
sorus_status @NAME@_measure(@NAME@_model *model, const char *entry,
    const sorus_tensor *inputs, int32_t input_count, sorus_tensor *outputs, int32_t output_count,
    int64_t *workspace);

/* Grow the workspace to these bytes, or to what the last run needed if that is more. A run that
 * needs no more allocates nothing. Without this, the workspace grows when a run needs it to. */
sorus_status @NAME@_reserve(@NAME@_model *model, int64_t workspace);

/* Point `*tensor` at a part of the state. Between runs you may read and write it. */
sorus_status @NAME@_state(@NAME@_model *model, const char *name, sorus_tensor *tensor);

/* Write the state to a file that `load` and Python's `sorus.load_checkpoint` read. The file at
 * `path` is replaced only once the new one is whole and on the disk. */
sorus_status @NAME@_save(@NAME@_model *model, const char *path);

/* Take the state from a file of `save`. On failure the state is unchanged. */
sorus_status @NAME@_load(@NAME@_model *model, const char *path);

/* Why the instance's last call failed, or "" if it didn't. It lasts until the next call. */
const char *@NAME@_last_error(const @NAME@_model *model);

/* What a status means. This is the message for a failed create, and for SORUS_BUSY. */
const char *@NAME@_status_text(sorus_status status);

#ifdef __cplusplus
}
#endif

#endif
