
/* The content of an MCP tool's result, to parts and back. */


#include "wire/ngx_http_a2a_mcp.h"
#include "wire/ngx_http_a2a_reader.h"


/* a shorter key may be a word that a text has by chance */
#define NGX_HTTP_A2A_MCP_KEY_MIN 8


static ngx_int_t
ngx_http_a2a_mcp_read_data(ngx_pool_t *pool, ngx_http_a2a_span_t *value,
                           ngx_http_a2a_part_t *part)
{
    ngx_memzero(part, sizeof(ngx_http_a2a_part_t));

    part->kind = NGX_HTTP_A2A_PART_DATA;

    return ngx_http_a2a_span_json(pool, value, &part->value);
}


static ngx_int_t
ngx_http_a2a_mcp_read_bytes(ngx_pool_t *pool, ngx_http_a2a_span_t *object,
                            const char *key, ngx_http_a2a_part_t *part)
{
    ngx_http_a2a_error_t  err;
    ngx_http_a2a_reader_t rd;

    if (!ngx_http_a2a_mcp_text(object, key, &part->value)) {
        return NGX_DECLINED;
    }

    part->kind = NGX_HTTP_A2A_PART_RAW;

    ngx_http_a2a_reader_init(&rd, pool, NGX_HTTP_A2A_RPC_03, &err);
    ngx_http_a2a_read_base64(&rd, key, &part->value);

    if (!rd.failed) {
        return NGX_OK;
    }

    return err.kind == NGX_HTTP_A2A_ERR_INTERNAL ? NGX_ERROR : NGX_DECLINED;
}


static ngx_int_t
ngx_http_a2a_mcp_read_link(ngx_pool_t *pool, ngx_http_a2a_span_t *block,
                           ngx_http_a2a_part_t *part)
{
    ngx_str_t          description;
    ngx_http_a2a_buf_t b;

    part->kind = NGX_HTTP_A2A_PART_URL;

    ngx_http_a2a_mcp_text(block, "uri", &part->value);
    ngx_http_a2a_mcp_text(block, "name", &part->filename);
    ngx_http_a2a_mcp_text(block, "description", &description);

    if (part->value.len == 0) {
        return NGX_DECLINED;
    }

    if (description.len == 0) {
        return NGX_OK;
    }

    ngx_http_a2a_buf_init(&b, pool, description.len + 32, NGX_MAX_INT32_VALUE);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_string(&b, "description", &description);
    ngx_http_a2a_json_object_end(&b);

    part->metadata = b.str;

    return b.failed ? NGX_ERROR : NGX_OK;
}


/* NGX_DECLINED if the block is not one that the specification describes */

static ngx_int_t
ngx_http_a2a_mcp_read_block(ngx_pool_t *pool, ngx_http_a2a_span_t *block,
                            ngx_http_a2a_part_t *part)
{
    ngx_str_t type;

    ngx_memzero(part, sizeof(ngx_http_a2a_part_t));

    ngx_http_a2a_mcp_text(block, "type", &type);

    if (ngx_http_a2a_is(&type, "text")) {
        return ngx_http_a2a_mcp_text(block, "text", &part->value)
                   ? NGX_OK
                   : NGX_DECLINED;
    }

    if (ngx_http_a2a_is(&type, "resource")) {
        block = ngx_http_a2a_span_get(block, "resource");

        ngx_http_a2a_mcp_text(block, "uri", &part->filename);
        ngx_http_a2a_mcp_text(block, "mimeType", &part->media_type);

        return ngx_http_a2a_mcp_text(block, "text", &part->value)
                   ? NGX_OK
                   : ngx_http_a2a_mcp_read_bytes(pool, block, "blob", part);
    }

    ngx_http_a2a_mcp_text(block, "mimeType", &part->media_type);

    if (ngx_http_a2a_is(&type, "image") || ngx_http_a2a_is(&type, "audio")) {
        return ngx_http_a2a_mcp_read_bytes(pool, block, "data", part);
    }

    return ngx_http_a2a_is(&type, "resource_link")
               ? ngx_http_a2a_mcp_read_link(pool, block, part)
               : NGX_DECLINED;
}


/* whether a part is the text of a value, with any layout and order of keys */

static ngx_uint_t
ngx_http_a2a_mcp_spells(ngx_http_a2a_part_t *part, ngx_http_a2a_span_t *value,
                        ngx_http_a2a_digests_t *digests)
{
    ngx_str_t              text;
    ngx_http_a2a_scan_t    scan;
    ngx_http_a2a_span_t   *spelled;
    ngx_http_a2a_digests_t own;

    if (part->kind != NGX_HTTP_A2A_PART_TEXT || part->filename.len) {
        return 0;
    }

    if (ngx_http_a2a_span_text(value, &text)
        && ngx_http_a2a_equal(&text, &part->value))
    {
        return 1;
    }

    spelled = ngx_http_a2a_scan(&scan, NULL, &part->value);
    if (spelled == NULL) {
        return 0;
    }

    ngx_http_a2a_span_digests(spelled, &own);
    ngx_http_a2a_scan_free(&scan);

    return ngx_memcmp(own.sorted, digests->sorted, sizeof(own.sorted)) == 0;
}


static ngx_uint_t
ngx_http_a2a_mcp_is_copy(ngx_http_a2a_part_t *part, ngx_http_a2a_span_t *value)
{
    ngx_http_a2a_digests_t digests;

    ngx_http_a2a_span_digests(value, &digests);

    return ngx_http_a2a_mcp_spells(part, value, &digests);
}


/*
 * The SDKs wrap a value that is not an object as {"result":VALUE}, and give the
 * bare value as text, or each element of a list.
 */

static ngx_uint_t
ngx_http_a2a_mcp_wraps(ngx_http_a2a_span_t     *structured,
                       ngx_http_a2a_artifact_t *artifact)
{
    ngx_http_a2a_span_t *value, *element;
    ngx_http_a2a_part_t *part = artifact->parts;

    value = ngx_http_a2a_span_member(structured, "result");

    if (value == NULL || ngx_http_a2a_span_members(structured) != 1
        || artifact->nparts == 0)
    {
        return 0;
    }

    if (artifact->nparts == 1 && ngx_http_a2a_mcp_is_copy(part, value)) {
        return 1;
    }

    if (ngx_http_a2a_span_elements(value) != artifact->nparts) {
        return 0;
    }

    ngx_http_a2a_each_element (element, value) {
        if (!ngx_http_a2a_mcp_is_copy(part++, element)) {
            return 0;
        }
    }

    return 1;
}


ngx_int_t
ngx_http_a2a_mcp_read_content(ngx_pool_t *pool, ngx_http_a2a_span_t *result,
                              ngx_http_a2a_artifact_t *artifact)
{
    ngx_int_t              rc;
    ngx_uint_t             i, n, blocks;
    ngx_http_a2a_part_t   *parts;
    ngx_http_a2a_span_t   *content, *block, *structured;
    ngx_http_a2a_digests_t digests;

    content = ngx_http_a2a_span_get(result, "content");
    structured = ngx_http_a2a_span_get(result, "structuredContent");

    /* a block of two bytes would take a part of seventy */

    blocks = ngx_http_a2a_span_elements(content);
    n = ngx_min(blocks, NGX_HTTP_A2A_ENTRIES_MAX);

    parts = ngx_pcalloc(pool, (n + 2) * sizeof(ngx_http_a2a_part_t));
    if (parts == NULL) {
        return NGX_ERROR;
    }

    artifact->parts = parts;
    artifact->nparts = 0;

    for (block = ngx_http_a2a_span_first(content); artifact->nparts < n;
         block = ngx_http_a2a_span_next(content, block))
    {
        rc = ngx_http_a2a_mcp_read_block(pool, block, &parts[artifact->nparts]);

        if (rc == NGX_DECLINED) {
            rc = ngx_http_a2a_mcp_read_data(pool, block,
                                            &parts[artifact->nparts]);
        }

        if (rc != NGX_OK) {
            return NGX_ERROR;
        }

        artifact->nparts++;
    }

    if (blocks > n
        && ngx_http_a2a_format(pool, &parts[artifact->nparts++].value,
                               "[%ui more blocks are left out.]", blocks - n)
               != NGX_OK)
    {
        return NGX_ERROR;
    }

    if (structured == NULL) {
        return NGX_OK;
    }

    n = 0;

    if (ngx_http_a2a_mcp_wraps(structured, artifact)) {

        /* a text reads best as itself */

        if (ngx_http_a2a_span_is(ngx_http_a2a_span_get(structured, "result"),
                                 STRING)) {
            return NGX_OK;
        }

    } else {
        ngx_http_a2a_span_digests(structured, &digests);

        for (i = 0; i < artifact->nparts; i++) {
            if (!ngx_http_a2a_mcp_spells(&parts[i], structured, &digests)) {
                parts[n++] = parts[i];
            }
        }
    }

    artifact->nparts = n + 1;

    return ngx_http_a2a_mcp_read_data(pool, structured, &parts[n]);
}


static ngx_int_t
ngx_http_a2a_mcp_hide(ngx_pool_t *pool, ngx_str_t *text, const ngx_str_t *key)
{
    u_char            *p, *found, *last;
    ngx_http_a2a_buf_t b;

    if (text->len < key->len) {
        return NGX_OK;
    }

    ngx_http_a2a_buf_init(&b, pool, text->len, NGX_MAX_INT32_VALUE);

    last = text->data + text->len;

    for (p = text->data; (found = memmem(p, last - p, key->data, key->len));
         p = found + key->len)
    {
        ngx_http_a2a_buf_add(&b, p, found - p);
        ngx_http_a2a_buf_literal(&b, "[key]");
    }

    if (p != text->data) {
        ngx_http_a2a_buf_add(&b, p, last - p);
        *text = b.str;
    }

    return b.failed ? NGX_ERROR : NGX_OK;
}


ngx_int_t
ngx_http_a2a_mcp_hide_key(ngx_pool_t *pool, ngx_http_a2a_part_t *part,
                          ngx_uint_t n, const ngx_str_t *key)
{
    size_t len;

    for (/* void */; n && key->len >= NGX_HTTP_A2A_MCP_KEY_MIN; n--, part++) {
        len = part->value.len;

        if (ngx_http_a2a_mcp_hide(pool, &part->filename, key) != NGX_OK
            || (part->kind != NGX_HTTP_A2A_PART_RAW
                && ngx_http_a2a_mcp_hide(pool, &part->value, key) != NGX_OK))
        {
            return NGX_ERROR;
        }

        /* the key may have been part of a number */

        if (part->value.len != len && part->kind == NGX_HTTP_A2A_PART_DATA) {
            part->kind = NGX_HTTP_A2A_PART_TEXT;
        }
    }

    return NGX_OK;
}


static void
ngx_http_a2a_mcp_write_bytes(ngx_http_a2a_buf_t *b, ngx_http_a2a_part_t *part,
                             ngx_uint_t revision)
{
    ngx_uint_t is_image;

    static ngx_str_t image = ngx_string("image/*");
    static ngx_str_t audio = ngx_string("audio/*");

    is_image = part->media_type.len
               && ngx_http_a2a_media_matches(&part->media_type, &image);

    if (is_image
        || (part->media_type.len && revision >= NGX_HTTP_A2A_MCP_2025_03_26
            && ngx_http_a2a_media_matches(&part->media_type, &audio)))
    {
        ngx_http_a2a_json_cstring(b, "type", is_image ? "image" : "audio");
        ngx_http_a2a_json_string(b, "data", &part->value);
        ngx_http_a2a_json_string(b, "mimeType", &part->media_type);
        return;
    }

    ngx_http_a2a_json_cstring(b, "type", "resource");
    ngx_http_a2a_json_object(b, "resource");

    /* a resource must have a URI, although nothing can be fetched from this */

    ngx_http_a2a_buf_literal(b, "\"uri\":\"attachment:///");
    ngx_http_a2a_buf_escape(b, part->filename.data, part->filename.len);
    ngx_http_a2a_buf_literal(b, "\"");

    ngx_http_a2a_json_optional(b, "mimeType", &part->media_type);
    ngx_http_a2a_json_string(b, "blob", &part->value);
    ngx_http_a2a_json_object_end(b);
}


void
ngx_http_a2a_mcp_write_content(ngx_http_a2a_buf_t *b, ngx_http_a2a_part_t *part,
                               ngx_uint_t revision)
{
    ngx_http_a2a_json_object(b, NULL);

    if (part->kind == NGX_HTTP_A2A_PART_RAW) {
        ngx_http_a2a_mcp_write_bytes(b, part, revision);

    } else if (part->kind == NGX_HTTP_A2A_PART_URL
               && revision >= NGX_HTTP_A2A_MCP_2025_06_18)
    {
        ngx_http_a2a_json_cstring(b, "type", "resource_link");
        ngx_http_a2a_json_string(b, "uri", &part->value);
        ngx_http_a2a_json_string(
            b, "name", part->filename.len ? &part->filename : &part->value);
        ngx_http_a2a_json_optional(b, "mimeType", &part->media_type);

    } else {
        ngx_http_a2a_json_cstring(b, "type", "text");
        ngx_http_a2a_json_string(b, "text", &part->value);
    }

    ngx_http_a2a_json_object_end(b);
}
