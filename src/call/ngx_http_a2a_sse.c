
/* The format is that of the HTML standard, "Parsing an event stream". */


#include "call/ngx_http_a2a_sse.h"
#include "base/ngx_http_a2a_util.h"


#define NGX_HTTP_A2A_SSE_STARTED  1 /* a BOM can no longer come */
#define NGX_HTTP_A2A_SSE_AFTER_CR 2
#define NGX_HTTP_A2A_SSE_HAS_DATA 4
#define NGX_HTTP_A2A_SSE_SKIPPING 8
#define NGX_HTTP_A2A_SSE_IN_LINE  16 /* the line being skipped is not blank */


void
ngx_http_a2a_sse_init(ngx_http_a2a_sse_t *sse, ngx_pool_t *pool, size_t max)
{
    ngx_memzero(sse, sizeof(ngx_http_a2a_sse_t));

    ngx_http_a2a_buf_init(&sse->line, pool, 256, max);
    ngx_http_a2a_buf_init(&sse->name, pool, 32, max);
    ngx_http_a2a_buf_init(&sse->text, pool, 512, max);
}


/* goes on after an event that passed the cap, if the reader wants that */

static ngx_int_t
ngx_http_a2a_sse_skip(ngx_http_a2a_sse_t *sse, ngx_int_t rc, ngx_uint_t in_line)
{
    if (rc != NGX_ABORT || sse->skipped == NULL) {
        return rc;
    }

    sse->skipped(sse);

    ngx_http_a2a_buf_reset(&sse->line);
    ngx_http_a2a_buf_reset(&sse->name);
    ngx_http_a2a_buf_reset(&sse->text);

    sse->first.len = 0;
    sse->state &= ~NGX_HTTP_A2A_SSE_HAS_DATA;
    sse->state |= NGX_HTTP_A2A_SSE_SKIPPING | in_line;

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_sse_add(ngx_http_a2a_buf_t *b, const void *p, size_t len)
{
    ngx_http_a2a_buf_add(b, p, len);

    if (b->failed) {
        return b->failed == NGX_HTTP_A2A_BUF_TOO_LARGE ? NGX_ABORT : NGX_ERROR;
    }

    return NGX_OK;
}


/* an event of one line that comes in one piece is never copied */

static ngx_int_t
ngx_http_a2a_sse_keep_first(ngx_http_a2a_sse_t *sse)
{
    size_t len = sse->first.len;

    sse->first.len = 0;

    return len ? ngx_http_a2a_sse_add(&sse->text, sse->first.data, len)
               : NGX_OK;
}


static ngx_int_t
ngx_http_a2a_sse_dispatch(ngx_http_a2a_sse_t *sse)
{
    ngx_str_t name, text;

    name = sse->name.str;
    text = sse->first.len ? sse->first : sse->text.str;

    sse->first.len = 0;
    sse->name.str.len = 0;
    sse->text.str.len = 0;
    sse->state &= ~NGX_HTTP_A2A_SSE_HAS_DATA;

    if (sse->event_end) {
        sse->event_end(sse);
    }

    return text.len ? sse->event(sse, &name, &text) : NGX_OK;
}


static ngx_int_t
ngx_http_a2a_sse_line(ngx_http_a2a_sse_t *sse, ngx_str_t line)
{
    ngx_str_t name, value;

    if (line.len > sse->line.max) {
        return NGX_ABORT;
    }

    if (!(sse->state & NGX_HTTP_A2A_SSE_STARTED)) {
        sse->state |= NGX_HTTP_A2A_SSE_STARTED;

        if (ngx_http_a2a_starts(&line, "\xef\xbb\xbf")) {
            line.data += 3;
            line.len -= 3;
        }
    }

    if (line.len == 0) {
        return ngx_http_a2a_sse_dispatch(sse);
    }

    ngx_http_a2a_cut(&line, ':', &name, &value);

    if (value.len && *value.data == ' ') {
        value.data++;
        value.len--;
    }

    if (ngx_http_a2a_is(&name, "data")) {
        if (!(sse->state & NGX_HTTP_A2A_SSE_HAS_DATA)) {
            sse->state |= NGX_HTTP_A2A_SSE_HAS_DATA;
            sse->first = value;

            return NGX_OK;
        }

        (void) ngx_http_a2a_sse_keep_first(sse);
        ngx_http_a2a_buf_literal(&sse->text, "\n");

        return ngx_http_a2a_sse_add(&sse->text, value.data, value.len);
    }

    if (ngx_http_a2a_is(&name, "event")) {
        sse->name.str.len = 0;

        return ngx_http_a2a_sse_add(&sse->name, value.data, value.len);
    }

    return sse->field ? sse->field(sse, &name, &value) : NGX_OK;
}


ngx_int_t
ngx_http_a2a_sse_feed(ngx_http_a2a_sse_t *sse, u_char *p, size_t len)
{
    u_char   *last, *lf, *end;
    ngx_int_t rc;
    ngx_str_t line;

    lf = NULL;

    for (last = p + len; p < last; p = end + 1) {

        if (sse->state & NGX_HTTP_A2A_SSE_AFTER_CR) {
            sse->state &= ~NGX_HTTP_A2A_SSE_AFTER_CR;

            if (*p == LF) {
                end = p;
                continue;
            }
        }

        /* the next LF is kept, or lines that end in CR would cost n^2 */

        if (lf == NULL || lf < p) {
            lf = memchr(p, LF, last - p);
            lf = lf ? lf : last;
        }

        end = memchr(p, CR, lf - p);

        if (end) {
            sse->state |= NGX_HTTP_A2A_SSE_AFTER_CR;

        } else if (lf < last) {
            end = lf;

        } else if (sse->state & NGX_HTTP_A2A_SSE_SKIPPING) {
            sse->state |= NGX_HTTP_A2A_SSE_IN_LINE;
            return NGX_OK;

        } else if (ngx_http_a2a_sse_keep_first(sse) != NGX_OK) {
            return NGX_ERROR;

        } else {
            return ngx_http_a2a_sse_skip(
                sse, ngx_http_a2a_sse_add(&sse->line, p, last - p),
                NGX_HTTP_A2A_SSE_IN_LINE);
        }

        if (sse->state & NGX_HTTP_A2A_SSE_SKIPPING) {
            sse->state &= (end > p || sse->state & NGX_HTTP_A2A_SSE_IN_LINE)
                              ? ~NGX_HTTP_A2A_SSE_IN_LINE
                              : ~NGX_HTTP_A2A_SSE_SKIPPING;
            continue;
        }

        line.data = p;
        line.len = end - p;

        rc = NGX_OK;

        if (sse->line.str.len) {
            rc = ngx_http_a2a_sse_add(&sse->line, line.data, line.len);

            line = sse->line.str;
            sse->line.str.len = 0;
        }

        rc = ngx_http_a2a_sse_skip(
            sse, rc == NGX_OK ? ngx_http_a2a_sse_line(sse, line) : rc, 0);
        if (rc != NGX_OK) {
            return rc;
        }
    }

    return ngx_http_a2a_sse_keep_first(sse);
}


ngx_int_t
ngx_http_a2a_sse_end(ngx_http_a2a_sse_t *sse)
{
    ngx_int_t rc;
    ngx_str_t line;

    line = sse->line.str;
    sse->line.str.len = 0;

    rc = line.len ? ngx_http_a2a_sse_line(sse, line) : NGX_OK;

    return rc == NGX_OK ? ngx_http_a2a_sse_dispatch(sse) : rc;
}
