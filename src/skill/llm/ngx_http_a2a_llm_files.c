
#include "skill/llm/ngx_http_a2a_llm_files.h"
#include "route/ngx_http_a2a_chat.h"

#include <iconv.h>


#define NGX_HTTP_A2A_CHARSET_MAX 32

/* files of one send that are not UTF-8, as a converter takes time to load */
#define NGX_HTTP_A2A_MAX_CONVERSIONS 32


/* iconv would load code for any name that it knows, so callers get these */
static const char *const ngx_http_a2a_charsets[] = {
    "utf-16",    "utf-32", "iso-8859-", "windows-125", "cp125",
    "shift_jis", "euc-jp", "euc-kr",    "gbk",         "gb2312",
    "gb18030",   "big5",   "koi8-",     NULL
};


static ngx_uint_t
ngx_http_a2a_is_image(ngx_http_a2a_part_t *part)
{
    ngx_str_t type;

    type = part->media_type;

    return ngx_http_a2a_take(&type, "image/");
}


static ngx_uint_t
ngx_http_a2a_is_text_file(ngx_http_a2a_part_t *part)
{
    return part->kind == NGX_HTTP_A2A_PART_RAW
           && ngx_http_a2a_media_is_text(&part->media_type);
}


/* a model server would read a "file:" URL from its own disk */

static ngx_uint_t
ngx_http_a2a_is_image_file(ngx_http_a2a_part_t *part)
{
    ngx_str_t url;

    url = part->value;

    return ngx_http_a2a_is_image(part)
           && (part->kind == NGX_HTTP_A2A_PART_RAW
               || ngx_http_a2a_take(&url, "https://")
               || ngx_http_a2a_take(&url, "http://")
               || ngx_http_a2a_take(&url, "data:image/"));
}


void
ngx_http_a2a_llm_image(ngx_http_a2a_part_t *part)
{
    u_char    *p;
    ngx_str_t  s, *type;
    ngx_uint_t i;

    /* how each begins in base64, and its other name */
    static const struct {
        const char *start;
        ngx_str_t   type;
        ngx_str_t   alias;
    } formats[] = {
        { "/9j/", ngx_string("image/jpeg"), ngx_string("image/jpg") },
        { "iVBORw0K", ngx_string("image/png"), ngx_string("image/x-png") },
        { "R0lGOD", ngx_string("image/gif"), ngx_string("image/gif") },
        { "UklGR", ngx_string("image/webp"), ngx_string("image/webp") },
    };

    s = part->value;
    type = &part->media_type;

    if (part->kind == NGX_HTTP_A2A_PART_URL) {
        p = ngx_http_a2a_take(&s, "data:")
                ? memmem(s.data, s.len, ";base64,", 8)
                : NULL;
        if (p == NULL) {
            return;
        }

        part->kind = NGX_HTTP_A2A_PART_RAW;
        type->data = s.data;
        type->len = p - s.data;
        part->value.data = p + 8;
        part->value.len = s.data + s.len - part->value.data;
    }

    /* providers refuse a type that is misspelled or contradicts the bytes */

    for (i = 0; i < sizeof(formats) / sizeof(formats[0]); i++) {
        if (part->value.len >= 8
            && ngx_strncmp(part->value.data, formats[i].start,
                           ngx_strlen(formats[i].start))
                   == 0)
        {
            *type = formats[i].type;
            return;
        }

        if (ngx_http_a2a_media_matches(type, &formats[i].type)
            || ngx_http_a2a_media_matches(type, &formats[i].alias))
        {
            *type = formats[i].type;
        }
    }

    p = ngx_strlchr(type->data, type->data + type->len, ';');

    if (p) {
        type->len = p - type->data;
    }
}


/*
 * In lower case: the one that a byte order mark shows, else the label's.
 * NGX_DECLINED if the text is in wide characters whose byte order is unknown.
 */

static ngx_int_t
ngx_http_a2a_charset(ngx_str_t *type, ngx_str_t *bytes, char *charset)
{
    size_t  len;
    u_char *p, *last;

    last = type->data + type->len;

    p = ngx_http_a2a_contains(type, "charset=")
            ? ngx_strlcasestrn(type->data, last, (u_char *) "charset=", 7) + 8
            : last;

    for (len = 0; p < last && *p != ';' && len < NGX_HTTP_A2A_CHARSET_MAX - 1;
         p++) {
        if (isalnum(*p) || *p == '-' || *p == '_') {
            charset[len++] = ngx_tolower(*p);
        }
    }

    charset[len] = '\0';

    if (ngx_http_a2a_starts(bytes, "\xff\xfe\0\0")
        || ngx_http_a2a_starts(bytes, "\0\0\xfe\xff"))
    {
        ngx_memcpy(charset, "utf-32", sizeof("utf-32"));

    } else if (ngx_http_a2a_starts(bytes, "\xff\xfe")
               || ngx_http_a2a_starts(bytes, "\xfe\xff"))
    {
        ngx_memcpy(charset, "utf-16", sizeof("utf-16"));

    } else if (ngx_http_a2a_take(bytes, "\xef\xbb\xbf") || len == 0
               || ngx_strcmp(charset, "utf8") == 0
               || ngx_strstr(charset, "ascii"))
    {
        ngx_memcpy(charset, "utf-8", sizeof("utf-8"));

        for (len = 0, p = bytes->data; p < bytes->data + bytes->len; p++) {
            len += (*p == 0);
        }

        if (len > 1 && len > bytes->len / 3) {
            ngx_memcpy(charset, "utf-16", sizeof("utf-16"));
            return NGX_DECLINED;
        }

    } else if (ngx_strcmp(charset, "utf-16") == 0
               || ngx_strcmp(charset, "utf-32") == 0)
    {
        return NGX_DECLINED;

    } else if (ngx_strcmp(charset, "iso-8859-1") == 0
               || ngx_strcmp(charset, "latin1") == 0
               || ngx_strcmp(charset, "latin-1") == 0)
    {
        /* as browsers do, since Windows labels its files so */
        ngx_memcpy(charset, "windows-1252", sizeof("windows-1252"));
    }

    return NGX_OK;
}


/* NGX_DECLINED if the text is not in that charset, or the charset is unknown */

static ngx_int_t
ngx_http_a2a_to_utf8(ngx_pool_t *pool, const char *charset, ngx_str_t *text)
{
    char              *in, *out;
    size_t             n, left, room;
    iconv_t            cd;
    const char *const *name;

    if (ngx_strcmp(charset, "utf-8") == 0) {
        return ngx_http_a2a_is_utf8(text) ? NGX_OK : NGX_DECLINED;
    }

    name = ngx_http_a2a_charsets;

    while (*name && ngx_strncmp(charset, *name, ngx_strlen(*name)) != 0) {
        name++;
    }

    in = (char *) text->data;
    left = text->len;
    room = 3 * left + 1;

    out = ngx_pnalloc(pool, room);
    if (out == NULL) {
        return NGX_ERROR;
    }

    cd = *name ? iconv_open("UTF-8", charset) : (iconv_t) -1;
    if (cd == (iconv_t) -1) {
        return NGX_DECLINED;
    }

    text->data = (u_char *) out;

    /* the second call writes what the first held back for a combining mark */

    n = iconv(cd, &in, &left, &out, &room);
    n |= iconv(cd, NULL, NULL, &out, &room);

    iconv_close(cd);

    text->len = (u_char *) out - text->data;

    return n == (size_t) -1 ? NGX_DECLINED : NGX_OK;
}


static ngx_int_t
ngx_http_a2a_llm_text_file(ngx_pool_t *pool, ngx_http_a2a_part_t *part,
                           ngx_uint_t index, ngx_uint_t *conversions,
                           ngx_http_a2a_error_t *err)
{
    char      charset[NGX_HTTP_A2A_CHARSET_MAX];
    ngx_int_t rc;
    ngx_str_t text;

    text.data = ngx_pnalloc(pool, ngx_base64_decoded_length(part->value.len));

    if (text.data == NULL || ngx_decode_base64(&text, &part->value) != NGX_OK) {
        return ngx_http_a2a_no_memory(err);
    }

    if (ngx_http_a2a_charset(&part->media_type, &text, charset) != NGX_OK) {
        return ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_MEDIA_TYPE,
            "parts[%ui] seems to be in the charset %s: give it a byte order "
            "mark, or name %sle or %sbe",
            index, charset, charset, charset);
    }

    if (ngx_strcmp(charset, "utf-8") != 0
        && ++*conversions > NGX_HTTP_A2A_MAX_CONVERSIONS)
    {
        return ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_MEDIA_TYPE,
            "At most %d files may be in a charset other than UTF-8, such as %s",
            NGX_HTTP_A2A_MAX_CONVERSIONS, charset);
    }

    rc = ngx_http_a2a_to_utf8(pool, charset, &text);

    if (rc == NGX_ERROR) {
        return ngx_http_a2a_no_memory(err);
    }

    if (rc == NGX_DECLINED) {
        return ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_MEDIA_TYPE,
            "parts[%ui] cannot be read as text in the charset %s: send UTF-8, "
            "or name the right charset, as in \"text/csv; "
            "charset=windows-1252\"",
            index, charset);
    }

    part->kind = NGX_HTTP_A2A_PART_TEXT;
    part->value = text;

    return NGX_OK;
}


static ngx_int_t
ngx_http_a2a_llm_file(ngx_pool_t *pool, ngx_http_a2a_message_t *message,
                      ngx_uint_t index, ngx_uint_t *conversions,
                      ngx_http_a2a_error_t *err)
{
    ngx_http_a2a_part_t *part = &message->parts[index];

    if (ngx_http_a2a_is_text_file(part)) {
        return ngx_http_a2a_llm_text_file(pool, part, index, conversions, err);
    }

    if (!ngx_http_a2a_is_image_file(part)) {
        return ngx_http_a2a_error(
            err, NGX_HTTP_A2A_ERR_MEDIA_TYPE,
            "parts[%ui] cannot be given to a model: a file must have "
            "a media type, and be text, an image or an image's HTTP "
            "URL",
            index);
    }

    if (ngx_http_a2a_is_system(message)) {
        return ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_MEDIA_TYPE,
                                  "A system message cannot hold an image");
    }

    ngx_http_a2a_llm_image(part);

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_llm_files(ngx_pool_t *pool, ngx_http_a2a_input_t *input,
                       ngx_http_a2a_message_t **messages,
                       ngx_http_a2a_error_t    *err)
{
    size_t                  size;
    ngx_uint_t              i, k, conversions;
    ngx_http_a2a_part_t    *parts;
    ngx_http_a2a_message_t *message;

    size = input->nmessages * sizeof(ngx_http_a2a_message_t);

    message = ngx_palloc(pool, size);
    if (message == NULL) {
        return ngx_http_a2a_no_memory(err);
    }

    ngx_memcpy(message, input->messages, size);

    *messages = message;
    conversions = 0;

    for (i = 0; i < input->nmessages; i++, message++) {
        parts = message->parts;

        for (k = 0; k < message->nparts; k++) {
            if (!ngx_http_a2a_is_file(&parts[k])) {
                continue;
            }

            if (message->parts == parts) {
                size = message->nparts * sizeof(ngx_http_a2a_part_t);

                message->parts = ngx_palloc(pool, size);
                if (message->parts == NULL) {
                    return ngx_http_a2a_no_memory(err);
                }

                ngx_memcpy(message->parts, parts, size);
            }

            if (ngx_http_a2a_llm_file(pool, message, k, &conversions, err)
                != NGX_OK) {
                return NGX_ERROR;
            }
        }
    }

    return NGX_OK;
}


ngx_int_t
ngx_http_a2a_llm_files_check(ngx_http_a2a_input_t *input,
                             ngx_http_a2a_error_t *err)
{
    ngx_int_t               rc;
    ngx_uint_t              i, k, files;
    ngx_pool_t             *pool;
    ngx_http_a2a_message_t *messages;

    files = 0;

    for (i = 0; i < input->nmessages; i++) {
        for (k = 0; k < input->messages[i].nparts; k++) {
            files += ngx_http_a2a_is_file(&input->messages[i].parts[k]);
        }
    }

    if (files == 0) {
        return NGX_OK;
    }

    pool = ngx_create_pool(NGX_DEFAULT_POOL_SIZE / 16, ngx_cycle->log);
    if (pool == NULL) {
        return ngx_http_a2a_no_memory(err);
    }

    rc = ngx_http_a2a_llm_files(pool, input, &messages, err);

    ngx_destroy_pool(pool);

    return rc;
}
