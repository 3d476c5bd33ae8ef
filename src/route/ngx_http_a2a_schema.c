
/* Tools and the schema of an answer, in the form that each API accepts. */


#include "base/ngx_http_a2a_schema.h"
#include "route/ngx_http_a2a_chat.h"


#define NGX_HTTP_A2A_SCHEMA_WORDS                                              \
    "Give your final answer as JSON that follows this schema, with no other "  \
    "text and no code fence:\n"


/* keywords whose values are schemas by name, and schemas or lists of them */
static const char *const ngx_http_a2a_schema_maps[] = { "properties", "$defs",
                                                        "definitions", NULL };

static const char *const ngx_http_a2a_schema_nested[] = {
    "items", "prefixItems", "additionalProperties", "anyOf", "oneOf",
    "allOf", NULL
};

/* refused at the top of a tool's parameters */
static const char *const ngx_http_a2a_schema_choices[] = {
    "anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref", NULL
};

/* what the strict modes take: all of them, and OpenAI's alone */
static const char *const ngx_http_a2a_strict_keywords[] = {
    "type",        "properties", "required", "additionalProperties",
    "items",       "enum",       "const",    "anyOf",
    "description", "title",      "$defs",    "definitions",
    "$ref",        "$schema",    NULL
};

static const char *const ngx_http_a2a_strict_bounds[] = {
    "minimum",          "maximum",    "exclusiveMinimum",
    "exclusiveMaximum", "multipleOf", "minItems",
    "maxItems",         "pattern",    NULL
};


ngx_uint_t
ngx_http_a2a_key_in(ngx_http_a2a_span_t *key, const char *const *names)
{
    for (/* void */; *names && key->len; names++) {
        if (key->data[0] == (u_char) * *names && ngx_strlen(*names) == key->len
            && ngx_memcmp(*names, key->data, key->len) == 0)
        {
            return 1;
        }
    }

    return 0;
}


static ngx_uint_t
ngx_http_a2a_schema_has_type(ngx_http_a2a_span_t *schema, const char *name)
{
    ngx_str_t            s;
    ngx_http_a2a_span_t *type, *one;

    type = ngx_http_a2a_span_member(schema, "type");

    ngx_http_a2a_each_element (one, type) {
        if (ngx_http_a2a_span_text(one, &s) && ngx_http_a2a_is_word(&s, name)) {
            return 1;
        }
    }

    return ngx_http_a2a_span_text(type, &s) && ngx_http_a2a_is_word(&s, name);
}


static void ngx_http_a2a_schema_write(ngx_http_a2a_buf_t  *b,
                                      ngx_http_a2a_span_t *schema);


static void
ngx_http_a2a_schema_write_map(ngx_http_a2a_buf_t *b, ngx_http_a2a_span_t *map)
{
    ngx_http_a2a_span_t *key;

    ngx_http_a2a_each_key (key, map) {
        ngx_http_a2a_json_span_key(b, key);
        ngx_http_a2a_schema_write(b, ngx_http_a2a_span_value(key));
    }
}


static void
ngx_http_a2a_schema_write_member(ngx_http_a2a_buf_t  *b,
                                 ngx_http_a2a_span_t *key)
{
    ngx_http_a2a_span_t *value = ngx_http_a2a_span_value(key);

    /* only a value that holds others can hold a schema */

    if (value->size == 1) {
        ngx_http_a2a_json_span_pair(b, key);
        return;
    }

    ngx_http_a2a_json_span_key(b, key);

    if (ngx_http_a2a_span_is(value, OBJECT)
        && ngx_http_a2a_key_in(key, ngx_http_a2a_schema_maps))
    {
        ngx_http_a2a_json_object(b, NULL);
        ngx_http_a2a_schema_write_map(b, value);
        ngx_http_a2a_json_object_end(b);

    } else if (ngx_http_a2a_key_in(key, ngx_http_a2a_schema_nested)) {
        ngx_http_a2a_schema_write(b, value);

    } else {
        ngx_http_a2a_json_span(b, NULL, value);
    }
}


/* OpenAI refuses an array without "items"; the scanner bounds the recursion */

static void
ngx_http_a2a_schema_write(ngx_http_a2a_buf_t *b, ngx_http_a2a_span_t *schema)
{
    ngx_http_a2a_span_t *item;

    if (ngx_http_a2a_span_is(schema, ARRAY)) {
        ngx_http_a2a_json_array(b, NULL);

        ngx_http_a2a_each_element (item, schema) {
            ngx_http_a2a_schema_write(b, item);
        }

        ngx_http_a2a_json_array_end(b);
        return;
    }

    if (!ngx_http_a2a_span_is(schema, OBJECT)) {
        ngx_http_a2a_json_span(b, NULL, schema);
        return;
    }

    ngx_http_a2a_json_object(b, NULL);

    ngx_http_a2a_each_key (item, schema) {
        ngx_http_a2a_schema_write_member(b, item);
    }

    if (ngx_http_a2a_schema_has_type(schema, "array")
        && !ngx_http_a2a_span_member(schema, "items"))
    {
        ngx_http_a2a_json_put(b, "items", "{}", 2);
    }

    ngx_http_a2a_json_object_end(b);
}


/*
 * Parameters are an object, with no choice at the top.  A choice is put in the
 * description, where the model still reads it.
 */

static void
ngx_http_a2a_schema_parameters(ngx_http_a2a_buf_t *b, const char *as,
                               ngx_http_a2a_span_t *schema, ngx_uint_t api)
{
    ngx_str_t            words;
    ngx_http_a2a_buf_t   choices;
    ngx_http_a2a_span_t *key;

    static const char *const replaced[] = { "type", "$schema", "description",
                                            NULL };

    ngx_http_a2a_buf_init(&choices, b->pool, 128, b->max);

    ngx_http_a2a_json_object(b, as);
    ngx_http_a2a_json_cstring(b, "type", "object");

    ngx_http_a2a_each_key (key, schema) {
        if (ngx_http_a2a_key_in(key, ngx_http_a2a_schema_choices)) {
            ngx_http_a2a_json_span_pair(&choices, key);

        } else if (!ngx_http_a2a_key_in(key, replaced)
                   && !ngx_http_a2a_span_is(ngx_http_a2a_span_value(key), NULL))
        {
            ngx_http_a2a_schema_write_member(b, key);
        }
    }

    if (api != NGX_HTTP_A2A_API_ANTHROPIC
        && !ngx_http_a2a_span_get(schema, "properties"))
    {
        ngx_http_a2a_json_put(b, "properties", "{}", 2);
    }

    if (ngx_http_a2a_span_text(ngx_http_a2a_span_member(schema, "description"),
                               &words)
        || choices.str.len)
    {
        ngx_http_a2a_json_put(b, "description", "\"", 1);
        ngx_http_a2a_json_escape(b, &words);

        if (choices.str.len) {
            ngx_http_a2a_buf_printf(b, "%sThe arguments must also match {",
                                    words.len ? " " : "");
            ngx_http_a2a_json_escape(b, &choices.str);
            ngx_http_a2a_buf_literal(b, "}");
        }

        ngx_http_a2a_buf_literal(b, "\"");
    }

    b->failed |= choices.failed;

    ngx_http_a2a_json_object_end(b);
}


void
ngx_http_a2a_chat_tools(ngx_http_a2a_buf_t *b, ngx_http_a2a_chat_t *chat,
                        ngx_uint_t api)
{
    ngx_str_t            json;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *tools, *tool, *function;

    json = chat->own_tools.len ? chat->own_tools
                               : ngx_http_a2a_setting_json(chat->tools);

    tools = ngx_http_a2a_rescan(&scan, NULL, &json);

    if (scan.no_memory) {
        b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
    }

    if (ngx_http_a2a_span_first(tools) == NULL) {
        ngx_http_a2a_scan_free(&scan);
        return;
    }

    ngx_http_a2a_json_array(b, "tools");

    ngx_http_a2a_each_element (tool, tools) {
        function = ngx_http_a2a_span_member(tool, "function");

        ngx_http_a2a_json_object(b, NULL);

        if (api != NGX_HTTP_A2A_API_ANTHROPIC) {
            ngx_http_a2a_json_cstring(b, "type", "function");
        }

        if (api == NGX_HTTP_A2A_API_OPENAI) {
            ngx_http_a2a_json_object(b, "function");
        }

        ngx_http_a2a_json_span_member(b, "name", function, "name");
        ngx_http_a2a_json_span_member(b, "description", function,
                                      "description");
        ngx_http_a2a_schema_parameters(
            b,
            api == NGX_HTTP_A2A_API_ANTHROPIC ? "input_schema" : "parameters",
            ngx_http_a2a_span_member(function, "parameters"), api);

        /* there it is on unless it is turned off */

        if (api == NGX_HTTP_A2A_API_RESPONSES) {
            ngx_http_a2a_json_bool(
                b, "strict",
                ngx_http_a2a_span_is(
                    ngx_http_a2a_span_member(function, "strict"), TRUE));
        }

        ngx_http_a2a_buf_add(b, "}}", api == NGX_HTTP_A2A_API_OPENAI ? 2 : 1);

        /* the API refuses this one, and each more would be 17 times its size */

        if (!ngx_http_a2a_span_get(function, "name")) {
            break;
        }
    }

    ngx_http_a2a_json_array_end(b);
    ngx_http_a2a_scan_free(&scan);
}


static ngx_uint_t
ngx_http_a2a_schema_is_strict(ngx_http_a2a_span_t *schema, ngx_uint_t api)
{
    ngx_uint_t           strict;
    ngx_http_a2a_span_t *key, *value, *item;

    strict = ngx_http_a2a_span_member(schema, "type")
             || ngx_http_a2a_span_member(schema, "anyOf")
             || ngx_http_a2a_span_member(schema, "$ref");

    if (ngx_http_a2a_schema_has_type(schema, "object")) {
        value = ngx_http_a2a_span_member(schema, "properties");

        strict =
            value
            && ngx_http_a2a_span_is(
                ngx_http_a2a_span_member(schema, "additionalProperties"), FALSE)
            && (api == NGX_HTTP_A2A_API_ANTHROPIC
                || ngx_http_a2a_span_members(value)
                       == ngx_http_a2a_span_elements(
                           ngx_http_a2a_span_member(schema, "required")));
    }

    if (ngx_http_a2a_schema_has_type(schema, "array")) {
        strict = strict
                 && ngx_http_a2a_schema_is_strict(
                     ngx_http_a2a_span_member(schema, "items"), api);
    }

    value = ngx_http_a2a_span_member(schema, "anyOf");

    ngx_http_a2a_each_element (item, value) {
        strict = strict && ngx_http_a2a_schema_is_strict(item, api);
    }

    ngx_http_a2a_each_key (key, schema) {
        strict =
            strict
            && (ngx_http_a2a_key_in(key, ngx_http_a2a_strict_keywords)
                || (api != NGX_HTTP_A2A_API_ANTHROPIC
                    && ngx_http_a2a_key_in(key, ngx_http_a2a_strict_bounds)));

        if (!ngx_http_a2a_key_in(key, ngx_http_a2a_schema_maps)) {
            continue;
        }

        value = ngx_http_a2a_span_value(key);

        ngx_http_a2a_each_key (item, value) {
            strict = strict
                     && ngx_http_a2a_schema_is_strict(
                         ngx_http_a2a_span_value(item), api);
        }
    }

    return strict;
}


void
ngx_http_a2a_chat_output_schema(ngx_http_a2a_buf_t  *b,
                                ngx_http_a2a_chat_t *chat, ngx_uint_t api,
                                ngx_str_t *words)
{
    ngx_uint_t           sent, strict;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *schema;

    schema = ngx_http_a2a_chat_scan(b, &scan, chat->output_schema);

    sent = !(chat->omitted & ngx_http_a2a_bit(OUTPUT_SCHEMA))
           && ngx_http_a2a_schema_has_type(schema, "object");
    strict = sent && !ngx_http_a2a_span_member(schema, "anyOf")
             && ngx_http_a2a_schema_is_strict(schema, api);

    if (api == NGX_HTTP_A2A_API_ANTHROPIC) {
        if (strict) {
            ngx_http_a2a_buf_literal(
                b, ",\"output_config\":{\"format\":{\"type\":\"json_schema\"");
            ngx_http_a2a_json_span(b, "schema", schema);
            ngx_http_a2a_buf_literal(b, "}}");
        }

    } else if (sent) {
        ngx_http_a2a_buf_printf(
            b, "%s\"name\":\"answer\",\"schema\":",
            api == NGX_HTTP_A2A_API_OPENAI
                ? ",\"response_format\":{\"type\":\"json_schema\",\"json_"
                  "schema\":{"
                : ",\"text\":{\"format\":{\"type\":\"json_schema\",");
        ngx_http_a2a_schema_write(b, schema);
        ngx_http_a2a_json_bool(b, "strict", strict);
        ngx_http_a2a_buf_literal(b, "}}");
    }

    ngx_http_a2a_scan_free(&scan);

    /* a server may ignore it, or enforce it without showing it to the model */

    if (ngx_http_a2a_format(b->pool, words, NGX_HTTP_A2A_SCHEMA_WORDS "%V",
                            &chat->output_schema)
        != NGX_OK)
    {
        b->failed = NGX_HTTP_A2A_BUF_NO_MEMORY;
        ngx_str_null(words);
    }
}


/* a model that is only asked in words often puts its JSON in a code fence */

void
ngx_http_a2a_chat_unfence(ngx_str_t *text)
{
    ngx_http_a2a_trim(text);

    if (text->len >= 6 && ngx_memcmp(text->data + text->len - 3, "```", 3) == 0
        && ngx_http_a2a_take(text, "```"))
    {
        text->len -= 3;

        (void) ngx_http_a2a_take(text, "json");
    }
}


ngx_uint_t
ngx_http_a2a_chat_needs_schema(ngx_http_a2a_chat_t *chat, ngx_str_t answer)
{
    ngx_uint_t           needs;
    ngx_http_a2a_scan_t  scan, schema_scan;
    ngx_http_a2a_span_t *value, *schema;
    ngx_http_a2a_error_t err;

    ngx_http_a2a_chat_unfence(&answer);

    value = ngx_http_a2a_scan(&scan, NULL, &answer);
    schema = ngx_http_a2a_scan(&schema_scan, NULL, &chat->output_schema);

    needs = ngx_http_a2a_schema_has_type(schema, "object") && !scan.no_memory
            && (value == NULL
                || ngx_http_a2a_schema_check(schema, value, &err) != NGX_OK);

    ngx_http_a2a_scan_free(&schema_scan);
    ngx_http_a2a_scan_free(&scan);

    return needs;
}
