
#include "unit.h"
#include "call/ngx_http_a2a_sse.h"


static ngx_int_t
note_event(ngx_http_a2a_sse_t *sse, ngx_str_t *name, ngx_str_t *data)
{
    ngx_http_a2a_buf_literal(sse->data, "[");
    ngx_http_a2a_buf_str(sse->data, name);
    ngx_http_a2a_buf_literal(sse->data, "|");
    ngx_http_a2a_buf_str(sse->data, data);
    ngx_http_a2a_buf_literal(sse->data, "]");

    return data->data[0] == '!' ? NGX_DONE : NGX_OK;
}


static ngx_int_t
note_field(ngx_http_a2a_sse_t *sse, ngx_str_t *name, ngx_str_t *value)
{
    ngx_http_a2a_buf_printf(sse->data, "<%V|%V>", name, value);

    return NGX_OK;
}


static void
note_skipped(ngx_http_a2a_sse_t *sse)
{
    ngx_http_a2a_buf_literal(sse->data, "(skipped)");
}


/* the first piece has "first" bytes, and each later one "step" */

static void
read_in_pieces(ngx_str_t text, size_t first, size_t step, const char *want,
               ngx_int_t want_rc)
{
    size_t             at, n;
    ngx_int_t          rc;
    ngx_http_a2a_buf_t seen;
    ngx_http_a2a_sse_t sse;

    ngx_http_a2a_buf_init(&seen, unit_pool, 64, 4096);
    ngx_http_a2a_sse_init(&sse, unit_pool, 32);

    sse.event = note_event;
    sse.field = note_field;
    sse.skipped = (want_rc == NGX_ABORT) ? NULL : note_skipped;
    sse.data = &seen;

    rc = NGX_OK;

    for (at = 0, n = first; at < text.len && rc == NGX_OK; at += n, n = step) {
        n = ngx_min(n, text.len - at);
        rc = ngx_http_a2a_sse_feed(&sse, unit_bytes(text.data + at, n).data, n);
    }

    CHECK_INT(rc == NGX_OK ? ngx_http_a2a_sse_end(&sse) : rc, want_rc);
    CHECK_STR(seen.str, want);
}


static void
expect(const char *stream, const char *want, ngx_int_t rc)
{
    size_t    i;
    ngx_str_t text = unit_str(stream);

    for (i = 1; i <= text.len; i++) {
        read_in_pieces(text, i, text.len, want, rc);
        read_in_pieces(text, i, i, want, rc);
    }
}


TEST(takes_every_line_end)
{
    expect("data: a\n\ndata: b\n\n", "[|a][|b]", NGX_OK);
    expect("data: a\r\ndata: b\r\n\r\ndata: c\r\n\r\n", "[|a\nb][|c]", NGX_OK);
    expect("data: a\rdata: b\r\rdata: c\r\r", "[|a\nb][|c]", NGX_OK);
    expect("data: a\r\n\ndata: b\n\r", "[|a][|b]", NGX_OK);
}


TEST(drops_one_space_and_one_bom)
{
    expect("data:a\n\ndata:  b: c\n\n", "[|a][| b: c]", NGX_OK);
    expect("\357\273\277data: a\n\n\357\273\277data: b\n\n",
           "[|a]<\357\273\277data|b>", NGX_OK);
}


TEST(a_name_lasts_for_one_event)
{
    expect("event: x\nevent: y\ndata: a\n\ndata: b\n\n", "[y|a][|b]", NGX_OK);
    expect("event: x\n\ndata: a\n\n", "[|a]", NGX_OK);
}


TEST(keeps_empty_lines_of_data)
{
    expect("data\ndata: a\ndata:\n\n", "[|\na\n]", NGX_OK);
    expect("\n\ndata:\n\n", "", NGX_OK);
}


TEST(passes_on_comments_and_other_fields)
{
    expect(": hi\nid: 7\ndata: a\nretry\n\n", "<|hi><id|7><retry|>[|a]",
           NGX_OK);
}


TEST(delivers_a_last_event_without_its_blank_line)
{
    expect("data: a\n", "[|a]", NGX_OK);
    expect("data: a\n\ndata: b", "[|a][|b]", NGX_OK);
}


TEST(caps_lines_and_events)
{
    expect("data: 12345678901234567890123456\n\n",
           "[|12345678901234567890123456]", NGX_OK);
    expect("data: 123456789012345678901234567\n\n", "", NGX_ABORT);
    expect(": 1234567890123456789012345678901234567890", "", NGX_ABORT);
    expect("data: 12345678901234567890\ndata: 12345678901234567890\n\n", "",
           NGX_ABORT);
}


TEST(can_skip_an_event_past_the_cap)
{
    expect("data: a\n\ndata: 123456789012345678901234567\n\ndata: b\n\n",
           "[|a](skipped)[|b]", NGX_OK);
    expect("event: x\r\ndata: 1234567890123456789012345678901234567890\r\n"
           "data: rest\r\n\r\ndata: b\r\n\r\n",
           "(skipped)[|b]", NGX_OK);
    expect("data: 12345678901234567890\rdata: 12345678901234567890\r\rdata: b",
           "(skipped)[|b]", NGX_OK);
    expect("data: 1234567890123456789012345678901234567890", "(skipped)",
           NGX_OK);
}


TEST(a_handler_stops_the_feed)
{
    expect("data: !\n\ndata: b\n\n", "[|!]", NGX_DONE);
}
