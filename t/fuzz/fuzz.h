/*
 * libFuzzer targets.  They run inside nginx as unit tests do, with unit.h's
 * checks, and each input has a pool whose every block ASan can see.
 */

#ifndef _FUZZ_H_INCLUDED_
#define _FUZZ_H_INCLUDED_


#include "unit.h"
#include "base/ngx_http_a2a_json.h"
#include "base/ngx_http_a2a_model.h"
#include "base/ngx_http_a2a_util.h"


#define FUZZ_TASK_ID "01234567-89ab-4def-8123-456789abcdef"

#define SEED(literal) ngx_string(literal)

/* JSON without the backslashes */
#define QUOTE(...) #__VA_ARGS__


typedef struct fuzz_target_s fuzz_target_t;

struct fuzz_target_s {
    const char *name;
    void (*run)(ngx_str_t input);
    ngx_str_t *seeds;
    ngx_uint_t nseeds;
};


/* Defines a target, after an array of ngx_str_t called NAME_seeds. */

#define FUZZ(name)                                                             \
    static void fuzz_run_##name(ngx_str_t input);                              \
                                                                               \
    __attribute__((constructor)) static void fuzz_add_##name(void)             \
    {                                                                          \
        static fuzz_target_t target = { #name, fuzz_run_##name, name##_seeds,  \
                                        sizeof(name##_seeds)                   \
                                            / sizeof(ngx_str_t) };             \
                                                                               \
        fuzz_add(&target);                                                     \
    }                                                                          \
                                                                               \
    static void fuzz_run_##name(ngx_str_t input)


void fuzz_add(fuzz_target_t *target);

/* These take a byte, or a line, off the input; 0 or nothing past its end. */
ngx_uint_t fuzz_byte(ngx_str_t *input);
ngx_str_t  fuzz_line(ngx_str_t *input);

/* empty, and with no cap that an input can reach */
ngx_http_a2a_buf_t *fuzz_buf(void);

/* whether jansson has stopped at something that JSON allows */
ngx_uint_t fuzz_is_beyond_jansson(json_error_t *error);

/* the value, which the text must be; it may be nested past the usual limit */
json_t *fuzz_json(ngx_str_t *text);

/* the same for a buffer of JSON, or of a stream's frames */
void fuzz_check_reply(ngx_http_a2a_buf_t *b, ngx_uint_t is_stream);

/*
 * Writes a task in every dialect and form; with "sound", the log must add up
 * and all that is written must be JSON.
 */
void fuzz_render(ngx_str_t log, ngx_uint_t sound);


#endif /* _FUZZ_H_INCLUDED_ */
