/* Fine-tunes the network that fine_tune_digits.py exports. It saves after each epoch, and a later
 * run goes on from there.
 *
 *     fine_tune WEIGHTS SAMPLES STATE [EPOCHS]
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "digits.h"

enum { BATCH = 16, PIXELS = 64, MOST_SAMPLES = 1024, CALLS_PER_UPDATE = 2 };

struct sample {
    int64_t label;
    float image[PIXELS];
};

static float images[MOST_SAMPLES][PIXELS];
static int64_t labels[MOST_SAMPLES];
static digits_model *model;

static void check(sorus_status status) {
    if (status == SORUS_OK) return;
    fprintf(stderr, "error: %s\n", model ? digits_last_error(model) : digits_status_text(status));
    exit(1);
}

static int read_samples(const char *path) {
    FILE *file = fopen(path, "rb");
    struct sample sample;
    int count = 0;
    for (; file && count < MOST_SAMPLES && fread(&sample, sizeof sample, 1, file); count++) {
        labels[count] = sample.label;
        memcpy(images[count], sample.image, sizeof sample.image);
    }
    if (file) fclose(file);
    return count;
}

/* Both entry points take some samples, and give one number. */
static void run(const char *entry, int first, int count, void *result, int64_t size) {
    sorus_tensor inputs[] = {
        {.data = images[first], .dtype = SORUS_FLOAT32, .rank = 4, .shape = {count, 1, 8, 8}},
        {.data = &labels[first], .dtype = SORUS_INT64, .rank = 1, .shape = {count}},
    };
    sorus_tensor output = {.data = result, .capacity = size};
    check(digits_run(model, entry, inputs, 2, &output, 1));
}

static void *state(const char *name) {
    sorus_tensor tensor;
    check(digits_state(model, name, &tensor));
    return tensor.data;
}

static void evaluate(int first, int count) {
    double accuracy;
    run("evaluate", first, count, &accuracy, sizeof accuracy);
    printf("accuracy %.4f\n", accuracy);
}

int main(int argc, char **argv) {
    const int count = argc >= 4 ? read_samples(argv[2]) : 0, epochs = argc > 4 ? atoi(argv[4]) : 8;
    /* About a third of the samples are held out. */
    const int updates = count * 2 / 3 / (BATCH * CALLS_PER_UPDATE);
    const int trained = updates * BATCH * CALLS_PER_UPDATE;
    if (updates == 0) {
        fprintf(stderr, "usage: %s WEIGHTS SAMPLES STATE [EPOCHS]\n", argv[0]);
        return 2;
    }
    check(digits_create(argv[1], 0, &model));
    const sorus_status resumed = digits_load(model, argv[3]);
    if (resumed != SORUS_FILE_ERROR) check(resumed);

    double *rate = state("optimizer.lr");
    const int64_t *steps = state("optimizer.steps");
    evaluate(trained, count - trained);
    for (int64_t epoch = *steps / updates; epoch < epochs; epoch++) {
        *rate = 0.01 / (1 + 0.25 * (double)epoch);
        for (int first = 0; first < trained; first += BATCH) {
            float loss;
            run("step", first, BATCH, &loss, sizeof loss);
            printf("loss %.9g\n", loss);
        }
        check(digits_save(model, argv[3]));
        evaluate(trained, count - trained);
    }
    digits_destroy(model);
    return 0;
}
