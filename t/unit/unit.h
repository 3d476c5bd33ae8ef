/*
 * Unit tests that run inside nginx, so that pools, logs, ngx_sprintf() and the
 * rest of its core are the real ones.  Each t/unit/test_*.c becomes a dynamic
 * module, linked with whatever it uses of ours, and reports in TAP.
 */

#ifndef _UNIT_H_INCLUDED_
#define _UNIT_H_INCLUDED_


#include <ngx_config.h>
#include <ngx_core.h>


typedef struct unit_test_s unit_test_t;

struct unit_test_s {
    const char *name;
    void (*run)(void);
    unit_test_t *next;
};


/* Defines a test; they run in the order of the file. */

#define TEST(name)                                                             \
    static void        unit_##name(void);                                      \
    static unit_test_t unit_entry_##name = { #name, unit_##name, NULL };       \
                                                                               \
    __attribute__((constructor)) static void unit_add_##name(void)             \
    {                                                                          \
        unit_add(&unit_entry_##name);                                          \
    }                                                                          \
                                                                               \
    static void unit_##name(void)


/* A failed check ends its test, also from inside a helper or a callback. */

#define CHECK(condition)                                                       \
    ((condition) ? (void) 0 : unit_fail(__FILE__, __LINE__, "%s", #condition))

#define CHECK_INT(got, want)                                                   \
    unit_check_int(__FILE__, __LINE__, #got, (int64_t) (got), (int64_t) (want))

/* got is an ngx_str_t, and want a C string. */
#define CHECK_STR(got, want)                                                   \
    unit_check_str(__FILE__, __LINE__, #got, got, unit_str(want))

/* Both are ngx_str_t, so they may hold NUL bytes. */
#define CHECK_BYTES(got, want)                                                 \
    unit_check_str(__FILE__, __LINE__, #got, got, want)

/* The format is that of ngx_sprintf(). */
#define FAIL(...) unit_fail(__FILE__, __LINE__, __VA_ARGS__)


/* A copy with no terminator, in a block of its own, so ASan sees an overrun. */
ngx_str_t unit_bytes(const void *data, size_t len);
ngx_str_t unit_str(const char *text);

void unit_add(unit_test_t *test);
void unit_check_int(const char *file, int line, const char *what, int64_t got,
                    int64_t want);
void unit_check_str(const char *file, int line, const char *what, ngx_str_t got,
                    ngx_str_t want);
void unit_fail(const char *file, int line, const char *fmt, ...)
    __attribute__((noreturn));


/* Each test has a new pool, which is also unit_cf->pool. */
extern ngx_pool_t *unit_pool;
extern ngx_log_t  *unit_log;
extern ngx_conf_t *unit_cf;


#endif /* _UNIT_H_INCLUDED_ */
