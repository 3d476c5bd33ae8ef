
/* Service skills: a reply of text, JSON or a file becomes an artifact. */


#include "skill/service/ngx_http_a2a_service_reply.h"


/* of a file's name, and of its media type */
#define NGX_HTTP_A2A_LABEL_MAX 255


/* what Windows-1252, the web's reading of Latin-1, has at 0x80 to 0x9f */

static const uint16_t ngx_http_a2a_cp1252[32] = {
    0x20ac, 0x0081, 0x201a, 0x0192, 0x201e, 0x2026, 0x2020, 0x2021,
    0x02c6, 0x2030, 0x0160, 0x2039, 0x0152, 0x008d, 0x017d, 0x008f,
    0x0090, 0x2018, 0x2019, 0x201c, 0x201d, 0x2022, 0x2013, 0x2014,
    0x02dc, 0x2122, 0x0161, 0x203a, 0x0153, 0x009d, 0x017e, 0x0178
};


/* a parameter of a header such as Content-Type, without its quotes */

static ngx_str_t
ngx_http_a2a_parameter(ngx_str_t *header, const char *name)
{
    u_char   *p, *last, *end;
    ngx_str_t key, value;

    last = header->data + header->len;
    p = ngx_strlchr(header->data, last, ';');

    while (p) {
        key.data = p + 1;

        p = ngx_strlchr(key.data, last, '=');
        if (p == NULL) {
            break;
        }

        key.len = p++ - key.data;

        if (p < last && *p == '"') {
            end = ngx_strlchr(++p, last, '"');

        } else {
            end = ngx_strlchr(p, last, ';');
        }

        end = end ? end : last;

        value.data = p;
        value.len = end - p;

        ngx_http_a2a_trim(&key);
        ngx_http_a2a_trim(&value);

        if (ngx_http_a2a_is_word(&key, name)) {
            return value;
        }

        p = ngx_strlchr(end, last, ';');
    }

    ngx_str_null(&value);

    return value;
}


static void
ngx_http_a2a_add_latin(ngx_http_a2a_buf_t *b, u_char *src, size_t len)
{
    u_char    *p;
    ngx_uint_t c;

    p = ngx_http_a2a_buf_reserve(b, 3 * len);
    if (p == NULL) {
        return;
    }

    while (len--) {
        c = *src++;

        if (c < 0x80) {
            *p++ = (u_char) c;
            continue;
        }

        c = (c < 0xa0) ? ngx_http_a2a_cp1252[c - 0x80] : c;

        if (c < 0x800) {
            *p++ = (u_char) (0xc0 | c >> 6);

        } else {
            *p++ = (u_char) (0xe0 | c >> 12);
            *p++ = (u_char) (0x80 | (c >> 6 & 0x3f));
        }

        *p++ = (u_char) (0x80 | (c & 0x3f));
    }

    b->str.len = p - b->str.data;
}


static ngx_int_t
ngx_http_a2a_answer_text(ngx_http_a2a_call_t *call, u_char *p, size_t len)
{
    size_t                 whole;
    ngx_str_t              text;
    ngx_http_a2a_output_t *a = call->data;

    if (a->latin) {
        ngx_http_a2a_add_latin(&a->text, p, len);

    } else {
        ngx_http_a2a_buf_add(&a->text, p, len);
    }

    if (a->text.failed) {
        ngx_http_a2a_run_fail(a->run, "Out of memory");
        return NGX_ERROR;
    }

    whole = ngx_http_a2a_utf8_whole(a->text.str.data, a->text.str.len);

    text.data = a->text.str.data;
    text.len = whole;

    if (!a->begun && ngx_http_a2a_starts(&text, "\xef\xbb\xbf")) {
        text.data += 3;
        text.len -= 3;
    }

    a->begun |= (whole != 0);

    if (text.len) {
        ngx_http_a2a_run_text(a->run, &text);
    }

    a->text.str.len -= whole;
    ngx_memmove(a->text.str.data, a->text.str.data + whole, a->text.str.len);

    return a->run->ended ? NGX_ERROR : NGX_OK;
}


static void
ngx_http_a2a_answer_text_end(ngx_http_a2a_output_t *a)
{
    static ngx_str_t replacement = ngx_string("\xef\xbf\xbd");

    if (a->text.str.len) {
        ngx_http_a2a_run_text(a->run, &replacement);
    }
}


static void
ngx_http_a2a_answer_part(ngx_http_a2a_output_t *a, ngx_http_a2a_part_t *part)
{
    ngx_http_a2a_event_t ev;

    ngx_memzero(&ev, sizeof(ngx_http_a2a_event_t));

    ev.type = NGX_HTTP_A2A_EVENT_ARTIFACT;
    ev.artifact.parts = part;
    ev.artifact.nparts = 1;
    ev.last = 1;

    ngx_http_a2a_run_emit(a->run, &ev);
}


static void
ngx_http_a2a_answer_data(ngx_http_a2a_output_t *a)
{
    ngx_int_t            rc;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *value;
    ngx_http_a2a_part_t  part;

    value = ngx_http_a2a_scan(&scan, a->call->pool, &a->call->reply.str);

    if (value == NULL) {
        ngx_log_error(NGX_LOG_ERR, a->run->log, 0,
                      "a2a skill \"%V\" got invalid JSON from \"%V\": %V",
                      &a->run->skill->id, &a->run->skill->target->text,
                      &scan.why);

        ngx_http_a2a_run_fail(a->run, "The service's reply is not valid JSON");
        return;
    }

    ngx_memzero(&part, sizeof(ngx_http_a2a_part_t));

    part.kind = NGX_HTTP_A2A_PART_DATA;

    rc = ngx_http_a2a_span_json(a->call->pool, value, &part.value);

    ngx_http_a2a_scan_free(&scan);

    if (rc != NGX_OK) {
        ngx_http_a2a_run_fail(a->run, "Out of memory");
        return;
    }

    ngx_http_a2a_answer_part(a, &part);
}


/* the name in Content-Disposition, without any directory */

static void
ngx_http_a2a_answer_filename(ngx_http_a2a_call_t *call, u_char *buf,
                             ngx_str_t *name)
{
    u_char   *p, *src, plain[3 * NGX_HTTP_A2A_LABEL_MAX];
    ngx_str_t s, *header;

    header = ngx_http_a2a_header(call->reply_headers, "content-disposition");
    if (header == NULL) {
        return;
    }

    s = ngx_http_a2a_parameter(header, "filename*");

    if (s.len > 7 && ngx_strncasecmp(s.data, (u_char *) "utf-8''", 7) == 0) {
        p = plain;
        src = s.data + 7;
        ngx_unescape_uri(&p, &src, ngx_min(s.len - 7, sizeof(plain)), 0);

        s.data = plain;
        s.len = p - plain;

    } else {
        s = ngx_http_a2a_parameter(header, "filename");
    }

    if (s.len == 0) {
        return;
    }

    for (p = s.data + s.len; p > s.data && p[-1] != '/' && p[-1] != '\\'; p--) {
        /* void */
    }

    s.len -= p - s.data;
    s.data = p;

    name->data = buf;
    name->len = ngx_http_a2a_clean(buf, NGX_HTTP_A2A_LABEL_MAX, &s);
}


static void
ngx_http_a2a_answer_file(ngx_http_a2a_output_t *a)
{
    u_char               type[NGX_HTTP_A2A_LABEL_MAX];
    u_char               name[NGX_HTTP_A2A_LABEL_MAX];
    ngx_http_a2a_part_t  part;
    ngx_http_a2a_call_t *call = a->call;

    ngx_memzero(&part, sizeof(ngx_http_a2a_part_t));

    part.kind = NGX_HTTP_A2A_PART_RAW;
    part.value.data =
        ngx_pnalloc(call->pool, ngx_base64_encoded_length(call->reply.str.len));

    if (part.value.data == NULL) {
        ngx_http_a2a_run_fail(a->run, "Out of memory");
        return;
    }

    ngx_encode_base64(&part.value, &call->reply.str);

    if (call->reply_type.len) {
        part.media_type.data = type;
        part.media_type.len =
            ngx_http_a2a_clean(type, sizeof(type), &call->reply_type);

    } else {
        ngx_str_set(&part.media_type, "application/octet-stream");
    }

    ngx_http_a2a_answer_filename(call, name, &part.filename);
    ngx_http_a2a_answer_part(a, &part);
}


/* text in an encoding that is not known here is kept whole, as a file */

static ngx_uint_t
ngx_http_a2a_answer_is_text(ngx_http_a2a_output_t *a, ngx_str_t *type)
{
    ngx_str_t charset;

    static ngx_str_t text = ngx_string("text/*");

    if (!ngx_http_a2a_media_matches(type, &text)) {
        return 0;
    }

    charset = ngx_http_a2a_parameter(type, "charset");

    a->latin = ngx_http_a2a_is_word(&charset, "iso-8859-1")
               || ngx_http_a2a_is_word(&charset, "latin1")
               || ngx_http_a2a_is_word(&charset, "windows-1252");

    return a->latin || charset.len == 0
           || ngx_http_a2a_is_word(&charset, "utf-8")
           || ngx_http_a2a_is_word(&charset, "utf8")
           || ngx_http_a2a_is_word(&charset, "us-ascii");
}


void
ngx_http_a2a_expect_content(ngx_http_a2a_output_t *a)
{
    ngx_str_t *type = &a->call->reply_type;

    static ngx_str_t json = ngx_string("application/json");

    if (type->len && ngx_http_a2a_answer_is_text(a, type)) {

        /* holds one of nginx's buffers at a time */

        ngx_http_a2a_buf_init(&a->text, a->call->pool, 128,
                              NGX_MAX_INT32_VALUE);

        a->call->body = ngx_http_a2a_answer_text;
        a->finish = ngx_http_a2a_answer_text_end;

    } else if (type->len && ngx_http_a2a_media_matches(type, &json)) {
        a->finish = ngx_http_a2a_answer_data;

    } else {
        a->finish = ngx_http_a2a_answer_file;
    }
}
