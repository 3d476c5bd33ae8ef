
/* A tool's forms as questions, and what a caller types as their answers. */


#include "skill/mcp/ngx_http_a2a_mcp_question.h"
#include "base/ngx_http_a2a_json.h"
#include "base/ngx_http_a2a_schema.h"


#define NGX_HTTP_A2A_MCP_QUESTIONS_MAX 32
#define NGX_HTTP_A2A_MCP_FIELDS_MAX    256

/* each item of an answer is sought among the form's choices */
#define NGX_HTTP_A2A_MCP_FORM_MAX 65536

#define ngx_http_a2a_mcp_unfit(err, ...)                                       \
    (ngx_http_a2a_error(err, NGX_HTTP_A2A_ERR_PARAMS, __VA_ARGS__),            \
     NGX_DECLINED)


static const char *const ngx_http_a2a_mcp_yes[] = { "yes",    "y",    "ok",
                                                    "accept", "true", NULL };
static const char *const ngx_http_a2a_mcp_no[] = { "no", "n", "false", NULL };
static const char *const ngx_http_a2a_mcp_actions[] = { "accept", "decline",
                                                        "cancel", NULL };


/* the word of the list that the text is, in any case and with any full stop */

static const char *
ngx_http_a2a_mcp_word(ngx_str_t text, const char *const *words)
{
    if (text.len
        && (text.data[text.len - 1] == '.' || text.data[text.len - 1] == '!'))
    {
        text.len--;
    }

    while (*words && !ngx_http_a2a_is_word(&text, *words)) {
        words++;
    }

    return *words;
}


static ngx_uint_t
ngx_http_a2a_mcp_says(ngx_http_a2a_span_t *object, const char *key,
                      const char *word)
{
    ngx_str_t text;

    ngx_http_a2a_span_text(ngx_http_a2a_span_get(object, key), &text);

    return text.len == ngx_strlen(word)
           && ngx_memcmp(text.data, word, text.len) == 0;
}


static ngx_http_a2a_span_t *
ngx_http_a2a_mcp_param(ngx_http_a2a_span_t *key, const char *name)
{
    return ngx_http_a2a_span_get(
        ngx_http_a2a_span_get(ngx_http_a2a_span_value(key), "params"), name);
}


/* the schema reaches the caller as data, so it must pass for nothing else */

static ngx_uint_t
ngx_http_a2a_mcp_is_form(ngx_http_a2a_span_t *key)
{
    ngx_http_a2a_span_t *request, *schema;

    request = ngx_http_a2a_span_value(key);
    schema = ngx_http_a2a_mcp_param(key, "requestedSchema");

    return ngx_http_a2a_mcp_says(request, "method", "elicitation/create")
           && !ngx_http_a2a_mcp_says(ngx_http_a2a_span_get(request, "params"),
                                     "mode", "url")
           && ngx_http_a2a_mcp_says(schema, "type", "object");
}


ngx_int_t
ngx_http_a2a_mcp_pause(ngx_pool_t *pool, ngx_str_t *arguments,
                       ngx_http_a2a_span_t *result, ngx_str_t *paused,
                       const char **why)
{
    ngx_uint_t           n = 0;
    ngx_http_a2a_buf_t   b;
    ngx_http_a2a_span_t *requests, *key, *schema;

    requests = ngx_http_a2a_span_get(result, "inputRequests");

    ngx_http_a2a_each_key (key, requests) {
        if (!ngx_http_a2a_mcp_is_form(key)) {
            *why = "it asks for input other than a form";
            return NGX_DECLINED;
        }

        schema = ngx_http_a2a_mcp_param(key, "requestedSchema");

        if (++n > NGX_HTTP_A2A_MCP_QUESTIONS_MAX
            || schema->len > NGX_HTTP_A2A_MCP_FORM_MAX
            || ngx_http_a2a_span_members(
                   ngx_http_a2a_span_get(schema, "properties"))
                   > NGX_HTTP_A2A_MCP_FIELDS_MAX)
        {
            *why = "its forms are too many or too large";
            return NGX_DECLINED;
        }
    }

    /* the next request would be the same as the last */

    if (n == 0 && ngx_http_a2a_span_get(result, "requestState") == NULL) {
        *why = "it asks for input, but not for which";
        return NGX_DECLINED;
    }

    ngx_http_a2a_buf_init(&b, pool, arguments->len + result->len + 32,
                          NGX_MAX_INT32_VALUE);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_raw(&b, "arguments", arguments);
    ngx_http_a2a_json_span_member(&b, "inputRequests", result, "inputRequests");
    ngx_http_a2a_json_span_member(&b, "requestState", result, "requestState");
    ngx_http_a2a_json_object_end(&b);

    *paused = b.str;

    return b.failed ? NGX_ERROR : NGX_OK;
}


ngx_int_t
ngx_http_a2a_mcp_question(ngx_pool_t *pool, ngx_http_a2a_span_t *paused,
                          ngx_http_a2a_part_t parts[2])
{
    ngx_http_a2a_span_t *key;

    key = ngx_http_a2a_span_first_key(
        ngx_http_a2a_span_get(paused, "inputRequests"));

    if (key == NULL) {
        return NGX_DONE;
    }

    ngx_memzero(parts, 2 * sizeof(ngx_http_a2a_part_t));

    ngx_http_a2a_span_text(ngx_http_a2a_mcp_param(key, "message"),
                           &parts[0].value);

    if (parts[0].value.len == 0) {
        ngx_str_set(&parts[0].value, "A tool needs more input.");
    }

    parts[1].kind = NGX_HTTP_A2A_PART_DATA;

    return ngx_http_a2a_span_json(
        pool, ngx_http_a2a_mcp_param(key, "requestedSchema"), &parts[1].value);
}


/* the choice that the text names, by its value or its title; or NULL */

static ngx_http_a2a_span_t *
ngx_http_a2a_mcp_choice(ngx_http_a2a_span_t *field, ngx_str_t *text)
{
    ngx_str_t            name;
    ngx_uint_t           i, j;
    ngx_http_a2a_span_t *choices, *choice, *names[2], *near = NULL;

    static const char *lists[] = { "enum", "oneOf", "anyOf" };

    for (i = 0; i < 3; i++) {
        choices = ngx_http_a2a_span_get(field, lists[i]);

        ngx_http_a2a_each_element (choice, choices) {
            names[0] = i ? ngx_http_a2a_span_get(choice, "const") : choice;
            names[1] = ngx_http_a2a_span_get(choice, "title");

            for (j = 0; j < 2; j++) {
                if (!ngx_http_a2a_span_text(names[j], &name)
                    || name.len != text->len) {
                    continue;
                }

                if (ngx_http_a2a_equal(&name, text)) {
                    return names[0];
                }

                if (ngx_strncasecmp(name.data, text->data, name.len) == 0) {
                    near = names[0];
                }
            }
        }
    }

    return near;
}


/* writes a text as the field's type; what does not fit stays a string */

static void
ngx_http_a2a_mcp_write_value(ngx_http_a2a_buf_t *b, ngx_http_a2a_span_t *field,
                             ngx_str_t *text, ngx_http_a2a_span_t *json)
{
    ngx_str_t            rest, item;
    ngx_uint_t           yes, n;
    ngx_http_a2a_span_t *choice;

    choice = ngx_http_a2a_mcp_choice(field, text);
    yes = ngx_http_a2a_mcp_word(*text, ngx_http_a2a_mcp_yes) != NULL;

    if (choice) {
        ngx_http_a2a_json_span(b, NULL, choice);

    } else if (ngx_http_a2a_mcp_says(field, "type", "boolean")
               && (yes || ngx_http_a2a_mcp_word(*text, ngx_http_a2a_mcp_no)))
    {
        ngx_http_a2a_json_bool(b, NULL, yes);

    } else if (ngx_http_a2a_mcp_says(field, "type", "array")
               && !ngx_http_a2a_span_is(json, ARRAY))
    {
        ngx_http_a2a_json_array(b, NULL);

        for (rest = *text, n = 0; rest.len; n++) {
            ngx_http_a2a_cut(&rest, ',', &item, &rest);
            ngx_http_a2a_trim(&item);

            choice = n < NGX_HTTP_A2A_MCP_FIELDS_MAX ? ngx_http_a2a_mcp_choice(
                         ngx_http_a2a_span_get(field, "items"), &item)
                                                     : NULL;

            if (choice) {
                ngx_http_a2a_json_span(b, NULL, choice);

            } else {
                ngx_http_a2a_json_string(b, NULL, &item);
            }
        }

        ngx_http_a2a_json_array_end(b);

    } else if (json
               && (ngx_http_a2a_mcp_says(field, "type", "number")
                   || ngx_http_a2a_mcp_says(field, "type", "integer")
                   || ngx_http_a2a_mcp_says(field, "type", "array")))
    {
        ngx_http_a2a_json_span(b, NULL, json);

    } else {
        ngx_http_a2a_json_string(b, NULL, text);
    }
}


/* the key of the only field, or the only required one, for a bare value */

static ngx_http_a2a_span_t *
ngx_http_a2a_mcp_sole_field(ngx_http_a2a_span_t *schema)
{
    ngx_str_t            name, text;
    ngx_http_a2a_span_t *fields, *required, *key;

    fields = ngx_http_a2a_span_get(schema, "properties");
    required = ngx_http_a2a_span_get(schema, "required");

    if (ngx_http_a2a_span_members(fields) == 1) {
        return ngx_http_a2a_span_first_key(fields);
    }

    if (ngx_http_a2a_span_elements(required) != 1) {
        return NULL;
    }

    ngx_http_a2a_span_text(ngx_http_a2a_span_first(required), &name);

    ngx_http_a2a_each_key (key, fields) {
        if (ngx_http_a2a_span_text(key, &text)
            && ngx_http_a2a_equal(&text, &name)) {
            break;
        }
    }

    return key;
}


/*
 * Gives the action, or NULL if the answer cannot be read.  For "accept", it
 * writes the fields that were given, as an object.
 */

static const char *
ngx_http_a2a_mcp_read_answer(ngx_http_a2a_buf_t *b, ngx_http_a2a_span_t *schema,
                             ngx_str_t text, ngx_http_a2a_span_t *json)
{
    ngx_str_t            name;
    const char          *action;
    ngx_http_a2a_span_t *fields, *key, *content;

    fields = ngx_http_a2a_span_get(schema, "properties");

    if (ngx_http_a2a_span_is(json, OBJECT)) {
        ngx_http_a2a_span_text(ngx_http_a2a_span_get(json, "action"), &name);

        action = ngx_http_a2a_mcp_word(name, ngx_http_a2a_mcp_actions);
        content = ngx_http_a2a_span_get(json, "content");

        if (action == NULL
            || (ngx_http_a2a_span_member(fields, "action")
                && !ngx_http_a2a_span_is(content, OBJECT)))
        {
            action = ngx_http_a2a_mcp_actions[0];
            content = json;
        }

        ngx_http_a2a_json_span(b, NULL, content);

        return action;
    }

    if (ngx_http_a2a_span_text(json, &name)) {
        text = name;
    }

    key = ngx_http_a2a_mcp_sole_field(schema);
    action = ngx_http_a2a_mcp_word(text, ngx_http_a2a_mcp_actions + 1);

    if (action
        && !(key
             && ngx_http_a2a_mcp_choice(ngx_http_a2a_span_value(key), &text)))
    {
        return action;
    }

    ngx_http_a2a_json_object(b, NULL);

    if (key && text.len) {
        ngx_http_a2a_json_span_key(b, key);
        ngx_http_a2a_mcp_write_value(b, ngx_http_a2a_span_value(key), &text,
                                     json);

    } else if (ngx_http_a2a_mcp_word(text, ngx_http_a2a_mcp_no)) {
        return ngx_http_a2a_mcp_actions[1];

    } else if (!ngx_http_a2a_mcp_word(text, ngx_http_a2a_mcp_yes)) {
        return NULL;
    }

    ngx_http_a2a_json_object_end(b);

    return ngx_http_a2a_mcp_actions[0];
}


/* checks the fields against the form, and writes them with its defaults */

static ngx_int_t
ngx_http_a2a_mcp_write_form(ngx_http_a2a_buf_t *b, ngx_http_a2a_span_t *schema,
                            ngx_str_t *given, ngx_http_a2a_error_t *err)
{
    size_t               start;
    ngx_int_t            rc;
    ngx_str_t            text;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *json, *fields, *key, *value;

    json = ngx_http_a2a_scan(&scan, NULL, given);
    if (json == NULL) {
        return scan.no_memory ? NGX_ERROR
                              : ngx_http_a2a_mcp_unfit(err, "it is too deep");
    }

    fields = ngx_http_a2a_span_get(schema, "properties");

    /* a mistyped name must not leave a field at its default unnoticed */

    ngx_http_a2a_each_key (key, json) {
        if (!ngx_http_a2a_span_find(fields, (char *) key->data, key->len)) {
            rc = ngx_http_a2a_mcp_unfit(
                err, "the form has no field \"%*s\"",
                ngx_http_a2a_utf8_whole(key->data, ngx_min(key->len, 64)),
                key->data);

            ngx_http_a2a_scan_free(&scan);

            return rc;
        }
    }

    ngx_http_a2a_json_object(b, "content");
    start = b->str.len - 1;

    ngx_http_a2a_each_key (key, fields) {
        value = ngx_http_a2a_span_find(json, (char *) key->data, key->len);

        if (value == NULL || ngx_http_a2a_span_is(value, NULL)) {
            value =
                ngx_http_a2a_span_get(ngx_http_a2a_span_value(key), "default");
        }

        if (value) {
            ngx_http_a2a_json_span_key(b, key);
            ngx_http_a2a_json_span(b, NULL, value);
        }
    }

    ngx_http_a2a_json_object_end(b);

    ngx_http_a2a_scan_free(&scan);

    if (b->failed) {
        return NGX_ERROR;
    }

    text.data = b->str.data + start;
    text.len = b->str.len - start;

    json = ngx_http_a2a_scan(&scan, NULL, &text);
    if (json == NULL) {
        return NGX_ERROR;
    }

    rc = ngx_http_a2a_schema_check(schema, json, err);

    ngx_http_a2a_scan_free(&scan);

    return rc == NGX_OK ? NGX_OK : NGX_DECLINED;
}


static ngx_int_t
ngx_http_a2a_mcp_write_response(ngx_http_a2a_buf_t     *b,
                                ngx_http_a2a_span_t    *schema,
                                ngx_http_a2a_message_t *message,
                                ngx_http_a2a_error_t   *err)
{
    ngx_int_t            rc = NGX_OK;
    ngx_str_t            text;
    ngx_uint_t           i;
    const char          *action;
    ngx_http_a2a_buf_t   given;
    ngx_http_a2a_scan_t  scan;
    ngx_http_a2a_span_t *json;

    if (ngx_http_a2a_parts_text(b->pool, message->parts, message->nparts, &text)
        != NGX_OK)
    {
        return NGX_ERROR;
    }

    for (i = 0; i < message->nparts; i++) {
        if (message->parts[i].kind == NGX_HTTP_A2A_PART_DATA) {
            text = message->parts[i].value;
            break;
        }
    }

    ngx_http_a2a_trim(&text);

    json = ngx_http_a2a_scan(&scan, NULL, &text);

    if (json == NULL && scan.no_memory) {
        return NGX_ERROR;
    }

    ngx_http_a2a_buf_init(&given, b->pool, text.len + 64, NGX_MAX_INT32_VALUE);

    action = ngx_http_a2a_mcp_read_answer(&given, schema, text, json);

    ngx_http_a2a_scan_free(&scan);

    if (given.failed) {
        return NGX_ERROR;
    }

    if (action == NULL) {
        return ngx_http_a2a_mcp_unfit(
            err, "%s, or \"decline\"",
            ngx_http_a2a_span_members(
                ngx_http_a2a_span_get(schema, "properties"))
                ? "give the fields as a JSON object"
                : "say \"yes\"");
    }

    ngx_http_a2a_json_object(b, NULL);
    ngx_http_a2a_json_cstring(b, "action", action);

    if (action == ngx_http_a2a_mcp_actions[0]) {
        rc = ngx_http_a2a_mcp_write_form(b, schema, &given.str, err);
    }

    ngx_http_a2a_json_object_end(b);

    return rc;
}


ngx_int_t
ngx_http_a2a_mcp_answer(ngx_pool_t *pool, ngx_http_a2a_span_t *paused,
                        ngx_http_a2a_message_t *message, ngx_str_t *next,
                        ngx_http_a2a_error_t *err)
{
    ngx_int_t            rc;
    ngx_http_a2a_buf_t   b;
    ngx_http_a2a_span_t *requests, *responses, *asked, *key;

    requests = ngx_http_a2a_span_get(paused, "inputRequests");
    responses = ngx_http_a2a_span_get(paused, "inputResponses");

    asked = ngx_http_a2a_span_first_key(requests);

    if (asked == NULL) {
        return ngx_http_a2a_mcp_unfit(err, "no question is open");
    }

    ngx_http_a2a_buf_init(&b, pool, paused->len + 64, NGX_MAX_INT32_VALUE);

    ngx_http_a2a_json_object(&b, NULL);
    ngx_http_a2a_json_span_member(&b, "arguments", paused, "arguments");
    ngx_http_a2a_json_span_member(&b, "requestState", paused, "requestState");

    ngx_http_a2a_json_object(&b, "inputRequests");

    ngx_http_a2a_each_key (key, requests) {
        if (key != asked) {
            ngx_http_a2a_json_span_pair(&b, key);
        }
    }

    ngx_http_a2a_json_object_end(&b);
    ngx_http_a2a_json_object(&b, "inputResponses");

    ngx_http_a2a_each_key (key, responses) {
        ngx_http_a2a_json_span_pair(&b, key);
    }

    ngx_http_a2a_json_span_key(&b, asked);

    rc = ngx_http_a2a_mcp_write_response(
        &b, ngx_http_a2a_mcp_param(asked, "requestedSchema"), message, err);

    ngx_http_a2a_json_object_end(&b);
    ngx_http_a2a_json_object_end(&b);

    *next = b.str;

    return b.failed ? NGX_ERROR : rc;
}
