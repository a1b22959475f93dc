/* Runs @NAME@ on .npy files:
 *
 *     cc main.c @NAME@.o -lpthread -lm -o demo
 *     ./demo @NAME@.weights IN.npy... OUT.npy...
 */
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "@NAME@.h"

#define LONGEST_HEADER 65535

/* How .npy files spell each dtype. bfloat16 has no name there, so NumPy saves it as raw bytes. */
static const struct npy_type {
    int32_t dtype;
    char kind;
    int size;
} NPY_TYPES[] = {
    {SORUS_BOOL, 'b', 1},     {SORUS_INT8, 'i', 1},    {SORUS_INT16, 'i', 2},
    {SORUS_INT32, 'i', 4},    {SORUS_INT64, 'i', 8},   {SORUS_UINT8, 'u', 1},
    {SORUS_UINT16, 'u', 2},   {SORUS_UINT32, 'u', 4},  {SORUS_UINT64, 'u', 8},
    {SORUS_FLOAT16, 'f', 2},  {SORUS_FLOAT32, 'f', 4}, {SORUS_FLOAT64, 'f', 8},
    {SORUS_BFLOAT16, 'V', 2}, {0, 0, 0},
};
static const char NPY_MAGIC[] = "\223NUMPY";

/* Print an error, and return 0. */
static int fail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    fputs("error: ", stderr);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    va_end(values);
    return 0;
}

/* The bytes of a tensor, or -1 if they are too many. */
static int64_t byte_count(const sorus_tensor *tensor, int itemsize) {
    const int64_t most = (int64_t)(SIZE_MAX / 2);
    int64_t bytes = itemsize;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] == 0) return 0;
    }
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] > most / bytes) return -1;
        bytes *= tensor->shape[axis];
    }
    return bytes;
}

/* Where the value of a key starts in a header, or "". */
static const char *value_of(const char *header, const char *key) {
    const char *found = strstr(header, key);
    return found ? found + strlen(key) + strspn(found + strlen(key), "'\": ") : "";
}

static int parse_shape(const char *text, sorus_tensor *tensor) {
    if (*text++ != '(') return 0;
    for (tensor->rank = 0; *(text += strspn(text, ", L")) != ')'; tensor->rank++) {
        char *end;
        if (tensor->rank == SORUS_MAX_RANK || *text < '0' || *text > '9') return 0;
        tensor->shape[tensor->rank] = strtoll(text, &end, 10);
        text = end;
    }
    return 1;
}

/* Copy elements into row-major order and this machine's byte order. */
static void rearrange(const char *from, const sorus_tensor *tensor, int64_t bytes, int itemsize,
                      int is_column_major, int is_big_endian) {
    char *to = (char *)tensor->data;
    for (int64_t index = 0; index < bytes / itemsize; index++) {
        int64_t source = is_column_major ? 0 : index, rest = index;
        for (int axis = tensor->rank - 1; is_column_major && axis >= 0; axis--) {
            source = source * tensor->shape[axis] + rest % tensor->shape[axis];
            rest /= tensor->shape[axis];
        }
        for (int byte = 0; byte < itemsize; byte++) {
            *to++ = from[source * itemsize + (is_big_endian ? itemsize - 1 - byte : byte)];
        }
    }
}

/* Returns what is wrong, or NULL. */
static const char *read_header(FILE *file, char *header) {
    unsigned char start[12] = {0};
    size_t length;
    if (fread(start, 1, 10, file) != 10 || memcmp(start, NPY_MAGIC, 6) != 0) {
        return ferror(file) ? strerror(errno) : "it is not a .npy file";
    }
    if (start[6] < 1 || start[6] > 3) return "its version of the format is unknown";
    if (start[6] > 1 && fread(start + 10, 1, 2, file) != 2) return "it is truncated";
    if (start[10] || start[11]) return "its header is too long";
    length = start[8] | (size_t)start[9] << 8;
    if (fread(header, 1, length, file) != length) return "it is truncated";
    header[length] = '\0';
    return NULL;
}

/* Returns what is wrong, or NULL. Either way the caller frees the tensor's data. */
static const char *read_array(FILE *file, sorus_tensor *tensor) {
    static char header[LONGEST_HEADER + 1];
    const char *problem = read_header(file, header), *descr, *order;
    const struct npy_type *type = NPY_TYPES;
    int64_t bytes;
    if (problem) return problem;
    descr = value_of(header, "descr");
    order = value_of(header, "fortran_order");
    if (!*descr || !*order || !parse_shape(value_of(header, "shape"), tensor)) {
        return "its header is damaged";
    }
    while (type->dtype && !(descr[1] == type->kind && descr[2] == '0' + type->size)) type++;
    if (!type->dtype || !strchr("<>|=", descr[0]) || (descr[3] != '\'' && descr[3] != '"')) {
        return "its dtype is not bool, an integer or a float";
    }
    tensor->dtype = type->dtype;
    bytes = byte_count(tensor, type->size);
    if (bytes < 0 || !(tensor->data = malloc((size_t)bytes + 1))) return "it is too large";
    if (fread(tensor->data, 1, (size_t)bytes, file) != (size_t)bytes) return "it is truncated";
    if (*order == 'T' || *descr == '>') {
        char *as_read = (char *)tensor->data;
        tensor->data = malloc((size_t)bytes + 1);
        if (tensor->data) {
            rearrange(as_read, tensor, bytes, type->size, *order == 'T', *descr == '>');
        }
        free(as_read);
    }
    return tensor->data ? NULL : "it is too large";
}

static int read_npy(const char *path, sorus_tensor *tensor) {
    FILE *file = fopen(path, "rb");
    const char *problem = file ? read_array(file, tensor) : strerror(errno);
    if (file) fclose(file);
    return problem ? fail("can't read %s: %s", path, problem) : 1;
}

static int write_npy(const char *path, const sorus_tensor *tensor) {
    const struct npy_type *type = NPY_TYPES;
    char header[128 + 24 * SORUS_MAX_RANK];
    size_t length = 10, bytes;
    int is_whole;
    FILE *file;
    while (type->dtype != tensor->dtype) type++;
    length += (size_t)sprintf(header + length, "{'descr': '<%c%d', ", type->kind, type->size);
    length += (size_t)sprintf(header + length, "'fortran_order': False, 'shape': (");
    for (int axis = 0; axis < tensor->rank; axis++) {
        length += (size_t)sprintf(header + length, "%lld, ", (long long)tensor->shape[axis]);
    }
    length += (size_t)sprintf(header + length, "), }");
    while (length % 64 != 63) header[length++] = ' ';
    header[length++] = '\n';
    memcpy(header, NPY_MAGIC, 6);
    header[6] = 1;
    header[7] = 0;
    header[8] = (char)((length - 10) & 255);
    header[9] = (char)((length - 10) >> 8);

    bytes = (size_t)byte_count(tensor, type->size);
    file = fopen(path, "wb");
    is_whole = file && fwrite(header, 1, length, file) == length &&
               fwrite(tensor->data, 1, bytes, file) == bytes;
    if (file && fclose(file) != 0) is_whole = 0;
    return is_whole ? 1 : fail("can't write %s: %s", path, strerror(errno));
}

static void list_tensors(const char *role, const sorus_tensor_info *infos, int count) {
    for (int i = 0; i < count; i++) {
        fprintf(stderr, "  %-6s %s: %s\n", role, infos[i].name, infos[i].type);
    }
}

static int usage(const char *program) {
    const sorus_model_info *info = @NAME@_info();
    fprintf(stderr, "usage: %s [OPTION VALUE]... WEIGHTS IN.npy... OUT.npy...\n", program);
    fputs("  --entry NAME  the entry point to run, by default the first\n"
          "  --threads N   the most threads to use, by default all CPUs\n"
          "  --repeat N    run N times, and print the milliseconds of each\n"
          "  --load FILE   start from a saved state\n"
          "  --save FILE   save the state afterwards\n", stderr);
    for (const sorus_entry_info *e = info->entries; e < info->entries + info->entry_count; e++) {
        fprintf(stderr, "entry point %s\n", e->name);
        list_tensors("input", e->inputs, e->input_count);
        list_tensors("output", e->outputs, e->output_count);
    }
    return 2;
}

struct options {
    const sorus_entry_info *entry;
    const char *load, *save;
    int32_t threads, repeat;
};

static int parse_count(const char *text, int32_t *count) {
    char *end;
    long long number = strtoll(text, &end, 10);
    *count = (int32_t)number;
    return !*end && number >= 1 && number <= INT32_MAX ? 1 : fail("%s is not a count", text);
}

static int parse_option(const char *flag, const char *value, struct options *options) {
    const sorus_model_info *info = @NAME@_info();
    if (strcmp(flag, "--threads") == 0) return parse_count(value, &options->threads);
    if (strcmp(flag, "--repeat") == 0) return parse_count(value, &options->repeat);
    if (strcmp(flag, "--load") == 0) return (options->load = value) != NULL;
    if (strcmp(flag, "--save") == 0) return (options->save = value) != NULL;
    if (strcmp(flag, "--entry") != 0) return fail("there is no option %s", flag);
    for (int i = 0; i < info->entry_count; i++) {
        options->entry = &info->entries[i];
        if (strcmp(value, options->entry->name) == 0) return 1;
    }
    return fail("there is no entry point %s", value);
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

static int succeeded(@NAME@_model *model, sorus_status status) {
    return status == SORUS_OK ? 1 : fail("%s", @NAME@_last_error(model));
}

/* `paths` and `tensors` have the inputs and then the outputs. */
static int serve(@NAME@_model *model, const struct options *options, char **paths,
                 sorus_tensor *tensors) {
    const int32_t inputs = options->entry->input_count, outputs = options->entry->output_count;
    int32_t runs = 0;
    for (int i = 0; i < inputs; i++) {
        if (!read_npy(paths[i], &tensors[i])) return 0;
    }
    if (options->load && !succeeded(model, @NAME@_load(model, options->load))) return 0;
    do {
        const double start = milliseconds();
        const sorus_status status =
            @NAME@_run(model, options->entry->name, tensors, inputs, tensors + inputs, outputs);
        if (!succeeded(model, status)) return 0;
        if (options->repeat) printf("%.6f\n", milliseconds() - start);
        fflush(stdout);
    } while (++runs < options->repeat);
    for (int i = inputs; i < inputs + outputs; i++) {
        if (!write_npy(paths[i], &tensors[i])) return 0;
    }
    return !options->save || succeeded(model, @NAME@_save(model, options->save));
}

int main(int argc, char **argv) {
    struct options options = {NULL, NULL, NULL, 0, 0};
    @NAME@_model *model;
    sorus_tensor *tensors;
    sorus_status status;
    int first = 1, count, is_done;
    options.entry = @NAME@_info()->entries;
    for (; first + 1 < argc && strncmp(argv[first], "--", 2) == 0; first += 2) {
        if (!parse_option(argv[first], argv[first + 1], &options)) return usage(argv[0]);
    }
    count = options.entry->input_count + options.entry->output_count;
    if (argc - first != 1 + count) return usage(argv[0]);

    status = @NAME@_create(argv[first], options.threads, &model);
    if (status != SORUS_OK) {
        const char *why = status == SORUS_FILE_ERROR ? strerror(errno) : @NAME@_status_text(status);
        return !fail("can't load %s: %s", argv[first], why);
    }
    /* Outputs with no data are borrowed from the model. */
    tensors = (sorus_tensor *)calloc((size_t)count + 1, sizeof *tensors);
    is_done = tensors ? serve(model, &options, argv + first + 1, tensors) : fail("out of memory");
    for (int i = 0; tensors && i < options.entry->input_count; i++) free(tensors[i].data);
    free(tensors);
    @NAME@_destroy(model);
    return !is_done;
}
