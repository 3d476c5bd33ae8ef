/*
 * Makes allocations fail, in a build of the module that only tests load.  The
 * linker sends our calls of nginx's allocators here, and jansson is given one.
 *
 * A test arms it through the file in $A2A_FAULTS.  The next allocation that has
 * not failed before then fails, so repeating a flow fails each of them in turn.
 */

#include "base/ngx_http_a2a.h"

#include <execinfo.h>


#define FAULTS_DEPTH 32
#define FAULTS_SLOTS 65536


/* t/scenario/test_allocations.py has the same layout */
typedef struct {
    uint32_t armed;   /* how many allocations in a row are to fail */
    uint32_t depth;   /* the callers that tell one allocation from another */
    uint32_t repeats; /* how many times in a round the same callers count */
    uint32_t round;
    uint32_t fired;
    uint32_t unused;

    struct {
        uint64_t callers;
        uint32_t round;
        uint16_t seen; /* in that round */
        uint16_t failed;
    } slots[FAULTS_SLOTS];
} faults_t;


static volatile faults_t *faults;


/* in ASan's runtime, which need not be there */
void __sanitizer_print_stack_trace(void) __attribute__((weak));


__attribute__((noinline)) static ngx_uint_t
faults_is_new(void)
{
    int      i, n;
    void    *frames[FAULTS_DEPTH];
    uint64_t callers;

    /* besides the callers: ASan's backtrace(), this, and the two below */

    n = backtrace(frames, (int) ngx_min(faults->depth + 4, FAULTS_DEPTH));

    for (callers = 0, i = 0; i < n; i++) {
        callers = (callers + (uintptr_t) frames[i]) * 0x9e3779b97f4a7c15;
    }

    for (i = (int) ((callers >> 32) % FAULTS_SLOTS);
         faults->slots[i].callers && faults->slots[i].callers != callers;
         i = (i + 1) % FAULTS_SLOTS)
    {
        /* void */
    }

    faults->slots[i].callers = callers;

    if (faults->slots[i].round != faults->round) {
        faults->slots[i].round = faults->round;
        faults->slots[i].seen = 0;
    }

    if (faults->slots[i].failed >= faults->repeats
        || faults->slots[i].seen++ < faults->slots[i].failed)
    {
        return 0;
    }

    faults->slots[i].failed++;

    return 1;
}


__attribute__((noinline)) static ngx_uint_t
faults_strike(const char *name)
{
    if (faults == NULL || faults->fired >= faults->armed
        || (faults->fired == 0 && !faults_is_new()))
    {
        return 0;
    }

    faults->fired++;

    ngx_log_error(NGX_LOG_NOTICE, ngx_cycle->log, 0, "failing %s", name);

    if (__sanitizer_print_stack_trace && getenv("A2A_FAULTS_TRACE")) {
        __sanitizer_print_stack_trace();
    }

    return 1;
}


/* faults.mk takes the names for the linker from the lines that use this */

#define WRAP(name, type, failure, parameters, arguments)                       \
    type __real_##name parameters;                                             \
                                                                               \
    type __wrap_##name parameters                                              \
    {                                                                          \
        return faults_strike(#name) ? (failure) : __real_##name arguments;     \
    }

/* clang-format off */
/* NOLINTBEGIN */

WRAP(ngx_alloc, void *, NULL, (size_t n, ngx_log_t *log), (n, log))
WRAP(ngx_calloc, void *, NULL, (size_t n, ngx_log_t *log), (n, log))
WRAP(ngx_create_pool, ngx_pool_t *, NULL, (size_t n, ngx_log_t *log), (n, log))
WRAP(ngx_palloc, void *, NULL, (ngx_pool_t *p, size_t n), (p, n))
WRAP(ngx_pnalloc, void *, NULL, (ngx_pool_t *p, size_t n), (p, n))
WRAP(ngx_pcalloc, void *, NULL, (ngx_pool_t *p, size_t n), (p, n))
WRAP(ngx_pool_cleanup_add, ngx_pool_cleanup_t *, NULL,
     (ngx_pool_t *p, size_t n), (p, n))
WRAP(ngx_create_temp_buf, ngx_buf_t *, NULL, (ngx_pool_t *p, size_t n), (p, n))
WRAP(ngx_array_create, ngx_array_t *, NULL,
     (ngx_pool_t *p, ngx_uint_t n, size_t size), (p, n, size))
WRAP(ngx_array_push, void *, NULL, (ngx_array_t *a), (a))
WRAP(ngx_array_push_n, void *, NULL, (ngx_array_t *a, ngx_uint_t n), (a, n))
WRAP(ngx_list_push, void *, NULL, (ngx_list_t *list), (list))
WRAP(ngx_http_cleanup_add, ngx_http_cleanup_t *, NULL,
     (ngx_http_request_t *r, size_t n), (r, n))
WRAP(ngx_http_create_request, ngx_http_request_t *, NULL,
     (ngx_connection_t *c), (c))
WRAP(ngx_http_subrequest, ngx_int_t, NGX_ERROR,
     (ngx_http_request_t *r, ngx_str_t *uri, ngx_str_t *args,
      ngx_http_request_t **sr, ngx_http_post_subrequest_t *ps, ngx_uint_t flags),
     (r, uri, args, sr, ps, flags))
WRAP(ngx_slab_alloc_locked, void *, NULL, (ngx_slab_pool_t *p, size_t n), (p, n))
WRAP(ngx_slab_calloc_locked, void *, NULL,
     (ngx_slab_pool_t *p, size_t n), (p, n))

/* NOLINTEND */
/* clang-format on */


static void *
faults_malloc(size_t size)
{
    return faults_strike("jansson") ? NULL : malloc(size);
}


__attribute__((constructor)) static void
faults_start(void)
{
    int         fd;
    void       *shared;
    const char *path;

    path = getenv("A2A_FAULTS");
    fd = path ? open(path, O_RDWR) : -1;

    if (fd == -1 || ftruncate(fd, sizeof(faults_t)) == -1) {
        abort();
    }

    shared =
        mmap(NULL, sizeof(faults_t), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (shared == MAP_FAILED) {
        abort();
    }

    close(fd);

    faults = shared;
    json_set_alloc_funcs(faults_malloc, free);
}
