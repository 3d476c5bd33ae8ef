/* Hands the target in $FUZZ_TARGET to libFuzzer, with $FUZZ_OPTIONS. */

#include "fuzz.h"


#define FUZZ_EXPORT __attribute__((visibility("default")))


int    LLVMFuzzerRunDriver(int *argc, char ***argv,
                           int (*run)(const uint8_t *data, size_t size));
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max);


static fuzz_target_t *fuzz_target;


void
fuzz_add(fuzz_target_t *target)
{
    const char *name = getenv("FUZZ_TARGET");

    if (name && ngx_strcmp(name, target->name) == 0) {
        fuzz_target = target;
    }
}


ngx_uint_t
fuzz_byte(ngx_str_t *input)
{
    if (input->len == 0) {
        return 0;
    }

    input->len--;

    return *input->data++;
}


ngx_str_t
fuzz_line(ngx_str_t *input)
{
    size_t    len;
    ngx_str_t line;

    for (len = 0; len < input->len && input->data[len] != LF; len++) {
        /* void */
    }

    line = unit_bytes(input->data, len);

    input->data += len;
    input->len -= len;

    (void) fuzz_byte(input);

    return line;
}


ngx_http_a2a_buf_t *
fuzz_buf(void)
{
    ngx_http_a2a_buf_t *b;

    b = ngx_palloc(unit_pool, sizeof(ngx_http_a2a_buf_t));
    CHECK(b != NULL);

    ngx_http_a2a_buf_init(b, unit_pool, 256, NGX_MAX_INT32_VALUE);

    return b;
}


/*
 * Changing bytes mostly breaks JSON, which tests only the scanner.  So one time
 * in three, a string or a flat array or object becomes a value of another type.
 */

FUZZ_EXPORT size_t
LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max, unsigned seed)
{
    size_t      len;
    u_char     *start, *end, *last = data + size;
    const char *value;

    static const char *values[] = {
        "null",
        "true",
        "0",
        "-1",
        "1e308",
        "99999999999999999999",
        "\"\"",
        "[]",
        "[null]",
        "[{}]",
        "\"\\u0000\\n\"",
        "{}",
    };

    start = (size && seed % 3 == 0)
                ? ngx_strlchr(data + seed / 64 % size, last, ':')
                : NULL;

    end = (start && ++start < last && *start && ngx_strchr("\"[{", *start))
              ? ngx_strlchr(start + 1, last, *start == '"' ? '"' : *start + 2)
              : NULL;

    value = values[seed / 3 % (sizeof(values) / sizeof(values[0]))];
    len = ngx_strlen(value);

    if (end == NULL || size - (++end - start) + len > max) {
        return LLVMFuzzerMutate(data, size, max);
    }

    ngx_memmove(start + len, end, last - end);
    ngx_memcpy(start, value, len);

    return size - (end - start) + len;
}


/* a failed check exits, and libFuzzer then saves the input */

static int
fuzz_run(const uint8_t *data, size_t size)
{
    unit_pool = ngx_create_pool(1024, unit_log);
    CHECK(unit_pool != NULL);

    unit_pool->max = 0;

    fuzz_target->run(unit_bytes(data, size));

    ngx_destroy_pool(unit_pool);

    return 0;
}


TEST(no_input_breaks_the_target)
{
    int        argc;
    char      *words[32], **argv = words, name[64], *options;
    FILE      *file;
    ngx_str_t *seed;
    ngx_uint_t i;

    options = getenv("FUZZ_OPTIONS");
    CHECK(fuzz_target != NULL && options != NULL);

    for (i = 0; i < fuzz_target->nseeds; i++) {
        seed = &fuzz_target->seeds[i];
        ngx_sprintf((u_char *) name, "corpus/seed-%ui%Z", i);

        file = fopen(name, "w");
        CHECK(file != NULL);
        CHECK_INT(fwrite(seed->data, 1, seed->len, file), seed->len);
        CHECK_INT(fclose(file), 0);
    }

    words[0] = "fuzz";
    words[1] = strtok(options, " ");

    for (argc = 1; words[argc] && argc < 31; /* void */) {
        words[++argc] = strtok(NULL, " ");
    }

    /* damaged input is logged, at no use here */
    ngx_cycle->log->log_level = NGX_LOG_ALERT;

    LLVMFuzzerRunDriver(&argc, &argv, fuzz_run);
}
