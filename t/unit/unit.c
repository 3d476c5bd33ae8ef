/* The nginx module that runs the tests, from its "unit_run" directive. */

#include "unit.h"

#include <setjmp.h>


static char     *unit_run(ngx_conf_t *cf, ngx_command_t *cmd, void *conf);
static ngx_int_t unit_run_one(unit_test_t *test);


ngx_pool_t *unit_pool;
ngx_log_t  *unit_log;
ngx_conf_t *unit_cf;

static unit_test_t  *unit_first;
static unit_test_t **unit_last = &unit_first;
static jmp_buf       unit_failed;


static ngx_command_t unit_commands[] = {

    { ngx_string("unit_run"), NGX_MAIN_CONF | NGX_CONF_NOARGS, unit_run, 0, 0,
      NULL },

    ngx_null_command
};


static ngx_core_module_t unit_module_ctx = { ngx_string("unit"), NULL, NULL };


static ngx_module_t unit_module = { NGX_MODULE_V1,
                                    &unit_module_ctx, /* module context */
                                    unit_commands,    /* module directives */
                                    NGX_CORE_MODULE,  /* module type */
                                    NULL,             /* init master */
                                    NULL,             /* init module */
                                    NULL,             /* init process */
                                    NULL,             /* init thread */
                                    NULL,             /* exit thread */
                                    NULL,             /* exit process */
                                    NULL,             /* exit master */
                                    NGX_MODULE_V1_PADDING };


/* What load_module looks up; nginx's headers declare the first name already. */

#define UNIT_EXPORT(name) __asm__(name) __attribute__((visibility("default")))

ngx_module_t *unit_modules[] UNIT_EXPORT("ngx_modules") = { &unit_module,
                                                            NULL };

char *unit_names[] UNIT_EXPORT("ngx_module_names") = { "unit_module", NULL };


static char *
unit_run(ngx_conf_t *cf, ngx_command_t *cmd, void *conf)
{
    int          count, failures;
    ngx_int_t    rc;
    ngx_conf_t   copy;
    unit_test_t *test;

    count = 0;
    failures = 0;

    unit_log = cf->log;
    unit_cf = &copy;

    for (test = unit_first; test; test = test->next) {
        unit_pool = ngx_create_pool(NGX_DEFAULT_POOL_SIZE, unit_log);
        if (unit_pool == NULL) {
            exit(2);
        }

        copy = *cf;
        copy.pool = unit_pool;
        copy.temp_pool = unit_pool;

        rc = unit_run_one(test);

        ngx_destroy_pool(unit_pool);

        failures += (rc != NGX_OK);

        printf("%s %d - %s\n", rc == NGX_OK ? "ok" : "not ok", ++count,
               test->name);
        fflush(stdout);
    }

    printf("1..%d\n", count);
    fflush(stdout);

    exit(failures != 0 || count == 0);
}


static ngx_int_t
unit_run_one(unit_test_t *test)
{
    if (setjmp(unit_failed)) {
        return NGX_ERROR;
    }

    test->run();

    return NGX_OK;
}


void
unit_add(unit_test_t *test)
{
    *unit_last = test;
    unit_last = &test->next;
}


ngx_str_t
unit_bytes(const void *data, size_t len)
{
    ngx_str_t           copy;
    ngx_pool_cleanup_t *cln;

    cln = ngx_pool_cleanup_add(unit_pool, 0);
    CHECK(cln != NULL);

    cln->data = malloc(len ? len : 1);
    CHECK(cln->data != NULL);

    cln->handler = free;

    copy.len = len;
    copy.data = memcpy(cln->data, data, len);

    return copy;
}


ngx_str_t
unit_str(const char *text)
{
    return unit_bytes(text, ngx_strlen(text));
}


void
unit_check_int(const char *file, int line, const char *what, int64_t got,
               int64_t want)
{
    if (got != want) {
        unit_fail(file, line, "%s is %L, not %L", what, got, want);
    }
}


void
unit_check_str(const char *file, int line, const char *what, ngx_str_t got,
               ngx_str_t want)
{
    if (got.len != want.len
        || (got.len && ngx_memcmp(got.data, want.data, got.len) != 0))
    {
        unit_fail(file, line, "%s\n  is: %V\n not: %V", what, &got, &want);
    }
}


void
unit_fail(const char *file, int line, const char *fmt, ...)
{
    u_char  text[4096], *last;
    va_list args;

    va_start(args, fmt);
    last = ngx_vslprintf(text, text + sizeof(text), fmt, args);
    va_end(args);

    fprintf(stderr, "%s:%d: %.*s\n", file, line, (int) (last - text), text);

    longjmp(unit_failed, 1);
}
