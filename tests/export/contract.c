/* Checks what the header promises: contract WEIGHTS FOLDER [fork]. test_c_interface.py has the
 * model. With -DON_LINUX it also checks threads, and with -DCOUNT_ALLOCATIONS it counts those. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "toy.h"

#ifdef ON_LINUX
#include <dirent.h>
#include <pthread.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

enum { WIDTH = 64, MOST_ROWS = 96 };

static const char *weights_path;
static char folder_path[4096];
static toy_model *model;
static float rows[MOST_ROWS][WIDTH], results[MOST_ROWS][WIDTH];

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == SORUS_OK)
#define FAILS(call, status, text) \
    (CHECK((call) == (status)), CHECK(strstr(toy_last_error(model), text) != NULL))

static void check(int condition, const char *text, int line) {
    if (condition) return;
    fprintf(stderr, "line %d: %s\nlast error: %s\n", line, text, toy_last_error(model));
    exit(1);
}

static sorus_tensor matrix(int64_t count) {
    sorus_tensor x = {rows, SORUS_FLOAT32, 2, {count, WIDTH}, 0};
    return x;
}

static sorus_tensor integer(int64_t *value) {
    sorus_tensor x = {value, SORUS_INT64, 0, {0}, 0};
    return x;
}

static sorus_tensor memory(void *data, int64_t capacity) {
    sorus_tensor x = {data, 0, 0, {0}, capacity};
    return x;
}

static const char *in_folder(const char *name) {
    static char path[sizeof folder_path + 32];
    sprintf(path, "%s/%s", folder_path, name);
    return path;
}

static char *contents(const char *path, long *size) {
    FILE *file = fopen(path, "rb");
    char *data;
    fseek(file, 0, SEEK_END);
    data = malloc((size_t)(*size = ftell(file)));
    rewind(file);
    CHECK(fread(data, 1, (size_t)*size, file) == (size_t)*size);
    fclose(file);
    return data;
}

static void write_file(const char *path, const char *data, long size) {
    FILE *file = fopen(path, "wb");
    fwrite(data, 1, (size_t)size, file);
    fclose(file);
}

/* "project" multiplies by twice the identity, two times, and adds the count. */
static int projects(toy_model *instance, int count, float added) {
    sorus_tensor x = matrix(count), y = memory(NULL, 0);
    int is_right = toy_run(instance, "project", &x, 1, &y, 1) == SORUS_OK && y.shape[0] == count;
    for (int i = 0; is_right && i < count * WIDTH; i++) {
        is_right = ((float *)y.data)[i] == 4 * rows[i / WIDTH][i % WIDTH] + added;
    }
    return is_right;
}

static sorus_status add(toy_model *instance, int64_t amount) {
    sorus_tensor x = integer(&amount);
    return toy_run(instance, "add", &x, 1, NULL, 0);
}

static void description(void) {
    const sorus_model_info *info = toy_info();
    const sorus_tensor_info *x = &info->entries[0].inputs[0];
    CHECK(info->version == SORUS_INTERFACE_VERSION && info->entry_count == 7);
    CHECK(info->state_count == 1 && strcmp(info->state[0].name, "p.count") == 0);
    CHECK(strcmp(info->entries[0].name, "project") == 0 && info->entries[0].flags == 0);
    CHECK(strcmp(x->name, "x") == 0 && strcmp(x->type, "float32[rows, 64]") == 0);
    CHECK(x->dtype == SORUS_FLOAT32 && x->itemsize == 4 && x->rank == 2 && x->flags == 0);
    CHECK(x->shape[0] < 0 && x->shape[1] == WIDTH);
    CHECK(info->entries[2].outputs[0].flags == SORUS_DEPENDS_ON_DATA);
    CHECK(info->entries[3].inputs[0].flags == SORUS_IN_PLACE);
    CHECK(info->entries[4].inputs[0].flags == SORUS_DECIDES_SHAPES && info->entries[4].flags == 0);
    CHECK(info->entries[5].flags == SORUS_DEPENDS_ON_DATA);
    CHECK(strcmp(toy_status_text(-1), "unknown status") == 0);
}

static void creation(void) {
    long size;
    char *data = contents(weights_path, &size), *room = malloc((size_t)size + 128);
    char *aligned = room + (64 - (uintptr_t)room % 64);
    toy_model *other = model;
    CHECK(toy_create(NULL, 0, &other) == SORUS_BAD_ARGUMENT && other == NULL);
    CHECK(toy_create(weights_path, -1, &other) == SORUS_BAD_ARGUMENT);
    CHECK(toy_create(weights_path, 0, NULL) == SORUS_BAD_ARGUMENT);
    CHECK(toy_create(in_folder("missing"), 0, &other) == SORUS_FILE_ERROR);
    CHECK(toy_create(folder_path, 0, &other) == SORUS_FILE_ERROR);
    CHECK(toy_create_from_memory(NULL, size, 0, &other) == SORUS_BAD_ARGUMENT);
    CHECK(toy_create_from_memory(data, -1, 0, &other) == SORUS_BAD_ARGUMENT);
    for (long shift = 0; shift < 2; shift++) {
        memcpy(aligned + shift, data, (size_t)size);
        OK(toy_create_from_memory(aligned + shift, size, 1, &other));
        OK(add(other, 5));
        CHECK(projects(other, 3, 5) && projects(model, 3, 0));
        toy_destroy(other);
        CHECK(memcmp(aligned + shift, data, (size_t)size) == 0);
    }
    for (long cut = 0; cut < size; cut += 1 + cut) {
        CHECK(toy_create_from_memory(data, cut, 1, &other) == SORUS_FILE_TRUNCATED);
    }
    data[size / 2] ^= 1;
    write_file(in_folder("damaged"), data, size);
    CHECK(toy_create(in_folder("damaged"), 1, &other) == SORUS_FILE_DAMAGED && other == NULL);
    toy_destroy(NULL);
    free(room);
    free(data);
}

static void bad_arguments(void) {
    sorus_tensor x = matrix(2), y = memory(NULL, 0), pair[2];
    CHECK(toy_run(NULL, NULL, &x, 1, &y, 1) == SORUS_BAD_ARGUMENT);
    FAILS(toy_run(model, "no", &x, 1, &y, 1), SORUS_UNKNOWN_NAME, "entry point 'no': its entry");
    FAILS(toy_run(model, NULL, NULL, 1, &y, 1), SORUS_BAD_ARGUMENT, "the inputs are null");
    FAILS(toy_run(model, NULL, &x, 1, NULL, 1), SORUS_BAD_ARGUMENT, "the outputs are null");
    FAILS(toy_run(model, NULL, &x, -1, &y, 1), SORUS_BAD_ARGUMENT, "of 'project' is 1, not -1");
#define REFUSED(change, status, text) \
    (x = matrix(2), (change), FAILS(toy_run(model, NULL, &x, 1, &y, 1), status, text))
    REFUSED(x.dtype = SORUS_INT8, SORUS_BAD_DTYPE, "must be float32[rows, 64], but is int8[2, 64]");
    REFUSED(x.dtype = -7, SORUS_BAD_DTYPE, "but is unknown[2, 64]");
    REFUSED(x.rank = 1, SORUS_BAD_SHAPE, "but is float32[2]: it needs 2 axes");
    REFUSED(x.rank = 1000, SORUS_BAD_SHAPE, "the input 'x' has the rank 1000");
    REFUSED(x.shape[1] = 3, SORUS_BAD_SHAPE, "float32[2, 3]: axis 1 must have size 64");
    REFUSED(x.shape[0] = INT64_MIN, SORUS_BAD_SHAPE, "the size -9223372036854775808,");
    REFUSED(x.shape[0] = (int64_t)1 << 47, SORUS_BAD_SHAPE, "2**48");
    REFUSED(x.shape[0] = (int64_t)1 << 40, SORUS_OUT_OF_MEMORY, "281,474,976,710,656 bytes for");
    REFUSED(x.data = NULL, SORUS_BAD_ARGUMENT, "the input 'x' has no data");
    REFUSED(x.data = (char *)rows + 1, SORUS_BAD_ARGUMENT, "is not aligned");
    REFUSED(y = memory(results, 0), SORUS_OUTPUT_TOO_SMALL, "[2, 64] and needs 512 bytes");
    REFUSED(y = memory(rows[1], 512), SORUS_BAD_ARGUMENT, "'output', which overlaps 'x'");

    x = matrix(2), y = memory(NULL, 0);
    OK(toy_run(model, NULL, &x, 1, &y, 1));
    CHECK(*toy_last_error(model) == '\0');
    REFUSED(x = y, SORUS_BAD_ARGUMENT, "lies in the instance's own memory");
    pair[0] = matrix(2), pair[1] = matrix(3);
    FAILS(toy_run(model, "update", pair, 2, NULL, 0), SORUS_BAD_SHAPE,
          "disagree: 'rows' is 2 in 'out', but 3 on axis 0 of 'x'");
    pair[1] = matrix(2);
    FAILS(toy_run(model, "update", pair, 2, NULL, 0), SORUS_BAD_ARGUMENT, "writes to 'out'");
    FAILS(toy_reserve(model, -1), SORUS_BAD_ARGUMENT, "-1");
    FAILS(toy_reserve(model, INT64_MAX), SORUS_OUT_OF_MEMORY, "9,223,372,036,854,775,807 bytes");
    FAILS(toy_state(model, NULL, &y), SORUS_BAD_ARGUMENT, "null");
    FAILS(toy_state(model, "p.w", &y), SORUS_UNKNOWN_NAME, "no state 'p.w'");
    FAILS(toy_save(model, NULL), SORUS_BAD_ARGUMENT, "null");
    FAILS(toy_load(model, NULL), SORUS_BAD_ARGUMENT, "null");
}

static void running(void) {
    int64_t number = 3, workspace, found[2];
    sorus_tensor x = matrix(0), y = memory(NULL, 0), pair[2];
    x.data = NULL;
    OK(toy_run(model, NULL, &x, 1, &y, 1));
    x.shape[0] = 7;
    OK(toy_measure(model, NULL, &x, 1, &y, 1, &workspace));
    CHECK(y.dtype == SORUS_FLOAT32 && y.rank == 2 && y.shape[0] == 7 && workspace >= 7 * 256);
    x = matrix(7), y = memory(results, 7 * 256);
    OK(toy_run(model, NULL, &x, 1, &y, 1));
    CHECK(y.data == results && results[6][63] == 4 * rows[6][63] && results[7][0] == 0);

    pair[0] = pair[1] = matrix(7), pair[0].data = results;
    OK(toy_run(model, "update", pair, 2, NULL, 0));
    CHECK(results[6][63] == 5 * rows[6][63]);

    /* "find" gives the rows that start with a multiple of 3. */
    OK(toy_measure(model, "find", &x, 1, &y, 1, NULL));
    CHECK(y.rank == 1 && y.shape[0] == -1);
    y = memory(found, sizeof found);
    FAILS(toy_run(model, "find", &x, 1, &y, 1), SORUS_OUTPUT_TOO_SMALL, "[3] and needs 24 bytes");
    x = matrix(4);
    OK(toy_run(model, "find", &x, 1, &y, 1));
    CHECK(y.shape[0] == 2 && found[0] == 0 && found[1] == 3);
    x = matrix(MOST_ROWS), y = memory(NULL, 0);
    OK(toy_run(model, "find", &x, 1, &y, 1));
    CHECK(y.shape[0] == MOST_ROWS / 3 && ((int64_t *)y.data)[31] == 93);

    x = integer(&number);
    OK(toy_run(model, "triangle", &x, 1, &y, 1));
    CHECK(y.shape[0] == 3 && ((double *)y.data)[2] == 1);
    number = -1;
    FAILS(toy_run(model, "triangle", &x, 1, &y, 1), SORUS_BAD_SHAPE, "gives the size -1");
    number = 10;
    OK(toy_run(model, "fibonacci", &x, 1, &y, 1));
    CHECK(*(int64_t *)y.data == 55);
    number = 1000000;
    FAILS(toy_run(model, "fibonacci", &x, 1, &y, 1), SORUS_CHECK_FAILED, "nested");
    FAILS(toy_run(model, "row", &x, 1, &y, 1), SORUS_CHECK_FAILED, "index 1000000 is out of");
    FAILS(add(model, -4), SORUS_RAISED, "ValueError: -4 is negative, and half of it is -2");
    CHECK(projects(model, MOST_ROWS, 0));
}

static void saving(void) {
    sorus_tensor count;
    long size;
    char *saved;
    OK(toy_state(model, "p.count", &count));
    CHECK(count.dtype == SORUS_INT64 && count.rank == 0 && count.capacity == 8);
    *(int64_t *)count.data = 2;
    OK(add(model, 1));
    OK(toy_save(model, in_folder("state")));
    OK(add(model, 1));
    FAILS(toy_save(model, in_folder("missing/state")), SORUS_FILE_ERROR, "can't write");
    FAILS(toy_load(model, in_folder("missing")), SORUS_FILE_ERROR, "can't read");
    FAILS(toy_load(model, weights_path), SORUS_FILE_FOREIGN, "not a state that this program");
    saved = contents(in_folder("state"), &size);
    for (long cut = size - 1; cut >= 0; cut -= 13) {
        write_file(in_folder("damaged"), saved, cut);
        FAILS(toy_load(model, in_folder("damaged")), SORUS_FILE_TRUNCATED, "is truncated");
    }
    saved[size - 1] ^= 1;
    write_file(in_folder("damaged"), saved, size);
    FAILS(toy_load(model, in_folder("damaged")), SORUS_FILE_DAMAGED, "is damaged");
    CHECK(projects(model, 1, 4));
    OK(toy_load(model, in_folder("state")));
    CHECK(projects(model, 1, 3));
    *(int64_t *)count.data = 0;
    free(saved);
}

#ifdef ON_LINUX
static int thread_count(void) {
    DIR *tasks = opendir("/proc/self/task");
    int count = 0;
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}

static void *work_alone(void *unused) {
    toy_model *own;
    OK(toy_create(weights_path, 2, &own));
    for (int turn = 1; turn <= 3; turn++) {
        OK(add(own, 1));
        CHECK(projects(own, MOST_ROWS, (float)turn));
    }
    toy_destroy(own);
    return unused;
}

static void *share_an_instance(void *added) {
    for (int turn = 0; turn < 200; turn++) {
        const sorus_status status = add(model, 1);
        CHECK(status == SORUS_OK || status == SORUS_BUSY);
        *(int *)added += status == SORUS_OK;
    }
    return NULL;
}

static void threading(void) {
    pthread_t threads[4];
    int added[2] = {0, 0}, before = thread_count();
    for (int i = 0; i < 4; i++) {
        pthread_create(&threads[i], NULL, i < 2 ? share_an_instance : work_alone, &added[i % 2]);
    }
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    CHECK(projects(model, MOST_ROWS, (float)(added[0] + added[1])));
    /* A thread that has been joined may be listed a moment longer. */
    for (int turn = 0; turn < 100000 && thread_count() > before; turn++) sched_yield();
    CHECK(thread_count() == before);
    OK(toy_load(model, in_folder("state")));
}

static void forking(void) {
    int status;
    if (fork() == 0) {
        CHECK(projects(model, MOST_ROWS, 3));
        toy_destroy(model);
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
}
#endif

#ifdef COUNT_ALLOCATIONS
/* These take the place of glibc's, for its own calls too. */
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);
static volatile int allocations;

void *malloc(size_t size) { return allocations++, __libc_malloc(size); }
void *calloc(size_t count, size_t size) { return allocations++, __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { return allocations++, __libc_realloc(old, size); }
int posix_memalign(void **result, size_t alignment, size_t size) {
    return allocations++, !(*result = __libc_memalign(alignment, size));
}

/* Each starts from a new instance, so that no other has grown the workspace for it. */
static void no_allocation(const char *entry) {
    int64_t size = MOST_ROWS, workspace;
    sorus_tensor x = entry ? integer(&size) : matrix(size), y = memory(NULL, 0);
    toy_model *own;
    OK(toy_create(weights_path, 2, &own));
    OK(toy_measure(own, entry, &x, 1, &y, 1, &workspace));
    allocations = 0;
    OK(toy_reserve(own, workspace));
    CHECK(allocations == 1);
    for (int turn = 0; turn <= 2 * MOST_ROWS; turn++) {
        x.shape[0] = size = turn % (MOST_ROWS + 1);
        OK(toy_run(own, entry, &x, 1, &y, 1));
    }
    CHECK(allocations == 1);
    toy_destroy(own);
}

static void no_allocation_after_the_worst_case(void) {
    sorus_tensor x = matrix(MOST_ROWS), y = memory(NULL, 0);
    toy_model *own;
    OK(toy_create(weights_path, 2, &own));
    OK(toy_run(own, "find", &x, 1, &y, 1));
    OK(toy_reserve(own, 0));
    allocations = 0;
    for (; x.shape[0] >= 0; x.shape[0]--) OK(toy_run(own, "find", &x, 1, &y, 1));
    CHECK(allocations == 0);
    toy_destroy(own);
}
#endif

int main(int argc, char **argv) {
    CHECK(argc >= 3 && strlen(argv[2]) < sizeof folder_path);
    weights_path = argv[1];
    strcpy(folder_path, argv[2]);
    for (int i = 0; i < MOST_ROWS * WIDTH; i++) rows[i / WIDTH][i % WIDTH] = (float)i;
    description();
    OK(toy_create(weights_path, 0, &model));
    creation();
    bad_arguments();
    running();
    saving();
#ifdef ON_LINUX
    threading();
    if (argv[3]) forking();
#endif
#ifdef COUNT_ALLOCATIONS
    no_allocation(NULL);
    no_allocation("triangle");
    no_allocation_after_the_worst_case();
#endif
    toy_destroy(model);
    puts("all is well");
    return 0;
}
